"""Which of a row's later dates were agreed in advance, like a due date, and so may be seen at the row's own time."""

from relforge.database.sql import equal, quote
from relforge.tasks.examples import CUTOFF, Examples
from relforge.tasks.expressions import columns
from relforge.tasks.names import find
from relforge.tasks.query import parse
from relforge.tasks.record import Record
from relforge.tasks.suspects import decides, likeness_to_a_plan, store_sample
from relforge.tasks.task import Task

MAX_COLUMNS = 200


def planned_dates(record: Record, examples: Examples, allowed: set[tuple[str, str]]) -> list[str]:
    """Those under the entity's `maybe_planned` that leave the outcome open."""
    entity, key = examples.visibility.entity, record.entity_key
    table, hidden = record.schema.tables[entity], examples.visibility.hidden.get(entity, [])
    if not (candidates := [date for date in table.maybe_planned if date in table.known_at and date not in hidden]):
        return []
    labels = store_sample(record, examples)
    unseen = {*table.known_at, *table.ignore, *hidden, examples.visibility.target}
    seen = [name for name, kind in record.types[entity].items() if name not in unseen and kind != "VARCHAR[]"]
    listed = ", ".join(f"e.{quote(name)}" for name in [*seen[:MAX_COLUMNS], *candidates])
    cells = record.engine.frame(
        f"SELECT s._rf_as_of, {listed} FROM _rf_suspects AS s "
        f"JOIN {record.view(entity)} AS e ON {equal('s', key, 'e', key)} ORDER BY s._rf_row"
    )
    starts = {CUTOFF: cells.pop("_rf_as_of")}
    starts |= {name: cells[name] for name in cells.select_dtypes("datetime") if name not in candidates}
    late_sources = {name for name in _sources(examples.task, list(record.types[entity])) if name in table.known_at}
    found = []
    for date in sorted(candidates, key=lambda date: likeness_to_a_plan(cells[date], starts[CUTOFF]), reverse=True):
        others = {name for name in late_sources if table.known_at[name] != date}
        is_the_outcome = (late_sources and not others) or decides(cells[date], starts, cells, labels)
        if (entity, date) in allowed or not is_the_outcome:
            found.append(date)
            starts[date], late_sources = cells[date], others
    return found


def _sources(task: Task, known: list[str]) -> set[str]:
    """The entity's columns that the target is made of."""
    named = columns(parse(task.predict)) if task.predict else []
    return {name for column in named if (name := find(column.name, known))}
