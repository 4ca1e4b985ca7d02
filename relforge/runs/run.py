"""A finished run, which computes its features and scores new rows. It needs no model provider, key or search."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from relforge.database.database import Database
from relforge.database.sources.loader import Progress
from relforge.errors import InputError, QueryRefused
from relforge.features.feature import LABELS, Feature
from relforge.features.guard import syntax
from relforge.ml.model import Model, ModelCard
from relforge.runs import records
from relforge.runs.drift import DriftMeter
from relforge.runs.export import Export, export
from relforge.runs.needs import SchemaFile, connect_needed, needed_columns
from relforge.runs.records import KeptFeatures, Manifest, Result
from relforge.runs.scorer import Batch, Rows, Scorer
from relforge.runs.summary import SUMMARY, Summary

At = str | datetime | None


@dataclass(eq=False)
class Run:
    """Its methods take `rows` (key columns and `cutoff`), or score everyone eligible `at` a time or "now".

    `source` is anything that `connect` takes. The latest Database stays open, so that scoring it again is quick.
    """

    folder: Path
    manifest: Manifest = field(repr=False)
    result: Result = field(repr=False)
    kept: KeptFeatures = field(repr=False)

    def __post_init__(self) -> None:
        self._open: dict[bool, tuple[Database, SchemaFile, Scorer]] = {}

    def features(
        self, source: Any, rows: Rows | None = None, *, at: At = None, schema: SchemaFile = None
    ) -> pd.DataFrame:
        """The rows with the kept features. A bag has a column for each item that the model knows."""
        return _joined(batch.features() for batch in self.batches(source, rows, at=at, schema=schema))

    def predict(
        self, source: Any, rows: Rows | None = None, *, at: At = None, schema: SchemaFile = None, explain: bool = False
    ) -> pd.DataFrame:
        """The rows with a `prediction`: the probability of 1, the value, or the class. `explain` adds the reasons."""
        return _joined(batch.predictions(explain) for batch in self.batches(source, rows, at=at, schema=schema))

    def drift(self, source: Any, rows: Rows | None = None, *, at: At = None, schema: SchemaFile = None) -> pd.DataFrame:
        """How far each feature of these rows is from the training rows."""
        meter = self.drift_meter()
        for batch in self.batches(source, rows, at=at, schema=schema):
            meter.add(batch.matrix)
        return meter.table()

    def batches(
        self,
        source: Any,
        rows: Rows | None = None,
        *,
        at: At = None,
        schema: SchemaFile = None,
        progress: Progress | None = None,
    ) -> Iterator[Batch]:
        """The same work in parts of bounded memory. Each offers `features()` and `predictions()`."""
        if (rows is None) == (at is None):
            raise InputError("Give either the rows to score or a time to score everyone at, such as 'now'.")
        with_where = at is not None
        if not isinstance(source, Database):
            with closing(self._scorer(source, schema, with_where, progress)) as scorer:
                yield from scorer.batches(scorer.rows(rows, at))
            return
        opened = self._open.get(with_where)
        if not opened or opened[:2] != (source, schema):
            opened = self._open[with_where] = source, schema, self._scorer(source, schema, with_where, progress)
        yield from opened[2].batches(opened[2].rows(rows, at))

    def sql(self) -> str:
        """The kept features as readable SQL."""
        return (self.folder / "features.sql").read_text(encoding="utf-8")

    def export(
        self, dialect: str, *, rows_table: str = "task_rows", namespace: str | None = None, dbt: bool = False
    ) -> Export:
        """SQL for duckdb, postgres, mysql or spark that computes the features of the rows in `rows_table`."""
        return export(self, dialect, rows_table, namespace, dbt)

    def drift_meter(self) -> DriftMeter:
        return DriftMeter(self.card.codes, self.summary.training)

    @property
    def written(self) -> list[Feature]:
        """The kept queries that a model or a user wrote."""
        return [feature for feature in self.kept.queries if feature.origin != "library"]

    @cached_property
    def card(self) -> ModelCard:
        return records.read(self.folder / records.MODEL / "model.json", ModelCard)

    @cached_property
    def summary(self) -> Summary:
        return records.read(self.folder / SUMMARY, Summary)

    @cached_property
    def model(self) -> Model:
        try:
            return Model.load(self.card, self.folder / records.MODEL)
        except InputError:
            raise
        except Exception as error:  # each library has errors of its own for a broken file
            raise records.damaged(self.folder / records.MODEL) from error

    @cached_property
    def training_labels(self) -> pd.DataFrame | None:
        if not any(LABELS in feature.sql for feature in self.kept.queries):
            return None
        try:
            return pd.read_parquet(self.folder / records.LABELS)
        except (OSError, ValueError) as error:
            raise records.damaged(self.folder / records.LABELS) from error

    def _scorer(self, source: Any, schema: SchemaFile, with_where: bool, progress: Progress | None) -> Scorer:
        needed = needed_columns(self.manifest, self.kept.queries, with_where)
        return Scorer(self, connect_needed(self.manifest, needed, source, schema, progress), needed)

    def __reduce__(self) -> tuple[Any, tuple[Path]]:
        """A copy or a pickle holds only the folder's path."""
        return load, (self.folder.absolute(),)


def load(folder: str | Path) -> Run:
    folder = Path(folder).expanduser()
    if not (folder / records.MANIFEST).exists():
        raise InputError(
            f"{folder} is not a run's folder: it has no {records.MANIFEST}. Give the --out of `relforge run`."
        )
    manifest = records.read(folder / records.MANIFEST, Manifest)
    if not (folder / records.RESULT).exists():
        raise InputError(f"The run in {folder} has not finished. Repeat its command with --resume.")
    result, kept = records.read(folder / records.RESULT, Result), records.read(folder / records.FEATURES, KeptFeatures)
    run = Run(folder, manifest, result, kept)
    for feature in run.written:
        try:
            syntax.parse(feature.sql, manifest.visibility.timed)
        except QueryRefused as refusal:
            raise InputError(
                f"{folder / records.FEATURES}: the feature {feature.name} may not run. {refusal} "
                "Restore the file from a copy."
            ) from None
    return run


def _joined(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(frames, ignore_index=True)
