"""Rows whose amount is far above all others and follows one column, such as a best seller's sales.

They are too few for a tree's leaf, and the folds of a large task may hold none. So they get a multiple of that
column, and are kept out of the learners' fit, where they would raise the predictions of their neighbours.
"""

import numpy as np
from pydantic import BaseModel

from relforge.ml.encoding import Code, spans
from relforge.ml.learners.multiple import best_factor
from relforge.ml.validation import Evaluation

FAR_ABOVE = 5
"""Times the 99th percentile of the labels."""
LEAST_ROWS = 3
MOST_ERROR = 0.25
"""As a share of their total. Amounts that came once, and that no column foretold, miss this."""


class Outliers(BaseModel):
    column: int
    """Its position in the encoded matrix."""
    factor: float
    limit: float

    def values(self, x: np.ndarray) -> np.ndarray:
        return self.factor * np.nan_to_num(x[:, self.column].astype(float))

    def among(self, x: np.ndarray) -> np.ndarray:
        return self.values(x) > self.limit


def find_outliers(codes: list[Code], x: np.ndarray, labels: np.ndarray, folds: Evaluation) -> Outliers | None:
    """None unless a multiple fits such rows well, and better than the model did on the folds."""
    limit = FAR_ABOVE * float(np.quantile(labels, 0.99))
    is_large = labels > limit
    if limit <= 0 or is_large.sum() < LEAST_ROWS:
        return None
    best, least = None, min(MOST_ERROR, _error_on_folds(folds, limit))
    for code, span in zip(codes, spans(codes), strict=True):
        if code.kind != "number":
            continue
        factor = best_factor("mae", np.nan_to_num(x[is_large, span.start].astype(float)), labels[is_large])
        option = Outliers(column=span.start, factor=factor, limit=limit)
        rows = is_large | option.among(x)
        error = np.abs(labels[rows] - option.values(x)[rows]).sum() / labels[is_large].sum()
        if error < least and option.among(x[is_large]).sum() >= LEAST_ROWS:
            best, least = option, error
    return best


def _error_on_folds(folds: Evaluation, limit: float) -> float:
    labels, predictions = np.concatenate(folds.labels), np.concatenate(folds.raw)
    is_large = labels > limit
    return float(np.abs(labels - predictions)[is_large].sum() / labels[is_large].sum()) if is_large.any() else np.inf
