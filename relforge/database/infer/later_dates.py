"""What a date after a row's time is: something that happened later, a plan, or the row's own arrival."""

from collections.abc import Iterator, Mapping

import pandas as pd

from relforge.database.infer import names
from relforge.database.infer.sample import Sample
from relforge.database.infer.times import disorder, in_order, is_bulk_load
from relforge.database.schema import Schema, Table

DAY = 86400
ALWAYS = 0.99
LEAST_ROWS = 100


def export_moment(samples: Mapping[str, Sample], schema: Schema) -> float | None:
    """When the data was taken, in seconds, if some date shows that by being still empty in the newest rows."""
    dated = [(samples[name].seconds, table.time) for name, table in schema.tables.items() if table.time]
    if not any(any(_awaited_dates(seconds, time)) for seconds, time in dated):
        return None
    return max(seconds[time].max() for seconds, time in dated if seconds[time].count())


def later_dates(sample: Sample, table: Table, exported: float | None) -> list[str]:
    """The dates that record what happened after the row was written, earliest first. Plans are known in advance."""
    dates = sample.dates
    keys = {*table.primary_key, *(column for key in table.foreign_keys for column in key.columns)}
    later = [
        name
        for name in dates
        if name not in (table.time, *keys)
        and dates[name].notna().any()
        and not names.mentions(name, names.BORN)
        and (table.kind == "versions" or not _is_planned(sample.seconds[name], exported))
        and (not table.time or (dates[name] > dates[table.time]).sum() > 0.01 * dates[name].count())
    ]
    return in_order(dates, later)


def may_be_planned(sample: Sample, table: Table, name: str, later: list[str]) -> bool:
    """Whether even the newest rows have the date, and it looks chosen and not measured."""
    seconds = sample.seconds
    if not table.time or table.kind == "versions" or names.is_past(name) or _filled(sample, table, name) < ALWAYS:
        return False
    low, high, highest = (seconds[name] - seconds[table.time]).quantile([0.1, 0.9, 0.995])
    has_a_limit = highest - high < 0.2 * (high - low)
    slots = _share_on_grid(seconds[name], 900) > 0.95 and _share_on_grid(seconds[name], DAY) < 0.5
    others = [other for other in later if _share_on_grid(seconds[other], DAY) < 0.5]
    is_coarser = _share_on_grid(seconds[name], DAY) > 0.95 and bool(others)
    return bool(has_a_limit or ((slots or is_coarser) and _share_on_grid(seconds[table.time], 900) < 0.5))


def arrival(sample: Sample, table: Table, later: list[str], could_be: bool) -> tuple[str, str] | None:
    """The date on which rows arrived, and the reason. Where one `could_be` that, it needs no further evidence."""
    if not table.time or table.kind == "versions" or len(sample.data) < LEAST_ROWS:
        return None
    always = [name for name in later if _filled(sample, table, name) >= ALWAYS and not is_bulk_load(sample.dates[name])]
    for name in always:
        if disorder(sample, table, name) < min(0.01, disorder(sample, table, table.time) / 10):
            return name, "the rows are numbered in its order"
        if names.mentions(name, names.RECORDED):
            return name, "it is named so, and every row has it"
        if _cuts_off(sample.seconds[table.time], sample.seconds[name]):
            return name, "of the newest rows, only those for which it came soon are there"
    if could_be and always == later and len(always) == 1 and not names.is_past(always[0]):
        delay = sample.seconds[always[0]] - sample.seconds[table.time]
        if _share_on_grid(delay, DAY) < 0.5 and _share_on_grid(sample.seconds[always[0]], 900) < 0.5:
            return always[0], "every row has it, and nothing shows that rows are there before it"
    return None


def _is_planned(seconds: pd.Series, exported: float | None) -> bool:
    name = str(seconds.name)
    if names.mentions(name, names.PLANNED) and not names.mentions(name, names.LATEST):
        return True
    ahead = 0 if exported is None or names.is_past(name) else (seconds > exported + 2 * DAY).sum()
    return bool(ahead >= max(5, 0.002 * seconds.count()) and seconds.nunique() > 5)


def _awaited_dates(seconds: pd.DataFrame, time: str) -> Iterator[str]:
    end = seconds[time].max()
    for name in seconds.columns.drop(time):
        usual = (seconds[name] - seconds[time]).median()
        empty, newest = seconds[name].isna(), seconds[time] > end - usual / 2
        if newest.sum() >= 5 and seconds[name].max() <= end + DAY and empty[newest].mean() > empty.mean() + 0.4:
            yield name


def _cuts_off(time: pd.Series, later: pd.Series) -> bool:
    """Whether the table ends at a value of `later`, and not at one of `time`."""
    delay = (later - time).dropna()
    count = max(20, len(delay) // 100)
    usual = delay.median()
    newest_is_quick = delay[time[delay.index].nlargest(count).index].median() < delay.quantile(0.15) < usual
    return bool(newest_is_quick and delay[later.nlargest(count).index].median() < delay.quantile(0.75))


def _filled(sample: Sample, table: Table, name: str) -> float:
    dated = sample.seconds[str(table.time)].notna()
    return float(sample.seconds[name][dated].notna().mean())


def _share_on_grid(seconds: pd.Series, step: int) -> float:
    return float((seconds.dropna() % step == 0).mean())
