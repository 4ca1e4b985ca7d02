"""Compile one feature for one dialect, or say why that cannot be done."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any

import duckdb
import pandas as pd
from sqlglot import exp

from relforge.database.engine import Engine, working_type
from relforge.database.schema import Schema
from relforge.database.sql import equal, quote
from relforge.database.visibility import Timeline, Visibility
from relforge.errors import QueryRefused
from relforge.features.export.dialects import DUCKDB, Dialect
from relforge.features.export.expressions import Inexpressible
from relforge.features.export.lowering import Block, Lowering, listed
from relforge.features.export.spellings import check_divisions
from relforge.features.export.translate import Translator
from relforge.features.feature import Feature
from relforge.features.recognise import recognise
from relforge.features.rewrite import CONTEXT, LABEL_TABLE, ROW, apply_visibility, parse
from relforge.features.rows import SNAPSHOT, TaskRows, with_folds
from relforge.features.values import LARGEST
from relforge.tasks.examples import CUTOFF

GIVEN, TASK_ROWS = "_rf_given", "_rf_task_rows"
Types = dict[str, dict[str, str]]


@dataclass(frozen=True)
class Compiled:
    """A feature in the dialect: `outputs` over `task_row` and the rows of `select`, which is joined as `alias`."""

    feature: Feature
    alias: str
    outputs: dict[str, str]
    texts: frozenset[str]
    """The outputs that are text. All others are numbers."""
    select: str | None
    reads: frozenset[tuple[str, str]]


class _DescribedRows(TaskRows):
    """The SELECT behind `TaskRows.table`, for rows that are not in this process."""

    def __init__(self, timeline: Timeline, stale: bool, with_labels: bool) -> None:
        self.timeline, self.engine = timeline, timeline.engine
        self.select = self._with_entities(GIVEN, stale, with_labels)


class Compiler(AbstractContextManager["Compiler"]):
    """Needs no data: an empty copy of the database in DuckDB binds and types each query before it is translated.

    Task rows are told apart by key and cutoff, or if `numbered`, by a column `_rf_row` that they bring.
    `stale` rows also bring a snapshot.
    """

    def __init__(
        self,
        schema: Schema,
        types: Types,
        visibility: Visibility,
        dialect: Dialect,
        labels: pd.DataFrame | None = None,
        numbered: bool = False,
        stale: bool = False,
    ) -> None:
        self.dialect, self.engine = dialect, Engine.empty(schema, types)
        self.timeline = Timeline(self.engine, visibility)
        key = self.timeline.entity_key
        self.identity = [ROW] if numbered else key + ["_rf_cutoff"] * visibility.timed
        self.given = {name: types[visibility.entity][name] for name in key}
        self.given |= dict.fromkeys([CUTOFF] * visibility.timed + [SNAPSHOT] * stale, "TIMESTAMP")
        self.given |= {ROW: "BIGINT"} if numbered else {}
        self.engine.create(GIVEN, self.given)
        self.has_labels = labels is not None
        if labels is not None:
            self.engine.store(LABEL_TABLE, with_folds(self.timeline, labels))
        rows = parse(_DescribedRows(self.timeline, stale, labels is not None).select)
        rows.set("expressions", [column for column in rows.selects if numbered or column.output_name != ROW])
        self.task_rows = rows.sql("duckdb")
        self.engine.execute(f"CREATE VIEW {TASK_ROWS} AS {self.task_rows}")
        self.describe = cache(self._describe)
        self.translator = Translator(dialect, self.describe)

    def __exit__(self, *_: object) -> None:
        self.engine.close()

    def compile(self, feature: Feature, alias: str = "f") -> Compiled:
        """Raises Inexpressible."""
        reason = Inexpressible(
            "it is more than a join of tables with filters and common aggregates or ORDER BY ... LIMIT"
        )
        query = parse(feature.sql)
        if feature.origin != "library" and self.dialect is not DUCKDB:
            check_divisions((_renamed(query) or [query])[0])
        try:
            for block in self._blocks(query):
                try:
                    return self._translate(feature, block, alias)
                except Inexpressible as error:
                    reason = error
                except duckdb.Error as error:
                    reason = Inexpressible(str(error).splitlines()[0])
        except Inexpressible as error:
            reason = error
        raise reason

    def _blocks(self, query: exp.Query) -> Iterator[Block]:
        try:
            if block := self._joined(query):
                yield block
        except Inexpressible:
            if not self.dialect.lateral:
                raise
        if self.dialect.lateral:
            yield self._lateral(query)

    def _joined(self, query: exp.Query) -> Block | None:
        if (renamed := _renamed(query)) and (block := self._joined(renamed[0])):
            outputs = {name.lower(): sql for name, sql in block.outputs.items()}
            return Block({new: outputs[old.lower()] for new, old in renamed[1].items()}, block.select)
        if not (shape := recognise(query.copy(), self.timeline)):
            return None
        rows, has_median = TASK_ROWS, self.dialect is DUCKDB or "median" in self.dialect.forms
        for name, subquery in shape.subqueries.items():
            if isinstance(subquery, exp.Select) and not subquery.selects[0].output_name.strip("*"):
                subquery.selects[0].replace(exp.alias_(subquery.selects[0], "_rf_value"))
            if not (block := self._joined(subquery)):
                return None
            rows = f"(SELECT {CONTEXT}.*, {next(iter(block.outputs.values()))} AS {name} {self._source(block, rows)})"
        block = Lowering(shape, self.timeline, rows, self.identity, has_median).block()
        if not shape.subqueries:
            return block
        values = {f"_rf_out{i}": sql for i, sql in enumerate(block.outputs.values())}
        source = self._source(block, rows, "JOIN" if shape.groups else "LEFT JOIN")
        outputs = {name: f"_rf_a.{value}" for name, value in zip(block.outputs, values, strict=True)}
        return Block(outputs, f"SELECT {self._ids}, {listed(values)} {source}")

    def _lateral(self, query: exp.Query) -> Block:
        source = f"FROM {TASK_ROWS} AS {CONTEXT} CROSS JOIN LATERAL ({apply_visibility(query, self.timeline)}) AS _rf_q"
        try:
            names = {name: kind for name, kind, *_ in self.engine.rows(f"DESCRIBE SELECT _rf_q.* {source}")}
        except duckdb.Error as error:
            raise Inexpressible(str(error).splitlines()[0]) from None
        values = {f"_rf_out{i}": f"CAST(_rf_q.{quote(name)} AS {names[name]})" for i, name in enumerate(names)}
        outputs = {name: f"_rf_a.{value}" for name, value in zip(names, values, strict=True)}
        return Block(outputs, f"SELECT {self._ids}, {listed(values)} {source}")

    @property
    def _ids(self) -> str:
        return ", ".join(f"{CONTEXT}.{quote(name)}" for name in self.identity)

    def _source(self, block: Block, rows: str = TASK_ROWS, join: str = "LEFT JOIN") -> str:
        on = equal("_rf_a", self.identity, CONTEXT, self.identity)
        return f"FROM {rows} AS {CONTEXT}" + (f" {join} ({block.select}) AS _rf_a ON {on}" if block.select else "")

    def _translate(self, feature: Feature, block: Block, alias: str) -> Compiled:
        source = self._source(block)
        kinds = [
            kind for _, kind, *_ in self.engine.rows(f"DESCRIBE SELECT {', '.join(block.outputs.values())} {source}")
        ]
        values = [self._value(sql, kind) for sql, kind in zip(block.outputs.values(), kinds, strict=True)]
        texts = {name for name, kind in zip(block.outputs, kinds, strict=True) if kind.startswith(("VARCHAR", "ENUM"))}
        if feature.kind == "bag":
            item, sql = next(iter(block.outputs.items()))
            # Arrow writes a whole number without its point, and so the model knows the item by that name.
            text = (
                f"CASE WHEN {sql} = floor({sql}) THEN CAST(CAST({sql} AS BIGINT) AS TEXT) ELSE CAST({sql} AS TEXT) END"
            )
            values[0], texts = text if kinds[0] == "DOUBLE" else f"CAST({sql} AS TEXT)", {item}
        columns = listed({f"_rf_c{i}": value for i, value in enumerate(values)})
        query = self.translator.tree(f"SELECT {columns} {source}", {"_rf_a": alias})
        render = self.translator.render
        outputs = {name: render(c.unalias(), False) for name, c in zip(block.outputs, query.selects, strict=True)}
        select = render(query.args["joins"][0].this.this) if block.select else None
        return Compiled(feature, alias, outputs, frozenset(texts), select, frozenset(query.meta["reads"]))

    def _value(self, sql: str, kind: str) -> str:
        """As the model reads it: a truth as 0 or 1, a time or a duration in days, and no huge number."""
        if kind == "BOOLEAN":
            return f"CAST({sql} AS INT)"
        if kind.startswith(("DATE", "TIME", "INTERVAL")):
            return f"epoch({sql}) / 86400"
        if kind == "DOUBLE":
            return f"CASE WHEN abs({sql}) <= {LARGEST:.7e} THEN {sql} END"
        return sql

    def _describe(self, namespace: str, table: str) -> dict[str, str]:
        relation = f"{namespace}.{quote(table)}" if namespace else table
        return {name: kind for name, kind, *_ in self.engine.rows(f"DESCRIBE {relation}")}

    def label_rows(self) -> list[tuple[Any, ...]]:
        return self.engine.rows(f"FROM {LABEL_TABLE} ORDER BY ALL")

    @property
    def label_types(self) -> dict[str, str]:
        """The columns of the training labels as users see them: the key, `label` and `fold`."""
        described = self.describe("", LABEL_TABLE).items()
        return {self.free("fold") if name == "_rf_fold" else name: working_type(kind) for name, kind in described}

    def free(self, name: str) -> str:
        """A column name that the entity's key does not have."""
        return self.free(f"{name}_") if name in map(str.lower, self.timeline.entity_key) else name

    def refusal(self, feature: Feature) -> QueryRefused | None:
        try:
            self.compile(feature)
        except Inexpressible as reason:
            return QueryRefused(f"It cannot be exported to {self.dialect.title}: {reason}.")
        return None


def _renamed(query: exp.Query) -> tuple[exp.Query, dict[str, str]] | None:
    """For a query that only picks columns of a subquery: that subquery, and the old name of each new one."""
    inner = query.args["from_"].this if query.args.get("from_") else None
    if not isinstance(inner, exp.Subquery) or {key for key, v in query.args.items() if v} != {"expressions", "from_"}:
        return None
    picked, offered = [output.unalias() for output in query.selects], {name.lower() for name in inner.named_selects}
    if not all(isinstance(c, exp.Column) and c.table == inner.alias and c.name.lower() in offered for c in picked):
        return None
    return inner.this, {output.output_name: column.name for output, column in zip(query.selects, picked, strict=True)}
