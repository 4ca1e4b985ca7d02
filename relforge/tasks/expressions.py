"""The parts of a predictive query, and how they read in plain language."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from relforge.tasks.times import Span

AGGREGATES = {
    "COUNT": "number of",
    "COUNT_DISTINCT": "number of distinct",
    "SUM": "total",
    "AVG": "average",
    "MIN": "lowest",
    "MAX": "highest",
}
COMPARISONS = {"=": "is", "<>": "is not", "<": "is under", "<=": "is at most", ">": "is over", ">=": "is at least"}
TEXT_TESTS = ("LIKE", "CONTAINS", "STARTS WITH", "ENDS WITH")
ARITHMETIC = ("+", "-", "*", "/")


@dataclass(frozen=True)
class Value:
    value: bool | int | float | str


@dataclass(frozen=True)
class Column:
    table: str | None
    name: str
    quoted: bool = False
    """A lone name in double quotes, which is a text value if no column has that name."""

    def __str__(self) -> str:
        return f"{self.table}.{self.name}" if self.table else self.name


@dataclass(frozen=True)
class Operation:
    operator: str
    operands: tuple["Expression", ...]

    @cached_property
    def depth(self) -> int:
        return 1 + max(operand.depth if isinstance(operand, Operation) else 0 for operand in self.operands)


@dataclass(frozen=True)
class Aggregate:
    """`function` of `value` (None for whole rows) over the rows dated in `(cutoff + start, cutoff + end]`."""

    function: str
    tables: tuple[str, ...]
    """The tables that `value` names."""
    value: "Expression | None"
    filter: "Expression | None"
    via: tuple[str, ...]
    start: Span | None
    """None reaches back without limit."""
    end: Span


Expression = Value | Column | Operation | Aggregate


def leaves(expression: Expression | None) -> Iterator[Expression]:
    """The values, columns and aggregates of an expression, without looking inside the aggregates."""
    if isinstance(expression, Operation):
        for operand in expression.operands:
            yield from leaves(operand)
    elif expression:
        yield expression


def columns(expression: Expression | None) -> list[Column]:
    return [leaf for leaf in leaves(expression) if isinstance(leaf, Column)]


def aggregates(expression: Expression | None) -> list[Aggregate]:
    return list(dict.fromkeys(leaf for leaf in leaves(expression) if isinstance(leaf, Aggregate)))


def is_condition(expression: Expression) -> bool:
    return isinstance(expression, Operation) and expression.operator not in (*ARITHMETIC, "ABS", "COALESCE")


def describe(expression: Expression) -> str:
    """The expression in plain language."""
    match expression:
        case Value(value):
            return repr(value)
        case Column():
            return str(expression)
        case Aggregate():
            return f"the {describe_measure(expression)} {describe_window(expression.start, expression.end)}"
    operator, (first, *others) = expression.operator, (_operand(o, expression) for o in expression.operands)
    if operator in ("AND", "OR", *ARITHMETIC):
        return f" {operator.lower()} ".join([first, *others])
    phrases = {
        "NOT": f"it is not so that {first}",
        "IS NULL": f"{first} is missing",
        "IN": f"{first} is one of {', '.join(others)}",
        "BETWEEN": f"{first} is between {' and '.join(others)}",
        "ABS": f"the size of {first}",
        "COALESCE": f"{first} (or else {', '.join(others)})",
        "LIKE": f"{first} is like {''.join(others)}",
    }
    return phrases.get(operator) or f"{first} {COMPARISONS.get(operator, operator.lower())} {others[0]}"


def describe_measure(aggregate: Aggregate) -> str:
    text = f"{AGGREGATES[aggregate.function]} {describe(aggregate.value) if aggregate.value else aggregate.tables[0]}"
    if aggregate.via:
        text += f" through {' and '.join(aggregate.via)}"
    return f"{text} (where {describe(aggregate.filter)})" if aggregate.filter else text


def describe_window(start: Span | None, end: Span) -> str:
    if start is None:
        return f"up to {_relative(end)}" if end.amount else "so far"
    if not start.amount:
        return f"in the next {end}"
    return f"from {_relative(start)} to {_relative(end)}" if end.amount else f"in the last {start}"


def _relative(span: Span) -> str:
    return f"{span} {'ahead' if span.amount > 0 else 'ago'}"


def _operand(operand: Expression, parent: Operation) -> str:
    families = (("AND", "OR", "NOT"), ARITHMETIC)
    nested = isinstance(operand, Operation) and any({operand.operator, parent.operator} <= {*f} for f in families)
    return f"({describe(operand)})" if nested else describe(operand)
