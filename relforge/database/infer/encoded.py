"""Dates that are not stored as dates: Unix seconds, 20240115, a year beside a month, a day beside a clock."""

from collections.abc import Iterator, Mapping
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from relforge.database.derived import COUNTED, DAY, DIGITS, MONTH_NAMES
from relforge.database.infer import names
from relforge.database.infer.primary_keys import composite_key
from relforge.database.infer.sample import Sample
from relforge.database.schema import DateFormat, Derived, Schema, Table

YEAR = 365.25 * DAY
LEAST_VALUES = 5
CLOCK = r"^(?i)([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?( ?[ap]m)?$"
PATTERNS = {14: "%Y%m%d%H%M%S", 8: "%Y%m%d", 6: "%Y%m"}
Found = dict[str, Derived]


def add_encoded_dates(samples: dict[str, Sample], schema: Schema) -> list[str]:
    """Add them to each table's `derived`, and return the evidence.

    Day numbers and calendar parts look like ordinary quantities, so they are judged last, beside all other dates.
    """
    evidence: list[str] = []
    for doubtful in (False, True):
        era = _era(samples)
        for name, table in schema.tables.items():
            sample = samples[name]
            if doubtful:
                found = _day_numbers(sample, table, era) or _calendar_parts(sample, table)
            else:
                found = _long_numbers(sample, table, era) | _clocks(sample)
            if found:
                evidence += _add(sample, table, found)
                samples[name] = Sample(sample.engine, name)
    return evidence


def _add(sample: Sample, table: Table, found: Found) -> Iterator[str]:
    """A key keeps its stored values, because results name rows by them. Its date then gets a name of its own."""
    parts = {part for name, derived in found.items() for part in derived.columns or [name]}
    table.primary_key = table.primary_key or composite_key(sample, _keys(table) | parts, None)
    for name, derived in found.items():
        columns = derived.columns or [name]
        if name in _keys(table) or (len(columns) > 1 and derived.format != "date_and_clock"):
            name = "_".join([*columns, "date"])
            derived = derived.model_copy(update={"columns": columns})
        if derived.format == "date_and_clock" and columns[1] not in _keys(table):
            table.ignore.append(columns[1])
        table.derived[name] = derived
        yield f"{sample.table}.{'+'.join(columns)} is a date: its values read as {derived.format}"


def _keys(table: Table) -> set[str]:
    return {*table.primary_key, *(column for link in table.foreign_keys for column in link.columns)}


def _era(samples: Mapping[str, Sample]) -> tuple[float, float] | None:
    """The period, in seconds, of the database's most recent dates."""
    columns = [seconds for sample in samples.values() for _, seconds in sample.seconds.items() if seconds.count()]
    columns = [seconds for seconds in columns if seconds.median() < _now() + 30 * YEAR]
    if not columns:
        return None
    latest = max(columns, key=lambda seconds: seconds.median())
    return latest.quantile(0.25), latest.quantile(0.75)


def _now() -> float:
    return pd.Timestamp.now().timestamp()


def _large_numbers(sample: Sample, least: float) -> Iterator[tuple[str, pd.Series]]:
    for name, kind in sample.types.items():
        if kind in ("BIGINT", "DOUBLE") and (pc.max(sample.data[name]).as_py() or 0) >= least:
            yield name, sample.data[name].to_pandas().astype(float)
        elif kind == "VARCHAR" and name in sample.keylike and sample.data[name].drop_null()[0].as_py()[:4].isdigit():
            numbers = pd.to_numeric(sample.data[name].to_pandas(), errors="coerce").astype(float)
            if numbers.count() >= 0.9 * (len(numbers) - sample.data[name].null_count) and numbers.max() >= least:
                yield name, numbers


