"""What a task may see beyond the schema's account of time, decided once its labels and cutoffs are known."""

from dataclasses import replace

import pandas as pd

from relforge.database.engine import Engine
from relforge.database.sql import equal, quote
from relforge.database.visibility import TIME, Timeline
from relforge.tasks.examples import Examples
from relforge.tasks.planned import planned_dates
from relforge.tasks.record import Record
from relforge.tasks.suspects import find_target_leaks, store_sample
from relforge.tasks.undated import judge_undated

Column = tuple[str, str]


def safeguarded(engine: Engine, examples: Examples, allowed: set[Column]) -> Examples:
    """Leave out the tables that have no account and the columns that give the target away, and bring in plans."""
    if examples.visibility.timed:
        examples = _without_undated(Record(engine, examples.visibility), examples, allowed)
    leaks = {column: why for column, why in find_target_leaks(engine, examples).items() if column not in allowed}
    if not examples.visibility.own_time:
        return _without(examples, leaks)
    record, entity = Record(engine, examples.visibility), examples.visibility.entity
    for table in {table for table, _ in leaks if record.own_items(table)}:
        reason = f"{table} gives the target away, so its rows did not come with their row of {entity}"
        leaks = {(table, column): reason for column in record.types[table] if (table, column) not in allowed} | leaks
    outcomes = [column for table, column in leaks if table == entity]
    if not outcomes:
        return _without(_with_plans(record, examples, allowed), leaks)
    if clock := _outcome_clock(record, examples):
        # In other rows they are the history from which most is learnt.
        leaks = {column: why for column, why in leaks.items() if column[0] != entity}
        notice = f"{entity}: {', '.join(outcomes)} tell the outcome, so they are used only from {clock} on."
        examples = _known_at(examples, dict.fromkeys(outcomes, clock), notice)
    return _without(examples, leaks)


def by_table(columns: set[Column]) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for table, column in sorted(columns):
        grouped.setdefault(table, []).append(column)
    return grouped


def _without_undated(record: Record, examples: Examples, allowed: set[Column]) -> Examples:
    verdict = judge_undated(record, examples, {table for table, _ in allowed})
    hidden = {(table, column) for table in verdict.left_out for column in record.types[table]}
    notices = [f"Left out {table}: {why}" for table, why in verdict.left_out.items()] + _undated_rows(record)
    examples = _hiding(examples, hidden, notices, {f"{table}.*": why for table, why in verdict.left_out.items()})
    visibility = examples.visibility.model_copy(
        update={"revealed_by": record.visibility.revealed_by | verdict.revealed_by}
    )
    return replace(examples, visibility=visibility, doubts=examples.doubts | verdict.doubts)


def _undated_rows(record: Record) -> list[str]:
    notices = []
    for name, table in record.schema.tables.items():
        missing = f"SELECT count(*) - count(t.{quote(table.time or '')}) FROM {record.rows(name)} AS t"
        if table.time and name not in record.visibility.revealed_by and (count := record.engine.value(missing)):
            notices.append(f"{name} has {count:,} undated {'rows' if count > 1 else 'row'}, which no prediction sees.")
    return notices


def _with_plans(record: Record, examples: Examples, allowed: set[Column]) -> Examples:
    entity = examples.visibility.entity
    known_at = record.schema.tables[entity].known_at
    for date in planned_dates(record, examples, allowed):
        columns = [column for column, clock in known_at.items() if clock == date]
        notice = (
            f"{entity}.{date} looks agreed in advance, so a row sees its own. "
            "If it records what happened, take it off `maybe_planned` in schema.yaml."
        )
        examples = _known_at(examples, dict.fromkeys(columns), notice)
        if (entity, date) not in allowed:
            why = "it lies after its row's time, and only its values suggest that it was agreed in advance"
            examples = replace(examples, doubts=examples.doubts | {f"{entity}.{column}": why for column in columns})
    return examples


def _outcome_clock(record: Timeline, examples: Examples) -> str | None:
    """The entity's later date at which the label is known, if it has one: set in nearly all rows, at the horizon."""
    entity, key = examples.visibility.entity, record.entity_key
    table = record.schema.tables[entity]
    store_sample(record, examples)
    for clock in (clock for clock in table.clocks if clock != table.time and examples.horizon):
        delays = record.engine.frame(
            f"SELECT epoch(e.{quote(clock)}) - epoch(e.{TIME}) AS seconds FROM _rf_suspects AS s "
            f"JOIN {record.view(entity)} AS e ON {equal('s', key, 'e', key)}"
        )["seconds"]
        if (pd.to_timedelta(delays, unit="s") >= examples.horizon).mean() >= 0.9:
            return clock
    return None


def _known_at(examples: Examples, clocks: dict[str, str | None], notice: str) -> Examples:
    rule = examples.visibility
    known_at = rule.known_at | {rule.entity: rule.known_at.get(rule.entity, {}) | clocks}
    visibility = rule.model_copy(update={"known_at": known_at})
    return replace(examples, visibility=visibility, notices=(*examples.notices, notice))


def _without(examples: Examples, leaks: dict[Column, str]) -> Examples:
    left_out = {f"{table}.{column}": why for (table, column), why in leaks.items()}
    notices = [f"Left out {name}: {why}. To keep it, list it under `allow`." for name, why in left_out.items()]
    return _hiding(examples, set(leaks), notices, left_out)


def _hiding(examples: Examples, columns: set[Column], notices: list[str], left_out: dict[str, str]) -> Examples:
    hidden = {(table, column) for table, listed in examples.visibility.hidden.items() for column in listed}
    return replace(
        examples,
        visibility=examples.visibility.model_copy(update={"hidden": by_table(hidden | columns)}),
        notices=(*examples.notices, *notices),
        left_out=examples.left_out | left_out,
    )
