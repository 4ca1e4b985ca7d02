"""When "today" is, for a database that may be a copy from the past."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime

from relforge.chat.answer import Answer, Line, cell
from relforge.chat.faults import about_the_request
from relforge.database.database import Database
from relforge.database.engine import Engine
from relforge.database.sql import literal
from relforge.database.visibility import VISIBLE, Timeline
from relforge.errors import InputError
from relforge.runs.run import Run
from relforge.tasks.expressions import aggregates
from relforge.tasks.paths import find_route
from relforge.tasks.prepare import keyed
from relforge.tasks.query import parse
from relforge.tasks.record import Record
from relforge.tasks.task import Task
from relforge.tasks.times import parse_moment

AT = "A date or time. Leave it out for today, which is the end of the data if that stops earlier."


@contextmanager
def timeline_of(run: Run, database: Database) -> Iterator[Timeline]:
    with closing(Engine(keyed(database, run.manifest.task))) as engine:
        yield Timeline(engine, run.manifest.visibility)


def moment(timeline: Timeline, task: Task, at: str) -> tuple[datetime, Answer]:
    """The cutoff that `at` means, and a notice if that is well before the present.

    Past the end of the data everyone looks idle, so a score for the present would be wrong.
    """
    now = datetime.now(UTC).replace(tzinfo=None, microsecond=0)
    if at.lower() not in ("", "today"):
        with about_the_request():
            return now if at.lower() == "now" else parse_moment(at), []
    if timeline.visibility.own_time:
        return now, []
    end = _end_of_data(Record(timeline.engine, timeline.visibility), task, now)
    if not (now - end).days:
        return now, []
    said = "The data ends {}, so that moment stands for today."
    return end, [Line(said.format(f"on {cell(end)}"), "notice", needs="stats", instead=said.format("earlier"))]


def _end_of_data(record: Record, task: Task, now: datetime) -> datetime:
    """The first cutoff that sees all but stray rows. A forecast's own events decide, as other tables may hold plans."""
    tables = [table for table in record.tables if record.is_timed(table)]
    if task.is_forecast:
        counted = aggregates(parse(str(task.predict)))
        routes = [find_route(record.schema, record.visibility.entity, aggregate) for aggregate in counted]
        tables = [route.tables[route.events] for route in routes]
    ends = []
    for table in tables:
        with suppress(InputError):  # no row has a time
            in_period = f"{record.window_time(table, 't')} <= {literal(min(record.period(table).end, now))}"
            ends.append(record.engine.value(f"SELECT max({VISIBLE}) FROM {record.view(table)} AS t WHERE {in_period}"))
    return min(max(filter(None, ends), default=now), now)
