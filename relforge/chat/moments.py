"""When "today" is, for a database that may be a copy from the past."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime

from relforge.chat.answer import Answer, Line, cell
from relforge.chat.faults import about_the_request
from relforge.database.database import Database
from relforge.database.engine import Engine
from relforge.database.sql import literal
from relforge.database.visibility import VISIBLE, Timeline
from relforge.runs.run import Run
from relforge.tasks.prepare import keyed
from relforge.tasks.times import parse_moment

AT = "A date or time. Leave it out for today, which is the end of the data if that stops earlier."


@contextmanager
def timeline_of(run: Run, database: Database) -> Iterator[Timeline]:
    with closing(Engine(keyed(database, run.manifest.task))) as engine:
        yield Timeline(engine, run.manifest.visibility)


def moment(timeline: Timeline, at: str) -> tuple[datetime, Answer]:
    """The cutoff that `at` means, and a notice if that is well before the present.

    Past the end of the data everyone looks idle, so a score for the present would be wrong.
    """
    now = datetime.now(UTC).replace(tzinfo=None, microsecond=0)
    if at.lower() not in ("", "today"):
        with about_the_request():
            return now if at.lower() == "now" else parse_moment(at), []
    if timeline.visibility.own_time:
        return now, []
    ends = [
        timeline.engine.value(f"SELECT max({VISIBLE}) FROM {timeline.view(table)} WHERE {VISIBLE} <= {literal(now)}")
        for table in timeline.tables
        if timeline.is_timed(table)
    ]
    end = max(filter(None, ends), default=now)
    if not (now - end).days:
        return now, []
    said = "The data ends {}, so that moment stands for today."
    return end, [Line(said.format(f"on {cell(end)}"), "notice", needs="stats", instead=said.format("earlier"))]
