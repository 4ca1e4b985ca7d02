"""Lower Shapes to DuckDB. The shapes of one source share a stored scan of its events, and each picks a plan:

- join: a hash join of events and task rows, when each key has few of one or the other;
- range: events are numbered in time order and an ASOF join finds each row's first and last, when they are many;
- running sums: counts, sums and means over such a range are differences of two prefix sums, whatever its length.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from relforge.database.sql import quote
from relforge.features.rewrite import AS_OF, CONTEXT, ROW
from relforge.features.rows import Scratch, TaskRows
from relforge.features.scope import DERIVED
from relforge.features.shape import VISIBLE_AT, Shape, Source

# Sorting costs about as much as this many comparisons in a hash join, for each event and task row.
JOIN_FANOUT = 40
# Prefix sums are integers in units of 2^-40. Exact arithmetic keeps a value independent of all other keys and times.
FIXED_POINT = 2**40


def _once(method: Callable[[Any], Any]) -> Any:
    """A cached property. Before Python 3.12 the standard one locks the whole class, so scans would wait for each other."""

    def get(self: Any) -> Any:
        if method not in self.cache:
            self.cache[method] = method(self)
        return self.cache[method]

    return property(get, doc=method.__doc__)


class Scan(AbstractContextManager["Scan"]):
    """The stored events of one source, and the task rows that look for them."""

    def __init__(self, rows: TaskRows, shapes: list[Shape], context: Callable[[Shape], str]) -> None:
        """`context` gives the task rows together with the values of a shape's scalar subqueries."""
        self.engine, self.scratch = rows.engine, Scratch(rows.engine)
        self.source = (shapes and shapes[0].source) or Source("", (), (), None)
        self.keys = [f"_rf_k{i}" for i in range(len(self.source.keys))]
        self._rows, self._shapes, self._context = rows, shapes, context
        self.cache: dict[object, Any] = {}
        self._lags: dict[str, tuple[int, int, bool]] = {}

    def __exit__(self, *_: object) -> None:
        self.scratch.drop()

    def query(self, shape: Shape) -> str:
        """A SELECT of the task row's position and the outputs. It is valid until the scan is closed."""
        outputs = ", ".join(f"{sql} AS {quote(name)}" for name, sql in shape.outputs.items())
        if not shape.source:
            return f"SELECT {CONTEXT}.{ROW}, {outputs} FROM {self._context(shape)} AS {CONTEXT}"
        head = f"SELECT {CONTEXT}.{ROW}, {outputs} FROM {self._links} AS {CONTEXT}"
        if not shape.aggregates and not shape.groups:
            columns = "".join(f", _rf_v.{name}" for name in shape.event_columns)
            pairs = f"SELECT {CONTEXT}._rf_probe{columns} FROM {self._pairs(shape)}"
            return f"{head} JOIN ({pairs}) AS _rf_v USING (_rf_probe)"
        if self._can_run_sums(shape):
            totals = self._running_sums(shape)
        else:
            columns = {**shape.groups, **{name: aggregate.sql for name, aggregate in shape.aggregates.items()}}
            listed = ", ".join(f"{sql} AS {name}" for name, sql in columns.items())
            grouping = ", ".join([f"{CONTEXT}._rf_probe", *shape.groups.values()])
            totals = f"SELECT {CONTEXT}._rf_probe, {listed} FROM {self._pairs(shape)} GROUP BY {grouping}"
        return f"{head} {'JOIN' if shape.groups else 'LEFT JOIN'} ({totals}) AS _rf_a USING (_rf_probe)"

    @_once
    def _probe_columns(self) -> list[str]:
        return sorted({quote(name.lower()) for shape in self._shapes for name in shape.row_columns})

    @_once
    def _links(self) -> str:
        """The task rows. Those that ask the same question of the events share a probe, which is answered once."""
        context = self._context(self._shapes[0])
        anchors = "".join(f", {sql} AS {key}" for key, sql in zip(self.keys, self._shapes[0].anchors, strict=True))
        if {quote(name.lower()) for name in self._rows.timeline.entity_key} <= set(self._probe_columns):
            return f"(SELECT *, {ROW} AS _rf_probe{anchors} FROM {context} AS {CONTEXT})"
        alike = f"PARTITION BY {', '.join(self._probe_columns)}" if self._probe_columns else ""
        probe = f"min({ROW}) OVER ({alike}) AS _rf_probe"
        return self.scratch.table(f"SELECT *, {probe}{anchors} FROM {context} AS {CONTEXT}")

    @_once
    def _probes(self) -> str:
        columns = ", ".join(["_rf_probe", *self.keys, *self._probe_columns])
        return f"(SELECT {columns} FROM {self._links} WHERE {ROW} = _rf_probe)"

    @_once
    def _events(self) -> str:
        source = self.source
        columns = {name: sql for shape in self._shapes for name, sql in shape.event_columns.items()}
        columns |= dict(zip(self.keys, source.keys, strict=True)) | {VISIBLE_AT: source.visible_at or "NULL"}
        tables = f"({self._rows.per_moment(source.per_moment)}) AS {DERIVED}" if source.per_moment else source.tables
        listed = ", ".join(f"{sql} AS {name}" for name, sql in columns.items())
        events = f"SELECT {listed} FROM {tables} WHERE {' AND '.join(source.filters) or 'TRUE'}"
        wanted = f"SEMI JOIN {self._probes} AS {CONTEXT} ON {self._same_key}" if self.keys else ""
        seen = f"WHERE {VISIBLE_AT} <= {self._rows.latest}" if source.visible_at else ""
        return self.scratch.table(f"SELECT * FROM ({events}) AS _rf_v {wanted} {seen}")

    @property
    def _same_key(self) -> str:
        return " AND ".join(f"{CONTEXT}.{key} = _rf_v.{key}" for key in self.keys) or "TRUE"

    @_once
    def _is_crowded(self) -> bool:
        """Whether comparing each probe with all events of its key would cost more than sorting them."""
        if not self.source.visible_at:
            return False
        counts = f"(SELECT {''.join(f'{key}, ' for key in self.keys)}count(*) AS n FROM {{}} GROUP BY ALL)"
        pairs, size = self.engine.rows(
            f"SELECT sum({CONTEXT}.n * _rf_v.n), sum({CONTEXT}.n + _rf_v.n) FROM {counts.format(self._probes)} "
            f"AS {CONTEXT} JOIN {counts.format(self._events)} AS _rf_v ON {self._same_key}"
        )[0]
        return bool(pairs) and pairs > JOIN_FANOUT * size

    def _pairs(self, shape: Shape) -> str:
        """A FROM clause of the probes, each with the events that it reads."""
        latest_only = self._takes_latest(shape)
        tests = [*map(str, shape.bounds), *shape.conditions]
        if latest_only or (shape.bounds and self._is_crowded):
            ties = shape.order[1:] if latest_only else []
            first = f"greatest(_rf_lo, _rf_hi - {shape.limit} + 1)" if latest_only and shape.limit else "_rf_lo"
            probes = f"(SELECT *, unnest(range({first}, _rf_hi + 1)) AS _rf_pos FROM {self._ranges(shape)})"
            events, join = self._numbered(tuple(ties)), f"{CONTEXT}._rf_pos = _rf_v._rf_pos"
        else:
            probes, events, join = self._probes, self._events, self._same_key
            tests += [f"_rf_v.{VISIBLE_AT} <= {AS_OF}"] if self.source.visible_at else []
        pairs = f"{probes} AS {CONTEXT} JOIN {events} AS _rf_v ON {' AND '.join([join, *tests])}"
        if not shape.limit or latest_only:
            return pairs
        order = ", ".join(f"_rf_v.{column} {direction}" for column, direction in shape.order)
        rank = f"row_number() OVER (PARTITION BY {CONTEXT}._rf_probe ORDER BY {order})"
        chosen = f"SELECT {CONTEXT}._rf_probe, _rf_v.* FROM {pairs} QUALIFY {rank} <= {shape.limit}"
        return f"{self._probes} AS {CONTEXT} JOIN ({chosen}) AS _rf_v USING (_rf_probe)"

    def _takes_latest(self, shape: Shape) -> bool:
        """Whether the rows that LIMIT keeps are the end of a range."""
        if not (shape.limit and shape.order[0][1].startswith("DESC") and self._is_exact(shape)):
            return False
        return self._lag(shape.order[0][0])[2]

    def _is_exact(self, shape: Shape) -> bool:
        """Whether a probe reads every event in its range."""
        return (
            bool(self.source.visible_at) and not shape.conditions and all(self._lag(b.column)[2] for b in shape.bounds)
        )

    def _lag(self, column: str) -> tuple[int, int, bool]:
        """The least and most microseconds from a time column until its event is visible, and if that never varies."""
        if column not in self._lags:
            if self.engine.rows(f"DESCRIBE SELECT {column} FROM {self._events}")[0][1] != "TIMESTAMP":
                return 0, 0, False
            lag = f"epoch_us({VISIBLE_AT}) - epoch_us({column})"
            measures = f"min({lag}), max({lag}), count({column}) = count(*)"
            least, most, complete = self.engine.rows(f"SELECT {measures} FROM {self._events}")[0]
            self._lags[column] = (least or 0, most or 0, complete and least == most)
        return self._lags[column]

    def _numbered(self, ties: tuple[tuple[str, str], ...] = ()) -> str:
        """The events, numbered from 1 by key and time. Among equal times, the first under `ties` comes last."""
        opposite = {"DESC": "ASC", "ASC": "DESC", "FIRST": "LAST", "LAST": "FIRST", "NULLS": "NULLS"}
        reverse = [f"{column} {' '.join(opposite[word] for word in way.split())}" for column, way in ties]
        order = ", ".join([*self.keys, VISIBLE_AT, *reverse])
        return self.scratch.table(f"SELECT *, row_number() OVER (ORDER BY {order}) AS _rf_pos FROM {self._events}")

    @_once
    def _marks(self) -> str:
        """For each key and time, the numbers of its first and last event, and of the key's first."""
        keys = "".join(f"{key}, " for key in self.keys)
        counts = (
            f"SELECT {keys}{VISIBLE_AT}, count(*) AS n FROM {self._events} GROUP BY ALL ORDER BY {keys}{VISIBLE_AT}"
        )
        last = "CAST(sum(n) OVER (ROWS UNBOUNDED PRECEDING) AS BIGINT)"
        return self.scratch.table(
            f"SELECT *, {last} AS _rf_hi, _rf_hi - n + 1 AS _rf_lo FROM {self.scratch.table(counts)}"
        )

    def _ranges(self, shape: Shape) -> str:
        """The probes that have events, with the numbers of the first and last that their bounds can admit."""
        starts, ends = [], [AS_OF]
        for bound in shape.bounds:
            least, most, _ = self._lag(bound.column)
            if bound.operator.startswith(">"):
                starts.append(f"{bound.moment} + to_microseconds({least + (bound.operator == '>')})")
            else:
                ends.append(f"{bound.moment} + to_microseconds({most - (bound.operator == '<')})")
        probe = f"SELECT {CONTEXT}.*, _rf_v.{{}} FROM {{}} AS {CONTEXT}"
        same = "".join(f"{CONTEXT}.{key} = _rf_v.{key} AND " for key in self.keys)
        asof = f"ASOF JOIN {self._marks} AS _rf_v ON {same}"
        ended = self.scratch.table(
            f"{probe.format('_rf_hi', self._probes)} {asof}least({', '.join(ends)}) >= _rf_v.{VISIBLE_AT}"
        )
        if starts:
            started = f"{asof}greatest({', '.join(starts)}) <= _rf_v.{VISIBLE_AT}"
        else:
            firsts = f"SELECT {''.join(f'{key}, ' for key in self.keys)}min(_rf_lo) AS _rf_lo FROM {self._marks} GROUP BY ALL"
            started = f"JOIN ({firsts}) AS _rf_v ON {self._same_key}"
        return self.scratch.table(f"SELECT * FROM ({probe.format('_rf_lo', ended)} {started}) WHERE _rf_lo <= _rf_hi")

    def _can_run_sums(self, shape: Shape) -> bool:
        additive = all(aggregate.column for aggregate in shape.aggregates.values())
        return additive and not (shape.groups or shape.limit) and self._is_crowded and self._is_exact(shape)

    @_once
    def _prefix_sums(self) -> str:
        """Totals up to and including each mark, by the number of its last event; and zeros under the number 0."""
        totals = {"_rf_n_all": "count(*)"}
        for aggregate in (a for shape in self._shapes if self._can_run_sums(shape) for a in shape.aggregates.values()):
            if aggregate.column != "*":
                totals[f"_rf_n{aggregate.column}"] = f"count({aggregate.column})"
            if aggregate.function != "count":
                fixed = f"CAST(CAST({aggregate.column} AS DOUBLE) * {FIXED_POINT} AS HUGEINT)"
                totals[f"_rf_s{aggregate.column}"] = f"coalesce(sum({fixed}), 0)"
        order = ", ".join([*self.keys, VISIBLE_AT])
        listed = ", ".join(f"{sql} AS {name}" for name, sql in totals.items())
        steps = self.scratch.table(f"SELECT {listed} FROM {self._events} GROUP BY {order} ORDER BY {order}")
        running = ", ".join(
            f"CAST(sum({name}) OVER (ROWS UNBOUNDED PRECEDING) AS {'BIGINT' if name.startswith('_rf_n') else 'HUGEINT'}) AS {name}"
            for name in totals
        )
        return self.scratch.table(f"SELECT {running} FROM {steps} UNION ALL SELECT {', '.join('0' * len(totals))}")

    def _running_sums(self, shape: Shape) -> str:
        columns = []
        for name, aggregate in shape.aggregates.items():
            column = "_all" if aggregate.column == "*" else aggregate.column
            count = f"(hi._rf_n{column} - lo._rf_n{column})"
            total = f"CAST(hi._rf_s{column} - lo._rf_s{column} AS DOUBLE) / {FIXED_POINT}"
            forms = {
                "count": count,
                "sum": f"CASE WHEN {count} > 0 THEN {total} END",
                "avg": f"{total} / nullif({count}, 0)",
            }
            columns.append(f"{forms[aggregate.function]} AS {name}")
        return (
            f"SELECT _rf_probe, {', '.join(columns)} FROM {self._ranges(shape)} "
            f"JOIN {self._prefix_sums} AS hi ON hi._rf_n_all = _rf_hi "
            f"JOIN {self._prefix_sums} AS lo ON lo._rf_n_all = _rf_lo - 1"
        )
