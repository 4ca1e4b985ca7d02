"""Notice events whose time is missing or cannot be true."""

from typing import Self

import numpy as np
from pydantic import BaseModel

from relforge.database.visibility import TIME
from relforge.runs.checks.tally import DAY, YEAR, Tally, Totals, date_of, far_more

FAR = 15 * YEAR
"""A source may hold a longer history than training did, but hardly this much longer."""
PILE = 5
"""A day with this many times the rows of training's busiest is a date that was filled in."""
MARGIN = 0.02


class Times(BaseModel):
    first: float
    last: float
    busiest_day: float
    lost: float = 0
    """The rows that had no usable time in training."""

    @classmethod
    def learn(cls, tally: Tally, table: str) -> Self | None:
        days = _days(tally, table)
        if not len(days.rows):
            return None
        times = cls(first=days.quantile(0.01), last=days.quantile(0.99), busiest_day=days.rows.max())
        times.lost = float(_with_parents(tally, table) - days.where(times._is_plausible(days)).rows.sum())
        return times

    def fault(self, tally: Tally, table: str, trained_rows: int, cutoff: float) -> str | None:
        """What is wrong with the table's times, if far more are than in training."""
        days, stored = _days(tally, table), _with_parents(tally, table)
        wrong = ~self._is_plausible(days)
        # New entities may well all be entered on one day.
        if table != tally.timeline.visibility.entity:
            wrong |= (days.rows > PILE * self.busiest_day * max(1, stored / trained_rows)) & (days.times <= cutoff)
        lost, usual = stored - days.rows[~wrong].sum(), self.lost / trained_rows
        # Cutting off a table's later rows raises the share of the others, but not their number.
        if not far_more(lost, stored, usual, MARGIN) or lost <= min(self.lost, stored - 1):
            return None
        example = ""
        if wrong.any():
            example = f", such as {date_of(days.times[wrong][days.rows[wrong].argmax()])},"
        return (
            f"is missing or is not a real time{example} in {lost / stored:.0%} of rows, against {usual:.0%} in training"
        )

    def _is_plausible(self, days: Totals) -> np.ndarray:
        return (days.times > self.first - FAR) & (days.times < self.last + FAR)


def _with_parents(tally: Tally, table: str) -> int:
    """How many rows the table's view would have if all had a time."""
    waiting = sum(tally.waiting(link) for link in tally.timeline.relationships if link.child == table)
    return max(0, tally.stored(table) - waiting)


def _days(tally: Tally, table: str) -> Totals:
    return tally.totals(table, DAY, by=TIME).dated()
