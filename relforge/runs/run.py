"""A finished run, which computes its features and scores new rows. It needs no model provider, key or search."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from relforge.database.database import Database, Remote
from relforge.database.sources.loader import Progress
from relforge.database.visibility import time_sources
from relforge.errors import InputError, QueryRefused
from relforge.features.feature import Feature
from relforge.features.guard import syntax
from relforge.features.rewrite import reads_labels
from relforge.ml.model import Model, ModelCard
from relforge.ml.rdl import GraphModel
from relforge.runs import records
from relforge.runs.checks.spellings import Categories, reading_as_text
from relforge.runs.checks.usual import USUAL, Usual
from relforge.runs.checksums import verify
from relforge.runs.drift import DriftMeter, Reference
from relforge.runs.export import Export, export
from relforge.runs.export_scoring import batches_in_database
from relforge.runs.growing import growing_columns
from relforge.runs.needs import Columns, SchemaFile, connect_needed, needed_columns
from relforge.runs.records import KeptFeatures, Manifest, Result
from relforge.runs.scorer import Batch, Rows, Scorer
from relforge.runs.summary import SUMMARY, Summary

if TYPE_CHECKING:
    from relforge.runs.distributed import Scored

At = str | datetime | None


@dataclass(eq=False)
class Run:
    """Its methods take `rows` (key columns and `cutoff`), or score everyone eligible `at` a time or "now".

    `source` is anything that `connect` takes. The latest Database stays open, so that scoring it again is quick.
    A stale feed, keys that no longer match, lost times and nobody to score are an InputError, unless `skip_checks`.
    """

    folder: Path
    manifest: Manifest = field(repr=False)
    result: Result = field(repr=False)
    kept: KeptFeatures = field(repr=False)

    def __post_init__(self) -> None:
        self._open: dict[tuple[bool, bool], tuple[Database, SchemaFile, Scorer]] = {}

    def features(
        self,
        source: Any,
        rows: Rows | None = None,
        *,
        at: At = None,
        schema: SchemaFile = None,
        in_database: bool = False,
        skip_checks: bool = False,
    ) -> pd.DataFrame:
        """The rows with the kept features. A bag has a column for each item that the model knows."""
        options: dict[str, Any] = {"at": at, "schema": schema, "features_only": True, "skip_checks": skip_checks}
        if isinstance(source, Remote):
            return _joined(self.distributed(source, rows, **options).frames())
        batches = self.batches(source, rows, in_database=in_database, **options)
        return _joined(batch.features() for batch in batches)

    def predict(
        self,
        source: Any,
        rows: Rows | None = None,
        *,
        at: At = None,
        schema: SchemaFile = None,
        explain: bool = False,
        in_database: bool = False,
        skip_checks: bool = False,
    ) -> pd.DataFrame:
        """The rows with a `prediction`: the probability of 1, the value, or the class. `explain` adds the reasons."""
        options: dict[str, Any] = {"at": at, "schema": schema, "skip_checks": skip_checks}
        if isinstance(source, Remote):
            return _joined(self.distributed(source, rows, explain=explain, **options).frames())
        batches = self.batches(source, rows, in_database=in_database, **options)
        return _joined(batch.predictions(explain) for batch in batches)

    def distributed(
        self,
        source: Remote,
        rows: Rows | None = None,
        *,
        at: At = None,
        schema: SchemaFile = None,
        explain: bool = False,
        features_only: bool = False,
        skip_checks: bool = False,
    ) -> "Scored":
        """Predictions or features, computed by the executors of a `Spark` source and left with them."""
        from relforge.runs.distributed import score

        _check_asked(rows, at)
        if not isinstance(source, Remote):
            raise InputError("Distributed scoring needs a source on Spark. Pass relforge.Spark(source).")
        if self.graph_weight and not features_only:
            raise InputError("This run blends in a graph model, which Spark cannot run. Score it on DuckDB.")
        with closing(self._scorer(source, schema, None, at is not None, False)) as scorer:
            return score(scorer, rows, at, features_only, explain, skip_checks)

    def drift(self, source: Any, rows: Rows | None = None, *, at: At = None, schema: SchemaFile = None) -> pd.DataFrame:
        """The source's tables and columns that have changed, and how far each feature is from training."""
        meter = self.drift_meter()
        for batch in self.batches(source, rows, at=at, schema=schema, features_only=True, skip_checks=True):
            meter.add_batch(batch)
        return meter.table()

    def batches(
        self,
        source: Any,
        rows: Rows | None = None,
        *,
        at: At = None,
        schema: SchemaFile = None,
        progress: Progress | None = None,
        features_only: bool = False,
        in_database: bool = False,
        skip_checks: bool = False,
    ) -> Iterator[Batch]:
        """The same work in parts of bounded memory. Each offers `features()` and `predictions()`.

        With `features_only`, a graph model is not run, and its tables are not read.
        With `in_database`, a PostgreSQL, MySQL or DuckDB source computes the features itself.
        """
        _check_asked(rows, at)
        parts = at is not None, bool(self.graph_weight) and not features_only
        if in_database:
            yield from batches_in_database(self, source, rows, at, with_graph=parts[1], skip_checks=skip_checks)
            return
        if not isinstance(source, Database):
            with closing(self._scorer(source, schema, progress, *parts)) as scorer:
                yield from scorer.batches(scorer.rows(rows, at, skip_checks))
            return
        opened = self._open.get(parts)
        if not opened or opened[:2] != (source, schema):
            opened = self._open[parts] = source, schema, self._scorer(source, schema, progress, *parts)
        yield from opened[2].batches(opened[2].rows(rows, at, skip_checks))

    def sql(self) -> str:
        """The kept features as readable SQL."""
        return (self.folder / "features.sql").read_text(encoding="utf-8")

    def export(
        self, dialect: str, *, rows_table: str = "task_rows", namespace: str | None = None, dbt: bool = False
    ) -> Export:
        """SQL for duckdb, postgres, mysql or spark that computes the features of the rows in `rows_table`."""
        return export(self, dialect, rows_table, namespace, dbt)

    def drift_meter(self) -> DriftMeter:
        if self.usual:
            return DriftMeter(self.card.codes, self.usual.features, self._growing)
        references = {name: Reference(bins=bins) for name, bins in self.summary.training.items()}
        return DriftMeter(self.card.codes, references, self._growing)

    def connect(
        self, source: Any, needed: Columns, schema: SchemaFile = None, progress: Progress | None = None
    ) -> Database:
        """The `needed` part of a source, in the types of training."""
        manifest = self.manifest.model_copy(update={"types": reading_as_text(self.manifest.types, self.categories)})
        return connect_needed(manifest, needed, source, schema, progress)

    @cached_property
    def usual(self) -> Usual | None:
        """What the data was like in training. A run of format 1 has no such record."""
        path = self.folder / USUAL
        if not path.exists() and self.result.format_version == 1:
            return None
        return records.read(path, Usual)

    @property
    def categories(self) -> Categories:
        return self.usual.categories if self.usual else {}

    @cached_property
    def _growing(self) -> set[str]:
        if not self.manifest.visibility.timed:
            return set()
        schema = self.manifest.database
        timed = {name.lower() for name, table in schema.tables.items() if table.time or time_sources(schema, name)}
        return {name for feature in self.kept.queries for name in growing_columns(feature, timed)}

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
        verify(self.folder, f"{records.MODEL}/")
        try:
            return Model.load(self.card, self.folder / records.MODEL)
        except InputError:
            raise
        except Exception as error:  # each library has errors of its own for a broken file
            raise records.damaged(self.folder / records.MODEL) from error

    @cached_property
    def training_labels(self) -> pd.DataFrame | None:
        if not any(map(reads_labels, self.kept.queries)):
            return None
        try:
            return pd.read_parquet(self.folder / records.LABELS)
        except (OSError, ValueError) as error:
            raise records.damaged(self.folder / records.LABELS) from error

    @property
    def graph_weight(self) -> float:
        return self.result.graph.weight if self.result.graph else 0

    @cached_property
    def graph(self) -> GraphModel | None:
        """The graph model, if one is blended in. Only then does scoring need PyTorch."""
        if not self.graph_weight:
            return None
        verify(self.folder, f"{records.MODEL}/")
        return GraphModel.load(self.folder / records.MODEL)

    def _scorer(
        self, source: Any, schema: SchemaFile, progress: Progress | None, with_where: bool, with_graph: bool
    ) -> Scorer:
        graph = self.graph if with_graph else None
        needed = needed_columns(self.manifest, self.kept.queries, with_where, graph.plan if graph else None)
        return Scorer(self, self.connect(source, needed, schema, progress), needed, graph)

    def _repr_html_(self) -> str:
        from relforge.runs.report import notebook_card

        return notebook_card(self)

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


def _check_asked(rows: Rows | None, at: At) -> None:
    if (rows is None) == (at is None):
        raise InputError("Give either the rows to score or a time to score everyone at, such as 'now'.")


def _joined(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(frames, ignore_index=True)
