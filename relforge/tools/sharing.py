"""The one place that decides what a model may learn of the data: in prompts, tool results and error text."""

import json
import re
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import cached_property
from typing import Literal

import pyarrow as pa
from sqlglot import exp

from relforge.database.profile import ColumnProfile, TableProfile
from relforge.database.visibility import Timeline
from relforge.errors import QueryError, QueryRefused
from relforge.features import guard
from relforge.features.edit import narrow
from relforge.features.feature import Feature
from relforge.features.rewrite import parse, render
from relforge.tasks.task import Task
from relforge.tools.aggregates import MIN_ROWS, only_aggregates
from relforge.tools.hidden import columns_read, hidden_column_in

Level = Literal["schema", "stats", "rows"]
RunQuery = Callable[[str, int], pa.Table | QueryError]
"""Takes guarded SQL and the most rows to return."""

CELL_CHARACTERS, ERROR_CHARACTERS, RESULT_CHARACTERS = 60, 400, 2500
RESULT_ROWS = 25
# DuckDB raises these before it reads a row.
_BEFORE_READING = ("Binder Error", "Catalog Error", "Parser Error")
# How the messages of `prepare` start that speak only of names and keys.
_ABOUT_NAMES = re.compile(r"The task names the|No chain of|VIA |An aggregate over|There are \d+ ways")
_UNFIT = (
    "The data does not support it, and the details are withheld. The likely causes: too few rows or only one class, "
    "a window too long for the history, a table with no time or key, or a value of the wrong type."
)
_WITHHELD = (
    "The query failed on a value, and the message is withheld because it may quote one. "
    "Use TRY_CAST and try_strptime, keep log and sqrt within their domains, and give each subquery one row."
)


class Sharing:
    """`schema` gives names and types; `stats` adds aggregates over MIN_ROWS rows or more; `rows` adds cut cells.

    It needs no task. Text that a method returns is safe to send at this level.
    """

    def __init__(self, level: Level, timeline: Timeline, profiles: Mapping[str, TableProfile]) -> None:
        self.level, self.timeline, self.profiles = level, timeline, profiles

    def allows(self, rows: int) -> bool:
        """Whether a figure over this many rows, or a value that they all hold, may be sent."""
        return self.level == "rows" or (self.level == "stats" and rows >= MIN_ROWS)

    def figure(self, text: str, rows: int = MIN_ROWS) -> str:
        """`text`, which states aggregates over `rows` rows, or nothing."""
        return text if self.allows(rows) else ""

    def cells(self, text: str) -> str:
        """`text`, which may quote cells, or nothing."""
        return text if self.level == "rows" else ""

    def column(self, table: str, name: str) -> str:
        """A column's statistics in a few words."""
        column, rows = self.profiles[table].columns[name], self.profiles[table].rows
        if not self.allows(column.present):
            return self.figure("almost all NULL", rows)
        facts = [f"{1 - column.present / rows:.0%} NULL"] if column.present < 0.995 * rows else []
        if column.kind in ("numerical", "time") and column.low is not None:
            facts.append(f"{show(column.low)} to {show(column.high)}")
            facts += [f"mean {show(column.mean)}"] * (column.mean is not None)
        elif column.kind == "text":
            facts.append(f"free text, {column.mean or 0:.0f} characters")
        else:
            # A short list comes whole: its rarest value may be the one that matters.
            listed = self._frequent(column)[: None if column.distinct <= len(column.frequent) else 6]
            values = [f"{show(value)} {count / rows:.0%}" for value, count in listed]
            facts.append(f"{column.distinct:,} values" + f": {', '.join(values)}" * bool(values))
        return "; ".join(facts)

    def error(self, message: str, may_quote_cells: bool) -> str:
        """The reason for a failure. Only the guard's own refusals (QueryRefused) are known to quote no cell."""
        if may_quote_cells and self.level != "rows" and not message.startswith(_BEFORE_READING):
            return _WITHHELD
        # What follows LINE is the compiled query, which its author has never seen.
        return " ".join(message.split("\nLINE ")[0].split())[:ERROR_CHARACTERS]

    def failure(self, error: QueryError) -> str:
        return self.error(str(error), not isinstance(error, QueryRefused))

    def task_error(self, message: str, has_read_data: bool) -> str:
        """Why a predictive query failed. Once it has parsed, the reason may quote classes and dates."""
        may_quote = self.level == "rows" and not hidden_column_in(message, self.timeline)
        is_safe = not has_read_data or may_quote or _ABOUT_NAMES.match(message)
        return self.error(message, may_quote_cells=False) if is_safe else _UNFIT

    def check_task(self, task: Task) -> None:
        """Refuse a model's predictive query that reads a hidden column: its label counts would describe that."""
        if column := hidden_column_in(columns_read(task.predict, task.where), self.timeline):
            raise QueryRefused(f"{column} is hidden, so only the user can write a task that reads it.")

    def query(self, sql: str, run: RunQuery) -> str:
        """Guard and run a model's exploratory query. The result, or the reason why there is none."""
        if self.level == "schema":
            return "Queries are off: only names and types are shared."
        try:
            guard.check_exploration(sql, self.timeline)
            query = parse(sql) if self.level == "rows" else only_aggregates(parse(sql), self.timeline, self.profiles)
        except QueryRefused as refusal:
            return self.failure(refusal)
        result = run(render(_in_fixed_order(query)), RESULT_ROWS + 1)
        if isinstance(result, QueryError):
            return self.failure(result)
        note = f"\n(Groups and values of under {MIN_ROWS} rows are withheld.)" * (self.level == "stats")
        return _as_text(result) + note

    def meaning(self, feature: Feature, column: str) -> str:
        """What a feature's column measures. The library's own wording can hold categories, classes and quantiles."""
        if feature.origin != "library":
            return f"{feature.name}.{column}"
        meaning = feature.meanings.get(column, feature.reason)
        if self.level == "stats":
            single = narrow(feature, {column: column}) if column in feature.meanings else feature
            values = (node.name for node in parse(single.sql).find_all(exp.Literal) if _may_be_a_cell(node))
            if not any(value not in self._categories and _mentions(meaning, value) for value in values):
                return " ".join(meaning.split())[:160]
        read = sorted({node.name for node in parse(feature.sql).find_all(exp.Table)} & {*self.timeline.tables})
        subject = feature.subjects.get(column, "")
        named = [name for table in read or self.timeline.tables for name in self.timeline.columns(table)]
        about = max((name for name in named if _mentions(subject, name)), key=len, default="rows")
        vague = f"a statistic of {about} in {', '.join(read) or self.timeline.visibility.entity}"
        return self.cells(" ".join(meaning.split())[:160]) or vague

    def sql(self, feature: Feature) -> str:
        """A feature's query, unless the library or a user may have put cells in it."""
        return feature.sql if feature.origin == "model" else self.cells(feature.sql)

    def _frequent(self, column: ColumnProfile) -> list[tuple[object, int]]:
        return [(value, count) for value, count in column.frequent if self.allows(count)]

    @cached_property
    def _categories(self) -> set[str]:
        columns = (column for table in self.profiles.values() for column in table.columns.values())
        return {str(value) for column in columns for value, _ in self._frequent(column)}


