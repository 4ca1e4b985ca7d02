"""The fastest plan: aggregate ranges of sorted events as arrays. The engine still evaluates every expression."""

from collections import defaultdict
from contextlib import suppress

import numpy as np
import pyarrow as pa

from relforge.database.sql import quote
from relforge.features.feature import Feature
from relforge.features.once import once
from relforge.features.ranges import Ranges, Selection
from relforge.features.rewrite import CONTEXT, ROW
from relforge.features.shape import VISIBLE_AT, Shape
from relforge.features.spans import Series, Unsuited
from relforge.features.values import Values, to_values


def suits(shape: Shape) -> bool:
    plain = all(aggregate.column for aggregate in shape.aggregates.values())
    return bool(shape.source) and plain and not shape.groups and not shape.conditions


class Arrays:
    def __init__(self, ranges: Ranges) -> None:
        self.ranges, self.scan = ranges, ranges.scan

    def values(self, feature: Feature, shape: Shape) -> Values:
        """Raises Unsuited where the data needs another plan."""
        selection, alias = self.ranges.select(shape), "_rf_a" if shape.aggregates else "_rf_v"
        wanted = _wanted(shape)
        if feature.kind == "bag" or any((selection, *need) not in self._answers for need in wanted.values()):
            raise Unsuited
        inputs = {name: self._answers[selection, *need] for name, need in wanted.items()}
        # Without an aggregate, a task row that reads no event has no result at all.
        first = 0 if shape.aggregates else 1
        inputs = {"_rf_set": pa.array(np.arange(first, selection.size))} | inputs
        direct = {sql: name for name in wanted for sql in (f"{alias}.{name}", f"coalesce({alias}.{name}, 0)")}
        direct = {sql: name for sql, name in direct.items() if sql[0] == "_" or not inputs[name].null_count}
        results = {output: inputs[direct[sql]] for output, sql in shape.outputs.items() if sql in direct}
        by_set = to_values(feature, pa.table({"_rf_set": inputs["_rf_set"]} | results), selection.size)
        found: Values = {}
        if others := {output: sql for output, sql in shape.outputs.items() if sql not in direct}:
            listed = ", ".join(f"{sql} AS {quote(output)}" for output, sql in others.items())
            read = pa.table({name: array for name, array in inputs.items() if name == "_rf_set" or name in listed})
            if CONTEXT in listed:
                found = self._by_row(feature, shape, selection, listed, read, alias)
            else:
                table = self.scan.engine.arrow(f"SELECT _rf_set, {listed} FROM given AS {alias}", given=read)
                by_set |= to_values(feature, table, selection.size)
        return {
            output: found[output] if output in found else by_set[output][selection.which] for output in shape.outputs
        }

    def _by_row(
        self, feature: Feature, shape: Shape, selection: Selection, listed: str, read: pa.Table, alias: str
    ) -> Values:
        """Outputs that also depend on the task row."""
        first = selection.size - len(read)
        rows = np.flatnonzero(selection.which >= first)
        given = read.take(selection.which[rows] - first).append_column(ROW, pa.array(rows))
        tables = f"given AS {alias} JOIN {self.scan.context(shape)} AS {CONTEXT} USING ({ROW})"
        table = self.scan.engine.arrow(f"SELECT {ROW}, {listed} FROM {tables}", given=given)
        return to_values(feature, table, len(selection.which))

    @once
    def _answers(self) -> dict[tuple[Selection, str, str], pa.Array]:
        """By selection, function and column: a value for each set. Going by column keeps few of them in memory."""
        needs: dict[str, dict[tuple[Selection, str], None]] = defaultdict(dict)
        for shape in filter(suits, self.scan.shapes):
            with suppress(Unsuited):
                selection = self.ranges.select(shape)
                for function, column in _wanted(shape).values():
                    needs[column][selection, function] = None
        answers = {}
        for selection, function in needs.pop("*", {}):
            sizes = np.r_[0, selection.spans.sizes, selection.picked_spans.sizes]
            answers[selection, function, "*"] = pa.array(sizes)
        for name, column in self.scan.read(needs, self.ranges.size):
            series = Series(column)
            for selection, function in needs[name]:
                with suppress(Unsuited, pa.ArrowInvalid, pa.ArrowNotImplementedError), np.errstate(invalid="ignore"):
                    answers[selection, function, name] = _answer(series, selection, function)
        return answers


def _wanted(shape: Shape) -> dict[str, tuple[str, str]]:
    """The function and the event column behind each name that the outputs read."""
    if shape.aggregates:
        return {name: (aggregate.function, str(aggregate.column)) for name, aggregate in shape.aggregates.items()}
    read = " ".join(shape.outputs.values())
    return {name: ("only", name) for name in [VISIBLE_AT, *shape.event_columns] if name in read or name == VISIBLE_AT}


def _answer(series: Series, selection: Selection, function: str) -> pa.Array:
    if function == "only":
        if (selection.spans.sizes > 1).any() or (selection.picked_spans.sizes > 1).any():
            raise Unsuited
        return series.column.take(np.r_[selection.spans.lo, selection.picked])
    parts = [[0 if function in ("count", "distinct") else np.nan], getattr(series, function)(selection.spans)]
    if len(selection.picked):
        parts.append(getattr(Series(series.column.take(selection.picked)), function)(selection.picked_spans))
    numbers, kind = pa.array(np.concatenate(parts), from_pandas=True), series.result_type(function)
    return (numbers.cast(pa.int64()) if pa.types.is_timestamp(kind) else numbers).cast(kind)
