"""Sampled rows beside what happened to them afterwards: the evidence that a column was written later."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from relforge.database.engine import NUMBER_TYPES
from relforge.database.infer import names
from relforge.database.infer.sample import Sample
from relforge.database.schema import Relationship
from relforge.database.sql import equal, quote
from relforge.database.visibility import TIME, Timeline

DAY = 86400
MAX_AMOUNTS = 6
MAX_RELATIONSHIPS = 12
PERIODS = 10


def ranks(values: np.ndarray) -> np.ndarray:
    """Ties share their mean rank, and NaN stays NaN."""
    _, position, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.where(np.isnan(values), np.nan, (counts.cumsum() - counts / 2)[position])


@dataclass(frozen=True)
class Activity:
    """The dated child rows of each sampled row, through one relationship. Times are in seconds."""

    name: str
    count: np.ndarray
    first: np.ndarray
    last: np.ndarray
    periods: np.ndarray
    """A bit for each tenth of the child rows, in order of time, in which this row had any."""
    sums: dict[str, np.ndarray]

    @cached_property
    def count_ranks(self) -> np.ndarray:
        return ranks(self.count)

    @cached_property
    def last_ranks(self) -> np.ndarray:
        return ranks(self.last)

    @cached_property
    def debut(self) -> np.ndarray:
        """The first period in which each row was active; `PERIODS` if it never was."""
        periods = self.periods | 1 << PERIODS
        return np.log2(periods & -periods).astype(int)


@dataclass(frozen=True)
class History:
    cells: pd.DataFrame
    """The sample's columns, with dates in seconds."""
    born: np.ndarray
    activities: list[Activity]

    @cached_property
    def born_ranks(self) -> np.ndarray:
        return ranks(self.born)

    def numbers(self, column: str, missing: float = np.nan) -> np.ndarray:
        return self.cells[column].to_numpy(float, na_value=missing)


def history(timeline: Timeline, sample: Sample, columns: list[str]) -> History:
    """The children of the sampled rows, leaving out those written together with their parent, like an order's lines."""
    engine, table = timeline.engine, timeline.schema.tables[sample.table]
    cells = (
        sample.data.select(columns)
        .to_pandas()
        .assign(**{c: _seconds(sample.dates[c]) for c in columns if c in sample.dates})
    )
    links = [link for link in timeline.relationships if link.parent == sample.table and timeline.is_timed(link.child)]
    born = _seconds(sample.dates[table.time]) if table.time else np.full(len(cells), np.nan)
    if not (key := table.primary_key):
        return History(cells, born, [])
    engine.store("_rf_sample", sample.data.select(key).append_column("_rf_row", [np.arange(len(cells))]))
    if not table.time and timeline.is_timed(sample.table):
        dated = f"_rf_sample AS s LEFT JOIN {timeline.view(sample.table)} AS t ON {equal('s', key, 't', key)}"
        times = engine.arrow(f"SELECT min(epoch(t.{TIME})) FROM {dated} GROUP BY _rf_row ORDER BY _rf_row")
        born = times[0].to_numpy()
    activities = [_activity(timeline, link) for link in links[:MAX_RELATIONSHIPS]]
    lasting = [a for a in activities if (~(a.last - born <= DAY))[a.count > 0].sum() > 0.05 * (a.count > 0).sum()]
    return History(cells, born, lasting)


def _seconds(dates: pd.Series) -> np.ndarray:
    return (dates.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def _activity(timeline: Timeline, link: Relationship) -> Activity:
    types = timeline.columns(link.child)
    amounts = [name for name, kind in types.items() if kind in NUMBER_TYPES and not names.is_id(name)][:MAX_AMOUNTS]
    values = "".join(f", c.{quote(name)}::DOUBLE AS v{i}" for i, name in enumerate(amounts))
    sums = "".join(f", coalesce(sum(v{i}), 0)" for i in range(len(amounts)))
    found = timeline.engine.arrow(f"""
        WITH children AS (
            SELECT s._rf_row, epoch(c.{TIME}) AS moment{values}
            FROM _rf_sample AS s JOIN {timeline.view(link.child)} AS c ON {equal("c", link.columns, "s", link.key)}
            WHERE c.{TIME} IS NOT NULL
        ), placed AS (
            SELECT *, least(floor(percent_rank() OVER (ORDER BY moment) * {PERIODS})::INT, {PERIODS - 1}) AS period
            FROM children
        )
        SELECT count(moment), min(moment), max(moment), coalesce(bit_or(1 << period), 0){sums}
        FROM (SELECT _rf_row FROM _rf_sample) LEFT JOIN placed USING (_rf_row) GROUP BY _rf_row ORDER BY _rf_row
    """)
    count, first, last, periods, *totals = (column.to_numpy() for column in found.columns)
    return Activity(link.child, count, first, last, periods, dict(zip(amounts, totals, strict=True)))
