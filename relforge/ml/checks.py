"""Signs in a model's scores that it should not be trusted. Each check gives a sentence, or None.

A sign has to be both beyond sampling noise and large enough to matter, or runs with few rows would raise the one
and runs with many the other.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from relforge.ml import metrics
from relforge.ml.learners.multiple import best_factor
from relforge.ml.target import Target
from relforge.ml.training import Design

BEYOND_NOISE = 3
"""In standard errors. Rows of one entity or one day move together, so the usual 2 would be passed too often."""
LIFT_SEEN, LEAST_LIFT = 2, 0.02
"""Lift shows from this many standard errors, and counts from this share of what chance scores or misses."""
PERFECT_CLASSES = 0.04
"""The share of chance's shortfall that is left at an AUROC of 0.98."""
PERFECT_VALUES, EXACT_VALUES = 0.1, 0.005
"""Shares of a constant's error: what is left at an R² of 0.99, and what not even a steady series allows."""
FAR_SCORE, FAR_FACTOR, FAR_ODDS = 0.1, 1.5, 2


@dataclass(frozen=True)
class Scored:
    """Held-out rows with a model's predictions."""

    target: Target
    labels: np.ndarray
    predictions: np.ndarray
    decisions: np.ndarray
    """The predictions as the metric sees them."""
    constant: np.ndarray
    """The raw prediction that knows nothing of the row."""

    @classmethod
    def of(cls, design: Design, labels: np.ndarray, predictions: np.ndarray, constant: np.ndarray) -> "Scored":
        return cls(design.evaluation.target, labels, predictions, design.blend.decisions(predictions), constant)

    @cached_property
    def score(self) -> float:
        return metrics.score(self.target.metric, self.labels, self.decisions)

    @cached_property
    def guesses(self) -> np.ndarray:
        """What chance predicts."""
        if self.target.metric in ("macro_f1", "average_precision"):  # these pay more for a random guess than a constant
            return np.random.default_rng(0).permutation(self.decisions)
        return self.target.predictions(np.broadcast_to(self.constant, (len(self.labels), *self.constant.shape)))

    @cached_property
    def chance(self) -> float:
        return metrics.score(self.target.metric, self.labels, self.guesses)

    @cached_property
    def lift(self) -> tuple[float, float]:
        """The gain over chance, and its standard error."""
        return metrics.gain_with_error(self.target.metric, self.labels, self.decisions, self.guesses)

    @property
    def shortfall(self) -> float:
        """How far the predictions are from perfect, where chance is 1."""
        if self.target.type == "regression":  # absolute errors, so that one huge row cannot decide
            ours, chance = (metrics.score("mae", self.labels, values) for values in (self.decisions, self.guesses))
        else:
            ours, chance = 1 - self.score, 1 - self.chance
        return ours / chance if chance > 0 else np.nan

    @property
    def said(self) -> str:
        return f"{metrics.NAMES[self.target.metric]} is {metrics.in_words(self.score)}"


def near_perfect(test: Scored, folds: Scored, past: Scored | None) -> str | None:
    """`past` has the test predictions of a rule that carries the entity's own past forward, if the run has one."""
    limit = PERFECT_CLASSES
    if test.target.type == "regression":
        is_steady = past is not None and past.shortfall < 2 * test.shortfall
        limit = EXACT_VALUES if is_steady else PERFECT_VALUES
    # A few test rows can all be right by luck, but a leak shows on the folds too.
    if not (test.shortfall <= limit and folds.shortfall <= 2.5 * limit):
        return None
    return (
        f"The score is near perfect: the test {test.said}, where chance gives {metrics.in_words(test.chance)}. "
        "Check that the strongest features are known before the outcome, and hide any column that is not."
    )


