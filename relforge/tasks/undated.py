"""Which tables without a time a task with time may read. Rows that belong to the entity could be from any day."""

from dataclasses import dataclass, field

import numpy as np

from relforge.database.account import BRING_IN
from relforge.database.children import children
from relforge.database.schema import Relationship, Schema
from relforge.database.sql import equal, quote
from relforge.database.visibility import TIME, time_sources
from relforge.tasks.examples import Examples
from relforge.tasks.record import Record
from relforge.tasks.suspects import store_sample

YOUNG_DAYS = 30
"""An entity that is older than this at its cutoffs has had time to gain rows."""
NEARLY_ALL = 0.9
TELLING = 0.3
"""By how much the share of entities that have a row may differ between outcomes."""


@dataclass
class Verdict:
    left_out: dict[str, str] = field(default_factory=dict)
    """By table, the reason and the remedy."""
    revealed_by: dict[str, list[Relationship]] = field(default_factory=dict)
    doubts: dict[str, str] = field(default_factory=dict)


def revealed_placeholders(schema: Schema) -> dict[str, list[Relationship]]:
    """A customer who signed up on 1900-01-01 has no time, but does exist from the first order on."""
    found = {}
    for name, table in schema.tables.items():
        if table.time in table.derived and table.derived[table.time].missing:
            referring = [link for link in schema.relationships if link.parent == name != link.child and not link.waits]
            found[name] = [link for link in referring if _is_dated_apart(schema, link)]
    return {name: links for name, links in found.items() if links}


def judge_undated(record: Record, examples: Examples, allowed: set[str]) -> Verdict:
    """The tables `allowed`, and those that the task hides anyway, are left as they are."""
    rule, tables, verdict = examples.visibility, record.schema.tables, Verdict()
    absent = {name for name, table in tables.items() if set(record.types[name]) <= set(table.ignore)}
    absent |= {name for name, columns in rule.hidden.items() if set(record.types[name]) <= set(columns)}
    judged = [name for name, table in tables.items() if name not in {rule.entity, *allowed, *absent} and not table.time]
    for name in judged:
        if tables[name].kind == "unknown":
            verdict.left_out[name] = f"nothing shows when its rows were written. To bring it in: {BRING_IN}"
    for link in record.schema.relationships:
        is_own = link.parent == rule.entity and link.child in judged and link.child not in verdict.left_out
        if is_own and tables[link.child].kind and (reason := _judge_own_rows(record, examples, link, verdict)):
            verdict.left_out[link.child] = f"{reason}. Give it a `time` in schema.yaml, or `allow` {link.child}.*"
    return verdict


def _judge_own_rows(record: Record, examples: Examples, link: Relationship, verdict: Verdict) -> str | None:
    """The reason to leave out a table of the entity's own rows, if there is one."""
    table, entity = record.schema.tables[link.child], link.parent
    owners = [source for source in time_sources(record.schema, link.child) if source.waits]
    if owners and link not in owners:
        return None
    found = children(record, link)
    if examples.visibility.own_time:
        if table.kind == "items" and found.come_later:
            return f"the newest rows of {entity} have none of its rows, so they come later"
        return None
    if not found.are_many:
        if found.coverage >= NEARLY_ALL:
            return None
        if _presence_tells(record, examples, link):
            return f"whether a row of {entity} has one of its rows tells the outcome, so they may have come after it"
        verdict.doubts[f"{link.child}.*"] = f"only some rows of {entity} have one, and nothing shows since when"
        return None
    if _is_young(record, examples):
        return None
    referring = [other for other in record.schema.relationships if other.parent == link.child != other.child]
    if signs := [other for other in referring if _is_dated_apart(record.schema, other)]:
        verdict.revealed_by[link.child] = signs
    elif table.kind == "items" or referring:
        return f"a row of {entity} lasts, and may have gained its rows at any time"
    return None


def _is_dated_apart(schema: Schema, link: Relationship) -> bool:
    """Whether the referring rows have a time that does not come from what they refer to."""
    child = schema.tables[link.child]
    has_owner = any(source.waits and source.parent != link.parent for source in time_sources(schema, link.child))
    return bool(child.time or has_owner) and not set(link.columns) & {*child.ignore, *child.known_at}


def _is_young(record: Record, examples: Examples) -> bool:
    entity, key = examples.visibility.entity, record.entity_key
    if not record.is_timed(entity):
        return False
    store_sample(record, examples)
    age = record.engine.value(
        f"SELECT avg((epoch(s._rf_as_of) - epoch(e.{TIME}) > {YOUNG_DAYS * 86400})::INT) FROM _rf_suspects AS s "
        f"JOIN {record.view(entity)} AS e ON {equal('s', key, 'e', key)}"
    )
    return (age or 0) < 0.25


def _presence_tells(record: Record, examples: Examples, link: Relationship) -> bool:
    key, labels = record.entity_key, store_sample(record, examples)
    has_one = record.engine.frame(
        f"SELECT count(c.{quote(link.columns[0])}) > 0 AS found FROM _rf_suspects AS s "
        f"JOIN {record.view(link.parent)} AS e ON {equal('s', key, 'e', key)} "
        f"LEFT JOIN {record.rows(link.child)} AS c ON {equal('c', link.columns, 'e', link.key)} "
        "GROUP BY s._rf_row ORDER BY s._rf_row"
    )["found"].to_numpy(bool)
    if len(has_one) != len(labels):
        return False
    groups = [labels > np.median(labels)] if examples.type == "regression" else [labels == k for k in np.unique(labels)]
    sizeable = [group for group in groups if min(group.sum(), (~group).sum()) >= 30]
    return any(abs(has_one[group].mean() - has_one[~group].mean()) > TELLING for group in sizeable)
