"""Reads a query, and refuses whatever is not one SELECT made of allowed parts."""

import re
from difflib import get_close_matches
from itertools import accumulate

from sqlglot import Dialect, exp
from sqlglot.errors import ParseError
from sqlglot.tokens import Token, TokenType

from relforge.errors import QueryRefused
from relforge.features.guard.allowed import FUNCTIONS, NODES

MAX_LENGTH = 20_000
MAX_BRACKETS = 20
MAX_DEPTH = 150
"""Of the tree, in which each term of a long sum or condition is a level."""
MAX_NODES = 50_000
"""Counts the parser's abandoned attempts too, which double with each level of some constructs."""

_OPENING = (TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE)
_CLOSING = (TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE)
_FIRST = (TokenType.SELECT, TokenType.WITH, TokenType.FROM, TokenType.L_PAREN)
_ONE_SELECT = "Write exactly one SELECT statement; nothing else can run."
_TOO_DEEP = "The query is nested too deeply. Split it into CTEs, or into several queries."
_CLOCK = re.compile(r"now|today|age|(get_)?current_?(local)?(date|time)\w*|localtime\w*|transaction_timestamp")
_CHANCE = re.compile(r"rand(om)?|setseed|\w*uuid\w*|tablesample|reservoir_quantile")


def parse(sql: str, timed: bool) -> exp.Expr:
    query = _read(sql)
    pending = [(query, 1)]
    while pending:
        node, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise QueryRefused(_TOO_DEEP)
        _check_allowed(node, sql)
        _check_details(node, timed)
        pending += [(child, depth + 1) for child in node.iter_expressions()]
    return query


def excerpt(node: exp.Expr) -> str:
    """The start of a part of the query, for a message."""
    text = node.sql(dialect="duckdb", comments=False)
    return text if len(text) <= 80 else f"{text[:77]}..."


def _read(sql: str) -> exp.Expr:
    if len(sql) > MAX_LENGTH:
        raise QueryRefused(f"The query has {len(sql):,} characters; the limit is {MAX_LENGTH:,}. Split it.")
    dialect = Dialect.get_or_raise("duckdb")
    try:
        tokens = dialect.tokenize(sql)
        _check_tokens(tokens)
        query = dialect.parser(max_nodes=MAX_NODES).parse(tokens, sql)[0]
        if not isinstance(query, exp.Query):
            raise QueryRefused(_ONE_SELECT)
    except QueryRefused:
        raise
    except RecursionError:
        raise QueryRefused(_TOO_DEEP) from None
    except ParseError as error:
        if "recursion depth" in str(error):
            raise QueryRefused(_TOO_DEEP) from None
        detail = error.errors[0] if error.errors else {}
        place = f" at {detail['highlight']!r} on line {detail['line']}" if detail.get("highlight") else ""
        reason = (detail.get("description") or str(error)).split(" but got ")[0]
        raise QueryRefused(f"The query is not valid DuckDB SQL{place}: {reason}.") from None
    except Exception:  # On malformed input, sqlglot's function builders fail with errors of any type.
        raise QueryRefused("The query is not valid DuckDB SQL. Check its quotes and function arguments.") from None
    return query


def _check_tokens(tokens: list[Token]) -> None:
    kinds = [token.token_type for token in tokens]
    while kinds and kinds[-1] == TokenType.SEMICOLON:
        kinds.pop()
    if not kinds or kinds[0] not in _FIRST or TokenType.SEMICOLON in kinds:
        raise QueryRefused(_ONE_SELECT)
    if max(accumulate((kind in _OPENING) - (kind in _CLOSING) for kind in kinds)) > MAX_BRACKETS:
        raise QueryRefused(_TOO_DEEP)


def _called_name(node: exp.Expr, sql: str) -> str | None:
    """sqlglot maps many functions to one node type, so the name is read back from the text."""
    if isinstance(node, exp.Anonymous):
        return node.name.lower()
    if "start" in node.meta and (isinstance(node, exp.Func) or type(node) not in NODES):
        return sql[node.meta["start"] : node.meta["end"] + 1].lower()
    return None


def _check_allowed(node: exp.Expr, sql: str) -> None:
    called = _called_name(node, sql)
    if (called in FUNCTIONS or type(node) in NODES) and not (called == "age" and len(node.expressions) != 2):
        return
    name = called or node.key
    if _CLOCK.fullmatch(name):
        raise QueryRefused(f"{excerpt(node)} reads the clock. Measure time from $cutoff or from a time column.")
    if _CHANCE.fullmatch(name):
        raise QueryRefused("Randomness and sampling are not allowed: a query must give the same answer every time.")
    if isinstance(node, exp.Dot):
        raise QueryRefused(f"{excerpt(node)} is not allowed. Write a call as f(x), and a struct's field as s['f'].")
    if called and called.isidentifier():
        close = "".join(f" Did you mean {other}()?" for other in get_close_matches(called, sorted(FUNCTIONS), n=1))
        raise QueryRefused(f"The function {called}() is not available.{close}")
    raise QueryRefused(f"{name.upper()} is not allowed. Use a plain SELECT with joins, CTEs, aggregates and windows.")


def _check_details(node: exp.Expr, timed: bool) -> None:
    match node:
        case exp.Identifier() if node.name.lower().startswith("_rf_"):
            raise QueryRefused(f"Names that start with _rf_ are reserved; rename {node.name!r}.")
        case exp.Placeholder() if node.name not in ("cutoff", "as_of"):
            raise QueryRefused("The only parameters are $cutoff and $as_of.")
        case exp.Placeholder() if not timed:
            raise QueryRefused(f"This task has no time, so there is no ${node.name}. Use every row.")
        case exp.With() if node.args.get("recursive"):
            raise QueryRefused("Recursive queries are not allowed. Write out a fixed number of joins.")
        case exp.Table() if not isinstance(node.this, exp.Identifier):
            raise QueryRefused("Table functions and files cannot be read. Select from the database's tables.")
        case exp.Table() | exp.Column() if node.args.get("db") or node.args.get("catalog"):
            raise QueryRefused(f"Write {excerpt(node)} without a schema or catalog.")
        case exp.Table() | exp.Subquery() if node.args.get("joins"):
            raise QueryRefused("Joins cannot be nested. Put each ON right after its JOIN, or use a CTE.")
        case exp.Join() if node.method not in ("", "ASOF"):
            raise QueryRefused(f"{node.method} JOIN is not allowed. Name the columns with ON or USING.")
        case exp.Star() if any(value for key, value in node.args.items() if key != "except_"):
            raise QueryRefused("Only EXCLUDE may follow *. List the columns instead.")
        case exp.DataType() if node.this == exp.DataType.Type.USERDEFINED:
            raise QueryRefused(f"Unknown type {excerpt(node)}. Use BIGINT, DOUBLE, BOOLEAN, TIMESTAMP or VARCHAR.")
        # sqlglot makes a bare word of a quoted unit, and writes it back as it is.
        case exp.Var() if not re.fullmatch(r"\w+|CURRENT ROW|NO OTHERS", node.name):
            raise QueryRefused(f"{node.name!r} is not a unit of time. Use one such as 'day' or 'hour'.")
