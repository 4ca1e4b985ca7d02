"""Measure a set of columns over folds, and compare two such measurements row by row."""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from relforge.features.values import Column
from relforge.ml import metrics
from relforge.ml.encoding import Code, matrix
from relforge.ml.folds import Fold
from relforge.ml.learners import LEARNERS, Learner, Recipe
from relforge.ml.learners.light import LightGBM
from relforge.ml.target import Target

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
WORTHWHILE = 3e-4
"""The share of the loss that another step must remove."""


def threads_each(fits: int, rows: int) -> int:
    """Threads for each of several fits that run side by side. On few rows, threads only wait for each other."""
    return max(1, min(CORES // fits, rows // 20_000))


@dataclass(frozen=True)
class Evaluation:
    """Out-of-fold results. Lists have an entry for each fold."""

    target: Target
    labels: list[np.ndarray]
    raw: list[np.ndarray]
    importance: list[dict[str, float]]
    """Each column's share of the gain, from that fold's training rows alone."""
    steps: int = 0
    is_cut: bool = False
    """Whether a deadline ended the fit, so that more steps might have been better."""

    @cached_property
    def fold_scores(self) -> list[float]:
        return [self.target.score(labels, raw) for labels, raw in zip(self.labels, self.raw, strict=True)]

    @property
    def score(self) -> float:
        weighted = [
            (s, len(labels)) for s, labels in zip(self.fold_scores, self.labels, strict=True) if not np.isnan(s)
        ]
        return sum(s * n for s, n in weighted) / sum(n for _, n in weighted) if weighted else 0.5

    @cached_property
    def losses(self) -> np.ndarray:
        return self.target.losses(np.concatenate(self.labels), np.concatenate(self.raw))

    @cached_property
    def shares(self) -> dict[str, float]:
        """Importance over all folds, highest first."""
        totals: dict[str, float] = {}
        for fold in self.importance:
            for name, share in fold.items():
                totals[name] = totals.get(name, 0) + share / len(self.importance)
        return dict(sorted(totals.items(), key=lambda item: -item[1]))

    def best(self, count: int) -> list[list[str]]:
        """Each fold's own most important columns. Choosing across folds would let holdout labels into the choice."""
        return [
            sorted((name for name in fold if fold[name] > 0), key=lambda n: -fold[n])[:count]
            for fold in self.importance
        ]


@dataclass(frozen=True)
class Effect:
    before: float
    after: float
    gain: float
    error: float
    """The standard error of `gain`."""
    evidence: float
    """The improvement in standard errors: the mean of the metric's and the loss's."""


def compare(new: Evaluation, old: Evaluation) -> Effect:
    target = new.target
    pooled = [target.predictions(np.concatenate(evaluation.raw)) for evaluation in (new, old)]
    _, error = metrics.paired_gain(target.metric, np.concatenate(new.labels), *pooled)
    gain, saved = metrics.gain(target.metric, new.score, old.score), old.losses - new.losses
    in_errors = [gain / error if error > 0 else 0, saved.mean() / (saved.std() / np.sqrt(len(saved)) + 1e-12)]
    return Effect(old.score, new.score, gain, float(np.nan_to_num(error)), float(np.mean(in_errors)))


class Validator:
    """Fits learners on the folds of one set of rows. Codes are learnt from `training` rows."""

    def __init__(self, target: Target, labels: np.ndarray, training: np.ndarray) -> None:
        self.target, self.labels, self.training = target, labels, training
        self.columns: dict[str, Column] = {}
        self._codes: dict[str, Code] = {}

    def codes(self, names: list[str]) -> list[Code]:
        for name in set(names) - set(self._codes):
            self._codes[name] = Code.learn(name, self.columns[name], self.training)
        return [code for name in names if (code := self._codes[name]).kind == "number" or code.values]

    def evaluate(
        self, recipe: Recipe, folds: list[Fold], names: list[list[str]], deadline: float = np.inf
    ) -> Evaluation:
        """`names` has the columns of each fold. All folds stop at one step, where their pooled loss is least."""
        threads = threads_each(len(folds), len(folds[0].train))
        labels = [self.labels[fold.holdout] for fold in folds]
        learners = [LEARNERS[recipe.learner](recipe, self.target, self.codes(fold), threads) for fold in names]
        runs = [self._steps(learner, fold) for learner, fold in zip(learners, folds, strict=True)]
        latest, best, least, best_step, step = [np.zeros(0)] * len(folds), [], np.inf, 0, 0
        with ThreadPoolExecutor(min(CORES, len(folds))) as pool, threadpool_limits(threads, "blas"):
            while step - best_step < learners[0].patience and (not step or time.monotonic() < deadline):
                advanced = list(pool.map(lambda run: next(run, None), runs))
                if all(raw is None for raw in advanced):
                    break
                latest = [old if raw is None else raw for raw, old in zip(advanced, latest, strict=True)]
                step += 1
                loss = self.target.losses(np.concatenate(labels), np.concatenate(latest)).mean()
                if step == 1 or loss < least * (1 - WORTHWHILE) - 1e-4 * (self.target.type != "regression"):
                    best, least, best_step = latest, loss, step
        importance = [_importance(learner, best_step) for learner in learners]
        return Evaluation(
            self.target, labels, best, importance, best_step, step == best_step and time.monotonic() > deadline
        )

    def _steps(self, learner: Learner, fold: Fold) -> Iterator[np.ndarray]:
        labels = self.labels[fold.train]
        if learner.codes and labels.min() < labels.max():
            x, holdout = (matrix(learner.codes, self.columns, rows) for rows in (fold.train, fold.holdout))
            yield from (raw + fold.shift for raw in learner.steps(x, labels, holdout))
        else:
            constant = self.target.constant(labels)
            yield np.broadcast_to(constant, (len(fold.holdout), *constant.shape))


def _importance(learner: Learner, steps: int) -> dict[str, float]:
    if not (isinstance(learner, LightGBM) and hasattr(learner, "booster")):
        return {}
    # A few steps more than the best, so that a model that stops early still ranks more than a handful of columns.
    gains = learner.gains(steps + learner.patience)
    return dict(zip((code.name for code in learner.codes), (gains / (gains.sum() or 1)).tolist(), strict=True))
