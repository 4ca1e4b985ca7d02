"""Decide which columns are known only later, and which cannot be dated at all and are left out."""

from collections.abc import Collection, Mapping

from relforge.database.engine import NUMBER_TYPES, Engine
from relforge.database.infer import names
from relforge.database.infer.hindsight import with_hindsight
from relforge.database.infer.history import history
from relforge.database.infer.late_values import Late, filled_with, late_values
from relforge.database.infer.later_dates import arrival, export_moment, later_dates, may_be_planned
from relforge.database.infer.overwritten import changing_state, moving_date, running_total, tells_of_children
from relforge.database.infer.sample import Sample
from relforge.database.schema import Schema
from relforge.database.sql import equal, quote
from relforge.database.visibility import TIME, Timeline, Visibility

SCORE_WORDS = {"cutoff", "prediction", "reason"}


def leave_out_own_scores(samples: Mapping[str, Sample], schema: Schema) -> list[str]:
    """Ignore the tables that `predict` wrote: their model has seen later labels. Returns the notices."""
    notices = []
    for name, table in schema.tables.items():
        columns = list(samples[name].types)
        keys = {*table.primary_key, *(column for link in table.foreign_keys for column in link.columns)}
        others = {names.terms(column)[:1] for column in columns if column not in keys}
        if table.foreign_keys and "prediction" in columns and others <= {(word,) for word in SCORE_WORDS}:
            table.kind, table.ignore = "unknown", columns
            notices.append(f"{name} holds a model's predictions, so it is left out.")
    return notices


def guard_columns(engine: Engine, samples: Mapping[str, Sample], allow: Collection[str]) -> tuple[list[str], list[str]]:
    """Fill in `known_at`, `recorded` and `ignore` in the engine's schema, and return the evidence and the notices."""
    schema = engine.database.schema
    if not any(table.time for table in schema.tables.values()):
        return [], []
    timeline, exported = Timeline(engine, Visibility(entity="", timed=True)), export_moment(samples, schema)
    clocks = {name: later_dates(samples[name], schema.tables[name], exported) for name in timeline.tables}
    suspects = {name: _overwritten(timeline, samples[name], clocks[name]) for name in timeline.tables}
    _add_namesakes(timeline, suspects)
    evidence, notices = [], []
    for name, found in suspects.items():
        table, sample = schema.tables[name], samples[name]
        left_out = [column for column in sample.types if column in found and f"{name}.{column}" not in allow]
        fixed = [clock for clock in clocks[name] if clock not in found]
        late = _late(timeline, sample, fixed, [c for c in _attributes(timeline, name) if c not in (*found, *fixed)])
        late = {column: entry for column, entry in late.items() if f"{name}.{column}" not in allow}
        fixed = [clock for clock in fixed if clock in late]
        table.ignore += left_out
        table.known_at = {column: clock for column, (clock, _) in late.items()} | table.known_at
        table.maybe_planned = [clock for clock in fixed if may_be_planned(sample, table, clock, fixed)]
        evidence += [f"{name}.{column} is left out: {found[column]}" for column in left_out]
        evidence += [f"{name}.{column} is known at {clock}: {reason}" for column, (clock, reason) in late.items()]
        is_leaf = not any(link.parent == name for link in schema.relationships)
        if arrived := arrival(sample, table, fixed, could_be=is_leaf and list(late) == fixed):
            table.recorded = arrived[0]
            evidence.append(f"{name}.{table.recorded} is when a row was recorded: {arrived[1]}")
        if left_out:
            notices.append(
                f"{name}: left out {', '.join(left_out)}, as overwritten after the row was written. "
                f"To use one, pass --allow {name}.{left_out[0]}"
            )
        if late:
            notices.append(f"{name}: {', '.join(late)} will be used only from the date on which each became known.")
    return evidence, notices


def _late(timeline: Timeline, sample: Sample, clocks: list[str], others: list[str]) -> Late:
    table = timeline.schema.tables[sample.table]
    early_dates = [name for name in [table.time, *others] if name and name in sample.dates]
    late = late_values(sample, clocks, others, early_dates)
    late |= {clock: (clock, "it can lie after the row's time") for clock in clocks}
    for clock in clocks:
        late |= {part: (clock, "it is a part of that date") for part in table.stored(clock) if part in others}
    return late


