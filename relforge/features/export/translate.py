"""Translate a DuckDB query. sqlglot parses, types and prints it; what it gets wrong has a rule in `expressions`."""

import re
from collections.abc import Callable
from hashlib import md5

from sqlglot import exp
from sqlglot.dialects import DuckDB
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.annotate_types import annotate_types
from sqlglot.optimizer.qualify import qualify
from sqlglot.schema import MappingSchema

from relforge.features.export import aggregates  # noqa: F401 (it adds rules)
from relforge.features.export.dialects import DUCKDB, MYSQL, Dialect
from relforge.features.export.expressions import RULES, Inexpressible, Rewriter, kind
from relforge.features.export.spellings import respell
from relforge.features.rewrite import CONTEXT, parse

NAME_BYTES = 63
READABLE = {CONTEXT: "task_row", "_rf_v": "event"}
SAME_EVERYWHERE = frozenset(
    getattr(exp, name)
    for name in """
    Select Union Subquery With CTE From Join Lateral Table TableAlias Where Group Having Order Limit Distinct Window
    WindowSpec Alias Column Identifier Star Boolean Null Var DataType DataTypeParam Paren And Or Not Is In Between
    Exists Case If Neg Abs Sign Coalesce RowNumber Rank DenseRank Lag Lead""".split()  # noqa: SIM905
)
_WORDS = {"returns": exp.DataType.build("TEXT[]", dialect="duckdb")}
_TYPING = {**DuckDB.EXPRESSION_METADATA, exp.RegexpSplit: _WORDS, exp.RegexpExtractAll: _WORDS}
_TYPING |= {node: {"returns": exp.DataType.build("TEXT")} for node in (exp.Replace, exp.SplitPart)}
_GIVE_DOUBLES = (exp.Div, exp.TimeToUnix, exp.Exp, exp.Ln, exp.Sqrt, exp.Pow, exp.Floor, exp.Ceil)


def relation_name(namespace: str, table: str) -> str:
    """What other engines call the views `raw.<table>` and `timeline.<table>`."""
    return portable_name(f"_rf_{namespace}_{table}" if namespace else table)


def portable_name(name: str) -> str:
    """In lower case, as DuckDB ignores case and others do not, and short enough for PostgreSQL."""
    name = name.lower()
    if len(name.encode()) <= NAME_BYTES:
        return name
    digest = md5(name.encode(), usedforsecurity=False).hexdigest()[:6]
    return f"{name.encode()[: NAME_BYTES - 7].decode(errors='ignore')}_{digest}"


class Translator:
    """`describe(namespace, table)` gives the DuckDB types of a stored relation's columns."""

    def __init__(self, dialect: Dialect, describe: Callable[[str, str], dict[str, str]]) -> None:
        self.dialect, self._describe = dialect, describe

    def tree(self, sql: str, aliases: dict[str, str] | None = None) -> exp.Query:
        """The query, ready for `render`, and the names of the stored relations that it reads as `meta["reads"]`."""
        query = parse(sql)
        stored = {}
        for table in query.find_all(exp.Table):
            if table.db or table.name.startswith("_rf_"):
                name = relation_name(table.db, table.name)
                stored[name] = (table.db, table.name)
                table.set("db", None)
                table.set("this", exp.to_identifier(name, quoted=True))
        _rename_aliases(query, READABLE | (aliases or {}))
        if self.dialect is not DUCKDB:
            query = self._rewrite(self._typed(query, stored))
        query.meta["reads"] = set(stored.values())
        return query

    def render(self, node: exp.Expr, pretty: bool = True) -> str:
        return node.sql(self.dialect.name, pretty=pretty, comments=False, max_text_width=110)

    def _typed(self, query: exp.Query, stored: dict[str, tuple[str, str]]) -> exp.Query:
        for identifier in query.find_all(exp.Identifier):
            identifier.set("this", portable_name(identifier.name))
        respell(query)
        columns = {name: self._describe(*relation) for name, relation in stored.items()}
        schema = MappingSchema(
            {name: {portable_name(c): t for c, t in types.items()} for name, types in columns.items()},
            dialect="duckdb",
            normalize=False,
        )
        try:
            query = qualify(query, dialect="duckdb", schema=schema, quote_identifiers=False)
            _sort_by_expressions(query)
            return annotate_types(query, schema=schema, dialect="duckdb", expression_metadata=_TYPING)
        except SqlglotError as error:
            raise Inexpressible(f"its names cannot be resolved ({error})") from None

    def _rewrite(self, query: exp.Query) -> exp.Query:
        rewriter = Rewriter(self.dialect)
        for node in reversed(list(query.dfs())):
            if isinstance(node, exp.Identifier):
                node.set("quoted", not re.fullmatch(r"_rf_[a-z0-9_]+|[a-z][0-9]*|task_row|event", node.name))
            elif isinstance(node, exp.Select):
                _check_clauses(node)
                if self.dialect is MYSQL:
                    _join_in_order(node)
            if type(node) not in RULES:
                if type(node) not in SAME_EVERYWHERE:
                    raise Inexpressible(f"it uses {_spelling(node)}")
                continue
            if (sql := RULES[type(node)](rewriter, node)) is not None:
                done = exp.Var(this=sql)
                done.type = node.type
                done.meta["double"] = isinstance(node, _GIVE_DOUBLES) or (
                    isinstance(node, exp.Cast) and kind(node) == "double"
                )
                if isinstance(node, exp.Literal):
                    done.meta["constant"] = node.name
                node.replace(done)
        return query


