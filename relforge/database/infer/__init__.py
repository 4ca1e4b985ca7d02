"""Work out keys, times and leaks for a database that comes without a schema.yaml."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from relforge.database.database import Database
from relforge.database.engine import Engine
from relforge.database.infer.accounts import add_kinds
from relforge.database.infer.encoded import add_encoded_dates
from relforge.database.infer.keys import add_composite_keys, add_simple_keys, align_key_types
from relforge.database.infer.leaks import guard_columns, leave_out_own_scores
from relforge.database.infer.placeholders import add_placeholders
from relforge.database.infer.polymorphic import add_polymorphic_keys
from relforge.database.infer.primary_keys import broken_key
from relforge.database.infer.sample import Sample
from relforge.database.infer.times import add_times


def infer_schema(database: Database, allow: Sequence[str] = ()) -> Database:
    """Keep what the source declares and infer the rest. `allow` lists `table.column` to be used as it stands."""
    schema = database.schema.model_copy(deep=True)
    with closing(Engine(replace(database, schema=schema))) as engine:
        samples = {name: Sample(engine, name) for name in schema.tables}
        evidence = add_simple_keys(engine, samples, schema)
        align_key_types(engine, samples, schema)
        broken = [broken_key(samples[name]) for name, table in schema.tables.items() if not table.primary_key]
        evidence += add_polymorphic_keys(samples, schema)
        evidence += add_encoded_dates(samples, schema)
        for name, sample in samples.items():
            if placeholders := add_placeholders(engine, name, list(sample.dates)):
                evidence += placeholders
                samples[name] = Sample(engine, name)
        evidence += add_times(samples, schema)
        evidence += add_composite_keys(engine, samples, schema)
        notices = leave_out_own_scores(samples, schema)
        reasons, guarded = guard_columns(engine, samples, allow)
        evidence += reasons + add_kinds(engine, samples)
    for name, table in schema.tables.items():
        declared = [key.columns for key in database.schema.tables[name].foreign_keys]
        usable = [key.columns for key in table.foreign_keys if set(key.columns).isdisjoint(table.ignore)]
        table.foreign_keys = [key for key in table.foreign_keys if key.columns in declared + usable]
    return replace(
        database,
        schema=schema,
        notices=(*database.notices, *filter(None, broken), *notices, *guarded),
        evidence=(*database.evidence, *evidence),
    )
