"""Sharing's rule for queries under `stats`: whatever comes out describes MIN_ROWS stored rows or more.

A join repeats rows, so the rows of each table are counted by their keys. Only a small form of SELECT is understood,
and anything else is refused.
"""

from collections.abc import Mapping, Sequence

from sqlglot import exp

from relforge.database.profile import ColumnProfile, TableProfile
from relforge.database.sql import quote
from relforge.database.visibility import Timeline
from relforge.errors import QueryRefused
from relforge.features.rewrite import find_table, parse, render

MIN_ROWS = 10
FORM = (
    "one SELECT over tables and joins, without subqueries, CTEs or windows. Each output is a GROUP BY key (any "
    "expression of one table) or uses count, sum, avg, min, max, median, quantile_cont, stddev or corr of numeric or "
    "time columns. Conditions go in WHERE or GROUP BY, not in FILTER or CASE inside an aggregate"
)
_MEASURES = (
    *(exp.Sum, exp.Avg, exp.Min, exp.Max, exp.Median, exp.PercentileCont, exp.Corr),
    *(exp.Stddev, exp.StddevPop, exp.StddevSamp),
)
_ARITHMETIC = (exp.Column, exp.Identifier, exp.Literal, exp.Paren, exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Length)


def only_aggregates(query: exp.Query, timeline: Timeline, profiles: Mapping[str, TableProfile]) -> exp.Select:
    """The guarded `query` with small groups dropped, and NULL for a measure of too few values."""
    nested = any(
        node is not query for node in query.find_all(exp.Query, exp.Window, exp.Lateral, exp.Unnest, exp.Values)
    )
    if not isinstance(query, exp.Select) or nested or not query.args.get("from_"):
        raise _refusal()
    sources = _Sources(query, timeline, profiles)
    tests = [f"count(*) >= {MIN_ROWS}"]
    for output in list(query.selects):
        value = output.unalias()
        calls = list(value.find_all(exp.Count, *_MEASURES))
        inside = {id(node) for call in calls for node in call.walk()}
        if any(id(node) not in inside for node in value.find_all(exp.Star, *[exp.Column] * bool(calls))):
            raise _refusal()
        if calls:
            _withhold_small_measures(output, calls, sources)
        elif aliases := sources.read_by(value):
            if len(aliases) > 1 or not query.args.get("group"):
                raise _refusal()
            tests.append(f"{sources.count(aliases[0])} >= {MIN_ROWS}")
            if not query.args["group"].args.get("all"):
                # The engine rejects an aggregate in GROUP BY, whether or not the parser knows it for one.
                query.args["group"].append("expressions", value.copy())
            else:
                tests.append(f"count(DISTINCT {render(value.copy())}) <= 1")
    return query.having(*tests, dialect="duckdb")


class _Sources:
    def __init__(self, query: exp.Select, timeline: Timeline, profiles: Mapping[str, TableProfile]) -> None:
        self._timeline, self._profiles = timeline, profiles
        tables = list(query.find_all(exp.Table))
        if any(table.alias_column_names for table in tables):
            raise _refusal()
        self._tables = {table.alias_or_name.lower(): str(find_table(timeline, table.name)) for table in tables}

    def resolve(self, column: exp.Column) -> tuple[str, ColumnProfile]:
        found = [
            (alias, profile)
            for alias, table in self._tables.items()
            for name, profile in self._profiles[table].columns.items()
            if name.lower() == column.name.lower() and column.table.lower() in ("", alias)
        ]
        if len(found) != 1:
            raise QueryRefused(f"Write {column.name!r} as table.column, with a column of that table.")
        return found[0]

    def read_by(self, value: exp.Expr) -> list[str]:
        return sorted({self.resolve(column)[0] for column in value.find_all(exp.Column)})

    def count(self, alias: str) -> str:
        """SQL for the number of a table's different rows."""
        columns = self._timeline.columns(self._tables[alias])
        key = self._timeline.schema.tables[self._tables[alias]].primary_key
        names = key if key and set(key) <= set(columns) else columns
        return f"count(DISTINCT row({', '.join(f'{quote(alias)}.{quote(name)}' for name in names)}))"


def _withhold_small_measures(output: exp.Expr, calls: Sequence[exp.Expr], sources: _Sources) -> None:
    tests = []
    for call in (call for call in calls if not isinstance(call, exp.Count)):
        arguments = list(call.iter_expressions())
        if not all(_is_measurable(node, sources) for argument in arguments for node in argument.walk()):
            raise _refusal()
        known = " AND ".join(f"({render(argument.copy())}) IS NOT NULL" for argument in arguments)
        tests += [f"{sources.count(alias)} FILTER (WHERE {known}) >= {MIN_ROWS}" for alias in sources.read_by(call)]
    if tests:
        value = render(output.unalias().copy())
        guarded = f"SELECT CASE WHEN {' AND '.join(tests)} THEN {value} END AS {quote(output.alias or value)}"
        output.replace(parse(guarded).selects[0])


def _is_measurable(node: exp.Expr, sources: _Sources) -> bool:
    if isinstance(node, exp.Column) and not isinstance(node.parent, exp.Length):
        column = sources.resolve(node)[1]
        return column.kind != "identifier" and not column.sql_type.startswith("VARCHAR")
    return isinstance(node, _ARITHMETIC)


def _refusal() -> QueryRefused:
    return QueryRefused(f"Only aggregates are shared. Write {FORM}.")
