"""The tools with which a generator looks at the data and at the current model."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field

from relforge.database.sql import equal, quote
from relforge.errors import QueryError
from relforge.features.feature import ENTITY, Feature
from relforge.features.library.library import Payoff
from relforge.features.rewrite import base_tables, find_table, parse
from relforge.tools import description
from relforge.tools.aggregates import FORM, MIN_ROWS
from relforge.tools.desk import MODELS_END, Desk, tool
from relforge.tools.sharing import Sharing
from relforge.tools.workbench import Steps, Workbench, column_id

SLICED_COLUMNS, WEAK_SLICES, LISTED_TABLES = 15, 6, 60
PARTS = ("low", "middling", "high", "NULL")


class WeakSpot(NamedTuple):
    payoff: Payoff
    part: str
    share: float
    loss: float
    """As a multiple of the mean loss."""
    label: float | None


class TablePage(BaseModel):
    table: str
    first_column: int = Field(0, ge=0, description="For a wide table: the position to start from.")


class Query(BaseModel):
    sql: str


class AggregateQuery(BaseModel):
    sql: str = Field(description=f"Write {FORM}.")


class Nothing(BaseModel):
    pass


@tool("describe_table")
def describe_table(desk: Desk, args: TablePage) -> str:
    """A table's columns and profile, and how many of its rows a row to predict sees."""
    table = find_table(desk.bench.timeline, args.table.strip('"'))
    seen = reach(desk.bench, desk.sharing, table) if table else ""
    return f"{description.describe_table(desk.sharing, args.table, args.first_column)}\n{seen}".strip()


@tool("run_query")
def query_rows(desk: Desk, args: Query) -> str:
    """Run a SELECT on the database as it stood at the end of training. There is no `entity` and no label."""
    return _run(desk, args.sql)


@tool("run_query")
def query_aggregates(desk: Desk, args: AggregateQuery) -> str:
    """Get aggregates of the database as it stood at the end of training. There is no `entity` and no label."""
    return _run(desk, args.sql)


@tool("weak_spots")
def weak_spots(desk: Desk, args: Nothing) -> str:
    """The kinds of row on which the current model is most wrong."""
    return spots_in_words(find_weak_spots(desk.bench, desk.steps), desk.sharing)


def find_weak_spots(bench: Workbench, steps: Steps) -> list[WeakSpot]:
    """Among the thirds of the strongest columns, those with the most excess loss."""
    evaluation = bench.evaluate(steps)
    rows, labels = np.concatenate([fold.holdout for fold in bench.folds]), np.concatenate(evaluation.labels)
    losses, spots = evaluation.losses / (evaluation.losses.mean() or 1), []
    for payoff in [payoff for payoff in bench.payoffs(steps) if payoff.is_number][:SLICED_COLUMNS]:
        values = pd.Series(bench.validator.columns[column_id(payoff.feature, payoff.column)][rows])
        thirds = np.minimum(values.rank(pct=True) * 3 // 1, 2).fillna(3).to_numpy()
        worst = int(np.bincount(thirds.astype(int), losses - 1).argmax())
        if (chosen := thirds == worst).sum() >= MIN_ROWS:
            label = None if bench.study.target.type == "multiclass" else labels[chosen].mean()
            spots.append(WeakSpot(payoff, PARTS[worst], chosen.mean(), losses[chosen].mean(), label))
    return sorted(spots, key=lambda s: (-round(s.share * (s.loss - 1), 6), s.payoff.column))[:WEAK_SLICES]


def spots_in_words(spots: list[WeakSpot], sharing: Sharing) -> str:
    lines = (
        f"Where [{sharing.meaning(s.payoff.feature, s.payoff.column)}] is {s.part}: {s.share:.0%} of rows, "
        f"{s.loss:.2f} times the mean loss" + ("" if s.label is None else f", mean label {s.label:.3g}")
        for s in spots
    )
    return sharing.figure("\n".join(lines)) or "No kind of row stands out."


@tool("unused_tables")
def unused_tables(desk: Desk, args: Nothing) -> str:
    """The tables that no input of the current model reads."""
    timeline = desk.bench.timeline
    queries = {payoff.feature.sql for payoff in desk.bench.payoffs(desk.steps)}
    used = {find_table(timeline, table.name) for sql in queries for table in base_tables(parse(sql))}
    unused = [description.sql_name(t) for t in timeline.tables if t not in {*used, timeline.visibility.entity}]
    rest = f", and {len(unused) - LISTED_TABLES} more" * (len(unused) > LISTED_TABLES)
    return ", ".join(unused[:LISTED_TABLES]) + rest or "The model reads every table."


def reach(bench: Workbench, sharing: Sharing, table: str) -> str:
    """How much of `table` the training rows see at their cutoffs, by the shortest route from the entity."""
    route, rows = description.routes(bench.timeline).get(table), bench.study.validation.train
    if not route or not sharing.allows(min(len(rows), bench.profiles[table].rows)):
        return ""
    here, alias, sources, ties = bench.timeline.visibility.entity, ENTITY, [], []
    for position, link in enumerate(route):
        near, far = (link.columns, link.key) if link.child == here else (link.key, link.columns)
        here = link.parent if link.child == here else link.child
        ties.append(equal(f"t{position}", far, alias, near))
        alias = f"t{position}"
        sources.append(f"{quote(here)} AS {alias}" + f" ON {ties[-1]}" * bool(position))
    count = Feature(name="reach", sql=f"SELECT count(*) AS n FROM {' JOIN '.join(sources)} WHERE {ties[0]}")
    if isinstance(outcome := bench.worker.compute(count, bench.budget.at(MODELS_END)), QueryError):
        return ""
    seen = np.nan_to_num(np.asarray(outcome["n"])[rows])
    through = ", ".join(description.sql_name(column) for link in route for column in link.columns)
    facts = f"{np.mean(seen > 0):.0%} see a row; mean {seen.mean():.1f} rows"
    return f"{description.sql_name(table)} (through {through}): {facts}"


def _run(desk: Desk, sql: str) -> str:
    bench = desk.bench
    deadline = bench.budget.at(MODELS_END)
    return desk.sharing.query(sql, lambda safe, limit: bench.worker.query(safe, bench.as_of, limit, deadline))
