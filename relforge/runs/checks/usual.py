"""usual.json: what the data was like in training, for scoring to compare with."""

from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from pydantic import BaseModel

from relforge.database.schema import Schema
from relforge.database.visibility import Timeline
from relforge.runs import records
from relforge.runs.checks.columns import Statistic, TableColumns, Volume
from relforge.runs.checks.gaps import Gaps, grace_for
from relforge.runs.checks.keys import Matches
from relforge.runs.checks.spellings import Categories, learn_values
from relforge.runs.checks.tally import Tally, seconds
from relforge.runs.checks.times import Times
from relforge.runs.drift import Reference, learn_references
from relforge.runs.needs import Columns, needed_columns
from relforge.tasks.examples import CUTOFF

if TYPE_CHECKING:
    from relforge.ml.rdl import GraphModel
    from relforge.runs.final import Final
    from relforge.runs.search import Search

USUAL = "usual.json"


class UsualTable(BaseModel):
    rows: int
    recent_rows: int = 0
    end: float | None = None
    """The hour of its last row."""
    gaps: Gaps | None = None
    times: Times | None = None
    volume: Volume | None = None
    statistics: list[Statistic] = []


class Usual(BaseModel):
    """It covers the tables and columns that scoring reads. Times and durations are in seconds."""

    grace: float
    tables: dict[str, UsualTable]
    links: dict[str, Matches] = {}
    categories: Categories = {}
    features: dict[str, Reference] = {}


def write_usual(search: "Search", final: "Final", graph: "GraphModel | None") -> None:
    examples, timeline = search.examples, search.bench.timeline
    needed = needed_columns(search.manifest, final.features.queries, True, graph.plan if graph else None)
    last_cutoff = examples.rows[CUTOFF].max() if timeline.visibility.timed else None
    usual = learn_usual(timeline, needed, last_cutoff, examples.horizon)
    test_rows = examples.rows[examples.split == "test"]
    usual.features = learn_references(
        final.model.card.codes, (final.sample_rows, final.sample_matrix), (test_rows, final.test_matrix)
    )
    records.write_text(search.folder / USUAL, usual.model_dump_json())


def learn_usual(timeline: Timeline, needed: Columns, last_cutoff: datetime | None, horizon: timedelta | None) -> Usual:
    tally, usual = Tally(timeline), Usual(grace=grace_for(horizon), tables={})
    for link in timeline.relationships:
        if set(link.columns) <= needed.get(link.child, set()) and set(link.key) <= needed.get(link.parent, set()):
            usual.links[str(link)] = Matches.learn(tally, link)
    for table in sorted(needed):
        columns = sorted(needed[table] - _keys_and_time(timeline.schema, table, needed))
        texts = [column for column in columns if timeline.engine.types[table][column] == "VARCHAR"]
        categories = {column: values for column in texts if (values := learn_values(tally.query, table, column))}
        usual.categories[table] = categories
        if table not in timeline.tables:
            continue
        usable = [column for column in columns if column in timeline.columns(table)]
        record = UsualTable(rows=tally.stored(table), statistics=TableColumns(tally, table, categories).learn(usable))
        if last_cutoff and timeline.is_timed(table) and len((arrivals := tally.arrivals(table)).rows):
            record.recent_rows = arrivals.recent_rows()
            record.end = float(arrivals.times[-1])
            record.gaps = Gaps.learn(arrivals, usual.grace, seconds(last_cutoff))
            record.times = Times.learn(tally, table) if timeline.schema.tables[table].time else None
            record.volume = Volume.learn(arrivals, record.gaps.usual) if record.gaps else None
        usual.tables[table] = record
    return usual


def _keys_and_time(schema: Schema, table: str, needed: Columns) -> set[str | None]:
    """The columns that have checks of their own. A reference to a table that is not read is a plain category."""
    found = {schema.tables[table].time, *schema.tables[table].primary_key}
    for link in schema.relationships:
        if link.child == table and link.parent in needed:
            found.update(link.columns)
        if link.parent == table and link.child in needed:
            found.update(link.key)
    return found
