"""Which columns refer to which tables, judged by names, types and containment of values together."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from relforge.database.engine import Engine
from relforge.database.infer import names
from relforge.database.infer.primary_keys import is_own_id
from relforge.database.infer.sample import Sample, Values
from relforge.database.profile import words
from relforge.database.schema import Relationship, Schema
from relforge.database.sources.spelling import loose
from relforge.database.sql import equal, quote

PROBES = 200
CONTAINED_IF_NAMED = 0.5
CONTAINED = 0.9
BY_RANGE, NAMED, EXACT = 0.5, 5, 6
MIN_UNNAMED = 20
"""With fewer distinct numbers, values alone do not tell a reference from a quantity."""
_SCALE_ENDS = (23, 24, 28, 29, 30, 31, 52, 53, 59, 60, 99, 100, 359, 360, 364, 365, 366)
"""Where hours, days, weeks, minutes, percentages and degrees end."""

Column = tuple[str, str]


@dataclass(frozen=True)
class Match:
    link: Relationship
    contained: float
    reason: str
    named: bool = True

    def __str__(self) -> str:
        return f"{self.link}: {self.reason}, and {self.contained:.0%} of sampled values are found there"


def simple_matches(engine: Engine, samples: Mapping[str, Sample], keys: Mapping[str, list[str]]) -> list[Match]:
    """For each column, the one candidate key that it most likely refers to, if any."""
    standing = {(table, key): _standing(samples[table], key) for table in keys for key in keys[table]}
    subjects = {names.subject(table) for table in samples}
    best: dict[Column, tuple[tuple[object, ...], Match]] = {}
    by_range: dict[Column, set[Column]] = defaultdict(set)
    for (child, column), (parent, key), contained in _containment(engine, samples, keys):
        link = Relationship(child, (column,), parent, (key,))
        strength, reason = _judge(link, contained, samples)
        # A column that is named exactly after one table needs more than a likeness to refer to another.
        if not strength or (strength < EXACT and names.stem(column) in subjects and names.is_id(column)):
            continue
        # Two keys with the same values would refer to each other: the one that stands higher is the parent.
        if (child, column) in standing and (
            standing[child, column] >= standing[parent, key] or _are_twins(samples[child], samples[parent])
        ):
            continue
        if strength == BY_RANGE:
            by_range[child, column].add((parent, key))
        score = (strength, round(contained, 1), standing[parent, key])
        if (child, column) not in best or score > best[child, column][0]:
            best[child, column] = score, Match(link, contained, reason, strength >= NAMED or _ends_with(column, key))
    # Where two tables are numbered alike and neither extends the other, a range fits both.
    unclear = {column for column, fits in by_range.items() if len(fits - best.keys()) > 1}
    # A range is too weak a sign for a second key between two tables.
    joined = {(match.link.child, match.link.parent) for score, match in best.values() if score[0] != BY_RANGE}
    joined |= {(link.child, link.parent) for link in engine.database.schema.relationships}
    unclear |= {column for column, (_, match) in best.items() if (match.link.child, match.link.parent) in joined}
    return [match for column, (score, match) in best.items() if score[0] != BY_RANGE or column not in unclear]


def composite_matches(engine: Engine, samples: Mapping[str, Sample], schema: Schema) -> Iterator[Match]:
    """References to keys of several columns, from tables that have a column named for each part."""
    holders: dict[str, dict[str, str]] = defaultdict(dict)
    for table, sample in samples.items():
        for column in sample.types:
            holders["".join(words(column))][table] = column
    for parent, spec in schema.tables.items():
        key = tuple(spec.primary_key)
        if not 1 < len(key) < len(samples[parent].types):
            continue
        subject = "".join(names.subject(parent))
        spellings = [_spellings("".join(words(part)), subject, holders) for part in key]
        for child in sorted(set.intersection(*map(set, spellings)) - {parent}):
            columns = tuple(spelling[child] for spelling in spellings)
            types = [samples[child].types[c] for c in columns], [samples[parent].types[c] for c in key]
            sibling = set(columns) == set(schema.tables[child].primary_key) and (
                (samples[child].rows, parent) > (samples[parent].rows, child) or len(samples[child].types) == len(key)
            )
            if len(set(columns)) < len(key) or types[0] != types[1] or sibling:
                continue
            engine.store("_rf_parts", samples[child].data.select(columns).drop_null())
            found = f"EXISTS (FROM {samples[parent].source} AS p WHERE {equal('c', columns, 'p', key)})"
            contained = engine.value(f"SELECT avg(({found})::INT) FROM _rf_parts AS c") or 0
            if contained >= CONTAINED:
                yield Match(Relationship(child, columns, parent, key), contained, "named like the parts of its key")


def _spellings(part: str, subject: str, holders: Mapping[str, dict[str, str]]) -> dict[str, str]:
    """For each table, its column that could stand for one part of a key: `city` or `city_name` for a city's `name`."""
    aliases = [part, subject + part, *[subject] * (part in names.ID | names.CODE | names.LABELS)]
    return {table: column for alias in aliases for table, column in holders.get(alias, {}).items()}