def _as_seconds(numbers: pd.Series, form: DateFormat) -> tuple[float, float, float]:
    """The low, middle and high of the distinct values. Placeholders are few of those, however many rows have them."""
    unit, origin = COUNTED[form]
    distinct = np.unique(numbers.dropna())
    trimmed = max(1, len(distinct) // 50)
    inner = (distinct[trimmed:-trimmed] - origin) * unit
    return inner[0], float(np.median(inner)), inner[-1]


def _long_numbers(sample: Sample, table: Table, era: tuple[float, float] | None) -> Found:
    found = {}
    for name, numbers in _large_numbers(sample, 190001):
        formats = chain(_digit_formats(numbers), () if name in _keys(table) else _counted_formats(numbers, sample, era))
        if form := next(formats, None):
            found[name] = Derived(format=form)
    return found


def _digit_formats(numbers: pd.Series) -> Iterator[DateFormat]:
    distinct = pd.Series(np.unique(numbers.dropna()))
    for form, digits in DIGITS.items():
        fitting = distinct[distinct.between(1900 * 10 ** (digits - 4), 2100 * 10 ** (digits - 4)) & (distinct % 1 == 0)]
        dates = pd.to_datetime(fitting.astype("int64").astype(str), format=PATTERNS[digits], errors="coerce")
        # Up to two other values may be placeholders, such as 0 and 99991231.
        if dates.count() >= max(3, 0.98 * len(distinct) - 2) and not _counts_up_from_one(dates):
            yield form


def _counts_up_from_one(dates: pd.Series) -> bool:
    """Codes such as 200101, 200102 and 200103 are valid dates too. Real ones are recent, or more varied."""
    return len(dates) < 13 and dates.max().year < pd.Timestamp.now().year - 15


def _counted_formats(numbers: pd.Series, sample: Sample, era: tuple[float, float] | None) -> Iterator[DateFormat]:
    if numbers.nunique() < LEAST_VALUES:
        return
    for form in (form for form, (unit, _) in COUNTED.items() if unit <= 1):
        low, middle, high = _as_seconds(numbers, form)
        is_recent = 25 * YEAR < middle < _now() + YEAR
        is_near = era is not None and era[0] - 10 * YEAR < low and high < era[1] + 10 * YEAR and low > YEAR
        is_numbering = numbers.dropna().is_unique and sample.rows > 0.05 * (high - low) / COUNTED[form][0]
        if (is_recent or is_near) and DAY <= high - low <= 25 * YEAR and not is_numbering:
            yield form


def _day_numbers(sample: Sample, table: Table, era: tuple[float, float] | None) -> Found:
    """They have to agree with another date: one in the same rows, or in a table of undated events, any."""
    found = {}
    for name, numbers in _large_numbers(sample, 10_000):
        if name in _keys(table) or numbers.nunique() < LEAST_VALUES:
            continue
        for form in (form for form, (unit, _) in COUNTED.items() if unit == DAY):
            low, _, high = _as_seconds(numbers, form)
            seconds = (numbers - COUNTED[form][1]) * DAY
            seconds = seconds[seconds.between(low, high)]
            if len(sample.seconds.columns):
                agrees = any(_go_together(seconds, other) for _, other in sample.seconds.items())
            elif era and table.foreign_keys:
                agrees = era[0] - 6 * YEAR < low and high < era[1] + 6 * YEAR
            else:
                agrees = low > 25 * YEAR and high < _now() + YEAR and _follows_key(seconds, sample, table)
            if agrees and high - low >= 7 * DAY:
                found[name] = Derived(format=form)
    return found


def _go_together(seconds: pd.Series, other: pd.Series) -> bool:
    return bool((seconds - other).abs().median() < YEAR and seconds.corr(other) > 0.3)


def _follows_key(seconds: pd.Series, sample: Sample, table: Table) -> bool:
    numbering = sample.numbering(table)
    return numbering is not None and seconds.corr(numbering, method="spearman") > 0.98


def _clocks(sample: Sample) -> Found:
    """Each time of day goes with the date next to it, or with the table's only one."""
    order = list(sample.types)
    days = [name for name, seconds in sample.seconds.items() if seconds.count() and not (seconds % DAY).any()]
    found: Found = {}
    for name in (name for name, kind in sample.types.items() if kind == "VARCHAR"):
        cells = sample.data[name].drop_null()
        if not days or not len(cells) or pc.mean(pc.match_substring_regex(cells, CLOCK)).as_py() < 0.9:
            continue
        hours = pc.unique(pc.list_element(pc.split_pattern(cells, ":"), 0))
        if len(hours) < 6:  # lengths of time, such as 00:35:10
            continue
        place = order.index(name)
        beside = [day for day in (order[place - 1], *order[place + 1 : place + 2]) if day in days and day not in found]
        for day in (beside or days * (len(days) == 1))[:1]:
            found.setdefault(day, Derived(format="date_and_clock", columns=[day, name]))
    return found


def _calendar_parts(sample: Sample, table: Table) -> Found:
    """Only in a table with no other dates. Small numbers fit by chance, so two signs have to agree."""
    if any(seconds.nunique() > 1 for _, seconds in sample.seconds.items()):
        return {}
    this_year = pd.Timestamp.now().year
    for name, years in _large_numbers(sample, 1950):
        if years.count() < len(years) or not years.between(1950, this_year + 5).all() or (years % 1).any():
            continue
        for form, columns in _parts_with(sample, table, name, years):
            return {name: Derived(format=form, columns=columns)}
    return {}


def _parts_with(sample: Sample, table: Table, year: str, years: pd.Series) -> Iterator[tuple[DateFormat, list[str]]]:
    order, references = list(sample.types), {column for link in table.foreign_keys for column in link.columns}
    others = [name for name in order if name != year and name not in references]
    nearest = sorted(others, key=lambda name: abs(order.index(name) - order.index(year) - 0.1))[:12]
    small = {name: values for name in nearest if (values := _small_numbers(sample, name)) is not None}
    forms: dict[DateFormat, int] = {"year_month": 12, "year_week": 52, "year_quarter": 4}
    for form, length in forms.items():
        for name, values in small.items():
            is_beside = abs(order.index(name) - order.index(year)) == 1
            is_named = names.mentions(name, names.CALENDAR)
            fits = values.max() <= length + (form == "year_week") and _run_on(years, values, length)
            # Any small number runs on within one year, and a rating from 1 to 4 through many.
            telling = years.nunique() > 1 and form != "year_quarter"
            if not fits or sum([is_beside, is_named, telling, bool(references)]) < 2:
                continue
            days = [day for day in small if form == "year_month" and _are_days(years, values, small[day])]
            yield ("year_month_day", [year, name, days[0]]) if days else (form, [year, name])
    if references and sample.is_key([*references, year]) and not sample.is_key(list(references)):
        yield "year", [year]


def _small_numbers(sample: Sample, name: str) -> pd.Series | None:
    """Whole numbers from 1 to 53 in every row, or the English names of months."""
    if name not in sample.keylike or sample.data[name].null_count or len(sample.keylike[name].distinct) > 53:
        return None
    cells = sample.data[name].to_pandas()
    months = {month: number for number, month in enumerate(MONTH_NAMES.split(), 1)}
    values = pd.to_numeric(cells, errors="coerce").fillna(cells.astype(str).str[:3].str.lower().map(months))
    return values.astype(int) if values.between(1, 53).all() and values.nunique() > 1 else None


def _run_on(years: pd.Series, parts: pd.Series, length: int) -> bool:
    """Whether they fill a stretch of the calendar, over the turn of each year in it."""
    places = np.unique(years * length + parts.clip(upper=length))
    crosses = years.nunique() == 1 or (parts.min() == 1 and parts.max() >= length)
    return bool(crosses and len(places) >= 0.9 * (places[-1] - places[0] + 1))


def _are_days(years: pd.Series, months: pd.Series, days: pd.Series) -> bool:
    dates = pd.to_datetime({"year": years, "month": months, "day": days}, errors="coerce")
    return bool(days.max() >= 28 and days.nunique() > 20 and dates.notna().all())
