"""Which columns name a row, and which hold a category that happens to be a key."""

from collections.abc import Mapping

from relforge.database.profile import ColumnProfile, TableProfile
from relforge.database.schema import Schema
from relforge.database.visibility import Timeline, time_sources

Origin = tuple[str, str]
"""A table and one of its columns."""
CATALOGUE_REPEATS = 50
"""Rows per key from which a dated table is a catalogue, such as products, and not a list of events, such as orders."""


def find_identifiers(timeline: Timeline, profiles: Mapping[str, TableProfile]) -> set[Origin]:
    """The entity's key, the keys of tables other than lookups, all that refer to those, and unique codes."""
    schema, entity = timeline.schema, timeline.visibility.entity
    columns = {(name, column.name): column for name, table in profiles.items() for column in table.columns.values()}
    references = [
        ((link.child, column), (link.parent, key))
        for link in schema.relationships
        for column, key in zip(link.columns, link.key, strict=True)
    ]
    unique = {origin for origin, column in columns.items() if column.kind == "identifier"}
    times = {origin for origin, column in columns.items() if column.kind == "time"}
    keys = {(name, table.primary_key[0]) for name, table in schema.tables.items() if len(table.primary_key) == 1}
    owned = _owned_tables(schema, entity)
    lookups = {
        parent
        for child, parent in references
        if child in columns and parent[0] not in owned and _is_category(columns[child], schema, parent[0])
    }
    lookups -= {parent for child, parent in references if child[0] == entity and child in unique}
    found = (keys | unique) - lookups - times
    while more := {child for child, parent in references if parent in found} - found:
        found |= more
    return found


def _is_category(reference: ColumnProfile, schema: Schema, parent: str) -> bool:
    dated = schema.tables[parent].time or time_sources(schema, parent)
    return reference.kind == "categorical" and (not dated or reference.present > CATALOGUE_REPEATS * reference.distinct)


def _owned_tables(schema: Schema, entity: str) -> set[str]:
    """The entity and what belongs to it: however often their keys repeat elsewhere, they lead back to one entity."""
    owned = {entity}
    while more := {link.child for link in schema.relationships if link.parent in owned} - owned:
        owned |= more
    return owned
