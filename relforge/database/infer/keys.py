"""Complete a schema's keys and times. What is declared stays."""

import uuid
from collections import Counter
from collections.abc import Mapping

from relforge.database.engine import Engine
from relforge.database.infer import names
from relforge.database.infer.foreign_keys import Match, composite_matches, simple_matches
from relforge.database.infer.primary_keys import (
    CHANCE_ROWS,
    candidate_keys,
    composite_key,
    is_own_id,
    repeated_id,
    unnamed_keys,
)
from relforge.database.infer.sample import Sample
from relforge.database.schema import ForeignKey, Schema
from relforge.database.sources.spelling import respelled
from relforge.database.sql import quote


def add_simple_keys(engine: Engine, samples: dict[str, Sample], schema: Schema) -> list[str]:
    """Add keys of one column to `schema`, and return the evidence."""
    candidates = {
        name: table.primary_key or candidate_keys(samples[name])
        for name, table in schema.tables.items()
        if len(table.primary_key) < 2
    }
    unnamed = {name: unnamed_keys(samples[name]) for name, columns in candidates.items() if not columns}

    def find_matches() -> list[Match]:
        keys = {name: columns or unnamed[name] for name, columns in candidates.items()}
        return [match for match in simple_matches(engine, samples, keys) if _is_new(match, schema)]

    matches = find_matches()
    if reloaded := _count_rows_once(engine, samples, schema, candidates, matches):
        candidates |= {name: [column] for name, column in reloaded.items()}
        matches = find_matches()
    votes = Counter((match.link.parent, match.link.key[0]) for match in matches)
    foreign = {(link.child, *link.columns) for link in (*schema.relationships, *(match.link for match in matches))}
    evidence = []
    for name, columns in candidates.items():
        columns = columns or [column for column in unnamed[name] if votes[name, column]]
        if samples[name].rows < CHANCE_ROWS:
            columns = [c for c in columns if (name, c) not in foreign or names.likeness(c, name) or votes[name, c]]
        if columns and not schema.tables[name].primary_key:
            key = max(columns, key=lambda c: (votes[name, c], is_own_id(name, c), (name, c) not in foreign))
            schema.tables[name].primary_key = [key]
            evidence.append(f"{name}.{key} is the primary key: filled in and unique in {samples[name].rows:,} rows")
    kept = [match for match in matches if list(match.link.key) == schema.tables[match.link.parent].primary_key]
    # Another unique column, such as an email, is used only where nothing else joins the two tables.
    joined = {frozenset((link.child, link.parent)) for link in (*schema.relationships, *(m.link for m in kept))}
    kept += [
        match
        for match in matches
        if match.named and match.link.child != match.link.parent and {match.link.child, match.link.parent} not in joined
    ]
    return evidence + _add_links(schema, kept)


def _count_rows_once(
    engine: Engine,
    samples: dict[str, Sample],
    schema: Schema,
    candidates: Mapping[str, list[str]],
    matches: list[Match],
) -> dict[str, str]:
    """Drop the copies from tables that were loaded more than once. Returns the id of each such table."""
    links = [*schema.relationships, *(match.link for match in matches)]
    ids = {}
    for name, columns in candidates.items():
        if columns or schema.clean is False or not samples[name].rows:
            continue
        foreign = {column for link in links if link.child == name for column in link.columns}
        if found := repeated_id(samples[name], foreign):
            ids[name], repeats = found
            schema.tables[name].cleaned["load_stamp"] = repeats.stamps
            _replace_table(engine, samples, name, repeats.once)
    return ids


def _replace_table(engine: Engine, samples: dict[str, Sample], table: str, query: str) -> None:
    """Let the rest of inference see a table as it will be read."""
    stored = f"_rf_{uuid.uuid4().hex}"
    engine.execute(f"CREATE TABLE {stored} AS {query}")
    engine.execute(f"CREATE OR REPLACE VIEW raw.{quote(table)} AS FROM {stored}")
    samples[table] = Sample(engine, table)


def align_key_types(engine: Engine, samples: dict[str, Sample], schema: Schema) -> None:
    """Make references join: read a numeric key as text where it meets a text key, and spell the two alike."""
    pairs = [
        ((link.child, column), (link.parent, key))
        for link in schema.relationships
        for column, key in zip(link.columns, link.key, strict=False)
    ]
    while mixed := [ends for ends in pairs if sum(engine.types[t][c] == "VARCHAR" for t, c in ends) == 1]:
        table, column = next((t, c) for t, c in mixed[0] if engine.types[t][c] != "VARCHAR")
        engine.replace_columns(table, {column: f"regexp_replace({quote(column)}::VARCHAR, '[.]0$', '')"})
        engine.types[table][column] = "VARCHAR"
        samples[table] = Sample(engine, table)
    for (child, column), (parent, key) in pairs:
        if schema.clean is False or engine.types[child][column] != "VARCHAR":
            continue
        if found := respelled(engine.rows, samples[child].source, column, samples[parent].source, key):
            _replace_table(engine, samples, child, found[0])


def add_composite_keys(engine: Engine, samples: Mapping[str, Sample], schema: Schema) -> list[str]:
    evidence = []
    for name, table in schema.tables.items():
        foreign = {column for key in table.foreign_keys for column in key.columns}
        if not table.primary_key and samples[name].rows and (key := composite_key(samples[name], foreign, table.time)):
            table.primary_key = key
            evidence.append(
                f"{name}.{'+'.join(key)} is the primary key: unique together in {samples[name].rows:,} rows"
            )
    matches = [match for match in composite_matches(engine, samples, schema) if _is_new(match, schema)]
    return evidence + _add_links(schema, matches)


def _is_new(match: Match, schema: Schema) -> bool:
    """Whether no declared key covers these columns already, or leads the opposite way."""
    link = match.link
    child, parent = schema.tables[link.child], schema.tables[link.parent]
    return not any(set(link.columns) <= set(key.columns) for key in child.foreign_keys) and not any(
        key.references == link.child and tuple(key.columns) == link.key for key in parent.foreign_keys
    )


def _add_links(schema: Schema, matches: list[Match]) -> list[str]:
    for link in (match.link for match in matches):
        key = [] if list(link.key) == schema.tables[link.parent].primary_key else list(link.key)
        found = ForeignKey(columns=list(link.columns), references=link.parent, key=key)
        schema.tables[link.child].foreign_keys.append(found)
    return [str(match) for match in matches]
