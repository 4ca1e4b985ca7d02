"""Divide training rows into folds that imitate the task's own split."""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np

FORWARD_FOLDS = 2
FORWARD_SHARE = 0.18
LEAST_ROWS = 30


@dataclass(frozen=True)
class Fold:
    train: np.ndarray
    holdout: np.ndarray
    shift: float = 0
    """What to add to log-odds that were learnt from `train`, where it has too few of one class."""


def thin(rows: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
    return np.sort(random.permutation(rows)[:size])


def thin_common_class(
    rows: np.ndarray, labels: np.ndarray, size: int, random: np.random.Generator
) -> tuple[np.ndarray, float]:
    """At most `size` rows of a binary task, and their `Fold.shift`. The rare class tells most, so it is spared."""
    classes = [rows[labels[rows] == value] for value in (0, 1)]
    rare, common = sorted(classes, key=len)
    spared = min(len(rare), max(size // 3, size * len(rare) // len(rows)))
    if len(rows) <= size or not spared:
        return thin(rows, size, random), 0
    shift = float(np.log((size - spared) / len(common) * len(rare) / spared))
    kept = np.sort(np.r_[thin(rare, spared, random), thin(common, size - spared, random)])
    return kept, shift if rare is classes[1] else -shift


def forward_folds(rows: np.ndarray, cutoffs: np.ndarray, horizon: timedelta | None) -> list[Fold]:
    """Each holds out a late stretch of time, and trains on the labels that were known when it began."""
    times, remaining = cutoffs[rows], np.sort(cutoffs[rows])
    folds: list[Fold] = []
    while len(folds) < FORWARD_FOLDS and len(remaining):
        start = remaining[-max(1, min(len(remaining), int(FORWARD_SHARE * len(rows))))]
        train = rows[(times < start) & (times + np.timedelta64(horizon or timedelta(0)) <= start)]
        holdout = rows[(times >= start) & (times <= remaining[-1])]
        if len(train) < max(LEAST_ROWS, len(holdout) // 2):
            break
        folds.append(Fold(train, holdout))
        remaining = remaining[remaining < start]
    return folds


def random_folds(rows: np.ndarray, entities: np.ndarray, labels: np.ndarray, seed: int) -> list[Fold]:
    """Stratified by label, with all of an entity's rows in one fold."""
    _, first, entity = np.unique(entities[rows], return_index=True, return_inverse=True)
    count = min(len(first), 4 if len(rows) < 10_000 else 5)
    order = np.lexsort((np.random.default_rng(seed).random(len(first)), labels[rows][first]))
    fold = (np.argsort(order) % count)[entity]
    return [Fold(rows[fold != k], rows[fold == k]) for k in range(count if len(rows) < 10_000 else 2)]
