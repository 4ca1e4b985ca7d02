"""Choose the tables to read."""

from collections.abc import Sequence

from relforge.database.schema import Schema
from relforge.database.sources.source import MAX_TABLES, Source, find, fold, require
from relforge.database.visibility import awaited
from relforge.errors import InputError


def source_table(source: Source, name: str) -> str:
    """The source's name for the table or view `name`, which may be `namespace.table`."""
    known = [*source.tables, *source.views]
    qualified = {full: table for table, full in source.qualified.items()}
    if not find(name, known) and (full := find(name, qualified)):
        return qualified[full]
    return require(name, known, f"{source.name} has no table")


def undeclared_tables(
    source: Source, asked: Sequence[str] | None, mentioned: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The tables to read where no schema lists them, and notices."""
    if asked:
        chosen = []
        for name in asked:
            chosen += (
                _among(source, source.tables, name)
                or _among(source, source.views, name)
                or [source_table(source, name)]
            )
        return within_limit(source, list(dict.fromkeys(chosen))), []
    chosen, notices = [*source.tables, *(view for view in source.views if find(view, mentioned))], []
    if source.tables and (unread := [view for view in source.views if view not in chosen]):
        notices.append(
            "Views often sum up the future, so they are read only when the task, schema.yaml or "
            f"--tables '*,VIEW' names them: {', '.join(unread[:20])}."
        )
    return within_limit(source, chosen if source.tables else list(source.views)), notices


def _among(source: Source, tables: Sequence[str], pattern: str) -> list[str]:
    """Those that `*` or `namespace.*` means."""
    return [t for t in tables if fold(pattern) in ("*", fold(source.qualified.get(t, "").partition(".")[0] + ".*"))]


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
        parents = {link.parent for link in awaited(schema, name)}
        chosen.extend(parent for parent in parents if parent not in chosen and find(parent, available))
    tables = {
        name: table.model_copy(update={"foreign_keys": [k for k in table.foreign_keys if k.references in chosen]})
        for name, table in schema.tables.items()
        if name in chosen
    }
    return schema.model_copy(update={"tables": tables})
