"""Compute features on Spark."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import duckdb
import numpy as np
import pandas as pd

from relforge.database.visibility import Timeline
from relforge.errors import QueryError
from relforge.features.compute import Computer, Outcome
from relforge.features.export.compiler import GIVEN, TASK_ROWS
from relforge.features.export.dialects import SPARK
from relforge.features.export.expressions import Inexpressible
from relforge.features.export.translate import portable_name
from relforge.features.feature import Feature
from relforge.features.rewrite import LABEL_TABLE, ROW
from relforge.features.rows import FEW_CUTOFFS, SNAPSHOT
from relforge.features.values import to_values
from relforge.features.worker import Worker, visible_rows
from relforge.spark.engine import SparkEngine
from relforge.spark.plans import SparkCompiler
from relforge.spark.session import reported
from relforge.spark.translate import SparkTranslator

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

QUERIES_AT_ONCE = 4
# Up to this many task rows are sent to every executor, which saves shuffling the events for each feature.
BROADCAST_ROWS = 300_000
ALL_ROWS = "_rf_all_rows"
Result = TypeVar("Result")


class SparkComputer(Computer):
    """`rows` may also be on Spark already, with `_rf_row` in ascending order."""

    def __init__(self, timeline: Timeline, rows: "pd.DataFrame | DataFrame", labels: pd.DataFrame | None = None):
        self.timeline, self.seconds = timeline, {}
        self.engine = self.spark = spark = cast(SparkEngine, timeline.engine)
        stale = SNAPSHOT in rows.columns
        self._compiler = SparkCompiler(timeline.schema, spark.types, timeline.visibility, SPARK, labels, True, stale)
        self._compiler.translator = translator = SparkTranslator(SPARK, self._compiler.describe)
        if isinstance(rows, pd.DataFrame):
            rows = spark.upload(rows.assign(**{ROW: np.arange(len(rows))}))
        with reported():
            views = self._views = {("", GIVEN): spark.publish(rows)}
            if labels is not None:
                with_folds = self._compiler.engine.arrow(f"FROM {LABEL_TABLE}")
                views["", LABEL_TABLE] = spark.publish(spark.upload(with_folds).localCheckpoint())
            query = translator.tree(self._compiler.task_rows)
            self.task_rows = spark.select(translator.render(query), query.meta["reads"], views).localCheckpoint()
            self.size, moments = self.task_rows.selectExpr("count(*)", "count(DISTINCT _rf_as_of)").take(1)[0]
            views["", ALL_ROWS] = spark.publish(self.task_rows)
            views["", TASK_ROWS] = spark.publish(
                self.task_rows.hint("broadcast") if self.size <= BROADCAST_ROWS else self.task_rows
            )
        self._compiler.has_few_cutoffs = moments <= FEW_CUTOFFS

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._compiler.engine.close()
        self.spark.drop(*self._views.values())

    def identities(self) -> "DataFrame":
        """Each task row's number, key and, in a task with time, cutoff."""
        key = [SPARK.quote(portable_name(name)) for name in self.timeline.entity_key]
        columns = [f"{sql} AS c{i}" for i, sql in enumerate(key + ["_rf_cutoff"] * self.timeline.visibility.timed)]
        return self.task_rows.selectExpr(ROW, *columns)

    def compute(self, features: Iterable[Feature], deadline: float = float("inf")) -> dict[str, Outcome]:
        distinct = {feature.id: feature for feature in features}
        outcomes = self.each(lambda f: self.outcome(f) if time.monotonic() <= deadline else None, distinct.values())
        return {key: outcome for key, outcome in zip(distinct, outcomes, strict=True) if outcome is not None}

    def each(self, work: Callable[[Feature], Result], features: Iterable[Feature]) -> list[Result]:
        with ThreadPoolExecutor(QUERIES_AT_ONCE) as pool:
            try:
                return list(pool.map(work, features))
            except BaseException:
                pool.shutdown(wait=False, cancel_futures=True)
                self.spark.interrupt()
                raise

    def outcome(self, feature: Feature, stop_at: float = float("inf")) -> Outcome:
        began = time.monotonic()
        try:
            frame, names = self.dataframe(feature)
            # One row too many is enough to refuse a query that gives several for an entity.
            is_unsure = feature.origin != "library" and feature.kind == "values"
            result = self.spark.collect(frame.limit(self.size + 1) if is_unsure else frame, stop_at)
            return to_values(feature, result.rename_columns([ROW, *names]), self.size)
        except QueryError as error:
            return error
        finally:
            self.seconds[feature.id] = (time.monotonic() - began) / QUERIES_AT_ONCE

    def dataframe(self, feature: Feature) -> tuple["DataFrame", list[str]]:
        """Each task row's number with the feature's outputs as c0, c1, ..., not yet computed; and their names."""
        try:
            compiled = self._compiler.compile(feature, "f")
        except Inexpressible as reason:
            raise Inexpressible(f"Spark cannot run it: {reason}.") from None
        outputs = ", ".join(
            f"CAST({sql} AS {'STRING' if name in compiled.texts else 'DOUBLE'}) AS c{i}"
            for i, (name, sql) in enumerate(compiled.outputs.items())
        )
        select = f"SELECT task_row.{ROW}, {outputs} FROM {ALL_ROWS} AS task_row"
        if compiled.select:
            join = "JOIN" if feature.kind == "bag" else "LEFT JOIN"
            select += f" {join} ({compiled.select}) AS f ON f.{ROW} = task_row.{ROW}"
        return self.spark.select(select, compiled.reads, self._views), list(compiled.outputs)


class SparkWorker(Worker):
    """Untrusted SQL needs no process of its own here: the cluster bounds its memory, and a late query is cancelled."""

    def __init__(self, timeline: Timeline, rows: pd.DataFrame, seconds: float) -> None:
        self._timeline, self._rows, self._seconds = timeline, rows, seconds
        self._computer: SparkComputer | None = None
        self._lock = threading.Lock()

    def close(self) -> None:
        computer, self._computer = self._computer, None
        if computer:
            computer.__exit__()

    def _ask(self, request: Any, deadline: float) -> Any:
        if isinstance(request, Feature):
            with self._lock:
                computer = self._computer = self._computer or SparkComputer(self._timeline, self._rows)
            return computer.outcome(request, min(deadline, time.monotonic() + self._seconds))
        try:
            engine, sql = cast(SparkEngine, self._timeline.engine), visible_rows(self._timeline, *request)
            return engine.arrow(sql, deadline=min(deadline, time.monotonic() + self._seconds))
        except QueryError as error:
            return error
        except duckdb.Error as error:
            return QueryError(str(error))
