"""How each engine spells what DuckDB means. Every template here is run on its engine and compared by the tests."""

import json
import re
import sys
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby

from sqlglot import exp

from relforge.database.sql import literal
from relforge.errors import InputError, suggest

# Unlike utf8mb4_bin, these tell 'a' from 'a '. Each server skips the comment that is meant for the other.
_EXACT = "COLLATE /*M! utf8mb4_nopad_bin */ /*!80017 utf8mb4_0900_bin */"
_HEX_IF_BINARY = "IF(CHARSET(CONCAT({0})) = 'binary', HEX({0}), {0})"
_SPACED = "REPLACE({0}, CHR(160), ' ')"
_BLANKS = "CONCAT(' ', CHR(9), CHR(10), CHR(13))"
_SPARK_EPOCH = "TIMESTAMP_NTZ '1970-01-01 00:00:00'"
# Java and ICU lower these two by their context, and DuckDB letter by letter.
_SIMPLE_CASE = "TRANSLATE({0}, '\u0130\u03a3', 'i\u03c3')"


@dataclass(frozen=True)
class Dialect:
    name: str
    title: str
    read: dict[str, str]
    """How a stored column becomes each working type, whatever type and zone the user's table gives it."""
    read_key: dict[str, str] = field(default_factory=dict)
    """The same for keys, where another form joins faster."""
    trimmed: str = f"NULLIF(BTRIM({_SPACED}, {_BLANKS}), '')"
    """Text without the white space around it, or NULL if nothing is left."""
    types: dict[str, str] = field(default_factory=dict)
    forms: dict[str, str] = field(default_factory=dict)
    stored: dict[str, str] = field(default_factory=dict)
    """The column type for each working type that it spells differently."""
    lateral: bool = False
    """Whether it runs any query once for each task row."""
    joins_at_once: int = 24
    """MariaDB joins at most 61 tables, and every planner slows down long before."""
    prefix: str = ""
    session: tuple[str, ...] = ()
    """What Relforge runs first, where it has a connection of its own."""

    def quote(self, name: str) -> str:
        return exp.to_identifier(name, quoted=True).sql(self.name)

    def path(self, name: str) -> str:
        """A name that may have a namespace and a dot before it."""
        return ".".join(map(self.quote, name.split(".")))

    def text(self, value: str) -> str:
        sql = literal(value) if re.fullmatch(r"[\w .:-]*", value) else exp.Literal.string(value).sql(self.name)
        if self.name == "spark":
            return sql.replace("${", "$\\u007B")  # Spark fills in ${variables}, even inside quotes
        return f"_utf8mb4{sql}" if self.name == "mysql" and not value.isascii() else sql

    def values(self, rows: Iterable[Sequence[object]]) -> str:
        lines = (", ".join(self.text(cell) if isinstance(cell, str) else literal(cell) for cell in row) for row in rows)
        return "VALUES\n" + ",\n".join(f"({line})" for line in lines)

    def inline(self, types: Mapping[str, str], rows: Sequence[Sequence[object]]) -> str:
        """A table for a FROM clause that holds these rows itself."""
        if self.name != "mysql":
            return f"({self.values(rows)}) AS given({', '.join(map(self.quote, types))})"
        # MariaDB and MySQL spell VALUES differently.
        columns = (
            f"{self.quote(c)} {self.stored_type(kind)} PATH '$[{i}]'" for i, (c, kind) in enumerate(types.items())
        )
        cells = [[int(cell) if isinstance(cell, bool) else cell for cell in row] for row in rows]
        text = self.text(json.dumps(cells, default=str, ensure_ascii=False))
        return f"JSON_TABLE({text}, '$[*]' COLUMNS ({', '.join(columns)})) AS given"

    def stored_type(self, kind: str) -> str:
        return self.stored.get(kind, kind)


