"""The common form of feature queries, which has plans much faster than running the query for each row.

A query has this form when it picks *events* (a join of tables, filtered without regard to the task row) by equality
with the task row and by time, and then reads or aggregates them. `recognise` finds the form; `plans` lowers it.
"""

from dataclasses import dataclass, field
from hashlib import md5

from sqlglot import exp

CAPPED = "CASE WHEN abs({0}) > 1e100 THEN 1e100 ELSE {0} END"
"""For what an engine squares, and would fail on. Either way the result is beyond a feature's range, so missing."""
VISIBLE_AT = "_rf_at"


def name_of(sql: str) -> str:
    """A column name for an expression, the same in every query, so that queries can share stored columns."""
    return "_rf_" + md5(sql.encode(), usedforsecurity=False).hexdigest()[:12]


@dataclass(frozen=True)
class Source:
    """Which events there are. Queries with equal sources share one scan."""

    tables: str
    filters: tuple[str, ...]
    keys: tuple[str, ...]
    visible_at: str | None
    """The first `$as_of` that sees an event."""
    per_moment: exp.Query | None = field(default=None, compare=False)
    """A subquery that stands in for `tables`, and is run once for each distinct cutoff."""


@dataclass(frozen=True)
class Bound:
    """`column operator moment`, between an event's time and an expression of the cutoff."""

    column: str
    operator: str
    moment: str

    def __str__(self) -> str:
        return f"_rf_v.{self.column} {self.operator} {self.moment}"


@dataclass(frozen=True)
class Aggregate:
    sql: str
    function: str
    column: str | None = None
    """The event column, when the aggregate is `function` of that column alone."""


@dataclass
class Shape:
    """SQL fragments over an event `_rf_v`, the task row `_rf_e` and, in `outputs`, the aggregates `_rf_a`."""

    source: Source | None = None
    anchors: list[str] = field(default_factory=list)
    """What the task row gives for each of `source.keys`."""
    bounds: list[Bound] = field(default_factory=list)
    conditions: list[str] = field(default_factory=list)
    """Whatever else must hold between an event and the task row."""
    order: list[tuple[str, str]] = field(default_factory=list)
    limit: int | None = None
    groups: dict[str, str] = field(default_factory=dict)
    aggregates: dict[str, Aggregate] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    event_columns: dict[str, str] = field(default_factory=dict)
    """Stored with the events: name, and SQL over `source.tables`."""
    row_columns: set[str] = field(default_factory=set)
    """The task row's columns on which the choice or aggregation of events depends."""
    subqueries: dict[str, exp.Query] = field(default_factory=dict)
    """Scalar subqueries that depend on the task row alone, by the name under which the row gains their value."""
