"""Score on Spark's executors. Each batch there goes through the same code as a batch on one machine."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from operator import methodcaller
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from relforge.errors import QueryError
from relforge.features.compute import require
from relforge.features.feature import Feature
from relforge.features.rewrite import ROW
from relforge.features.values import to_values
from relforge.runs import records
from relforge.runs.checks.usual import USUAL
from relforge.runs.checksums import CHECKSUMS
from relforge.runs.drift import DriftMeter
from relforge.runs.run import Run, load
from relforge.runs.scorer import Batch, Rows, Scorer
from relforge.runs.summary import SUMMARY
from relforge.spark.compute import SparkComputer
from relforge.spark.engine import SparkEngine
from relforge.spark.loader import by_position
from relforge.spark.session import reported
from relforge.tasks.examples import CUTOFF
from relforge.tasks.rows import eligible_query

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

SHIPPED = (records.MANIFEST, records.RESULT, records.FEATURES, SUMMARY, USUAL, CHECKSUMS, f"{records.MODEL}/**/*")
JOINS_AT_ONCE = 8
ROWS_JUDGED = 1000
"""The checks need only the rows with the latest cutoffs."""
DRIFT = "_rf_drift"
Output = Callable[[Batch], pd.DataFrame]


@dataclass(frozen=True)
class Scored:
    """Rows that have been computed and are held by the executors."""

    _rows: "DataFrame"
    _empty: pd.DataFrame
    drift: pd.DataFrame
    size: int

    @property
    def dataframe(self) -> "DataFrame":
        """A Spark DataFrame, in the order of the rows."""
        return self._rows.toDF(*self._empty.columns)

    def save(self, table: str) -> None:
        """Have the executors write a new table of the catalog."""
        with reported():
            self.dataframe.write.saveAsTable(table)

    def frames(self) -> Iterator[pd.DataFrame]:
        """The same in at least one part, fetched a partition at a time."""
        if not self.size:
            yield self._empty
        with reported():
            for (part,) in self._rows.mapInArrow(_packed, "part BINARY").toLocalIterator():
                frame = pa.ipc.open_stream(part).read_all().to_pandas()
                yield frame.set_axis(self._empty.columns, axis=1).astype(self._empty.dtypes)


def score(
    scorer: Scorer, rows: Rows | None, at: str | datetime | None, features_only: bool, explain: bool, skip_checks: bool
) -> Scored:
    run, timeline = scorer.run, scorer.timeline
    run.model  # noqa: B018 (a damaged model is named here, not by an executor)
    identity = timeline.entity_key + [CUTOFF] * timeline.visibility.timed
    with reported():
        if at is None:
            given = latest = scorer.rows(rows, None, skip_checks)
        else:
            given = _everyone(scorer, at, identity)
            latest = given.orderBy(ROW, ascending=False).limit(ROWS_JUDGED).toArrow().to_pandas()
            if not skip_checks:
                scorer.checks.require(latest, at)
        changes = scorer.checks.changes(scorer.checks.cutoff(latest))
        with SparkComputer(timeline, given, run.training_labels) as computer:
            nested = computer.each(lambda feature: _nested(computer, feature), run.kept.queries)
            wide = computer.identities()
        for number, (frame, _) in enumerate(nested):
            # Each join of a stage holds a sort in memory.
            wide = (wide.localCheckpoint() if number and not number % JOINS_AT_ONCE else wide).join(frame, ROW, "left")
        paths = [path for pattern in SHIPPED for path in run.folder.glob(pattern) if path.is_file()]
        files = {path.relative_to(run.folder).as_posix(): path.read_bytes() for path in paths}
        output = methodcaller("features") if features_only else methodcaller("predictions", explain)
        return _scored(
            run, wide, _Work(files, identity, [names for _, names in nested], output), computer.size, changes
        )


def _everyone(scorer: Scorer, at: str | datetime, identity: list[str]) -> "DataFrame":
    """The eligible rows, numbered in order of cutoff and key. The checkpoint fixes the numbers."""
    query, order = eligible_query(scorer.timeline, scorer.run.manifest.task, at)
    rows = cast(SparkEngine, scorer.timeline.engine).dataframe(query)
    ordered = by_position(rows).orderBy(*(f"c{identity.index(name)}" for name in order))
    return ordered.selectExpr("*", "monotonically_increasing_id()").toDF(*rows.columns, ROW).localCheckpoint()


def _scored(run: Run, wide: "DataFrame", work: "_Work", size: int, source_changes: dict[str, str]) -> Scored:
    from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

    nothing, meter = to_arrow_schema(wide.schema).empty_table(), run.drift_meter()
    empty = work.output(work.batch(run, nothing))
    schema = from_arrow_schema(_plain(empty, nothing.column(0), None).schema, prefer_timestamp_ntz=True)
    work.schema = to_arrow_schema(schema)
    scored = wide.mapInArrow(work, schema).localCheckpoint()
    counts = scored.selectExpr(f"posexplode({DRIFT})").groupBy("pos").sum("col").orderBy("pos")
    meter.source_changes = source_changes
    meter.add_counts(counts.toArrow().column(1).to_numpy())
    return Scored(scored.orderBy(ROW).drop(ROW, DRIFT), empty, meter.table(), size)


@dataclass
class _Work:
    """What an executor does with a partition. It may not see the run's folder, so the files travel with it."""

    files: dict[str, bytes]
    identity: list[str]
    outputs: list[list[str]]
    output: Output
    schema: pa.Schema | None = None

    def __call__(self, parts: Any) -> Iterator[pa.RecordBatch]:
        with tempfile.TemporaryDirectory(prefix="relforge-") as scratch:
            for name, content in self.files.items():
                (path := Path(scratch, name)).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            run = load(scratch)
            for part in filter(len, parts):
                batch, meter = self.batch(run, pa.table(part)), run.drift_meter()
                meter.add(batch.matrix)
                yield from _plain(self.output(batch), part.column(0), meter).cast(self.schema).to_batches()

    def batch(self, run: Run, part: pa.Table) -> Batch:
        """`part` has the row's number, its identity, and for each feature the list of rows that its query gave."""
        first = 1 + len(self.identity)
        rows = part.select(range(1, first)).rename_columns(self.identity).to_pandas()
        outcomes: dict[str, Any] = {}
        for feature, names, column in zip(run.kept.queries, self.outputs, part.columns[first:], strict=True):
            lists = column.combine_chunks()
            result = pa.table([pc.list_parent_indices(lists), *lists.flatten().flatten()], names=[ROW, *names])
            try:
                outcomes[feature.id] = to_values(feature, result, len(rows))
            except QueryError as error:
                outcomes[feature.id] = error
        return Batch(run, rows, require(run.kept.queries, outcomes))