def _containment(
    engine: Engine, samples: Mapping[str, Sample], keys: Mapping[str, list[str]]
) -> Iterator[tuple[Column, Column, float]]:
    """The share of each column's values that each key holds. One join finds them all, without trying pairs."""
    parents = [(table, key) for table in keys for key in keys[table] if key in samples[table].keylike]
    known = {names.stem(key) for _, key in parents} | {names.subject(table) for table in keys}
    probes = {
        (table, column): values.distinct[:PROBES].cast(pa.string())
        for table, sample in samples.items()
        for column, values in sample.keylike.items()
        if not values.numeric
        or _is_reference_name(column)
        or names.stem(column) in known
        or len(values.distinct) >= MIN_UNNAMED
    }
    if not (parents and probes):
        return
    children = list(probes)
    owners = pa.concat_arrays([pa.repeat(i, len(values)) for i, values in enumerate(probes.values())])
    engine.store("_rf_probes", pa.table({"child": owners, "value": pa.concat_arrays(list(probes.values()))}))
    engine.execute("CREATE OR REPLACE TABLE _rf_found (parent INT, value VARCHAR)")
    for i, (table, key) in enumerate(parents):
        value = quote(key) + ("::BIGINT::VARCHAR" if samples[table].types[key] == "DOUBLE" else "::VARCHAR")
        value = loose(value) if samples[table].types[key] == "VARCHAR" else value
        engine.execute(f"INSERT INTO _rf_found SELECT {i}, {value} FROM {samples[table].source}")
    hits = (
        f"SELECT child, parent, count(DISTINCT p.value) FROM _rf_probes AS p JOIN _rf_found AS f "
        f"ON {loose('p.value')} = f.value GROUP BY ALL ORDER BY ALL"
    )
    for child, parent, found in engine.rows(hits):
        contained = found / len(probes[children[child]])
        if contained >= CONTAINED_IF_NAMED and children[child] != parents[parent]:
            yield children[child], parents[parent], contained


def _ends_with(column: str, key: str) -> bool:
    return names.terms(column)[-1:] == names.terms(key)[-1:]


def _is_reference_name(column: str) -> bool:
    return names.is_id(column) or names.is_code(column) or names.is_role(column)


def _judge(link: Relationship, contained: float, samples: Mapping[str, Sample]) -> tuple[float, str]:
    """How strong the case for a link is, 0 for none, and why."""
    (column,), (key,) = link.columns, link.key
    is_numeric = samples[link.child].keylike[column].numeric
    if is_numeric and _is_numbered_name(column) and _is_numbered_name(key):
        return _judge_numbers(link, contained, samples)
    strength, reason = _judge_names(link, contained, samples)
    return _judge_numbers(link, contained, samples) if is_numeric and not strength else (strength, reason)


def _is_numbered_name(column: str) -> bool:
    """`c1` and `c2` are alike only because neither means anything."""
    return bool(re.fullmatch(r"\D+\d+", column)) and not _is_reference_name(column)


