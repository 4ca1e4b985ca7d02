"""Scores and their uncertainty. Predictions are P(1), values, or a matrix with a column for each class."""

from collections.abc import Iterator

import numpy as np

from relforge.tasks.task import Metric

ERRORS = ("mae", "rmse")
NAMES = {
    "auroc": "AUROC",
    "average_precision": "average precision",
    "accuracy": "accuracy",
    "macro_f1": "macro F1",
    "mae": "MAE",
    "rmse": "RMSE",
}
RESAMPLES = 200
SAMPLE_ROWS = 10_000


def score(metric: Metric, labels: np.ndarray, predictions: np.ndarray, weights: np.ndarray | None = None) -> float:
    """NaN where the metric is undefined, as AUROC is for one class. `weights` counts each row that many times."""
    weights = np.ones(len(labels)) if weights is None else weights
    if metric in ERRORS:
        power = 1 if metric == "mae" else 2
        return float(np.average(np.abs(labels - predictions) ** power, weights=weights) ** (1 / power))
    if metric in ("auroc", "average_precision"):
        return _ranking_score(metric, labels, predictions, weights)
    chosen = predictions.argmax(axis=1) if predictions.ndim == 2 else (predictions > 0.5).astype(int)
    if metric == "accuracy":
        return float(np.average(chosen == labels, weights=weights))
    size = int(max(labels.max(), chosen.max())) + 1
    right = np.bincount(labels, weights * (chosen == labels), size)
    mentioned = np.bincount(labels, weights, size) + np.bincount(chosen, weights, size)
    # A class that is neither present nor predicted has no F1; this is scikit-learn's convention too.
    return float(np.mean(2 * right[mentioned > 0] / mentioned[mentioned > 0]))


def in_words(value: float | None) -> str:
    """A score as a reader should see it."""
    if value is None:
        return "undefined"
    return f"{value:,.1f}" if abs(value) >= 100 else f"{value:.3g}" if 0 < abs(value) < 0.01 else f"{value:.3f}"


def gain(metric: Metric, new: float, old: float) -> float:
    """How much better `new` is than `old`: positive is an improvement under every metric."""
    return old - new if metric in ERRORS else new - old


def interval(metric: Metric, labels: np.ndarray, predictions: np.ndarray) -> tuple[float, float]:
    """A 95% bootstrap interval of the score."""
    order = np.argsort(predictions) if predictions.ndim == 1 else slice(None)  # sorted input sorts again quickly
    labels, predictions = labels[order], predictions[order]
    scores = [score(metric, labels, predictions, weights) for weights in _resamples(len(labels))]
    low, high = np.nanpercentile(scores, [2.5, 97.5])
    return float(low), float(high)


def paired_gain(metric: Metric, labels: np.ndarray, new: np.ndarray, old: np.ndarray) -> tuple[float, float]:
    """The gain of one set of predictions over another on the same rows, and its standard error."""

    def difference(weights: np.ndarray | None) -> float:
        return gain(metric, score(metric, labels, new, weights), score(metric, labels, old, weights))

    return difference(None), float(np.nanstd([difference(weights) for weights in _resamples(len(labels), 30)]))


def gain_with_error(metric: Metric, labels: np.ndarray, new: np.ndarray, old: np.ndarray) -> tuple[float, float]:
    """As `paired_gain`, but quick on many rows: the standard error comes from a sample, scaled to their number."""
    some = _sample(len(labels))
    _, error = paired_gain(metric, labels[some], new[some], old[some])
    difference = gain(metric, score(metric, labels, new), score(metric, labels, old))
    return difference, error * (len(some) / len(labels)) ** 0.5


def spread(metric: Metric, labels: np.ndarray, predictions: np.ndarray) -> float:
    """The score's standard error on any number of such rows, times the square root of that number."""
    some = _sample(len(labels))
    scores = [score(metric, labels[some], predictions[some], weights) for weights in _resamples(len(some), 30)]
    return float(np.nanstd(scores) * len(some) ** 0.5)


def _sample(rows: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(rows)[:SAMPLE_ROWS]


def _resamples(rows: int, count: int = RESAMPLES) -> Iterator[np.ndarray]:
    random = np.random.default_rng(0)
    for _ in range(count):
        yield np.bincount(random.integers(rows, size=rows), minlength=rows).astype(float)


def _ranking_score(metric: Metric, labels: np.ndarray, predictions: np.ndarray, weights: np.ndarray) -> float:
    order = np.argsort(predictions, kind="stable")
    ranked, labels, weights = predictions[order], labels[order], weights[order]
    ties = np.flatnonzero(np.r_[True, ranked[1:] != ranked[:-1]])
    positive, negative = np.add.reduceat(weights * labels, ties), np.add.reduceat(weights * (1 - labels), ties)
    if not positive.any() or not negative.any():
        return float("nan")
    if metric == "auroc":
        return float(positive @ (np.cumsum(negative) - negative / 2) / (positive.sum() * negative.sum()))
    found, flagged = np.cumsum(positive[::-1]), np.cumsum((positive + negative)[::-1])
    return float(positive[::-1] @ (found / np.maximum(flagged, 1e-12)) / positive.sum())
