"""The part of a database that a model reads, and how its columns are encoded. Fitted once and saved with the model."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple, Self

from pydantic import BaseModel

from relforge.database.profile import TableProfile, profile
from relforge.database.schema import ForeignKey, Relationship
from relforge.database.sql import literal, quote
from relforge.database.visibility import NEVER, Timeline
from relforge.ml.rdl.encoding import ColumnEncoding, Kind, fit_column
from relforge.ml.rdl.settings import GraphSettings

ROWS_PER_CODE = 10


class Edge(NamedTuple):
    """One direction of a foreign key. Rows of `target` read from rows of `source`."""

    link: Relationship
    to_parent: bool

    @property
    def target(self) -> str:
        return self.link.child if self.to_parent else self.link.parent

    @property
    def source(self) -> str:
        return self.link.parent if self.to_parent else self.link.child


class TablePlan(BaseModel):
    hops: int
    """Distance from the entity table."""
    timed: bool
    columns: dict[Kind, list[ColumnEncoding]]

    @property
    def flat(self) -> list[ColumnEncoding]:
        return [column for group in self.columns.values() for column in group]


class Plan(BaseModel):
    entity: str
    tables: dict[str, TablePlan]
    edges: list[Edge]
    text_model: str | None

    def within(self, hops: int) -> Self:
        """The tables at most `hops` from the entity, and the edges that a walk of that length can take."""
        tables = {name: table for name, table in self.tables.items() if table.hops <= hops}
        edges = [edge for edge in self.edges if self.tables[edge.target].hops < hops]
        return self.model_copy(update={"tables": tables, "edges": edges})


def fit_plan(timeline: Timeline, settings: GraphSettings, as_of: datetime | None) -> Plan:
    """Plan for the deepest candidate of `settings`, from the database as it stood at `as_of`."""
    entity, moment = timeline.visibility.entity, literal(as_of) if as_of else NEVER
    possible = [Edge(link, up) for link in dict.fromkeys(timeline.relationships) for up in (True, False)]
    if settings.model == "resnet-joined":
        possible = [edge for edge in possible if edge.target == entity and _joins_one_row(timeline, edge, moment)]
    distance, edges = {entity: 0}, []
    for hop in range(max(candidate.hops for candidate in settings.candidates())):
        for edge in possible:
            if distance.get(edge.target) == hop:
                edges.append(edge)
                distance.setdefault(edge.source, hop + 1)
    profiles = profile(timeline, as_of)
    tables = {
        name: TablePlan(
            hops=hops,
            timed=timeline.is_timed(name),
            columns=_fit_columns(timeline, profiles, name, moment, settings.text_model),
        )
        for name, hops in distance.items()
    }
    return Plan(entity=entity, tables=tables, edges=edges, text_model=settings.text_model)


def _joins_one_row(timeline: Timeline, edge: Edge, moment: str) -> bool:
    if edge.to_parent:
        return True
    columns = [quote(column) for column in edge.link.columns]
    return not timeline.engine.rows(
        f"SELECT 1 FROM ({timeline.snapshot(edge.source, moment)}) WHERE {' IS NOT NULL AND '.join(columns)} "
        f"IS NOT NULL GROUP BY {', '.join(columns)} HAVING count(*) > 1 LIMIT 1"
    )


def _fit_columns(
    timeline: Timeline, profiles: dict[str, TableProfile], table: str, moment: str, text_model: str | None
) -> dict[Kind, list[ColumnEncoding]]:
    foreign_keys = timeline.schema.tables[table].foreign_keys
    keys = {name for key in foreign_keys if not _is_code(timeline, profiles, table, key) for name in key.columns}
    if table == timeline.visibility.entity:
        keys.update(timeline.entity_key)
    groups: dict[Kind, list[ColumnEncoding]] = {}
    for name, column in sorted(profiles[table].columns.items()):
        varies = column.distinct + (column.present < profiles[table].rows) > 1
        if varies and column.kind != "identifier" and name not in keys:
            encoding = fit_column(timeline.engine, timeline.snapshot(table, moment), column, text_model)
            groups.setdefault(encoding.kind, []).append(encoding)
    return groups


def _is_code(timeline: Timeline, profiles: dict[str, TableProfile], table: str, key: ForeignKey) -> bool:
    """Whether a foreign key is also a category: an often repeated code from a lookup table, such as a carrier."""
    entity, parent = timeline.visibility.entity, timeline.schema.tables[key.references]
    if key.references == entity or parent.foreign_keys or parent.time:
        return False

    def repeats(child: str, names: Sequence[str]) -> bool:
        columns = [profiles[child].columns.get(name) for name in names]
        return all(c and c.kind == "categorical" and c.present >= ROWS_PER_CODE * c.distinct for c in columns)

    # A code that few entities share would identify them, however often it repeats elsewhere.
    own = [link for link in timeline.relationships if (link.child, link.parent) == (entity, key.references)]
    return repeats(table, key.columns) and all(repeats(entity, link.columns) for link in own)
