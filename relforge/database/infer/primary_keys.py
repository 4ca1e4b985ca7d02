"""Which columns identify a table's rows."""

from itertools import combinations

from relforge.database.infer import names
from relforge.database.infer.sample import Sample
from relforge.database.sql import quote

MAX_CANDIDATES = 3
MAX_PARTS = 7
CHANCE_ROWS = 20
"""In fewer rows than this, a column can be unique by accident."""


def candidate_keys(sample: Sample) -> list[str]:
    """The single columns that could be the primary key, likeliest first."""
    ranks = {name: _rank(sample, name) for name, values in sample.keylike.items() if values.unique}
    ranked = sorted((name for name in ranks if ranks[name]), key=lambda name: -ranks[name])
    return [name for name in ranked[:MAX_CANDIDATES] if sample.is_key([name])]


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
        if is_own_id(sample.table, name) and len(values.distinct) >= min(0.9 * len(sample.data), len(sample.data) - 1):
            column = quote(name)
            faults = f"FROM {sample.source} GROUP BY 1 HAVING count(*) > 1 OR {column} IS NULL ORDER BY 1 LIMIT 1"
            for (value,) in sample.engine.rows(f"SELECT {column} {faults}"):
                fault = "some rows lack it" if value is None else f"the value {value!r} is repeated"
                return (
                    f"{sample.table}.{name} cannot be the primary key, because {fault}. "
                    "Correct those rows, or no other table can be joined through it."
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
