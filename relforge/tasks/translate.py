"""An expression as SQL, with its types checked so that a mistake is named in the user's own terms."""

from collections.abc import Callable
from dataclasses import dataclass

from relforge.database.sql import literal
from relforge.errors import InputError
from relforge.tasks.expressions import (
    ARITHMETIC,
    COMPARISONS,
    TEXT_TESTS,
    Aggregate,
    Column,
    Expression,
    Operation,
    Value,
    describe,
)
from relforge.tasks.times import parse_moment

NUMBER, TEXT, TRUTH, MOMENT = "a number", "text", "true or false", "a time"
KINDS = {"BIGINT": NUMBER, "DOUBLE": NUMBER, "VARCHAR": TEXT, "BOOLEAN": TRUTH, "TIMESTAMP": MOMENT}


@dataclass(frozen=True)
class Typed:
    sql: str
    kind: str
    constant: Value | None = None


Resolver = Callable[[Column | Aggregate], Typed]


def translate(expression: Expression, resolve: Resolver, kind: str | None = None) -> Typed:
    """`resolve` gives the SQL of columns and aggregates. With `kind`, the result is converted to it or refused."""
    match expression:
        case Value(value):
            own = TRUTH if isinstance(value, bool) else TEXT if isinstance(value, str) else NUMBER
            typed = Typed(literal(value), own, expression)
        case Operation():
            typed = _operation(expression, resolve)
        case _:
            typed = resolve(expression)
    return _convert(typed, kind, expression) if kind else typed


def _operation(operation: Operation, resolve: Resolver) -> Typed:
    operator = operation.operator

    def operands(kind: str) -> list[str]:
        return [translate(operand, resolve, kind).sql for operand in operation.operands]

    if operator in ("AND", "OR"):
        return Typed(f"({f' {operator} '.join(operands(TRUTH))})", TRUTH)
    if operator == "NOT":
        return Typed(f"(NOT {operands(TRUTH)[0]})", TRUTH)
    if operator == "ABS":
        return Typed(f"abs({operands(NUMBER)[0]})", NUMBER)
    if operator in ARITHMETIC:
        left, right = operands(NUMBER)
        return Typed(f"({left} / nullif({right}, 0))" if operator == "/" else f"({left} {operator} {right})", NUMBER)
    if operator in TEXT_TESTS:
        left, right = operands(TEXT)
        function = operator.lower().replace(" ", "_")
        return Typed(f"({left} LIKE {right})" if operator == "LIKE" else f"{function}({left}, {right})", TRUTH)
    typed = [translate(operand, resolve) for operand in operation.operands]
    kind = next((side.kind for side in typed if not side.constant), typed[0].kind)
    first, *others = (_convert(side, kind, source).sql for side, source in zip(typed, operation.operands, strict=True))
    if operator in COMPARISONS:
        return Typed(f"({first} {operator} {others[0]})", TRUTH)
    if operator == "BETWEEN":
        return Typed(f"({first} BETWEEN {' AND '.join(others)})", TRUTH)
    if operator == "COALESCE":
        return Typed(f"coalesce({first}, {', '.join(others)})", kind)
    return Typed(f"({first} IN ({', '.join(others)}))" if others else f"({first} IS NULL)", TRUTH)


def _convert(typed: Typed, kind: str, source: Expression) -> Typed:
    if typed.kind == kind:
        return typed
    if (typed.kind, kind) == (TRUTH, NUMBER):
        return Typed(f"CAST({typed.sql} AS INTEGER)", NUMBER)
    if typed.constant:
        text = str(typed.constant.value)
        truths = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
        if (typed.kind, kind) == (TEXT, MOMENT):
            return Typed(literal(parse_moment(text)), kind)
        if (typed.kind, kind) == (NUMBER, TEXT):
            return Typed(literal(text), kind)
        if kind == TRUTH and text.lower() in truths:
            return Typed(literal(truths[text.lower()]), kind)
        if kind == NUMBER and text.isascii() and text.removeprefix("-").replace(".", "", 1).isdigit():
            return Typed(f"({text})", kind)
    remedy = {
        TRUTH: "Compare it with something, as in `... > 0`.",
        MOMENT: "Write a date in quotes, as in '2024-03-31'.",
    }.get(kind, "Check the column's type with `relforge inspect`.")
    raise InputError(f"In the query, {describe(source)} is {typed.kind} where {kind} is needed. {remedy}")
