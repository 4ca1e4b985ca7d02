"""Name the columns and tables of a source whose latest rows are unlike those of training."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel

from relforge.database.engine import NUMBER_TYPES
from relforge.database.sql import literal, quote
from relforge.runs.checks.tally import DAY, LEAST_RECENT_ROWS, Tally, Totals, one_if
from relforge.runs.explain import in_words

LEAST_ROWS = 50
SHARE_CHANGE = 0.15
SIZE_CHANGE = 1.4
VOLUME_CHANGE = 1.6
STANDARD_ERRORS = 4
FEW_VALUES = 50
SUMS_AT_ONCE = 500
"""PostgreSQL allows a query 1,664 columns."""
Kind = Literal["missing", "zero", "negative", "size", "true", "new", "at its commonest value"]


class Statistic(BaseModel):
    """A mean over one column's cells, and the range that it kept to in the later half of the training data."""

    column: str
    kind: Kind
    low: float
    high: float
    spread: float
    """The standard deviation between cells."""

    def change(self, total: float, cells: float) -> str | None:
        if cells < LEAST_ROWS:
            return None
        mean, usual = total / cells, float(np.clip(total / cells, self.low, self.high))
        least = np.log(SIZE_CHANGE) if self.kind == "size" else SHARE_CHANGE
        # A column that moved during training may move on.
        allowed = least + (self.high - self.low) / 2 + STANDARD_ERRORS * self.spread / np.sqrt(cells)
        if abs(mean - usual) <= allowed:
            return None
        middle = (self.low + self.high) / 2
        if self.kind == "size":
            return f"typically {in_words(np.exp(mean))}, against {in_words(np.exp(middle))} in training"
        return f"{self.kind} in {mean:.0%} of rows, against {middle:.0%} in training"


class Volume(BaseModel):
    """The fewest and the most rows that a table got in `period` seconds, in the later half of the training data."""

    period: float
    low: float
    high: float

    @classmethod
    def learn(cls, arrivals: Totals, usual_gap: float) -> Self | None:
        begin, end = arrivals.quantile(0.5), arrivals.quantile(0.99)
        rate = arrivals.rows.sum() / 2 / max(DAY, end - begin)
        period = DAY * float(np.ceil(max(7 * DAY, 2 * usual_gap, LEAST_RECENT_ROWS / rate) / DAY))
        if (begin := max(begin, arrivals.times[0] + period)) > end:
            return None
        counts = _arrived(arrivals, np.linspace(begin, end, 200), period)
        return cls(period=period, low=counts.min(), high=counts.max())

    def change(self, arrivals: Totals, cutoff: float, entities: float) -> str | None:
        """`entities` is their number as a multiple of that in training."""
        count = float(_arrived(arrivals, np.array([cutoff]), self.period)[0])
        if not is_other_volume(count, self.low, self.high, entities):
            return None
        usual = f"{self.low:,.0f} to {self.high:,.0f}"
        return f"{count:,.0f} rows in the last {self.period / DAY:.0f} days, against {usual} in training"


def is_other_volume(rows: float, low: float, high: float, entities: float) -> bool:
    """A table may grow and shrink with the number of entities, or not."""
    low, high = low * min(1, entities), high * max(1, entities)
    return (low >= LEAST_ROWS and rows < low / VOLUME_CHANGE) or (rows >= LEAST_ROWS and rows > high * VOLUME_CHANGE)


