"""Work out keys, times and leaks for a database that comes without a schema.yaml."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from relforge.database.database import Database
from relforge.database.engine import Engine
from relforge.database.infer.keys import add_composite_keys, add_simple_keys, add_times, align_key_types
from relforge.database.infer.leaks import guard_columns
from relforge.database.infer.primary_keys import broken_key
from relforge.database.infer.sample import Sample


def infer_schema(database: Database, allow: Sequence[str] = ()) -> Database:
    """Keep what the source declares and infer the rest. `allow` lists `table.column` to be used as it stands."""
    schema = database.schema.model_copy(deep=True)
    with closing(Engine(replace(database, schema=schema))) as engine:
        samples = {name: Sample(engine, name) for name in schema.tables}
        evidence = add_simple_keys(engine, samples, schema)
        align_key_types(engine, samples, schema)
        broken = [broken_key(samples[name]) for name, table in schema.tables.items() if not table.primary_key]
        evidence += add_times(samples, schema)
        evidence += add_composite_keys(engine, samples, schema)
        reasons, notices = guard_columns(engine, samples, allow)
    for name, table in schema.tables.items():
        declared = database.schema.tables[name].foreign_keys
        table.foreign_keys = [k for k in table.foreign_keys if k in declared or set(k.columns).isdisjoint(table.ignore)]
    return replace(
        database,
        schema=schema,
        notices=(*database.notices, *filter(None, broken), *notices),
        evidence=(*database.evidence, *evidence, *reasons),
    )
