"""Rewrite DuckDB's expressions so that they keep their meaning on another engine. Whatever has no rule is refused."""

import re
from collections.abc import Callable
from typing import Any

from sqlglot import Dialect as Grammar
from sqlglot import exp

from relforge.errors import QueryRefused
from relforge.features.export.dialects import POSTGRES, Dialect, other_numerals
from relforge.features.library.basic import WORD

Type = exp.DataType.Type
NUMBER = r"^ *[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][+-]?[0-9]+)? *$"
UNITS = {"microsecond": 1e-6, "second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 0, "month": 0, "year": 0}
PARTS = ("year", "quarter", "month", "day", "hour", "minute")
_KINDS = {
    "bool": {Type.BOOLEAN},
    "int": exp.DataType.INTEGER_TYPES,
    "double": exp.DataType.REAL_TYPES,
    "text": exp.DataType.TEXT_TYPES,
    "time": {Type.TIMESTAMP, Type.TIMESTAMPNTZ, Type.DATETIME},
    "date": {Type.DATE},
    "list": {Type.ARRAY},
    "interval": {Type.INTERVAL},
    "null": {Type.NULL},
}
Rule = Callable[["Rewriter", Any], str | None]
RULES: dict[type[exp.Expr], Rule] = {}
"""A rule gives the node's SQL, or None if sqlglot's own is right. The node's operands are rewritten already."""


class Inexpressible(QueryRefused):
    """A dialect cannot give a query's values. The message says what of the query is in the way."""


def kind(node: exp.Expr) -> str:
    found = node if isinstance(node, exp.DataType) else node.type
    return next((name for name, types in _KINDS.items() if found and found.this in types), "unknown")


def rule(*nodes: type[exp.Expr]) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(nodes, function))
        return function

    return register


class Rewriter:
    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._generator = Grammar.get_or_raise(dialect.name).generator(comments=False)

    def sql(self, node: exp.Expr) -> str:
        return str(self._generator.sql(node))

    def form(self, name: str, *operands: exp.Expr | str) -> str:
        if name not in self.dialect.forms:
            raise Inexpressible(f"it uses {name}")
        return self.dialect.forms[name].format(*(o if isinstance(o, str) else self.operand(o) for o in operands))

    def operand(self, node: exp.Expr) -> str:
        """SQL that keeps its meaning beside any operator."""
        return f"({self.sql(node)})" if isinstance(node, exp.Binary | exp.Not | exp.Predicate) else self.sql(node)

    def cast(self, sql: str, to: str) -> str:
        return f"CAST({sql} AS {self.dialect.types[to]})"

    def number(self, node: exp.Expr) -> str:
        if kind(node) not in ("bool", "int", "double", "null"):
            raise Inexpressible(f"it does arithmetic on a value of the type {kind(node)}")
        return self.form("bool_to_int", node) if kind(node) == "bool" else self.operand(node)

    def double(self, node: exp.Expr) -> str:
        """Decimal arithmetic has few digits in MariaDB and Spark, and integer division none in PostgreSQL."""
        return self.operand(node) if node.meta.get("double") else self.cast(self.number(node), "double")

    def time(self, node: exp.Expr) -> str:
        if kind(node) not in ("time", "date"):
            raise Inexpressible(f"it reads a time from a value of the type {kind(node)}")
        return self.operand(node) if kind(node) == "time" else self.cast(self.sql(node), "time")

    def ordered(self, node: exp.Expr) -> str:
        if kind(node) == "unknown" and not isinstance(node, exp.Null) and self.dialect is POSTGRES:
            raise Inexpressible("it orders values of a type that cannot be told, and text needs a collation")
        return self.form("ordered_text", node) if kind(node) == "text" else self.operand(node)

    def text(self, node: exp.Expr) -> str:
        value = self.operand(node)
        if kind(node) == "bool":
            return f"CASE WHEN {value} THEN 'true' WHEN NOT {value} THEN 'false' END"
        if kind(node) == "double":
            # Engines agree on the shortest digits, and differ on whole numbers.
            whole = self.form("concat", self.cast(self.cast(value, "int"), "text"), "'.0'")
            test = f"{value} = FLOOR({value}) AND ABS({value}) < 1e15"
            return f"CASE WHEN {test} THEN {whole} ELSE {self.cast(value, 'text')} END"
        if kind(node) not in ("text", "int", "date", "null"):
            raise Inexpressible(f"it turns a value of the type {kind(node)} into text")
        return value if kind(node) == "text" else self.cast(value, "text")


