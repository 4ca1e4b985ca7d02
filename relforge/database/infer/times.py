"""Which date says when a row came to exist."""

from collections.abc import Iterator, Mapping
from itertools import permutations

import pandas as pd

from relforge.database.infer import names
from relforge.database.infer.sample import Sample
from relforge.database.schema import Relationship, Schema, Table
from relforge.database.sql import equal, quote

FAR_FUTURE = 2090
"""Later years stand for "never"."""
LIFETIME = pd.Timedelta(days=3650)
"""A date that precedes a row's other dates by this much describes a person or thing, not the record."""
MAX_SUBJECTS = 4
MAX_COMPARED = 12
LEAST_GROUPS = 10


def add_times(samples: Mapping[str, Sample], schema: Schema) -> list[str]:
    """Set each table's `time` where it is not declared, and return the evidence."""
    links = [link for link in schema.relationships if link.parent != link.child]
    parents = {link.parent for link in links}
    evidence = {}
    for name, table in schema.tables.items():
        is_event = name not in parents and any(key.columns != table.primary_key for key in table.foreign_keys)
        if table.time:
            continue
        if chained := _versions(samples[name], table):
            start, end = chained
            table.kind, table.time = "versions", start
            evidence[name] = f"{name} holds versions, from {start}: each one's {end} is the next one's {start}"
        elif found := _row_time(samples[name], table, is_event):
            table.time = found[0]
            evidence[name] = f"{name}.{table.time} is the row's time: {found[1]}"
    for link in links:
        parent, child = samples[link.parent], samples[link.child]
        if link.parent in evidence and (_follows_children(parent, child, link) or _is_birth(parent, child)):
            schema.tables[link.parent].time = schema.tables[link.parent].kind = None
            del evidence[link.parent]
    return list(evidence.values())


def in_order(dates: pd.DataFrame, columns: list[str]) -> list[str]:
    """The columns, the one that tends to come first in a row leading."""

    def lateness(name: str) -> int:
        others = columns[:MAX_COMPARED]
        return sum((dates[name] > dates[other]).sum() > (dates[name] < dates[other]).sum() for other in others)

    return sorted(columns, key=lateness)


def is_bulk_load(dates: pd.Series) -> bool:
    """Most rows carry one and the same moment: it dates an import."""
    return bool(dates.count() >= 20 and dates.dt.floor("min").value_counts().iloc[0] > 0.8 * len(dates))


def disorder(sample: Sample, table: Table, column: str) -> float:
    """How far a date is from rising with the rows' numbers: 0 if it does, and 1 if they are unrelated or missing."""
    numbering, seconds = sample.numbering(table), sample.seconds[column]
    if numbering is None or seconds.nunique() < 10:
        return 1.0
    return float(1 - seconds.corr(numbering, method="spearman"))


def _row_time(sample: Sample, table: Table, is_event: bool) -> tuple[str, str] | None:
    """The table's time column and the reason. `is_event` says that it refers to tables and none refers to it."""
    dates = sample.dates
    filled = dates.notna().mean()
    usable = [name for name in dates if filled[name] >= 0.5 and not names.mentions(name, names.BORN)]
    spread = [name for name in usable if not is_bulk_load(dates[name])]
    spread = [name for name in spread if name not in _of_the_subject(sample, table, spread)]
    fixed = [name for name in spread if not names.mentions(name, names.LATEST)]
    starting = [name for name in fixed if not names.mentions(name, names.ENDED)]
    middles = {name: dates[name].median() for name in starting if dates[name].median().year < FAR_FUTURE}
    starting = [name for name, middle in middles.items() if max(middles.values()) - middle <= LIFETIME]
    generic = names.DATE_WORDS.union(names.subject(sample.table))
    complete = [name for name in starting if filled[name] >= 0.9]
    numbered = [name for name in complete if disorder(sample, table, name) < 0.2]
    choices = {
        "named as the moment of creation": [name for name in starting if names.mentions(name, names.CREATED)],
        "named as the date of the row itself": [name for name in starting if generic.issuperset(names.terms(name))],
        "the earliest date that rises with the rows' numbers": numbered,
        "the earliest date that nearly every row has": complete,
        # Without any time, these events would be visible from the start.
        "the only kind of date that these events have": [
            name
            for name in spread
            if is_event
            and (name in starting or (filled[name] == 1 and names.mentions(name, names.ENDED | names.UPDATED)))
        ],
    }
    for reason, columns in choices.items():
        if columns:
            fullest = [name for name in columns if filled[name] >= filled[columns].max() - 0.05]
            return in_order(dates, fullest)[0], reason
    return None


