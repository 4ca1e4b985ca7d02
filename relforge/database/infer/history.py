"""Sampled rows beside what happened to them afterwards: the evidence that a column was written later."""

from dataclasses import dataclass

import pandas as pd

from relforge.database.engine import NUMBER_TYPES
from relforge.database.infer import names
from relforge.database.infer.sample import Sample
from relforge.database.schema import Relationship
from relforge.database.sql import equal, quote
from relforge.database.visibility import TIME, Timeline

DAY = 86400
MAX_AMOUNTS = 6
MAX_RELATIONSHIPS = 12
PERIODS = 10


@dataclass(frozen=True)
class Activity:
    """The dated child rows of each sampled row, through one relationship. Times are in seconds."""

    name: str
    count: pd.Series
    first: pd.Series
    last: pd.Series
    periods: pd.Series
    """A bit for each tenth of the child table's rows, in order of time, in which this row had any."""
    sums: dict[str, pd.Series]


@dataclass(frozen=True)
class History:
    cells: pd.DataFrame
    """The sample's columns, with dates in seconds."""
    born: pd.Series
    activities: list[Activity]


def history(timeline: Timeline, sample: Sample, columns: list[str]) -> History:
    """The children of the sampled rows, leaving out those written together with their parent, like an order's lines."""
    engine, table = timeline.engine, timeline.schema.tables[sample.table]
    engine.store("_rf_sample", sample.data)
    shown = [f"epoch(s.{quote(c)})" if sample.types[c] == "TIMESTAMP" else f"s.{quote(c)}" for c in columns]
    cells = engine.frame(f"SELECT {', '.join(shown)} FROM _rf_sample AS s ORDER BY s.rowid").set_axis(columns, axis=1)
    born = pd.Series(float("nan"), cells.index)
    if table.time:
        born = engine.frame(f"SELECT epoch({quote(table.time)}) FROM _rf_sample ORDER BY rowid").iloc[:, 0]
    elif table.primary_key and timeline.is_timed(sample.table):
        on = equal("s", table.primary_key, "t", table.primary_key)
        dated = f"_rf_sample AS s LEFT JOIN {timeline.view(sample.table)} AS t ON {on}"
        born = engine.frame(f"SELECT min(epoch(t.{TIME})) FROM {dated} GROUP BY s.rowid ORDER BY s.rowid").iloc[:, 0]
    links = [link for link in timeline.relationships if link.parent == sample.table and timeline.is_timed(link.child)]
    activities = [_activity(timeline, link) for link in links[:MAX_RELATIONSHIPS]]
    lasting = [a for a in activities if (a.count > 0).any() and (~(a.last - born <= DAY))[a.count > 0].mean() > 0.05]
    return History(cells, born.astype(float), lasting)


def _activity(timeline: Timeline, link: Relationship) -> Activity:
    types = timeline.columns(link.child)
    amounts = [name for name, kind in types.items() if kind in NUMBER_TYPES and not names.is_id(name)][:MAX_AMOUNTS]
    children = f"_rf_sample AS s JOIN {timeline.view(link.child)} AS c ON {equal('c', link.columns, 's', link.key)}"
    values = "".join(f", c.{quote(name)}::DOUBLE AS v{i}" for i, name in enumerate(amounts))
    timeline.engine.execute(
        f"CREATE OR REPLACE TABLE _rf_children AS SELECT s.rowid AS parent, epoch(c.{TIME}) AS moment{values} "
        f"FROM {children} WHERE c.{TIME} IS NOT NULL"
    )
    shares = [i / PERIODS for i in range(1, PERIODS)]
    edges = timeline.engine.value(f"SELECT quantile_disc(moment, {shares}) FROM _rf_children") or [0]
    period = " + ".join(f"(moment > {edge})::INT" for edge in edges)
    sums = "".join(f", coalesce(sum(v{i}), 0) AS v{i}" for i in range(len(amounts)))
    found = timeline.engine.frame(
        "SELECT count(moment) AS n, min(moment) AS earliest, max(moment) AS latest, "
        f"coalesce(bit_or(1 << ({period})), 0) AS periods{sums} "
        "FROM _rf_sample AS s LEFT JOIN _rf_children ON parent = s.rowid GROUP BY s.rowid ORDER BY s.rowid"
    )
    totals = {name: found[f"v{i}"] for i, name in enumerate(amounts)}
    return Activity(link.child, found["n"], found["earliest"], found["latest"], found["periods"], totals)
