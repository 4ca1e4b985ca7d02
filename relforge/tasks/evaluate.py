"""SQL that works out a target or a condition for given entities and cutoffs."""

from dataclasses import replace
from typing import Any

import duckdb
import pandas as pd

from relforge.database.engine import Engine
from relforge.database.sql import equal, literal, quote
from relforge.database.visibility import TIME, VISIBLE, Timeline
from relforge.errors import InputError
from relforge.tasks.examples import CUTOFF
from relforge.tasks.expressions import Aggregate, Column, Expression, Value, aggregates, describe
from relforge.tasks.names import column_name, find, table_name
from relforge.tasks.paths import Route, find_route
from relforge.tasks.query import parse
from relforge.tasks.signs import FIRST_SEEN, first_seen
from relforge.tasks.task import Task
from relforge.tasks.times import MONTHS, Span
from relforge.tasks.translate import KINDS, NUMBER, TEXT, TRUTH, Typed, translate

VALUE = "_rf_value"
AT = f"r.{CUTOFF}"
EXACT_NUMBER = "DECIMAL(38,9)"


class Scope:
    """Resolves the columns of one aggregate, or with a route of no joins, those of the entity."""

    def __init__(self, record: Timeline, route: Route, as_of: str | None = None) -> None:
        self.record, self.route, self.as_of = record, route, as_of
        self.used: set[tuple[str, str]] = set()

    @staticmethod
    def alias(position: int) -> str:
        return "entity" if position == 0 else "c" if position == 1 else f"c{position}"

    def cell(self, position: int, column: str) -> str:
        table, alias = self.route.tables[position], self.alias(position)
        self.used.add((table, column))
        return self.record.cell(table, column, alias, self.as_of) if self.as_of else f"{alias}.{quote(column)}"

    def join_condition(self, position: int) -> str:
        origin, step = self.route.joins[position - 1]
        pairs = zip(*step.keys, strict=True)
        return " AND ".join(f"{self.cell(position, a)} = {self.cell(origin, b)}" for a, b in pairs)

    def resolve(self, column: Column | Aggregate) -> Typed:
        assert isinstance(column, Column), "the parser refuses nested aggregates"
        route = self.route
        table = table_name(column.table, self.record.schema) if column.table else route.tables[route.subject]
        if table not in route.tables:
            raise InputError(
                f"{column} is not a column of {route.entity}. "
                f"Other tables are read inside an aggregate, as in COUNT({table}.* WHERE ..., -90, 0, days)."
            )
        types = self.record.columns(table)
        if column.quoted and not find(column.name, types):
            return Typed(literal(column.name), TEXT, Value(column.name))
        name = column_name(column.name, table, types)
        return Typed(self.cell(route.position(table), name), KINDS.get(types[name], "a list"))

    def argument(self, aggregate: Aggregate) -> str:
        if aggregate.value is None:
            return "*"
        if aggregate.function.startswith("COUNT"):
            value = translate(aggregate.value, self.resolve)
            # COUNT(x > 5) means the rows where it holds, not those where it is known.
            counts_truths = value.kind == TRUTH and not isinstance(aggregate.value, Column)
            counted = f"nullif({value.sql}, FALSE)" if counts_truths else value.sql
            return f"DISTINCT {value.sql}" if aggregate.function == "COUNT_DISTINCT" else counted
        return translate(aggregate.value, self.resolve, NUMBER).sql

    def filters(self, aggregate: Aggregate) -> list[str]:
        return [translate(aggregate.filter, self.resolve, TRUTH).sql] if aggregate.filter else []


def entity_scope(record: Timeline, as_of: str | None = None) -> Scope:
    return Scope(record, Route(record.visibility.entity, (), 0, 0), as_of)


def timed_route(record: Timeline, aggregate: Aggregate) -> Route:
    route = find_route(record.schema, record.visibility.entity, aggregate)
    if not record.visibility.timed:
        raise InputError("A window needs cutoffs, and this task has none. Remove the aggregate from its condition.")
    if not record.is_timed(table := route.tables[route.events]):
        raise InputError(f"{table} has no time, so its rows fall in no window. Set its `time` in schema.yaml.")
    return route


def in_periods(record: Timeline, aggregate: Aggregate) -> Aggregate:
    """The aggregate with a window that suits its table's dates: 30 days of monthly totals are one month."""
    route = timed_route(record, aggregate)
    table = route.tables[route.events]
    spec = record.schema.tables[table]
    grain = spec.period or ("day" if record.is_bare(table, spec.time or "") else None)
    if grain is None:
        return aggregate
    start, end = aggregate.start, aggregate.end
    if start and (end.longest - start.longest) < 0.9 * Span(1, grain).longest and end.amount > 0:
        raise InputError(
            f"{table}.{spec.time} names only the {grain} of each row, which cannot fill a shorter window. "
            f"Use whole {grain}s, or give the table a more exact `time` in schema.yaml."
        )
    if not Span(1, grain).months or end.unit in MONTHS:
        return aggregate
    return replace(aggregate, start=start and start.in_months(), end=end.in_months())


def entities_at(record: Timeline, cutoffs: list[Any]) -> str:
    """A SELECT of key and cutoff for every entity that exists at each cutoff."""
    entity, key = record.visibility.entity, record.entity_key
    source, exists = f"{record.view(entity)} AS entity", record.row_test(entity, "entity", AT)
    if record.visibility.signs:
        source += f" JOIN ({first_seen(record)}) AS seen ON {equal('seen', key, 'entity', key)}"
        exists += f" AND seen.{FIRST_SEEN} <= {AT}"
    return (
        f"SELECT {key_list(record, 'entity')}, {AT} FROM {source} "
        f"JOIN (VALUES {', '.join(f'({literal(cutoff)})' for cutoff in cutoffs)}) AS r({CUTOFF}) ON {exists}"
    )


