"""Decide which columns are known only later, and which cannot be dated at all and are left out."""

from collections.abc import Collection, Mapping

from relforge.database.engine import NUMBER_TYPES, Engine
from relforge.database.infer import names
from relforge.database.infer.history import history
from relforge.database.infer.overwritten import changing_state, moving_date, running_total
from relforge.database.infer.sample import Sample
from relforge.database.infer.times import filled_with, later_dates
from relforge.database.sql import equal, quote
from relforge.database.visibility import TIME, Timeline, Visibility


def guard_columns(engine: Engine, samples: Mapping[str, Sample], allow: Collection[str]) -> tuple[list[str], list[str]]:
    """Fill in `known_at` and `ignore` in the engine's schema, and return the evidence and the notices."""
    tables = engine.database.schema.tables
    if not any(table.time for table in tables.values()):
        return [], []
    timeline = Timeline(engine, Visibility(entity="", timed=True))
    clocks = {name: later_dates(samples[name], tables[name]) for name in timeline.tables}
    suspects = {name: _overwritten(timeline, samples[name], clocks[name]) for name in timeline.tables}
    _add_namesakes(timeline, suspects)
    evidence, notices = [], []
    for name, found in suspects.items():
        table = tables[name]
        left_out = [column for column in samples[name].types if column in found and f"{name}.{column}" not in allow]
        fixed = [clock for clock in clocks[name] if clock not in found]
        others = [column for column in _attributes(timeline, name) if column not in (*found, *fixed)]
        late = filled_with(samples[name], fixed, others) | {clock: clock for clock in fixed}
        late = {column: clock for column, clock in late.items() if f"{name}.{column}" not in allow}
        table.ignore += left_out
        table.known_at = late | table.known_at
        evidence += [f"{name}.{column} is left out: {found[column]}" for column in left_out]
        evidence += [
            f"{name}.{column} is known at {clock}: "
            + ("it can lie after the row's time" if column == clock else "it is empty until that date is set")
            for column, clock in late.items()
        ]
        if left_out:
            notices.append(
                f"{name}: left out {', '.join(left_out)}, as overwritten after the row was written. "
                f"To use one, pass --allow {name}.{left_out[0]}"
            )
        if late:
            notices.append(f"{name}: {', '.join(late)} will be used only from the date on which each became known.")
    return evidence, notices


def _attributes(timeline: Timeline, name: str) -> list[str]:
    table = timeline.schema.tables[name]
    stored = timeline.engine.types[name]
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
