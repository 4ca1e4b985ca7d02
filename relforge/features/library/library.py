"""Which families to propose in each round."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

from relforge.features.edit import narrow
from relforge.features.feature import ENTITY, Feature
from relforge.features.library import basic, deeper
from relforge.features.library.catalog import Catalog
from relforge.features.library.drafting import Output, draft, name
from relforge.features.library.events import BUSY_KEY_EVENTS, Events, events_of, narrowed
from relforge.features.library.paths import Path, entity_path, explore, join, sharing
from relforge.features.library.simple import own_past

ALL_STATISTICS = tuple(basic.STATISTICS)
MAX_TIMED_MEASURES = 24
OPENING_COLUMNS = 450
PAYING_PATHS = 4
RARE = 0.1
"""Events that are fewer than this an entity get only a short summary."""
LEAST_SHARE = 0.04
PAYING_SUBJECTS = 4
RATIO_TERMS = 4
FEW_ROWS = 2000


@dataclass(frozen=True)
class Payoff:
    """A column of a kept feature, and its share of the current model's gain."""

    feature: Feature
    column: str
    share: float
    is_number: bool


class Library:
    """Proposals come most promising first, so that a budget cuts off the least promising."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog

    def opening(self) -> list[Feature]:
        return self._first_looks + [feature for closer in self._early_looks.values() for feature in closer]

    @cached_property
    def _first_looks(self) -> list[Feature]:
        catalog = self.catalog
        features = self.baseline()
        features += own_past(catalog)
        features += basic.calendar(catalog) + basic.bags(events_of(catalog, self._itself)[0])
        for path in self._paths:
            if self._is_near(path):
                features += self._first_look(path)
        return features

    def baseline(self) -> list[Feature]:
        """The entity's own table alone."""
        return basic.attributes(self.catalog, entity_path(self.catalog))

    def joined(self) -> list[Feature]:
        """The entity's table with its one-to-one and many-to-one neighbours."""
        single = [path for path in self._paths if not path.many and len(path.steps) == 1]
        return self.baseline() + [
            f for path in single for f in basic.attributes(self.catalog, join(self.catalog, path))
        ]

    def enumerated(self) -> list[Feature]:
        """Classic propositionalization: every plain aggregate over all history, along every near path."""
        features = self.baseline()
        for path in (join(self.catalog, path) for path in self._paths if path.steps and self._is_near(path)):
            if not path.many:
                features += basic.attributes(self.catalog, path)
            for events in events_of(self.catalog, path) if path.many else ():
                features += basic.aggregates(events, None, ALL_STATISTICS, basic.FEW_VALUES)
        return features

    def expansion(self, payoffs: list[Payoff]) -> list[Feature]:
        """More of what paid: richer families on the best paths, the paths beyond them, and ratios."""
        by_path: Counter[str] = Counter()
        by_subject: dict[str, Counter[str]] = {}
        for payoff in payoffs:
            label, subject = payoff.feature.path, payoff.feature.subjects.get(payoff.column)
            by_path[label] += payoff.share  # type: ignore[assignment]
            if subject:
                by_subject.setdefault(label, Counter())[subject] += payoff.share  # type: ignore[assignment]
        paid = [
            self._events[label]
            for label, share in by_path.most_common()
            if label in self._events and share > LEAST_SHARE
        ]
        # In time, a parent's attributes are no events of their own, and gain nothing from a closer look.
        best = [events for events in paid if not events.clock or events.path.ends_down][:PAYING_PATHS]
        features: list[Feature] = []
        for events in best:
            subjects = [subject for subject, _ in by_subject.get(events.label, Counter()).most_common(PAYING_SUBJECTS)]
            features += self._second_look(narrowed(events, subjects))
            features += _closer_look(narrowed(events, subjects)) if events.label not in self._early_looks else []
        for events in best[:2]:
            features += deeper.overall_activity(events)
        features += self._beyond_current_parents(best)
        busy = {label for label, events in self._events.items() if not events.affords(None)}
        features += _ratios([payoff for payoff in payoffs if payoff.feature.path not in busy], self.catalog.rows)
        for path in self._paths:
            if not self._is_near(path) and any(path.steps[:-1] == e.path.steps and e.label not in busy for e in best):
                features += self._first_look(path)
        return features

    @cached_property
    def _itself(self) -> Path:
        key = tuple((column, f"{ENTITY}.{name(column)}") for column in self.catalog.timeline.entity_key)
        return join(self.catalog, Path(self.catalog.entity, self.catalog.entity, None, key))

    @cached_property
    def _paths(self) -> list[Path]:
        catalog = self.catalog
        paths = explore(catalog, entity_path(catalog), depth=3 if catalog.timed else 4)
        # Rows that share a category are worth a look where they tell of outcomes: labels, or values known later.
        if not catalog.timed or catalog.timeline.late(catalog.entity):
            least = 1 if catalog.timed else basic.FEW_VALUES
            shared = [c.name for c in catalog.columns(catalog.entity, "categorical") if c.distinct > least]
            peers = [sharing(catalog, catalog.entity, column) for column in shared[:8]]
            peers += [sharing(catalog, catalog.entity, None)] * catalog.timeline.visibility.own_time
            paths = sorted(peers + paths, key=lambda path: len(path.steps) or 2)
        return paths

    @cached_property
    def _events(self) -> dict[str, Events]:
        joined = [join(self.catalog, path) for path in self._paths if path.many]
        return {events.label: events for path in joined for events in events_of(self.catalog, path)}

    @cached_property
    def _early_looks(self) -> dict[str, list[Feature]]:
        """A narrow schema leaves room for a closer look at once, which saves scanning its tables again."""
        room, looks = OPENING_COLUMNS - sum(len(feature.meanings) for feature in self._first_looks), {}
        own = [events for events in self._events.values() if events.clock and events.path.is_own]
        for events in sorted(own, key=lambda events: len(events.path.steps)):
            if room > 0 and self._is_near(events.path) and not self._is_rare(events):
                looks[events.label] = _closer_look(
                    replace(events, numbers=events.numbers[:6], categories=events.categories[:2])
                )
                room -= sum(len(feature.meanings) for feature in looks[events.label])
        return looks

    def _is_rare(self, events: Events) -> bool:
        catalog = self.catalog
        return events.count < RARE * min(catalog.rows, catalog.profiles[catalog.entity].rows, events.path.anchors)

    def _is_near(self, path: Path) -> bool:
        """Whether a path belongs in the first round."""
        if self.catalog.timed:
            return len(path.steps) <= 2 or not path.many
        if self._reaches_other_entities(path):
            return path.descents <= 2
        return len(path.steps) <= 3 and path.descents <= 2

    def _reaches_other_entities(self, path: Path) -> bool:
        """Whether a path ends in the entity's table, other than by a detour that comes back to the same row."""
        if path.table != self.catalog.entity:
            return False
        if not path.steps or path.steps[-1][1] or not path.steps[0][1]:
            return True
        # Parts of one entity mostly link to each other. Others are reached by a link table or a shared parent.
        last, links = path.steps[-1][0], self.catalog.timeline.relationships
        shared = any((link, False) in path.steps[:i] for i, (link, down) in enumerate(path.steps) if down)
        return shared or sum((link.child, link.parent) == (last.child, last.parent) for link in links) > 1

    def _first_look(self, path: Path) -> list[Feature]:
        catalog = self.catalog
        features = []
        if not catalog.timed and self._reaches_other_entities(path):
            features += basic.neighbour_labels(catalog, path)
            if len(path.steps) > 2 or not path.steps:
                return features
        path = join(catalog, path)
        if not path.many:
            return features + basic.attributes(catalog, path)
        for events in events_of(catalog, path):
            has_values = events.numbers or events.categories or events.texts
            if not path.ends_down and not has_values:
                continue  # the rows that lead here have been counted already
            features += self._timed_look(events) if events.clock else self._static_look(events)
        return features

    def _static_look(self, events: Events) -> list[Feature]:
        wide = len(events.numbers) > 50
        return basic.aggregates(
            events, None, ("avg", "min", "max") if wide else ALL_STATISTICS, basic.FEW_VALUES
        ) + basic.bags(events)

    def _timed_look(self, events: Events) -> list[Feature]:
        events = replace(events, numbers=events.numbers[:MAX_TIMED_MEASURES], categories=events.categories[:8])
        path, windows = events.path, events.windows
        if not path.ends_down:
            return [f for window in [*windows[-1:], None] for f in basic.aggregates(events, window, ("avg",), 4)]
        catalog, is_busy = self.catalog, path.fanout > BUSY_KEY_EVENTS
        if self._is_rare(events):
            return basic.aggregates(events, None, ("avg",), 2)
        is_peers = path.table == catalog.entity and catalog.timeline.visibility.own_time
        if is_peers and events.label == path.label and catalog.timeline.late(path.table):
            # Of other entities, the outcomes matter, and those come under clocks of their own.
            counted = replace(events, numbers=[], categories=[], keys=[])
            crowding = [f for window in windows[:2] for f in basic.aggregates(counted, window, (), 0)]
            return crowding + ([] if is_busy else basic.latest(events, 1))
        if is_peers and is_busy:
            return [f for window in windows for f in basic.aggregates(events, window, ("avg", "above"), 6)]
        features = basic.latest(events, 1)
        own_rows = path.is_own
        if path.fanout >= 2 or (own_rows and len(path.steps) == 1):
            features += basic.latest(events, 3) + basic.latest(events, 10)
        for window in windows:
            statistics = ALL_STATISTICS[:4] if own_rows and window in windows[1:] else ALL_STATISTICS[: 1 + own_rows]
            features += basic.aggregates(events, window, statistics, 6)
        features += basic.aggregates(events, None, ALL_STATISTICS if own_rows else ("avg",), basic.FEW_VALUES)
        return features + (basic.rhythm(events) if own_rows and events.affords(None) else [])

    def _second_look(self, events: Events) -> Iterator[Feature]:
        if not events.clock:
            yield from deeper.medians(events, None)
            yield from deeper.combined_bags(self._events[events.label])
            return
        windows = events.windows
        yield from deeper.decays(events)
        for window in windows[-2:]:
            yield from deeper.medians(events, window)
        for window in windows[-1:] if events.numbers else ():
            yield from deeper.ranks(events, window)
        yield from basic.bags(events) if events.path.is_own else ()

    def _beyond_current_parents(self, best: list[Events]) -> Iterator[Feature]:
        parents = {parent.table: parent for events in reversed(best) for parent in deeper.current_parents(events)}
        for parent in parents.values():
            for path in explore(self.catalog, parent, depth=1):
                for events in events_of(self.catalog, path)[:1] if path.many else ():
                    if events.clock:
                        events = replace(events, numbers=events.numbers[:10], categories=events.categories[:3])
                        yield from basic.latest(events, 1) + basic.latest(events, 6)
                        yield from basic.aggregates(events, max(events.windows, default=None), ("avg",), 2)


