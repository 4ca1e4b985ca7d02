"""The FROM clause of a query that may have a Shape: its tables, and which of them each column belongs to."""

from typing import TypeVar

from sqlglot import exp

from relforge.database.sql import quote
from relforge.database.visibility import Timeline
from relforge.features.feature import ENTITY, LABELS
from relforge.features.rewrite import LABEL_TABLE, base_tables, entity_columns, find_table, parse, render

DERIVED = "_rf_derived"
Node = TypeVar("Node", bound=exp.Expr)


class Unrecognised(Exception):
    """The query does not have a Shape."""


def only_clauses(node: Node, *allowed: str) -> Node:
    if isinstance(node, exp.Query) and not isinstance(node, exp.Select | exp.Subquery):
        raise Unrecognised
    if any(value for key, value in node.args.items() if key not in allowed):
        raise Unrecognised
    return node


def conjuncts(condition: exp.Expr) -> list[exp.Expr]:
    while isinstance(condition, exp.Paren):
        condition = condition.this
    if isinstance(condition, exp.And):
        return conjuncts(condition.this) + conjuncts(condition.expression)
    return [condition]


def flatten_latest(
    select: exp.Select, outputs: dict[str, exp.Expr], timeline: Timeline
) -> tuple[exp.Select, dict[str, exp.Expr]]:
    """See through `SELECT ... FROM (SELECT ... ORDER BY ... LIMIT k)`: the inner query, and outputs in its terms."""
    inner = select.args["from_"].this if select.args.get("from_") else None
    if not (isinstance(inner, exp.Subquery) and inner.this.args.get("limit")):
        return select, outputs
    only_clauses(select, "expressions", "from_")
    latest = only_clauses(
        only_clauses(inner, "this", "alias").this, "expressions", "from_", "joins", "where", "order", "limit"
    )
    if inner.alias_column_names or any(e.find(exp.AggFunc, exp.Window, exp.Anonymous) for e in latest.expressions):
        raise Unrecognised
    offered: dict[str, exp.Expr] = {}
    for item in latest.expressions:
        if isinstance(item, exp.Star) and not latest.args.get("joins") and not any(item.args.values()):
            table = find_table(timeline, latest.args["from_"].this.name)
            offered |= {name.lower(): exp.column(name) for name in timeline.columns(table)} if table else {}
        elif item.is_star or item.output_name.lower() in offered:
            raise Unrecognised
        else:
            offered[item.output_name.lower()] = item.unalias()
    renamed = {name for name, value in offered.items() if value.name.lower() != name}
    order = latest.args.get("order")
    if not order or any(not c.table and c.name.lower() in renamed for c in order.find_all(exp.Column)):
        raise Unrecognised

    def substitute(node: exp.Expr) -> exp.Expr:
        if isinstance(node, exp.Query):
            raise Unrecognised
        if not isinstance(node, exp.Column) or node.table.lower() == ENTITY:
            return node
        if node.name.lower() not in offered or node.table.lower() not in ("", inner.alias.lower()):
            raise Unrecognised
        value = offered[node.name.lower()].copy()
        return value if isinstance(value, exp.Column) else exp.Paren(this=value)

    return latest, {name: output.transform(substitute, copy=False) for name, output in outputs.items()}


