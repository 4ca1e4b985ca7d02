"""ReDeLEx's characteristics of a database (Peleška and Šír), and the model family that they point to."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal, get_args

import numpy as np
from pydantic import BaseModel
from scipy.sparse.csgraph import connected_components, shortest_path

from relforge.database.links import LinkFacts
from relforge.database.profile import TableProfile
from relforge.database.schema import Schema, SemanticType

LARGE = 100_000
RICH_COLUMNS = 10


class DatabaseCharacteristics(BaseModel):
    tables: int
    foreign_keys: int
    rows: int
    links: int
    non_key_columns: int
    columns_by_type: dict[str, int]


class SchemaCharacteristics(BaseModel):
    one_to_one: int
    one_to_many: int
    many_to_many: int
    """Tables that refer to two or more parents, each many times, and have no children of their own."""
    link_tables: int
    """Those of them that hold nothing but keys."""
    diameter: int
    has_cycles: bool


class TaskCharacteristics(BaseModel):
    entity: str
    type: str
    temporal: bool
    train_rows: int
    val_rows: int
    test_rows: int
    foreign_keys: int
    non_key_columns: int
    columns_by_type: dict[str, int]
    one_to_one: int
    one_to_many: int
    many_to_one: int
    many_to_many: bool
    link_table: bool


class Verdict(BaseModel):
    shape: Literal["tabular-like", "graph-like", "relational"]
    favours: Literal["tabular models", "aggregate features", "relational deep learning"]
    reason: str


def column_counts(schema: Schema, tables: Sequence[TableProfile]) -> dict[str, int]:
    """How many columns of each semantic type are part of no key."""
    counts = dict.fromkeys(get_args(SemanticType), 0)
    for table in tables:
        spec = schema.tables[table.name]
        keys = {*spec.primary_key, *(column for key in spec.foreign_keys for column in key.columns)}
        for column in table.columns.values():
            counts[column.kind] += column.name not in keys
    return counts


def multiplicities(table: str, links: Sequence[LinkFacts]) -> Counter[str]:
    """A table's relationships by kind, seen from that table. A key that links no row has no kind."""
    kinds: Counter[str] = Counter()
    for link in links:
        if link.most_children and link.child == table:
            kinds["one_to_one" if link.most_children == 1 else "many_to_one"] += 1
        if link.most_children and link.parent == table:
            kinds["one_to_one" if link.most_children == 1 else "one_to_many"] += 1
    return kinds


def joins_many_to_many(table: str, links: Sequence[LinkFacts]) -> bool:
    kinds = multiplicities(table, links)
    return kinds["many_to_one"] >= 2 and not kinds["one_to_many"]


def describe_database(
    schema: Schema, profiles: Mapping[str, TableProfile], links: Sequence[LinkFacts]
) -> DatabaseCharacteristics:
    columns = column_counts(schema, list(profiles.values()))
    return DatabaseCharacteristics(
        tables=len(profiles),
        foreign_keys=len(links),
        rows=sum(table.rows for table in profiles.values()),
        links=sum(link.links for link in links),
        non_key_columns=sum(columns.values()),
        columns_by_type=columns,
    )


def describe_schema(
    schema: Schema, profiles: Mapping[str, TableProfile], links: Sequence[LinkFacts]
) -> SchemaCharacteristics:
    position = {name: i for i, name in enumerate(schema.tables)}
    joined = np.zeros((len(position), len(position)))
    for link in links:
        joined[position[link.child], position[link.parent]] = 1
    distances = shortest_path(joined, directed=False, unweighted=True)
    parts, _ = connected_components(joined, directed=False)
    bridges = [table for name, table in profiles.items() if joins_many_to_many(name, links)]
    return SchemaCharacteristics(
        one_to_one=sum(link.most_children == 1 for link in links),
        one_to_many=sum(link.most_children > 1 for link in links),
        many_to_many=len(bridges),
        link_tables=sum(not any(column_counts(schema, [table]).values()) for table in bridges),
        diameter=int(distances[np.isfinite(distances)].max()),
        has_cycles=len(links) > len(position) - parts,
    )


def judge(
    database: DatabaseCharacteristics, schema: SchemaCharacteristics, task: TaskCharacteristics | None
) -> Verdict:
    if not schema.one_to_many:
        reason = "no row has several related rows, so joins flatten it into one table"
        return Verdict(shape="tabular-like", favours="tabular models", reason=reason)
    if database.non_key_columns < database.tables / 2:
        reason = "it has almost no columns besides keys, so the signal lies in the links"
        return Verdict(shape="graph-like", favours="relational deep learning", reason=reason)
    if task and task.non_key_columns >= max(RICH_COLUMNS, database.non_key_columns / 2):
        return Verdict(
            shape="relational", favours="tabular models", reason="the target table holds most of the columns"
        )
    if min(database.rows, database.links) >= LARGE:
        return Verdict(shape="relational", favours="relational deep learning", reason="it has many rows and links")
    return Verdict(
        shape="relational", favours="aggregate features", reason="it has too few rows to train a deep model well"
    )
