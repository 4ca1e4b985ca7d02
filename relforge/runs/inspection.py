"""Everything that `relforge inspect` says about a database and, optionally, a task."""

from contextlib import closing
from dataclasses import replace
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from relforge.database import characteristics as measures
from relforge.database.account import BRING_IN, account
from relforge.database.bare_dates import find_bare_dates
from relforge.database.database import Database
from relforge.database.engine import Engine
from relforge.database.links import LinkFacts, link_facts
from relforge.database.profile import TableProfile, profile
from relforge.database.schema import SemanticType, TableKind
from relforge.database.visibility import TIME, Timeline, Visibility, time_sources
from relforge.tasks.examples import Examples
from relforge.tasks.neighbourhoods import GraphCharacteristics, describe_graph
from relforge.tasks.prepare import keyed, prepare
from relforge.tasks.task import Task

MANY_EARLY = 0.01


class ColumnFacts(BaseModel):
    name: str
    sql_type: str
    kind: SemanticType
    missing: int
    distinct: int
    known_at: str | None
    left_out: bool


class TableFacts(BaseModel):
    name: str
    rows: int
    primary_key: list[str]
    kind: TableKind | None
    account: str
    """From when a row is visible, in words."""
    dating: Literal["own", "inherited", "always visible", "never visible"]
    time: str | None
    inherits_from: list[str]
    first: datetime | None
    last: datetime | None
    undated: int
    """Rows whose own time is NULL, which no cutoff sees."""
    columns: list[ColumnFacts]


class Inspection(BaseModel):
    source: str
    tables: list[TableFacts]
    relationships: list[LinkFacts]
    database: measures.DatabaseCharacteristics
    structure: measures.SchemaCharacteristics
    task: measures.TaskCharacteristics | None
    graph: GraphCharacteristics | None
    verdict: measures.Verdict
    evidence: list[str]
    notices: list[str]

    def characteristics(self) -> dict[str, float]:
        """Every numeric characteristic under a flat name, such as `database.rows` or `task.columns_by_type.text`."""
        return _flatten(self.model_dump(include={"database", "structure", "task", "graph"}))


def inspect(database: Database, task: Task | None = None) -> Inspection:
    """Describe the whole database, left-out columns included. With a task, add its characteristics and notices."""
    database = keyed(database, task) if task else database
    whole = database.schema.model_copy(deep=True)
    for table in whole.tables.values():
        table.ignore = []
    with closing(Engine(replace(database, schema=whole))) as engine:
        profiles = profile(Timeline(engine, Visibility(entity="")))
        timeline = Timeline(engine, Visibility(entity="", timed=True, bare_dates=find_bare_dates(engine)))
        tables = [_table_facts(database, timeline, table) for table in profiles.values()]
        links = [link_facts(timeline, link) for link in whole.relationships]
    waiting = {str(link) for link in whole.relationships if link.waits}
    stored = [facts for facts in tables if not whole.tables[facts.name].values_of]
    notices = [*database.notices, *_time_notices(stored, links, waiting)]
    of_task = of_graph = None
    if task:
        with closing(Engine(database)) as engine:
            examples = prepare(engine, task)
            timeline = Timeline(engine, examples.visibility)
            of_task = _describe_task(timeline, examples, profiles[examples.visibility.entity], links)
            of_graph = describe_graph(timeline, examples)
        notices += examples.notices
    of_database = measures.describe_database(whole, profiles, links)
    of_schema = measures.describe_schema(whole, profiles, links)
    return Inspection(
        source=database.name,
        tables=tables,
        relationships=links,
        database=of_database,
        structure=of_schema,
        task=of_task,
        graph=of_graph,
        verdict=measures.judge(of_database, of_schema, of_task),
        evidence=list(database.evidence),
        notices=list(dict.fromkeys(notices)),
    )


def _table_facts(database: Database, timeline: Timeline, table: TableProfile) -> TableFacts:
    spec = database.schema.tables[table.name]
    parents = list(dict.fromkeys(link.parent for link in time_sources(database.schema, table.name)))
    dating: Literal["own", "inherited", "always visible", "never visible"] = "always visible"
    if spec.kind == "unknown" and not spec.time:
        dating = "never visible"
    elif spec.time or parents:
        dating = "own" if spec.time else "inherited"
    first = last = None
    if timeline.is_timed(table.name):
        first, last = timeline.engine.rows(f"SELECT min({TIME}), max({TIME}) FROM {timeline.view(table.name)}")[0]
    return TableFacts(
        name=table.name,
        rows=table.rows,
        primary_key=spec.primary_key,
        kind=spec.kind,
        account=account(database.schema, table.name),
        dating=dating,
        time=spec.time,
        inherits_from=parents,
        first=first,
        last=last,
        undated=table.rows - table.columns[spec.time].present if spec.time else 0,
        columns=[
            ColumnFacts(
                name=name,
                sql_type=column.sql_type,
                kind=column.kind,
                missing=table.rows - column.present,
                distinct=column.distinct,
                known_at=spec.known_at.get(name),
                left_out=name in spec.ignore,
            )
            for name, column in table.columns.items()
        ],
    )


def _time_notices(tables: list[TableFacts], links: list[LinkFacts], waiting: set[str]) -> list[str]:
    notices = [f"Rows of {t.name} with no {t.time}, which no cutoff sees: {t.undated:,}." for t in tables if t.undated]
    notices += [
        f"{link.name}: {link.before_parent:.1%} of the rows are dated before their parent. Check both time columns."
        for link in links
        if (link.before_parent or 0) >= MANY_EARLY and link.name not in waiting
    ]
    if inherited := [t.name for t in tables if t.dating == "inherited"]:
        notices.append(f"Dated only by the rows they refer to, so they may be newer: {', '.join(inherited)}.")
    if any(t.time for t in tables) and (timeless := [t.name for t in tables if t.dating == "always visible"]):
        notices.append(f"Without any time, so visible at every cutoff: {', '.join(timeless)}.")
    if any(t.time for t in tables) and (unknown := [t.name for t in tables if t.dating == "never visible"]):
        notices.append(f"Left out of every task with time: {', '.join(unknown)}. To bring one in: {BRING_IN}")
    return notices


def _describe_task(
    timeline: Timeline, examples: Examples, entity: TableProfile, links: list[LinkFacts]
) -> measures.TaskCharacteristics:
    usable = {name: column for name, column in entity.columns.items() if name in timeline.columns(entity.name)}
    usable.pop(examples.visibility.target or "", None)
    columns = measures.column_counts(timeline.schema, [replace(entity, columns=usable)])
    kinds, bridge = measures.multiplicities(entity.name, links), measures.joins_many_to_many(entity.name, links)
    return measures.TaskCharacteristics(
        entity=entity.name,
        type=examples.type,
        temporal=examples.visibility.timed,
        train_rows=(examples.split == "train").sum(),
        val_rows=(examples.split == "val").sum(),
        test_rows=(examples.split == "test").sum(),
        foreign_keys=sum(link.child == entity.name for link in links),
        non_key_columns=sum(columns.values()),
        columns_by_type=columns,
        one_to_one=kinds["one_to_one"],
        one_to_many=kinds["one_to_many"],
        many_to_one=kinds["many_to_one"],
        many_to_many=bridge,
        link_table=bridge and not any(columns.values()),
    )


def _flatten(values: dict[str, Any], prefix: str = "") -> dict[str, float]:
    flat: dict[str, float] = {}
    for name, value in values.items():
        if isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{name}.")
        elif isinstance(value, int | float):
            flat[prefix + name] = float(value)
    return flat
