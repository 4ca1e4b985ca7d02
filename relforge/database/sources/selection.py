"""Choose the tables to read."""

from collections.abc import Sequence

from relforge.database.schema import Schema
from relforge.database.sources.source import MAX_TABLES, Source, find, fold, require
from relforge.database.visibility import time_sources
from relforge.errors import InputError


def source_table(source: Source, name: str) -> str:
    """The source's name for the table or view `name`, which may be `namespace.table`."""
    known = [*source.tables, *source.views]
    qualified = {full: table for table, full in source.qualified.items()}
    if not find(name, known) and (full := find(name, qualified)):
        return qualified[full]
    return require(name, known, f"{source.name} has no table")


def undeclared_tables(source: Source, asked: Sequence[str] | None) -> tuple[list[str], list[str]]:
    """The tables to read where no schema lists them, and notices."""
    if asked:
        chosen = []
        for name in asked:
            whole = [
                t for t in source.tables if fold(source.qualified.get(t, "").partition(".")[0] + ".*") == fold(name)
            ]
            chosen += whole or [source_table(source, name)]
        return within_limit(source, list(dict.fromkeys(chosen))), []
    notices = []
    if source.tables and source.views:
        notices.append(
            f"Views are read only when --tables or schema.yaml names them, as they often sum up the future: "
            f"{', '.join(source.views[:20])}."
        )
    return within_limit(source, list(source.tables or source.views)), notices


def within_limit(source: Source, tables: list[str]) -> list[str]:
    if not tables:
        raise InputError(f"{source.name} holds no table that can be read. Check that it is the database you meant.")
    if len(tables) > MAX_TABLES:
        raise InputError(f"{source.name} has {len(tables):,} tables. Choose up to {MAX_TABLES:,} with --tables.")
    return tables


def narrowed(schema: Schema, source: Source, asked: Sequence[str], origin: str) -> Schema:
    """The part of the schema about the tables asked for, and those they take their time from."""
    chosen = [require(name, schema.tables, f"{origin} lists no table") for name in asked]
    available = [*source.tables, *source.views, *source.qualified.values()]
    for name in chosen:
        parents = {link.parent for link in time_sources(schema, name)}
        chosen.extend(parent for parent in parents if parent not in chosen and find(parent, available))
    tables = {
        name: table.model_copy(update={"foreign_keys": [k for k in table.foreign_keys if k.references in chosen]})
        for name, table in schema.tables.items()
        if name in chosen
    }
    return schema.model_copy(update={"tables": tables})
