"""Plans for keys that many task rows share, where a join would pair each of those rows with all of the key's events.

The library counts on both when it decides what is affordable. The SQL here is still DuckDB's.
"""

import re

from sqlglot import exp

from relforge.database.sql import quote
from relforge.features.export.compiler import TASK_ROWS, Compiler
from relforge.features.export.lowering import Block, Lowering, listed
from relforge.features.recognise import recognise
from relforge.features.rewrite import AS_OF, CONTEXT, ROW
from relforge.features.shape import Shape, name_of

# Decimals add up exactly, so a value does not depend on the events that came and went before it.
EXACT = "DECIMAL(38, 12)"
TICK = " + INTERVAL '1' MICROSECOND"
_EARLIER = re.compile(rf"{re.escape(AS_OF)}(?: - (INTERVAL '\d+' (?:DAY|HOUR|MINUTE|SECOND)))?")


class SparkCompiler(Compiler):
    """For numbered task rows."""

    has_few_cutoffs = True

    def _joined(self, query: exp.Query) -> Block | None:
        shape = recognise(query.copy(), self.timeline)
        if not shape or not shape.source or shape.subqueries:
            return super()._joined(query)
        asked = {name.lower() for name in shape.row_columns}
        if {name.lower() for name in self.timeline.entity_key} <= asked or not (shape.aggregates or shape.groups):
            return super()._joined(query)
        if not self.has_few_cutoffs and _can_run_on(shape):
            return Block(shape.outputs, _running_totals(shape))
        return self._once_a_question(shape, [quote(name) for name in sorted(asked)])

    def _once_a_question(self, shape: Shape, columns: list[str]) -> Block:
        """Task rows that agree in `columns` get the answer of the first of them."""
        grouping = f" GROUP BY {', '.join(columns)}" if columns else ""
        probes = f"(SELECT {', '.join([*columns, f'min({ROW}) AS {ROW}'])} FROM {TASK_ROWS}{grouping})"
        block = Lowering(shape, self.timeline, probes, [ROW], has_median=True).block()
        alike = " AND ".join(f"_rf_r.{column} IS NOT DISTINCT FROM _rf_p.{column}" for column in columns) or "TRUE"
        select = (
            f"SELECT _rf_r.{ROW}, _rf_t.* EXCLUDE ({ROW}) FROM {probes} AS _rf_p "
            f"JOIN ({block.select}) AS _rf_t ON _rf_t.{ROW} = _rf_p.{ROW} JOIN {TASK_ROWS} AS _rf_r ON {alike}"
        )
        return Block(block.outputs, select)


def _can_run_on(shape: Shape) -> bool:
    """Whether totals so far give the aggregates. An extreme cannot be taken back when its event leaves a window."""
    events_leave = any(bound.operator.startswith(">") for bound in shape.bounds)
    functions = ("count", "sum", "avg") + ("min", "max") * (not events_leave)
    return bool(
        shape.source
        and shape.source.visible_at
        and not (shape.groups or shape.limit or shape.conditions or shape.source.per_moment)
        and all(aggregate.column and aggregate.function in functions for aggregate in shape.aggregates.values())
        and all(_EARLIER.fullmatch(bound.moment) for bound in shape.bounds)
    )


def _running_totals(shape: Shape) -> str:
    """Each event is added when it enters the window and taken away when it leaves. Task rows read the totals."""
    keys = [f"_rf_key{i}" for i in range(len(shape.anchors))]
    amounts: dict[str, tuple[str, str]] = {}
    totals = {}

    def running(function: str, sql: str) -> str:
        change = f"CASE WHEN _rf_leaves THEN -{sql} ELSE {sql} END" if function == "sum" else sql
        amounts[name := name_of(function + sql)] = (function, change)
        return name

    for name, aggregate in shape.aggregates.items():
        column = "_rf_at" if aggregate.column == "*" else str(aggregate.column)
        if aggregate.function in ("min", "max"):
            totals[name] = running(aggregate.function, column)
            continue
        totals[name] = count = running("sum", f"CAST({column} IS NOT NULL AS INT)")
        if aggregate.function != "count":
            total = running("sum", f"CAST(CAST({column} AS DOUBLE) AS {EXACT})")
            divisor = f" / {count}" if aggregate.function == "avg" else ""
            totals[name] = f"CASE WHEN {count} > 0 THEN CAST({total} AS DOUBLE){divisor} END"
    changes = listed({ROW: "-1"} | {name: sql for name, (_, sql) in amounts.items()})
    changes = f"SELECT {', '.join([*keys, '_rf_moment'])}, {changes} FROM ({_passages(shape, keys)})"
    readings = ", ".join([*shape.anchors, AS_OF, f"{CONTEXT}.{ROW}", *["NULL"] * len(amounts)])
    merged = f"{changes} UNION ALL SELECT {readings} FROM {TASK_ROWS} AS {CONTEXT}"
    # The default frame includes all that happens at the same moment.
    so_far = f"OVER ({'PARTITION BY ' * bool(keys)}{', '.join(keys)} ORDER BY _rf_moment)"
    windows = listed({name: f"{function}({name}) {so_far}" for name, (function, _) in amounts.items()})
    return f"SELECT {ROW}, {listed(totals)} FROM (SELECT {ROW}, {windows} FROM ({merged})) WHERE {ROW} >= 0"


def _passages(shape: Shape, keys: list[str]) -> str:
    """A SELECT of each event at the first `_rf_moment` that counts it, and again at the first that no longer does."""
    source = shape.source
    assert source and source.visible_at
    columns = dict(zip(keys, source.keys, strict=True)) | shape.event_columns | {"_rf_at": source.visible_at}
    events = f"SELECT {listed(columns)} FROM {source.tables} WHERE {' AND '.join(source.filters) or 'TRUE'}"
    starts = ["_rf_at"]
    ends: list[str] = []
    for bound in shape.bounds:
        length = _EARLIER.findall(bound.moment)[0]
        moment = bound.column + f" + {length}" * bool(length) + TICK * (bound.operator in (">=", "<"))
        (ends if bound.operator.startswith(">") else starts).append(moment)
    start, end = f"greatest({', '.join(starts)})", f"least({', '.join(ends)})"
    tests = [f"{name} IS NOT NULL" for name in ["_rf_at", *keys, *(bound.column for bound in shape.bounds)]]
    counted = f"FROM ({events}) WHERE {' AND '.join(tests + [f'{start} < {end}'] * bool(ends))}"
    entering = f"SELECT *, {start} AS _rf_moment, FALSE AS _rf_leaves {counted}"
    return f"{entering} UNION ALL SELECT *, {end}, TRUE {counted}" if ends else entering
