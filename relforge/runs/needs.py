"""The part of a database that scoring reads, and how it is opened."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlglot import exp

from relforge.database.connect import connect
from relforge.database.database import Database
from relforge.database.schema import ForeignKey, Relationship, Schema, Table
from relforge.database.schema_file import read_schema
from relforge.database.sources.loader import Progress
from relforge.database.sources.source import find, fold
from relforge.database.visibility import awaited
from relforge.errors import InputError
from relforge.features.feature import ENTITY, Feature
from relforge.features.rewrite import base_tables, parse
from relforge.runs.records import Manifest
from relforge.tasks import expressions, names, query
from relforge.tasks.paths import find_route

if TYPE_CHECKING:
    from relforge.ml.rdl.plan import Plan

Columns = dict[str, set[str]]
"""Column names by table."""
SchemaFile = str | Path | Schema | None


def needed_columns(
    manifest: Manifest, features: Iterable[Feature], with_where: bool, graph: "Plan | None" = None
) -> Columns:
    """What the features, the `where` and a graph model read, with the keys and times that decide what they see."""
    rule = manifest.visibility
    schema = rule.applied(manifest.database)
    needed: Columns = {rule.entity: set()}
    parts = [read_by(feature, manifest) for feature in features]
    parts += _read_by_graph(graph, manifest) if graph else ()
    for part in [*parts, *(_read_by_where(manifest) if with_where else ())]:
        _add(needed, part)
    for chain in rule.signs if with_where else ():
        for link in chain:
            _add(needed, _ends(link))
    if source := schema.tables[rule.entity].values_of:
        _add(needed, {source: set(schema.tables[rule.entity].primary_key)})
    if rule.own_time:
        for link in schema.relationships:
            is_item = link.parent == rule.entity and link.child in needed and schema.tables[link.child].kind == "items"
            if is_item or (link.child == rule.entity and link.parent in needed):
                _add(needed, _ends(link))
    for link in schema.relationships:
        # Such a column takes its spelling from the parent, even where no feature reads that table.
        respelled = schema.tables[link.child].cleaned.get("respelled", ())
        if needed.get(link.child, set()).intersection(link.columns, respelled):
            _add(needed, _ends(link))
    tables = list(needed)
    for name in tables:
        table = schema.tables[name]
        needed[name] |= set(table.primary_key)
        if rule.timed:
            for link in [*awaited(schema, name), *rule.revealed_by.get(name, ())]:
                tables += [end for end in (link.parent, link.child) if end not in tables]
                _add(needed, _ends(link))
            needed[name] |= {table.known_at[c] for c in needed[name] & set(table.known_at)}
            needed[name] |= {clock for clock in (table.time, table.recorded) if clock}
        # A table whose rows are only counted still has to have a column.
        needed[name] = needed[name] or set(_usable(manifest, name)[:1])
    return {name: {part for c in columns for part in schema.tables[name].stored(c)} for name, columns in needed.items()}


def connect_needed(
    manifest: Manifest, needed: Columns, source: Any, schema: SchemaFile = None, progress: Progress | None = None
) -> Database:
    """The needed tables of `source`, with the types that the needed columns had in training."""
    stored = with_reading_settings(manifest.database, needed, schema)

    def attempt(columns: Columns) -> Database:
        narrowed, types = needed_schema(stored, columns, manifest), trained_types(manifest, columns)
        return connect(source, narrowed, types=types, progress=progress, only_typed=True)

    try:
        return attempt(needed)
    except InputError as error:
        # A foreign key takes its parent's type. Where it is stored in another, the parent has to be read too.
        parents = {
            link.parent: set(link.key)
            for link in stored.relationships
            if link.parent not in needed and set(link.columns) <= needed.get(link.child, set())
        }
        if not parents or "when the model was trained" not in str(error):
            raise
        try:
            return attempt(needed | parents)
        except InputError:
            raise error from None


def needed_schema(schema: Schema, needed: Columns, manifest: Manifest) -> Schema:
    tables = {name: _narrowed(schema, name, needed, manifest) for name in schema.tables if name in needed}
    return schema.model_copy(update={"tables": tables})


def trained_types(manifest: Manifest, needed: Columns) -> dict[str, dict[str, str]]:
    return {name: {c: kind for c, kind in manifest.types[name].items() if c in needed[name]} for name in needed}


def check_present(needed: Columns, found: dict[str, dict[str, str]], source: str) -> None:
    if missing := [f"{name}.{column}" for name in needed for column in sorted(needed[name] - set(found[name]))]:
        raise InputError(
            f"{source} has no column {', '.join(missing)}, which this run reads. "
            "Add or rename the column, or start a new run on this data."
        )


def with_reading_settings(stored: Schema, needed: Columns, schema: SchemaFile) -> Schema:
    """The run's schema, reading dates and numbers as the user's says. That may not change what a feature means."""
    if schema is None:
        return stored
    given, origin = (schema, "The schema") if isinstance(schema, Schema) else (read_schema(schema), str(schema))
    tables = {}
    for name, table in stored.tables.items():
        theirs = given.tables.get(find(name, given.tables) or "", Table())
        if name in needed and (setting := _contradiction(table, theirs, needed[name])):
            raise InputError(
                f"{origin}: `{setting}` of table {name!r} is not what the model was trained with. "
                "Use the schema.yaml in the run's folder, or start a new run with this one."
            )
        settings = {key: getattr(theirs, key) or getattr(given, key) for key in ("date_order", "decimal_mark")}
        tables[name] = table.model_copy(update={key: choice for key, choice in settings.items() if choice})
    return stored.model_copy(update={"tables": tables})


def _contradiction(ours: Table, theirs: Table, needed: set[str]) -> str | None:
    known_at = {fold(column): fold(clock) for column, clock in ours.known_at.items()}
    differs = {
        "primary_key": theirs.primary_key and set(map(fold, theirs.primary_key)) != set(map(fold, ours.primary_key)),
        "time": theirs.time and fold(theirs.time) != fold(ours.time or ""),
        "known_at": any(find(c, needed) and known_at.get(fold(c)) != fold(at) for c, at in theirs.known_at.items()),
    }
    return next((setting for setting, changed in differs.items() if changed), None)


def _narrowed(schema: Schema, name: str, needed: Columns, manifest: Manifest) -> Table:
    table = schema.tables[name]
    derived = {column: how for column, how in table.derived.items() if set(table.stored(column)) <= needed[name]}
    columns = needed[name] | set(derived)
    links: list[ForeignKey] = [k for k in table.foreign_keys if k.references in needed and set(k.columns) <= columns]
    # A clock hides itself even when none of the columns that it dates is read.
    clocks = {clock: clock for clock in table.known_at.values()} | table.known_at
    # A task without time reads none of what dates the rows.
    undated = {} if manifest.visibility.timed else {"kind": None, "time": None, "period": None}
    return table.model_copy(
        update={
            **undated,
            "recorded": table.recorded if table.recorded in columns and not undated else None,
            "derived": derived,
            "maybe_planned": [],
            "foreign_keys": links,
            "known_at": {c: clock for c, clock in clocks.items() if {c, clock} <= columns},
            "ignore": [c for c in {**manifest.types[name], **derived} if c not in columns or c in table.ignore],
            "types": {},
        }
    )


def read_by(feature: Feature, manifest: Manifest) -> Columns:
    """Errs towards too much: a name without a table counts for each of the query's tables that has it."""
    tree, entity = parse(feature.sql), manifest.visibility.entity
    aliases: Columns = {ENTITY: {entity}}
    read: Columns = {}
    mentions = [(column.table, column.name) for column in tree.find_all(exp.Column)]
    mentions += [("", name.name) for join in tree.find_all(exp.Join) for name in join.args.get("using") or ()]
    mentions += [("", "*") for star in tree.find_all(exp.Star) if isinstance(star.parent, exp.Select)]
    for reference in base_tables(tree):
        if table := find(reference.name, manifest.types):
            read[table] = set()
            aliases.setdefault(reference.alias_or_name.lower(), set()).add(table)
            mentions += [(reference.alias, "*")] * bool(reference.alias_column_names)
    sources = set(read)
    for alias, name in mentions:
        for table in aliases.get(alias.lower(), ()) if alias else sources:
            _add(read, {table: {c for c in _usable(manifest, table) if name == "*" or c.lower() == name.lower()}})
    return read


