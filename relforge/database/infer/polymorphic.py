"""Keys that point at one of several tables, with a second column that says which."""

import pyarrow.compute as pc

from relforge.database.infer import names
from relforge.database.infer.sample import Sample
from relforge.database.schema import Derived, ForeignKey, Schema
from relforge.database.sql import quote

MAX_TYPES = 20
CONTAINED = 0.9
NEARBY = 2


def add_polymorphic_keys(samples: dict[str, Sample], schema: Schema) -> list[str]:
    """Give each table that is pointed at a derived foreign key of its own, and return the evidence."""
    evidence = []
    for name, table in schema.tables.items():
        for kind, key, parents in _find(samples, schema, name):
            table.foreign_keys = [link for link in table.foreign_keys if link.columns != [key]]
            table.ignore.append(key)
            for value, parent in parents.items():
                column = f"{key}_{parent}"
                table.derived[column] = Derived(columns=[key], when={kind: value})
                table.foreign_keys.append(ForeignKey(columns=[column], references=parent))
                evidence.append(f"{name}.{key} -> {parent} where {kind} is {value!r}: its values are found there")
            samples[name] = Sample(samples[name].engine, name)
    return evidence


def _find(samples: dict[str, Sample], schema: Schema, name: str) -> list[tuple[str, str, dict[str, str]]]:
    """The column of types, the column of keys, and the table for each type."""
    sample, table, found = samples[name], schema.tables[name], []
    order = list(sample.types)
    for kind, types in sample.keylike.items():
        if types.numeric or not 2 <= len(types.distinct) <= MAX_TYPES:
            continue
        named = {value: parent for value in types.distinct.to_pylist() if (parent := _named_table(value, schema))}
        if 2 * len(named) < len(types.distinct) or len(set(named.values())) < len(named) or not named:
            continue
        nearby = order[max(0, order.index(kind) - NEARBY) : order.index(kind) + NEARBY + 1]
        keys = [key for key in sample.keylike if key != kind and [key] != table.primary_key]
        keys = [key for key in keys if key in nearby or names.terms(key)[:1] == names.terms(kind)[:1]]
        keys = [key for key in keys if not _has_own_table(key, name, schema, set(named.values()))]
        keys.sort(key=lambda key: (names.terms(key)[:1] != names.terms(kind)[:1], -len(sample.keylike[key].distinct)))
        for key in keys:
            if all(_points_at(sample, kind, value, key, samples[parent]) for value, parent in named.items()):
                found.append((kind, key, named))
                break
    return found


def _named_table(value: str, schema: Schema) -> str | None:
    """The table that a type such as `Post` or `App\\Models\\BlogPost` names."""
    word = value.replace("\\", ".").replace("::", ".").rpartition(".")[2]
    tables = [name for name, table in schema.tables.items() if len(table.primary_key) == 1]
    likeness = {name: names.likeness(word, name) for name in tables}
    best = [name for name in tables if likeness[name] == max(likeness.values()) > 0]
    return best[0] if len(best) == 1 else None


def _has_own_table(key: str, name: str, schema: Schema, parents: set[str]) -> bool:
    links = [link for link in schema.tables[name].foreign_keys if key in link.columns]
    return any(link.references not in parents or names.likeness(key, link.references) == 3 for link in links)


def _points_at(sample: Sample, kind: str, value: str, key: str, parent: Sample) -> bool:
    """Whether the keys of one type are found in its table, and range over it as a small quantity would not."""
    (target,) = parent.engine.database.schema.tables[parent.table].primary_key
    if {sample.types[key], parent.types[target]} not in ({"VARCHAR"}, {"BIGINT"}, {"BIGINT", "DOUBLE"}):
        return False
    keys = sample.data.filter(pc.equal(sample.data[kind], value)).select([key]).drop_null()
    found = f"{quote(key)} IN (SELECT {quote(target)} FROM {parent.source})"
    answers = sample.engine.arrow(f"SELECT avg(({found})::INT), count(DISTINCT {quote(key)}) FROM given", keys)
    contained, distinct = (column[0].as_py() or 0 for column in answers.columns)
    return bool(contained >= CONTAINED and (names.is_id(key) or distinct >= 0.2 * min(len(keys), parent.rows)))
