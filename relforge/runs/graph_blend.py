"""`--rdl`: train a graph model after the features, and blend it in if held-out rows support that.

A fold within the training rows stops the training and sets the weight. The validation rows then score that blend,
and can only turn it down. Nothing here reads a test label.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from relforge.budget import Budget
from relforge.ml import metrics
from relforge.ml.folds import Fold
from relforge.ml.rdl import GraphModel
from relforge.ml.rdl.mixing import mix
from relforge.ml.rdl.settings import ModelName
from relforge.ml.training import Design
from relforge.runs.records import GraphVerdict
from relforge.settings import Settings
from relforge.tools.graph_model import fit_graph_model, weigh
from relforge.tools.workbench import Workbench

FEATURES_END = 0.6
"""The share of a time budget that the features get when a graph model follows."""
GRAPH_ENDS = 0.93
"""The share of a time budget by which the graph model has been trained and has scored the test rows."""
FIRST_FIT, SECOND_FIT = 0.45, 0.8
"""Each fit's share of the time that is left for it."""
LEAST_SECONDS = 1


@dataclass(frozen=True)
class GraphBlend:
    """All but the verdict is empty unless the graph model is blended in."""

    verdict: GraphVerdict
    model: GraphModel | None = None
    val: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """The blend's predictions for the validation rows, from models that were not trained on them."""
    test: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """The graph model's own predictions for the test rows."""


def feature_budget(budget: Budget, settings: Settings) -> Budget:
    return replace(budget, seconds=FEATURES_END * budget.seconds) if settings.rdl and budget.seconds else budget


def blend_graph(
    bench: Workbench,
    design: Design,
    name: ModelName,
    test_rows: pd.DataFrame,
    budget: Budget,
    progress: Callable[[str], None],
) -> GraphBlend:
    study, target, fold = bench.study, design.evaluation.target, bench.study.folds[0]
    val_rows, val_labels = study.rows.iloc[study.validation.holdout], study.labels[study.validation.holdout]
    verdict = GraphVerdict(model=name, features_val=design.fold_scores[-1])

    def declined(reason: str) -> GraphBlend:
        return GraphBlend(verdict.model_copy(update={"reason": reason}))

    def score(predictions: np.ndarray) -> float:
        return metrics.score(target.metric, val_labels, design.blend.decisions(predictions))

    def fit(fold: Fold, seconds: float) -> GraphModel:
        return fit_graph_model(bench, fold, name, seconds if math.isfinite(seconds) else None, progress)

    if (seconds := FIRST_FIT * budget.left_until(GRAPH_ENDS)) < LEAST_SECONDS:
        return declined("the time budget left no room to train it")
    model, began = fit(fold, seconds), time.monotonic()
    held = target.raw(model.predict(bench.timeline, study.rows.iloc[fold.holdout]))
    alone = model.predict(bench.timeline, val_rows)
    seconds_a_row = (time.monotonic() - began) / (len(held) + len(alone))
    verdict.val = score(alone)
    weight = weigh(target, study.labels[fold.holdout], _features_on(bench, design, fold), held).weight
    if not weight:
        return declined("it brought no clear gain on held-out training rows")
    blended = mix(target, target.predictions(design.evaluation.raw[-1]), alone, weight)
    if not metrics.gain(target.metric, score(blended), design.fold_scores[-1]) > 0:
        return declined("its gain on held-out training rows did not hold on the validation rows")
    if (spare := budget.left_until(GRAPH_ENDS) - seconds_a_row * len(test_rows)) < 0:
        return declined("the time budget left no room to score the test rows with it")

    # The first fit lacks the fold's held-out rows, which in a split by time are the most recent.
    if (seconds := SECOND_FIT * spare - seconds_a_row * len(val_rows)) > LEAST_SECONDS:
        second = fit(Fold(study.training, study.validation.holdout), seconds)
        again = second.predict(bench.timeline, val_rows)
        if target.losses(val_labels, target.raw(again)).mean() < target.losses(val_labels, target.raw(alone)).mean():
            model, alone = second, again
    verdict.weight, verdict.reason = weight, "it gained on held-out training rows, and again on the validation rows"
    verdict.centre = np.atleast_1d(target.raw(alone).mean(axis=0)).tolist()
    return GraphBlend(verdict, model, blended, model.predict(bench.timeline, test_rows))


def _features_on(bench: Workbench, design: Design, fold: Fold) -> np.ndarray:
    """The features' raw predictions for the first fold. The paper's design has only the validation fold."""
    if len(design.evaluation.raw) > 1:
        return design.evaluation.raw[0]
    return bench.validator.evaluate(bench.recipe, [fold], [design.names]).raw[0]
