"""What a row may see. Features, profiles, agents' queries, the graph sampler and scoring all read through here."""

from datetime import datetime, timedelta
from functools import cached_property

from pydantic import BaseModel

from relforge.database.derived import derived_rows, derived_types
from relforge.database.engine import Engine
from relforge.database.schema import Grain, Relationship, Schema
from relforge.database.sql import equal, literal, quote

TIME = "_rf_time"
VISIBLE = "_rf_visible"
INHERITED_TIME = "inherited_time"
ALWAYS = "TIMESTAMP '0001-01-01 00:00:00'"
NEVER = "TIMESTAMP '9999-12-31 23:59:59'"
MONTHS = {"month": 1, "quarter": 3, "year": 12}
LENGTHS = {"hour": timedelta(hours=1), "day": timedelta(days=1), "week": timedelta(days=7)}


class Visibility(BaseModel):
    """The decisions that the visibility rule needs. They are made once for a task and stored with its run."""

    entity: str
    timed: bool = False
    own_time: bool = False
    """Each cutoff is the entity row's own time, so other rows must be strictly earlier."""
    freeze: datetime | None = None
    hidden: dict[str, list[str]] = {}
    bare_dates: dict[str, list[str]] = {}
    target: str | None = None
    """The entity column that is predicted. Other rows' values are known after `horizon`; without one, never."""
    horizon: timedelta | None = None
    signs: list[list[Relationship]] = []
    """Chains of foreign keys down to dated rows. If there are any, an entity gets a row only once one is visible."""
    revealed_by: dict[str, list[Relationship]] = {}
    """Tables whose undated rows are visible only once a dated row refers to them, by one of these foreign keys."""
    known_at: dict[str, dict[str, str | None]] = {}
    """Where this task departs from a table's `known_at`. None means known with the row."""

    def applied(self, schema: Schema) -> Schema:
        """The schema with this task's `known_at`."""
        tables = dict(schema.tables)
        for name in self.known_at.keys() & tables.keys():
            merged = tables[name].known_at | self.known_at[name]
            known_at = {column: clock for column, clock in merged.items() if clock}
            recorded = tables[name].recorded
            recorded = recorded if merged.get(recorded or "", recorded) else None
            tables[name] = tables[name].model_copy(update={"known_at": known_at, "recorded": recorded})
        return schema.model_copy(update={"tables": tables})


def length(period: Grain) -> timedelta:
    """On average."""
    return LENGTHS[period] if period in LENGTHS else MONTHS[period] * timedelta(days=30.4375)


def period_end(start: str, period: Grain) -> str:
    """SQL for the end of the period that begins at the SQL expression `start`."""
    if period in LENGTHS:
        return f"{start} + {literal(LENGTHS[period])}"
    # East of Greenwich a month begins on the last day of the one before, which may be shorter.
    return f"{start} + INTERVAL '1' DAY + INTERVAL '{MONTHS[period]}' MONTH - INTERVAL '1' DAY"


def awaited(schema: Schema, table: str, path: tuple[str, ...] = ()) -> list[Relationship]:
    """The foreign keys whose rows must be visible before a row of the table is."""
    if not schema.tables[table].time:
        return time_sources(schema, table, path)
    links = [link for link in schema.relationships if link.child == table and link.waits]
    return [link for link in links if link.parent not in (*path, table) and is_dated(schema, link.parent, path)]


def is_dated(schema: Schema, table: str, path: tuple[str, ...] = ()) -> bool:
    """Whether a table has a time, its own or an inherited one."""
    return bool(schema.tables[table].time or time_sources(schema, table, path))


def time_sources(schema: Schema, table: str, path: tuple[str, ...] = ()) -> list[Relationship]:
    """The foreign keys through which a table without a time column inherits one."""
    if schema.tables[table].time:
        return []
    path = (*path, table)
    return [
        link
        for link in schema.relationships
        if link.child == table and link.parent not in path and is_dated(schema, link.parent, path)
    ]


