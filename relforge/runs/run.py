"""A finished run, which computes its features and scores new rows. It needs no model provider, key or search."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from relforge.database.connect import connect
from relforge.database.engine import Engine
from relforge.database.visibility import Timeline
from relforge.errors import InputError
from relforge.features.compute import Computer, require
from relforge.features.values import Bag, Column
from relforge.ml.encoding import matrix
from relforge.ml.model import Model, ModelCard
from relforge.runs import records
from relforge.runs.records import KeptFeatures, Manifest, Result
from relforge.tasks.rows import eligible_rows, read_rows

Rows = pd.DataFrame | str | Path


@dataclass
class Run:
    folder: Path
    manifest: Manifest
    result: Result
    kept: KeptFeatures

    def features(self, source: Any, rows: Rows | None = None, *, at: str | datetime | None = None) -> pd.DataFrame:
        """The kept features for `rows` (key columns and `cutoff`), or for everyone eligible `at` a time or "now".

        A bag has a column for each item that the model knows.
        """
        with self._opened(source, rows, at) as (timeline, chosen):
            columns, table = self._compute(timeline, chosen), {}
        for code in self.card.codes:
            if isinstance(column := columns[code.name], Bag):
                amounts = column.select(code.values).T.toarray()
                table |= {f"{code.name}[{item}]": row for item, row in zip(code.values, amounts, strict=True)}
            else:
                table[code.name] = column.astype("str") if isinstance(column, pd.Categorical) else column
        return pd.concat([chosen, pd.DataFrame(table, index=chosen.index)], axis=1)

    def predict(self, source: Any, rows: Rows | None = None, *, at: str | datetime | None = None) -> pd.DataFrame:
        """The rows with a `prediction`: the probability of 1, the value, or the class."""
        with self._opened(source, rows, at) as (timeline, chosen):
            x = matrix(self.card.codes, self._compute(timeline, chosen), np.arange(len(chosen)))
        return chosen.assign(prediction=prediction_column(self.card, self.model.predict(x), self.manifest.classes))

    def sql(self) -> str:
        """The kept features as readable SQL."""
        return (self.folder / "features.sql").read_text(encoding="utf-8")

    @cached_property
    def card(self) -> ModelCard:
        return records.read(self.folder / records.MODEL / "model.json", ModelCard)

    @cached_property
    def model(self) -> Model:
        try:
            return Model.load(self.card, self.folder / records.MODEL)
        except InputError:
            raise
        except Exception as error:  # each library has errors of its own for a broken file
            raise records.damaged(self.folder / records.MODEL) from error

    @contextmanager
    def _opened(
        self, source: Any, rows: Rows | None, at: str | datetime | None
    ) -> Iterator[tuple[Timeline, pd.DataFrame]]:
        if (rows is None) == (at is None):
            raise InputError("Give either the rows to score or a time to score everyone at, such as 'now'.")
        manifest = self.manifest
        with closing(Engine(connect(source, manifest.database, types=manifest.types))) as engine:
            timeline = Timeline(engine, manifest.visibility)
            chosen = (
                eligible_rows(timeline, manifest.task, at)
                if at is not None
                else read_rows(timeline, manifest.task, rows)
            )
            yield timeline, chosen

    def _compute(self, timeline: Timeline, rows: pd.DataFrame) -> dict[str, Column]:
        path = self.folder / records.LABELS
        with Computer(timeline, rows, pd.read_parquet(path) if path.exists() else None) as computer:
            return require(self.kept.queries, computer.compute(self.kept.queries))


def load(folder: str | Path) -> Run:
    folder = Path(folder).expanduser()
    if not (folder / records.MANIFEST).exists():
        raise InputError(
            f"{folder} is not a run's folder: it has no {records.MANIFEST}. Give the --out of `relforge run`."
        )
    manifest = records.read(folder / records.MANIFEST, Manifest)
    if not (folder / records.RESULT).exists():
        raise InputError(f"The run in {folder} has not finished. Repeat its command with --resume.")
    return Run(
        folder,
        manifest,
        records.read(folder / records.RESULT, Result),
        records.read(folder / records.FEATURES, KeptFeatures),
    )


def prediction_column(card: ModelCard, predictions: np.ndarray, classes: list[Any]) -> np.ndarray:
    if card.target.type != "multiclass":
        return predictions
    return np.asarray(classes)[card.blend.decisions(predictions).argmax(axis=1)]
