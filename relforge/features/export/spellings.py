"""Reduce DuckDB's many spellings to the few that have a rule, before a query is typed."""

from sqlglot import exp

from relforge.features.export.expressions import Inexpressible

_PASSES_INFINITY_ON = (exp.Paren, exp.Alias, exp.Add, exp.Sub, exp.Mul, exp.Neg, exp.Abs, exp.Round)


def respell(query: exp.Expr) -> None:
    for node in reversed(list(query.dfs())):
        if (plain := _plain(node)) is not node:
            node.replace(plain)


def _plain(node: exp.Expr) -> exp.Expr:
    match node:
        case exp.Filter():
            return _unfiltered(node.this.copy(), node.expression.this)
        case exp.CountIf():
            return exp.Sum(this=exp.cast(node.this, "int"))
        case exp.Anonymous(expressions=[text, pattern]) if node.name.lower() == "regexp_split_to_array":
            return exp.RegexpSplit(this=text, expression=pattern)
        case exp.Anonymous(expressions=[part, moment]) if node.name.lower() in ("date_part", "datepart"):
            return exp.Extract(this=part, expression=moment)
        case exp.DayOfMonth():
            return exp.Day(this=node.this)
        case exp.TimestampTrunc() if node.text("unit").lower() == "day":
            return exp.cast(exp.cast(node.this, "DATE"), "TIMESTAMP", dialect="duckdb")
        case exp.Left():
            return exp.Substring(this=node.this, start=exp.Literal.number(1), length=node.expression)
        case exp.Log():
            base, value = (node.this, node.expression) if node.expression else (exp.Literal.number(10), node.this)
            return exp.Div(this=exp.Ln(this=value), expression=exp.Ln(this=base))
    return node


def _unfiltered(call: exp.Expr, condition: exp.Expr) -> exp.Expr:
    """MariaDB has no FILTER, and every aggregate that has a rule skips NULLs."""
    value = call.this.expressions[0] if isinstance(call.this, exp.Distinct) else call.this
    kept = exp.Literal.number(1) if value is None or value.is_star else value.copy()
    case = exp.Case(ifs=[exp.If(this=condition, true=kept)])
    call.set("this", case) if value is None else value.replace(case)
    return call


def check_divisions(query: exp.Query) -> None:
    """DuckDB divides by zero to infinity and the others to NULL. Only as an output are the two the same."""
    for division in query.find_all(exp.Div):
        node: exp.Expr = division
        while isinstance(above := node.parent, _PASSES_INFINITY_ON) or (
            isinstance(above, exp.Div) and above.this is node
        ):
            node = above
        if not (node.parent is query and node.arg_key == "expressions") and not _is_guarded(division):
            raise Inexpressible("it goes on to use a quotient whose divisor may be 0; divide by nullif(..., 0)")


def _is_guarded(division: exp.Div) -> bool:
    """Whether the divisor is a constant, or the query takes one of the usual steps to keep it from 0."""
    divisor = division.right.unnest()
    if isinstance(divisor, exp.Nullif):
        return bool(divisor.expression.is_number and not divisor.expression.to_py())
    terms = list(divisor.iter_expressions()) if isinstance(divisor, exp.Add | exp.Greatest) else [divisor]
    branch = division.find_ancestor(exp.If)
    tested = branch is not None and divisor in branch.this.walk() and not any(n is division for n in branch.this.walk())
    return tested or any(term.is_number and term.to_py() for term in terms)
