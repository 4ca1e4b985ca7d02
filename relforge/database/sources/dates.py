"""Columns of dates and times as people and programs write them. All come out in UTC."""

import re
import uuid
from collections import Counter
from dataclasses import replace
from typing import Any

import pyarrow as pa

from relforge.database.sources.column import Reading, TextColumn, matches
from relforge.database.sources.date_parser import LONGEST_DATE, DateParser
from relforge.database.sources.date_words import language_of
from relforge.errors import InputError

PROBED_VALUES = 30
MAX_WORDS = 300
MAX_UNREADABLE = 100_000
"""With this many distinct texts that are no dates, the rest of a column is not tried."""
_ISO = r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d{3}-\d\d-\d\d)(,?[ T]+\d{1,2}:\d\d.{0,30})?"
_NUMBER = re.compile(r"(?!\d\d\.(19|20)\d\d$)[-+]?\d*[.,]?\d*")  # 03.2024 is a month
_SERIALS = "25569 AND 55000"  # Days that spreadsheets count, from 1970 to 2050
_DATE_NAME = re.compile(
    r"(?i:(^|[_ ])(date|datetime|timestamp)($|[_ ])|ed[_ ](at|on)$)|[a-z](Date|edAt)$"
    r"|(?i:^(created|joined|registered|opened|closed|shipped|updated|sign(ed)?[_ ]?up|last[_ ]seen|dob|day|when)$)"
)
_ORDERS = ("day_first", "month_first")


def looks_dated(sample: list[str]) -> bool:
    """Whether most of the distinct texts that have a digit are dates."""
    texts = [text for text in dict.fromkeys(sample) if re.search(r"\d", text)][:PROBED_VALUES]
    half = len(texts) / 2
    if sum(bool(re.fullmatch(_ISO, text)) for text in texts) > half:
        return True
    texts = [text for text in texts if len(text) <= LONGEST_DATE and _has_year(text)]
    if len(texts) <= half:
        return False
    parser = DateParser(language_of(texts), wanted=False)
    return sum(any(parser.read(text)) for text in texts) > half


def _has_year(text: str) -> bool:
    """A cheap test, which spares most columns the loading of other languages."""
    return not _NUMBER.fullmatch(text) and bool(re.search(r"[12]\d{3}|[-/. ']\d\d\b", text))


def holds_serials(name: str, column: TextColumn) -> bool:
    """Whether a column that is named like a date holds nothing but a spreadsheet's day numbers."""
    serial = f"coalesce(TRY_CAST(v AS DOUBLE) BETWEEN {_SERIALS}, false)"
    return bool(_DATE_NAME.search(name) and column.ask(f"bool_and({serial})")[0])


def date_readings(column: TextColumn, wanted: bool) -> dict[str | None, Reading]:
    """The readings by date order, or under None where it makes no difference.

    DuckDB reads ISO dates by itself, and hands the parser only the others. Where times are `wanted`, 20240131,
    spreadsheet serial numbers and Unix seconds or milliseconds count too.
    """
    zone_joined = r"regexp_replace(<v>, ' ([+-]\d\d:?\d\d)$', '\1')"
    in_sql = f"CASE WHEN {matches('<v>', _ISO)} THEN TRY_CAST({zone_joined} AS TIMESTAMPTZ)::TIMESTAMP END"
    reading = column.attempt("TIMESTAMP", in_sql)
    if reading.misfits and wanted:
        in_sql = f"coalesce({in_sql}, {_compact()})"
        reading = column.attempt("TIMESTAMP", in_sql)
    if not reading.misfits:
        return {None: reading}
    others = f"FROM ({column.cells}) WHERE {in_sql.replace('<v>', 'v')} IS NULL"
    parser = DateParser(language_of(_words(column, others)), wanted)
    readings = _parsed_readings(column, others, parser, reading)
    if len(readings) > 1 and not wanted:
        _check_year_last(column)
    return {
        order: replace(found, sql=f"coalesce({reading.sql}, {_in_python(column, parser, order)}({column.text}))")
        for order, found in readings.items()
    }