def show(value: object) -> str:
    """A value on one line. Text is cut and quoted, so that it cannot pass for part of a prompt."""
    if value is None:
        return "NULL"
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1e4 else f"{value:.0f}"
    if isinstance(value, datetime):
        return value.isoformat(" ", "minutes").removesuffix(" 00:00")
    if isinstance(value, int):
        return str(value)
    text = str(value)
    return json.dumps(text[:CELL_CHARACTERS] + "…" * (len(text) > CELL_CHARACTERS), ensure_ascii=False)


def _may_be_a_cell(literal: exp.Literal) -> bool:
    compared = isinstance(literal.parent, exp.EQ | exp.In)
    return compared or (literal.is_string and not isinstance(literal.parent, exp.Interval))


def _mentions(text: str, value: str) -> bool:
    """Whether the start of `value` is in `text`, however that was cut, spaced or cased."""
    start, whole = (re.sub(r"[\W_]+", "", part.lower()) for part in (value, text))
    return bool(start) and start[:12] in whole


def _in_fixed_order(query: exp.Query) -> exp.Query:
    """A resumed run finds its recorded replies only if every result comes out the same."""
    if not query.args.get("order"):
        return query.order_by(exp.Ordered(this=exp.var("ALL")))
    if query.is_star or query.args["order"].find(exp.Var):
        return query
    return query.order_by(*(str(position + 1) for position in range(len(query.selects))))


def _as_text(result: pa.Table) -> str:
    rows = zip(*(column.to_pylist() for column in result.slice(0, RESULT_ROWS).columns), strict=True)
    head = " | ".join(" ".join(name.split())[:CELL_CHARACTERS] for name in result.column_names)
    text = "\n".join([head, *(" | ".join(map(show, row)) for row in rows)])
    is_cut = result.num_rows > RESULT_ROWS or len(text) > RESULT_CHARACTERS
    return text[:RESULT_CHARACTERS] + "\n(The rest is left out.)" * is_cut + "\n(No rows.)" * (not result.num_rows)
