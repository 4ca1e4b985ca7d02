"""Compute features for task rows, with the fastest plan that gives the same answer as the general one."""

import os
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress

import duckdb
import pandas as pd
import pyarrow as pa
from sqlglot import exp

from relforge.database.visibility import Timeline
from relforge.errors import QueryError, QueryRefused
from relforge.features.feature import Feature
from relforge.features.plans import Planner
from relforge.features.recognise import recognise
from relforge.features.rewrite import ROW, parse
from relforge.features.rows import TaskRows
from relforge.features.scan import Scan
from relforge.features.shape import Shape
from relforge.features.values import Values, to_values
from relforge.interrupts import on_ctrl_c

# A fast plan evaluates some expressions for rows that the query would skip. The general plan has the last word.
PLAN_FAILURES = (duckdb.ProgrammingError, duckdb.DataError, duckdb.NotSupportedError)
# DuckDB runs a query over few rows on one thread, so several scans run side by side.
SCANS_AT_ONCE = min(4, os.cpu_count() or 1)

Outcome = Values | QueryError


class Computer(AbstractContextManager["Computer"]):
    """Computes trusted or already guarded features for one set of task rows."""

    def __init__(self, timeline: Timeline, rows: pd.DataFrame, labels: pd.DataFrame | None = None) -> None:
        self.timeline, self.engine = timeline, timeline.engine
        self.rows = TaskRows(timeline, rows, labels)
        self.seconds: dict[str, float] = {}
        """By feature id: its share of the time of its scan."""
        self._subqueries: dict[str, str] = {}
        self._lifting = threading.RLock()

    def __exit__(self, *_: object) -> None:
        self.rows.scratch.drop()

    def compute(self, features: Iterable[Feature], deadline: float = float("inf")) -> dict[str, Outcome]:
        """Values or an error by feature id. Features that are not begun by `deadline` (monotonic) are left out."""
        groups: dict[object, list[tuple[Feature, Shape | None]]] = {}
        for feature in {feature.id: feature for feature in features}.values():
            shape = recognise(parse(feature.sql), self.timeline)
            scan = (shape.source, *shape.anchors, *shape.subqueries) if shape else feature.id
            groups.setdefault(scan, []).append((feature, shape))
        with on_ctrl_c(), ThreadPoolExecutor(SCANS_AT_ONCE) as pool:
            outcomes = list(pool.map(lambda group: self._compute_group(group, deadline), groups.values()))
        return {key: outcome for group in outcomes for key, outcome in group.items()}

    def _compute_group(self, group: list[tuple[Feature, Shape | None]], deadline: float) -> dict[str, Outcome]:
        outcomes: dict[str, Outcome] = {}
        began = time.monotonic()
        shapes = [shape for _, shape in group if shape]
        with Scan(self.rows, shapes, self._context) as scan:
            planner = Planner(scan)
            for feature, shape in group:
                if time.monotonic() > deadline:
                    break
                try:
                    outcomes[feature.id] = self._run(feature, shape, planner)
                except QueryError as error:
                    outcomes[feature.id] = error
                except (duckdb.IOException, duckdb.PermissionException) as error:  # a full disk, or a lost file
                    raise OSError(None, str(error).splitlines()[0], self.engine.database.name) from None
                except (duckdb.Error, pa.ArrowException) as error:
                    outcomes[feature.id] = QueryError(str(error))
        self.seconds |= {key: (time.monotonic() - began) / len(outcomes) for key in outcomes}
        return outcomes

    def _run(self, feature: Feature, shape: Shape | None, planner: Planner) -> Values:
        if shape:
            with suppress(*PLAN_FAILURES):
                return planner.values(feature, shape)
        return to_values(feature, self.engine.arrow(self.rows.per_row(parse(feature.sql))), self.rows.size)

    def _context(self, shape: Shape) -> str:
        """The task rows with the values of the shape's scalar subqueries."""
        with self._lifting:
            joins = [f" LEFT JOIN {self._lift(name, query)} USING ({ROW})" for name, query in shape.subqueries.items()]
        return f"(SELECT * FROM {self.rows.table}{''.join(joins)})"

    def _lift(self, name: str, query: exp.Query) -> str:
        if name not in self._subqueries:
            named = query.copy()
            if isinstance(named, exp.Select) and not named.selects[0].output_name:
                named.selects[0].replace(exp.alias_(named.selects[0], name))
            shape = recognise(named, self.timeline)
            with Scan(self.rows, [shape] if shape else [], self._context) as scan:
                select = Planner(scan).select(shape) if shape else self.rows.per_row(query)
                table = self.rows.scratch.table(f"SELECT * FROM ({select}) AS _rf_q({ROW}, {name})")
            if len(query.selects) != 1 or self.engine.value(f"SELECT count(*) > count(DISTINCT {ROW}) FROM {table}"):
                raise QueryRefused("A scalar subquery must return one column and at most one row.")
            self._subqueries[name] = table
        return self._subqueries[name]


def require(features: Iterable[Feature], outcomes: dict[str, Outcome]) -> Values:
    """The columns of all the features, by name. A feature that failed is an error."""
    columns: Values = {}
    for feature in features:
        if isinstance(outcome := outcomes[feature.id], QueryError):
            raise QueryError(f"The feature {feature.name} cannot be computed on this data: {outcome}")
        columns |= outcome
    return columns