def _read_by_where(manifest: Manifest) -> Iterator[Columns]:
    condition, entity = manifest.task.where and query.parse(manifest.task.where), manifest.visibility.entity
    if not condition:
        return
    scopes = [([entity], expressions.columns(condition))]
    for aggregate in expressions.aggregates(condition):
        route = find_route(manifest.database, entity, aggregate)
        yield from (_ends(step.link) for _, step in route.joins)
        scopes.append((route.tables, expressions.columns(aggregate.value) + expressions.columns(aggregate.filter)))
    for tables, columns in scopes:
        for table in tables:
            known = _all_columns(manifest, table)
            yield {table: {found for column in columns if (found := names.find(column.name, known))}}


def _read_by_graph(plan: "Plan", manifest: Manifest) -> Iterator[Columns]:
    yield from (_ends(edge.link) for edge in plan.edges)
    for name, table in plan.tables.items():
        usable, spec = set(_usable(manifest, name)), manifest.database.tables[name]
        # Without a key, all of a row's cells decide its place among the neighbours that are sampled.
        has_key = spec.primary_key and set(spec.primary_key) <= usable - set(spec.known_at)
        yield {name: usable & {column.name for column in table.flat} if has_key else usable}


def _usable(manifest: Manifest, table: str) -> list[str]:
    rule = manifest.visibility
    absent = {*manifest.database.tables[table].ignore, *rule.hidden.get(table, ())}
    absent |= {rule.target} if table == rule.entity and rule.target and not (rule.horizon and rule.timed) else set()
    return [column for column in _all_columns(manifest, table) if column not in absent]


def _all_columns(manifest: Manifest, table: str) -> list[str]:
    return list({**manifest.types[table], **manifest.database.tables[table].derived})


def _ends(link: Relationship) -> Columns:
    ends = {link.child: set(link.columns)}
    _add(ends, {link.parent: set(link.key)})
    return ends


def _add(columns: Columns, more: Columns) -> None:
    for table, added in more.items():
        columns.setdefault(table, set()).update(added)