def _nested(computer: SparkComputer, feature: Feature) -> tuple["DataFrame", list[str]]:
    """One row for each task row that the feature has values for, computed now; and the names of its outputs."""
    from pyspark.sql.functions import collect_list, struct

    try:
        with reported():
            frame, names = computer.dataframe(feature)
            values = collect_list(struct(*(f"c{i}" for i in range(len(names))))).alias(f"_rf_{feature.id}")
            return frame.groupBy(ROW).agg(values).localCheckpoint(), names
    except QueryError as error:
        raise QueryError(f"The feature {feature.name} cannot be computed on this data: {error}") from None


def _plain(frame: pd.DataFrame, numbers: Any, meter: DriftMeter | None) -> pa.Table:
    """The frame under positional names, with the rows' numbers. Its first row also carries the counts for drift."""
    table = pa.Table.from_pandas(frame.set_axis([f"c{i}" for i in range(frame.shape[1])], axis=1), preserve_index=False)
    counts: list[np.ndarray | None] = [meter.counts(), *[None] * (len(frame) - 1)] if meter else []
    return table.append_column(ROW, numbers).append_column(DRIFT, pa.array(counts, pa.list_(pa.int64())))


def _packed(parts: Any) -> Iterator[pa.RecordBatch]:
    """Each batch as one cell, since Spark fetches a partition at a time only as rows."""
    for part in filter(len, parts):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, part.schema) as writer:
            writer.write_batch(part)
        yield pa.record_batch({"part": [sink.getvalue().to_pybytes()]})
