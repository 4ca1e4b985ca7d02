"""The first families: attributes, windowed aggregates, latest rows, rhythm, bags and neighbours' labels."""

from collections.abc import Iterator
from datetime import timedelta
from typing import TypeGuard

from relforge.database.profile import ColumnProfile
from relforge.database.schema import ROW_NUMBER
from relforge.database.sql import literal
from relforge.features.feature import ENTITY, LABELS, Feature
from relforge.features.library.catalog import Catalog
from relforge.features.library.drafting import Output, days_between, draft
from relforge.features.library.events import Events, Measure, events_of
from relforge.features.library.paths import Path, join

MAX_CATEGORIES = 250
FEW_VALUES = 12
MAX_CLASSES = 60
LONGEST_POSTAL_CODE = 8
STATISTICS = {"avg": "mean", "sum": "total", "min": "lowest", "max": "highest", "stddev_pop": "spread of"}
WORD = r"[\p{L}\p{N}]{2,}"


def attributes(catalog: Catalog, path: Path) -> list[Feature]:
    """The columns of the entity, or of a row that it leads to."""
    own = path.alias == ENTITY
    suffix = "" if own else f" of {path.label}"
    outputs, rows = [], catalog.profiles[path.table].rows
    unknown = set(catalog.timeline.late(path.table)) if own and catalog.timeline.visibility.own_time else set()
    for events in events_of(catalog, path)[: 1 if unknown else None]:
        outputs += [Output(f"{m.label}{suffix}", m.sql, m.label) for m in events.numbers]
        repeated = [m for m in events.categories + events.keys if _is_category(m.profile, path, catalog)]
        outputs += [Output(f"{m.label}{suffix}", f"CAST({m.sql} AS TEXT)", m.label) for m in repeated]
        outputs += [_area(m, m.profile.code_digits, suffix) for m in events.categories if _has_areas(m.profile)]
        optional = [m for m in events.keys if m.profile and m.profile.present < rows]
        outputs += [Output(f"has {m.label}{suffix}", f"CAST({m.sql} IS NOT NULL AS INT)", m.label) for m in optional]
    for column in catalog.columns(path.table, "time"):
        value = path.column(column.name)
        if column.name in unknown:
            continue
        if catalog.timed:
            outputs.append(Output(f"days since {column.name}{suffix}", days_between(value, "$cutoff"), column.name))
        else:
            outputs.append(Output(f"{column.name}{suffix} in days", f"epoch({value}) / 86400", column.name))
    features = draft(f"attributes of {path.label or path.table}", outputs, path.body(), path.label)
    if path.descents:
        features += draft(f"has {path.label}", [Output(f"has {path.label}", "count(*)")], path.body(), path.label)
    return features


def _has_areas(profile: ColumnProfile | None) -> TypeGuard[ColumnProfile]:
    return profile is not None and 0 < profile.code_digits <= LONGEST_POSTAL_CODE


def _area(code: Measure, digits: int, suffix: str) -> Output:
    """Postal codes are too many to learn one by one, but those that begin alike lie close together."""
    leading = f"CAST(floor(TRY_CAST({code.sql} AS DOUBLE) / {10 ** (digits - 2)}) AS BIGINT)"
    return Output(f"first two digits of {code.label}{suffix}", f"CAST({leading} AS TEXT)", code.label)


def calendar(catalog: Catalog) -> list[Feature]:
    outputs = [Output("day of the year of the cutoff", "dayofyear($cutoff)")] * (catalog.cutoffs > 24)
    if catalog.cutoffs > 100:
        outputs.append(Output("weekday of the cutoff", "isodow($cutoff)"))
        outputs.append(Output("time of day of the cutoff", "hour($cutoff) + minute($cutoff) / 60"))
    if catalog.timeline.visibility.freeze:
        outputs.append(Output("days since the data was frozen", days_between("$as_of", "$cutoff")))
    return draft("the calendar", outputs, "")


