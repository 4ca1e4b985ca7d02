"""Which columns identify a table's rows."""

import re
from collections.abc import Collection
from itertools import combinations

from relforge.database.infer import names
from relforge.database.infer.sample import Sample
from relforge.database.sources.repeats import MAX_STAMPS, Repeats, find_repeats
from relforge.database.sql import quote

MAX_CANDIDATES = 3
MAX_PARTS = 7
CHANCE_ROWS = 20
"""In fewer rows than this, a column can be unique by accident."""
MAX_LOADS = 5
"""A value that repeats more often is taken for a row's own id only if it is named as one."""


def candidate_keys(sample: Sample) -> list[str]:
    """The single columns that could be the primary key, likeliest first."""
    ranks = {name: _rank(sample, name) for name, values in sample.keylike.items() if values.unique}
    ranked = sorted((name for name in ranks if ranks[name]), key=lambda name: -ranks[name])
    return [name for name in ranked[:MAX_CANDIDATES] if sample.is_key([name])]


def unnamed_keys(sample: Sample) -> list[str]:
    """Unique columns of which only the values suggest a key. They become one if another table refers to them."""
    unique = [name for name, values in sample.keylike.items() if values.unique and not _rank(sample, name)]
    shaped = [name for name in unique if sample.rows >= CHANCE_ROWS and _is_id_shaped(sample, name)]
    return [name for name in shaped[:MAX_CANDIDATES] if sample.is_key([name])]


def repeated_id(sample: Sample, foreign: Collection[str]) -> tuple[str, Repeats] | None:
    """The column that would be the primary key if no row had been loaded twice, and its repeats.

    `foreign` columns belong to another table, and may well repeat: one customer can pay the same sum twice.
    """
    ranks = {name: (_rank(sample, name), len(values.distinct)) for name, values in sample.keylike.items()}
    likely = [
        name for name in ranks if is_own_id(sample.table, name) or (name not in foreign and _may_be_id(sample, name))
    ]
    for name in sorted(likely, key=ranks.__getitem__, reverse=True)[:MAX_CANDIDATES]:
        is_own = is_own_id(sample.table, name)
        # Without the name, it takes two more columns that agree to show that rows are copies.
        most_stamps = MAX_STAMPS if is_own else min(MAX_STAMPS, len(sample.types) - 3)
        if _differing_columns(sample, name) > most_stamps:
            continue
        repeats = find_repeats(sample.engine.rows, sample.source, sample.types, [name])
        if not repeats:
            continue
        # With a few contradictions among many copies, the load is refused rather than counted twice.
        # With a stamp, they are more likely what changed between snapshots.
        is_reloaded = not repeats.stamps and sum(repeats.conflicts.values()) < repeats.keys / 2
        if is_own and (is_reloaded or not repeats.conflicts):
            return name, repeats
        if not repeats.conflicts and repeats.most_copies <= MAX_LOADS and len(repeats.stamps) <= most_stamps:
            return name, repeats
    return None


def _may_be_id(sample: Sample, column: str) -> bool:
    if sample.rows < CHANCE_ROWS or len(sample.keylike[column].distinct) < len(sample.data) / MAX_LOADS:
        return False
    return _rank(sample, column) > 2 or _is_id_shaped(sample, column)


def _differing_columns(sample: Sample, column: str) -> int:
    """In how many columns the sampled rows with one value of `column` usually differ."""
    frame = sample.data.select([name for name, kind in sample.types.items() if kind != "VARCHAR[]"])
    groups = frame.group_by(column, use_threads=False).aggregate(
        [(name, "count_distinct") for name in frame.column_names if name != column]
    )
    counts = groups.drop_columns(column).to_pandas()
    repeated = sample.data.num_rows - groups.num_rows
    return int(((counts - 1).clip(lower=0).sum() > repeated / 2).sum())


def _is_id_shaped(sample: Sample, column: str) -> bool:
    """A numbering with few gaps, long numbers of one length, or short codes with digits."""
    values = sample.keylike[column]
    if values.numeric:
        lengths = {len(str(value)) for value in values.distinct[:50].to_pylist()}
        return values.span <= 3 * sample.rows or (len(lengths) == 1 and values.span > 10**5)
    return all(re.fullmatch(r"(?=.*\d)\S{1,64}", text) for text in values.distinct[:50].to_pylist())


def is_own_id(table: str, column: str) -> bool:
    """`id`, or `customer_id` in `customers`."""
    return names.is_id(column) and (not names.stem(column) or names.likeness(column, table) == 3)


def composite_key(sample: Sample, foreign: set[str], time: str | None) -> list[str]:
    """The first two or three columns that are unique together, among references, codes, labels and the time."""
    leading = list(sample.types)[:3]

    def is_part(name: str) -> bool:
        if name in foreign or name == time:
            return True
        if name not in sample.keylike or sample.types[name] == "DOUBLE":
            return False
        labels = sample.types[name] == "VARCHAR" or names.mentions(name, names.SEQUENCE)
        return names.is_id(name) or names.is_code(name) or (labels and name in leading)

    parts = [name for name in sample.types if is_part(name) and not sample.data[name].null_count][:MAX_PARTS]
    choices = (list(columns) for size in (2, 3) for columns in combinations(parts, size))
    return next((columns for columns in choices if sample.is_key(columns)), [])


def broken_key(sample: Sample) -> str | None:
    """A notice about a column that is plainly meant as the key, yet repeats or lacks a value."""
    for name, values in sample.keylike.items():
        if is_own_id(sample.table, name) and len(values.distinct) >= 0.45 * len(sample.data):
            column = quote(name)
            faults = f"FROM {sample.source} GROUP BY 1 HAVING count(*) > 1 OR {column} IS NULL ORDER BY 1 LIMIT 1"
            for (value,) in sample.engine.rows(f"SELECT {column} {faults}"):
                fault = "some rows lack it" if value is None else f"the value {value!r} is repeated"
                return (
                    f"{sample.table}.{name} cannot be the primary key, because {fault}. "
                    "Until you correct those rows, each of them counts, and no other table can be joined through it."
                )
    return None


def _rank(sample: Sample, column: str) -> int:
    first, text = column == next(iter(sample.types)), sample.types[column] == "VARCHAR"
    if is_own_id(sample.table, column):
        return 6
    if names.is_id(column):
        return 4 + (first or names.likeness(column, sample.table) > 0)
    if names.is_code(column) or names.likeness(column, sample.table) == 3:
        return 3
    if first and sample.types[column] != "DOUBLE" and (text or sample.rows >= CHANCE_ROWS):
        return 2
    return int(text and names.mentions(column, names.LABELS))
