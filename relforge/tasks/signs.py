"""When an entity without a time of its own begins to exist: at the first dated row that refers to it.

A table of customers lists those of the future too. A row for one of them would say that an order is still to come.
"""

from collections.abc import Iterator

from relforge.database.schema import Relationship, Schema
from relforge.database.sql import equal, quote
from relforge.database.visibility import NEVER, VISIBLE, Timeline, time_sources
from relforge.tasks.paths import MAX_HOPS

FIRST_SEEN = "_rf_first_seen"
Chain = list[Relationship]
"""Foreign keys that lead from the entity down to a dated table."""


def find_signs(schema: Schema, entity: str) -> list[Chain]:
    """Each way in which dated rows refer to the entity, directly or through undated tables. The shortest is first."""
    chains = sorted(_chains(schema, [entity]), key=len)
    if source := schema.tables[entity].values_of:
        # A value that is seen elsewhere first is an entity only because it will come up in the source.
        return [chain for chain in chains if chain[0].child == source] or chains
    return chains


def first_seen(record: Timeline) -> str:
    """A SELECT of the key of each entity that has a sign, and FIRST_SEEN: the first cutoff that sees one."""
    key = ", ".join(map(quote, record.entity_key))
    signs = " UNION ALL ".join(_signs(record, chain) for chain in record.visibility.signs)
    return f"SELECT {key}, min({FIRST_SEEN}) AS {FIRST_SEEN} FROM ({signs}) AS signs GROUP BY {key}"


def _chains(schema: Schema, tables: list[str]) -> Iterator[Chain]:
    for link in schema.relationships:
        child = schema.tables[link.child]
        if link.parent != tables[-1] or link.child in tables or set(link.columns) & set(child.ignore):
            continue
        if child.time or any(source.parent not in tables for source in time_sources(schema, link.child)):
            yield [link]
        elif len(tables) < MAX_HOPS:
            for rest in _chains(schema, [*tables, link.child]):
                yield [link, *rest]


def _signs(record: Timeline, chain: Chain) -> str:
    source = f"{record.view(record.visibility.entity)} AS s0"
    moments = []
    for position, link in enumerate(chain, 1):
        alias = f"s{position}"
        on = equal(alias, link.columns, f"s{position - 1}", link.key)
        source += f" JOIN {record.view(link.child)} AS {alias} ON {on}"
        if record.is_timed(link.child):
            moments.append(f"{alias}.{VISIBLE}")
        late = record.late(link.child)
        moments += [f"coalesce({alias}.{late[column]}, {NEVER})" for column in link.columns if column in late]
    key = ", ".join(f"s0.{quote(column)}" for column in record.entity_key)
    return f"SELECT {key}, greatest({', '.join(moments or [NEVER])}) AS {FIRST_SEEN} FROM {source}"