def _judge_numbers(link: Relationship, contained: float, samples: Mapping[str, Sample]) -> tuple[float, str]:
    """The case that the numbers alone make. Small numbers are found in any numbering, so that is not enough."""
    (column,), (key,) = link.columns, link.key
    child, parent = samples[link.child], samples[link.parent]
    values, theirs = child.keylike[column], parent.keylike[key]
    if contained < 0.97 or not theirs.numeric or child is parent or len(values.distinct) < MIN_UNNAMED:
        return 0, ""
    ours, keys = _numbers(child.data[column]), _numbers(theirs.distinct)
    # Round amounts avoid the gaps in 10, 20, 30 too.
    step = max(1, int(np.gcd.reduce(np.diff(keys).astype(np.int64))))
    if not is_own_id(link.child, column) and _follows_gaps(values, theirs, parent.rows * step, contained):
        return 2, "it avoids the gaps in that key's numbering"
    # A stray far outside the key says nothing about the rest.
    places = np.searchsorted(keys, ours[ours <= keys[-1] + theirs.span / 100]) / len(keys)
    if not len(places):
        return 0, ""
    slack = 0.02 + 3 / len(values.distinct)
    reaches_ends = places[0] <= slack and places[-1] >= 1 - slack - 1 / len(keys)
    if values.unique and not (reaches_ends and column == key and _is_numbered_name(column)):
        return 0, ""  # Its own table's numbering
    if column == key and places[-1] - places[0] >= 0.5:
        return 2, "it has the key's name and spreads over its range"
    # A quantity thins out towards its ends, and one that does not, such as a percentage, stops at a round number.
    rows, distinct = (np.histogram(some, bins=5, range=(0, 1))[0] for some in (places, np.unique(places)))
    is_even = distinct.min() >= distinct.max() / 3 and rows.min() >= 0.03 * len(places)
    is_scale = not _is_reference_name(column) and ours[-1] in _SCALE_ENDS
    if reaches_ends and is_even and not is_scale:
        return BY_RANGE, "it spreads over just the range of that key"
    return 0, ""


def _numbers(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """In order, without what is no number."""
    return np.sort(pd.to_numeric(column.to_pandas(), errors="coerce").dropna().to_numpy(float))


def _judge_names(link: Relationship, contained: float, samples: Mapping[str, Sample]) -> tuple[int, str]:
    (column,), (key,) = link.columns, link.key
    values, theirs = samples[link.child].keylike[column], samples[link.parent].keylike[key]
    said, likeness = names.stem(column), names.likeness(column, link.parent)
    if values.numeric and not said and (names.is_id(column) or column != key):
        return 0, ""
    if link.child == link.parent and (likeness == 3 or said == names.stem(key)):
        return 0, ""
    # `rating` or `order_number` may be a quantity that happens to be small enough for a table's ids.
    quantity = values.numeric and theirs.numeric and not names.is_id(column) and names.terms(column) != names.terms(key)
    if quantity and not names.is_role(column) and (contained < CONTAINED or values.span < theirs.span / 2):
        return 0, ""
    if likeness == 3:
        return EXACT + 1, "named after the table"
    # Tables may all call their own numbering by one name, in a language whose word for id is not known here.
    is_own = values.unique and values.span == samples[link.child].rows != samples[link.parent].rows
    if said and said == names.stem(key) and (_is_reference_name(key) or (contained >= CONTAINED and not is_own)):
        return EXACT, "named like its key"
    if likeness == 2 and (_is_reference_name(column) or not values.numeric):
        return NAMED, "named after the table"
    if contained < CONTAINED:
        return 0, ""
    if not values.numeric:
        # A few one-letter codes fit many a table of codes by chance.
        telling = len(values.distinct) >= 10 or pc.min(pc.utf8_length(values.distinct)).as_py() >= 3
        return (2, "its text is specific to that key") if telling and not theirs.numeric else (0, "")
    if not _is_reference_name(column):
        return 0, ""
    if likeness or (names.stem(key) and said[-len(names.stem(key)) :] == names.stem(key)):
        return 4, "its name is close to the table's or the key's"
    if link.child == link.parent and names.mentions(column, names.OWN_TABLE_ROLES):
        return 3, "named like a reference to its own table"
    if theirs.numeric and _follows_gaps(values, theirs, samples[link.parent].rows, contained):
        return 2, "it avoids the gaps in that key's numbering"
    if names.mentions(column, names.PERSON_ROLES) and names.PEOPLE.intersection(names.subject(link.parent)[-1:]):
        return 1, "named like a role that these people have"
    return 0, ""


def _follows_gaps(values: Values, keys: Values, rows: int, contained: float) -> bool:
    """Whether numbers spread over a key's range hit its values far more often than chance would."""
    by_chance = min(1.0, rows / keys.span) ** min(len(values.distinct), PROBES)
    return contained >= 0.99 and values.span >= keys.span / 2 and by_chance < 1e-6


def _standing(sample: Sample, key: str) -> tuple[object, ...]:
    """Orders the tables that share a key, so that the one which the key belongs to comes highest."""
    references = sum(names.is_id(column) for column in sample.types if column != key)
    own = 3 if not names.stem(key) else names.likeness(key, sample.table)
    return own == 3, sample.rows, own, -references, -len(sample.table), sample.table


def _are_twins(child: Sample, parent: Sample) -> bool:
    """Tables of one layout, such as this year's and last year's, number their rows separately."""
    shared = len(child.types.keys() & parent.types.keys()) - 1
    return child is not parent and shared >= 2 and shared > len(child.types) / 2
