"""The fastest plan: aggregate ranges of sorted events as arrays. The engine still evaluates every expression."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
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

SET = "_rf_set"
MANY_EVENTS = 100_000


def suits(shape: Shape) -> bool:
    plain = all(aggregate.column for aggregate in shape.aggregates.values())
    return bool(shape.source) and plain and not shape.groups and not shape.conditions


class Arrays:
    def __init__(self, ranges: Ranges) -> None:
        self.ranges, self.scan = ranges, ranges.scan

    def values(self, feature: Feature, shape: Shape) -> Values:
        """Raises Unsuited where the data needs another plan. Most outputs are found once for each set of events."""
        if feature.kind == "bag":
            raise Unsuited
        selection, inputs, alias = self.ranges.select(shape), self._inputs(shape), _alias(shape)
        direct = {f"{alias}.{name}": name for name in inputs}
        direct |= {f"coalesce({sql}, 0)": name for sql, name in direct.items() if not inputs[name].null_count}
        results = {output: inputs[direct[sql]] for output, sql in shape.outputs.items() if sql in direct}
        by_set = to_values(feature, pa.table({SET: inputs[SET]} | results), selection.size)
        others = {output: sql for output, sql in shape.outputs.items() if sql not in direct}
        by_row: Values = {}
        if any(CONTEXT in sql for sql in others.values()):
            by_row = to_values(feature, self.by_row(shape, others), len(selection.which))
        elif others:
            listed, read = _reading(others, inputs)
            table = self.scan.engine.arrow(f"SELECT {SET}, {listed} FROM given AS {alias}", given=read)
            by_set |= to_values(feature, table, selection.size)
        return {name: by_row[name] if name in by_row else by_set[name][selection.which] for name in shape.outputs}

    def by_row(self, shape: Shape, outputs: dict[str, str]) -> pa.Table:
        """Each task row's position and these outputs, in their own types."""
        selection, (listed, read) = self.ranges.select(shape), _reading(outputs, self._inputs(shape))
        first = selection.size - len(read)
        rows = np.flatnonzero(selection.which >= first)
        given = read.take(selection.which[rows] - first).append_column(ROW, pa.array(rows))
        tables = f"given AS {_alias(shape)} JOIN {self.scan.context(shape)} AS {CONTEXT} USING ({ROW})"
        return self.scan.engine.arrow(f"SELECT {ROW}, {listed} FROM {tables}", given=given)

    def _inputs(self, shape: Shape) -> dict[str, pa.Array]:
        """What the outputs read, for each set. Without an aggregate, the empty set has no result at all."""
        selection, wanted = self.ranges.select(shape), _wanted(shape)
        if any((selection, *need) not in self._answers for need in wanted.values()):
            raise Unsuited
        sets = pa.array(np.arange(0 if shape.aggregates else 1, selection.size))
        return {SET: sets} | {name: self._answers[selection, *need] for name, need in wanted.items()}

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

        def answer(name: str, column: pa.ChunkedArray) -> None:
            series = Series(column.combine_chunks())
            for selection, function in needs[name]:
                with suppress(Unsuited, pa.ArrowInvalid, pa.ArrowNotImplementedError), np.errstate(invalid="ignore"):
                    answers[selection, function, name] = _answer(series, selection, function)

        with ThreadPoolExecutor(2 if self.ranges.size > MANY_EVENTS else 1) as pool:
            for table in self.scan.read(needs, self.ranges.size):
                list(pool.map(answer, table.column_names, table.columns))
        return answers


def _alias(shape: Shape) -> str:
    return "_rf_a" if shape.aggregates else "_rf_v"


def _reading(outputs: dict[str, str], inputs: dict[str, pa.Array]) -> tuple[str, pa.Table]:
    """The outputs as a SELECT list, and the inputs that it reads."""
    listed = ", ".join(f"{sql} AS {quote(output)}" for output, sql in outputs.items())
    return listed, pa.table({name: array for name, array in inputs.items() if name == SET or name in listed})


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
