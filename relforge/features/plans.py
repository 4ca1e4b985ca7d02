"""Lower Shapes to DuckDB. The shapes of one source share a scan, and each gets one of three plans:

- join: a hash join of events and task rows, when each key has few of one or the other;
- range: each task row reads only its range of the events in time order, when they are many or only the latest count;
- running sums: counts, sums and means over a range are differences of two totals, whatever its length.
"""

from typing import Literal

from relforge.database.sql import quote
from relforge.features.ranges import Ranges
from relforge.features.rewrite import AS_OF, CONTEXT, ROW
from relforge.features.scan import Scan, once
from relforge.features.shape import VISIBLE_AT, Shape


class Planner:
    def __init__(self, scan: Scan) -> None:
        self.scan = scan

    def query(self, shape: Shape) -> str:
        """A SELECT of the task row's position and the outputs. It is valid until the scan is closed."""
        outputs = ", ".join(f"{sql} AS {quote(name)}" for name, sql in shape.outputs.items())
        if not shape.source:
            return f"SELECT {CONTEXT}.{ROW}, {outputs} FROM {self.scan.context(shape)} AS {CONTEXT}"
        head = f"SELECT {CONTEXT}.{ROW}, {outputs} FROM {self.scan.links} AS {CONTEXT}"
        if not shape.aggregates and not shape.groups:
            columns = "".join(f", _rf_v.{name}" for name in shape.event_columns)
            return f"{head} JOIN (SELECT {CONTEXT}._rf_probe{columns} FROM {self._pairs(shape)}) AS _rf_v USING (_rf_probe)"
        if self.plan(shape) == "running sums":
            totals = self._ranges.totals(shape)
        else:
            columns = shape.groups | {name: aggregate.sql for name, aggregate in shape.aggregates.items()}
            listed = ", ".join(f"{sql} AS {name}" for name, sql in columns.items())
            grouping = ", ".join([f"{CONTEXT}._rf_probe", *shape.groups.values()])
            totals = f"SELECT {CONTEXT}._rf_probe, {listed} FROM {self._pairs(shape)} GROUP BY {grouping}"
        return f"{head} {'JOIN' if shape.groups else 'LEFT JOIN'} ({totals}) AS _rf_a USING (_rf_probe)"

    def plan(self, shape: Shape) -> Literal["join", "range", "running sums"]:
        if self._takes_latest(shape):
            return "range"
        if not self.scan.is_crowded or not self.scan.keys_match:
            return "join"
        additive = shape.aggregates and all(aggregate.column for aggregate in shape.aggregates.values())
        if additive and not (shape.groups or shape.limit) and self._is_exact(shape):
            return "running sums"
        return "range" if shape.bounds else "join"

    def _pairs(self, shape: Shape) -> str:
        """A FROM clause of the probes, each with the events that it reads."""
        scan, latest_only = self.scan, self._takes_latest(shape)
        tests, probes = [*map(str, shape.bounds), *shape.conditions], scan.probes
        if self.plan(shape) == "range":
            members = self._ranges.members(shape, shape.limit if latest_only else None)
            probes = f"(SELECT * FROM ({members}) JOIN {probes} USING (_rf_probe))"
            tests.append(f"{CONTEXT}._rf_id = _rf_v.rowid")
        else:
            tests += [scan.same_key] + [f"_rf_v.{VISIBLE_AT} <= {AS_OF}"] * bool(scan.source.visible_at)
        pairs = f"{probes} AS {CONTEXT} JOIN {scan.events} AS _rf_v ON {' AND '.join(tests)}"
        if not shape.limit or latest_only:
            return pairs
        order = ", ".join(f"_rf_v.{column} {direction}" for column, direction in shape.order)
        rank = f"row_number() OVER (PARTITION BY {CONTEXT}._rf_probe ORDER BY {order})"
        chosen = f"SELECT {CONTEXT}._rf_probe, _rf_v.* FROM {pairs} QUALIFY {rank} <= {shape.limit}"
        return f"{scan.probes} AS {CONTEXT} JOIN ({chosen}) AS _rf_v USING (_rf_probe)"

    @once
    def _ranges(self) -> Ranges:
        ranged = [shape for shape in self.scan.shapes if self.plan(shape) != "join"]
        summed = [shape for shape in ranged if self.plan(shape) == "running sums"]
        return Ranges(self.scan, ranged, summed, self._newest_first[1:])

    @once
    def _newest_first(self) -> list[tuple[str, str]]:
        """The one order, among those of the shapes with a LIMIT, in which the events are numbered."""
        for shape in self.scan.shapes:
            if shape.limit and shape.order[0][1].startswith("DESC") and self._is_exact(shape):
                if self.scan.lag(shape.order[0][0])[2] and self.scan.keys_match:
                    return shape.order
        return []

    def _takes_latest(self, shape: Shape) -> bool:
        """Whether the rows that LIMIT keeps are the end of a range."""
        return bool(shape.limit) and shape.order == self._newest_first and self._is_exact(shape)

    def _is_exact(self, shape: Shape) -> bool:
        """Whether a probe reads every event in its range."""
        is_timed = bool(self.scan.source.visible_at)
        return is_timed and not shape.conditions and all(self.scan.lag(bound.column)[2] for bound in shape.bounds)