class Scope:
    """Joins of stored tables and unnested lists, or one subquery that does not depend on the entity."""

    def __init__(self, select: exp.Select, timeline: Timeline) -> None:
        self.timeline = timeline
        self.predicates: list[exp.Expr] = [select.args["where"].this] if select.args.get("where") else []
        self.timed: dict[str, str] = {}
        self.labels: list[str] = []
        self.per_moment: exp.Query | None = None
        self._aliases: dict[str, str] = {}
        self._tables: dict[str, str] = {}
        self._columns: dict[str, dict[str, str]] = {}
        self._late: dict[tuple[str, str], str] = {}
        self._parts: list[str] = []
        first = select.args["from_"].this if select.args.get("from_") else None
        if select.args.get("with_") or isinstance(first, exp.Subquery):
            self._add_derived(select, first)
        elif first:
            self._add(first)
            for join in select.args.get("joins") or []:
                self._join(only_clauses(join, "this", "on", "kind", "side"))

    @property
    def tables_sql(self) -> str:
        return " ".join(self._parts)

    @property
    def column_names(self) -> set[str]:
        return {name for columns in self._columns.values() for name in columns}

    @property
    def primary_keys(self) -> list[str]:
        return [
            f"{alias}.{quote(column)}"
            for alias, table in self._tables.items()
            for column in self.timeline.schema.tables[table].primary_key
            if column in self.timeline.columns(table)
        ]

    def resolve(self, root: exp.Expr) -> None:
        """Give every column its table's alias and its stored spelling."""
        for column in list(root.find_all(exp.Column)):
            name, table = column.name.lower(), column.table.lower()
            if column.is_star or column.args.get("db"):
                raise Unrecognised
            if table == ENTITY:
                column.set("table", exp.to_identifier(ENTITY))
                continue
            owners = [self._aliases.get(table)] if table else list(self._columns)
            owners = [owner for owner in owners if owner and (self.per_moment or name in self._columns[owner])]
            if len(owners) != 1 or not (owner := owners[0]):
                raise Unrecognised
            column.set("table", exp.to_identifier(owner))
            column.set("this", exp.to_identifier(self._columns[owner].get(name, column.name), quoted=True))

    def is_independent(self, subquery: exp.Expr, ambiguous: set[str]) -> bool:
        """Whether a subquery means the same when run alone. If it needs this scope, it then fails to bind."""
        flat = len(list(subquery.find_all(exp.Select))) == 1
        tables = [find_table(self.timeline, table.name) for table in base_tables(subquery)] if flat else []
        own = {name.lower() for table in tables if table for name in self.timeline.columns(table)}
        return not any(not c.table and c.name.lower() in ambiguous - own for c in subquery.find_all(exp.Column))

    def known_from(self, column: exp.Column) -> str | None:
        """The SQL for when a resolved column becomes known, if that can be after its event is visible."""
        return self._late.get((column.table, column.name))

    def require_known(self, columns: list[exp.Column]) -> list[str]:
        """Count an event only once these columns are known. Returns the clocks that its visibility now waits for."""
        clocks = [clock for column in columns if (clock := self.known_from(column))]
        self._late = {column: clock for column, clock in self._late.items() if clock not in clocks}
        return clocks

    def is_time(self, node: exp.Expr) -> bool:
        table = self._tables.get(node.table) if isinstance(node, exp.Column) else None
        return bool(table and self.timeline.columns(table).get(node.name) == "TIMESTAMP")

    def row_test(self, alias: str) -> exp.Expr:
        return parse(f"SELECT {self.timeline.row_test(self._tables[alias], alias, '$as_of', ENTITY)}").selects[0]

    def _join(self, join: exp.Join) -> None:
        alias, on = self._add(join.this), join.args.get("on")
        if not join.side and join.kind in ("", "INNER", "CROSS"):
            self._parts[-1] = f"CROSS JOIN {self._parts[-1]}"
            self.predicates += [on] if on else []
        elif join.side == "LEFT" and join.kind in ("", "OUTER") and on and alias in self._tables.keys() - self.timed:
            # The table's rows are always there, so an event has the same matches at every cutoff.
            self._parts[-1] = f"LEFT JOIN {self._parts[-1]} ON {render(self._unchanging(on))}"
        else:
            raise Unrecognised

    def _unchanging(self, node: Node) -> Node:
        """Resolve an expression that must not depend on the task row, nor on values that become known late."""
        self.resolve(node)
        leaves = node.find_all(exp.Column, exp.Placeholder, exp.Query)
        if any(not isinstance(n, exp.Column) or n.table == ENTITY or self.known_from(n) for n in leaves):
            raise Unrecognised
        return node

    def _add(self, item: exp.Expr) -> str:
        alias = f"t{len(self._parts)}"
        if isinstance(item, exp.Unnest) and len(item.expressions) == len(item.alias_column_names) == 1:
            self._unchanging(only_clauses(item, "expressions", "alias"))
            names = item.alias_column_names
            self._parts.append(f"unnest({render(item.expressions[0])}) AS {alias}({quote(names[0])})")
        elif not isinstance(item, exp.Table) or only_clauses(item, "this", "alias").alias_column_names:
            raise Unrecognised
        elif table := find_table(self.timeline, item.name):
            names = list(self.timeline.columns(table))
            self._parts.append(f"{self.timeline.view(table)} AS {alias}")
            self._tables[alias] = table
            self._late |= {(alias, column): f"{alias}.{clock}" for column, clock in self.timeline.late(table).items()}
            self.timed |= {alias: table} if self.timeline.is_timed(table) else {}
        elif item.name == LABELS:
            names = [*self.timeline.entity_key, "label"]
            self._parts.append(f"{LABEL_TABLE} AS {alias}")
            self.labels.append(alias)
        else:
            raise Unrecognised
        self._name(item, alias, names)
        return alias

    def _add_derived(self, select: exp.Select, item: exp.Expr | None) -> None:
        if item is None or select.args.get("joins"):
            raise Unrecognised
        derived = exp.select("*").from_(item.copy())
        derived.set("with_", select.args["with_"].copy() if select.args.get("with_") else None)
        tables = [find_table(self.timeline, table.name) for table in base_tables(derived)]
        if entity_columns(derived) or any(not table or self.timeline.has_own_rows(table) for table in tables):
            raise Unrecognised
        self.per_moment = derived
        self._parts.append(render(derived.copy()))
        self._name(item, DERIVED, [])

    def _name(self, item: exp.Expr, alias: str, columns: list[str]) -> None:
        written = item.alias_or_name.lower()
        if written == ENTITY or written in self._aliases:
            raise Unrecognised
        self._aliases[written] = alias
        self._columns[alias] = {name.lower(): name for name in columns}
