"""Parse predictive queries, such as `COUNT(orders.*, 0, 30, days) = 0 FOR EACH customers`."""

from collections.abc import Callable
from dataclasses import dataclass

from relforge.errors import InputError, suggest
from relforge.tasks.expressions import (
    AGGREGATES,
    COMPARISONS,
    TEXT_TESTS,
    Aggregate,
    Column,
    Expression,
    Operation,
    Value,
    aggregates,
    columns,
)
from relforge.tasks.times import Span, parse_unit
from relforge.tasks.tokens import Tokens

MAX_DEPTH = 40
MAX_AGGREGATES = 20
QUERY_GUIDE = """\
A query is `TARGET FOR EACH table [WHERE CONDITION]`. TARGET is an existing column (table.column), a condition on
such columns, or a forecast built from aggregates:

  FUNCTION(VALUE [WHERE FILTER] [VIA table.column], START, END, UNIT)

- FUNCTION: COUNT, SUM, AVG, MIN, MAX or COUNT_DISTINCT. VALUE: table.* (to count rows), table.column, or arithmetic.
- The window is (cutoff + START, cutoff + END]. UNIT: minutes, hours, days, weeks, months or years.
- TARGET looks ahead (0, 30, days). CONDITION says who gets a row, and looks back (-90, 0, days or -INF, 0, days).
- FOR EACH table.column makes an entity of each value of that column, where no table lists them.
- A forecast for events, such as orders, is asked at each row's own time.
- A final STATIC lets a column's prediction read the whole database, later rows too. Add it only if the user asks.
- The table may be several foreign keys away. VIA picks the foreign key or table when there are several paths.
- With no rows, COUNT and SUM give 0; AVG, MIN and MAX give no label unless wrapped as COALESCE(..., 0).
- Operators: + - * / = != < <= > >= AND OR NOT, IN (...), BETWEEN, IS [NOT] NULL, LIKE, CONTAINS, STARTS WITH,
  ENDS WITH, ABS(...). A condition is a yes/no target; a number is a regression target.
- Text and dates go in 'single quotes', and names with spaces or signs in "double quotes".

Examples:
  COUNT(orders.*, 0, 30, days) = 0 FOR EACH customers WHERE COUNT(orders.*, -90, 0, days) > 0
  SUM(lines.quantity * lines.price WHERE orders.channel = 'web', 0, 3, months) FOR EACH customers
  tickets.priority FOR EACH tickets"""
WINDOW_HINT = "An aggregate ends with its window, as in COUNT(orders.*, 0, 30, days)."
QUOTE_HINT = "Names with spaces or signs go in \"double quotes\", and text in 'single quotes'."


@dataclass(frozen=True)
class Clauses:
    """The text of a one-line query's parts."""

    predict: str
    entity: str | None
    where: str | None
    static: bool


def parse(text: str) -> Expression:
    """One target or condition. Any fault is an InputError."""
    parser = _Parser(text)
    expression = parser.clause()
    parser.finish()
    return expression


def split_clauses(text: str) -> Clauses:
    parser = _Parser(text)
    tokens = parser.tokens
    if tokens.peek(1).kind != "end":
        tokens.accept("PREDICT")

    def clause() -> str:
        start = tokens.peek().position
        parser.clause()
        return text[start : tokens.peek().position].strip()

    predict = clause()
    entity = ".".join(parser.name()) if tokens.accept("FOR EACH") else None
    where = clause() if tokens.accept("WHERE") else None
    static = bool(tokens.accept("STATIC"))
    parser.finish()
    return Clauses(predict, entity, where, static)


