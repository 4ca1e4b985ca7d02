"""Labels that are already a column of the entity table, or an expression of such columns."""

from relforge.database.sql import equal, quote
from relforge.database.visibility import TIME
from relforge.errors import InputError
from relforge.tasks.evaluate import entities, entity_scope, fetch, passing
from relforge.tasks.examples import CUTOFF
from relforge.tasks.expressions import Column, is_condition
from relforge.tasks.labelled import KNOWN, LABEL, SPLIT, Labelled
from relforge.tasks.names import column_name
from relforge.tasks.query import parse
from relforge.tasks.record import Record
from relforge.tasks.task import Task
from relforge.tasks.times import parse_span, show
from relforge.tasks.translate import NUMBER, TEXT, TRUTH, translate


def column_labels(record: Record, task: Task, hidden: set[tuple[str, str]]) -> Labelled:
    entity, key, timed = task.entity, record.entity_key, record.visibility.timed
    table, target, scope = record.schema.tables[entity], parse(str(task.predict)), entity_scope(record)
    label = translate(target, scope.resolve)
    sources = sorted(column for _, column in scope.used)
    if label.kind not in (NUMBER, TEXT, TRUTH) or not sources:
        raise InputError(f"{task.predict} is {label.kind if sources else 'no column'}. Predict a number or a class.")
    if named := set(sources) & set(key):
        raise InputError(f"{entity}.{named.pop()} is part of the primary key, so it cannot be hidden and predicted.")
    selected = {LABEL: f"CAST({label.sql} AS INTEGER)" if is_condition(target) else label.sql}
    if isinstance(task.split, str):
        selected[SPLIT] = scope.cell(0, column_name(task.split, entity, record.columns(entity)))
    if timed and (clocks := [f"entity.{quote(table.known_at[c])}" for c in sources if c in table.known_at]):
        selected[KNOWN] = f"greatest(entity.{TIME}, {', '.join(clocks)})"
    rows = passing(record, entities(record), task.where, hidden | scope.used)
    query = (
        f"SELECT r.*, {', '.join(f'{sql} AS {name}' for name, sql in selected.items())} "
        f"FROM ({rows}) AS r JOIN {record.view(entity)} AS entity ON {equal('r', key, 'entity', key)}"
    )
    if most := record.engine.most_labels:
        query = f"FROM ({query}) ORDER BY {LABEL} IS NULL, hash({', '.join(map(quote, key))}) LIMIT {most}"
    frame = fetch(record.engine, query)
    first = sources[0]
    labelled = Labelled(
        frame,
        record.visibility.model_copy(update={"target": first}),
        str(task.predict),
        parse_span(task.horizon) if task.horizon and timed else None,
        hidden=scope.used - {(entity, first)},
    )
    if frame[LABEL].count() == most:
        labelled.notices.append(f"Took a random {most:,} of the labelled rows. Give `labels` to choose them yourself.")
    if isinstance(target, Column):
        declared = table.types.get(first)
        if declared == "categorical" or any(first in link.columns for link in table.foreign_keys):
            labelled.type = "multiclass"
        labelled.type = "regression" if declared == "numerical" else labelled.type
    labelled.drop(labelled.frame[LABEL].isna(), f"with no value for {task.predict}")
    if timed:
        _drop_unsettled(record, labelled)
        labelled.notices.append(
            f"Each row of {entity} is predicted at its own time, from what was known then. "
            "Set `static: true` to use the whole database instead."
        )
    return labelled


def _drop_unsettled(record: Record, labelled: Labelled) -> None:
    """A label that takes a horizon to settle is only provisional in the last horizon of the data."""
    if not labelled.horizon or labelled.frame.empty:
        return
    timed = [name for name, table in record.schema.tables.items() if table.time]
    end = max(record.period(name).end for name in timed if record.engine.rows(f"FROM {record.view(name)} LIMIT 1"))
    unsettled = labelled.frame[CUTOFF] + labelled.horizon.offset > end
    labelled.drop(unsettled, f"whose {labelled.horizon} are not over when the data ends on {show(end)}")
