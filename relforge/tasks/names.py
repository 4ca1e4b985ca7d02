"""Match the names that a user typed with the database's own."""

import re
from collections.abc import Iterable, Mapping

from relforge.database.schema import Schema
from relforge.database.sql import quote
from relforge.errors import InputError, suggest


def find(name: str, known: Iterable[str]) -> str | None:
    """The known name that is `name` exactly or, failing that, the only one that differs just in case or spacing."""
    names = list(known)
    if name in names:
        return name
    for simplify in (str.casefold, _letters):
        if len(alike := [other for other in names if simplify(other) == simplify(name)]) == 1:
            return alike[0]
    return None


def table_name(name: str, schema: Schema) -> str:
    if (found := find(name, schema.tables)) is None:
        raise InputError(f"The task names the table {name!r}, which does not exist. {suggest(name, schema.tables)}")
    return found


def column_name(name: str, table: str, known: Iterable[str]) -> str:
    if (found := find(name, known)) is None:
        raise InputError(f"The task names the column {name!r}, which {table} does not have. {suggest(name, known)}")
    return found


def listed_columns(setting: str, names: list[str], types: Mapping[str, Mapping[str, str]]) -> list[tuple[str, str]]:
    """The columns that a list of `table.column` and `table.*` names. Either name may itself hold dots."""
    known = {f"{table}.{column}": [(table, column)] for table in types for column in types[table]}
    whole = {f"{table}.*": [(table, column) for column in types[table]] for table in types}
    choices, found = whole | known, []
    for name in names:
        match = find(name, choices) or find(re.sub(r'["`]', "", name), choices)
        if match is None:
            raise InputError(f"`{setting}` names {name!r}, which is not a table.column here. {suggest(name, known)}")
        found += choices[match]
    return found


def written(name: str) -> str:
    """The name as a query has to spell it."""
    return name if name.isidentifier() else quote(name)


def _letters(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name.casefold())