def _closer_look(events: Events) -> list[Feature]:
    """Further families that cost little once the events are sorted."""
    if not events.clock:
        return deeper.distribution(events, None) + deeper.by_category(events, None)
    windows = events.windows
    features = deeper.earlier_periods(events) + basic.latest(events, 5) + basic.latest(events, 20)
    features += [f for window in events.further_windows for f in basic.aggregates(events, window, ALL_STATISTICS, 2)]
    features += [f for window in [*windows[-3:], None] for f in deeper.distribution(events, window)]
    return features + [f for window in [*windows[1:2], None] for f in deeper.by_category(events, window)]


def _ratios(payoffs: list[Payoff], rows: int) -> list[Feature]:
    """The entity's best own numbers against its best aggregates, which trees can only approximate."""
    numbers = sorted((p for p in payoffs if p.is_number and p.feature.origin == "library"), key=lambda p: -p.share)
    own = [p for p in numbers if not p.feature.path and p.feature.subjects.get(p.column) == _meaning(p)][:2]
    terms = own + [p for p in numbers if p.feature.path][: RATIO_TERMS * (3 if rows < FEW_ROWS else 1)]
    outputs = [
        Output(f"{_meaning(a)} over {_meaning(b)}", f"({a_sql}) / nullif(({b_sql}), 0)")
        for (a, a_sql), (b, b_sql) in combinations([(term, _alone(term)) for term in terms if own], 2)
        if a in own and b not in own
    ]
    return draft("ratios of the strongest features", outputs, "")


def _meaning(payoff: Payoff) -> str:
    return payoff.feature.meanings.get(payoff.column, payoff.column)


def _alone(payoff: Payoff) -> str:
    return narrow(payoff.feature, {payoff.column: payoff.column}).sql
