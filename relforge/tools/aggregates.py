"""Sharing's rule for queries under `stats`: whatever comes out rests on MIN_ROWS stored rows or more.

That holds for every table in the query, since a count can spell out a cell of a table that only a condition reads. It
also holds for each branch of a condition, since other rows can pad a group around the one that is wanted. Only a small
form of SELECT is understood, and anything else is refused.
"""

from collections.abc import Iterator, Mapping

from sqlglot import exp

from relforge.database.profile import TableProfile
from relforge.database.sql import quote
from relforge.database.visibility import Timeline
from relforge.errors import QueryRefused
from relforge.features.rewrite import parse, render
from relforge.tools.occurrences import Occurrences, compares_columns

MIN_ROWS = 10
FORM = (
    "one SELECT over tables and joins, without subqueries, CTEs or windows. Each output is a GROUP BY key (any "
    "expression of one table) or uses count, sum, avg, min, max, median, quantile_cont, stddev or corr of numeric or "
    "time columns. Conditions go in WHERE or GROUP BY, not in FILTER or CASE inside an aggregate"
)
_AGGREGATES = (
    *(exp.Count, exp.Sum, exp.Avg, exp.Min, exp.Max, exp.Median, exp.PercentileCont, exp.Corr),
    *(exp.Stddev, exp.StddevPop, exp.StddevSamp),
)
_ARITHMETIC = (exp.Column, exp.Identifier, exp.Literal, exp.Paren, exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Length)
_UNSUPPORTED = (exp.Query, exp.Subquery, exp.Window, exp.Lateral, exp.Unnest, exp.Values, exp.Filter, exp.Columns)
_NONE_OR_ENOUGH = f"NOT BETWEEN 1 AND {MIN_ROWS - 1}"


def only_aggregates(query: exp.Query, timeline: Timeline, profiles: Mapping[str, TableProfile]) -> exp.Select:
    """The guarded `query` with small groups dropped, and NULL for a measure of too few values."""
    query = _in_form(query)
    sources = Occurrences(query, timeline, profiles)
    counted = [alias for alias in sources.tables if not sources.only_classifies(alias)]
    keys = [output.unalias() for output in query.selects if not output.find(*_AGGREGATES)]
    grouped = query.args["group"].iter_expressions() if query.args.get("group") else ()

    tests = [f"count(*) >= {MIN_ROWS}"]
    if len(sources.tables) > 1:
        tests += [f"{sources.count(alias)} {_NONE_OR_ENOUGH}" for alias in counted]
    if sources.has_outer_join and counted:
        # The rows that a join leaves unmatched tell as much as those that it matches.
        tests.append(_overall(query, [f"{sources.count(alias)} >= {MIN_ROWS}" for alias in counted], filtered=False))
    parts = [*sources.conditions, *keys, *grouped]
    if branches := [test for part in parts for test in _branch_tests(part, sources, counted)]:
        tests.append(_overall(query, branches, filtered=True))
    for key in keys:
        tests += _key_tests(query, key, sources, counted)
    _withhold_small_measures(query, sources)
    return query.having(*tests, dialect="duckdb")


def _in_form(query: exp.Query) -> exp.Select:
    if not isinstance(query, exp.Select) or not query.args.get("from_"):
        raise _refusal()
    if any(node is not query for node in query.find_all(*_UNSUPPORTED, exp.TableSample, exp.PositionalColumn)):
        raise _refusal()
    if any(table.alias_column_names or table.args.get("pivots") for table in query.find_all(exp.Table)):
        raise _refusal()
    if any(join.method or join.kind not in ("", "INNER", "CROSS", "OUTER") for join in query.find_all(exp.Join)):
        raise _refusal()
    for output in query.selects:
        loose = output.find_all(exp.Star, exp.Column) if output.find(*_AGGREGATES) else output.find_all(exp.Star)
        if any(not node.find_ancestor(*_AGGREGATES) for node in loose):
            raise _refusal()
    # Which groups are kept, and in what order, can tell as much as an output.
    for clause in filter(None, map(query.args.get, ("having", "order", "distinct"))):
        if any(not isinstance(call, _AGGREGATES) for call in clause.find_all(exp.AggFunc, exp.Anonymous)):
            raise _refusal()
    return query


