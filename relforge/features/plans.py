"""Lower Shapes for DuckDB. The shapes of one source share a scan, and each gets one of three plans:

- arrays: the common aggregates and the latest rows, from ranges of the sorted events, whatever their length;
- range: for other aggregates where keys have many events, each task row reads only its range of them;
- join: a hash join of events and task rows.
"""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from relforge.database.sql import quote
from relforge.features.arrays import Arrays, suits
from relforge.features.feature import Feature
from relforge.features.once import once
from relforge.features.ranges import Ranges
from relforge.features.rewrite import AS_OF, CONTEXT, ROW
from relforge.features.scan import SAME_KEY, Scan
from relforge.features.shape import VISIBLE_AT, Shape
from relforge.features.spans import Spans, Unsuited
from relforge.features.values import Values, to_values


class Planner:
    def __init__(self, scan: Scan) -> None:
        self.scan = scan

    def values(self, feature: Feature, shape: Shape) -> Values:
        if suits(shape):
            with suppress(Unsuited):
                return self._arrays.values(feature, shape)
        return to_values(feature, self.scan.engine.arrow(self.query(shape)), self.scan.rows.size)

    def select(self, shape: Shape) -> str:
        """As `query`, by the fastest plan."""
        if suits(shape):
            with suppress(Unsuited):
                return f"FROM {self.scan.scratch.store(self._arrays.by_row(shape, shape.outputs))}"
        return self.query(shape)

    def query(self, shape: Shape) -> str:
        """A SELECT of the task row's position and the outputs. It is valid until the scan is closed."""
        outputs = ", ".join(f"{sql} AS {quote(name)}" for name, sql in shape.outputs.items())
        if not shape.source:
            return f"SELECT {CONTEXT}.{ROW}, {outputs} FROM {self.scan.context(shape)} AS {CONTEXT}"
        head = f"SELECT {CONTEXT}.{ROW}, {outputs} FROM {self.scan.links} AS {CONTEXT}"
        if not shape.aggregates and not shape.groups:
            columns = "".join(f", _rf_v.{name}" for name in shape.event_columns)
            events = f"SELECT {CONTEXT}._rf_probe{columns} FROM {self._pairs(shape)}"
            return f"{head} JOIN ({events}) AS _rf_v USING (_rf_probe)"
        listed = shape.groups | {name: aggregate.sql for name, aggregate in shape.aggregates.items()}
        columns = ", ".join(f"{sql} AS {name}" for name, sql in listed.items())
        grouping = ", ".join([f"{CONTEXT}._rf_probe", *shape.groups.values()])
        totals = f"SELECT {CONTEXT}._rf_probe, {columns} FROM {self._pairs(shape)} GROUP BY {grouping}"
        return f"{head} {'JOIN' if shape.groups else 'LEFT JOIN'} ({totals}) AS _rf_a USING (_rf_probe)"

    def _pairs(self, shape: Shape) -> str:
        """A FROM clause of the probes, each with the events that it reads."""
        scan, tests = self.scan, [*map(str, shape.bounds), *shape.conditions]
        if shape.limit and not shape.conditions:
            with suppress(Unsuited):
                return self._latest(shape)
        if shape.bounds and scan.is_crowded:
            pairs = f"{self._within(self._ranges.order, *self._ranges.limits(shape))} AND {' AND '.join(tests)}"
        else:
            tests += [SAME_KEY] + [f"_rf_v.{VISIBLE_AT} <= {AS_OF}"] * bool(scan.source.visible_at)
            pairs = f"{scan.probes} AS {CONTEXT} JOIN {scan.events} AS _rf_v ON {' AND '.join(tests)}"
        if not shape.limit:
            return pairs
        order = ", ".join(f"_rf_v.{column} {direction}" for column, direction in shape.order)
        rank = f"row_number() OVER (PARTITION BY {CONTEXT}._rf_probe ORDER BY {order})"
        chosen = f"SELECT {CONTEXT}._rf_probe, _rf_v.* FROM {pairs} QUALIFY {rank} <= {shape.limit}"
        return f"{scan.probes} AS {CONTEXT} JOIN ({chosen}) AS _rf_v USING (_rf_probe)"

    def _latest(self, shape: Shape) -> str:
        selection = self._ranges.select(shape)
        spans, extra = selection.spans, selection.picked_spans
        rows = np.flatnonzero(selection.which)
        sets, shift = selection.which[rows] - 1, self._ranges.size
        chosen = Spans(np.r_[spans.lo, extra.lo + shift][sets], np.r_[spans.hi, extra.hi + shift][sets])
        events = np.r_[np.arange(shift), selection.picked][chosen.members]
        return self._within(np.repeat(rows, chosen.sizes), events, events + 1)

    def _within(self, rows: np.ndarray, lo: np.ndarray, hi: np.ndarray) -> str:
        """A FROM clause of the probes among `rows`, each with the events from its `lo` up to its `hi`."""
        scan = self.scan
        ranges = scan.scratch.store(pa.table({"_rf_probe": rows, "_rf_lo": lo, "_rf_hi": hi}))
        probes = f"SELECT *, unnest(range(_rf_lo, _rf_hi)) AS _rf_id FROM {ranges} JOIN {scan.probes} USING (_rf_probe)"
        return f"({probes}) AS {CONTEXT} JOIN {scan.events} AS _rf_v ON {CONTEXT}._rf_id = _rf_v.rowid"

    @once
    def _ranges(self) -> Ranges:
        return Ranges(self.scan)

    @once
    def _arrays(self) -> Arrays:
        return Arrays(self._ranges)