def far_from_validation(test: Scored, val: Scored) -> str | None:
    metric = test.target.metric
    low, high = sorted([test.score, val.score])
    matters = high > FAR_FACTOR * low if metric in metrics.ERRORS else high - low > FAR_SCORE
    if not matters:
        return None
    # A small part that happens to hold no hard row would understate its own noise.
    spread = max(metrics.spread(metric, part.labels, part.decisions) for part in (test, val))
    if not high - low > BEYOND_NOISE * spread * np.sqrt(1 / len(test.labels) + 1 / len(val.labels)):
        return None
    return (
        f"The test score is far from validation: the test {test.said}, against {metrics.in_words(val.score)}. "
        "Check what differs between those rows, such as a season, a change in recording, or data that ends early."
    )


def off_level(test: Scored, classes: list[Any]) -> str | None:
    seen = _off_value(test) if test.target.type == "regression" else _off_rate(test, classes)
    if not seen:
        return None
    return (
        f"The predictions are far from what was observed on the test rows: {seen}. Check whether the latest labels "
        "are complete and whether the level has changed, before using the predictions as more than a ranking."
    )


def no_lift(test: Scored, folds: Scored) -> str | None:
    gain, error = test.lift
    if np.isnan(gain):
        return None
    is_error = test.target.metric in metrics.ERRORS
    room = test.chance if is_error else min(test.chance, 1 - test.chance)
    if gain > LEAST_LIFT * room:
        # Few test rows prove nothing alone, and neither do errors that a few huge rows dominate.
        on_folds = folds.lift[0] > BEYOND_NOISE * folds.lift[1]
        if gain > LIFT_SEEN * error or on_folds or (is_error and gain > room / 2):
            return None
    return (
        f"There is no clear lift over chance: the test {test.said}, where guessing gives "
        f"{metrics.in_words(test.chance)}. Check that the label is what you meant, that there are enough rows, "
        "and that `relforge inspect` shows the tables that should tell as linked and usable."
    )


def _off_rate(test: Scored, classes: list[Any]) -> str | None:
    rows = len(test.labels)
    observed = np.bincount(test.labels, minlength=len(classes)) / rows
    if test.target.type == "binary":
        position, predicted = 1, test.predictions.mean()
    else:
        means = test.predictions.mean(axis=0)
        position = int(np.abs(means - observed).argmax())
        predicted = means[position]
    low, high = sorted([predicted, observed[position]])
    error = np.sqrt(max(low * (1 - low), high * (1 - high)) / rows)
    if high * (1 - low) < FAR_ODDS * low * (1 - high) or high - low <= BEYOND_NOISE * error:
        return None
    which = f" of {classes[position]}" if test.target.type == "multiclass" else ""
    return f"the mean probability{which} is {predicted:.1%}, and the observed rate is {observed[position]:.1%}"


def _off_value(test: Scored) -> str | None:
    labels, predictions = test.labels, test.predictions
    errors, size = labels - predictions, max(np.abs(labels).mean(), np.abs(predictions).mean())
    least = max(size * (1 - 1 / FAR_FACTOR), BEYOND_NOISE * errors.std() / np.sqrt(len(errors)))
    if abs(errors.mean()) <= least:
        return None
    if test.target.metric == "mae" and errors.mean() > 0 and not _below_median(labels, predictions):
        return None  # the best prediction is the median, and that of skewed amounts lies far below their mean
    return (
        f"their mean is {metrics.in_words(predictions.mean())}, "
        f"and the observed level is {metrics.in_words(labels.mean())}"
    )


def _below_median(labels: np.ndarray, predictions: np.ndarray) -> bool:
    """Whether raising all predictions by a large factor, or a large amount, clearly lowers the absolute error."""
    if (factor := best_factor("mae", predictions, labels)) > FAR_FACTOR:
        raised = predictions * factor
    elif (shift := np.median(labels - predictions)) > (FAR_FACTOR - 1) * np.abs(predictions).mean():
        raised = predictions + shift
    else:
        return False
    gain, error = metrics.gain_with_error("mae", labels, raised, predictions)
    return gain > max(LIFT_SEEN * error, LEAST_LIFT * metrics.score("mae", labels, predictions))