def entities(record: Timeline) -> str:
    """A SELECT of every entity's key and, in a task with time, its own time as the cutoff."""
    source = f"{record.view(record.visibility.entity)} AS entity"
    if not record.visibility.timed:
        return f"SELECT {key_list(record, 'entity')} FROM {source}"
    return f"SELECT {key_list(record, 'entity')}, {TIME} AS {CUTOFF} FROM {source} WHERE {TIME} IS NOT NULL"


def passing(record: Timeline, rows: str, where: str | None, hidden: set[tuple[str, str]]) -> str:
    """The rows of the SELECT `rows` that meet `where`, judged from what each can see at its cutoff."""
    if not where:
        return rows
    sql, used = _evaluate(record, rows, parse(where), AT, TRUTH)
    for table, column in sorted(used):
        if (table, column) in hidden or column in record.schema.tables[table].ignore:
            raise InputError(
                f"`where` uses {table}.{column}, which this task may not see: it is the target, or under `hide`, or "
                "under `ignore` in the schema. Use another column, or take it off that list if it never changes."
            )
    return f"SELECT * EXCLUDE ({VALUE}) FROM ({sql}) WHERE {VALUE}"


def outcomes(record: Timeline, rows: str, target: Expression) -> str:
    """The rows of the SELECT `rows`, with what `target` turned out to be as the column VALUE."""
    return _evaluate(record, rows, target, None, None)[0]


def key_list(record: Timeline, alias: str) -> str:
    return ", ".join(f"{alias}.{quote(column)}" for column in record.entity_key)


def fetch(engine: Engine, sql: str, task: Task | None = None) -> pd.DataFrame:
    """Run SQL that was made from the user's query. Messages name the columns of `task`."""
    try:
        return engine.frame(sql)
    except duckdb.DataError as error:
        if task and EXACT_NUMBER in str(error) and (summed := _summed(task)):
            raise InputError(
                f"{' or '.join(summed)} holds a number too large to add up (over 1e28). Correct that value, or leave "
                f"it out inside the aggregate with WHERE ABS({summed[0]}) < 1e15."
            ) from None
        raise InputError(f"The task's query failed: {str(error).splitlines()[0]} Check its arithmetic.") from None


def _summed(task: Task) -> list[str]:
    found = [aggregate for text in (task.predict, task.where) if text for aggregate in aggregates(parse(text))]
    return sorted({describe(total.value) for total in found if total.value and total.function in ("SUM", "AVG")})


def _evaluate(
    record: Timeline, rows: str, expression: Expression, as_of: str | None, kind: str | None
) -> tuple[str, set[tuple[str, str]]]:
    key = record.entity_key
    source = f"r JOIN {record.view(record.visibility.entity)} AS entity ON {equal('r', key, 'entity', key)}"
    outer, joins, values = entity_scope(record, as_of), "", {}
    for number, aggregate in enumerate(aggregates(expression)):
        scope, alias = Scope(record, timed_route(record, aggregate), as_of), f"a{number}"
        totals = _totals(scope, in_periods(record, aggregate), source)
        joins += f" LEFT JOIN ({totals}) AS {alias} ON {equal('r', [*key, CUTOFF], alias, [*key, CUTOFF])}"
        zero = aggregate.function in ("COUNT", "COUNT_DISTINCT", "SUM")
        values[aggregate] = Typed(f"coalesce({alias}.{VALUE}, 0)" if zero else f"{alias}.{VALUE}", NUMBER)
        outer.used |= scope.used
    value = translate(
        expression, lambda leaf: values[leaf] if isinstance(leaf, Aggregate) else outer.resolve(leaf), kind
    )
    return f"WITH r AS MATERIALIZED ({rows}) SELECT r.*, {value.sql} AS {VALUE} FROM {source}{joins}", outer.used


def _totals(scope: Scope, aggregate: Aggregate, source: str) -> str:
    record, route = scope.record, scope.route
    for position, table in enumerate(route.tables[1:], 1):
        alias = scope.alias(position)
        visible = record.row_test(table, alias, scope.as_of, "entity") if scope.as_of else "TRUE"
        # A row still counts when a parent that the filter looks up is missing.
        join = "JOIN" if position <= route.subject else "LEFT JOIN"
        source += f" {join} {record.view(table)} AS {alias} ON {scope.join_condition(position)} AND {visible}"
    time = record.window_time(route.tables[route.events], scope.alias(route.events))
    tests = [f"{time} <= {aggregate.end.after(AT)}", *scope.filters(aggregate)]
    if record.visibility.own_time and route.descends and aggregate.start and not aggregate.start.amount:
        # A review with a bare date on its order's day reads as earlier than the order. It counts, as it was not seen.
        tests += [f"{time} >= date_trunc('day', {AT})", f"{scope.alias(route.events)}.{VISIBLE} > {AT}"]
    elif aggregate.start:
        tests.append(f"{time} > {aggregate.start.after(AT)}")
    argument = scope.argument(aggregate)
    # Decimals add up the same in any order, and a charge with its refund comes to exactly 0.
    total = f"sum(CAST({argument} AS {EXACT_NUMBER}))::DOUBLE"
    exact = {"SUM": total, "AVG": f"{total} / nullif(count({argument}), 0)"}
    value = exact.get(aggregate.function) or f"{aggregate.function.removesuffix('_DISTINCT')}({argument})"
    group = f"{key_list(record, 'r')}, {AT}"
    return f"SELECT {group}, {value} AS {VALUE} FROM {source} WHERE {' AND '.join(tests)} GROUP BY {group}"