DUCKDB = Dialect(
    "duckdb",
    "DuckDB",
    read={
        **{kind: f"CAST({{0}} AS {kind})" for kind in ("BIGINT", "BOOLEAN", "VARCHAR", "VARCHAR[]")},
        "DOUBLE": "CASE WHEN isfinite(CAST({0} AS DOUBLE)) THEN CAST({0} AS DOUBLE) END",
        "TIMESTAMP": "CASE WHEN NOT isfinite(CAST({0} AS TIMESTAMP)) THEN NULL "
        "WHEN typeof({0}) = 'TIMESTAMP WITH TIME ZONE' "
        "THEN CAST({0} AS TIMESTAMPTZ) AT TIME ZONE 'UTC' ELSE CAST({0} AS TIMESTAMP) END",
    },
    trimmed=f"NULLIF(TRIM({_SPACED}, {_BLANKS}), '')",
    lateral=True,
)
POSTGRES = Dialect(
    "postgres",
    "PostgreSQL",
    read={
        "BIGINT": "CAST({0} AS BIGINT)",
        "BOOLEAN": "CAST({0} AS BOOLEAN)",
        "VARCHAR": "CAST({0} AS TEXT)",
        "VARCHAR[]": "CAST({0} AS TEXT[])",
        # Through text, a REAL of 1.1 stays 1.1.
        "DOUBLE": "NULLIF(NULLIF(NULLIF({0}::TEXT::FLOAT8, 'NaN'), 'Infinity'), '-Infinity')",
        "TIMESTAMP": "CASE WHEN NOT isfinite({0}::TIMESTAMP) THEN NULL WHEN pg_typeof({0}) = 'timestamptz'::REGTYPE "
        "THEN {0}::TIMESTAMPTZ AT TIME ZONE 'UTC' ELSE {0}::TIMESTAMP END",
    },
    read_key={"BIGINT": "{0}"},
    stored={"DOUBLE": "DOUBLE PRECISION", "VARCHAR": "TEXT", "VARCHAR[]": "TEXT[]"},
    types={"int": "BIGINT", "double": "FLOAT8", "text": "TEXT", "time": "TIMESTAMP", "date": "DATE", "bool": "BOOLEAN"},
    forms={
        "epoch": "DATE_PART('epoch', {0})",
        "interval": "INTERVAL '{0} {1}'",
        "bool_to_int": "CAST({0} AS INT)",
        "round_even": "ROUND({0})",
        "quotient": "({0} / {1})",
        "concat": "({0} || {1})",
        "ordered_text": '({0} COLLATE "C")',
        "lower": f'(LOWER({_SIMPLE_CASE} COLLATE "und-x-icu") COLLATE "default")',
        "matches": "({0} ~ {1})",
        "position": "STRPOS({0}, {1})",
        "list_length": "CARDINALITY({0})",
        "words": '(SELECT ARRAY_AGG(m[1] COLLATE "default") '
        "FROM REGEXP_MATCHES({0} COLLATE \"und-x-icu\", {1}, 'g') AS m)",
        "split": "REGEXP_SPLIT_TO_ARRAY({0}, {1})",
        "unnest": "UNNEST({0}) AS {1}({2})",
        "median": "PERCENTILE_CONT({1}) WITHIN GROUP (ORDER BY {0})",
        "slope": "REGR_SLOPE({0}, {1})",
        "same": "({0} IS NOT DISTINCT FROM {1})",
        "isodow": "DATE_PART('isodow', {0})",
        "dayofyear": "DATE_PART('doy', {0})",
        "part": "DATE_PART('{1}', {0})",
        "from_microseconds": "(TIMESTAMP '1970-01-01' + {0} * INTERVAL '1 microsecond')",
        "date_of": "MAKE_DATE(CAST({0} AS INT), CAST({1} AS INT), CAST({2} AS INT))",
        "field": "SPLIT_PART({0}, {1}, {2})",
    },
    # Compiling so many expressions can take longer than running them.
    session=("SET LOCAL jit = off", "SET LOCAL standard_conforming_strings = on"),
    lateral=True,
)
MYSQL = Dialect(
    "mysql",
    "MariaDB or MySQL",
    read={
        "BIGINT": "CAST({0} AS SIGNED)",
        "BOOLEAN": "({0} <> 0)",
        "VARCHAR": f"CONVERT({_HEX_IF_BINARY} USING utf8mb4) {_EXACT}",
        "VARCHAR[]": "CONVERT({0} USING utf8mb4)",
        "DOUBLE": "CAST(CAST({0} AS CHAR) AS DOUBLE)",
        "TIMESTAMP": "CAST({0} + INTERVAL 0 SECOND AS DATETIME(6))",  # the sum makes a zero date NULL
    },
    # The server indexes an intermediate result only on text of a bounded length.
    read_key={"BIGINT": "{0}", "VARCHAR": f"CAST({_HEX_IF_BINARY} AS CHAR(255) CHARACTER SET utf8mb4) {_EXACT}"},
    trimmed="NULLIF(REGEXP_REPLACE(REPLACE({0}, _utf8mb4 X'C2A0', ' '), '^[[:space:]]+|[[:space:]]+$', ''), '')",
    stored={"TIMESTAMP": "DATETIME(6)", "VARCHAR": "TEXT CHARACTER SET utf8mb4", "VARCHAR[]": "JSON"},
    types={"int": "SIGNED", "double": "DOUBLE", "text": "CHAR", "time": "DATETIME(6)", "date": "DATE"},
    forms={
        "epoch": "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {0}) / 1e6)",
        "interval": "INTERVAL {0} {1}",
        "bool_to_int": "({0})",
        "round_even": "ROUND({0})",
        "quotient": "({0} DIV {1})",
        "concat": "CONCAT({0}, {1})",
        "ordered_text": "{0}",
        "lower": f"(LOWER({{0}} COLLATE utf8mb4_unicode_520_ci) {_EXACT})",
        "matches": "({0} REGEXP {1})",
        "position": "INSTR({0}, {1})",
        "list_length": "JSON_LENGTH({0})",
        "words": "CONCAT('[\"', REGEXP_REPLACE({0}, {1}, '\",\"'), '\"]')",
        "split": "CONCAT('[', REPLACE(JSON_QUOTE(REGEXP_REPLACE({0}, {1}, '<rf-cut>')), '<rf-cut>', '\",\"'), ']')",
        # Without CONCAT, MySQL refuses the computed column of a subquery.
        "unnest": "JSON_TABLE(CONCAT({0}), '$[*]' COLUMNS "
        f"({{2}} VARCHAR(500) CHARACTER SET utf8mb4 {_EXACT} PATH '$')) AS {{1}}",
        "slope": "((AVG({0} * {1}) - AVG({0} + 0 * {1}) * AVG({1} + 0 * {0})) / NULLIF(VAR_POP({1} + 0 * {0}), 0))",
        "same": "({0} <=> {1})",
        "isodow": "(WEEKDAY({0}) + 1)",
        "dayofyear": "DAYOFYEAR({0})",
        "part": "EXTRACT({1} FROM {0})",
        "from_microseconds": "(CAST('1970-01-01' AS DATETIME(6)) + INTERVAL {0} MICROSECOND)",
        "date_of": "(MAKEDATE({0}, 1) + INTERVAL ({1} - 1) MONTH + INTERVAL ({2} - 1) DAY)",
        "field": "SUBSTRING_INDEX(SUBSTRING_INDEX(CONCAT({0}, {1}), {1}, {2}), {1}, -1)",
    },
    session=("SET sql_mode = ''",),
    prefix="/*M! SET STATEMENT join_cache_level = 4, join_buffer_size = 16777216, join_buffer_space_limit = 268435456, "
    "time_zone = '+00:00' FOR */\n",
)
SPARK = Dialect(
    "spark",
    "Spark SQL",
    read={
        "BIGINT": "CAST({0} AS BIGINT)",
        "BOOLEAN": "CAST({0} AS BOOLEAN)",
        "VARCHAR": "CAST({0} AS STRING)",
        "VARCHAR[]": "CAST({0} AS ARRAY<STRING>)",
        "DOUBLE": "CASE WHEN ABS(CAST({0} AS DOUBLE)) < DOUBLE('Infinity') THEN CAST({0} AS DOUBLE) END",
        "TIMESTAMP": "CASE WHEN TYPEOF({0}) = 'timestamp' "
        f"THEN {_SPARK_EPOCH} + UNIX_MICROS(CAST({{0}} AS TIMESTAMP)) * INTERVAL 1 MICROSECOND "
        "ELSE CAST({0} AS TIMESTAMP_NTZ) END",
    },
    stored={"TIMESTAMP": "TIMESTAMP_NTZ", "VARCHAR": "STRING", "VARCHAR[]": "ARRAY<STRING>"},
    types={
        **{"int": "BIGINT", "double": "DOUBLE", "text": "STRING"},
        **{"time": "TIMESTAMP_NTZ", "date": "DATE", "bool": "BOOLEAN"},
    },
    forms={
        "epoch": f"CAST(CAST({{0}} - {_SPARK_EPOCH} AS DECIMAL(18, 6)) AS DOUBLE)",
        "interval": "INTERVAL {0} {1}",
        "bool_to_int": "CAST({0} AS INT)",
        "round_even": "RINT({0})",
        "quotient": "({0} DIV {1})",
        "concat": "({0} || {1})",
        "ordered_text": "{0}",
        "lower": f"LOWER({_SIMPLE_CASE})",
        "matches": "({0} RLIKE {1})",
        "position": "INSTR({0}, {1})",
        "list_length": "ARRAY_SIZE({0})",
        "words": "REGEXP_EXTRACT_ALL({0}, {1}, 0)",
        "split": "SPLIT({0}, {1})",
        "unnest": "LATERAL EXPLODE({0}) AS {1}({2})",
        "median": "PERCENTILE({0}, {1})",
        "slope": "REGR_SLOPE({0}, {1})",
        "same": "({0} <=> {1})",
        "isodow": "(WEEKDAY({0}) + 1)",
        "dayofyear": "DAYOFYEAR({0})",
        "part": "EXTRACT({1} FROM {0})",
        "from_microseconds": f"({_SPARK_EPOCH} + {{0}} * INTERVAL 1 MICROSECOND)",
        "date_of": "MAKE_DATE(CAST({0} AS INT), CAST({1} AS INT), CAST({2} AS INT))",
        "field": "SPLIT_PART({0}, {1}, {2})",
    },
    joins_at_once=5,
)
DIALECTS = {dialect.name: dialect for dialect in (DUCKDB, POSTGRES, MYSQL, SPARK)}


def dialect_named(name: str) -> Dialect:
    spelled = {"postgresql": "postgres", "mariadb": "mysql"}.get(name.lower(), name.lower())
    if spelled not in DIALECTS:
        raise InputError(f"There is no dialect {name!r}. {suggest(name, DIALECTS)}")
    return DIALECTS[spelled]


@cache
def other_numerals() -> str:
    """The ranges of a regex class for ², ½ and the like, which \\p{N} has and [:alnum:] lacks."""
    codes = [code for code in range(sys.maxunicode // 8) if unicodedata.category(chr(code)) in ("Nl", "No")]
    runs = [[code for _, code in run] for _, run in groupby(enumerate(codes), lambda pair: pair[1] - pair[0])]
    return "".join(f"\\U{run[0]:08x}-\\U{run[-1]:08x}" for run in runs)
