"""A run's features as a step of a scikit-learn pipeline."""

from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from relforge.ml.encoding import spans
from relforge.runs.run import Run, load


class FeatureTransformer(TransformerMixin, BaseEstimator):
    """Turns a DataFrame of entity keys and cutoffs into numbers. Missing values are NaN; categories are one-hot.

    `run` is a Run or its folder, and `source` anything that `connect` takes. Fitting learns nothing.
    `skip_checks` is as in `Run.features`.
    """

    def __init__(self, run: Run | str | Path, source: Any, skip_checks: bool = False) -> None:
        self.run = run
        self.source = source
        self.skip_checks = skip_checks

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        self.run_ = self.run if isinstance(self.run, Run) else load(self.run)
        return self

    def transform(self, X: pd.DataFrame) -> np.ndarray:
        check_is_fitted(self)
        if not isinstance(X, pd.DataFrame):
            raise TypeError("Pass a DataFrame with the entity's key columns and, for a task with time, `cutoff`.")
        batches = self.run_.batches(self.source, X, features_only=True, skip_checks=self.skip_checks)
        return np.concatenate([self._numbers(batch.matrix) for batch in batches])

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        names = []
        for code in self.run_.card.codes:
            names += [code.name] if code.kind == "number" else [f"{code.name}={value}" for value in code.values]
        return np.array(names, object)

    def _numbers(self, x: np.ndarray) -> np.ndarray:
        codes = self.run_.card.codes
        parts = [
            x[:, span] == np.arange(len(code.values)) if code.kind == "category" else x[:, span]
            for code, span in zip(codes, spans(codes), strict=True)
        ]
        return np.hstack([x[:, :0], *parts], dtype=np.float32)
