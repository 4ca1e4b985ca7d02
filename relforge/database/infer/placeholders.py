"""Dates that stand for "unknown" or "never", such as 1900-01-01 and 9999-12-31."""

from datetime import date, timedelta

import numpy as np

from relforge.database.derived import derived_rows
from relforge.database.engine import Engine
from relforge.database.schema import Derived
from relforge.database.sql import quote

YEAR = 365
MOST_AT_AN_END = 4
LIKELY_YEARS = range(1901, 2090)


def add_placeholders(engine: Engine, name: str, columns: list[str]) -> list[str]:
    """List those of these date columns under the table's `derived`, and return the evidence."""
    table, evidence = engine.database.schema.tables[name], []
    for column in columns:
        day = f"floor(epoch(t.{quote(column)}) / 86400)"
        rows = derived_rows(name, table, engine.types[name])
        counts = engine.rows(f"SELECT {day}, count(*) FROM {rows} AS t WHERE {day} IS NOT NULL GROUP BY 1 ORDER BY 1")
        if missing := _outlying(*np.array(counts, np.int64).reshape(-1, 2).T):
            derived = table.derived.setdefault(column, Derived())
            derived.missing += missing
            shown = " and ".join(map(str, missing))
            evidence.append(f"{name}.{column} is missing where it is {shown}: that lies far from all other dates")
    return evidence


def _outlying(days: np.ndarray, counts: np.ndarray) -> list[date]:
    """The first and last few days that a long gap parts from the rest, if many rows have them or the gap is vast."""
    valid = (days >= date.min.toordinal() - _EPOCH.toordinal()) & (days <= date.max.toordinal() - _EPOCH.toordinal())
    days, counts = days[valid], counts[valid]
    unlikely = np.array([_day(day).year not in LIKELY_YEARS for day in days], bool)
    found = unlikely.copy() if unlikely.sum() <= 2 * MOST_AT_AN_END >= len(days) else np.zeros(len(days), bool)
    if len(days) > 2 * MOST_AT_AN_END:
        span = days[-MOST_AT_AN_END - 1] - days[MOST_AT_AN_END]
        for order in (np.arange(len(days)), np.arange(len(days))[::-1]):
            for count in range(1, MOST_AT_AN_END + 1):
                outer, gap = order[:count], abs(days[order[count]] - days[order[count - 1]])
                is_spike = counts[outer[-1]] >= max(3, 3 * np.median(counts), 0.002 * counts.sum())
                is_vast = gap > 15 * YEAR and (unlikely[outer[-1]] or gap > span)
                found[outer] |= is_vast or (is_spike and gap > max(2 * YEAR, span / 2))
    return [_day(day) for day in days[found]]


def _day(number: int) -> date:
    return _EPOCH + timedelta(days=int(number))


_EPOCH = date(1970, 1, 1)
