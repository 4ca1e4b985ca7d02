"""The stored events of one source, and the task rows that look for them. All shapes of that source share it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager

import pyarrow as pa

from relforge.database.sql import quote
from relforge.features.once import once
from relforge.features.rewrite import CONTEXT, ROW
from relforge.features.rows import KEY, Anchored, Scratch, TaskRows
from relforge.features.scope import DERIVED
from relforge.features.shape import VISIBLE_AT, Shape, Source

# Reading events by their range costs about as much as this many comparisons in a hash join, for each event and row.
JOIN_FANOUT = 30
CELLS_AT_ONCE = 16_000_000
REVERSED = {"DESC": "ASC", "ASC": "DESC", "FIRST": "LAST", "LAST": "FIRST", "NULLS": "NULLS"}
SAME_KEY = f"{CONTEXT}.{KEY} = _rf_v.{KEY}"


def oldest_first(order: list[tuple[str, str]]) -> list[str]:
    """The opposite of an ORDER BY, so that the rows that LIMIT keeps come last."""
    return [f"{column} {' '.join(REVERSED[word] for word in way.split())}" for column, way in order]


class Scan(AbstractContextManager["Scan"]):
    """Each table is made when a plan first needs it, and dropped when the scan is closed."""

    def __init__(self, rows: TaskRows, shapes: list[Shape], context: Callable[[Shape], str]) -> None:
        """`context` gives the task rows together with the values of a shape's scalar subqueries."""
        self.rows, self.engine, self.scratch = rows, rows.engine, Scratch(rows.engine)
        self.source = (shapes[0].source if shapes else None) or Source("", (), (), None)
        self.shapes, self.context = shapes, context
        self.ties = next((shape.order for shape in shapes if shape.limit), [])
        """Orders the events that become visible together."""
        self._columns = sorted({quote(name.lower()) for shape in shapes for name in shape.row_columns})
        self.is_shared = not {quote(name.lower()) for name in rows.timeline.entity_key} <= set(self._columns)
        """Whether task rows may ask the same question of the events. They then share a probe, answered once."""

    def __exit__(self, *_: object) -> None:
        self.scratch.drop()

    @once
    def anchored(self) -> Anchored:
        return self.rows.anchored(self.context(self.shapes[0]), tuple(self.shapes[0].anchors))

    @once
    def links(self) -> str:
        """The task rows, each with its probe and the number of its key."""
        if not self.is_shared:
            return f"(SELECT *, {ROW} AS _rf_probe FROM {self.anchored.rows})"
        alike = f"PARTITION BY {', '.join(self._columns)}" if self._columns else ""
        return self.scratch.table(f"SELECT *, min({ROW}) OVER ({alike}) AS _rf_probe FROM {self.anchored.rows}")

    @once
    def probes(self) -> str:
        columns = ", ".join(["_rf_probe", KEY, *self._columns])
        return f"(SELECT {columns} FROM {self.links}{f' WHERE {ROW} = _rf_probe' * self.is_shared})"

    @once
    def events(self) -> str:
        """In order of key and then of time, so that what a task row sees is a range of row ids."""
        source, keys = self.source, [f"_rf_k{i}" for i in range(len(self.source.keys))]
        columns = {name: sql for shape in self.shapes for name, sql in shape.event_columns.items()}
        columns[VISIBLE_AT] = source.visible_at or "TIMESTAMP '1970-01-01'"
        listed = ", ".join(f"{sql} AS {name}" for name, sql in [*columns.items(), *zip(keys, source.keys, strict=True)])
        tables = f"({self.rows.per_moment(source.per_moment)}) AS {DERIVED}" if source.per_moment else source.tables
        events = f"SELECT {listed} FROM {tables} WHERE {' AND '.join(source.filters) or 'TRUE'}"
        wanted = " AND ".join(f"_rf_v.{key} = _rf_keys.{key}" for key in keys) or "TRUE"
        seen = f"WHERE {VISIBLE_AT} <= {self.rows.latest}" if source.visible_at else ""
        select = (
            f"SELECT {KEY}, {', '.join(columns)} FROM ({events}) AS _rf_v JOIN {self.anchored.keys} AS _rf_keys "
            f"ON {wanted} {seen} ORDER BY {', '.join([KEY, VISIBLE_AT, *oldest_first(self.ties)])}"
        )
        return self.scratch.table(self.rows.with_labels(select))

    def read(self, columns: Iterable[str], size: int) -> Iterator[pa.Table]:
        """Columns of the `size` events, a few at a time."""
        names, step = list(columns), max(1, CELLS_AT_ONCE // max(1, size))
        for start in range(0, len(names), step):
            yield self.engine.arrow(f"SELECT {', '.join(names[start : start + step])} FROM {self.events}")

    @once
    def is_crowded(self) -> bool:
        """Whether comparing each probe with all events of its key would cost more than reading ranges."""
        if not self.source.visible_at:
            return False
        counts = f"(SELECT {KEY}, count(*) AS n FROM {{}} GROUP BY ALL)"
        pairs, size = self.engine.rows(
            f"SELECT sum({CONTEXT}.n * _rf_v.n), sum({CONTEXT}.n + _rf_v.n) FROM {counts.format(self.probes)} "
            f"AS {CONTEXT} JOIN {counts.format(self.events)} AS _rf_v ON {SAME_KEY}"
        )[0]
        return bool(pairs) and pairs > JOIN_FANOUT * size
