"""The families that are worth their cost only for paths and columns that have paid."""

from dataclasses import replace
from datetime import timedelta
from itertools import combinations

from relforge.database.sql import literal
from relforge.features.feature import Feature
from relforge.features.library.basic import bag, category_tests, shares_above, statistic
from relforge.features.library.drafting import Output, days_between, draft, name, spoken
from relforge.features.library.events import MAX_PAIRS, Events, Measure, events_of
from relforge.features.library.paths import Path, sharing

YEAR = timedelta(days=364)  # whole weeks, so that weekdays line up


def decays(events: Events) -> list[Feature]:
    """Counts and means in which old events fade, and trends."""
    outputs, age = [], days_between(events.clock or "", "$as_of")
    for window in events.windows[-3:]:
        weight = f"exp(-least({age} / {window / timedelta(days=1):g}, 50))"
        rows = f"{events.label}, fading over {spoken(window)}"
        outputs.append(Output(f"number of {rows}", f"sum({weight})"))
        for m in events.numbers:
            mean = f"sum({weight} * {m.sql}) / sum({weight} * CAST({m.sql} IS NOT NULL AS INT))"
            outputs.append(Output(f"mean {m.label} of {rows}", mean, m.label))
        for m, said, test in category_tests(events, 2):
            share = f"sum(CASE WHEN {test} THEN {weight} ELSE 0 END) / sum({weight})"
            outputs.append(Output(f"share {said} of {rows}", share, m.label))
    if not events.affords(None, effort=len(outputs)):
        return []
    return draft(f"fading summary of {events.label}", outputs, events.body(), events.label)


def medians(events: Events, window: timedelta | None) -> list[Feature]:
    """Medians and trends."""
    outputs, rows = [], events.during(window)
    for m in events.numbers if events.affords(window, effort=20 * len(events.numbers)) else ():
        outputs.append(Output(f"median {m.label} of {rows}", f"median({m.sql})", m.label))
        if events.clock:
            known = f"FILTER (WHERE {m.sql} IS NOT NULL)"
            varied = f"min({events.clock}) {known} < max({events.clock}) {known}"
            slope = f"CASE WHEN {varied} THEN regr_slope({m.sql}, {days_between('$as_of', events.clock)}) END"
            outputs.append(Output(f"daily trend in {m.label} of {rows}", slope, m.label))
    return draft(f"medians and trends of {rows}", outputs, events.body(window), events.label)


def distribution(events: Events, window: timedelta | None) -> list[Feature]:
    rows = events.during(window)
    shares = [output for m in events.numbers for output in shares_above(events, m, rows)]
    return draft(f"distribution of {rows}", shares, events.body(window), events.label)


def by_category(events: Events, window: timedelta | None) -> list[Feature]:
    """Numbers and recency within each common value of a category."""
    outputs, rows = [], events.during(window)
    for category, said, test in category_tests(events, 6):
        only = f"FILTER (WHERE {test})"
        if events.clock and not window:
            since = days_between(f"max({events.clock}) {only}", "$cutoff")
            outputs.append(Output(f"days since the last of {rows} {said}", since, category.label))
        for measure in (m for m in events.numbers if m.label != category.label):
            for function in ("avg", "sum") if events.clock else ("avg", "min", "max"):
                whole = statistic(function, measure, f"{rows} {said}")
                outputs.append(replace(whole, sql=f"{whole.sql} {only}"))
    return draft(f"{rows} by category", outputs, events.body(window), events.label)


def earlier_periods(events: Events) -> list[Feature]:
    """The periods before the latest, one by one, and the coming period a year ago."""
    period, features = events.catalog.horizon, []
    if not period or not events.clock or events.catalog.timeline.visibility.own_time:
        return []
    starts = {f"{n + 1} periods of {spoken(period)} ago": ("$as_of", period * (n + 1)) for n in (1, 2, 3, 4)}
    if period < YEAR and events.span > 2 * YEAR:
        starts["the coming period a year ago"] = ("$as_of", YEAR)
    for said, (moment, start) in starts.items():
        rows = f"{events.label} {said}"
        outputs = [Output(f"number of {rows}", "count(*)"), *(statistic("sum", m, rows) for m in events.numbers)]
        between = (
            f"{events.clock} > {moment} - {literal(start)}",
            f"{events.clock} <= {moment} - {literal(start - period)}",
        )
        features += draft(rows, outputs, events.body(None, *between), events.label)
    return features


