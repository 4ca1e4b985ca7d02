"""The database as labels see it, and the period that it covers in full."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from relforge.database.schema import Relationship
from relforge.database.sql import quote
from relforge.database.visibility import ALWAYS, INHERITED_TIME, TIME, Timeline, time_sources
from relforge.errors import InputError

THIN = 0.1
"""Rows at either end of a table that come at under this share of the usual rate are strays."""
FULL_DAY = 0.9


@dataclass(frozen=True)
class Period:
    table: str
    start: datetime
    end: datetime
    strays: int
    """Rows dated after `end`, too few to show that the table is complete up to them."""


class Record(Timeline):
    """A Timeline that keeps hidden and ignored columns, since labels may be made of them. Features never read it."""

    def view(self, table: str) -> str:
        return f"timeline.{quote('_rf_record_' + table)}"

    def period(self, table: str) -> Period:
        spec, time = self.schema.tables[table], self.window_time(table, "t")
        days = self.engine.rows(
            f"SELECT min({time}), max({time}), count(*) FROM {self.view(table)} AS t "
            f"WHERE {TIME} IS NOT NULL GROUP BY ({time})::DATE ORDER BY 1"
        )
        if not days:
            raise InputError(f"No row of {table} has a time. Check its `time` column with `relforge inspect`.")
        numbers, counts = np.array([(first.toordinal(), count) for first, _, count in days]).T
        first, last = len(days) - 1 - _last_dense(-numbers[::-1], counts[::-1]), _last_dense(numbers, counts)
        end = days[last][1]
        bare = all(latest.time() == datetime.min.time() for _, latest, _ in days)
        # A bare date does not say how much of its day is there, but the number of its rows does.
        is_thin = bool(last) and counts[last] < FULL_DAY * np.median(counts[max(last - 7, 0) : last])
        if spec.period and last and (is_thin or self._ends_within(days[last - 1][1], end)):
            end = days[last - 1][1]
        elif bare and is_thin:
            end -= timedelta(days=1)
        if spec.recorded:
            end = min(end, self._arrived_up_to(table, spec.recorded))
        return Period(table, days[first][0], end, int(counts[last + 1 :].sum()))

    def _ends_within(self, start: datetime, end: datetime) -> bool:
        """Whether the events of the database stop well inside this period, which then was still running."""
        exact = [name for name, table in self.schema.tables.items() if table.time and not table.period]
        ends = [self.engine.value(f"SELECT max({TIME}) FROM {self.view(name)}") for name in exact]
        latest = max(filter(None, ends), default=None)
        return latest is not None and start < latest < end - max(timedelta(days=1), (end - start) / 10)

    def _arrived_up_to(self, table: str, recorded: str) -> datetime:
        """The time up to which nearly all rows have been recorded."""
        delays = f"SELECT epoch({quote(recorded)}) - epoch({TIME}) AS v FROM {self.view(table)}"
        (slow,) = self.engine.quantiles(delays, [0.95])
        return self.engine.value(f"SELECT max({quote(recorded)}) FROM {self.view(table)}") - timedelta(seconds=slow)

    def _without_parent(self, link: Relationship) -> str:
        """A dated row happened, and counts in a label, even if its parent is missing."""
        return ALWAYS if self.schema.tables[link.child].time else super()._without_parent(link)

    def _usable_columns(self, table: str) -> dict[str, str]:
        inherited = {INHERITED_TIME: "TIMESTAMP"} if self.visibility.timed and time_sources(self.schema, table) else {}
        return inherited | self.types[table]


def _last_dense(days: np.ndarray, counts: np.ndarray) -> int:
    """The position of the day after which no stretch of the remaining days reaches THIN times the usual rate."""
    if len(days) < 5:
        return len(days) - 1
    low, high = int(0.5 * (len(days) - 1)), int(0.85 * (len(days) - 1))
    rate = min(counts[low:high].mean(), np.median(counts)) * (high - low) / (days[high] - days[low])
    surplus = np.cumsum(counts) - THIN * rate * days
    return high + int(np.argmax(surplus[high:]))
