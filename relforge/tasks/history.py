"""A forecast's own aggregates over past windows, as feature SQL. They are usually its strongest predictors."""

import re

from relforge.database.sql import quote
from relforge.database.visibility import Timeline
from relforge.tasks.evaluate import Scope, in_periods, timed_route
from relforge.tasks.expressions import Aggregate, Expression, aggregates, columns, describe_measure, describe_window
from relforge.tasks.times import MAX_YEARS, Span

WINDOWS = ((-1, 0), (-2, -1), (-3, -2), (-6, 0))
"""In lengths of the forecast's own window."""


def history(record: Timeline, target: Expression, hidden: set[tuple[str, str]]) -> tuple[tuple[str, str], ...]:
    """(description, SQL) pairs, leaving out any that would read a hidden or ignored column."""
    absent = hidden | {(name, column) for name, table in record.schema.tables.items() for column in table.ignore}
    pairs: dict[str, str] = {}
    names: set[str] = set()
    for aggregate in (in_periods(record, asked) for asked in aggregates(target)):
        length = Span(aggregate.end.amount - (aggregate.start.amount if aggregate.start else 0), aggregate.end.unit)
        if not 0 < length.longest.days * 6 + bool(length.longest.seconds) < MAX_YEARS * 365:
            continue
        if record.visibility.own_time and timed_route(record, aggregate).descends:
            continue  # at its own time, a row has no children yet
        for first, last in WINDOWS:
            start, end = length * first, length * last
            description = f"{describe_measure(aggregate)} {describe_window(start, end)}"
            scope = Scope(record, timed_route(record, aggregate))
            sql = _select(scope, aggregate, start, end, name := _name(aggregate, start, end, names))
            if not scope.used & absent and description not in pairs:
                pairs[description] = sql
                names.add(name)
    return tuple(pairs.items())


def _select(scope: Scope, aggregate: Aggregate, start: Span, end: Span, name: str) -> str:
    route = scope.route
    source = f"{quote(route.tables[1])} AS {scope.alias(1)}"
    tests = [scope.join_condition(1), *scope.filters(aggregate)]
    for position, table in enumerate(route.tables[2:], 2):
        join = "JOIN" if position <= route.subject else "LEFT JOIN"
        source += f" {join} {quote(table)} AS {scope.alias(position)} ON {scope.join_condition(position)}"
    time = scope.cell(route.events, str(scope.record.clock(route.tables[route.events])))
    # A period counts at its end, and is dated by its start.
    grain = scope.record.schema.tables[route.tables[route.events]].period
    as_of = Span(-1, grain).after("$as_of") if grain else "$as_of"
    tests.append(f"{time} > {start.after(as_of)}")
    tests += [f"{time} <= {end.after(as_of)}"] if end.amount else []
    value = f"{aggregate.function.removesuffix('_DISTINCT').lower()}({scope.argument(aggregate)})"
    return f"SELECT {value} AS {quote(name)} FROM {source} WHERE {' AND '.join(tests)}"


def _name(aggregate: Aggregate, start: Span, end: Span, taken: set[str]) -> str:
    subject = [column.name for column in columns(aggregate.value)] or aggregate.tables
    filtered = ["by", *(column.name for column in columns(aggregate.filter))] if aggregate.filter else []
    window = f"{-start.amount:g} to {end} ago" if end.amount else f"last {start}"
    words = " ".join([aggregate.function, *subject, *aggregate.via, *dict.fromkeys(filtered)])[:60]
    stem = name = "_".join(re.findall(r"[^\W_]+", f"{words} {window}".lower()))
    number = 1
    while name in taken:
        number += 1
        name = f"{stem}_{number}"
    return name
