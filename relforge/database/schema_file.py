"""Read, check and write schema.yaml."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import yaml

from relforge.database.derived import parts_needed
from relforge.database.schema import Derived, Schema, Table
from relforge.database.sources.source import find, fold, require
from relforge.database.yaml_model import read_model
from relforge.errors import InputError


def read_schema(path: str | Path) -> Schema:
    return read_model(Path(path).expanduser(), Schema)


def write_schema(schema: Schema, path: str | Path) -> None:
    content = schema.model_dump(exclude_defaults=True)
    text = yaml.safe_dump(content, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)
    try:
        Path(path).write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None


def check_links(schema: Schema, origin: str) -> Schema:
    """The schema with each foreign key spelling its parent as `tables` does. Needs no data, so it fails early."""
    schema = schema.model_copy(deep=True)
    for name, table in schema.tables.items():
        if (first := next(other for other in schema.tables if fold(other) == fold(name))) != name:
            raise InputError(f"{origin} lists both {first!r} and {name!r}. Keep one.")
        for link in table.foreign_keys:
            place = f"{origin}: the foreign key {name}.{'+'.join(link.columns)}"
            link.references = require(link.references, schema.tables, f"{place} references the unlisted table")
            key = schema.referenced(link)
            if not key:
                raise InputError(f"{place} references {link.references!r}, which has no `primary_key`. Give it one.")
            if len(key) != len(link.columns):
                raise InputError(
                    f"{place} must have one column for each in the key of {link.references!r}: "
                    f"{', '.join(key)}. List them in that order."
                )
    return schema


def spell_keys(schema: Schema, columns: Mapping[str, Collection[str]], origin: str) -> None:
    """Spell each foreign key's `key` as its parent's data does."""
    for name, table in schema.tables.items():
        for link in table.foreign_keys:
            complaint = f"{origin}: `key` of {name}.{'+'.join(link.columns)} names the unknown column"
            link.key = [require(column, columns[link.references], complaint) for column in link.key]


def check_table(name: str, table: Table, columns: Collection[str], origin: str, stored: bool) -> Table:
    """The table's entry with each column spelled as in the data.

    A `stored` schema was right for the data of its day, so it may mention absent columns that are no keys or times.
    """
    derived = {
        find(column, columns) or column: _check_derived(column, how, columns, f"{origin}: `derived` of table {name!r}")
        for column, how in table.derived.items()
    }
    columns = [*columns, *derived]
    _check_kind(table, f"{origin}: table {name!r}")

    def spelled(setting: str, column: str) -> str:
        return require(column, columns, f"{origin}: `{setting}` of table {name!r} names the unknown column")

    def each(setting: str, listed: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(spelled(setting, column) for column in listed))

    def present(listed: Iterable[str]) -> list[str]:
        return [column for column in listed if not stored or find(column, columns)]

    def key(setting: str, listed: list[str]) -> list[str]:
        if len(found := each(setting, listed)) < len(listed):
            raise InputError(f"{origin}: `{setting}` of table {name!r} repeats a column in {listed}. List each once.")
        return found

    links = {(tuple(key("foreign_keys", link.columns)), link.references): link for link in table.foreign_keys}
    checked: Mapping[str, object] = {
        "primary_key": key("primary_key", table.primary_key),
        "time": table.time and spelled("time", table.time),
        "recorded": table.recorded and spelled("recorded", table.recorded),
        "foreign_keys": [link.model_copy(update={"columns": list(found)}) for (found, _), link in links.items()],
        "derived": derived,
        "maybe_planned": each("maybe_planned", present(table.maybe_planned)),
        "known_at": {spelled("known_at", c): spelled("known_at", table.known_at[c]) for c in present(table.known_at)},
        "ignore": each("ignore", present(table.ignore)),
        "types": {spelled("types", column): table.types[column] for column in present(table.types)},
    }
    return table.model_copy(update=checked)


def _check_derived(name: str, derived: Derived, columns: Collection[str], place: str) -> Derived:
    complaint = f"{place} names the unknown column"
    parts = [require(part, columns, complaint) for part in derived.columns or [name]]
    if len(parts) != (needed := parts_needed(derived)):
        raise InputError(f"{place} makes {name!r} of {len(parts)} columns, and needs {needed}. Correct its `columns`.")
    when = {require(column, columns, complaint): value for column, value in derived.when.items()}
    return derived.model_copy(update={"columns": parts if derived.columns else [], "when": when})


def _check_kind(table: Table, place: str) -> None:
    if not table.time and (table.kind in ("events", "totals", "versions") or table.period or table.recorded):
        raise InputError(f"{place} is described as dated, but has no `time`. Name the column that dates its rows.")
    if table.kind == "totals" and not table.period:
        raise InputError(f"{place} holds totals, but has no `period`. Add one, such as `period: month`.")
    if table.kind == "items" and not table.foreign_keys:
        raise InputError(f"{place} holds items, but has no foreign key to the rows that they belong to. Add it.")
