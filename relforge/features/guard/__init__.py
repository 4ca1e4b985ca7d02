"""Decides whether SQL that a model or a user wrote may run.

A refusal says what to change and quotes only the query and the schema. The guard bounds neither time nor memory, and
it leaves time to the compiler, which should work from sqlglot's DuckDB reading of the query: the one checked here.
"""

from collections.abc import Mapping

from relforge.database.profile import TableProfile
from relforge.database.visibility import Timeline
from relforge.features.guard.identifiers import find_identifiers
from relforge.features.guard.order import check_order
from relforge.features.guard.queries import Tracer
from relforge.features.guard.syntax import parse


def check(sql: str, timeline: Timeline, profiles: Mapping[str, TableProfile]) -> None:
    """Raise QueryRefused unless `sql` is safe, repeatable, and makes no feature of a row's identifier or position."""
    query = parse(sql, timeline.visibility.timed)
    Tracer(timeline, find_identifiers(timeline, profiles)).feature(query)
    check_order(query)


def check_exploration(sql: str, timeline: Timeline) -> None:
    """Raise QueryRefused unless `sql` is safe. There is no `entity`; identifiers and row order are free to use."""
    Tracer(timeline, set()).exploration(parse(sql, timeline.visibility.timed))
