"""The table whose rows get predictions: one of the database's, or one made of a column's values."""

from contextlib import closing
from dataclasses import replace

from relforge.database.connect import with_key
from relforge.database.database import Database
from relforge.database.engine import Engine
from relforge.database.schema import ForeignKey, Schema, Table
from relforge.database.sql import quote
from relforge.errors import InputError
from relforge.tasks.names import column_name, find, table_name
from relforge.tasks.task import Task

SHARED_VALUES = 0.5
"""Another table's column of the same name refers to the entity if the two share this much of the shorter's values."""


def keyed(database: Database, task: Task) -> Database:
    """The database on which to prepare the task, in which the entity is a table with a key."""
    if entity := _existing_table(task.entity, database.schema):
        return with_key(database, entity)
    prefix, _, column = task.entity.rpartition(".")
    return _with_values(database, table_name(prefix, database.schema), column)


def entity_name(name: str, schema: Schema) -> str:
    """The entity's table in the schema of a database that is `keyed`."""
    return _existing_table(name, schema) or table_name(name, schema)


def _existing_table(name: str, schema: Schema) -> str | None:
    """The table of `customers`, `customers.customer_id` or `orders.customer_id`. None for a column that is no key."""
    prefix, _, column = name.rpartition(".")
    table = None if find(name, schema.tables) else find(prefix, schema.tables)
    if table is None:
        return table_name(name, schema)
    spec = schema.tables[table]
    if len(spec.primary_key) == 1 and find(column, spec.primary_key):
        return table
    for link in spec.foreign_keys:
        if len(link.columns) == 1 and find(column, link.columns):
            return link.references
    return None


def _with_values(database: Database, source: str, typed: str) -> Database:
    """The database with a table `source.column` of that column's values, and the links to it."""
    if database.engine != "duckdb":
        raise InputError(f"On Spark the entity must be a table. Make one of the values of {source}.{typed}.")
    with closing(Engine(database)) as engine:
        column = column_name(typed, source, engine.types[source])
        entity = f"{source}.{column}"
        if engine.types[source][column] in ("TIMESTAMP", "VARCHAR[]"):
            raise InputError(f"{entity} holds times or lists. After FOR EACH, name a table or a column of ids.")
        if column in database.schema.tables[source].ignore:
            raise InputError(f"{entity} is under `ignore` in the schema, so it cannot be the entity. Take it off.")
        referring = {source: column} | _namesakes(engine, source, column)
    schema = database.schema.model_copy(deep=True)
    for table, name in referring.items():
        schema.tables[table].foreign_keys.append(ForeignKey(columns=[name], references=entity))
    schema.tables[entity] = Table(primary_key=[column], kind="attributes", values_of=source)
    notice = f"Each value of {entity} is one entity."
    if others := [f"{table}.{name}" for table, name in referring.items() if table != source]:
        notice += f" The same values are in {', '.join(others)}, which links those rows to it."
    return replace(database, schema=schema, notices=(*database.notices, notice))


def _namesakes(engine: Engine, source: str, column: str) -> dict[str, str]:
    """By table, the other columns with this one's name, type and values."""
    found = {}
    ours = f"SELECT DISTINCT {quote(column)} AS v FROM raw.{quote(source)}"
    for table, types in engine.types.items():
        name = find(column, types)
        if table == source or name is None or types[name] != engine.types[source][column]:
            continue
        theirs = f"SELECT DISTINCT {quote(name)} AS v FROM raw.{quote(table)}"
        shared, fewest = engine.rows(
            "SELECT count(*) FILTER (a.v = b.v), least(count(a.v), count(b.v)) "
            f"FROM ({ours}) AS a FULL JOIN ({theirs}) AS b ON a.v = b.v"
        )[0]
        if shared and shared >= SHARED_VALUES * fewest:
            found[table] = name
    return found
