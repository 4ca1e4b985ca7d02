"""Open any source as a Database."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from relforge.database.database import Database, Remote
from relforge.database.infer import infer_schema
from relforge.database.infer.accounts import with_accounts
from relforge.database.schema import ROW_NUMBER, Schema
from relforge.database.schema_file import check_links, read_schema
from relforge.database.sources.assembly import Assembly
from relforge.database.sources.loader import Loader, Progress
from relforge.database.sources.locate import open_source, own_schema, resolve_name
from relforge.database.sources.selection import narrowed, undeclared_tables
from relforge.database.sources.source import fold


def connect(
    source: Any,
    schema: str | Path | Schema | None = None,
    *,
    tables: Sequence[str] | None = None,
    allow: Sequence[str] = (),
    progress: Progress | None = None,
    types: Mapping[str, Mapping[str, str]] | None = None,
    only_typed: bool = False,
    mentioned: Sequence[str] = (),
) -> Database:
    """Read a folder, a file, a database URL or a dict of DataFrames, without changing it.

    Keys and times come from `schema`, else from the folder's schema.yaml, else from constraints and inference.
    `tables` limits what is read. `allow` names, as `table.column`, suspected leaks to use anyway.
    `progress(table, rows_done, rows_total)` is called as rows arrive; the total may be None.
    `types` gives the engine types that columns had when a model was trained, and must have again. With
    `only_typed`, a database is asked for no other column. The views among the names `mentioned` are read too.
    """
    source = resolve_name(source)
    is_open = isinstance(source, Database) and schema is None and not (tables or types)
    if is_open and allowing(source.schema, allow) == source.schema:
        return source
    if isinstance(source, Remote):
        return source.connect(schema, tables, allow, types or {})
    declared, origin = declared_schema(source, schema)
    stored = isinstance(schema, Schema)
    with open_source(source) as opened, Loader(opened, progress) as loader:
        assembly = Assembly(opened, loader, types or {}, origin, stored, only_typed)
        if declared.tables:
            declared = allowing(check_links(declared, origin), allow)
            declared = narrowed(declared, opened, tables, origin) if tables else declared
            database = assembly.build(declared, find_dates=False)
            # A saved run keeps the accounts that it was trained with.
            return database if types else with_accounts(database)

        names, left_out = undeclared_tables(opened, tables, mentioned)
        constraints, unusable = opened.constraints(names)
        plain = assembly.build(declared.model_copy(update={"tables": constraints}), find_dates=True, lenient=True)
        inferred = infer_schema(plain, allow)
        final = assembly.build(declared.model_copy(update={"tables": inferred.schema.tables}), find_dates=True)
    notices = dict.fromkeys([*left_out, *unusable, *assembly.dropped, *final.notices, *inferred.notices])
    final = replace(final, notices=tuple(notices), evidence=inferred.evidence)
    return with_key(final, names[0]) if len(names) == 1 else final


def with_key(database: Database, table: str) -> Database:
    """The database with the rows of `table` numbered, if it has no primary key and they have an order."""
    if database.schema.tables[table].primary_key or not database.ordered:
        return database
    schema = database.schema.model_copy(deep=True)
    schema.tables[table].primary_key = [ROW_NUMBER]
    notice = f"{table} has no primary key, so results name its rows by their number, from 1, in {ROW_NUMBER}."
    return replace(connect(database, schema), notices=(*database.notices, notice), evidence=database.evidence)


def declared_schema(source: Any, schema: str | Path | Schema | None) -> tuple[Schema, str]:
    """The schema to start from, and its name in messages. One without tables leaves them to inference."""
    if isinstance(schema, Schema):
        return schema, "The schema"
    if schema is not None:
        return read_schema(schema), str(schema)
    if isinstance(source, Database):
        return source.schema, "The schema"
    return own_schema(source) or (Schema(), "The database's schema")


def allowing(schema: Schema, allow: Sequence[str]) -> Schema:
    allowed = set(map(fold, allow))
    tables = {
        name: table.model_copy(update={"ignore": [c for c in table.ignore if fold(f"{name}.{c}") not in allowed]})
        for name, table in schema.tables.items()
    }
    return schema.model_copy(update={"tables": tables})
