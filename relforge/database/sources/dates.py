"""Dates and times as people and programs write them. All come out in UTC."""

import re

from relforge.database.sources.column import Reading, TextColumn, matches
from relforge.database.sql import literal
from relforge.errors import InputError

_CLOCK = r"(,?[ T]+\d{1,2}:\d\d.{0,30})?"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]{0,6}"
_YEAR_FIRST = rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d{{3}}-\d\d-\d\d){_CLOCK}"
# 1.2.10 is more often a version than a date, so short years need slashes.
_YEAR_LAST = rf"(\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?/\d\d?/\d\d){_CLOCK}"
_NAMED = rf"(\d\d?[- ]{_MONTH}[- ]|{_MONTH} \d\d?,? )\d\d(\d\d)?{_CLOCK}"
_LOOKS_DATED = re.compile(f"{_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED}")
_CLOCK_FORMATS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", " %H:%M%z", " %H:%M:%S%z")
_SERIALS = "25569 AND 55000"  # Days that spreadsheets count, from 1970 to 2050
_DATE_NAME = re.compile(
    r"(?i:(^|[_ ])(date|datetime|timestamp)($|[_ ])|ed[_ ](at|on)$)|[a-z](Date|edAt)$"
    r"|(?i:^(created|joined|registered|opened|closed|shipped|updated|sign(ed)?[_ ]?up|last[_ ]seen|dob|day|when)$)"
)
_ORDERS = {"day_first": "%d/%m/", "month_first": "%m/%d/"}


def looks_dated(text: str) -> bool:
    return bool(_LOOKS_DATED.fullmatch(text))


def holds_serials(name: str, column: TextColumn) -> bool:
    """Whether a column that is named like a date holds nothing but a spreadsheet's day numbers."""
    serial = f"coalesce(TRY_CAST(v AS DOUBLE) BETWEEN {_SERIALS}, false)"
    return bool(_DATE_NAME.search(name) and column.ask(f"bool_and({serial})")[0])


def date_readings(column: TextColumn, wanted: bool) -> dict[str | None, Reading]:
    """The readings by date order, or under None where it makes no difference.

    Where times are `wanted`, 20240131, 2024-01, spreadsheet serial numbers and Unix seconds or milliseconds count too.
    """
    zone_joined = r"regexp_replace(<v>, ' ([+-]\d\d:?\d\d)$', '\1')"
    iso = f"CASE WHEN {matches('<v>', _YEAR_FIRST)} THEN TRY_CAST({zone_joined} AS TIMESTAMPTZ)::TIMESTAMP END"
    if not (reading := column.attempt("TIMESTAMP", iso)).misfits:
        return {None: reading}
    named = [f"{date}{year}" for year in ("%y", "%Y") for m in ("%b", "%B") for date in (f"%d {m} ", f"{m} %d ")]
    words = r"regexp_replace(<v>, '^(\w+)[- ](\w+),?[- ](\d+),?', '\1 \2 \3')"
    slashed = r"regexp_replace(<v>, '^(\d+)[-.](\d+)[-.](\d+),?', '\1/\2/\3')"
    unordered = [
        iso,
        f"CASE WHEN {matches('<v>', _YEAR_FIRST)} THEN {_parse(slashed, ['%Y/%m/%d'])} END",
        f"CASE WHEN {matches('<v>', _NAMED)} THEN {_parse(words, named)} END",
        *[_compact()] * wanted,
    ]
    shape = _YEAR_LAST + rf"|\d\d?[-.]\d\d?[-.]\d\d{_CLOCK}" * wanted
    templates = {
        order: f"coalesce({', '.join(unordered)}, "
        f"CASE WHEN {matches('<v>', shape)} THEN {_parse(slashed, [start + '%y', start + '%Y'])} END)"
        for order, start in _ORDERS.items()
    }
    day, month = (template.replace("<v>", "v") for template in templates.values())
    same, only_day, only_month = column.ask(
        f"bool_and({day} IS NOT DISTINCT FROM {month})",
        f"min(v) FILTER ({month} IS NULL AND {day} IS NOT NULL)",
        f"min(v) FILTER ({day} IS NULL AND {month} IS NOT NULL)",
        distinct=True,
    )
    if only_day and only_month:
        raise InputError(
            f"{column.place} mixes day-first dates ({only_day!r}) with month-first ones ({only_month!r}). "
            "Write them as YYYY-MM-DD."
        )
    if same:
        return {None: column.attempt("TIMESTAMP", templates["day_first"])}
    return {order: column.attempt("TIMESTAMP", template) for order, template in templates.items()}


def _parse(text: str, dates: list[str]) -> str:
    formats = ", ".join(literal(date + clock) for date in dates for clock in _CLOCK_FORMATS)
    return f"try_strptime({text}, [{formats}])::TIMESTAMP"


def _compact() -> str:
    number = "TRY_CAST(<v> AS DOUBLE)"
    return (
        f"CASE WHEN {matches('<v>', '[12][0-9]{7}([.]0)?')} THEN try_strptime(left(<v>, 8), '%Y%m%d') "
        f"WHEN {matches('<v>', '[0-9]{4}-[0-9]{2}')} THEN try_strptime(<v>, '%Y-%m') "
        f"WHEN {number} BETWEEN {_SERIALS} THEN TIMESTAMP '1899-12-30' + to_seconds(round({number} * 86400)) "
        f"WHEN {number} BETWEEN 3e8 AND 5e9 THEN make_timestamp(CAST({number} * 1e6 AS BIGINT)) "
        f"WHEN {number} BETWEEN 3e11 AND 5e12 THEN make_timestamp(CAST({number} * 1e3 AS BIGINT)) END"
    )
