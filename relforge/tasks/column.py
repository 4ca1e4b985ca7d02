"""Labels that are already a column of the entity table, or an expression of such columns."""

from relforge.database.schema import Schema
from relforge.database.sql import equal, quote
from relforge.database.visibility import NEVER
from relforge.errors import InputError
from relforge.tasks.evaluate import entities, entity_scope, fetch, passing
from relforge.tasks.examples import CUTOFF
from relforge.tasks.expressions import Column, is_condition
from relforge.tasks.horizon import settle_by_delays
from relforge.tasks.labelled import LABEL, SPLIT, Labelled
from relforge.tasks.names import column_name, written
from relforge.tasks.query import parse
from relforge.tasks.record import Record
from relforge.tasks.signs import Chain, find_signs
from relforge.tasks.task import Task
from relforge.tasks.times import parse_span, show
from relforge.tasks.translate import NUMBER, TEXT, TRUTH, translate


def column_labels(record: Record, task: Task, hidden: set[tuple[str, str]], allowed: set[tuple[str, str]]) -> Labelled:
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
    late = record.late(entity)
    clocks = sorted({late[column] for column in sources if column in late})
    selected |= {clock: f"nullif(entity.{clock}, {NEVER})" for clock in clocks}
    rows = passing(record, entities(record), task.where, hidden | scope.used)
    query = (
        f"SELECT r.*, {', '.join(f'{sql} AS {name}' for name, sql in selected.items())} "
        f"FROM ({rows}) AS r JOIN {record.view(entity)} AS entity ON {equal('r', key, 'entity', key)}"
    )
    if most := record.engine.most_labels:
        query = f"FROM ({query}) ORDER BY {LABEL} IS NULL, hash({', '.join(map(quote, key))}) LIMIT {most}"
    frame = fetch(record.engine, query, task)
    first, hidden_sources = sources[0], _outcome_sources(record, sources, allowed)
    labelled = Labelled(
        frame.drop(columns=clocks),
        record.visibility.model_copy(update={"target": next(iter(hidden_sources), None)}),
        str(task.predict),
        parse_span(task.horizon) if task.horizon and timed else None,
        hidden=scope.used - {(entity, c) for c in sources} | {(entity, column) for column in hidden_sources[1:]},
    )
    if frame[LABEL].count() == most:
        labelled.notices.append(f"Took a random {most:,} of the labelled rows. Give `labels` to choose them yourself.")
    if isinstance(target, Column):
        declared = table.types.get(first)
        if declared == "categorical" or any(first in link.columns for link in table.foreign_keys):
            labelled.type = "multiclass"
        labelled.type = "regression" if declared == "numerical" else labelled.type
    if clocks and not task.horizon and len(frame):
        settle_by_delays(labelled, frame[clocks])
    labelled.drop(labelled.frame[LABEL].isna(), f"with no value for {task.predict}")
    if timed:
        if task.horizon:
            _drop_unsettled(record, labelled)
        labelled.notices.append(_own_time_notice(record.schema, entity, dated_outcome=bool(clocks)))
    elif not task.static and (signs := find_signs(record.schema, entity)):
        raise InputError(
            f"{entity} has no time but {signs[0][-1].child} has, so it is unclear when {task.predict} is predicted, "
            f"and features could read {signs[0][-1].child} from after the outcome. To predict what happens next, "
            f"ask for a forecast, such as `{_likely_forecast(record.schema, signs[0])}`. If the label does not "
            "depend on time, set `static: true` or end the query with STATIC: every row then sees the whole database."
        )
    return labelled


def _outcome_sources(record: Record, sources: list[str], allowed: set[tuple[str, str]]) -> list[str]:
    """The target's columns that features must not read.

    Beside one that becomes known later, the others were agreed in advance, like a due date. A later date hides itself.
    """
    entity = record.visibility.entity
    late = [column for column in sources if column in record.late(entity)]
    if late:
        return [column for column in late if column not in record.schema.tables[entity].clocks]
    return [column for column in sources if (entity, column) not in allowed] or sources


def _own_time_notice(schema: Schema, entity: str, dated_outcome: bool) -> str:
    """A label with no date, such as `churned`, may have been meant as a forecast."""
    clock = schema.tables[entity].time
    moment = f"its own time ({clock})" if clock else "its own time"
    notice = f"Each row of {entity} is predicted at {moment}, from what was known then."
    signs = [chain for chain in find_signs(schema, entity) if schema.tables[chain[-1].child].time]
    if signs and not dated_outcome:
        notice += (
            f" Its later rows of {signs[0][-1].child} are not used. To predict from those, ask for a forecast, "
            f"such as `{_likely_forecast(schema, signs[0])}`."
        )
    return f"{notice} Set `static: true` to use the whole database instead."


def _likely_forecast(schema: Schema, chain: Chain) -> str:
    first = chain[0]
    rows = f"{written(chain[-1].child)}.*"
    if sum((link.child, link.parent) == (first.child, first.parent) for link in schema.relationships) > 1:
        rows += f" VIA {written(first.child)}.{written(first.columns[0])}"
    return f"COUNT({rows}, 0, 30, days) = 0 FOR EACH {written(first.parent)}"


def _drop_unsettled(record: Record, labelled: Labelled) -> None:
    """A label that takes a horizon to settle is only provisional in the last horizon of the data."""
    if not labelled.horizon or labelled.frame.empty:
        return
    timed = [name for name, table in record.schema.tables.items() if table.time]
    end = max(record.period(name).end for name in timed if record.engine.rows(f"FROM {record.view(name)} LIMIT 1"))
    unsettled = labelled.frame[CUTOFF] + labelled.horizon.offset > end
    labelled.drop(unsettled, f"whose {labelled.horizon} are not over when the data ends on {show(end)}")
