"""A value as a multiple of one column: last period's total carried forward, or a moving average."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from relforge.ml.learners.base import Learner
from relforge.tasks.task import Metric

PERIODS = (1, 3, 6, 12)
"""A total over this many periods, divided by their number, is a plain moving average."""


class Multiple(Learner):
    """Reads one column of numbers. Where that is missing, it predicts what such rows usually have."""

    state: dict[str, float]

    @property
    def patience(self) -> int:
        return len(PERIODS)

    def steps(self, x: np.ndarray, y: np.ndarray, holdout: np.ndarray) -> Iterator[np.ndarray]:
        """The fitted factor comes first. Plain averages follow, since early rows with a short past distort it."""
        values = x[:, 0].astype(float)
        missing = np.isnan(values)
        otherwise = float(self.target.constant(y[missing] if missing.any() else y))
        fitted = best_factor(self.target.metric, values[~missing], y[~missing])
        for factor in (fitted, *(1 / periods for periods in PERIODS)):
            self.state = {"factor": factor, "otherwise": otherwise, "usual": float(self.target.constant(y))}
            yield self.raw(holdout)

    def raw(self, x: np.ndarray) -> np.ndarray:
        values = x[:, 0].astype(float)
        return np.where(np.isnan(values), self.state["otherwise"], self.state["factor"] * values)

    def contributions(self, x: np.ndarray) -> np.ndarray:
        return (self.raw(x) - self.state["usual"])[:, None, None]

    def save(self, stem: Path) -> None:
        stem.with_suffix(".json").write_text(json.dumps(self.state))

    def load(self, stem: Path) -> None:
        self.state = json.loads(stem.with_suffix(".json").read_text())


def best_factor(metric: Metric, values: np.ndarray, labels: np.ndarray) -> float:
    """The number by which to multiply `values` so that their error from `labels` is least."""
    values, labels = values[values != 0], labels[values != 0]
    if not len(values):
        return 1.0
    if metric == "mae":
        return float(np.quantile(labels / values, 0.5, weights=np.abs(values), method="inverted_cdf"))
    return float(values @ labels / (values @ values))