def aggregates(events: Events, window: timedelta | None, statistics: tuple[str, ...], values: int) -> list[Feature]:
    """`statistics` of each number, and counts and shares of up to `values` values of each category."""
    rows = events.during(window)
    # Rows that wait for a later parent become visible out of turn, and each must be visited.
    if len(events.path.joined) > 1 and not events.path.ends_down and not events.affords(window):
        return []
    outputs = [Output(f"number of {rows}", "count(*)")]
    for measure in events.numbers:
        functions = [f for f in statistics if f in STATISTICS]
        outputs += [statistic(function, measure, rows) for function in functions]
        outputs += shares_above(events, measure, rows) if "above" in statistics else []
        if measure.profile and measure.profile.present < 0.98 * events.catalog.profiles[events.path.table].rows:
            share = f"avg({one_if(f'{measure.sql} IS NOT NULL')})"
            outputs.append(Output(f"share of {rows} with {measure.label}", share, measure.label))
    for measure, said, test in category_tests(events, values):
        outputs.append(Output(f"share of {rows} {said}", f"avg({one_if(test)})", measure.label))
        if "sum" in statistics:
            outputs.append(Output(f"number of {rows} {said}", f"count(*) FILTER (WHERE {test})", measure.label))
    if events.affords(window) and "max" in statistics:
        varied = [m for m in events.categories + events.keys if m.profile and m.profile.distinct > 2]
        outputs += [Output(f"distinct {m.label} of {rows}", f"count(DISTINCT {m.sql})", m.label) for m in varied]
    return draft(f"summary of {rows}", outputs, events.body(window), events.label)


def latest(events: Events, count: int) -> list[Feature]:
    """The newest row's values, or means over the newest few."""
    tail = f"{events.body()} {events.latest_first} LIMIT {count}"
    if count == 1:
        rows = f"the last of {events.label}"
        outputs = [Output(f"days since {rows}", days_between(events.clock or "", "$cutoff"))]
        outputs += [Output(f"{m.label} of {rows}", m.sql, m.label) for m in events.numbers]
        small = [m for m in events.categories if m.profile and m.profile.distinct <= 3 * FEW_VALUES]
        outputs += [Output(f"{m.label} of {rows}", f"CAST({m.sql} AS TEXT)", m.label) for m in small]
        return draft(rows, outputs, tail, events.label)
    rows = f"the last {count} {events.label}"
    inner = {"moment": events.clock} | {f"v{i}": m.sql for i, m in enumerate(events.numbers)}
    outputs = [Output(f"days covered by {rows}", days_between("min(recent.moment)", "$cutoff"))]
    outputs += [Output(f"mean {m.label} of {rows}", f"avg(recent.v{i})", m.label) for i, m in enumerate(events.numbers)]
    for i, (measure, said, test) in enumerate(category_tests(events, 2)):
        inner[f"is{i}"] = one_if(test)
        outputs.append(Output(f"share of {rows} {said}", f"avg(recent.is{i})", measure.label))
    listed = ", ".join(f"{sql} AS {column}" for column, sql in inner.items())
    return draft(rows, outputs, f"FROM (SELECT {listed} {tail}) AS recent", events.label)


def rhythm(events: Events) -> list[Feature]:
    first, last, rows = f"min({events.clock})", f"max({events.clock})", events.label
    days = f"count(DISTINCT CAST({events.clock} AS DATE))"
    gap = f"{days_between(first, last)} / nullif({days} - 1, 0)"
    outputs = [
        Output(f"days since the first of {rows}", days_between(first, "$cutoff")),
        Output(f"days from the first to the last of {rows}", days_between(first, last)),
        Output(f"days with {rows}", days),
        Output(f"usual gap in days between {rows}", gap),
        Output(f"time since the last of {rows}, in usual gaps", f"{days_between(last, '$cutoff')} / nullif({gap}, 0)"),
        Output(f"{rows} a day since the first", f"count(*) / (1 + {days_between(first, '$as_of')})"),
        Output(f"mean age in days of {rows}", f"(epoch($cutoff) - avg(epoch({events.clock}))) / 86400"),
    ]
    return draft(f"rhythm of {rows}", outputs, events.body(), events.label)


def bags(events: Events) -> list[Feature]:
    """How often each value of a large category, or each word of a text, occurs."""
    path, features = events.path, []
    if not events.affords(None):
        return []
    large = [m for m in events.categories + events.keys if m.profile and m.profile.distinct > FEW_VALUES]
    for measure in large if path.many else []:
        if not _is_category(measure.profile, path, events.catalog, limit=100_000):
            continue
        features += bag(events, f"counts of each {measure.label} in {events.label}", measure, "count(*)")
        if len(events.numbers) == 1 and len(large) == 1:
            title = f"total {events.numbers[0].label} for each {measure.label} in {events.label}"
            features += bag(events, title, measure, f"sum({events.numbers[0].sql})")
    for measure in events.texts:
        items = f"regexp_extract_all(lower({measure.sql}), '{WORD}')"
        if measure.profile and measure.profile.kind == "multicategorical":
            listed = measure.profile.sql_type != "VARCHAR"
            items = measure.sql if listed else f"regexp_split_to_array(trim({measure.sql}), '\\s*[|;,]\\s*')"
        body = events.body().replace(path.from_sql, f"{path.from_sql} CROSS JOIN unnest({items}) AS split(word)", 1)
        outputs = [Output("item", "split.word", measure.label), Output("amount", "count(*)")]
        features += draft(
            f"words in {measure.label} of {events.label}", outputs, f"{body} GROUP BY split.word", events.label, "bag"
        )
    return features


