"""The features that someone would try first by hand, from which a run's simple rule is chosen."""

from dataclasses import dataclass, replace

from relforge.features.feature import Feature
from relforge.features.library import basic
from relforge.features.library.catalog import Catalog
from relforge.features.library.drafting import Output, days_between, draft, slug
from relforge.features.library.events import Events, events_of
from relforge.features.library.paths import entity_path, explore, join
from relforge.features.rewrite import parse

MOST_TABLES = 4
MOST_NUMBERS, MOST_CATEGORIES, MOST_VALUES = 8, 3, 3


@dataclass(frozen=True)
class Activity:
    """What an entity did in one table of events."""

    recency: list[Feature]
    frequency: list[Feature]
    """The number of events in each window."""
    averages: list[Feature]
    """Their means, totals and shares in each window."""


def own_past(catalog: Catalog) -> list[Feature]:
    """A forecast's own aggregates over past windows."""
    return [
        Feature(name=slug(said), sql=sql, reason=said, meanings={parse(sql).named_selects[0]: said})
        for said, sql in catalog.history
    ]


def activities(catalog: Catalog) -> list[Activity]:
    """For the largest of the entity's nearest event tables. A row that is predicted at its own time has no past."""
    if not catalog.timed or catalog.timeline.visibility.own_time:
        return []
    paths = [path for path in explore(catalog, entity_path(catalog), depth=2) if path.many and path.ends_down]
    found = [events_of(catalog, join(catalog, path))[0] for path in paths]
    dated = [events for events in found if events.clock]
    nearest = min((len(events.path.steps) for events in dated), default=0)
    # An amount is often the total of items, such as order lines, that lie one step beyond the events.
    with_items = catalog.task_type == "regression"
    near = [events for events in dated if len(events.path.steps) == nearest or (with_items and events.path.is_own)]
    near.sort(key=lambda events: (len(events.path.steps), -events.count))
    return [_activity(events) for events in near[:MOST_TABLES]]


def own_totals(catalog: Catalog) -> list[Feature]:
    """The number and the totals of the items that came with the row to predict."""
    paths = [path for path in explore(catalog, entity_path(catalog), depth=1) if path.many and path.is_own]
    found = [events_of(catalog, join(catalog, path))[0] for path in paths if catalog.timeline.own_items(path.table)]
    # Sums of worked-out measures, such as ages, mostly repeat the number of items.
    stored = [replace(events, numbers=[number for number in events.numbers if number.profile]) for events in found]
    return [feature for events in stored for feature in basic.aggregates(events, None, ("sum",), 0)]


def _activity(events: Events) -> Activity:
    since = Output(f"days since the last of {events.label}", days_between(f"max({events.clock})", "$cutoff"))
    recency = draft(f"recency of {events.label}", [since], events.body(), events.label)
    events = replace(events, numbers=events.numbers[:MOST_NUMBERS], categories=events.categories[:MOST_CATEGORIES])
    counted = replace(events, numbers=[], categories=[])
    frequency, averages = [], []
    for window in [*events.windows, None]:
        frequency += basic.aggregates(counted, window, (), 0)
        averages += basic.aggregates(events, window, ("avg", "sum"), MOST_VALUES)
    return Activity(recency, frequency, averages)
