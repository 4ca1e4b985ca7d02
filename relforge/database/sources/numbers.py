"""Numbers as people and programs write them."""

import re
from dataclasses import replace

from relforge.database.sources.column import Reading, TextColumn, matches
from relforge.database.sql import literal

_PLAIN = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_CODE = r"0\d.*|\+\d{8,}"  # Postcodes, padded keys and telephone numbers
_POINT_GROUPS = r"-?[1-9]\d{0,2}(\.\d{3})?"
_UNIT = "[$€£¥₹%]|[ \u00a0][A-Za-z]{1,3}$"
_LOOKS_NUMERIC = re.compile(f"[-+\u2212($€£¥₹ ]*\\.?\\d[\\d.,'\u2019\\s]*([eE][+-]?\\d+)?[-) ]*({_UNIT})?\\)?")
_SPACERS = "[ '\u2019\u00a0\u202f]"
_STYLES = {
    "point": rf"{_PLAIN}|[+-]?[1-9]\d{{0,2}}((,\d{{2,3}})*,\d{{3}}|(_\d{{3}})+)(\.\d*)?",
    "comma": r"[+-]?(\d+|[1-9]\d{0,2}([._]\d{3})+)(,\d+)?([eE][+-]?\d+)?",
}
_BOUND = r"^(?:[<>]=?|[≤≥~≈]) *|\+$"
_FACTOR = r"(\d)[kKM]$"
MIN_AMOUNTS = 5
"""Fewer distinct numbers beside words are classes, as are 1, 2, 3+ and other."""
_WIDE_FORMS = "".join(map(chr, (*range(0xFF10, 0xFF1A), 0xFF0E, 0xFF0D, 0x2212)))


def looks_numeric(text: str) -> bool:
    return bool(_LOOKS_NUMERIC.fullmatch(re.sub(_FACTOR, r"\1", re.sub(_BOUND, "", text))))


def rough_readings(column: TextColumn, wanted: bool) -> dict[str | None, Reading]:
    """Like `number_readings`, with a bound such as <100 read as 100, and 5k as 5,000."""
    unbounded = f"regexp_replace({column.text}, {literal(_BOUND)}, '', 'g')"
    bare = replace(column, text=rf"regexp_replace({unbounded}, {literal(_FACTOR)}, '\1')")
    factor = f"CASE right({unbounded}, 1) WHEN 'M' THEN 1000000 ELSE 1000 END"
    factor = f"CASE WHEN regexp_matches({unbounded}, {literal(_FACTOR)}) THEN {factor} ELSE 1 END"
    readings = number_readings(bare, wanted)
    return {mark: replace(reading, sql=f"try({reading.sql} * {factor})") for mark, reading in readings.items()}


def holds_amounts(column: TextColumn, reading: Reading) -> bool:
    """Whether a column with bounds or stray words holds numbers, and not classes, codes or a key."""
    number = reading.sql.replace(column.text, "v")
    # `about 12` is a stray, and `C12` may be a code.
    amounts, span, codes, repeats = column.ask(
        f"count(DISTINCT {number})",
        f"max({number})::DOUBLE - min({number})",
        rf"count(*) FILTER ({number} IS NULL AND regexp_matches(v, '\d') AND NOT regexp_matches(v, '^\pL{{3,}}\.? '))",
        "max(n) > 1",
        distinct=True,
    )
    if amounts < MIN_AMOUNTS or (reading.misfits and not reading.mostly_fits):
        return False
    if reading.kind == "DOUBLE":
        return bool(codes <= max(1, amounts / 100))
    # An invoice C1042 among whole numbers, or a row `unknown` in a numbering, is a key that other tables use.
    return not codes and bool(repeats or span > 2 * amounts)


def number_readings(column: TextColumn, wanted: bool) -> dict[str | None, Reading]:
    """The readings by decimal mark, or under None where it makes no difference.

    Unless numbers are `wanted`, there is none for codes such as 007 or for integers too long to hold exactly.
    """
    values, plain, codes, huge, whole, groups, points = column.ask(
        "count(*)",
        f"count(*) FILTER ({matches('v', _PLAIN)})",
        f"bool_or({matches('v', _CODE)})",
        f"bool_or(length(v) > 18 AND {matches('v', '-?[0-9]+')} AND TRY_CAST(v AS BIGINT) IS NULL)",
        f"bool_and({_is_whole('v')})",
        f"bool_and({matches('v', _POINT_GROUPS)})",
        "bool_or(contains(v, '.'))",
    )
    if (codes or huge) and not wanted:
        return {}
    if plain == values and not (groups and points):
        kind = "BIGINT" if whole else "DOUBLE"
        return {"point" if points else None: Reading(kind, f"TRY_CAST({column.text} AS {kind})", values)}
    units = rf"count(DISTINCT nullif(regexp_extract(v, {literal(_UNIT)}), '')) FILTER (regexp_matches(v, '\d'))"
    if column.ask(units)[0] > 1:
        return {}
    digits = {mark: _digits(mark) for mark in _STYLES}
    point, comma = (template.replace("<v>", "v") for template in digits.values())
    same, *wholes = column.ask(
        f"bool_and({point} IS NOT DISTINCT FROM {comma})",
        *(f"bool_and({text} IS NULL OR {_is_whole(text)})" for text in (point, comma)),
        distinct=True,
    )
    kinds = {mark: "BIGINT" if whole else "DOUBLE" for mark, whole in zip(digits, wholes, strict=True)}
    readings = {mark: column.attempt(kind, f"TRY_CAST({digits[mark]} AS {kind})") for mark, kind in kinds.items()}
    return {None: readings["point"]} if same else dict(readings.items())


def _is_whole(text: str) -> str:
    # The cast alone would round 7.5.
    return f"coalesce(TRY_CAST({text} AS BIGINT) = TRY_CAST({text} AS DOUBLE), false)"


def _digits(mark: str) -> str:
    """SQL for the cell <v> in plain notation, or NULL if it is no number with this decimal mark."""
    text = f"trim(regexp_replace(translate(<v>, '{_WIDE_FORMS}', '0123456789.--'), {literal(_UNIT)}, ''))"
    text = rf"regexp_replace({text}, '^\((.*)\)$|^(.*)-$', '-\1\2')"
    text = f"regexp_replace({text}, {literal(_SPACERS)}, '_', 'g')"
    text = f"nullif(regexp_extract({text}, {literal(f'^(?:{_STYLES[mark]})$')}), '')"
    return f"translate({text}, ',_', '')" if mark == "point" else f"translate({text}, ',._', '.')"