def bag(events: Events, title: str, item: Measure, amount: str) -> list[Feature]:
    outputs = [Output("item", item.sql, item.label), Output("amount", amount)]
    return draft(title, outputs, f"{events.body()} GROUP BY {item.sql}", events.label, "bag")


def neighbour_labels(catalog: Catalog, path: Path) -> list[Feature]:
    """The training labels of the other entities that a path reaches. For static tasks only."""
    if catalog.timeline.entity_key == [ROW_NUMBER]:
        return []  # In the next file, the same numbers are other rows.
    labelled = join(catalog, path, LABELS)
    label, rows = labelled.column("label"), path.label
    outputs = [Output(f"number of labelled {rows}", "count(*)")]
    if catalog.task_type == "regression":
        outputs.append(Output(f"mean label of {rows}", f"avg({label})"))
    elif len(catalog.classes) <= MAX_CLASSES:
        for value in catalog.classes[catalog.task_type == "binary" :]:
            count = f"count(*) FILTER (WHERE {label} = {literal(value)})"
            # One imagined neighbour of no class makes a share from few labels count for less.
            outputs.append(Output(f"share of {rows} labelled {value}", f"{count} / (count(*) + 1)"))
    return draft(f"labels of {rows}", outputs, labelled.body(), path.label)


def statistic(function: str, measure: Measure, rows: str) -> Output:
    sql = f"{function}({measure.sql})"
    return Output(f"{STATISTICS[function]} {measure.label} of {rows}", sql, measure.label)


def shares_above(events: Events, measure: Measure, rows: str) -> list[Output]:
    """How often a number exceeds a low, a middle and a high value. Unlike its mean, outliers do not move these."""
    return [
        Output(
            f"share of {rows} with {measure.label} above {value:g}",
            f"avg(CAST({measure.sql} > {value} AS INT))",
            measure.label,
        )
        for value in (events.catalog.quantiles(events.path.table, measure.profile.name) if measure.profile else [])
    ]


def one_if(test: str) -> str:
    return f"CASE WHEN {test} THEN 1 ELSE 0 END"


def category_tests(events: Events, values: int) -> Iterator[tuple[Measure, str, str]]:
    """(category, words, SQL condition) for the commonest values. Of two values, one says it all."""
    for measure in events.categories:
        profile = measure.profile
        if profile is None:
            continue
        common = [value for value, rows in profile.frequent if rows >= max(2, 0.005 * profile.present)]
        for value in common[-1:] if profile.distinct == 2 else common[:values]:
            yield measure, f"where {measure.label} is {value}", f"{measure.sql} = {literal(value)}"


def _is_category(profile: ColumnProfile | None, path: Path, catalog: Catalog, limit: int = MAX_CATEGORIES) -> bool:
    """Whether a column's values repeat enough to be learnt from, and do not name entities."""
    if profile is None or profile.kind != "categorical" or profile.distinct > limit:
        return False
    links = [
        link for link in catalog.timeline.relationships if link.child == path.table and profile.name in link.columns
    ]
    if any(_names_entities(catalog, link.parent) for link in links):
        return False
    return profile.distinct <= FEW_VALUES or profile.present >= 3 * profile.distinct


def _names_entities(catalog: Catalog, table: str, seen: tuple[str, ...] = ()) -> bool:
    """Whether a table's rows are entities, belong to one, or are one under another name."""
    links, key = catalog.timeline.relationships, tuple(catalog.timeline.entity_key)
    if table == catalog.entity or any((k.child, k.columns, k.parent) == (catalog.entity, key, table) for k in links):
        return True
    parents = [link.parent for link in links if link.child == table and link.parent not in seen]
    return any(_names_entities(catalog, parent, (*seen, table)) for parent in parents)
