"""What the tree learners share: their size, and which of a bag's items they read."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse

from relforge.ml.encoding import spans
from relforge.ml.learners.base import Learner

MAX_STEPS = 50
TREE_ITEMS = 120


@dataclass(frozen=True)
class Size:
    """Regularisation that suits the number of rows and columns."""

    leaves: int
    leaf_rows: int
    l2: float
    column_share: float

    @classmethod
    def of(cls, rows: int, columns: int) -> "Size":
        scale = np.log10(max(rows, 1))
        return cls(
            leaves=round(np.interp(scale, [2, 3, 4, 5, 6], [5, 8, 12, 31, 96])),
            leaf_rows=round(np.interp(scale, [2, 3, 4, 5, 6], [3, 10, 40, 200, 300])),
            l2=float(np.interp(scale, [2, 3, 4, 5], [1, 3, 10, 60])),
            column_share=float(np.interp(columns, [5, 40, 200, 1000], [1, 0.4, 0.2, 0.1])),
        )


class Trees(Learner):
    """Reads every number and category, but only the most telling items of bags: thousands of rare ones make trees
    slow and no better. `state` is stored beside the library's own file."""

    @property
    def stride(self) -> int:
        """Boosting rounds in a step."""
        return self.care * (10 if self.recipe.variant != "paper" and self.target.type == "multiclass" else 20)

    @property
    def patience(self) -> int:
        return 2 if self.recipe.variant == "quick" else 3

    @property
    def _kinds(self) -> np.ndarray:
        """Of each of the matrix's columns."""
        return np.repeat([code.kind for code in self.codes], [code.width for code in self.codes])

    def _choose_columns(self, x: np.ndarray, y: np.ndarray) -> None:
        kinds = self._kinds
        items, read = np.flatnonzero(kinds == "bag"), np.ones(len(kinds), bool)
        if len(items) > TREE_ITEMS:
            read[items[np.argsort(-self._association(x[:, items], y), kind="stable")[TREE_ITEMS:]]] = False
        self.state: dict[str, list] = {"columns": np.flatnonzero(read).tolist()}
        self.categories = np.flatnonzero(kinds[read] == "category").tolist()

    def _association(self, amounts: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The share of each item's variance that lies between classes, or between quartiles of a value."""
        groups = np.searchsorted(np.quantile(y, [0.25, 0.5, 0.75]), y) if self.target.type == "regression" else y
        values, sizes = np.arcsinh(amounts), np.maximum(np.bincount(groups), 1)[:, None]
        values -= values.mean(axis=0)
        totals = sparse.csr_array((np.ones(len(y), np.float32), (groups, np.arange(len(y))))) @ values
        return np.asarray((totals**2 / sizes).sum(axis=0) / ((values**2).sum(axis=0) + 1e-9))

    def _read(self, x: np.ndarray) -> np.ndarray:
        return x if len(self.state["columns"]) == x.shape[1] else x[:, self.state["columns"]]

    def _spread(self, values: np.ndarray) -> np.ndarray:
        """Values for the columns that are read, along the last axis, as values for all the matrix's columns."""
        whole = np.zeros((*values.shape[:-1], spans(self.codes)[-1].stop))
        whole[..., self.state["columns"]] = values
        return whole

    def save(self, stem: Path) -> None:
        stem.with_suffix(".json").write_text(json.dumps(self.state))

    def load(self, stem: Path) -> None:
        self.state = json.loads(stem.with_suffix(".json").read_text())
