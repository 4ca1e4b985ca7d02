"""Each row's strongest reasons, in words, from the model's SHAP values."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from relforge.features.values import Bag, Column
from relforge.ml.encoding import Code

if TYPE_CHECKING:
    from relforge.runs.scorer import Batch

REASONS = 3
ITEMS_SHOWN = 3
CELLS_AT_ONCE = 4_000_000
GRAPH = "the graph model's reading of the linked rows"


def reasons(batch: "Batch") -> dict[str, pd.api.extensions.ExtensionArray]:
    """The columns `reason_1`, `reason_2`, ...; empty where fewer features moved a row's prediction."""
    codes, is_multiclass = batch.run.card.codes, batch.run.card.target.type == "multiclass"
    meanings = {column.name: column.meaning for column in batch.run.kept.columns}
    up, down = ("speaks for this class", "speaks against it") if is_multiclass else ("raises it", "lowers it")
    said: list[list[str | None]] = [[None] * len(batch.rows) for _ in range(REASONS)]
    size = max(1, CELLS_AT_ONCE // (1 + batch.matrix.shape[1] * max(1, batch.run.card.target.classes)))
    for start in range(0, len(batch.rows), size):
        rows = slice(start, start + size)
        pushes = np.c_[_pushes(batch, rows), _graph_push(batch, rows)]
        for (row, rank), index in np.ndenumerate(np.argsort(-np.abs(pushes), axis=1, kind="stable")[:, :REASONS]):
            if push := pushes[row, index]:
                cause = GRAPH
                if index < len(codes):
                    code = codes[index]
                    cause = f"{meanings[code.name]}: {_value(code, batch.columns[code.name], start + row)}"
                said[rank][start + row] = f"{cause} ({up if push > 0 else down}, {push:+.3g})"
    return {f"reason_{rank}": pd.array(texts, "string") for rank, texts in enumerate(said, 1)}


def strongest(batch: "Batch", row: int, count: int) -> list[tuple[str, str, float]]:
    """For one row: the names and values of the features that moved its prediction most, and by how much."""
    codes, pushes = batch.run.card.codes, _pushes(batch, slice(row, row + 1))[0]
    order = [index for index in np.argsort(-np.abs(pushes), kind="stable")[:count] if pushes[index]]
    return [(codes[i].name, _value(codes[i], batch.columns[codes[i].name], row), float(pushes[i])) for i in order]


def in_words(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _pushes(batch: "Batch", rows: slice) -> np.ndarray:
    """Rows x features."""
    return _towards_prediction(
        batch, rows, (1 - batch.run.graph_weight) * batch.run.model.contributions(batch.matrix[rows])
    )


def _graph_push(batch: "Batch", rows: slice) -> np.ndarray:
    """A graph model counts as one more feature: how far its prediction is from its usual one."""
    if batch.graph is None or not (verdict := batch.run.result.graph):
        return np.zeros(len(batch.scores[rows]))
    raw = batch.run.card.target.raw(batch.graph[rows])
    return _towards_prediction(batch, rows, verdict.weight * (raw - verdict.centre).reshape(len(raw), -1, 1))


def _towards_prediction(batch: "Batch", rows: slice, parts: np.ndarray) -> np.ndarray:
    """From rows x classes (or 1) x causes. For classes, the push towards the predicted one, against the average."""
    if parts.shape[1] == 1:
        return parts[:, 0]
    chosen = batch.run.card.blend.decisions(batch.scores[rows]).argmax(axis=1)
    return np.asarray(parts[np.arange(len(parts)), chosen] - parts.mean(axis=1))


def _value(code: Code, column: Column, row: int) -> str:
    if isinstance(column, Bag):
        cells = slice(*column.amounts.indptr[row : row + 2])
        items = column.items[column.amounts.indices[cells][np.argsort(-column.amounts.data[cells], kind="stable")]]
        more = f" and {len(items) - ITEMS_SHOWN} more" * (len(items) > ITEMS_SHOWN)
        return ", ".join(items[:ITEMS_SHOWN]) + more or "none"
    if pd.isna(value := column[row]):
        return "missing"
    return str(value) if code.kind == "category" else in_words(value if abs(value) >= code.noise else 0)
