"""Number a scan's events by key and time, so that what a task row sees of them is a range of numbers.

The ends of all ranges are sorted in among the events, once. A running count then gives each end its number, and
running sums give the totals up to it. DuckDB's ASOF join does the same, but is far slower when there are many keys.
"""

from relforge.features.rewrite import AS_OF, CONTEXT
from relforge.features.scan import Scan, once
from relforge.features.shape import VISIBLE_AT, Shape

# Running sums are integers in units of 2^-40. Exact arithmetic keeps a value independent of other keys and times.
FIXED_POINT = 2**40
SO_FAR = "OVER (ROWS UNBOUNDED PRECEDING)"
REVERSED = {"DESC": "ASC", "ASC": "DESC", "FIRST": "LAST", "LAST": "FIRST", "NULLS": "NULLS"}


class Ranges:
    """Serves `shapes`. Those in `summed` get running sums; among equal times, the first under `ties` comes last."""

    def __init__(self, scan: Scan, shapes: list[Shape], summed: list[Shape], ties: list[tuple[str, str]]) -> None:
        self.scan, self._ties = scan, ties
        self._slots = list(dict.fromkeys(end for shape in shapes for end in self._ends(shape)))
        aggregates = [a for shape in summed for a in shape.aggregates.values() if a.column and a.column != "*"]
        self._counted = list(dict.fromkeys(str(aggregate.column) for aggregate in aggregates))
        self._summed = list(dict.fromkeys(str(a.column) for a in aggregates if a.function != "count"))

    def members(self, shape: Shape, last: int | None) -> str:
        """A SELECT of each probe with the row ids of the events in its range, or of the `last` few."""
        first = f"greatest(lo._rf_pos, hi._rf_pos - {last})" if last else "lo._rf_pos"
        positions = f"SELECT _rf_probe, unnest(range({first} + 1, hi._rf_pos + 1)) AS _rf_pos FROM {self._both(shape)}"
        numbered = f"SELECT _rf_id, _rf_pos FROM {self._numbered} WHERE _rf_slot IS NULL"
        return f"SELECT _rf_probe, _rf_id FROM ({positions}) JOIN ({numbered}) USING (_rf_pos)"

    def totals(self, shape: Shape) -> str:
        """A SELECT of each probe's counts, sums and means, as differences of running sums."""
        columns = []
        for name, aggregate in shape.aggregates.items():
            counter = "_rf_pos" if aggregate.column == "*" else f"_rf_n{aggregate.column}"
            count = f"(hi.{counter} - lo.{counter})"
            total = f"CAST(hi._rf_s{aggregate.column} - lo._rf_s{aggregate.column} AS DOUBLE) / {FIXED_POINT}"
            forms = {"count": count, "sum": f"CASE WHEN {count} > 0 THEN {total} END", "avg": f"{total} / nullif({count}, 0)"}
            columns.append(f"{forms[aggregate.function]} AS {name}")
        return f"SELECT _rf_probe, {', '.join(columns)} FROM {self._both(shape)}"

    def _ends(self, shape: Shape) -> tuple[str, str]:
        """The moments after which, and up to which, the events that the bounds can admit become visible."""
        starts, ends = [], [AS_OF]
        for bound in shape.bounds:
            least, most, _ = self.scan.lag(bound.column)
            if bound.operator.startswith(">"):
                starts.append(f"{bound.moment} + to_microseconds({least - (bound.operator == '>=')})")
            else:
                ends.append(f"{bound.moment} + to_microseconds({most - (bound.operator == '<')})")
        return f"greatest({', '.join(starts)})" if starts else "TIMESTAMP '-infinity'", f"least({', '.join(ends)})"

    def _both(self, shape: Shape) -> str:
        """A FROM clause of the two ends, `lo` and `hi`, of each range that is not empty."""
        lo, hi = (
            f"(SELECT _rf_id AS _rf_probe, * FROM {self._edges} WHERE _rf_slot = {self._slots.index(end)})"
            for end in self._ends(shape)
        )
        return f"{lo} AS lo JOIN {hi} AS hi USING (_rf_probe) WHERE lo._rf_pos < hi._rf_pos"

    @once
    def _merged(self) -> str:
        scan, keys = self.scan, "".join(f"{key}, " for key in self.scan.keys)
        carried = "".join(f", {column}" for column in dict.fromkeys([*dict(self._ties), *self._counted]))
        events = f"SELECT {keys}{VISIBLE_AT}, CAST(NULL AS SMALLINT) AS _rf_slot, rowid AS _rf_id{carried} FROM {scan.events}"
        known = " AND ".join(f"{key} IS NOT NULL" for key in scan.keys) or "TRUE"
        ends = (
            f"SELECT {keys}unnest([{', '.join(self._slots)}]) AS {VISIBLE_AT}, "
            f"CAST(unnest(range({len(self._slots)})) AS SMALLINT) AS _rf_slot, _rf_probe AS _rf_id "
            f"FROM {scan.probes} AS {CONTEXT} WHERE {known}"
        )
        ties = "".join(f", {column} {' '.join(map(REVERSED.__getitem__, way.split()))}" for column, way in self._ties)
        return scan.scratch.table(
            f"SELECT _rf_slot, _rf_id{''.join(f', {column}' for column in self._counted)} "
            f"FROM ({events} UNION ALL BY NAME {ends}) ORDER BY {keys}{VISIBLE_AT}, _rf_slot NULLS FIRST{ties}"
        )

    @once
    def _numbered(self) -> str:
        position = f"count(CASE WHEN _rf_slot IS NULL THEN 1 END) {SO_FAR}"
        return self.scan.scratch.table(f"SELECT _rf_slot, _rf_id, {position} AS _rf_pos FROM {self._merged}")

    @once
    def _edges(self) -> str:
        if not self._counted:
            return str(self._numbered)
        running = [f"count(CASE WHEN _rf_slot IS NULL THEN 1 END) {SO_FAR} AS _rf_pos"]
        running += [f"count({column}) {SO_FAR} AS _rf_n{column}" for column in self._counted]
        for column in self._summed:
            fixed = f"CAST(CAST({column} AS DOUBLE) * {FIXED_POINT} AS HUGEINT)"
            running.append(f"coalesce(sum({fixed}) {SO_FAR}, 0) AS _rf_s{column}")
        return self.scan.scratch.table(
            f"SELECT _rf_slot, _rf_id, {', '.join(running)} FROM {self._merged} QUALIFY _rf_slot IS NOT NULL"
        )