def histories(sample: Sample, table: Table, columns: list[str]) -> Iterator[pd.DataFrame]:
    """For each column that may name a subject, the `columns` of all rows of some subjects, indexed by subject."""
    if len(columns) < 2:
        return
    references = [link.columns for link in table.foreign_keys]
    repeated = [[name] for name, values in sample.keylike.items() if not values.unique and len(values.distinct) > 20]
    for key in [*references, *(key for key in repeated if key not in references)][:MAX_SUBJECTS]:
        rows = sample.whole_groups(key, columns)
        rows = rows[rows.index.duplicated(keep=False)]
        if rows.index.nunique() >= LEAST_GROUPS:
            yield rows


def _versions(sample: Sample, table: Table) -> tuple[str, str] | None:
    """The start and the end of intervals that follow each other for one subject."""
    for rows in histories(sample, table, list(sample.dates)[:MAX_COMPARED]):
        for start, end in permutations(rows, 2):
            if not (rows[end] > rows[start]).mean() > 0.25:
                continue
            ordered = rows.sort_values(start)
            following = ordered[start].groupby(level=0).shift(-1)
            meets = (following - ordered[end]).abs() <= pd.Timedelta(days=1)
            # Events that come daily and end within their day would meet too, but the last of them has an end.
            last_is_open = ordered[end][following.isna()].isna().mean() > 0.2
            if meets[following.notna()].mean() >= 0.8 and (last_is_open or (following == ordered[end]).mean() > 0.4):
                return start, end
    return None


def _of_the_subject(sample: Sample, table: Table, dates: list[str]) -> set[str]:
    """The dates that each row repeats from its subject, while another date moves on over months."""
    copies = set()
    for rows in histories(sample, table, dates[:MAX_COMPARED]):
        groups = rows.groupby(level=0)
        spans = groups.max() - groups.min()
        if (spans.median() > pd.Timedelta(days=20)).any():
            copies |= {name for name in spans if (spans[name] == pd.Timedelta(0)).mean() >= 0.98}
    return copies


def _times(*samples: Sample) -> list[str | None]:
    return [sample.engine.database.schema.tables[sample.table].time for sample in samples]


def _is_birth(parent: Sample, child: Sample) -> bool:
    """Whether what looked like the parent's time ends long before its children begin."""
    own, theirs = _times(parent, child)
    if not (own and theirs) or names.mentions(own, names.CREATED):
        return False
    return bool(child.dates[theirs].quantile(0.05) - parent.dates[own].quantile(0.95) > LIFETIME)


def _follows_children(parent: Sample, child: Sample, link: Relationship) -> bool:
    """Whether what looked like the parent's time is really the date of its latest child, such as a last purchase."""
    own, theirs = _times(parent, child)
    if not (own and theirs) or names.mentions(own, names.CREATED):
        return False
    parent.engine.store("_rf_parents", parent.data.select(list({*link.key, own})))
    time, key = f"c.{quote(theirs)}", ", ".join(f"p.{quote(column)}" for column in link.key)
    follows = parent.engine.value(f"""
        SELECT count(*) >= 20 AND avg(same::INT) >= 0.95 FROM (
            SELECT min(p.{quote(own)}) IN (max({time}), date_trunc('day', max({time}))) AS same
            FROM _rf_parents AS p JOIN {child.source} AS c ON {equal("c", link.columns, "p", link.key)}
            GROUP BY {key} HAVING date_diff('day', min({time}), max({time})) > 7
        )
    """)
    return bool(follows)
