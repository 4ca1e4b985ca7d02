"""Load the tables of a schema, and make the two agree."""

from collections.abc import Mapping
from dataclasses import replace

from relforge.database.database import Database
from relforge.database.derived import starts_with_time
from relforge.database.schema import ROW_NUMBER, Schema, Table
from relforge.database.schema_file import check_table, spell_keys
from relforge.database.sources.conversion import ANY_AS_TEXT, Request, Want
from relforge.database.sources.loader import Loaded, Loader
from relforge.database.sources.selection import source_table, within_limit
from relforge.database.sources.source import Source, find, fold
from relforge.database.value_tables import with_value_tables, without_value_tables
from relforge.errors import InputError

_SETTINGS = ("date_order", "decimal_mark")
Column = tuple[str, str]


class Assembly:
    """`origin` names the schema in messages. A `stored` one comes from a run, and the data takes its spellings."""

    def __init__(
        self,
        source: Source,
        loader: Loader,
        types: Mapping[str, Mapping[str, str]],
        origin: str,
        stored: bool,
        only_typed: bool = False,
    ) -> None:
        self._only_typed = only_typed
        self._source, self._loader, self._origin, self._stored = source, loader, origin, stored
        self._types = {fold(table): columns for table, columns in types.items()}
        self._requests: dict[str, Request] = {}
        self._loaded: dict[str, Loaded] = {}
        self._sound_keys: set[tuple[str, ...]] = set()
        self.dropped: list[str] = []

    def build(self, schema: Schema, find_dates: bool, lenient: bool = False) -> Database:
        """May be called again with a fuller schema, which retypes only what it must.

        MySQL and SQLite accept a reference to columns that are not unique. If `lenient`, it goes to `dropped`.
        """
        declared, schema = schema, without_value_tables(schema)
        listed = within_limit(self._source, list(schema.tables))
        if self._stored and self._source.is_one_table and len(listed) == 1:
            names = {listed[0]: self._source.tables[0]}
        else:
            names = {name: source_table(self._source, name) for name in listed}
        tables = {}
        for name, table in schema.tables.items():
            if name not in self._loaded:
                self._requests[name] = self._request(name, table, schema, find_dates)
                self._loaded[name] = self._loader.load(names[name], self._requests[name])
            tables[name] = check_table(name, table, self._loaded[name].types, self._origin, self._stored)
        schema = schema.model_copy(update={"tables": tables})
        spell_keys(schema, {name: self._loaded[name].types for name in tables}, self._origin)
        self._retype(names, {(name, c): Want("TIMESTAMP") for name, table in tables.items() for c in _clocks(table)})
        self._retype(names, self._reference_types(schema))
        for name, table in tables.items():
            loaded = self._loaded[name]
            if table.primary_key and (checked := (str(loaded.file), *table.primary_key)) not in self._sound_keys:
                self._loader.check_key(name, loaded.file, table.primary_key)
                self._sound_keys.add(checked)
            for key in _other_keys(schema, name):
                try:
                    self._loader.check_key(name, loaded.file, list(key), primary=False)
                except InputError:
                    if not lenient:
                        raise
                    self._drop_references(schema, name, key)
            # A run stores these, so that a later file with only ambiguous values is read the same way.
            shown = {key: choice for key, choice in loaded.settings.items() if choice != "point"}
            tables[name] = table.model_copy(update=shown)
        files = {name: self._loaded[name].file.absolute() for name in tables}
        notices = [*self._source.notices, *(notice for name in tables for notice in self._loaded[name].notices)]
        schema = with_value_tables(schema, declared)
        return Database(self._source.name, schema, files, tuple(notices), ordered=self._source.ordered)

    def _drop_references(self, schema: Schema, parent: str, key: tuple[str, ...]) -> None:
        for table in schema.tables.values():
            table.foreign_keys = [k for k in table.foreign_keys if (k.references, tuple(k.key)) != (parent, key)]
        self.dropped.append(f"References to {parent}.{'+'.join(key)} were left out, because its values repeat.")

    def _request(self, name: str, table: Table, schema: Schema, find_dates: bool) -> Request:
        types = self._types.get(fold(name), {})
        keys = [*table.primary_key, *(column for link in table.foreign_keys for column in link.columns)]
        keys += [column for key in _other_keys(schema, name) for column in key]
        wants = {
            fold(column): Want(kind, "hint" if find(column, keys) and kind != "TIMESTAMP" else "trained")
            for column, kind in types.items()
            if not find(column, table.ignore)
        }
        wants |= {column: Want("VARCHAR") for column, want in wants.items() if want.kind == ANY_AS_TEXT}
        wants |= {fold(c): Want(types[c]) for c in table.primary_key if c in types}
        wants |= {fold(column): Want("TIMESTAMP") for column in _clocks(table)}
        named = (*keys, *_clocks(table), *table.known_at, *table.ignore, *table.types) if self._stored else ()
        settings = {key: choice for key in _SETTINGS if (choice := getattr(table, key) or getattr(schema, key))}
        only = tuple(types) if self._only_typed else ()
        numbered = self._source.ordered and table.primary_key == [ROW_NUMBER]
        return Request(wants, (*named, *types), tuple(table.ignore), settings, find_dates, only, numbered)

    def _retype(self, names: Mapping[str, str], wants: Mapping[Column, Want]) -> None:
        changes: dict[str, dict[str, Want]] = {}
        for (table, column), want in wants.items():
            if self._loaded[table].types.get(column, want.kind) != want.kind:  # a derived column is not stored
                changes.setdefault(table, {})[fold(column)] = want
        for table, changed in changes.items():
            self._requests[table] = replace(self._requests[table], wants={**self._requests[table].wants, **changed})
            self._loaded[table] = self._loader.load(names[table], self._requests[table])

    def _reference_types(self, schema: Schema) -> dict[Column, Want]:
        """For each foreign-key column, the type of the key at the end of its chain of references."""
        parents: dict[Column, list[Column]] = {}
        for link in schema.relationships:
            for column, key in zip(link.columns, link.key, strict=True):
                parents.setdefault((link.child, column), []).append((link.parent, key))
        wants = {}
        for start in parents:
            reached = [start]
            for step in reached:
                reached.extend(parent for parent in parents.get(step, ()) if parent not in reached)
            ends = [column for column in reached if column not in parents] or [min(reached)]
            kinds = {self._loaded[table].types[column] for table, column in ends}
            if len(kinds) > 1:
                raise InputError(
                    f"{'.'.join(start)} references keys of different types: {', '.join(map('.'.join, ends))}. "
                    "Keep one of its foreign keys in schema.yaml."
                )
            wants[start] = Want(kinds.pop(), "reference")
        return wants


def _other_keys(schema: Schema, table: str) -> list[tuple[str, ...]]:
    """The columns apart from its primary key through which a table is referred to."""
    keys = {link.key for link in schema.relationships if link.parent == table}
    return sorted(keys - {tuple(schema.tables[table].primary_key)})


def _clocks(table: Table) -> list[str]:
    """The stored columns that have to hold times."""
    times = [column for column, kind in table.types.items() if kind == "time"]
    plain = [column for column in (*table.clocks, *times) if not find(column, table.derived)]
    return plain + [table.stored(name)[0] for name, derived in table.derived.items() if starts_with_time(derived)]
