"""The rows at the end of a path as something to aggregate: their clock, windows and measures."""

from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import combinations

from relforge.database.profile import ColumnProfile, words
from relforge.database.sql import literal
from relforge.database.visibility import length
from relforge.features.library.catalog import Catalog
from relforge.features.library.drafting import days_between, name, spoken
from relforge.features.library.paths import Path

LADDER = [timedelta(hours=hours) for hours in (1, 3, 12, 24, 24 * 7, 24 * 30, 24 * 90, 24 * 365, 24 * 365 * 3)]
HORIZON_MULTIPLES = (1, 3, 12)
BUSY_KEY_EVENTS = 1000
# Aggregates that running sums cannot give are tried up to this many (task row, event) pairs, or this many a row.
MAX_PAIRS = 8_000_000
PAIRS_A_ROW = 60
MAX_STARTS = 2
QUANTITY_WORDS = {"quantity", "qty", "units", "count", "hours", "nights", "volume"}
PRICE_WORDS = {"price", "cost", "rate", "fee"}


@dataclass(frozen=True)
class Measure:
    label: str
    sql: str
    profile: ColumnProfile | None = None


@dataclass(frozen=True)
class Events:
    catalog: Catalog
    path: Path
    label: str
    clock: str | None
    conditions: tuple[str, ...]
    numbers: list[Measure]
    categories: list[Measure]
    texts: list[Measure]
    keys: list[Measure]
    """References to other tables, of which only the number of distinct values is a feature."""
    delay: timedelta = timedelta(0)
    """How long before the cutoff the newest event that can be seen lies."""

    def body(self, window: timedelta | None = None, *conditions: str) -> str:
        recent = [f"{self.clock} > $as_of - {literal(window + self.delay)}"] if window else []
        return self.path.body(*self.conditions, *recent, *conditions)

    def during(self, window: timedelta | None) -> str:
        return f"{self.label} in the last {spoken(window)}" if window else self.label

    @property
    def latest_first(self) -> str:
        """An ORDER BY without ties, as far as the table allows."""
        table = self.path.table
        key = self.catalog.timeline.schema.tables[table].primary_key
        columns = key if key and set(key) <= set(self.catalog.timeline.columns(table)) else []
        ties = [self.path.column(c) for c in columns] or [m.sql for m in self.numbers + self.categories if m.profile]
        return "ORDER BY " + ", ".join(f"{column} DESC" for column in dict.fromkeys([self.clock, *ties]))

    @property
    def span(self) -> timedelta:
        return max((self.catalog.span(table) for _, table in self.path.joined), default=timedelta(0))

    @property
    def windows(self) -> list[timedelta]:
        """Multiples of the horizon. Where each row has a cutoff of its own, lengths that suit the rate of events."""
        catalog, span = self.catalog, self.span
        if not self.clock or not span:
            return []
        if catalog.horizon and not catalog.timeline.visibility.own_time:
            return [catalog.horizon * n for n in HORIZON_MULTIPLES if catalog.horizon * n < span]
        bare = any(catalog.timeline.visibility.bare_dates.get(table) for _, table in self.path.joined)
        fitting = [window for window in LADDER if window < span and (window.days > 1 or not bare)]
        if self.path.fanout > BUSY_KEY_EVENTS:
            return [window for window in fitting if self.path.fanout * (window / span) >= 0.9][:5]
        return fitting[-5:] if catalog.horizon else fitting[-4:]

    @property
    def further_windows(self) -> list[timedelta]:
        """Shorter than the horizon, and between its usual multiples."""
        horizon = self.catalog.horizon
        if not horizon or self.catalog.timeline.visibility.own_time:
            return []
        shorter = [timedelta(days=horizon.days // n) for n in (4, 2) if horizon.days >= 2 * n]
        return [window for window in [*shorter, 2 * horizon, 6 * horizon] if window < self.span]

    @property
    def count(self) -> float:
        """Roughly how many there are in all."""
        profile = self.catalog.profiles[self.path.table]
        clocks = [c.present for c in profile.columns.values() if self.path.column(c.name) == self.clock]
        return self.path.events * (clocks[0] / max(1, profile.rows) if clocks else 1)

    def affords(self, window: timedelta | None, effort: float = 1) -> bool:
        """Whether every event in the window can be visited for each task row, at `effort` times the usual cost."""
        catalog = self.catalog
        probes = min(catalog.rows, self.path.anchors * max(catalog.cutoffs, 1))
        share = min(1.0, window / self.span) if window and self.span else 1.0
        return probes * self.path.fanout * share * effort <= max(MAX_PAIRS, PAIRS_A_ROW * catalog.rows)


def events_of(catalog: Catalog, path: Path) -> list[Events]:
    """The path's rows with what is known at once, then again for each clock at which more of them becomes known."""
    timeline, table = catalog.timeline, path.table
    clocks = [(alias, joined, timeline.clock(joined)) for alias, joined in path.joined if timeline.clock(joined)]
    if _starts_with_own_items(catalog, path):
        # They all came with the entity, so they have no history; only rows that lie beyond them can.
        clocks = clocks[1:] if path.descents > 1 else []
    # Rows that are reached by going up say nothing about when: the time of the rows that lead to them counts.
    arrived = len(path.joined) - 1 - next((i for i, (_, down) in enumerate(reversed(path.steps)) if down), 0)
    leading = [entry for entry in clocks if entry[0] in dict(path.joined[: max(arrived, 0) + 1])] or clocks
    clock = f"{leading[-1][0]}.{name(leading[-1][2] or '')}" if leading else None
    earlier = tuple(
        timeline.earlier(joined, f"{alias}.{name(time or '')}", "$as_of")
        for alias, joined, time in clocks
        if path.many and timeline.has_own_rows(joined)
    )
    late = timeline.late(table)
    now = _measures(catalog, path, [column for column in timeline.columns(table) if column not in late], clock)
    # A period is dated by its start, so the newest one that can be seen is older than a window of its length.
    grain = timeline.schema.tables[leading[-1][1]].period if leading else None
    found = [Events(catalog, path, path.label, clock, earlier, *now, length(grain) / 2 if grain else timedelta(0))]
    known_at = timeline.schema.tables[table].known_at
    for companion in dict.fromkeys(late.values()):
        columns = [column for column in late if late[column] == companion]
        measures = _measures(catalog, path, columns, None)
        if table == catalog.entity and (target := timeline.visibility.target) in columns:
            known = (*earlier, f"{path.column(target)} IS NOT NULL")
            delay = catalog.horizon or timedelta(0)
            found.append(Events(catalog, path, f"{path.label} with known {target}", clock, known, *measures, delay))
        elif (moment := known_at.get(columns[0], columns[0])) in columns:
            known = (*earlier, f"{path.column(moment)} IS NOT NULL")
            measures[0].extend(_durations(catalog, path, moment))
            found.append(Events(catalog, path, f"{path.label} by {moment}", path.column(moment), known, *measures))
    return found


def narrowed(events: Events, subjects: list[str]) -> Events:
    """The same events with only these measures."""
    groups = (events.numbers, events.categories, events.texts, events.keys)
    numbers, categories, texts, keys = ([m for m in group if m.label in subjects] for group in groups)
    return replace(events, numbers=numbers, categories=categories, texts=texts, keys=keys)


def _durations(catalog: Catalog, path: Path, moment: str) -> list[Measure]:
    """How long a row took to reach a later date, and how far that was past any date that had been planned."""
    late = catalog.timeline.late(path.table)
    starts = [column.name for column in catalog.columns(path.table, "time") if column.name not in late][:MAX_STARTS]
    return [
        Measure(f"days from {start} to {moment}", days_between(path.column(start), path.column(moment)))
        for start in starts
    ]


def _starts_with_own_items(catalog: Catalog, path: Path) -> bool:
    return any(down and link in catalog.timeline.own_items(link.child) for link, down in path.steps[:1])


def _measures(
    catalog: Catalog, path: Path, names: list[str], clock: str | None
) -> tuple[list[Measure], list[Measure], list[Measure], list[Measure]]:
    table = path.table
    rows = catalog.profiles[table].rows

    def of(*kinds: str) -> list[Measure]:
        columns = [
            c for c in catalog.columns(table, *kinds) if c.name in names and (c.distinct > 1 or c.present < rows)
        ]
        return [Measure(c.name, path.column(c.name), c) for c in columns]

    numbers, categories, texts = of("numerical"), of("categorical"), of("text", "multicategorical")
    numbers += [
        Measure(f"{a.label} times {b.label}", f"CAST({a.sql} AS DOUBLE) * {b.sql}") for a, b in _factors(numbers)
    ]
    numbers += [Measure(m.label, f"TRY_CAST({m.sql} AS DOUBLE)") for m in categories if m.profile and m.profile.digits]
    numbers += [Measure(f"length of {m.label}", f"length({m.sql})") for m in texts]
    if path.many:
        moments = [m for m in of("time") if m.sql != clock and not catalog.timeline.late(table).get(m.label)]
        start = clock or ("$cutoff" if catalog.timed else "TIMESTAMP '1970-01-01'")
        numbers += [Measure(f"days until {m.label}", days_between(start, m.sql)) for m in moments]
    came_by = path.steps[-1][0] if path.steps and path.steps[-1][1] else None
    links = [link for link in catalog.timeline.relationships if link.child == table and link != came_by]
    columns = [link.columns[0] for link in links if len(link.columns) == 1 and link.columns[0] in names]
    keys = [Measure(c, path.column(c), catalog.profiles[table].columns[c]) for c in dict.fromkeys(columns)]
    return numbers, categories, texts, keys


def _factors(numbers: list[Measure]) -> list[tuple[Measure, Measure]]:
    """The pairs whose product may be an amount: a quantity and a price by name, or the only two numbers."""
    quantities = [m for m in numbers if QUANTITY_WORDS.intersection(words(m.label))]
    prices = [m for m in numbers if PRICE_WORDS.intersection(words(m.label))]
    named = [(a, b) for a in quantities for b in prices if a != b][:2]
    return named or (list(combinations(numbers, 2)) if len(numbers) == 2 else [])
