"""How the test predictions compare with the labels, cut down to what a plot shows."""

from typing import Any

import numpy as np
from pydantic import BaseModel

GROUPS = 10
POINTS = 100
RESIDUALS = 400
CLASSES_CONFUSED = 8


class Curves(BaseModel):
    """Of the prediction, or in a multiclass task of one class against the rest."""

    roc: list[tuple[float, float]]
    """False and true positive rates. Empty for a regression, and where the rows have one class."""
    calibration: list[tuple[float, float]]
    """The mean prediction and mean label of groups with similar predictions."""
    top: list[tuple[float, float]]
    """A share of the rows, taken from the highest prediction down, and their mean label. The last share is 1."""

    @classmethod
    def of(cls, predicted: np.ndarray, observed: np.ndarray, is_class: bool) -> "Curves":
        # Rows with equal predictions stay together, so that their order cannot pass for skill.
        values, which, rows = np.unique(-predicted, return_inverse=True, return_counts=True)
        taken, found = np.cumsum(rows), np.cumsum(np.bincount(which, observed))

        def ends(parts: int) -> np.ndarray:
            return np.unique(np.searchsorted(taken, np.linspace(0, len(predicted), parts + 1)[1:]))

        def by_group(running: np.ndarray) -> np.ndarray:
            return np.diff(running[ends(int(np.clip(len(predicted) // 20, 3, GROUPS)))], prepend=0)

        roc, fine, coarse = [], ends(POINTS), ends(2 * GROUPS)
        if is_class and 0 < found[-1] < taken[-1]:
            wrong = taken - found
            roc = [(0, 0), *np.c_[wrong[fine] / wrong[-1], found[fine] / found[-1]].tolist()]
        means = np.c_[by_group(np.cumsum(-values * rows)), by_group(found)] / by_group(taken)[:, None]
        top = np.c_[taken / taken[-1], found / taken][coarse]
        return cls(roc=roc, calibration=means.tolist(), top=top.tolist())


class Confusion(BaseModel):
    classes: list[int]
    """The commonest. `counts` has a further row and column for all the others, if there are any."""
    counts: list[list[int]]
    """By true and then predicted class."""

    @classmethod
    def of(cls, chosen: np.ndarray, labels: np.ndarray, classes: int) -> "Confusion":
        order = np.argsort(-np.bincount(labels, minlength=classes), kind="stable")
        place, size = np.minimum(np.argsort(order), CLASSES_CONFUSED), min(classes, CLASSES_CONFUSED + 1)
        counts = np.bincount(place[labels] * size + place[chosen], minlength=size**2).reshape(size, size)
        return cls(classes=order[:CLASSES_CONFUSED].tolist(), counts=counts.tolist())

    def names(self, classes: list[Any]) -> list[str]:
        return [*(str(classes[position]) for position in self.classes), "(others)"][: len(self.counts)]


def residuals(predicted: np.ndarray, observed: np.ndarray) -> list[tuple[float, float]]:
    """For a sample of the rows: the prediction, and the label less the prediction."""
    sample = np.random.default_rng(0).permutation(len(predicted))[:RESIDUALS]
    return list(np.c_[predicted, observed - predicted][sample].tolist())
