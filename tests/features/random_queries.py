"""Random feature queries for a random database. Each has exactly one right answer: every order is total."""

from dataclasses import dataclass, field

from relforge.features.feature import Feature

FORMS = {
    "aggregate": 5,
    "additive": 3,
    "idiom": 3,
    "latest": 2,
    "latest_k": 3,
    "bag": 2,
    "derived": 2,
    "scalar": 2,
    "correlated": 1,
    "windowed": 1,
    "union": 0.5,
}


@dataclass
class Events:
    """A FROM and WHERE clause, and the columns that they offer."""

    source: str
    anchor: str
    tables: dict[str, str]
    filters: list[str] = field(default_factory=list)

    def __str__(self):
        return f"FROM {self.source} WHERE {' AND '.join([self.anchor, *self.filters])}"


class Queries:
    def __init__(self, rng, world):
        self.rng, self.world, self.entity = rng, world, world.rule["entity"]
        self.links = [
            link for link in world.schema.relationships if set(link.columns) <= set(world.columns(link.child))
        ]

    def feature(self):
        form = self.rng.choices(list(FORMS), list(FORMS.values()))[0]
        return Feature(name=form, sql=getattr(self, form)(self.events()), kind="bag" if form == "bag" else "values")

    def aggregate(self, events):
        return f"SELECT {self.totals(events)} {events}"

    def additive(self, events):
        events.filters = [self.window(events) for _ in range(self.pick(0, 1, 1, 2))]
        t = self.alias(events)
        return f"SELECT count(*) AS a, sum({t}.x) AS b, avg(t0.n) FILTER (WHERE {t}.kind = 'a') AS c {events}"

    def idiom(self, events):
        """Spellings that look like the common form, and may or may not be it."""
        order, value = self.order(events), self.number(events)
        return self.pick(
            f"SELECT count(*) AS a {events} HAVING count(*) > 1",
            f"SELECT count(*) AS a {events} ORDER BY a LIMIT 1",
            f"SELECT count(*) AS a {events} GROUP BY t0.kind ORDER BY count(*) DESC LIMIT 1",
            f"SELECT -t0.x AS x {events} ORDER BY x LIMIT 1",
            f"SELECT {value} AS a {events} ORDER BY 1 DESC LIMIT 1",
            f"SELECT {value} AS a {events} ORDER BY {order} LIMIT 1 OFFSET 1",
            f"SELECT {value} AS a {events} QUALIFY row_number() OVER (ORDER BY {order}) = 1",
            f"SELECT first({value} ORDER BY {order}) AS a {events}",
            f"SELECT coalesce(sum({value}), 0) / (count(*) + 1) - entity.x AS a {events}",
            f"SELECT count(*) AS a, a + sum(t0.n) AS b {events}",
            f"SELECT count_if({self.condition(events)}) AS a, count(1) AS b {events}",
            f"SELECT bool_or({self.condition(events)}) AS a, sum(1) AS b, sum(DISTINCT t0.n) AS c {events}",
            f"SELECT quantile_cont({value}, 0.25) AS a, product(sign(t0.x)) AS b {events}",
            f"SELECT covar_pop(t0.x, {value}) AS a, regr_slope(t0.x, t0.n) FILTER (WHERE t0.y > 0) AS b {events}",
            f"SELECT arg_max(t0.n * 2, t0.n) FILTER (WHERE {self.condition(events)}) AS a {events}",
            f"SELECT EXISTS (SELECT 1 {events}) AS a",
            f"SELECT count(*) AS a FROM (SELECT DISTINCT t0.kind {events} ORDER BY t0.kind LIMIT 2) AS d",
            f"SELECT sum(x) AS a FROM (SELECT t0.y AS x {events} ORDER BY {order} LIMIT 3) AS r WHERE x > 5",
        )

    def latest(self, events):
        return f"SELECT {self.number(events)} AS a, t0.kind AS b {events} ORDER BY {self.order(events)} LIMIT 1"

    def latest_k(self, events):
        rows = f"SELECT {self.number(events)} AS v, t0.kind {events} ORDER BY {self.order(events)}"
        totals = self.pick("avg(v) AS a, count(*) AS b", "max(r.v) AS a, sum(v) FILTER (WHERE kind = 'a') AS b")
        return f"SELECT {totals} FROM ({rows} LIMIT {self.rng.randint(1, 4)}) AS r"

    def bag(self, events):
        item = f"{self.alias(events)}.{self.pick('kind', 'n')}"
        return f"SELECT {item} AS item, {self.pick('count(*)', 'sum(t0.x)')} AS amount {events} GROUP BY {item}"

    def derived(self, events):
        if self.chance(0.6):
            events.anchor = "TRUE"
        groups = f"SELECT t0.kind, {self.total(events)} AS v {events} GROUP BY t0.kind"
        reading = self.pick("max(v) AS a, count(*) AS b FROM {}", "v AS a FROM {} WHERE g.kind = entity.kind")
        if self.chance(0.5):
            return f"SELECT {reading.format(f'({groups}) AS g')}"
        name = self.pick("totals", events.tables["t0"])  # a CTE may hide a table
        return f"WITH {name} AS ({groups}) SELECT {reading.format(f'{name} AS g')}"

    def scalar(self, events):
        other = self.events()
        value = f"(SELECT {self.total(other)} AS v {other})"
        if self.chance(0.4):
            return f"SELECT {value} / (1 + (SELECT count(*) {events})) AS a, entity.y AS b"
        events.filters.append(f"t0.n {self.pick('=', '<', '>=')} {value}")
        return self.aggregate(events)

    def correlated(self, events):
        table = self.pick("orders", "lines")
        rows = f"FROM {table} AS s WHERE s.n = t0.n AND s.kind = 'a'"
        tests = [f"EXISTS (SELECT 1 {rows})", f"NOT EXISTS (SELECT 1 {rows})", f"t0.x > (SELECT max(s.y) {rows})"]
        events.filters.append(self.pick(*tests, f"t0.x IN (SELECT y FROM {table})"))
        return self.aggregate(events)

    def windowed(self, events):
        call = self.pick("lag(t0.x)", "row_number()", "sum(t0.y)", "lead(t0.y)")
        window = f"{call} OVER ({self.pick('', 'PARTITION BY t0.kind ')}ORDER BY {self.order(events)})"
        return f"SELECT avg(v) AS a, max(v) AS b FROM (SELECT {window} AS v {events}) AS w"

    def union(self, events):
        return f"SELECT sum(v) AS a FROM (SELECT t0.x AS v {events} UNION ALL SELECT t0.y {self.events()}) AS u"

    def events(self):
        """Children, a parent, siblings or a whole table, joined to up to two more tables."""
        starts = [(self.pick("orders", "lines"), self.pick("TRUE", "t0.kind = entity.kind"))]
        for link in self.links:
            if link.parent == self.entity:
                starts += [(link.child, _equal("t0", link.columns, "entity", link.key))] * 2
            if link.child == self.entity:
                starts.append((link.parent, _equal("t0", link.key, "entity", link.columns)))
                starts.append((link.child, _equal("entity", link.columns, "t0", link.columns)))
        table, anchor = self.pick(*starts)
        events = Events(f"{table} AS t0", anchor, {"t0": table})
        for _ in range(self.pick(0, 0, 1, 1, 2)):
            self.join(events)
        events.filters += [self.window(events)] if self.chance(0.5) else []
        events.filters += [self.condition(events)] if self.chance(0.4) else []
        events.filters += ["entity.n > 1"] if self.chance(0.05) else []
        return events

    def join(self, events):
        old, new = self.alias(events), f"t{len(events.tables)}"
        table = events.tables[old]
        ways = [(link.parent, link.key, link.columns) for link in self.links if link.child == table] * 2
        ways += [(link.child, link.columns, link.key) for link in self.links if link.parent == table]
        if ways:
            events.tables[new], theirs, ours = self.pick(*ways)
            extra = f" AND {self.condition(events)}" if self.chance(0.2) else ""
            on = _equal(new, theirs, old, ours) + extra
            events.source += f" {self.pick('JOIN', 'LEFT JOIN')} {events.tables[new]} AS {new} ON {on}"

    def clocks(self, events):
        names = ("made_at", "inherited_time", "done_at") if self.world.rule["timed"] else ()
        return [
            f"{a}.{name}" for a, table in events.tables.items() for name in names if name in self.world.columns(table)
        ]

    def window(self, events):
        if not (clocks := self.clocks(events)):
            return "t0.n > 0"
        clock, now = self.pick(clocks[0], *clocks), self.pick("$cutoff", "$as_of")
        start, end = (f"{now} - INTERVAL '{self.pick(*days)}' DAY" for days in ([2, 4, 7], [0, 1]))
        return self.pick(
            f"{clock} > {start}",
            f"{start} <= {clock}",
            f"{clock} < {now}",
            f"{clock} <= {end}",
            f"{clock} >= {start} AND {clock} < {end}",
            f"{clock} BETWEEN {start} AND {now}",
            f"{clock} <= {now} + INTERVAL '3' DAY",
        )

    def condition(self, events):
        t = self.alias(events)
        return self.pick(
            *(
                f"{t}.kind = 'a'",
                f"{t}.kind IN ('a', 'b')",
                f"{t}.x > 10",
                f"{t}.x IS NULL",
                f"{t}.kind <> entity.kind",
            ),
            *(f"{t}.y > 5", f"{t}.y IS NULL", f"{t}.y IS NOT NULL", f"({t}.y > 20 OR t0.n < 2)", f"NOT ({t}.y < 9)"),
            *(f"coalesce({t}.y, 0) < 9", f"{t}.x > entity.x", f"(entity.n > 1 OR {t}.x < 0)", f"{t}.n = entity.n"),
        )

    def number(self, events):
        t = self.alias(events)
        ages = [f"date_diff('hour', {clock}, $cutoff)" for clock in self.clocks(events)]
        return self.pick(
            *(f"{t}.x", f"{t}.x", f"{t}.y", f"{t}.y", f"{t}.n", f"{t}.x * t0.n", f"{t}.x - entity.x", *ages[:2]),
            *(f"coalesce({t}.y, -1)", f"CASE WHEN {self.condition(events)} THEN t0.x ELSE 0 END"),
        )

    def total(self, events, additive=False):
        forms = ["count(*)", "count({})", "sum({})", "avg({})"]
        if not additive:
            forms += ["min({})", "max({})", "count(DISTINCT {})", "median({})", "var_samp({})"]
        call = self.pick(*forms).format(self.number(events))
        only = self.pick(self.window, self.condition)(events)
        return f"{call} FILTER (WHERE {only})" if self.chance(0.3) else call

    def totals(self, events):
        additive = self.chance(0.6)
        return ", ".join(f"{self.total(events, additive)} AS {name}" for name in "abc"[: self.rng.randint(1, 3)])

    def order(self, events):
        first = self.pick(*self.clocks(events) * 3, "t0.x", "t0.y")
        tables = self.world.schema.tables
        keys = [f"{alias}.{column}" for alias, table in events.tables.items() for column in tables[table].primary_key]
        way = self.pick("DESC", "DESC", "DESC", "ASC", "DESC NULLS FIRST")
        return ", ".join([f"{first} {way}", *(f"{key} {self.pick('ASC', 'DESC')}" for key in keys)])

    def alias(self, events):
        return self.pick(*events.tables)

    def pick(self, *options):
        return self.rng.choice(options)

    def chance(self, probability):
        return self.rng.random() < probability


def _equal(left, ours, right, theirs):
    return " AND ".join(f"{left}.{a} = {right}.{b}" for a, b in zip(ours, theirs, strict=True))
