"""What the library knows about a task's data: sizes, fan-outs and which columns are worth measuring."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from relforge.database.profile import ColumnProfile, TableProfile
from relforge.database.schema import Relationship
from relforge.database.sql import literal, quote
from relforge.database.visibility import NEVER, Timeline
from relforge.tasks.task import TaskType


@dataclass(frozen=True)
class Grouping:
    """How a table's rows fall into groups by some columns."""

    groups: int
    mean: float
    crowd: float
    """The size of the group that a random row is in, which huge groups dominate."""


@dataclass
class Catalog:
    """All statistics are as of `as_of`. `rows` and `cutoffs` count the task rows that features are computed for."""

    timeline: Timeline
    profiles: dict[str, TableProfile]
    as_of: datetime | None
    horizon: timedelta | None
    rows: int
    cutoffs: int
    task_type: TaskType
    classes: list[Any]
    history: tuple[tuple[str, str], ...] = ()
    _answers: dict[str, tuple[Any, ...]] = field(default_factory=dict)

    @property
    def entity(self) -> str:
        return self.timeline.visibility.entity

    @property
    def timed(self) -> bool:
        return self.timeline.visibility.timed

    def columns(self, table: str, *kinds: str) -> list[ColumnProfile]:
        """The columns of these kinds that are not keys to other tables and not empty."""
        keys = {column for link in self.timeline.relationships if link.child == table for column in link.columns}
        columns = self.profiles[table].columns.values()
        return [column for column in columns if column.kind in kinds and column.present and column.name not in keys]

    def grouping(self, table: str, columns: tuple[str, ...]) -> Grouping:
        if list(columns) == self.timeline.schema.tables[table].primary_key:
            return Grouping(self.profiles[table].rows, 1, 1)
        if not columns:
            return Grouping(1, self.profiles[table].rows, self.profiles[table].rows)
        known = " AND ".join(f"{quote(column)} IS NOT NULL" for column in columns)
        sizes = (
            f"SELECT count(*) AS n FROM {self._snapshot(table)} WHERE {known} GROUP BY {', '.join(map(quote, columns))}"
        )
        groups, mean, crowd = self._ask(f"SELECT count(*), avg(n), sum(n * n) / sum(n) FROM ({sizes})")
        return Grouping(groups, mean or 0, crowd or 0)

    def meet(self, first: Relationship, second: Relationship) -> bool:
        """Whether any row of their common parent has children by both."""
        keys = [f"SELECT {', '.join(map(quote, k.columns))} FROM {self._snapshot(k.child)}" for k in (first, second)]
        known = " AND ".join(f"{quote(column)} IS NOT NULL" for column in first.columns)
        return bool(self._ask(f"SELECT count(*) FROM ({' INTERSECT '.join(keys)}) WHERE {known}")[0])

    def quantiles(self, table: str, column: str) -> list[float]:
        """A low, a middle and a high value that occur in the column."""
        values = f"SELECT {quote(column)} AS v FROM {self._snapshot(table)}"
        if values not in self._answers:
            self._answers[values] = tuple(self.timeline.engine.quantiles(values, [0.12, 0.5, 0.8]))
        return sorted(set(self._answers[values]))

    def span(self, table: str) -> timedelta:
        """The length of a timed table's history."""
        clock = self.profiles[table].columns.get(self.timeline.clock(table) or "")
        dated = clock and isinstance(clock.low, datetime) and isinstance(clock.high, datetime)
        return clock.high - clock.low if clock and dated else timedelta(0)

    def _snapshot(self, table: str) -> str:
        return f"({self.timeline.snapshot(table, literal(self.as_of) if self.as_of else NEVER)})"

    def _ask(self, sql: str) -> tuple[Any, ...]:
        if sql not in self._answers:
            self._answers[sql] = self.timeline.engine.rows(sql)[0]
        return self._answers[sql]