def constant(node: exp.Expr) -> str:
    if "constant" not in node.meta and not isinstance(node, exp.Var):
        raise Inexpressible("it computes an argument that has to be a constant")
    return str(node.meta.get("constant", node.name))


@rule(exp.Literal)
def _literal(w: Rewriter, node: exp.Literal) -> str:
    return w.dialect.text(node.name) if node.is_string else node.name


@rule(exp.Interval)
def _interval(w: Rewriter, node: exp.Interval) -> str:
    amount, unit = constant(node.this), node.text("unit").lower().removesuffix("s")
    if not (re.fullmatch(r"-?\d+", amount) and unit in UNITS and isinstance(node.parent, exp.Add | exp.Sub)):
        raise Inexpressible("it has an interval other than a whole number of one unit that is added to a time")
    return w.form("interval", amount, unit.upper())


@rule(exp.Add, exp.Sub, exp.Mul)
def _arithmetic(w: Rewriter, node: exp.Binary) -> str | None:
    if kind(node.right) == "interval":
        return f"({w.time(node.left)} {'+' if isinstance(node, exp.Add) else '-'} {w.sql(node.right)})"
    for side in (node.left, node.right):
        w.number(side)
    return None


@rule(exp.Div)
def _divide(w: Rewriter, node: exp.Div) -> str:
    safe = node.right.meta.get("constant", "0").strip("0.") or node.right.meta.get("nonzero")
    return f"({w.double(node.left)} / {w.number(node.right) if safe else f'NULLIF({w.number(node.right)}, 0)'})"


@rule(exp.IntDiv, exp.Mod)
def _whole_division(w: Rewriter, node: exp.Binary) -> str:
    if {kind(node.left), kind(node.right)} != {"int"}:
        raise Inexpressible("it uses // or % on fractions")
    left, right = w.cast(w.sql(node.left), "int"), f"NULLIF({w.cast(w.sql(node.right), 'int')}, 0)"
    return f"MOD({left}, {right})" if isinstance(node, exp.Mod) else w.form("quotient", left, right)


@rule(exp.Nullif)
def _nullif(w: Rewriter, node: exp.Nullif) -> None:
    node.meta["nonzero"] = node.expression.meta.get("constant") == "0"


@rule(exp.Round)
def _round(w: Rewriter, node: exp.Round) -> str:
    scale = 10.0 ** int(constant(node.args["decimals"])) if node.args.get("decimals") else 1.0
    value = w.double(node.this)
    rounded = f"(SIGN({value}) * FLOOR(ABS({value}) * {scale:e} + 0.5) / {scale:e})"  # halves go away from zero
    return w.cast(rounded, "int") if kind(node.this) == "int" else rounded


@rule(exp.Exp, exp.Ln, exp.Sqrt, exp.Floor, exp.Ceil, exp.Pow)
def _mathematics(w: Rewriter, node: exp.Func) -> str:
    operands = ", ".join(w.double(operand) for operand in node.iter_expressions())
    return w.cast(f"{'POWER' if isinstance(node, exp.Pow) else node.key.upper()}({operands})", "double")


@rule(exp.Greatest, exp.Least)
def _extreme(w: Rewriter, node: exp.Func) -> str:
    values = [w.ordered(operand) for operand in node.iter_expressions()]
    if len(values) == 1:
        return values[0]
    if w.dialect.name == "mysql":  # where one NULL would hide the others
        values = [f"COALESCE({', '.join(values[i:] + values[:i])})" for i in range(len(values))]
    return f"{node.key.upper()}({', '.join(values)})"


@rule(exp.Cast, exp.TryCast)
def _cast(w: Rewriter, node: exp.Cast) -> str:
    value, source, to = node.this, kind(node.this), kind(node.to)
    if isinstance(value, exp.Column) and value.table == "_rf_q":
        return w.sql(value)  # the cast only tells sqlglot the type of a lateral subquery's column
    if to == "text":
        return w.text(value)
    if to == "double" and not node.to.is_type("decimal"):
        if source != "text":
            return w.double(value)
        return f"CASE WHEN {w.form('matches', value, w.dialect.text(NUMBER))} THEN {w.cast(w.sql(value), to)} END"
    if to == "int" and source in ("bool", "int", "double"):
        return w.cast(w.form("round_even", w.double(value)) if source == "double" else w.number(value), to)
    if to in ("time", "date") and (source in ("time", "date", "null") or "constant" in value.meta):
        return w.operand(value) if source == to else w.cast(w.sql(value), to)
    if to == source:
        return w.operand(value)
    raise Inexpressible(f"it casts a value of the type {source} to {node.to.sql('duckdb')}")