@dataclass(frozen=True)
class TableColumns:
    """Some columns of one table. `categories` has the values that training had of each text column."""

    tally: Tally
    table: str
    categories: dict[str, list[str]]

    def learn(self, names: list[str]) -> list[Statistic]:
        if not names:
            return []
        wanted = [(column, kind) for column in names for kind in self._expressions(column)]
        totals, found = self._totals(wanted, squares=True), []
        stretches = totals.dated().stretches(totals.recent_rows())
        if len(stretches.rows):
            stretches = stretches.where(stretches.times >= totals.dated().quantile(0.5))
        for i, (column, kind) in enumerate(wanted):
            total, cells, squares = totals.sums[:, 3 * i : 3 * i + 3].sum(axis=0)
            if not cells:
                continue
            means = np.array([total / cells])
            enough = stretches.where(stretches.sums[:, 3 * i + 1] >= LEAST_ROWS)
            if self._is_judged_by_latest(column) and len(enough.rows):
                means = enough.sums[:, 3 * i] / enough.sums[:, 3 * i + 1]
            spread = np.sqrt(max(0, squares / cells - (total / cells) ** 2))
            found.append(Statistic(column=column, kind=kind, low=means.min(), high=means.max(), spread=spread))
        return found

    def changes(self, statistics: list[Statistic], recent_rows: int, cutoff: float) -> dict[str, str]:
        """By `table.column`, the first of its statistics that has changed, in words."""
        present = self.tally.timeline.columns(self.table)
        statistics = [s for s in statistics if s.column in present and s.kind in self._expressions(s.column)]
        if not statistics:
            return {}
        totals = self._totals([(s.column, s.kind) for s in statistics], squares=False)
        overall, recent = totals.sums.sum(axis=0), totals.dated().until(cutoff).stretches(recent_rows)
        changes: dict[str, str] = {}
        for i, statistic in enumerate(statistics):
            sums = recent.sums[-1] if self._is_judged_by_latest(statistic.column) and len(recent.rows) else overall
            if change := statistic.change(*sums[2 * i : 2 * i + 2]):
                changes.setdefault(f"{self.table}.{statistic.column}", change)
        return changes

    def _is_judged_by_latest(self, column: str) -> bool:
        """Old entities are scored as much as new ones, and the latest rows do not have their late values yet."""
        timeline = self.tally.timeline
        is_forecast_entity = self.table == timeline.visibility.entity and not timeline.visibility.own_time
        return not is_forecast_entity and column not in timeline.late(self.table)

    def _totals(self, wanted: list[tuple[str, Kind]], squares: bool) -> Totals:
        """For each statistic: the sum, the number of cells and, if asked, the sum of squares."""
        summed = []
        for column, kind in wanted:
            value = self._expressions(column)[kind]
            summed += [value, one_if(f"({value}) IS NOT NULL")]
            if squares:
                summed.append(f"({value}) * ({value})")
        starts = range(0, len(summed), SUMS_AT_ONCE)
        parts = [self.tally.totals(self.table, DAY, tuple(summed[i : i + SUMS_AT_ONCE])) for i in starts]
        return replace(parts[0], sums=np.hstack([part.sums for part in parts]))

    def _expressions(self, column: str) -> dict[Kind, str]:
        cell, held = f"t.{quote(column)}", self.tally.timeline.columns(self.table)[column]

        def among_present(test: str) -> str:
            return f"CASE WHEN {test} THEN 1 WHEN {cell} IS NOT NULL THEN 0 END"

        found: dict[Kind, str] = {"missing": one_if(f"{cell} IS NULL")}
        if held in NUMBER_TYPES:
            found["zero"] = among_present(f"{cell} = 0")
            found["negative"] = among_present(f"{cell} < 0")
            # A change of unit moves the mean logarithm, which outliers hardly do.
            found["size"] = f"CASE WHEN {cell} <> 0 THEN ln(abs(CAST({cell} AS DOUBLE))) END"
        elif held == "BOOLEAN":
            found["true"] = among_present(cell)
        elif known := self.categories.get(column):
            if len(known) <= FEW_VALUES:
                found["new"] = among_present(f"NOT {cell} IN ({', '.join(map(literal, known))})")
            found["at its commonest value"] = among_present(f"{cell} = {literal(known[0])}")
        return found


def _arrived(arrivals: Totals, moments: np.ndarray, period: float) -> np.ndarray:
    """The number of rows in the `period` up to each moment."""
    before = np.r_[0, np.cumsum(arrivals.rows)]
    ends, starts = (np.searchsorted(arrivals.times, edge, side="right") for edge in (moments, moments - period))
    return np.asarray(before[ends] - before[starts])
