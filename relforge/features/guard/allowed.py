"""What a query may be made of. Whatever is not listed here is refused."""

from sqlglot import exp

_FUNCTIONS = {
    "aggregates": """
        any_value approx_count_distinct arbitrary arg_max arg_max_null arg_min arg_min_null argmax argmin array_agg avg
        bit_and bit_or bit_xor bool_and bool_or corr count count_if countif covar_pop covar_samp entropy favg first fsum
        geomean geometric_mean group_concat grouping histogram kahan_sum kurtosis kurtosis_pop last list listagg mad max
        max_by mean median min min_by mode percentile_cont percentile_disc product quantile quantile_cont quantile_disc
        regr_avgx regr_avgy regr_count regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy sem skewness stddev
        stddev_pop stddev_samp string_agg sum var_pop var_samp variance wavg weighted_avg""",
    "windows": """
        cume_dist dense_rank first_value lag last_value lead nth_value ntile percent_rank rank row_number""",
    "logic": "cast coalesce greatest if ifnull least nullif try try_cast",
    "numbers": """
        abs acos acosh asin asinh atan atan2 atanh bit_count cbrt ceil ceiling cos cosh cot degrees even exp factorial
        fdiv floor fmod gamma gcd isfinite isinf isnan lcm lgamma ln log log10 log2 mod pi pow power radians round
        round_even sign signbit sin sinh sqrt tan tanh trunc xor""",
    "text": """
        ascii bit_length char_length character_length chr concat concat_ws contains damerau_levenshtein editdist3
        ends_with format hamming instr jaccard jaro_similarity jaro_winkler_similarity lcase left len length
        length_grapheme levenshtein lower lpad ltrim md5 mismatches nfc_normalize octet_length ord position prefix
        printf regexp_escape regexp_extract regexp_extract_all regexp_full_match regexp_matches regexp_replace
        regexp_split_to_array regexp_split_to_table repeat replace reverse right rpad rtrim split split_part starts_with
        str_split str_split_regex string_split string_split_regex string_to_array strip_accents strlen strpos substr
        substring suffix translate trim ucase unicode upper url_decode""",
    "json": "json_array_length json_extract json_extract_string json_keys json_type json_valid",
    "times": """
        age century date date_add date_diff date_part date_sub date_trunc datediff datepart datesub datetrunc day
        dayname dayofmonth dayofweek dayofyear days_in_month decade epoch epoch_ms epoch_ns epoch_us extract hour isodow
        isoyear julian last_day make_date make_time make_timestamp microsecond millisecond minute month monthname
        quarter second strftime strptime time_bucket timezone to_days to_hours to_microseconds to_milliseconds
        to_minutes to_months to_seconds to_timestamp to_weeks to_years try_strptime week weekday weekofyear year
        yearweek""",
    "lists": """
        array array_concat array_contains array_distinct array_extract array_filter array_has array_has_all
        array_has_any array_intersect array_length array_position array_reverse array_slice array_sort array_to_string
        array_transform array_unique cardinality element_at flatten generate_series generate_subscripts list_append
        list_avg list_bool_and list_bool_or list_cat list_concat list_contains list_cosine_distance
        list_cosine_similarity list_count list_distance list_distinct list_dot_product list_element list_entropy
        list_extract list_filter list_first list_has list_has_all list_has_any list_indexof list_intersect list_kurtosis
        list_last list_mad list_max list_median list_min list_mode list_position list_prepend list_product list_reduce
        list_reverse list_reverse_sort list_skewness list_slice list_sort list_stddev_pop list_stddev_samp list_sum
        list_transform list_unique list_value list_var_pop list_var_samp list_zip map_extract map_keys map_values range
        row struct_extract struct_pack unnest""",
}
FUNCTIONS = frozenset(name for names in _FUNCTIONS.values() for name in names.split())
"""DuckDB's names, as a query spells them."""

_NODES = {
    "clauses": """
        Select Union Intersect Except Subquery With CTE From Join Lateral Unnest Values Table TableAlias Where Group
        Rollup Cube GroupingSets Having Qualify Order Ordered Limit Offset Distinct Window WindowSpec Filter WithinGroup
        IgnoreNulls RespectNulls""",
    "leaves": "Alias Column Identifier Star Literal Boolean Null Placeholder Var Interval DataType",
    "operators": """
        Paren Tuple And Or Not EQ NEQ NullSafeEQ NullSafeNEQ GT GTE LT LTE Is In Between Exists Any All Case If Add Sub
        Mul Div IntDiv Mod Pow Neg BitwiseAnd BitwiseOr BitwiseNot BitwiseLeftShift BitwiseRightShift DPipe Like ILike
        Glob SimilarTo Escape RegexpLike RegexpFullMatch StartsWith Cast TryCast AtTimeZone Array Bracket Slice Struct
        DataTypeParam PropertyEQ Lambda Comprehension ArrayOverlaps ArrayContainsAll JSONExtract JSONExtractScalar
        JSONPath JSONPathRoot JSONPathKey JSONPathSubscript JSONPathWildcard""",
    "calls with a grammar of their own": """
        AnyValue ArgMax ArgMin Ceil Chr DayOfWeek Extract Floor GroupConcat Max Min PercentileCont PercentileDisc
        Quantile StrPosition Substring Trim""",
}
NODES = frozenset(getattr(exp, name) for names in _NODES.values() for name in names.split())
"""The parts of sqlglot's tree that are allowed whatever their spelling."""