def _rename_aliases(query: exp.Query, names: dict[str, str]) -> None:
    """Give the compiler's aliases readable names. Whatever else has such a name steps aside."""
    for node in query.find_all(exp.Column, exp.TableAlias):
        if alias := node.args.get("table" if isinstance(node, exp.Column) else "this"):
            clashes = alias.name.lower() in names.values()
            alias.set("this", f"_rf_own_{alias.name}" if clashes else names.get(alias.name, alias.name))


def _sort_by_expressions(query: exp.Query) -> None:
    """sqlglot sorts by an output's name, which PostgreSQL does not find once a rule has put it in an expression."""
    for select in query.find_all(exp.Select):
        outputs = {output.alias_or_name: output.unalias() for output in select.selects}
        for key in select.args["order"].expressions if select.args.get("order") else ():
            value = outputs.get(key.this.name) if isinstance(key.this, exp.Column) and not key.this.table else None
            if value and not value.is_number:
                key.set("this", value.copy())


def _join_in_order(select: exp.Select) -> None:
    """With no index on text keys, MariaDB may pair all rows of a path's two ends before it reads what lies between."""
    crossed = [j for j in select.args.get("joins") or [] if j.kind == "CROSS" and isinstance(j.this, exp.Table)]
    tests = select.args["where"].find_all(exp.EQ) if select.args.get("where") else ()
    if len(crossed) > 1 and any(isinstance(test.right, exp.Column) and kind(test.right) == "text" for test in tests):
        select.set("operation_modifiers", [exp.Var(this="STRAIGHT_JOIN")])
        # The order holds only in a subquery that is not merged, and a LIMIT sees to that.
        select.set("limit", select.args.get("limit") or exp.Limit(expression=exp.Var(this=str(2**64 - 1))))


def _check_clauses(select: exp.Select) -> None:
    joins = select.args.get("joins") or []
    if unusual := [join for join in joins if join.method or join.kind in ("SEMI", "ANTI") or join.side == "FULL"]:
        raise Inexpressible(f"it uses a {unusual[0].method or unusual[0].kind or 'FULL'} join")
    if (group := select.args.get("group")) and group.args.get("all"):
        raise Inexpressible("it uses GROUP BY ALL")
    if (distinct := select.args.get("distinct")) and distinct.args.get("on"):
        raise Inexpressible("it uses DISTINCT ON")


def _spelling(node: exp.Expr) -> str:
    if isinstance(node, exp.Anonymous):
        return node.name.lower()
    return node.sql_name().lower() if isinstance(node, exp.Func) else node.key.upper()
