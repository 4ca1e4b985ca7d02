"""Follows identifiers through an expression, and refuses any use that would let a model learn from them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from relforge.errors import QueryRefused
from relforge.features.guard.identifiers import Origin
from relforge.features.guard.scope import NULL, Columns, Scope, Value

_TRANSPARENT = (exp.Paren, exp.Alias, exp.Any, exp.All, exp.IgnoreNulls, exp.RespectNulls, exp.Filter)
_PICKERS = (exp.First, exp.Last, exp.AnyValue, exp.FirstValue, exp.LastValue, exp.NthValue, exp.Mode)
_EQUALITIES = (exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ)


def refuse_identifier(value: Value, use: str) -> None:
    if value.identifier and value.origin:
        raise QueryRefused(
            f"{'.'.join(value.origin)} identifies a row, so it cannot be {use}. An identifier can be joined on, "
            "grouped by, counted, tested for NULL, compared with another by = or <>, or used as a later sort key."
        )


def mixed(values: Sequence[Value]) -> Value:
    """A value that is one of `values`, depending on the row."""
    present = [value for value in values if value is not NULL] or [NULL]
    strictest = max(present, key=lambda value: value.identifier)
    if all(value.origin for value in present):
        return replace(strictest, varies=True)
    refuse_identifier(strictest, "mixed with literals or computed values")
    return Value(varies=any(value.varies for value in present))


class ExpressionTracer(ABC):
    def __init__(self) -> None:
        self.listed: set[Origin] = set()
        """The columns that were matched against literals or computed values."""

    @abstractmethod
    def query(self, node: exp.Expr, outer: Scope) -> Columns: ...

    def value(self, node: exp.Expr, scope: Scope) -> Value:
        match node:
            case exp.Column() if not node.is_star:
                return scope.resolve(node)
            case exp.Null():
                return NULL
            case exp.Query():
                return mixed(self.row(node, scope))
            case exp.Identifier():  # A lambda's parameter.
                return Value(varies=True)
            case exp.Count() | exp.ApproxDistinct() | exp.Exists() | exp.Is(expression=exp.Null()):
                self.free(list(node.iter_expressions()), scope)
                return Value(varies=True)
            case exp.Column() | exp.Star():
                raise QueryRefused("* can stand only in a select list or in count(*).")
            case exp.In():
                options = [child for child in node.iter_expressions() if child is not node.this]
                return self._compare(node.this, options, scope)
            case _ if isinstance(node, _EQUALITIES):
                return self._compare(node.this, [node.expression], scope)
            case exp.Order():
                self.sort(node.expressions, scope)
                return self.value(node.this, scope) if node.this else Value(varies=True)
            case exp.Window():
                self.free(node.args.get("partition_by") or [], scope)
                return self._choice(node, [node.this], scope, skip="partition_by")
            case exp.ArgMax() | exp.ArgMin() if node.expression:
                key = node.expression.unnest()
                self.sort(key.expressions if isinstance(key, exp.Tuple) else [key], scope)
                return self._choice(node, [node.this], scope, skip="expression")
            case exp.Lag() | exp.Lead():
                return self._choice(node, [node.this, node.args.get("default")], scope)
            case exp.Coalesce():
                return self._choice(node, [node.this, *node.expressions], scope)
            case exp.Case():
                return self._choice(node, [*node.args["ifs"], node.args.get("default")], scope)
            case exp.If():
                return self._choice(node, [node.args.get("true"), node.args.get("false")], scope)
            case _ if isinstance(node, _TRANSPARENT + _PICKERS):
                return self._choice(node, [node.this], scope)
            case exp.Comprehension():
                variables = [node.expression, node.args.get("position")]
                scope = Scope(scope, outputs=[(name.name, Value(varies=True)) for name in variables if name])
        varies = self._computed(list(node.iter_expressions()), scope)
        return Value(varies=varies or isinstance(node, exp.AggFunc | exp.RowNumber))

    def row(self, node: exp.Expr, scope: Scope) -> list[Value]:
        """The values of a tuple or a subquery, or else the one value."""
        if isinstance(node, exp.Query):
            return [value for _, value in self.query(node, scope)]
        parts = node.expressions if isinstance(node, exp.Tuple) else [node]
        return [self.value(part, scope) for part in parts]

    def free(self, nodes: Sequence[exp.Expr], scope: Scope) -> None:
        """Check expressions in a place where an identifier is welcome."""
        for node in nodes:
            if isinstance(node, exp.Distinct | exp.Tuple | exp.Paren | exp.Rollup | exp.Cube | exp.GroupingSets):
                self.free(list(node.iter_expressions()), scope)
            elif isinstance(node, exp.Query):
                self.query(node, scope)
            elif not isinstance(node, exp.Star):
                self.value(node, scope)

    def sort(self, keys: Sequence[exp.Expr], scope: Scope) -> None:
        self.check_sort([self.value(key.this if isinstance(key, exp.Ordered) else key, scope) for key in keys])

    def check_sort(self, keys: Sequence[Value]) -> None:
        """A key that is the same in every row sorts nothing, so the next one counts as the first."""
        if first := next((key for key in keys if key.varies), None):
            refuse_identifier(first, "the first sort key (sort by a time or a measure first)")

    def match(self, left: Value, right: Value) -> None:
        for one, other in ((left, right), (right, left)):
            if one.origin and not other.origin:
                refuse_identifier(one, "compared with literals or computed values")
                self.listed.add(one.origin)

    def _compare(self, subject: exp.Expr, options: Sequence[exp.Expr], scope: Scope) -> Value:
        left = self.row(subject, scope)
        varies = any(value.varies for value in left)
        for option in options:
            right = self.row(option, scope)
            varies |= any(value.varies for value in right)
            if len(left) != len(right):
                raise QueryRefused("The two sides of a comparison must have the same number of columns.")
            for one, other in zip(left, right, strict=True):
                self.match(one, other)
        return Value(varies=varies)

    def _choice(self, node: exp.Expr, results: Sequence[exp.Expr | None], scope: Scope, skip: str = "") -> Value:
        """An expression that passes on one of `results` unchanged; its other parts only decide which."""
        chosen = {id(result): self.value(result, scope) for result in results if result}
        deciding = [child for child in node.iter_expressions() if id(child) not in chosen and child.arg_key != skip]
        varies = self._computed(deciding, scope) or isinstance(node, exp.AggFunc | exp.Window)
        value = next(iter(chosen.values())) if len(chosen) == 1 else mixed(list(chosen.values()))
        return replace(value, varies=True) if varies and value is not NULL else value

    def _computed(self, nodes: Sequence[exp.Expr], scope: Scope) -> bool:
        values = [self.value(node, scope) for node in nodes]
        for value in values:
            refuse_identifier(value, "computed on")
        return any(value.varies for value in values)
