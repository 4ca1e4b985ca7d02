"""Complete a schema whose keys and times are given, so that every table has an account of its rows' times."""

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from typing import TypeVar

from relforge.database.database import Database
from relforge.database.engine import Engine
from relforge.database.infer.kinds import Kinds
from relforge.database.infer.periods import add_period
from relforge.database.infer.placeholders import add_placeholders
from relforge.database.infer.sample import Sample
from relforge.database.visibility import Timeline, Visibility

D = TypeVar("D", bound=Database)


def with_accounts(database: D, open_engine: Callable[[D], Engine] = Engine) -> D:
    """For a schema that the user wrote. A table that states its `kind` is taken as it is."""
    schema = database.schema.model_copy(deep=True)
    if not (open_tables := [name for name, table in schema.tables.items() if not table.kind]):
        return database
    evidence = []
    with closing(open_engine(replace(database, schema=schema))) as engine:
        for name in open_tables:
            evidence += add_placeholders(engine, name, schema.tables[name].clocks)
        evidence += add_kinds(engine, {})
    return replace(database, schema=schema, evidence=(*database.evidence, *evidence))


def add_kinds(engine: Engine, samples: Mapping[str, Sample]) -> list[str]:
    """Set the `kind` of every table that has none, and return the evidence."""
    timeline = Timeline(engine, Visibility(entity=""))
    tables, kinds = timeline.schema.tables, Kinds(timeline, samples)
    for name in samples:
        kinds.settle_dated(name)
    for name, table in tables.items():
        if table.time and not table.kind:
            table.kind = "events"
            if not table.period:
                kinds.evidence += add_period(timeline, name)
    kinds.settle_undated([name for name, table in tables.items() if not table.kind])
    for name in samples:
        kinds.add_waits(name)
    return kinds.evidence
