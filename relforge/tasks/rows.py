"""The rows that a finished run is asked to score."""

from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from relforge.database.schema import Schema
from relforge.database.sql import literal
from relforge.database.visibility import Timeline, awaited
from relforge.tasks.entity import entity_name
from relforge.tasks.evaluate import entities, entities_at, fetch, passing
from relforge.tasks.examples import CUTOFF
from relforge.tasks.expressions import aggregates
from relforge.tasks.paths import find_route
from relforge.tasks.query import parse
from relforge.tasks.record import Record
from relforge.tasks.sheet import Sheet
from relforge.tasks.task import Task
from relforge.tasks.times import parse_moment


def read_rows(timeline: Timeline, task: Task, rows: pd.DataFrame | str | Path) -> pd.DataFrame:
    """The key columns in the entity's types and, with time, `cutoff` in naive UTC. Order and duplicates are kept."""
    stored = timeline.engine.types[entity_name(task.entity, timeline.schema)]
    types = {column: stored[column] for column in timeline.entity_key}
    types |= {CUTOFF: "TIMESTAMP"} if timeline.visibility.timed else {}
    return Sheet(rows, "the rows DataFrame", types).read(timeline.engine, list(types), {})


def eligible_rows(timeline: Timeline, task: Task, at: str | datetime) -> pd.DataFrame:
    """Every entity that exists at `at` (a time or "now") and passes `where`, in order of cutoff and key.

    The cutoff is `at`, or in an own-time task each row's own time. A static task has no cutoff.
    """
    query, order = eligible_query(timeline, task, at)
    return fetch(timeline.engine, query, task).sort_values(order, ignore_index=True)


def eligible_query(timeline: Timeline, task: Task, at: str | datetime) -> tuple[str, list[str]]:
    """The SELECT of `eligible_rows`, and the columns by which they are ordered."""
    now = isinstance(at, str) and at.strip().lower() == "now"
    moment = parse_moment(datetime.now(UTC).replace(microsecond=0) if now else at)
    rule = timeline.visibility
    # As in training, `where` may read a column that was later hidden as a suspect.
    record = Record(timeline.engine, rule)
    if not rule.timed:
        rows = entities(record)
    elif rule.own_time:
        rows = f"FROM ({entities(record)}) WHERE {CUTOFF} <= {literal(moment)}"
    else:
        rows = entities_at(record, [moment])
    return passing(record, rows, task.where, set()), [CUTOFF] * rule.timed + record.entity_key


def tables_needed(task: Task, schema: Schema) -> set[str]:
    """The tables that `read_rows` and `eligible_rows` read, with those from which they take their time."""
    entity = entity_name(task.entity, schema)
    conditions = aggregates(parse(task.where)) if task.where else []
    tables = {entity, *(table for found in conditions for table in find_route(schema, entity, found).tables)}
    while parents := {link.parent for table in tables for link in awaited(schema, table)} - tables:
        tables |= parents
    return tables