def ranks(events: Events, window: timedelta) -> list[Feature]:
    """Where the entity stands among all that had events in the window."""
    catalog, path = events.catalog, events.path
    cost = catalog.cutoffs * path.events
    if catalog.timeline.visibility.own_time or not path.anchor or not catalog.cutoffs > 24 or cost > 5 * MAX_PAIRS:
        return []
    rows = events.during(window)
    keys = {f"key{i}": column for i, (column, _) in enumerate(path.anchor)}
    ranked = {f"rank{i}": f"rank() OVER (ORDER BY round(avg({m.sql}), 6))" for i, m in enumerate(events.numbers)}
    listed = ", ".join(f"{sql} AS {column}" for column, sql in (keys | ranked | {"peers": "count(*) OVER ()"}).items())
    everyone = replace(events, path=replace(path, anchor=tuple((column, column) for column in keys.values())))
    own = " AND ".join(f"ranking.{key} = {value}" for key, (_, value) in zip(keys, path.anchor, strict=True))
    body = f"FROM (SELECT {listed} {everyone.body(window)} GROUP BY {', '.join(keys.values())}) AS ranking WHERE {own}"
    outputs = [Output(f"number of peers with {rows}", "ranking.peers")]
    for column, m in zip(ranked, events.numbers, strict=True):
        outputs.append(Output(f"rank among peers by mean {m.label} of {rows}", f"ranking.{column}", m.label))
    return draft(f"rank among peers by {rows}", outputs, body, events.label)


def overall_activity(events: Events) -> list[Feature]:
    """How busy the whole table is, and was at this time of earlier years."""
    catalog, period = events.catalog, events.catalog.horizon
    if not period or catalog.cutoffs <= 24 or catalog.timeline.visibility.own_time:
        return []
    everyone = events_of(catalog, sharing(catalog, events.path.table, None))[0]
    spans = {everyone.during(window): everyone.body(window) for window in everyone.windows}
    if period < YEAR and everyone.span > 2 * YEAR and not catalog.timeline.visibility.freeze:
        before = f"{everyone.clock} <= $as_of - {literal(YEAR - period)}"
        spans[f"{everyone.label} in the coming period a year ago"] = everyone.body(YEAR, before)
    features = []
    for rows, body in spans.items() if everyone.affords(YEAR) else ():
        moments = f"count(DISTINCT CAST({everyone.clock} AS DATE))"
        outputs = [Output(f"days with {rows}", moments), Output(f"{rows} a day", f"count(*) / nullif({moments}, 0)")]
        features += draft(f"activity of {rows}", outputs, body, everyone.label)
    return features


def current_parents(events: Events) -> list[Path]:
    """The rows that the newest event points to, where entities tend to stay with one: a team, a plan, a store."""
    catalog, path, found = events.catalog, events.path, []
    if len(path.steps) != 1 or not events.clock:
        return []
    came_by = path.steps[0][0]
    for link in catalog.timeline.relationships:
        if link.child != path.table or link == came_by or len(link.columns) > 1 or link.parent == catalog.entity:
            continue
        if catalog.grouping(path.table, (*came_by.columns, *link.columns)).mean < 2:
            continue
        key = f"(SELECT {path.column(link.columns[0])} {events.body()} {events.latest_first} LIMIT 1)"
        parents = catalog.profiles[link.parent].rows
        label = f"the current {link.columns[0]} in {events.label}"
        found.append(
            Path(label, link.parent, None, ((link.key[0], key),), steps=(*path.steps, (link, False)), anchors=parents)
        )
    return found


def combined_bags(events: Events) -> list[Feature]:
    """Counts of combinations: the main category of each table along the path, or pairs within one table."""
    catalog, path = events.catalog, events.path
    parts = []
    for alias, table in path.joined:
        small = [c for c in catalog.columns(table, "categorical") if 1 < c.distinct <= 100]
        parts.append([Measure(c.name, f"{alias}.{name(c.name)}") for c in sorted(small, key=lambda c: -c.distinct)[:3]])
    chains = [[part[0] for part in parts if part]] if len(parts) > 1 else list(map(list, combinations(parts[0], 2)))
    features = []
    for chain in (chain for chain in chains if len(chain) > 1 and events.affords(None)):
        label = " with ".join(m.label for m in chain)
        item = Measure(label, " || ' / ' || ".join(f"CAST({m.sql} AS TEXT)" for m in chain))
        features += bag(events, f"counts of each {label} in {events.label}", item, "count(*)")
    return features
