"""Turn a task into examples."""

from dataclasses import replace

from relforge.database.bare_dates import find_bare_dates
from relforge.database.derived import derived_types
from relforge.database.engine import Engine
from relforge.database.sql import quote
from relforge.database.visibility import Visibility, time_sources
from relforge.errors import InputError
from relforge.tasks.column import column_labels
from relforge.tasks.cutoffs import forecast_rule
from relforge.tasks.entity import entity_name, keyed
from relforge.tasks.examples import CUTOFF, GROUP, Examples
from relforge.tasks.forecast import forecast_labels
from relforge.tasks.given import given_labels
from relforge.tasks.groups import add_groups
from relforge.tasks.history import history
from relforge.tasks.horizon import settle_by_overlap
from relforge.tasks.labelled import SPLIT
from relforge.tasks.names import listed_columns
from relforge.tasks.query import parse
from relforge.tasks.record import Record
from relforge.tasks.safeguards import by_table, safeguarded
from relforge.tasks.splits import add_split
from relforge.tasks.targets import encode, settle_type
from relforge.tasks.task import METRICS, Task
from relforge.tasks.undated import revealed_placeholders

__all__ = ["asked_as_before", "keyed", "prepare"]


def asked_as_before(task: Task, earlier: Visibility) -> Task:
    """The task with the kind of cutoff that an earlier run of it had, which is the kind that its features suit."""
    if not earlier.timed:
        return task.model_copy(update={"static": True}) if task.predict and not task.is_forecast else task
    if task.is_forecast and not task.cutoffs:
        return task.model_copy(update={"cutoffs": "own" if earlier.own_time else "regular"})
    return task


def prepare(engine: Engine, task: Task, seed: int = 0, earlier: Visibility | None = None) -> Examples:
    """Label, check and split the task's rows, in order of cutoff and key. Every fault is an InputError.

    `earlier` is the visibility of the run that is being resumed.
    """
    if earlier:
        examples = prepare(engine, asked_as_before(task, earlier), seed)
        return replace(examples, task=task.model_copy(update={"entity": examples.task.entity}))
    schema = engine.database.schema
    entity = entity_name(task.entity, schema)
    task, key = task.model_copy(update={"entity": entity}), _entity_key(engine, entity)
    types = derived_types(schema, engine.types)
    hidden = set(listed_columns("hide", task.hide, types))
    allowed = set(listed_columns("allow", task.allow, types))
    if named := [column for column in key if (entity, column) in hidden]:
        raise InputError(f"`hide` names the entity's key {entity}.{named[0]}. Remove it: a key is never a feature.")

    rule = Visibility(entity=entity, freeze=task.freeze, bare_dates=find_bare_dates(engine))
    rule.revealed_by = revealed_placeholders(schema)
    record = None
    if task.is_forecast:
        record = Record(engine, rule.model_copy(update={"timed": True}))
        record = Record(engine, forecast_rule(record, task))
        labelled = forecast_labels(record, task, hidden, seed)
    elif task.predict:
        timed = not task.static and bool(schema.tables[entity].time or time_sources(schema, entity))
        labelled = column_labels(
            Record(engine, rule.model_copy(update={"timed": timed, "own_time": timed})), task, hidden, allowed
        )
    else:
        labelled = given_labels(engine, task, rule)
    timed = labelled.visibility.timed
    if task.freeze and not timed:
        raise InputError("`freeze` needs a task with cutoffs, and this one is static. Remove it, or add cutoffs.")

    labelled.frame = labelled.frame.sort_values([CUTOFF] * timed + key, ignore_index=True)
    kind = settle_type(labelled, task)
    if timed and not labelled.horizon and SPLIT not in labelled.frame:
        settle_by_overlap(labelled, key, kind != "regression")
    # No test row has a subject that the model knows, so the subject's name could only mislead it.
    for table, column in sorted(add_groups(engine, labelled, task, kind != "regression") - allowed - hidden):
        hidden.add((table, column))
        labelled.notices.append(f"{table}.{column} is no feature, as it names the group. To use it, `allow` it.")
    add_split(labelled, task, kind != "regression", seed)
    labels, classes = encode(labelled, task, kind)
    horizon = labelled.horizon.longest if labelled.horizon else None
    hidden |= labelled.hidden
    examples = Examples(
        task,
        kind,
        task.metric or METRICS[kind][0],
        labelled.frame[key + [CUTOFF] * timed],
        labels,
        labelled.frame[SPLIT].to_numpy(str),
        classes,
        horizon,
        labelled.visibility.model_copy(update={"horizon": horizon, "hidden": by_table(hidden)}),
        tuple(labelled.notices),
        groups=labelled.frame[GROUP].to_numpy() if GROUP in labelled.frame else None,
    )

    examples = safeguarded(engine, examples, allowed)
    if record is None:
        return examples
    unseen = {(table, column) for table, columns in examples.visibility.hidden.items() for column in columns}
    return replace(examples, history=history(record, parse(str(task.predict)), unseen))


def _entity_key(engine: Engine, entity: str) -> list[str]:
    if key := engine.database.schema.tables[entity].primary_key:
        return key
    names = [name for name, kind in engine.types[entity].items() if kind in ("BIGINT", "VARCHAR")]
    tests = ["TRUE", *(f"count(DISTINCT {quote(name)}) = count(*)" for name in names)]
    _, *answers = engine.rows(f"SELECT {', '.join(tests)} FROM raw.{quote(entity)} LIMIT 1")[0]
    unique = [name for name, answer in zip(names, answers, strict=True) if answer]
    remedy = f"{unique[0]!r} is unique, so set" if unique else "Add a column that numbers its rows, or set"
    raise InputError(
        f"{entity} has no primary key, so a prediction could not say which row it is for. "
        f"{remedy} `primary_key` in schema.yaml (`relforge inspect --write-schema` writes that file)."
    )
