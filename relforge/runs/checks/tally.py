"""Count a database's rows over time. Training and scoring count in the same way, on any engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any

import numpy as np

from relforge.database.schema import Relationship
from relforge.database.sql import equal, quote
from relforge.database.visibility import TIME, VISIBLE, Timeline

HOUR, DAY = 3600, 86_400
YEAR = 365.2425 * DAY
EPOCH = datetime(1970, 1, 1)
LEAST_RECENT_ROWS = 100
RECENT_DAYS = 3
Query = Callable[[str], Sequence[Sequence[Any]]]


def seconds(moment: datetime) -> float:
    """Times are compared as numbers, since a broken one may lie beyond what `datetime` holds."""
    return (moment - EPOCH).total_seconds()


def date_of(moment: float) -> str:
    return str(np.datetime64(int(moment), "s").astype("datetime64[D]"))


def one_if(test: str) -> str:
    return f"CASE WHEN {test} THEN 1 ELSE 0 END"


@dataclass(frozen=True)
class Totals:
    """A table's rows in groups by time, oldest first. Rows without a time form a group at minus infinity."""

    times: np.ndarray
    rows: np.ndarray
    sums: np.ndarray
    """Groups x the expressions that were summed."""

    def where(self, chosen: np.ndarray) -> "Totals":
        return Totals(self.times[chosen], self.rows[chosen], self.sums[chosen])

    def until(self, moment: float) -> "Totals":
        return self.where(self.times <= moment)

    def dated(self) -> "Totals":
        return self.where(np.isfinite(self.times))

    def quantile(self, level: float) -> float:
        return float(self.times[np.searchsorted(np.cumsum(self.rows), level * self.rows.sum())])

    def starts(self, size: int) -> np.ndarray:
        """For each group, the latest group from which there are `size` rows up to it; -1 if there are fewer."""
        before = np.r_[0, np.cumsum(self.rows)]
        return np.searchsorted(before, before[1:] - size, side="right") - 1

    def stretches(self, size: int) -> "Totals":
        """For each group, the totals of the latest `size` or more rows up to it. The first groups have too few."""
        starts = self.starts(size)
        running = np.cumsum(np.c_[self.rows, self.sums], axis=0)
        totals = running - np.vstack([np.zeros(running.shape[1]), running])[starts]
        return Totals(self.times, totals[:, 0], totals[:, 1:]).where(starts >= 0)

    def rows_a_day(self) -> float:
        """On a typical day among those that have rows."""
        dated = self.dated()
        if not len(dated.rows):
            return 0
        _, day = np.unique(dated.times // DAY, return_inverse=True)
        return float(np.median(np.bincount(day, dated.rows)))

    def recent_rows(self) -> int:
        """How many of the latest rows show the present state of the feed."""
        return int(max(LEAST_RECENT_ROWS, RECENT_DAYS * self.rows_a_day()))


class Tally:
    """Runs each query once. `query` runs them somewhere else than in the timeline's engine."""

    def __init__(self, timeline: Timeline, query: Query | None = None) -> None:
        self.timeline = timeline
        self.query = cache(query or timeline.engine.rows)
        self.totals = cache(self._totals)

    def stored(self, table: str) -> int:
        """All rows, also those that no cutoff can see."""
        return int(self.query(f"SELECT count(*) AS n FROM raw.{quote(table)} AS t")[0][0])

    def waiting(self, link: Relationship) -> int:
        """The rows that are absent from the child's view, because they wait for a parent that is missing."""
        if not (link.waits and self.timeline.is_timed(link.child)):
            return 0
        parents, children = (self.timeline.rows(table) for table in (link.parent, link.child))
        tests = [f"p.{quote(link.key[0])} IS NULL"]
        if self.timeline.schema.tables[link.child].time:
            tests.append(f"t.{quote(link.columns[0])} IS NOT NULL")
        join = f"{children} AS t LEFT JOIN {parents} AS p ON {equal('t', link.columns, 'p', link.key)}"
        return int(self.query(f"SELECT count(*) AS n FROM {join} WHERE {' AND '.join(tests)}")[0][0])

    def arrivals(self, table: str) -> Totals:
        """The rows by the hour in which they became visible."""
        return self.totals(table, HOUR).dated()

    def _totals(self, table: str, step: int, summed: tuple[str, ...] = (), join: str = "", by: str = VISIBLE) -> Totals:
        """In groups of `step` seconds. The expressions in `summed` call the table's view `t`."""
        group = "0"
        if timed := self.timeline.is_timed(table):
            group = f"CASE WHEN t.{TIME} IS NOT NULL THEN floor(epoch(t.{by}) / {step}) END"
        values = "".join(f", {sql} AS v{i}" for i, sql in enumerate(summed))
        sums = "".join(f", sum(v{i}) AS s{i}" for i in range(len(summed)))
        rows = f"SELECT {group} AS g{values} FROM {self.timeline.view(table)} AS t {join}"
        found = self.query(f"SELECT g, count(*) AS n{sums} FROM ({rows}) AS r GROUP BY g")
        cells = np.array(found, float).reshape(len(found), 2 + len(summed))
        times = np.where(timed & ~np.isnan(cells[:, 0]), cells[:, 0] * step, -np.inf)
        return Totals(times, cells[:, 1], np.nan_to_num(cells[:, 2:])).where(np.argsort(times))


def far_more(count: float, rows: float, usual: float, margin: float) -> bool:
    """Whether `count` of `rows` has twice the odds of the `usual` share, by more than `margin` and chance."""
    if count == rows >= 3 and usual < 0.1:
        return True
    expected = rows * min(1, 2 * usual / (1 + usual) + margin)
    return count >= 5 and count > expected + 3 * np.sqrt(rows * usual * (1 - usual))
