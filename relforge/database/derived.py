"""SQL for derived columns: dates that are stored as numbers, in parts or with placeholders, and keys with a type.

It keeps to what `export` can write for every dialect. A value that names no date gives NULL, never an error.
"""

from collections.abc import Mapping

from relforge.database.schema import DateFormat, Derived, Schema, Table
from relforge.database.sql import literal, quote

Types = dict[str, dict[str, str]]
DAY = 86400
COUNTED: dict[DateFormat, tuple[float, float]] = {
    "unix_seconds": (1, 0),
    "unix_milliseconds": (1e-3, 0),
    "unix_microseconds": (1e-6, 0),
    "unix_nanoseconds": (1e-9, 0),
    "unix_days": (DAY, 0),
    "spreadsheet_days": (DAY, 25569),
    "julian_days": (DAY, 2440587.5),
}
"""Formats that count from an origin: the seconds in one unit, and the count on 1970-01-01."""
DIGITS: dict[DateFormat, int] = {"yyyymmddhhmmss": 14, "yyyymmdd": 8, "yyyymm": 6}
FIRST_YEAR, LAST_YEAR = 1800, 2250
MONTH_NAMES = "jan feb mar apr may jun jul aug sep oct nov dec"
_PARTS = {"year_quarter": 2, "year_month": 2, "year_week": 2, "year_month_day": 3, "date_and_clock": 2}
_YEAR = 365.2425 * DAY


def parts_needed(derived: Derived) -> int:
    return _PARTS.get(derived.format or "", 1)


def starts_with_time(derived: Derived) -> bool:
    """Whether the first column that it is made of is stored as a time."""
    return not derived.when and derived.format in (None, "date_and_clock")


def derived_types(schema: Schema, stored: Mapping[str, Mapping[str, str]]) -> Types:
    """The engine types of each table's stored and derived columns."""
    types = {name: dict(columns) for name, columns in stored.items()}
    for name in types.keys() & schema.tables.keys():
        for column, derived in _available(schema.tables[name], stored[name]).items():
            types[name][column] = stored[name][schema.tables[name].stored(column)[0]] if derived.when else "TIMESTAMP"
    return types


def derived_rows(name: str, table: Table, stored: Mapping[str, str]) -> str:
    """A relation of the table's rows with the columns of `derived_types`."""
    if not (derived := _available(table, stored)):
        return f"raw.{quote(name)}"
    columns = {column: f"s.{quote(column)}" for column in stored}
    columns |= {column: derived_sql(column, how, stored) for column, how in derived.items()}
    listed = ", ".join(f"{sql} AS {quote(column)}" for column, sql in columns.items())
    return f"(SELECT {listed} FROM raw.{quote(name)} AS s)"


def derived_sql(name: str, derived: Derived, stored: Mapping[str, str]) -> str:
    """The value of a derived column, for a stored row that is called `s`."""
    columns = derived.columns or [name]
    parts = [f"s.{quote(column)}" for column in columns]
    if derived.when:
        tests = (f"CAST(s.{quote(column)} AS VARCHAR) = {literal(value)}" for column, value in derived.when.items())
        return f"CASE WHEN {' AND '.join(tests)} THEN {parts[0]} END"
    if derived.format == "date_and_clock":
        value = _moment(f"epoch({parts[0]}) + {_seconds_of_day(parts[1])}")
    elif derived.format:
        value = _from_numbers(derived.format, [_number(quote(column), stored[column]) for column in columns])
    else:
        value = parts[0]
    if not derived.missing:
        return value
    days = ", ".join(f"DATE '{day.isoformat()}'" for day in derived.missing)
    return f"CASE WHEN NOT CAST({value} AS DATE) IN ({days}) THEN {value} END"


def _available(table: Table, stored: Mapping[str, str]) -> dict[str, Derived]:
    """Scoring reads only the stored columns that it needs."""
    return {column: how for column, how in table.derived.items() if set(table.stored(column)) <= set(stored)}


def _number(column: str, kind: str) -> str:
    number = f"TRY_CAST(s.{column} AS DOUBLE)"
    if kind != "VARCHAR":
        return number
    place = f"strpos('{MONTH_NAMES}', lower(substring(s.{column}, 1, 3)))"
    return f"coalesce({number}, (nullif({place}, 0) + 3) / 4)"


def _from_numbers(form: DateFormat, numbers: list[str]) -> str:
    first = numbers[0]
    if form in COUNTED:
        unit, origin = COUNTED[form]
        low, high = (origin + (year - 1970) * _YEAR / unit for year in (FIRST_YEAR, LAST_YEAR))
        seconds = f"({first} - {origin})" if origin else first
        # Fractions of a day are not exact, and would put midnight just before it.
        seconds = f"floor({seconds} * {DAY} + 0.5)" if unit == DAY else f"{seconds} / {round(1 / unit)}"
        return f"CASE WHEN {first} BETWEEN {low:e} AND {high:e} AND {first} <> 0 THEN {_moment(seconds)} END"
    if form in DIGITS:
        year, *pairs = (f"floor({first} / 1e{shift})" for shift in range(DIGITS[form] - 4, -1, -2))
        fields = [f"({pair} - 100 * {before})" for before, pair in zip([year, *pairs], pairs, strict=False)]
        return _calendar(year, *fields)
    if form == "year_quarter":
        return _calendar(first, f"(3 * {numbers[1]} - 2)")
    if form == "year_week":  # The first ISO week is the one with 4 January.
        weekday = f"isodow(make_date(CAST({first} AS BIGINT), 1, 4))"
        return _calendar(first, "1", f"(7 * {numbers[1]} - 2 - {weekday})", days=(-9, 369))
    return _calendar(*numbers)


def _calendar(year: str, month: str = "1", day: str = "1", *clock: str, days: tuple[int, int] = (1, 31)) -> str:
    start = f"epoch(make_date(CAST({year} AS BIGINT), CAST({month} AS BIGINT), 1))"
    seconds = [start, f"({day} - 1) * {DAY}"]
    seconds += [f"{field} * {unit}" for field, unit in zip(clock, (3600, 60, 1), strict=False)]
    within_year = f"CASE WHEN {day} BETWEEN {days[0]} AND {days[1]} THEN {_moment(' + '.join(seconds))} END"
    return f"CASE WHEN {year} BETWEEN {FIRST_YEAR} AND {LAST_YEAR} AND {month} BETWEEN 1 AND 12 THEN {within_year} END"


def _seconds_of_day(column: str) -> str:
    """Of text such as 14:30:05 or 2:30 PM. Without a readable one, the row could be from the day's last second."""
    text = f"lower(CAST({column} AS VARCHAR))"
    digits = f"replace(replace({text}, 'am', ''), 'pm', '')"
    hour, minute, second = (f"TRY_CAST(split_part({digits}, ':', {place}) AS DOUBLE)" for place in (1, 2, 3))
    shift = f"WHEN contains({text}, 'pm') AND {hour} < 12 THEN 12 WHEN contains({text}, 'am') AND {hour} = 12 THEN -12"
    seconds = f"({hour} + CASE {shift} ELSE 0 END) * 3600 + {minute} * 60 + coalesce({second}, 0)"
    return f"coalesce(CASE WHEN {hour} BETWEEN 0 AND 24 AND {minute} BETWEEN 0 AND 59 THEN {seconds} END, {DAY - 1})"


def _moment(seconds: str) -> str:
    return f"make_timestamp(CAST(({seconds}) * 1e6 AS BIGINT))"