@rule(exp.TimeToUnix)
def _epoch(w: Rewriter, node: exp.Func) -> str:
    return w.form("epoch", w.time(node.this))


@rule(exp.UnixToTime)
def _from_microseconds(w: Rewriter, node: exp.UnixToTime) -> str:
    if node.text("scale") != exp.UnixToTime.MICROS.name:
        raise Inexpressible("it makes a time from a number of other than microseconds")
    return w.form("from_microseconds", w.number(node.this))


@rule(exp.DateFromParts)
def _date_of(w: Rewriter, node: exp.DateFromParts) -> str:
    return w.form("date_of", *(w.number(node.args[part]) for part in ("year", "month", "day")))


@rule(exp.DateDiff)
def _date_diff(w: Rewriter, node: exp.DateDiff) -> str:
    """DuckDB counts the boundaries that lie between two times, where others count whole units."""
    unit = node.text("unit").lower().removesuffix("s")

    def place(moment: exp.Expr) -> str:
        if UNITS.get(unit, 0) >= 1:
            return f"FLOOR({w.form('epoch', w.time(moment))} / {UNITS[unit]})"
        if unit not in ("year", "month"):
            raise Inexpressible(f"it uses date_diff in {unit}s")
        return _part(w, moment, "year") + f" * 12 + {_part(w, moment, 'month')}" * (unit == "month")

    return w.cast(f"({place(node.this)}) - ({place(node.expression)})", "int")


def _part(w: Rewriter, moment: exp.Expr, part: str) -> str:
    if part == "epoch":
        return w.form("epoch", w.time(moment))
    if part in ("dow", "dayofweek"):
        return f"MOD({_part(w, moment, 'isodow')}, 7)"
    if part not in (*PARTS, "isodow", "dayofyear"):
        raise Inexpressible(f"it reads the {part} of a time")
    return w.cast(w.form("part", w.time(moment), part) if part in PARTS else w.form(part, w.time(moment)), "int")


@rule(exp.Year, exp.Quarter, exp.Month, exp.Day, exp.Hour, exp.Minute, exp.DayOfYear, exp.DayOfWeek, exp.DayOfWeekIso)
def _calendar(w: Rewriter, node: exp.Func) -> str:
    return _part(w, node.this, "isodow" if isinstance(node, exp.DayOfWeekIso) else node.key)


@rule(exp.Extract)
def _extract(w: Rewriter, node: exp.Extract) -> str:
    return _part(w, node.expression, constant(node.this).lower())


@rule(exp.GT, exp.GTE, exp.LT, exp.LTE, exp.EQ, exp.NEQ)
def _compare(w: Rewriter, node: exp.Binary) -> None:
    sides = [node.left, node.right]
    kinds = {kind(side) for side in sides}
    if kinds == {"text"} and not isinstance(node, exp.EQ | exp.NEQ):
        node.set("this", exp.Var(this=w.ordered(node.left)))
    elif "bool" in kinds and kinds & {"int", "double"}:
        for side in sides:
            side.replace(exp.Var(this=w.number(side)))
    elif "text" in kinds and kinds & {"int", "double", "bool"}:
        raise Inexpressible("it compares text with a number")


@rule(exp.NullSafeEQ, exp.NullSafeNEQ)
def _same(w: Rewriter, node: exp.Binary) -> str:
    same = w.form("same", node.left, node.right)
    return same if isinstance(node, exp.NullSafeEQ) else f"(NOT {same})"


@rule(exp.Ordered)
def _order(w: Rewriter, node: exp.Ordered) -> str:
    value, first = w.ordered(node.this), bool(node.args.get("nulls_first"))
    descending = bool(node.args.get("desc"))
    key = value + " DESC" * descending
    if w.dialect.name != "mysql":
        return f"{key} NULLS {'FIRST' if first else 'LAST'}"
    return key if first != descending else f"{value} IS {'NOT ' * first}NULL, {key}"


@rule(exp.DPipe)
def _concat(w: Rewriter, node: exp.DPipe) -> str:
    return w.form("concat", w.text(node.left), w.text(node.right))


@rule(exp.Length)
def _length(w: Rewriter, node: exp.Length) -> str:
    return w.form("list_length", node.this) if kind(node.this) == "list" else f"CHAR_LENGTH({w.text(node.this)})"