def _branch_tests(part: exp.Expr, sources: Occurrences, counted: list[str]) -> Iterator[str]:
    """For a condition or group key over several columns: that no test inside it sets a few rows apart."""
    if compares_columns(part) or len(sources.places(part)) < 2:
        return
    if _computes_on_identifier(part, sources):
        raise QueryRefused("Only aggregates are shared. Test an identifier by itself, and join conditions with AND.")
    for branch in part.find_all(exp.Predicate, exp.Connector):
        if branch is part:
            continue
        for alias in (alias for alias in sources.aliases(branch) if alias in counted):
            yield f"{sources.count(alias, _text(branch))} {_NONE_OR_ENOUGH}"
            yield f"{sources.count(alias, f'NOT ({_text(branch)})')} {_NONE_OR_ENOUGH}"


def _overall(query: exp.Select, tests: list[str], filtered: bool) -> str:
    """Tests of all groups together. If only the group with the wanted row were dropped, its absence would show it."""
    clauses = ("from_", "joins", "where") if filtered else ("from_", "joins")
    copy, overall = query.copy(), parse(f"SELECT {' AND '.join(tests)}")
    for clause in clauses:
        overall.set(clause, copy.args.get(clause))
    return f"({render(overall)})"


def _key_tests(query: exp.Select, key: exp.Expr, sources: Occurrences, counted: list[str]) -> list[str]:
    if not key.find(exp.Column):
        return []
    aliases = sources.aliases(key)
    if len(aliases) != 1 or not query.args.get("group"):
        raise _refusal()
    is_category = aliases[0] not in counted and sources.is_list_of_names(aliases[0])
    tests = [] if is_category else [f"{sources.count(aliases[0])} {_NONE_OR_ENOUGH}"]
    if query.args["group"].args.get("all"):
        return [*tests, f"count(DISTINCT {_text(key)}) <= 1"]
    # The engine rejects an aggregate in GROUP BY, whether or not the parser knows it for one.
    query.args["group"].append("expressions", key.copy())
    return tests


def _withhold_small_measures(query: exp.Select, sources: Occurrences) -> None:
    for output in list(query.selects):
        if output.find(*_AGGREGATES) and not output.alias:
            output.replace(parse(f"SELECT {_text(output)} AS {quote(_text(output))}").selects[0])
    for call in list(query.find_all(*_AGGREGATES)):
        if tests := _measure_tests(call, sources):
            call.replace(parse(f"SELECT CASE WHEN {' AND '.join(tests)} THEN {_text(call)} END").selects[0])


def _measure_tests(call: exp.Expr, sources: Occurrences) -> list[str]:
    arguments = list(call.iter_expressions())
    if isinstance(call, exp.Count):
        arguments = call.this.expressions if isinstance(call.this, exp.Distinct) else arguments
        if all(isinstance(argument, exp.Star | exp.Literal) or _is_stored(argument, sources) for argument in arguments):
            return []
        if _computes_on_identifier(call, sources) or len(sources.aliases(call)) != 1:
            raise _refusal()
    elif not all(_is_measurable(node, sources) for argument in arguments for node in argument.walk()):
        raise _refusal()
    known = " AND ".join(f"({_text(argument)}) IS NOT NULL" for argument in arguments)
    return [f"{sources.count(alias, known)} >= {MIN_ROWS}" for alias in sources.aliases(call)]


def _is_stored(node: exp.Expr, sources: Occurrences) -> bool:
    return isinstance(node, exp.Column) and bool(sources.places(node))


def _is_measurable(node: exp.Expr, sources: Occurrences) -> bool:
    if not isinstance(node, exp.Column):
        return isinstance(node, _ARITHMETIC)
    if not _is_stored(node, sources):
        return False
    column = sources.profile(sources.places(node).pop())
    is_number = column.kind != "identifier" and not column.sql_type.startswith("VARCHAR")
    return is_number or isinstance(node.parent, exp.Length)


def _computes_on_identifier(node: exp.Expr, sources: Occurrences) -> bool:
    used = (column for column in node.find_all(exp.Column) if not isinstance(column.parent, exp.Is))
    return any(sources.profile(place).kind == "identifier" for column in used for place in sources.places(column))


def _text(node: exp.Expr) -> str:
    return render(node.copy())


def _refusal() -> QueryRefused:
    return QueryRefused(f"Only aggregates are shared. Write {FORM}.")