def _words(column: TextColumn, others: str) -> list[str]:
    """The commonest words of the whole column, since its first rows may all fall in one month."""
    patterns = rf"SELECT DISTINCT regexp_replace(v, '\d+', ' ', 'g') AS v {others} AND regexp_matches(v, '\d')"
    words = rf"SELECT unnest(regexp_extract_all(v, '[\pL\pM]+')) AS word FROM ({patterns})"
    query = f"SELECT word FROM ({words}) GROUP BY word ORDER BY count(*) DESC, word LIMIT {MAX_WORDS}"
    return [word for (word,) in column.connection.execute(query).fetchall()]


def _parsed_readings(column: TextColumn, others: str, parser: DateParser, iso: Reading) -> dict[str | None, Reading]:
    """What each order leaves unread of the texts that are no ISO dates."""
    unread: dict[str, Counter[str]] = {order: Counter() for order in _ORDERS}
    differ = False
    result = column.connection.execute(f"SELECT v, count(*) {others} GROUP BY v")
    while batch := result.fetchmany(10_000):
        for text, rows in batch:
            moments = parser.read(text)
            differ = differ or moments.day_first != moments.month_first
            for order, moment in zip(_ORDERS, moments, strict=True):
                if moment is None and len(unread[order]) < MAX_UNREADABLE:
                    unread[order][text] = rows
        if all(len(texts) >= MAX_UNREADABLE for texts in unread.values()):
            break
    readings = {
        order: replace(iso, misfits=len(texts), misfit_rows=texts.total(), example=min(texts, default=None))
        if len(texts) < MAX_UNREADABLE
        else replace(iso, misfits=iso.values, misfit_rows=iso.rows, example=min(texts))
        for order, texts in unread.items()
    }
    only_day = [text for text in unread["month_first"] if parser.read(text).day_first]
    only_month = [text for text in unread["day_first"] if parser.read(text).month_first]
    neither = unread["day_first"].keys() & unread["month_first"].keys()
    # Among codes such as 20-41-07, a few fit each order by chance.
    if only_day and only_month and sum(text[:1].isdigit() for text in neither) <= iso.values / 10:
        raise InputError(
            f"{column.place} mixes day-first dates ({min(only_day)!r}) with month-first ones ({min(only_month)!r}). "
            "Write them as YYYY-MM-DD."
        )
    return dict(readings.items()) if differ else {None: readings["day_first"]}


def _check_year_last(column: TextColumn) -> None:
    """Refuse dates such as 24-01-31 whose last number runs through the days of a month."""
    short = matches("v", r"\d\d[-/.]\d\d[-/.]\d\d(\D.*)?")
    example, latest, firsts, lasts = column.ask(
        f"max_by(v, v[7:8]) FILTER ({short})",
        f"max(v[7:8]) FILTER ({short})",
        f"count(DISTINCT v[1:2]) FILTER ({short})",
        f"count(DISTINCT v[7:8]) FILTER ({short})",
    )
    if latest in ("30", "31") and lasts > max(firsts, 12):
        raise InputError(f"{column.place} has dates such as {example!r}, which may start with the year. Write YYYY.")


def _in_python(column: TextColumn, parser: DateParser, order: str | None) -> str:
    """The name of a new SQL function that calls the parser."""
    position = _ORDERS.index(order or "day_first")

    def parse(texts: pa.ChunkedArray) -> pa.Array:
        return pa.array([parser.read(text or "")[position] for text in texts.to_pylist()], "timestamp[us]")

    name = f"parse_date_{uuid.uuid4().hex}"
    options: dict[str, Any] = {"type": "arrow", "null_handling": "special"}
    column.connection.create_function(name, parse, ["VARCHAR"], "TIMESTAMP", **options)
    return name


def _compact() -> str:
    number = "TRY_CAST(<v> AS DOUBLE)"
    return (
        f"CASE WHEN {matches('<v>', '[12][0-9]{7}([.]0)?')} THEN try_strptime(left(<v>, 8), '%Y%m%d') "
        f"WHEN {matches('<v>', '[0-9]{4}-[0-9]{2}')} THEN try_strptime(<v>, '%Y-%m') "
        f"WHEN {number} BETWEEN {_SERIALS} THEN TIMESTAMP '1899-12-30' + to_seconds(round({number} * 86400)) "
        f"WHEN {number} BETWEEN 3e8 AND 5e9 THEN make_timestamp(CAST({number} * 1e6 AS BIGINT)) "
        f"WHEN {number} BETWEEN 3e11 AND 5e12 THEN make_timestamp(CAST({number} * 1e3 AS BIGINT)) END"
    )
