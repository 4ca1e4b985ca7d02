"""Which columns name a row, and which hold a category that happens to be a key."""

from collections.abc import Mapping

from relforge.database.profile import TableProfile
from relforge.database.visibility import Timeline, time_sources

Origin = tuple[str, str]
"""A table and one of its columns."""


def find_identifiers(timeline: Timeline, profiles: Mapping[str, TableProfile]) -> set[Origin]:
    """The entity's key, the keys of tables other than lookups, all that refer to those, and unique codes."""
    schema = timeline.schema
    kinds = {(name, column.name): column.kind for name, table in profiles.items() for column in table.columns.values()}
    references = [
        ((link.child, column), (link.parent, key))
        for link in schema.relationships
        for column, key in zip(link.columns, link.key, strict=True)
    ]
    keys = {(name, table.primary_key[0]) for name, table in schema.tables.items() if len(table.primary_key) == 1}
    repeated = {parent for child, parent in references if kinds.get(child) == "categorical"}
    one_per_entity = {
        parent
        for child, parent in references
        if child[0] == timeline.visibility.entity and kinds.get(child) == "identifier"
    }
    records = _record_tables(timeline)
    lookups = {key for key in (keys & repeated) - one_per_entity if key[0] not in records}
    found = keys | {origin for origin, kind in kinds.items() if kind == "identifier"}
    found = {origin for origin in found - lookups if kinds.get(origin) != "time"}
    while more := {child for child, parent in references if parent in found} - found:
        found |= more
    return found


def _record_tables(timeline: Timeline) -> set[str]:
    """The entity, what belongs to it, and events: however often their keys repeat elsewhere, they name one row."""
    schema, owned = timeline.schema, {timeline.visibility.entity}
    while more := {link.child for link in schema.relationships if link.parent in owned} - owned:
        owned |= more
    return owned | {name for name, table in schema.tables.items() if table.time or time_sources(schema, name)}
