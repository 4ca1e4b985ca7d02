"""A run opened on one source, which turns rows into features and predictions a batch at a time."""

import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

from relforge.database.database import Database
from relforge.database.sql import quote
from relforge.database.visibility import Timeline
from relforge.engines import open_computer, open_engine
from relforge.errors import InputError
from relforge.features.compute import require
from relforge.features.guard import syntax
from relforge.features.guard.queries import Tracer
from relforge.features.values import Bag, Values
from relforge.ml.encoding import matrix
from relforge.ml.model import ModelCard
from relforge.ml.rdl.mixing import mix
from relforge.runs.checks.source import SourceChecks
from relforge.runs.checks.spellings import respell
from relforge.runs.checks.tally import Tally
from relforge.runs.explain import reasons
from relforge.runs.needs import Columns, check_present
from relforge.tasks.rows import eligible_rows, read_rows

if TYPE_CHECKING:
    from relforge.ml.rdl import GraphModel
    from relforge.runs.run import Run

Rows: TypeAlias = pd.DataFrame | str | Path
BATCH_ROWS = 250_000
BATCH_CELLS = 32_000_000
BATCH_EVENTS, LEAST_BATCH_ROWS = 5_000_000, 20_000


class Scorer:
    """Checks the columns and the written SQL as it opens. Threads take turns."""

    def __init__(self, run: "Run", database: Database, needed: Columns, graph: "GraphModel | None" = None) -> None:
        self.run, self._graph, rule = run, graph, run.manifest.visibility
        engine, self._lock = open_engine(database), threading.Lock()
        self.close = weakref.finalize(self, engine.close)
        check_present(needed, engine.types, database.name)
        respell(engine, run.categories)
        # A column that was added since training must not change what a name or a * means.
        added = {table: set(columns) - needed.get(table, set()) for table, columns in engine.types.items()}
        hidden = {table: sorted(added[table].union(rule.hidden.get(table, ()))) for table in added}
        self.timeline = Timeline(engine, rule.model_copy(update={"hidden": hidden}))
        for feature in run.written:
            Tracer(self.timeline, set()).feature(syntax.parse(feature.sql, rule.timed))
        self.checks = SourceChecks(run, Tally(self.timeline))

    def rows(self, rows: Rows | None, at: str | datetime | None, skip_checks: bool = False) -> pd.DataFrame:
        """The rows to score. Raises InputError if the source is unfit to score them."""
        task = self.run.manifest.task
        with self._lock:
            frame = read_rows(self.timeline, task, rows) if at is None else eligible_rows(self.timeline, task, at)
            if not skip_checks:
                self.checks.require(frame, at)
        return frame

    def batches(self, rows: pd.DataFrame) -> Iterator["Batch"]:
        """At least one batch, in the order of `rows`."""
        size = min(BATCH_ROWS, BATCH_CELLS // (1 + sum(code.width for code in self.run.card.codes)))
        if len(rows) > LEAST_BATCH_ROWS:
            size = min(size, max(LEAST_BATCH_ROWS, self._entities_at_once()))
        changes = partial(self.checks.changes, self.checks.cutoff(rows))
        for start in range(0, max(1, len(rows)), size):
            part, queries = rows.iloc[start : start + size], self.run.kept.queries
            with self._lock, open_computer(self.timeline, part, self.run.training_labels) as computer:
                columns = require(queries, computer.compute(queries))
                graph = self._graph.predict(self.timeline, part) if self._graph and len(part) else None
            yield Batch(self.run, part, columns, graph, changes)

    def _entities_at_once(self) -> int:
        """A batch holds its entities' events in memory."""
        engine = self.timeline.engine
        sizes = {table: engine.value(f"SELECT count(*) FROM raw.{quote(table)}") for table in self.timeline.tables}
        if (events := max(sizes.values(), default=0)) <= BATCH_EVENTS:
            return BATCH_ROWS
        return int(sizes.get(self.timeline.visibility.entity, events) * BATCH_EVENTS / events)


@dataclass(frozen=True)
class Batch:
    run: "Run"
    rows: pd.DataFrame
    columns: Values
    graph: np.ndarray | None = None
    """The predictions of the run's graph model, if it has one."""
    source_changes: Callable[[], dict[str, str]] = dict
    """For `DriftMeter.add_batch`. It reads the source, so it works only until the last batch has been taken."""

    @cached_property
    def matrix(self) -> np.ndarray:
        return matrix(self.run.card.codes, self.columns, np.arange(len(self.rows)))

    @cached_property
    def scores(self) -> np.ndarray:
        """P(1), values or class probabilities. Encoded rows become predictions here and nowhere else."""
        if not len(self.rows):
            target = self.run.card.target
            return np.zeros((0, target.classes) if target.type == "multiclass" else 0)
        scores = self.run.model.predict(self.matrix)
        if not self.run.graph_weight:
            return scores
        if self.graph is None:
            raise InputError("This run blends in a graph model, which only the default engine runs. Score with that.")
        return mix(self.run.card.target, scores, self.graph, self.run.graph_weight)

    def features(self) -> pd.DataFrame:
        table: dict[str, Any] = {}
        for code in self.run.card.codes:
            if isinstance(column := self.columns[code.name], Bag):
                amounts = column.select(code.values).T.toarray()
                table |= {f"{code.name}[{item}]": row for item, row in zip(code.values, amounts, strict=True)}
            else:
                table[code.name] = pd.array(column, "string") if isinstance(column, pd.Categorical) else column
        return pd.concat([self.rows, pd.DataFrame(table, index=self.rows.index, copy=False)], axis=1)

    def predictions(self, explain: bool = False) -> pd.DataFrame:
        frame = self.rows.assign(prediction=prediction_column(self.run.card, self.scores, self.run.manifest.classes))
        return frame.assign(**reasons(self)) if explain else frame


def prediction_column(card: ModelCard, predictions: np.ndarray, classes: list[Any]) -> np.ndarray:
    if card.target.type != "multiclass":
        return predictions
    return np.asarray(classes)[card.blend.decisions(predictions).argmax(axis=1)]
