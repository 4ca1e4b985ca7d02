"""How long a table usually goes without new rows, and whether it has stopped."""

from datetime import timedelta
from typing import Self

import numpy as np
from pydantic import BaseModel

from relforge.runs.checks.tally import DAY, HOUR, YEAR, Totals

ROOM = 1.5
"""A gap may be this many times the usual one."""
LEAST_GRACE, MOST_GRACE = 6 * HOUR, 2 * DAY
YEARS_COMPARED = 5
SEASON_SHIFT = 21 * DAY
"""How far a yearly break may move from one year to the next."""


class Gaps(BaseModel):
    """A gap is the time that it takes to go back `rows` rows, so that fewer rows with stray dates do not end one."""

    rows: int
    usual: float
    limit: float
    longest: float
    """Of all gaps once the table was under way, ordinary or not."""
    start: float
    """When the table had its first `rows` rows."""
    known: list[tuple[float, float]] = []
    """The start and end of each longer gap that training had too."""
    yearly: list[tuple[float, float]] = []
    """Those of them that may be a season's break."""

    @classmethod
    def learn(cls, arrivals: Totals, grace: float, last_cutoff: float) -> Self | None:
        """None for a table that has no rhythm, or that had stopped for good by the task's last cutoff."""
        if len(arrivals.times) < 3:
            return None
        rows = int(max(1, min(20, arrivals.rows.sum() // 100), arrivals.rows_a_day() / 10))
        first = arrivals.starts(rows)
        starts, ends = arrivals.times[first][first >= 0], np.r_[arrivals.times[1:], np.inf][first >= 0]
        # The first rows come slowly, and the last ones may be strays.
        bulk_end = arrivals.quantile(0.95)
        begin = max(arrivals.quantile(0.1), bulk_end - YEARS_COMPARED * YEAR)
        end = max(bulk_end, last_cutoff)
        steady = (starts >= begin) & (ends <= bulk_end)
        if not steady.any():
            return None
        lengths = _ordinary_gaps(starts[steady], ends[steady])
        usual = float(lengths.max())
        limit = ROOM * usual + 2 * float(lengths.std()) + grace
        ends = np.minimum(ends, end)
        known = _merged(starts[ends - starts > limit], ends[ends - starts > limit])
        if known and known[-1][1] == last_cutoff > bulk_end:
            return None
        yearly = [(start, stop) for start, stop in known if start >= begin and stop - start < YEAR]
        longest = float((ends - starts)[starts >= begin].max())
        return cls(rows=rows, usual=usual, limit=limit, longest=longest, start=starts[0], known=known, yearly=yearly)

    def is_broken(self, arrivals: Totals, cutoff: float) -> bool:
        """Whether the gap at `cutoff` is unlike any in training. `arrivals` end there."""
        if arrivals.rows.sum() < self.rows:
            return cutoff > self.start + self.limit and not arrivals.rows.sum()
        since = self._since(arrivals)
        if cutoff - since <= self.limit:
            return False
        if any(start - self.limit <= since and cutoff <= end + self.limit for start, end in self.known):
            return False
        for start, end in self.yearly:
            years, shift = YEAR * round((since - start) / YEAR), min(SEASON_SHIFT, (end - start) / 2)
            if years and start + years - shift <= since and cutoff <= end + years + shift + self.limit:
                return False
        return True

    def last_time(self, arrivals: Totals) -> float:
        """Where the table stops, passing over stray rows."""
        times = arrivals.times[arrivals.times >= self._since(arrivals)]
        return float(times[np.argmax(np.diff(times, append=np.inf) > self.usual)])

    def _since(self, arrivals: Totals) -> float:
        return float(arrivals.times[arrivals.starts(self.rows)[-1]])


def grace_for(horizon: timedelta | None) -> float:
    """How late a load may be. A forecast of hours needs fresher data than one of months."""
    return float(np.clip(horizon.total_seconds() if horizon else MOST_GRACE, LEAST_GRACE, MOST_GRACE))


def _ordinary_gaps(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The lengths of all gaps but the longest, which may be an outage, and those at its time of year."""
    lengths = ends - starts
    longest = lengths.argmax()
    years = YEAR * np.round((starts - starts[longest]) / YEAR)
    apart = (ends - years <= starts[longest]) | (starts - years >= ends[longest])
    if lengths[longest] > YEAR - SEASON_SHIFT:  # it covers every time of year
        apart = (ends <= starts[longest]) | (starts >= ends[longest])
    return lengths[apart] if apart.any() else lengths


def _merged(starts: np.ndarray, ends: np.ndarray) -> list[tuple[float, float]]:
    spans: list[tuple[float, float]] = []
    for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
        if spans and start < spans[-1][1]:
            start = spans.pop()[0]
        spans.append((start, end))
    return spans