class Timeline:
    """A database in which every row and late value carries the moment from which it may be seen.

    The view `view(table)` has the columns that the task may use. Where `is_timed(table)`, it also has `TIME`
    (the row's own or inherited time) and `VISIBLE` (the first cutoff that sees it). A column in `late(table)` has
    a companion with the first cutoff that sees its value. Rows that are never visible are not in the view.
    """

    def __init__(self, engine: Engine, visibility: Visibility) -> None:
        self.engine = engine
        self.visibility = visibility
        self.schema = visibility.applied(engine.database.schema)
        self.types = derived_types(self.schema, engine.types)
        """Every column of every table, with the derived ones."""
        self._sources = {name: time_sources(self.schema, name) for name in self.schema.tables}
        self._columns = {name: self._usable_columns(name) for name in self.schema.tables}
        self.tables = [name for name, columns in self._columns.items() if columns]
        for name in self.tables:
            engine.execute(f"CREATE OR REPLACE VIEW {self.view(name)} AS {self.definition(name)}")

    @property
    def entity_key(self) -> list[str]:
        return self.schema.tables[self.visibility.entity].primary_key

    @cached_property
    def relationships(self) -> list[Relationship]:
        """The foreign keys whose columns exist for this task."""
        return [
            link
            for link in self.schema.relationships
            if set(link.columns) <= set(self.columns(link.child)) and set(link.key) <= set(self.columns(link.parent))
        ]

    def view(self, table: str) -> str:
        return f"timeline.{quote(table)}"

    def columns(self, table: str) -> dict[str, str]:
        """Names and SQL types of the columns that exist for this task."""
        return self._columns[table]

    def is_timed(self, table: str) -> bool:
        is_revealed = table in self.visibility.revealed_by
        return self.visibility.timed and bool(self.schema.tables[table].time or self._sources[table] or is_revealed)

    def clock(self, table: str) -> str | None:
        """The column that a query can use as the row's time."""
        name = self.schema.tables[table].time or INHERITED_TIME
        return name if self.is_timed(table) and name in self.columns(table) else None

    def is_bare(self, table: str, column: str) -> bool:
        return column in self.visibility.bare_dates.get(table, ())

    def window_time(self, table: str, alias: str) -> str:
        """What places a row in a label's window. One that tells of a period counts at its end, when it is complete."""
        grain = self.schema.tables[table].period
        return period_end(f"{alias}.{TIME}", grain) if grain else f"{alias}.{TIME}"

    def late(self, table: str) -> dict[str, str]:
        """For each column that becomes known after its row, the view's column that says when."""
        clocks = self._late_clocks(table)
        order = list(dict.fromkeys(clocks.values()))
        return {column: f"_rf_known_{order.index(clock)}" for column, clock in clocks.items()}

    def own_keys(self, table: str) -> list[tuple[str, ...]]:
        """The entity's columns that name rows of `table` which it may see from their own time, not strictly after."""
        if not (self.visibility.own_time and self.is_timed(table)):
            return []
        entity = self.visibility.entity
        ends = (entity, table, tuple(self.schema.tables[table].primary_key))
        referenced = [link.columns for link in self.relationships if (link.child, link.parent, link.key) == ends]
        return [tuple(self.entity_key)] * (table == entity) + referenced

    def own_items(self, table: str) -> list[Relationship]:
        """The foreign keys by which rows of `table` were written together with the entity, which sees them at once."""
        if not (self.visibility.own_time and self.is_timed(table) and self.schema.tables[table].kind == "items"):
            return []
        links = [link for link in self.relationships if link.child == table != link.parent]
        owners = [link for link in links if link.waits] or links
        return [link for link in owners if link.parent == self.visibility.entity]

    def has_own_rows(self, table: str) -> bool:
        """Whether what is visible of the table depends on the entity, and not only on the cutoff."""
        return bool(self.own_keys(table) or self.own_items(table))

    def is_delayed(self, table: str) -> bool:
        """Whether a row can stay unseen after its time. The entity then sees it early only at that very time."""
        spec = self.schema.tables[table]
        return bool(spec.period or spec.recorded or spec.kind == "items" or any(k.waits for k in spec.foreign_keys))

    def earlier(self, table: str, time: str, as_of: str) -> str:
        """The condition on a row's `time` that leaves out the entity's own rows, and no other visible row."""
        if self.is_bare(table, self.schema.tables[table].time or ""):
            return f"{time} <= {as_of} - INTERVAL '1' DAY"
        return f"{time} < {as_of}"

    def row_test(self, table: str, alias: str, as_of: str, entity: str | None = None) -> str:
        """The condition under which a row of the view is visible at `as_of`, to the entity row `entity` if given."""
        if not self.is_timed(table):
            return "TRUE"
        test = f"{alias}.{VISIBLE} <= {as_of}"
        if entity is None or not self.has_own_rows(table):
            return test
        key = self.schema.tables[table].primary_key
        own = [equal(alias, key, entity, columns) for columns in self.own_keys(table)]
        own += [equal(alias, link.columns, entity, link.key) for link in self.own_items(table)]
        comparison = "=" if self.is_delayed(table) else "<="
        named = " OR ".join(f"({condition})" for condition in own)
        return f"({test} OR ({alias}.{TIME} {comparison} {as_of} AND ({named})))"

    def cell(self, table: str, column: str, alias: str, as_of: str) -> str:
        """A column of the view as it is known at `as_of`."""
        value, known = f"{alias}.{quote(column)}", self.late(table).get(column)
        return f"CASE WHEN {alias}.{known} <= {as_of} THEN {value} END" if known else value

    def snapshot(self, table: str, as_of: str, entity: str | None = None) -> str:
        """A SELECT of the table as it stood at the SQL expression `as_of`."""
        cells = ", ".join(f"{self.cell(table, c, '_rf_t', as_of)} AS {quote(c)}" for c in self.columns(table))
        return f"SELECT {cells} FROM {self.view(table)} AS _rf_t WHERE {self.row_test(table, '_rf_t', as_of, entity)}"

    def rows(self, table: str) -> str:
        """A relation of all the table's rows and columns, as in `types`, whenever they came to exist."""
        return derived_rows(table, self.schema.tables[table], self.engine.types[table])

    def definition(self, table: str) -> str:
        """The SELECT behind `view(table)`."""
        columns = [f"t.{quote(c) if c in self.types[table] else TIME} AS {quote(c)}" for c in self.columns(table)]
        known = {self.late(table)[column]: clock for column, clock in self._late_clocks(table).items()}
        columns += [f"{clock} AS {name}" for name, clock in known.items()]
        if not self.is_timed(table):
            return f"SELECT {', '.join(columns)} FROM {self.rows(table)} AS t"
        columns += [f"t.{TIME}", f"t.{VISIBLE}"]
        return f"SELECT {', '.join(columns)} FROM ({self._dated(table)}) AS t WHERE t.{VISIBLE} < {NEVER}"

    def _usable_columns(self, table: str) -> dict[str, str]:
        rule = self.visibility
        absent = {*self.schema.tables[table].ignore, *rule.hidden.get(table, ())}
        if table == rule.entity and rule.target and not (rule.horizon and self.is_timed(table)):
            absent.add(rule.target)
        columns = {name: kind for name, kind in self.types[table].items() if name not in absent}
        if columns and rule.timed and self._sources[table] and INHERITED_TIME not in self.types[table]:
            columns[INHERITED_TIME] = "TIMESTAMP"
        return columns

    def _late_clocks(self, table: str) -> dict[str, str]:
        rule, spec = self.visibility, self.schema.tables[table]
        if not rule.timed:
            return {}
        # A clock lies in the future until it strikes, so it hides itself too.
        known_at = {clock: clock for clock in spec.known_at.values()} | spec.known_at
        clocks = {c: self._first_cutoff(table, clock) for c, clock in known_at.items() if clock != spec.time}
        if table == rule.entity and rule.target and rule.horizon and self.is_timed(table):
            matured = f"t.{VISIBLE} + {literal(rule.horizon)}"
            declared = clocks.get(rule.target)
            clocks[rule.target] = f"greatest({matured}, coalesce({declared}, {NEVER}))" if declared else matured
        return {column: clock for column, clock in clocks.items() if column in self.columns(table)}

    def _first_cutoff(self, table: str, clock: str) -> str:
        spec, value = self.schema.tables[table], f"t.{quote(clock)}"
        if spec.period and clock == spec.time:
            return period_end(value, spec.period)
        if self.is_bare(table, clock):
            return period_end(value, "day")
        return f"{value} + INTERVAL '1' MICROSECOND" if self.visibility.own_time else value

    def _dated(self, table: str, path: tuple[str, ...] = ()) -> str:
        """Every row with its time and first cutoff. Hidden keys still pass time on: that can only hide more."""
        spec, source = self.schema.tables[table], f"{self.rows(table)} AS t"
        parents = {f"p{i}": link for i, link in enumerate(awaited(self.schema, table, path))}
        undated = NEVER
        if signs := self._revealing(table, path):
            source += "".join(self._first_reference(link, f"r{i}", path) for i, link in enumerate(signs))
            undated = f"least({', '.join(f'coalesce(r{i}.{VISIBLE}, {NEVER})' for i in range(len(signs)))})"
        limits = [undated] if signs else []
        if spec.time:
            limits = [f"coalesce({self._first_cutoff(table, spec.time)}, {undated})"]
        if spec.recorded:
            limits.append(f"coalesce({self._first_cutoff(table, spec.recorded)}, {NEVER})")
        for alias, link in parents.items():
            parent = self._dated(link.parent, (*path, table))
            source += f" LEFT JOIN ({parent}) AS {alias} ON {equal('t', link.columns, alias, link.key)}"
            limits.append(f"coalesce({alias}.{VISIBLE}, {self._without_parent(link)})")
        time = f"t.{quote(spec.time)}" if spec.time else _latest([f"{alias}.{TIME}" for alias in parents])
        if spec.kind == "items" and not any(link.waits for link in parents.values()):
            limits.append(f"coalesce({time}, {NEVER})")
        return f"SELECT t.*, {time} AS {TIME}, {_latest(limits)} AS {VISIBLE} FROM {source}"

    def _revealing(self, table: str, path: tuple[str, ...]) -> list[Relationship]:
        """A row that is predicted at its own time tells others by their times, so there each needs one."""
        links = [] if self.visibility.own_time else self.visibility.revealed_by.get(table, [])
        return [link for link in links if link.child not in path]

    def _first_reference(self, link: Relationship, alias: str, path: tuple[str, ...]) -> str:
        """A join to the first cutoff that sees a row which refers to `t`."""
        columns, rows = ", ".join(f"c.{quote(c)}" for c in link.columns), self._dated(link.child, (*path, link.parent))
        first = f"SELECT {columns}, min(c.{VISIBLE}) AS {VISIBLE} FROM ({rows}) AS c GROUP BY {columns}"
        return f" LEFT JOIN ({first}) AS {alias} ON {equal(alias, link.columns, 't', link.key)}"

    def _without_parent(self, link: Relationship) -> str:
        """The first cutoff that a row's missing parent allows. One that is waited for may simply not exist yet."""
        if not link.waits:
            return ALWAYS
        if not self.schema.tables[link.child].time:
            return NEVER
        return f"CASE WHEN t.{quote(link.columns[0])} IS NULL THEN {ALWAYS} ELSE {NEVER} END"


def _latest(moments: list[str]) -> str:
    if len(moments) < 2:
        return moments[0] if moments else "CAST(NULL AS TIMESTAMP)"
    return f"greatest({', '.join(moments)})"