class _Parser:
    """Recursive descent, from the loosest operator to the tightest."""

    def __init__(self, text: str) -> None:
        self.tokens = Tokens(text)
        self._depth = 0

    def clause(self) -> Expression:
        expression = self._any()
        if len(aggregates(expression)) > MAX_AGGREGATES:
            raise InputError(f"The query has more than {MAX_AGGREGATES} aggregates. Use `sql:` for such a task.")
        return expression

    def finish(self) -> None:
        self.tokens.accept(";")
        if self.tokens.peek().kind != "end":
            raise self.tokens.error("an operator or its end", f"The form is TARGET FOR EACH table. {QUOTE_HINT}")

    def name(self) -> list[str]:
        """The parts of a dotted name. A final `.*` is left unread."""
        tokens, parts = self.tokens, list[str]()
        while not parts or (not tokens.at(". *") and tokens.accept(".")):
            if tokens.peek().kind not in ("word", "quoted", "number") or tokens.at("FOR EACH"):
                raise tokens.error("a name or a value", QUOTE_HINT)
            parts.append(tokens.take().text)
        return parts

    def _nested(self, rule: Callable[[], Expression]) -> Expression:
        self._depth += 1
        _check_depth(self._depth)
        expression = rule()
        self._depth -= 1
        return expression

    def _list(self, separator: str, rule: Callable[[], Expression]) -> list[Expression]:
        items = [rule()]
        while self.tokens.accept(separator):
            items.append(rule())
        return items

    def _any(self) -> Expression:
        terms = self._list("OR", self._all)
        return _apply("OR", *terms) if terms[1:] else terms[0]

    def _all(self) -> Expression:
        terms = self._list("AND", self._negation)
        return _apply("AND", *terms) if terms[1:] else terms[0]

    def _negation(self) -> Expression:
        return _apply("NOT", self._nested(self._negation)) if self.tokens.accept("NOT") else self._test()

    def _test(self) -> Expression:
        left, tokens = self._sum(), self.tokens
        if operator := tokens.accept(*COMPARISONS):
            return _apply(operator, left, self._sum())
        negated = tokens.accept("IS NOT", "NOT")
        if tokens.accept("NULL" if negated else "IS NULL"):
            test = _apply("IS NULL", left)
        elif tokens.accept("IN", "IS IN"):
            test = _apply("IN", left, *self._arguments())
        elif tokens.accept("BETWEEN"):
            low = self._sum()
            tokens.expect("AND")
            test = _apply("BETWEEN", left, low, self._sum())
        elif operator := tokens.accept(*TEXT_TESTS):
            test = _apply(operator, left, self._sum())
        elif negated:
            raise tokens.error("NULL, IN, BETWEEN or LIKE")
        else:
            return left
        return _apply("NOT", test) if negated else test

    def _sum(self) -> Expression:
        left = self._product()
        while operator := self.tokens.accept("+", "-"):
            left = _apply(operator, left, self._product())
        return left

    def _product(self) -> Expression:
        left = self._atom()
        while operator := self.tokens.accept("*", "/"):
            left = _apply(operator, left, self._atom())
        return left

    def _arguments(self) -> list[Expression]:
        self.tokens.expect("(")
        items = self._list(",", lambda: self._nested(self._any))
        self.tokens.expect(")")
        return items

    def _atom(self) -> Expression:
        tokens, token = self.tokens, self.tokens.peek()
        if tokens.accept("("):
            inner = self._nested(self._any)
            tokens.expect(")")
            return inner
        if tokens.accept("-"):
            if tokens.peek().kind == "number":
                return Value(-tokens.number())
            return _apply("-", Value(0), self._nested(self._atom))
        if token.kind == "number":
            return Value(tokens.number())
        if token.kind == "text":
            return Value(tokens.take().text)
        if truth := tokens.accept("TRUE", "FALSE"):
            return Value(truth == "TRUE")
        if tokens.at("NULL"):
            raise tokens.error("a name or a value", "Test for a missing value with IS NULL or IS NOT NULL.")
        if token.kind == "word" and tokens.peek(1).text == "(":
            return self._call(tokens.take().text.upper())
        *table, name = self.name()
        return Column(".".join(table) or None, name, quoted=token.kind == "quoted" and not table)

    def _call(self, function: str) -> Expression:
        if function in AGGREGATES:
            return self._aggregate(function)
        if function not in ("ABS", "COALESCE"):
            raise InputError(f"The query uses {function}, which is not a function. {suggest(function, AGGREGATES)}")
        arguments = self._arguments()
        if (len(arguments) == 1) != (function == "ABS"):
            raise InputError("ABS takes one value and COALESCE two or more, as in COALESCE(orders.discount, 0).")
        return _apply(function, *arguments)

    def _aggregate(self, function: str) -> Aggregate:
        tokens = self.tokens
        tokens.expect("(")
        if function == "COUNT" and tokens.accept("DISTINCT"):
            function = "COUNT_DISTINCT"
        subject = self._nested(self._any)
        value: Expression | None = subject
        tables = tuple(dict.fromkeys(column.table for column in columns(subject) if column.table))
        if isinstance(subject, Column) and (tokens.accept(". *") or (function == "COUNT" and not tables)):
            if function != "COUNT":
                raise InputError(f"{function} needs a column, as in {function}({subject}.column, 0, 30, days).")
            value, tables = None, (str(subject),)
        via = self._via()
        condition = self._nested(self._any) if tokens.accept("WHERE") else None
        if aggregates(value) or aggregates(condition):
            raise InputError(f"The query has an aggregate inside {function}. Use `sql:` for such a task.")
        if not tables:
            raise InputError(f"{function} does not say which table it reads. Write its column as table.column.")
        return Aggregate(function, tables, value, condition, via + self._via(), *self._window())

    def _via(self) -> tuple[str, ...]:
        names = []
        while self.tokens.accept("VIA"):
            names.append(".".join(self.name()))
        return tuple(names)

    def _window(self) -> tuple[Span | None, Span]:
        tokens = self.tokens
        tokens.expect(",", f"{WINDOW_HINT} {QUOTE_HINT}")
        start = None if tokens.accept("- INF") else self._offset()
        tokens.expect(",", WINDOW_HINT)
        end = self._offset()
        unit = parse_unit(tokens.take().text) if tokens.accept(",") else "day"
        tokens.expect(")", WINDOW_HINT)
        if start is not None and start >= end:
            raise InputError(f"The window from {start} to {end} is empty. Put the earlier end first, as in -90, 0.")
        return None if start is None else Span(start, unit), Span(end, unit)

    def _offset(self) -> float:
        return (-1 if self.tokens.accept("-", "+") == "-" else 1) * self.tokens.number(WINDOW_HINT)


def _apply(operator: str, *operands: Expression) -> Operation:
    operation = Operation(operator, operands)
    _check_depth(operation.depth)
    return operation


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"The query nests more than {MAX_DEPTH} levels deep. Simplify it, or use `sql:`.")
