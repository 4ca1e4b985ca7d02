"""Judge one opened source against what was usual in training."""

from collections.abc import Iterator
from datetime import datetime
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from relforge.database.schema import Relationship
from relforge.database.sql import literal
from relforge.database.visibility import length, period_end
from relforge.errors import InputError
from relforge.runs.checks.columns import TableColumns, is_other_volume
from relforge.runs.checks.gaps import Gaps, grace_for
from relforge.runs.checks.keys import EARLY, matches_nothing
from relforge.runs.checks.tally import DAY, HOUR, LEAST_RECENT_ROWS, Tally, Totals, date_of, seconds
from relforge.runs.checks.times import FAR
from relforge.runs.checks.usual import UsualTable
from relforge.tasks.examples import CUTOFF

if TYPE_CHECKING:
    from relforge.runs.run import Run

OVERRIDE = "To score anyway, pass --skip-checks (in Python, skip_checks=True)."
FEW = 30
STRAY_CUTOFFS = 20


class SourceChecks:
    """Each table is counted once, when first needed. The rows to score only decide which counts are looked at.

    A run of format 1 has no record of what was usual. Only its tables' sizes and its cutoffs are known.
    """

    def __init__(self, run: "Run", tally: Tally) -> None:
        self._run, self._tally, self._timeline = run, tally, tally.timeline
        self._entity = self._timeline.visibility.entity
        self._fault = lru_cache(lambda cutoff: next(self._faults(cutoff), None))
        self.changes = lru_cache(self._changes)

    def cutoff(self, rows: pd.DataFrame) -> float:
        """The moment at which the source is judged: the latest that the rows see. Infinite if there is none."""
        rule = self._timeline.visibility
        if not rule.timed or rows.empty:
            return np.inf
        # Where each row has its own time, a few of those may be strays.
        strays = min(STRAY_CUTOFFS, len(rows) // STRAY_CUTOFFS) if rule.own_time else 0
        latest = rows[CUTOFF].nlargest(strays + 1).iloc[-1]
        return seconds(min(latest, rule.freeze) if rule.freeze else latest)

    def require(self, rows: pd.DataFrame, at: str | datetime | None) -> None:
        """Raise InputError if the scores of `rows` would be wrong, or if nobody was eligible `at` a time."""
        if rows.empty and at is None:
            return
        if fault := self._fault(self.cutoff(rows)):
            raise InputError(f"{fault} {OVERRIDE}")
        if rows.empty:
            task = self._run.manifest.task
            what = f"passes the task's `where` ({task.where})" if task.where else "exists"
            raise InputError(
                f"No row of {task.entity} {what} at {at}. Check that the source is up to date, or try another time. "
                f"{OVERRIDE}"
            )

    def _faults(self, cutoff: float) -> Iterator[str]:
        """Causes come before their effects: rows that have lost their time also look like orphans and like a gap."""
        for table in self._tables:
            if fault := self._lost_times(table, cutoff):
                column = self._timeline.schema.tables[table].time
                yield f"{table}.{column} {fault}. Features would miss those rows. Correct the column or its unit."
        for link in self._timeline.relationships:
            if {link.child, link.parent} <= set(self._tables) and (fault := self._lost_keys(link, cutoff)):
                yield (
                    f"{link.child}.{'+'.join(link.columns)} {fault}. Features would miss those rows. "
                    f"Write the keys as in {link.parent}.{'+'.join(link.key)}, and check that {link.parent} is whole."
                )
        if np.isfinite(cutoff):
            for table in self._feeds:
                if fault := self._stale(table, cutoff):
                    yield f"{fault} Load its newer rows, or score at an earlier time."

    def _lost_times(self, table: str, cutoff: float) -> str | None:
        usual = self._tables[table]
        if usual.times and self._timeline.is_timed(table):
            if self._is_handful and usual.times.lost:
                return None
            return usual.times.fault(self._tally, table, usual.rows, cutoff)
        if self._run.usual or table not in self._feeds or not self._timeline.schema.tables[table].time:
            return None
        earliest = seconds(self._run.summary.periods["train"][0]) - FAR
        if self._tally.stored(table) >= FEW and not (self._tally.arrivals(table).times > earliest).any():
            return "is missing or is not a real time in every row"
        return None

    def _lost_keys(self, link: Relationship, cutoff: float) -> str | None:
        if not (self._run.usual and (usual := self._run.usual.links.get(str(link)))):
            is_cut_alike = self._share(link.parent) > self._share(link.child) / 2
            is_large = min(self._tally.stored(link.parent), self._tally.stored(link.child)) >= FEW
            if link.parent == self._entity and is_cut_alike and is_large and matches_nothing(self._tally, link):
                return f"matches no row of {link.parent}"
            return None
        if self._is_handful and any(usual.counts[:EARLY]):
            return None
        end = self._tables[link.parent].end
        is_past = end is not None and not (self._tally.arrivals(link.parent).times >= end).any()
        if is_past and link.waits:
            return None  # In a copy of the past, these rows are rightly still waiting.
        return usual.fault(self._tally, link, cutoff, is_past, self._left_out(link))

    def _left_out(self, link: Relationship) -> float:
        """At most this share of the child's rows lack a parent because the source lists only the entities to score."""
        if self._share(self._entity) >= 1 or (link.parent in self._looked_up and link.parent != self._entity):
            return 0
        kept = self._share(link.parent) / max(1e-9, min(1, self._share(link.child)))
        # Those who were left out may have been the busiest. If few were, some keys still have to match.
        return float(np.clip(3 * (1 - min(kept, self._share(link.parent))), 0, 0.8 if kept > 0.5 else 1))

    def _stale(self, table: str, cutoff: float) -> str | None:
        arrivals = self._tally.arrivals(table).until(cutoff)
        is_part = self._share(self._entity) < 0.5 or bool(self._tally.stored(table) and self._share(table) < 0.5)
        if self._is_handful or (is_part and arrivals.rows.sum() < LEAST_RECENT_ROWS):
            return None
        gaps = self._gaps(table, cutoff)
        if gaps and (missed := self._missed_period(table, gaps, arrivals, cutoff)):
            return missed
        if not gaps or not gaps.is_broken(arrivals, cutoff):
            return None
        if self._run.usual and self._share(table) < 0.9 and len(arrivals.rows):
            # A part of the rows has longer gaps than the whole.
            gaps = Gaps.learn(arrivals, self._run.usual.grace, -np.inf) or gaps
            if not gaps.is_broken(arrivals, cutoff):
                return None
        if not len(arrivals.rows):
            return f"The table {table} has no row up to the cutoff {date_of(cutoff)}, which it had in training."
        last = gaps.last_time(arrivals)
        return (
            f"The table {table} stops on {date_of(last)}, {_in_days(cutoff - last)} before the cutoff "
            f"{date_of(cutoff)}. Its usual gaps last at most {_in_days(gaps.usual)}, so everyone would look idle."
        )

    def _missed_period(self, table: str, gaps: Gaps, arrivals: Totals, cutoff: float) -> str | None:
        """Totals that come for every week or month are due as soon as their period is over."""
        grain = self._timeline.schema.tables[table].period
        if grain in (None, "hour", "day") or not len(arrivals.rows):
            return None
        if gaps.longest > 1.5 * length(grain).total_seconds():  # training lacked a period too
            return None
        last = gaps.last_time(arrivals)
        start = literal(pd.Timestamp(last, unit="s").to_pydatetime())
        due = seconds(self._timeline.engine.value(f"SELECT {period_end(start, grain)}"))
        summer_time = HOUR if last % DAY else 0
        if cutoff < due + summer_time:
            return None
        return f"The table {table} stops on {date_of(last)}, and lacks the next {grain}, so everyone would look idle."

    def _gaps(self, table: str, cutoff: float) -> Gaps | None:
        if self._run.usual:
            return self._tables[table].gaps
        last_cutoff = seconds(max(end for _, end in self._run.summary.periods.values()))
        if cutoff <= last_cutoff:
            return None
        return Gaps.learn(self._tally.arrivals(table).until(cutoff), grace_for(None), last_cutoff)

    def _changes(self, cutoff: float) -> dict[str, str]:
        """By `table` or `table.column`: how its latest rows differ from training, in words."""
        changes: dict[str, str] = {}
        for table, usual in self._tables.items():
            if change := self._other_volume(table, cutoff):
                changes[table] = change
            categories = self._run.usual.categories.get(table, {}) if self._run.usual else {}
            changes |= TableColumns(self._tally, table, categories).changes(usual.statistics, usual.recent_rows, cutoff)
        return changes

    def _other_volume(self, table: str, cutoff: float) -> str | None:
        usual, entities, stored = self._tables[table], self._share(self._entity), self._tally.stored(table)
        if table in self._looked_up or self._is_handful:
            return None
        if usual.volume and table in self._feeds and np.isfinite(cutoff):
            return usual.volume.change(self._tally.arrivals(table), cutoff, entities)
        # Over time a table grows by construction.
        most = np.inf if self._timeline.visibility.timed else usual.rows
        if is_other_volume(stored, usual.rows, most, entities):
            return f"{stored:,} rows, against {usual.rows:,} in training"
        return None

    def _share(self, table: str) -> float:
        """The table's rows as a multiple of those in training."""
        return self._tally.stored(table) / max(1, self._tables[table].rows)

    @cached_property
    def _is_handful(self) -> bool:
        """Whether the source holds so few of the entities that all may be idle, or lack a value, by chance."""
        return self._tally.stored(self._entity) < FEW and self._share(self._entity) < 0.5

    @cached_property
    def _tables(self) -> dict[str, UsualTable]:
        if self._run.usual:
            recorded = self._run.usual.tables
        else:
            recorded = {name: UsualTable(rows=rows) for name, rows in self._run.summary.table_rows.items()}
        return {name: usual for name, usual in recorded.items() if name in self._timeline.tables}

    @cached_property
    def _looked_up(self) -> set[str]:
        """The entity and the tables that it refers to. A row that is missing there shows as an orphan."""
        tables, links = {self._entity}, self._timeline.schema.relationships
        while parents := {link.parent for link in links if link.child in tables} - tables:
            tables |= parents
        return tables

    @cached_property
    def _feeds(self) -> list[str]:
        """The tables in which a feature would take missing rows for inactivity. A catalogue is not among them."""
        owned, links = set(self._looked_up), self._timeline.schema.relationships
        while children := {link.child for link in links if link.parent in owned} - owned:
            owned |= children
        exempt = self._looked_up | ({link.parent for link in links} - owned)
        return [name for name in self._tables if self._timeline.is_timed(name) and name not in exempt]


def _in_days(duration: float) -> str:
    if duration < 2 * DAY:
        return f"{max(2, round(24 * duration / DAY))} hours"
    return f"{duration / DAY:,.0f} days"
