"""Notice foreign keys that no longer find their rows."""

from typing import Self

import numpy as np
from pydantic import BaseModel

from relforge.database.schema import Relationship
from relforge.database.sql import quote
from relforge.database.visibility import VISIBLE
from relforge.runs.checks.tally import HOUR, Tally, Totals, far_more, one_if

MARGIN = 0.02
RECENT_MARGIN = 0.2
"""Wider, since the newest rows may have been loaded before their parents."""
EMPTY, ORPHANED, EARLY = range(3)


class Matches(BaseModel):
    """Each list has the rows whose key is empty, has no parent, and has no parent yet at the row's own time."""

    rows: int
    counts: list[float]
    worst: list[float]
    """The highest shares among any `recent_rows` consecutive rows."""
    recent_rows: int

    @classmethod
    def learn(cls, tally: Tally, link: Relationship) -> Self:
        totals = _misses(tally, link)
        rows, counts = max(1, int(totals.rows.sum())), totals.sums.sum(axis=0)
        stretches = totals.dated().stretches(totals.recent_rows())
        worst = np.vstack([counts / rows, stretches.sums / stretches.rows[:, None]]).max(axis=0)
        return cls(rows=rows, counts=counts.tolist(), worst=worst.tolist(), recent_rows=totals.recent_rows())

    def fault(self, tally: Tally, link: Relationship, cutoff: float, is_past: bool, left_out: float) -> str | None:
        """What is wrong with the keys of the rows up to `cutoff`, or of the latest of them.

        `is_past` says that the parent table ends before it did in training. `left_out` is a share of rows whose
        parents may be absent on purpose.
        """
        totals = _misses(tally, link).until(cutoff)
        recent = totals.dated().stretches(self.recent_rows)
        is_late = set(link.columns) & set(tally.timeline.late(link.child))
        for kind in [ORPHANED] if is_late else [EMPTY, ORPHANED]:
            # A copy of the past lacks the parents that are dated after their children.
            compared = EARLY if kind == ORPHANED and is_past else kind
            excused = left_out if kind == ORPHANED else 0
            count, rows = totals.sums[:, kind].sum(), totals.rows.sum()
            usual, worst = self.counts[compared] / self.rows, self.worst[compared]
            if rows < self.rows and count <= self.counts[compared]:
                usual = worst  # these may be the rows of training's worst period
            if far_more(count, rows, min(1, usual + excused), MARGIN):
                return self._said(link, kind, f"{count / rows:.0%} of rows")
            if len(recent.rows):
                count, rows = recent.sums[-1, kind], recent.rows[-1]
                if far_more(count, rows, min(1, worst + excused), RECENT_MARGIN):
                    return self._said(link, kind, f"{count / rows:.0%} of the latest rows")
        return None

    def _said(self, link: Relationship, kind: int, share: str) -> str:
        what = "is empty or unreadable" if kind == EMPTY else f"matches no row of {link.parent}"
        return f"{what} in {share}, against {self.counts[kind] / self.rows:.0%} in training"


def matches_nothing(tally: Tally, link: Relationship) -> bool:
    """Whether the child table has rows, and none of them has a parent."""
    totals = _misses(tally, link)
    return bool(0 < totals.rows.sum() == totals.sums[:, [EMPTY, ORPHANED]].sum())


def _misses(tally: Tally, link: Relationship) -> Totals:
    timeline = tally.timeline
    both_timed = timeline.is_timed(link.child) and timeline.is_timed(link.parent)
    key = [f"a.{quote(column)}" for column in link.key]
    outputs = [f"{column} AS k{i}" for i, column in enumerate(key)]
    if both_timed:
        outputs.append(f"min(a.{VISIBLE}) AS since")
    parents = f"SELECT {', '.join(outputs)} FROM {timeline.view(link.parent)} AS a GROUP BY {', '.join(key)}"
    on = " AND ".join(f"t.{quote(column)} = p.k{i}" for i, column in enumerate(link.columns))
    empty = " OR ".join(f"t.{quote(column)} IS NULL" for column in link.columns)
    orphaned = f"NOT ({empty}) AND p.k0 IS NULL"
    early = f"({orphaned}) OR p.since > t.{VISIBLE}" if both_timed else orphaned
    tests = (one_if(empty), one_if(orphaned), one_if(early))
    totals = tally.totals(link.child, HOUR, tests, f"LEFT JOIN ({parents}) AS p ON {on}")
    if not (waiting := tally.waiting(link)):
        return totals
    sums = np.vstack([[0, waiting, waiting], totals.sums])
    return Totals(np.r_[-np.inf, totals.times], np.r_[waiting, totals.rows], sums)
