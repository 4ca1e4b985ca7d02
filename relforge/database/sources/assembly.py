"""Load the tables of a schema, and make the two agree."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from relforge.database.database import Database
from relforge.database.derived import starts_with_time
from relforge.database.schema import ROW_NUMBER, Cleaning, Schema, Table
from relforge.database.schema_file import check_table, spell_keys
from relforge.database.sources.conversion import ANY_AS_TEXT, Request, Want
from relforge.database.sources.loader import Loaded, Loader, merged
from relforge.database.sources.selection import source_table, within_limit
from relforge.database.sources.source import Source, find, fold
from relforge.database.value_tables import with_value_tables, without_value_tables
from relforge.errors import InputError

_SETTINGS = ("date_order", "decimal_mark")
_DECLARED_TIME = Want("TIMESTAMP", "declared")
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
        self._matched: set[tuple[Path, str, Path]] = set()
        self._cleaned_before: dict[str, dict[Cleaning, list[str]]] = {}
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
        if schema.clean is None:
            # A saved run whose schema does not say so was trained on cells as they are stored.
            schema = schema.model_copy(update={"clean": not self._types})
        tables = {}
        for name, table in schema.tables.items():
            if name not in self._loaded:
                self._cleaned_before[name] = table.cleaned if self._source.is_cleaned else {}
                self._requests[name] = self._request(name, table, schema, find_dates)
                self._loaded[name] = self._loader.load(names[name], self._requests[name])
            tables[name] = check_table(name, table, self._loaded[name].types, self._origin, self._stored)
        schema = schema.model_copy(update={"tables": tables})
        spell_keys(schema, {name: self._loaded[name].types for name in tables}, self._origin)
        self._restore_keys(names, schema)
        self._retype(names, {(name, c): _DECLARED_TIME for name, table in tables.items() for c in _clocks(table)})
        self._retype(names, self._reference_types(schema))
        if schema.clean:
            self._match_keys(schema)
        for name, table in tables.items():
            self._check_primary_key(name, table, bool(schema.clean))
            loaded = self._loaded[name]
            for key in _other_keys(schema, name):
                try:
                    self._loader.check_key(name, loaded.file, list(key), primary=False)
                except InputError:
                    if not lenient:
                        raise
                    self._drop_references(schema, name, key)
            # A run stores these, so that a later file with only ambiguous values is read the same way.
            shown = {key: choice for key, choice in loaded.settings.items() if choice != "point"}
            cleaned = merged(self._cleaned_before[name], loaded.cleaned)
            tables[name] = table.model_copy(update={**shown, "cleaned": cleaned})
        files = {name: self._loaded[name].file.absolute() for name in tables}
        notices = [*self._source.notices, *(notice for name in tables for notice in self._loaded[name].notices)]
        schema = with_value_tables(schema, declared)
        return Database(self._source.name, schema, files, tuple(notices), ordered=self._source.ordered)

    def _restore_keys(self, names: Mapping[str, str], schema: Schema) -> None:
        """Read again, as they are stored, the cleaned columns that have turned out to be keys."""
        for name in schema.tables:
            keys, cleaned = _keys(schema, name), self._loaded[name].cleaned
            changed = {column for columns in cleaned.values() for column in columns}
            if any(key in changed and not find(key, self._requests[name].keys) for key in keys):
                self._requests[name] = replace(self._requests[name], keys=tuple(keys))
                self._loaded[name] = self._loader.load(names[name], self._requests[name])

    def _match_keys(self, schema: Schema) -> None:
        parents: dict[Column, set[Column]] = {}
        for link in schema.relationships:
            for column, key in zip(link.columns, link.key, strict=True):
                parents.setdefault((link.child, column), set()).add((link.parent, key))
        referenced = set().union(*parents.values())
        # A column that others refer to gets its final spelling first.
        for table, column in sorted(parents, key=lambda end: end not in referenced):
            (parent, key), *others = parents[table, column]
            child, theirs = self._loaded[table], self._loaded[parent]
            is_text = child.types.get(column) == theirs.types.get(key) == "VARCHAR"
            if is_text and not others and (child.file, column, theirs.file) not in self._matched:
                self._loaded[table] = self._loader.match_key(table, child, column, theirs, key)
                self._matched.add((self._loaded[table].file, column, theirs.file))

    def _check_primary_key(self, name: str, table: Table, clean: bool) -> None:
        loaded, key = self._loaded[name], table.primary_key
        if not key or (str(loaded.file), *key) in self._sound_keys:
            return
        try:
            self._loader.check_key(name, loaded.file, key)
        except InputError:
            if not clean:
                raise
            stamps = table.cleaned.get("load_stamp", [])
            self._loaded[name] = self._loader.drop_repeats(name, loaded, key, table.ignore, stamps)
            if self._loaded[name] is loaded:
                raise
        self._sound_keys.add((str(self._loaded[name].file), *key))

    def _drop_references(self, schema: Schema, parent: str, key: tuple[str, ...]) -> None:
        for table in schema.tables.values():
            table.foreign_keys = [k for k in table.foreign_keys if (k.references, tuple(k.key)) != (parent, key)]
        self.dropped.append(f"References to {parent}.{'+'.join(key)} were left out, because its values repeat.")

    def _request(self, name: str, table: Table, schema: Schema, find_dates: bool) -> Request:
        types = self._types.get(fold(name), {})
        keys = _keys(schema, name)
        wants = {
            fold(column): Want(kind, "hint" if find(column, keys) and kind != "TIMESTAMP" else "trained")
            for column, kind in types.items()
            if not find(column, table.ignore)
        }
        wants |= {column: Want("VARCHAR") for column, want in wants.items() if want.kind == ANY_AS_TEXT}
        wants |= {fold(c): Want(types[c]) for c in table.primary_key if c in types}
        time = Want("TIMESTAMP", "trained") if types else _DECLARED_TIME
        wants |= {fold(column): time for column in _clocks(table)}
        named = (*keys, *_clocks(table), *table.known_at, *table.ignore, *table.types) if self._stored else ()
        settings = {key: choice for key in _SETTINGS if (choice := getattr(table, key) or getattr(schema, key))}
        only = tuple(types) if self._only_typed else ()
        numbered = self._source.ordered and table.primary_key == [ROW_NUMBER]
        return replace(
            Request(wants, (*named, *types), tuple(table.ignore), settings, find_dates, only, numbered),
            clean=bool(schema.clean) and not self._source.is_cleaned,
            keys=tuple(keys),
            labels=tuple(column for column, kind in table.types.items() if kind != "numerical"),
            cleaned=table.cleaned,
        )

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


def _keys(schema: Schema, name: str) -> list[str]:
    """The columns of a table that identify its rows or refer to others."""
    table = schema.tables[name]
    keys = [table.primary_key, *(link.columns for link in table.foreign_keys), *_other_keys(schema, name)]
    return [column for key in keys for column in key]


def _other_keys(schema: Schema, table: str) -> list[tuple[str, ...]]:
    """The columns apart from its primary key through which a table is referred to."""
    keys = {link.key for link in schema.relationships if link.parent == table}
    return sorted(keys - {tuple(schema.tables[table].primary_key)})


def _clocks(table: Table) -> list[str]:
    """The stored columns that have to hold times."""
    times = [column for column, kind in table.types.items() if kind == "time"]
    plain = [column for column in (*table.clocks, *times) if not find(column, table.derived)]
    return plain + [table.stored(name)[0] for name, derived in table.derived.items() if starts_with_time(derived)]
