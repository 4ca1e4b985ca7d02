"""Predictive queries that a schema invites."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import chain, zip_longest
from typing import NamedTuple

from relforge.database.profile import ColumnProfile, TableProfile
from relforge.database.schema import Relationship, Schema
from relforge.database.sql import quote
from relforge.database.visibility import time_sources
from relforge.tasks.signs import find_signs

SUGGESTIONS = 8
MAX_CLASSES = 12
MIN_ROWS = 30
WINDOWS = ((3650, 365), (1095, 90), (240, 30), (56, 7), (8, 1))
"""Days of history, and the days ahead that so much history can train, validate and test."""


class Suggestion(NamedTuple):
    question: str
    query: str


def suggest_tasks(schema: Schema, profiles: Mapping[str, TableProfile]) -> list[Suggestion]:
    """Forecasts along each key from a dated table, and then columns of the best-linked tables. None has been tried."""
    links = [link for link in schema.relationships if {link.child, link.parent} <= profiles.keys()]
    # A parent whose children arrive together, as an order's lines do, is an event itself and has no future.
    events = {link.child for link in links if schema.tables[link.child].time}
    forecasts = [list(_forecasts(schema, profiles, link)) for link in links if link.parent not in events]
    tables = sorted(profiles, key=lambda table: -sum(link.parent == table for link in links))
    columns = [list(_columns(schema, profiles[table])) for table in tables]
    queries = [query for group in (forecasts, columns) for query in chain(*zip_longest(*group)) if query]
    return list(dict.fromkeys(queries))[:SUGGESTIONS]


def _forecasts(schema: Schema, profiles: Mapping[str, TableProfile], link: Relationship) -> Iterator[Suggestion]:
    clock = profiles[link.child].columns.get(schema.tables[link.child].time or "")
    if not (clock and isinstance(clock.low, datetime) and isinstance(clock.high, datetime)):
        return
    days = next((ahead for history, ahead in WINDOWS if (clock.high - clock.low).days >= history), None)
    if not days or profiles[link.parent].rows < MIN_ROWS or link.child == link.parent:
        return
    child = _name(link.child)
    several = sum((other.child, other.parent) == (link.child, link.parent) for other in schema.relationships) > 1
    via = f" VIA {child}.{_name(link.columns[0])}" * several
    scope = f"FOR EACH {_name(link.parent)} WHERE COUNT({child}.*{via}, -{3 * days}, 0, days) > 0"
    rows, ahead = (
        link.child + f" (by {link.columns[0]})" * several,
        f"in the next {days} days" if days > 1 else "tomorrow",
    )
    window = f"{via}, 0, {days}, days)"
    yield Suggestion(f"Which active {link.parent} will have no {rows} {ahead}?", f"COUNT({child}.*{window} = 0 {scope}")
    for column in [c.name for c in _plain_columns(schema, profiles[link.child]) if c.kind == "numerical"][:1]:
        question = f"What total {column} of {rows} will active {link.parent} have {ahead}?"
        yield Suggestion(question, f"SUM({child}.{_name(column)}{window} {scope}")
    yield Suggestion(f"How many {rows} will active {link.parent} have {ahead}?", f"COUNT({child}.*{window} {scope}")


def _columns(schema: Schema, table: TableProfile) -> Iterator[Suggestion]:
    is_dated = schema.tables[table.name].time or time_sources(schema, table.name)
    if schema.tables[table.name].primary_key and (is_dated or not find_signs(schema, table.name)):
        usable = [c for c in _plain_columns(schema, table) if c.present >= MIN_ROWS and c.distinct > 1]
        for column in sorted(usable, key=lambda column: column.distinct):
            if column.kind == "numerical" or (column.kind == "categorical" and column.distinct <= MAX_CLASSES):
                query = f"{_name(table.name)}.{_name(column.name)} FOR EACH {_name(table.name)}"
                yield Suggestion(f"What is the {column.name} of a row of {table.name}?", query)


def _plain_columns(schema: Schema, table: TableProfile) -> list[ColumnProfile]:
    spec = schema.tables[table.name]
    keys = {*spec.primary_key, *(column for key in spec.foreign_keys for column in key.columns)}
    return [column for column in table.columns.values() if column.name not in keys]


def _name(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_]\w*", name) else quote(name)