@rule(exp.Lower)
def _lower(w: Rewriter, node: exp.Lower) -> str:
    return w.form("lower", node.this)


@rule(exp.Trim)
def _trim(w: Rewriter, node: exp.Trim) -> str:
    if node.expression or node.args.get("position"):
        raise Inexpressible("it trims other than spaces from both ends")
    return f"TRIM({w.sql(node.this)})"


@rule(exp.Contains, exp.StartsWith)
def _contains(w: Rewriter, node: exp.Func) -> str:
    position = w.form("position", w.text(node.this), w.text(node.expression))
    return f"({position} {'> 0' if isinstance(node, exp.Contains) else '= 1'})"


@rule(exp.EndsWith)
def _ends_with(w: Rewriter, node: exp.Func) -> str:
    ending = w.text(node.expression)
    return f"(RIGHT({w.text(node.this)}, CHAR_LENGTH({ending})) = {ending})"


@rule(exp.StrPosition)
def _position(w: Rewriter, node: exp.Func) -> str:
    return w.form("position", w.text(node.this), w.text(node.args["substr"]))


@rule(exp.Substring)
def _substring(w: Rewriter, node: exp.Func) -> str:
    numbers = [constant(node.args[name]) for name in ("start", "length") if node.args.get(name)]
    if not all(number.isdecimal() and int(number) for number in numbers):
        raise Inexpressible("it cuts text at other than positive places")
    return f"SUBSTRING({w.text(node.this)}, {', '.join(numbers)})"


@rule(exp.SplitPart)
def _field(w: Rewriter, node: exp.SplitPart) -> str:
    place, delimiter = constant(node.args["part_index"]), constant(node.args["delimiter"])
    if not (place.isdecimal() and int(place) and len(delimiter) == 1):
        raise Inexpressible("it splits text other than at one character, or counts the parts from the end")
    return w.form("field", w.text(node.this), w.dialect.text(delimiter), place)


@rule(exp.Replace)
def _replace(w: Rewriter, node: exp.Func) -> str:
    return f"REPLACE({', '.join(w.text(node.args[name]) for name in ('this', 'expression', 'replacement'))})"


@rule(exp.Like, exp.ILike)
def _like(w: Rewriter, node: exp.Binary) -> str:
    # DuckDB has no escape character unless a query names one.
    value, pattern = w.text(node.left), constant(node.right).replace("\\", "\\\\")
    if isinstance(node, exp.ILike):
        value, pattern = w.form("lower", value), pattern.lower()
    return f"({value} {'NOT ' * bool(node.args.get('negate'))}LIKE {w.dialect.text(pattern)})"


@rule(exp.RegexpExtractAll)
def _words(w: Rewriter, node: exp.Func) -> str:
    if constant(node.expression) != WORD or not isinstance(node.parent, exp.Unnest):
        raise Inexpressible("it uses a regular expression, and engines read those differently")
    if w.dialect.name == "mysql" and (select := node.parent_select):
        # Cutting at all other characters leaves short pieces too.
        alias = node.parent.args["alias"]
        select.where(exp.Var(this=f"CHAR_LENGTH({w.sql(alias.this)}.{w.sql(alias.columns[0])}) > 1"), copy=False)
        return w.form("words", node.this, w.dialect.text(r"[^\p{L}\p{N}]+"))
    pattern = f"[[:alnum:]{other_numerals()}]{{2,}}" if w.dialect.name == "postgres" else WORD
    return w.form("words", node.this, w.dialect.text(pattern))


@rule(exp.RegexpSplit)
def _split(w: Rewriter, node: exp.Func) -> str:
    if not re.fullmatch(r"(\\s\*)?\[[|;,/ ]+](\\s\*)?", pattern := constant(node.expression)):
        raise Inexpressible("it uses a regular expression, and engines read those differently")
    return w.form("split", node.this, w.dialect.text(pattern.replace(r"\s", r"[ \t\n\f\r]")))


@rule(exp.Unnest)
def _unnest(w: Rewriter, node: exp.Unnest) -> str:
    alias = node.args.get("alias")
    if not (isinstance(node.parent, exp.Join) and alias and len(node.expressions) == len(alias.columns) == 1):
        raise Inexpressible("it unnests a list outside a join")
    return w.form("unnest", node.expressions[0], w.sql(alias.this), w.sql(alias.columns[0]))
