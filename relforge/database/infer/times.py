"""Which date says when a row came to exist, and which columns are filled in later."""

import pandas as pd

from relforge.database.infer import names
from relforge.database.infer.sample import Sample
from relforge.database.schema import Relationship, Schema, Table
from relforge.database.sql import equal, quote

FAR_FUTURE = 2090
"""Later years stand for "never"."""
LIFETIME = pd.Timedelta(days=3650)
"""A date that precedes a row's other dates by this much describes a person or thing, not the record."""


def row_time(sample: Sample, is_event: bool) -> tuple[str, str] | None:
    """The table's time column and the reason. `is_event` says that it refers to tables and none refers to it."""
    dates = sample.dates
    filled = dates.notna().mean()
    usable = [name for name in dates if filled[name] >= 0.5 and not names.mentions(name, names.BORN)]
    spread = [name for name in usable if not _is_bulk_load(dates[name])]
    fixed = [name for name in spread if not names.mentions(name, names.LATEST)]
    starting = [name for name in fixed if not names.mentions(name, names.ENDED)]
    past = [name for name in starting if dates[name].median().year < FAR_FUTURE]
    starting = [name for name in past if not any((dates[other] - dates[name]).median() > LIFETIME for other in past)]
    generic = names.DATE_WORDS.union(names.subject(sample.table))
    complete = [name for name in starting if filled[name] >= 0.9]
    choices = {
        "named as the moment of creation": [name for name in starting if names.mentions(name, names.CREATED)],
        "named as the date of the row itself": [name for name in starting if generic.issuperset(names.terms(name))],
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
            return min(fullest, key=lambda name: _lateness(dates, name, fullest)), reason
    return None


def follows_children(parent: Sample, link: Relationship, schema: Schema) -> bool:
    """Whether what looked like the parent's time is really the date of its latest child, such as a last purchase."""
    own, theirs = schema.tables[link.parent].time, schema.tables[link.child].time
    if not (own and theirs) or names.mentions(own, names.CREATED):
        return False
    parent.engine.store("_rf_parents", parent.data.select(list({*link.key, own})))
    child, key = f"c.{quote(theirs)}", ", ".join(f"p.{quote(column)}" for column in link.key)
    follows = parent.engine.value(f"""
        SELECT count(*) >= 20 AND avg(same::INT) >= 0.95 FROM (
            SELECT min(p.{quote(own)}) IN (max({child}), date_trunc('day', max({child}))) AS same
            FROM _rf_parents AS p JOIN raw.{quote(link.child)} AS c ON {equal("c", link.columns, "p", link.key)}
            GROUP BY {key} HAVING date_diff('day', min({child}), max({child})) > 7
        )
    """)
    return bool(follows)


def later_dates(sample: Sample, table: Table) -> list[str]:
    """The dates that record what happened after the row was written, earliest first. Plans are known in advance."""
    dates = sample.dates
    keys = {*table.primary_key, *(column for key in table.foreign_keys for column in key.columns)}
    later = [
        name
        for name in dates
        if name not in (table.time, *keys)
        and dates[name].notna().any()
        and not names.mentions(name, names.BORN)
        and (names.mentions(name, names.LATEST) or not names.mentions(name, names.PLANNED))
        and (not table.time or (dates[name] > dates[table.time]).sum() > 0.01 * dates[name].count())
    ]
    return sorted(later, key=lambda name: _lateness(dates, name, later))


def filled_with(sample: Sample, clocks: list[str], columns: list[str]) -> dict[str, str]:
    """For each column that is empty until one of `clocks` is set, that clock; in doubt, the latest."""
    found = {}
    struck = {clock: sample.dates[clock].notna().to_numpy() for clock in clocks if sample.data[clock].null_count}
    for column in columns:
        if not (struck and 0 < sample.data[column].null_count < len(sample.data)):
            continue
        filled = sample.data[column].is_valid().to_numpy()
        exact = [clock for clock, on in struck.items() if (filled == on).all()]
        by_chance = {clock: filled[on].mean() * (~on).sum() for clock, on in struck.items()}
        close = [c for c, on in struck.items() if by_chance[c] >= 8 and filled[~on].sum() <= 0.15 * by_chance[c]]
        if exact or close:
            found[column] = (exact or close)[-1]
    return found


def _lateness(dates: pd.DataFrame, name: str, others: list[str]) -> int:
    return sum((dates[name] > dates[other]).sum() > (dates[name] < dates[other]).sum() for other in others)


def _is_bulk_load(dates: pd.Series) -> bool:
    """Most rows carry one and the same moment: it dates an import."""
    return bool(len(dates) >= 20 and dates.dt.floor("min").value_counts().iloc[0] > 0.8 * len(dates))
