"""Resolves every table and column of a query, through aliases, CTEs, subqueries and set operations."""

from collections import Counter
from dataclasses import replace
from itertools import dropwhile, zip_longest

from sqlglot import exp

from relforge.database.visibility import Timeline
from relforge.errors import QueryRefused, suggest
from relforge.features.feature import ENTITY, LABELS
from relforge.features.guard.expressions import ExpressionTracer, mixed, refuse_identifier
from relforge.features.guard.identifiers import Origin
from relforge.features.guard.scope import NULL, Columns, Scope, Value, named
from relforge.features.guard.syntax import excerpt

MAX_COLUMNS = 5_000


class Tracer(ExpressionTracer):
    """Checks one query."""

    def __init__(self, timeline: Timeline, identifiers: set[Origin]) -> None:
        super().__init__()
        self._timeline = timeline
        self._identifiers = identifiers
        self._tables = {name.lower(): name for name in timeline.tables}

    def exploration(self, query: exp.Expr) -> None:
        self.query(query, Scope())

    def feature(self, query: exp.Expr) -> None:
        entity, key = self._timeline.visibility.entity, self._timeline.entity_key
        own = [(name, replace(value, varies=False)) for name, value in self._stored(entity)]
        columns = self.query(query, Scope(sources={ENTITY: own}))
        uses = Counter(name.lower() for name, _ in columns)
        for position, (name, value) in enumerate(columns, 1):
            refuse_identifier(value, "an output column")
            if not name:
                raise QueryRefused(f"Output column {position} has no name. Give it one with AS.")
            if uses[name.lower()] > 1:
                raise QueryRefused(f"Two output columns are called {name!r}. Give each its own name.")
        if key and {(entity, column) for column in key} <= self.listed:
            raise QueryRefused(f"The query lists keys of {entity} ({', '.join(key)}). Describe rows by their data.")

    def query(self, node: exp.Expr, outer: Scope) -> Columns:
        scope = Scope(outer)
        for cte in node.args["with_"].expressions if node.args.get("with_") else []:
            name = cte.alias.lower()
            if name in (*self._tables, ENTITY, LABELS) or any(name in other.ctes for other in scope.chain()):
                raise QueryRefused(f"The name {cte.alias!r} is taken. Give the CTE another.")
            scope.ctes[name] = _renamed(self.query(cte.this, scope), cte)
        match node:
            case exp.Select():
                self._select(node, scope)
            case exp.SetOperation():
                scope.outputs = self._combine(node, scope)
            case exp.Subquery():
                scope.outputs = self.query(node.this, scope)
            case exp.Values():
                rows = [self.row(row, scope) for row in node.expressions]
                scope.outputs = [(f"col{i}", mixed(cells)) for i, cells in enumerate(zip(*rows, strict=False))]
            case _:
                raise QueryRefused(f"Expected a SELECT in place of {excerpt(node)}.")
        if not 0 < len(scope.outputs) <= MAX_COLUMNS:
            raise QueryRefused(f"A SELECT must have between 1 and {MAX_COLUMNS:,} columns.")
        self._clauses(node, scope)
        return scope.outputs

    def _select(self, node: exp.Select, scope: Scope) -> None:
        if source := node.args.get("from_"):
            scope.star = list(self._add_source(source.this, scope))
        for join in node.args.get("joins") or []:
            self._join(join, scope)
        for item in node.expressions:
            if isinstance(item, exp.Star | exp.Column) and item.is_star:
                star = item.this if isinstance(item, exp.Column) else item
                # With a table, EXCLUDE drops one of several columns of that name; keeping them all is the safe side.
                excluded = {c.name.lower() for c in star.args.get("except_") or [] if not c.text("table")}
                columns = scope.source(item.table) if isinstance(item, exp.Column) else scope.star
                scope.outputs += [(name, value) for name, value in columns if name.lower() not in excluded]
            else:
                name = item.output_name if isinstance(item, exp.Alias | exp.Column) else ""
                scope.outputs.append((name, self.value(item, scope)))

    def _join(self, join: exp.Join, scope: Scope) -> None:
        columns = self._add_source(join.this, scope)
        for shared in join.args.get("using") or []:
            left, right = named(scope.star, shared.name), named(columns, shared.name)
            if not (left and right):
                raise QueryRefused(f"USING ({shared.name}) needs that column on both sides of the join.")
            self.match(left[0], right[0])
            merged, key = mixed(left + right), shared.name.lower()
            scope.star = [(name, merged if name.lower() == key else value) for name, value in scope.star]
            columns = [(name, value) for name, value in columns if name.lower() != key]
        before = scope.star
        scope.star = before + columns
        if condition := join.args.get("on"):
            refuse_identifier(self.value(condition, scope), "a condition")
        if join.kind in ("SEMI", "ANTI"):
            scope.star = before

    def _add_source(self, node: exp.Expr, scope: Scope) -> Columns:
        inner = node.this if isinstance(node, exp.Lateral) else node
        alias = (node.alias or inner.alias or (inner.name if isinstance(inner, exp.Table) else "")).lower()
        if isinstance(inner, exp.Table):
            columns = self._table(inner.name, scope)
        elif isinstance(inner, exp.Unnest):
            for item in inner.expressions:
                refuse_identifier(self.value(item, scope), "computed on")
            position = inner.args.get("offset")
            names = ["unnest", position.name if isinstance(position, exp.Expr) else "ordinality"]
            columns = [(name, Value(varies=True)) for name in names[: 2 if position else 1]]
        else:
            columns = self.query(inner, scope)
        if alias == ENTITY or alias in scope.sources:
            raise QueryRefused(f"The name {alias!r} is taken. Give the table another alias.")
        columns = _renamed(columns, node if node.alias else inner)
        if alias:
            scope.sources[alias] = columns
        return columns

    def _table(self, name: str, scope: Scope) -> Columns:
        ctes = {cte: columns for other in scope.chain() for cte, columns in other.ctes.items()}
        if name.lower() in ctes:
            return ctes[name.lower()]
        if name.lower() in self._tables:
            return self._stored(self._tables[name.lower()])
        if name.lower() == ENTITY:
            raise QueryRefused(f"{ENTITY} is not a table. A feature names its row as {ENTITY}.<column>, with no FROM.")
        raise QueryRefused(
            f"There is no table {name!r}; labels, task rows and files cannot be read. "
            + suggest(name, [*self._timeline.tables, *ctes])
        )

    def _stored(self, table: str) -> Columns:
        names = self._timeline.columns(table) if table in self._timeline.tables else {}
        return [(name, Value((table, name), (table, name) in self._identifiers, varies=True)) for name in names]

    def _combine(self, node: exp.SetOperation, scope: Scope) -> Columns:
        left, right = self.query(node.this, scope), self.query(node.expression, scope)
        if node.args.get("by_name"):
            names = [name for name, _ in left] + [name for name, _ in right if not named(left, name)]
            return [(name, mixed(named(left + right, name) or [NULL])) for name in names]
        if len(left) != len(right):
            raise QueryRefused(f"Both sides of {node.key.upper()} must have the same number of columns.")
        return [(name, mixed([one, other])) for (name, one), (_, other) in zip(left, right, strict=True)]

    def _clauses(self, node: exp.Expr, scope: Scope) -> None:
        distinct = node.args.get("distinct")
        for clause in node.iter_expressions():
            if clause.arg_key in ("group", "distinct"):
                self.free(list(clause.iter_expressions()), scope)
            elif clause.arg_key in ("where", "having", "qualify", "windows", "limit", "offset"):
                self.value(clause, scope)
            elif clause.arg_key == "order":
                on = distinct.args.get("on") if isinstance(distinct, exp.Distinct) else None
                groups = list(on.iter_expressions()) if on else []
                keys = dropwhile(groups.__contains__, (key.this for key in clause.expressions))
                self.check_sort([value for key in keys for value in self._sort_key(key, scope)])

    def _sort_key(self, key: exp.Expr, scope: Scope) -> list[Value]:
        """A query's own ORDER BY can also name its outputs: all of them, by position or by name."""
        outputs = [value for _, value in scope.outputs]
        key = key.unnest() if isinstance(key, exp.Paren) else key
        if isinstance(key, exp.Var | exp.Star):
            return outputs
        if isinstance(key, exp.Literal) and key.name.isdecimal() and len(key.name) < 9:
            return outputs[int(key.name) - 1 : int(key.name)]
        by_name = named(scope.outputs, key.name) if isinstance(key, exp.Column) and not key.table else []
        return by_name or [self.value(key, scope)]


def _renamed(columns: Columns, node: exp.Expr) -> Columns:
    """Apply the column list of an alias such as `t(a, b)`."""
    names = node.alias_column_names[: len(columns)]
    return [(new or name, value) for (name, value), new in zip_longest(columns, names)]