def _attributes(timeline: Timeline, name: str) -> list[str]:
    table = timeline.schema.tables[name]
    stored = timeline.types[name]
    keys = [*table.primary_key, *(c for link in timeline.relationships if link.parent == name for c in link.key)]
    return [c for c in timeline.columns(name) if c in stored and c not in (table.time, *keys)]


def _overwritten(timeline: Timeline, sample: Sample, clocks: list[str]) -> dict[str, str]:
    columns = [column for column in _attributes(timeline, sample.table) if sample.types[column] != "VARCHAR[]"]
    if not (columns and sample.rows):
        return {}
    clocks = [clock for clock in clocks if clock in columns]
    past = history(timeline, sample, columns)
    found = {clock: reason for clock in clocks if (reason := moving_date(past, clock))}
    fixed, others = [c for c in clocks if c not in found], [c for c in columns if sample.types[c] != "TIMESTAMP"]
    for column, clock in filled_with(sample, list(found), others).items():
        found[column] = f"it is written together with {clock}"
    found |= _pointers_to_later_rows(timeline, sample)
    references = {column for key in timeline.schema.tables[sample.table].foreign_keys for column in key.columns}
    dated = filled_with(sample, fixed, others)
    table = timeline.schema.tables[sample.table]
    found |= with_hindsight(sample, table, [c for c in columns if c not in (*references, *found, *dated)], fixed)
    # A counter that is caught shows that the table's rows change, which is evidence against its other columns.
    for table_changes in (False, True):
        if table_changes and not found:
            break
        for column in (column for column in others if column not in found and column not in dated):
            is_number = sample.types[column] in NUMBER_TYPES and column not in references and not names.is_id(column)
            named = names.is_tally(column) or names.mentions(column, names.STATE | names.LATEST | names.ELAPSED)
            if not (named or (not table_changes and (past.activities or fixed))):
                continue
            reason = running_total(past, column, table_changes) if is_number else None
            reason = reason or changing_state(past, column, fixed, table_changes)
            if not reason and not table_changes and column not in references:
                reason = tells_of_children(past, column)
            if not reason and table_changes and names.is_latest_value(column):
                reason = "it is the latest of something, in a table whose rows are updated"
            if reason:
                found[column] = reason
    return found


def _pointers_to_later_rows(timeline: Timeline, sample: Sample) -> dict[str, str]:
    """References such as a question's accepted answer: to a later row, which refers back to this one."""
    found = {}
    links = [link for link in timeline.relationships if len(link.columns) == 1 and timeline.is_timed(link.parent)]
    for out in (link for link in links if link.child == sample.table):
        for back in timeline.relationships:
            if back == out or (back.child, back.parent) != (out.parent, out.child):
                continue
            born = f"t.{TIME}" if timeline.is_timed(sample.table) else "NULL"
            later = f"({equal('p', back.columns, 't', back.key)}) AND coalesce(p.{TIME} > {born}, true)"
            share = timeline.engine.value(
                f"SELECT avg(coalesce({later}, false)::INT) FROM {timeline.view(sample.table)} AS t "
                f"JOIN {timeline.view(out.parent)} AS p ON t.{quote(out.columns[0])} = p.{quote(out.key[0])}"
            )
            if (share or 0) > 0.5 and out.columns[0] not in timeline.schema.tables[sample.table].primary_key:
                found[out.columns[0]] = f"it names a row of {out.parent} that was written later"
    return found


def _add_namesakes(timeline: Timeline, suspects: dict[str, dict[str, str]]) -> None:
    """A tally with no rows of its own to be checked against is judged like the one of that name in its parent."""
    parents = {link.parent for link in timeline.relationships}
    for link in (link for link in timeline.relationships if link.child not in parents):
        for column in suspects[link.parent].keys() & _attributes(timeline, link.child):
            if names.mentions(column, names.REACTIONS):
                suspects[link.child].setdefault(column, f"it is a tally like {link.parent}.{column}")
