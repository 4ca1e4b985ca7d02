"""The stored events of one source, and the task rows that look for them. All shapes of that source share it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from relforge.database.sql import quote
from relforge.features.rewrite import CONTEXT, ROW
from relforge.features.rows import Scratch, TaskRows
from relforge.features.scope import DERIVED
from relforge.features.shape import VISIBLE_AT, Shape, Source

# Sorting costs about as much as this many comparisons in a hash join, for each event and task row.
JOIN_FANOUT = 60


def once(method: Callable[[Any], Any]) -> Any:
    """A cached property. Before Python 3.12 the standard one locks its whole class, so scans would take turns."""

    def get(self: Any) -> Any:
        if method.__name__ not in vars(self):
            vars(self)[method.__name__] = method(self)
        return vars(self)[method.__name__]

    return property(get, doc=method.__doc__)


class Scan(AbstractContextManager["Scan"]):
    """Each table is made when a plan first needs it, and dropped when the scan is closed."""

    def __init__(self, rows: TaskRows, shapes: list[Shape], context: Callable[[Shape], str]) -> None:
        """`context` gives the task rows together with the values of a shape's scalar subqueries."""
        self.engine, self.scratch = rows.engine, Scratch(rows.engine)
        self.source = (shapes[0].source if shapes else None) or Source("", (), (), None)
        self.keys = [f"_rf_k{i}" for i in range(len(self.source.keys))]
        self.same_key = " AND ".join(f"{CONTEXT}.{key} = _rf_v.{key}" for key in self.keys) or "TRUE"
        self.shapes, self.context, self._rows = shapes, context, rows
        self._columns = sorted({quote(name.lower()) for shape in shapes for name in shape.row_columns})
        self._lags: dict[str, tuple[int, int, bool]] = {}
        self.is_shared = not {quote(name.lower()) for name in rows.timeline.entity_key} <= set(self._columns)
        """Whether task rows may ask the same question of the events. They then share a probe, answered once."""

    def __exit__(self, *_: object) -> None:
        self.scratch.drop()

    @once
    def links(self) -> str:
        """The task rows, each with its probe and its values for the keys."""
        anchors = "".join(f", {sql} AS {key}" for key, sql in zip(self.keys, self.shapes[0].anchors, strict=True))
        rows = f"{anchors} FROM {self.context(self.shapes[0])} AS {CONTEXT}"
        if not self.is_shared:
            return f"(SELECT *, {ROW} AS _rf_probe{rows})"
        alike = f"PARTITION BY {', '.join(self._columns)}" if self._columns else ""
        return self.scratch.table(f"SELECT *, min({ROW}) OVER ({alike}) AS _rf_probe{rows}")

    @once
    def probes(self) -> str:
        columns = ", ".join(["_rf_probe", *self.keys, *self._columns])
        return f"(SELECT {columns} FROM {self.links}{f' WHERE {ROW} = _rf_probe' * self.is_shared})"

    @once
    def events(self) -> str:
        source = self.source
        columns = {name: sql for shape in self.shapes for name, sql in shape.event_columns.items()}
        columns |= dict(zip(self.keys, source.keys, strict=True)) | {VISIBLE_AT: source.visible_at or "NULL"}
        tables = f"({self._rows.per_moment(source.per_moment)}) AS {DERIVED}" if source.per_moment else source.tables
        listed = ", ".join(f"{sql} AS {name}" for name, sql in columns.items())
        events = f"SELECT {listed} FROM {tables} WHERE {' AND '.join(source.filters) or 'TRUE'}"
        wanted = f"SEMI JOIN {self.probes} AS {CONTEXT} ON {self.same_key}" if self.keys else ""
        seen = f"WHERE {VISIBLE_AT} <= {self._rows.latest}" if source.visible_at else ""
        return self.scratch.table(f"SELECT * FROM ({events}) AS _rf_v {wanted} {seen}")

    @once
    def is_crowded(self) -> bool:
        """Whether comparing each probe with all events of its key would cost more than sorting them."""
        if not self.source.visible_at or (self._rows.has_few_cutoffs and len(self._columns) <= len(self.keys) + 2):
            return False
        counts = f"(SELECT {''.join(f'{key}, ' for key in self.keys)}count(*) AS n FROM {{}} GROUP BY ALL)"
        pairs, size = self.engine.rows(
            f"SELECT sum({CONTEXT}.n * _rf_v.n), sum({CONTEXT}.n + _rf_v.n) FROM {counts.format(self.probes)} "
            f"AS {CONTEXT} JOIN {counts.format(self.events)} AS _rf_v ON {self.same_key}"
        )[0]
        return bool(pairs) and pairs > JOIN_FANOUT * size

    @once
    def keys_match(self) -> bool:
        """Whether both sides' keys have the same types. Only then does sorting them together compare as a join does."""
        select = f"SELECT {''.join(f'{key}, ' for key in self.keys)}1 FROM {{}} LIMIT 0"
        events, probes = (self.engine.arrow(select.format(side)).schema for side in (self.events, self.probes))
        return bool(events == probes)

    def lag(self, column: str) -> tuple[int, int, bool]:
        """The least and most microseconds from a time column until its event is visible, and if that never varies."""
        if column not in self._lags:
            lag = f"epoch_us({VISIBLE_AT}) - epoch_us(TRY_CAST({column} AS TIMESTAMP))"
            measures = f"min({lag}), max({lag}), count({column}) = count(*) AND typeof(min({column})) = 'TIMESTAMP'"
            least, most, complete = self.engine.rows(f"SELECT {measures} FROM {self.events}")[0]
            self._lags[column] = (least or 0, most or 0, complete and least == most)
        return self._lags[column]
