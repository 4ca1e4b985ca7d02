"""Lower a Shape to plain joins, windows and GROUP BY, which every engine runs. The SQL here is still DuckDB's.

A key that many task rows share can have very many events. There, time is cut into buckets and joined by equality, so
that a task row is compared only with the events near its cutoff.
"""

import re
from dataclasses import dataclass
from datetime import timedelta

from sqlglot import exp

from relforge.database.sql import equal, quote
from relforge.database.visibility import NEVER, Timeline
from relforge.features.export.expressions import UNITS
from relforge.features.export.moments import for_each_moment
from relforge.features.rewrite import AS_OF, CONTEXT, parse, render
from relforge.features.scope import DERIVED
from relforge.features.shape import VISIBLE_AT, Shape

DAY = timedelta(days=1).total_seconds()
LONG_LIVED = -(10**15)
"""The bucket of events that stay among the latest for more than a day."""


@dataclass(frozen=True)
class Block:
    """`outputs` are SQL over the task row and, as `_rf_a`, the rows of `select`, which start with its identity."""

    outputs: dict[str, str]
    select: str | None = None


class Lowering:
    """`rows` is a relation of task rows, which the columns `identity` tell apart."""

    def __init__(self, shape: Shape, timeline: Timeline, rows: str, identity: list[str], has_median: bool) -> None:
        self.shape, self.timeline, self.rows, self.identity = shape, timeline, rows, identity
        self._has_median = has_median

    def block(self) -> Block:
        shape = self.shape
        if not shape.source:
            return Block(shape.outputs)
        pairs, owner = self._pairs(), CONTEXT
        if shape.limit:
            rank = f"row_number() OVER (PARTITION BY {self._ids(owner)} ORDER BY {self._order}) AS _rf_rank"
            pairs, owner = self._staged(pairs, owner, [rank]), "_rf_v"
            pairs += f" WHERE _rf_v._rf_rank <= {shape.limit}"
        if not shape.aggregates and not shape.groups:
            values = {f"_rf_out{i}": sql for i, sql in enumerate(shape.outputs.values())}
            select = f"SELECT {self._ids(owner)}, {listed(values)} FROM {pairs}"
            return self._readable(Block(dict(zip(shape.outputs, (f"_rf_a.{v}" for v in values), strict=True)), select))
        totals = {name: aggregate.sql for name, aggregate in shape.aggregates.items()}
        if ranks := [] if self._has_median else self._rank_medians(totals, owner):
            pairs, owner = self._staged(pairs, owner, ranks), "_rf_v"
        grouping = ", ".join([self._ids(owner), *shape.groups.values()])
        select = f"SELECT {self._ids(owner)}, {listed(shape.groups | totals)} FROM {pairs} GROUP BY {grouping}"
        return self._readable(Block(shape.outputs, select))

    @property
    def _order(self) -> str:
        return ", ".join(f"_rf_v.{column} {direction}" for column, direction in self.shape.order)

    def _ids(self, alias: str) -> str:
        return ", ".join(f"{alias}.{quote(name)}" for name in self.identity)

    def _pairs(self) -> str:
        """A FROM clause of the task rows, each with the events that it reads."""
        shape, source = self.shape, self.shape.source
        assert source
        keys = {f"_rf_key{i}": sql for i, sql in enumerate(source.keys)}
        columns = keys | shape.event_columns | ({VISIBLE_AT: source.visible_at} if source.visible_at else {})
        tables = source.tables
        if source.per_moment:
            tables = f"({for_each_moment(source.per_moment, self.timeline, self.rows)}) AS {DERIVED}"
        where = f" WHERE {' AND '.join(source.filters)}" if source.filters else ""
        events = f"SELECT {listed(columns or {'_rf_one': '1'})} FROM {tables}{where}"
        tests = [f"_rf_v.{key} = {anchor}" for key, anchor in zip(keys, shape.anchors, strict=True)]
        tests += [f"_rf_v.{VISIBLE_AT} <= {AS_OF}"] * bool(source.visible_at) + [*map(str, shape.bounds)]
        rows, own = self.rows, {f"{CONTEXT}.{quote(name)}".lower() for name in self.timeline.entity_key}
        shared = source.visible_at and not own <= {anchor.lower() for anchor in shape.anchors}
        if shared and (window := self._window()):
            column, moment, seconds = window
            rows = self._in_buckets(f"{_bucket(moment, seconds)} + _rf_step.n", 2)
            tests.append(f"{CONTEXT}._rf_bucket = {_bucket(f'_rf_v.{column}', seconds)}")
        elif shared and shape.limit and not shape.bounds and not shape.conditions:
            events = self._while_latest(events, list(keys))
            rows = self._in_buckets(f"CASE WHEN n = 2 THEN {LONG_LIVED} ELSE {_bucket(AS_OF, DAY)} - n END", 3)
            brief = f"epoch(_rf_v._rf_until) - epoch(_rf_v.{VISIBLE_AT}) <= {DAY:.0f}"
            bucket = f"CASE WHEN {brief} THEN {_bucket(f'_rf_v.{VISIBLE_AT}', DAY)} ELSE {LONG_LIVED} END"
            tests += [f"{CONTEXT}._rf_bucket = {bucket}", f"_rf_v._rf_until > {AS_OF}"]
        return f"{rows} AS {CONTEXT} JOIN ({events}) AS _rf_v ON {' AND '.join(tests + shape.conditions) or 'TRUE'}"

    def _window(self) -> tuple[str, str, float] | None:
        """An event's column, the moment that it follows, and the most seconds by which a visible event can."""
        source = self.shape.source
        for bound in self.shape.bounds:
            start = re.fullmatch(rf"{CONTEXT}\._rf_(?:as_of|cutoff) - INTERVAL '(\d+)' (\w+?)S?", bound.moment)
            seconds = start and int(start[1]) * UNITS.get(start[2].lower(), 0)
            clocks = self._clocks()
            if source and seconds and bound.operator[0] == ">" and self.shape.event_columns[bound.column] in clocks:
                return bound.column, bound.moment, seconds
        return None

    def _clocks(self) -> set[str]:
        """The events' columns that never lie after the moment from which the event is visible."""
        source, clocks = self.shape.source, set()
        assert source
        for table in parse(f"SELECT 1 FROM {source.tables}").find_all(exp.Table):
            if table.db:
                known_at = self.timeline.schema.tables[table.name].known_at
                late = self.timeline.late(table.name)
                names = [c for c in known_at.values() if c in late and known_at.get(c, c) == c]
                names = [c for c in names if f"{table.alias}.{late[c]}" in str(source.visible_at)]
                names += [clock] if (clock := self.timeline.clock(table.name)) in self._own_clocks(table.name) else []
                clocks |= {f"{table.alias}.{quote(name)}" for name in names}
        return clocks

    def _own_clocks(self, table: str) -> list[str]:
        declared, stored = self.timeline.schema.tables[table].time, self.timeline.types[table]
        return [declared] if declared else [name for name in self.timeline.columns(table) if name not in stored]

    def _in_buckets(self, bucket: str, count: int) -> str:
        """The task rows, once for each bucket that they look in. DISTINCT makes MariaDB store and index them."""
        steps = " UNION ALL ".join(f"SELECT {n} AS n" for n in range(count))
        bucket = re.sub(r"(?<![\w.])n\b", "_rf_step.n", bucket)
        source = f"{self.rows} AS {CONTEXT} CROSS JOIN ({steps}) AS _rf_step"
        return f"(SELECT DISTINCT {CONTEXT}.*, {bucket} AS _rf_bucket FROM {source})"

    def _while_latest(self, events: str, keys: list[str]) -> str:
        """The events, each with a moment by which LIMIT has dropped it: when as many better ones are visible."""
        partition = f"PARTITION BY {', '.join(f'_rf_v.{key}' for key in keys)} " if keys else ""
        over, limit = f"{partition}ORDER BY {self._order}", self.shape.limit
        better = f"max(_rf_v.{VISIBLE_AT}) OVER ({over} ROWS BETWEEN {limit} PRECEDING AND 1 PRECEDING)"
        until = f"CASE WHEN row_number() OVER ({over}) > {limit} THEN {better} ELSE {NEVER} END"
        return f"SELECT _rf_v.*, {until} AS _rf_until FROM ({events}) AS _rf_v"

    def _staged(self, pairs: str, owner: str, windows: list[str]) -> str:
        """The same pairs with more columns. The task row is joined again only if a later step reads it."""
        shape = self.shape
        columns = ", ".join([self._ids(owner), *(f"_rf_v.{name}" for name in shape.event_columns), *windows])
        staged = f"(SELECT {columns} FROM {pairs}) AS _rf_v"
        later = [a.sql for a in shape.aggregates.values()] or list(shape.outputs.values())
        if any(f"{CONTEXT}." in sql for sql in later):
            staged += f" JOIN {self.rows} AS {CONTEXT} ON {equal(CONTEXT, self.identity, '_rf_v', self.identity)}"
        return staged

    def _rank_medians(self, totals: dict[str, str], owner: str) -> list[str]:
        """Turn each median in `totals` into the mean of the middle values, and return the windows that find those."""
        windows, group = [], ", ".join([self._ids(owner), *self.shape.groups.values()])
        for i, (name, sql) in enumerate(totals.items()):
            call = parse(f"SELECT {sql}").selects[0]
            if isinstance(call, exp.Median) and not isinstance(call.this, exp.Distinct):
                value = render(call.this)
                place = f"row_number() OVER (PARTITION BY {group} ORDER BY {value})"
                windows.append(f"2 * {place} - count({value}) OVER (PARTITION BY {group}) AS _rf_middle{i}")
                totals[name] = f"avg(CASE WHEN _rf_v._rf_middle{i} BETWEEN 0 AND 2 THEN {value} END)"
        return windows

    def _readable(self, block: Block) -> Block:
        """The block with names that say what they hold, in place of the shape's hashes."""
        words = {name: _telling_words(sql) for name, sql in self.shape.event_columns.items()}
        for name, aggregate in self.shape.aggregates.items():
            read = ["_".join(words[column]) for column in words if column in aggregate.sql]
            words[name] = [aggregate.function, *read[:1]]
        names, taken = {}, {name.lower() for name in self.identity}
        for name, parts in words.items():
            stem = "_".join(parts).lower()[:40]
            names[name] = next(n for n in (stem, *(f"{stem}_{i}" for i in range(2, len(taken) + 3))) if n not in taken)
            taken.add(names[name])

        def rename(sql: str) -> str:
            return re.sub(r"_rf_[0-9a-f]{12}\b", lambda m: quote(names[m[0]]) if m[0] in names else m[0], sql)

        return Block({name: rename(sql) for name, sql in block.outputs.items()}, rename(block.select or ""))


def listed(columns: dict[str, str]) -> str:
    return ", ".join(f"{sql} AS {name}" for name, sql in columns.items())


def _telling_words(sql: str) -> list[str]:
    """The first functions, columns and constants of an expression."""
    found = re.findall(r"""\b(?!CAST|WHEN|AND|OR|NOT)(\w+)\(|"(\w+)"|= '?(\w+)""", sql)
    return list(dict.fromkeys(map("".join, found)))[:3] or ["value"]


def _bucket(moment: str, seconds: float) -> str:
    return f"CAST(floor(epoch({moment}) / {seconds:.0f}) AS BIGINT)"
