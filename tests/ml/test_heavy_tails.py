"""Amounts with one entity far above the rest, and amounts that cannot be negative."""

import numpy as np
import pytest

from relforge.ml import training
from relforge.ml.encoding import matrix
from relforge.ml.folds import Fold
from relforge.ml.model import Model, ModelCard
from relforge.ml.target import Target
from relforge.ml.validation import Validator

METERS, MONTHS, SMELTER = 400, 9, 90_000


def readings(seed, steady=True):
    """Monthly use of power, where meter 0 is a smelter. The feature is the month before."""
    rng = np.random.default_rng(seed)
    levels = np.r_[SMELTER if steady else 300, rng.gamma(2, 150, METERS - 1)]
    used = levels * rng.normal(1, 0.04, (MONTHS + 1, METERS))
    if not steady:
        used[np.arange(MONTHS + 1), np.arange(MONTHS + 1)] = SMELTER
    return used[:-1].ravel(), used[1:].ravel()


def fitted(metric, before, labels, in_folds):
    target, month = Target(type="regression", metric=metric), np.arange(len(labels)) // METERS
    validator = Validator(target, labels, np.flatnonzero(in_folds))
    validator.columns = {"before": before.astype(np.float32), "month": month.astype(np.float32)}
    folds = [Fold(np.flatnonzero(in_folds & (month < m)), np.flatnonzero(in_folds & (month == m))) for m in (7, 8)]
    pruned = validator.evaluate(training.quick_recipe(target, labels[in_folds], 0), folds, [["before", "month"]] * 2)
    plan = training.design(validator, folds, pruned, training.recipes_for(target, labels[in_folds], 0)[:4], np.inf)
    codes = validator.codes(["before", "month"])
    x = matrix(codes, validator.columns, np.arange(len(labels)))
    return training.refit(plan, codes, x, labels), x


@pytest.mark.parametrize(
    ("metric", "seed", "folds_hold_it"), [("rmse", 0, True), ("rmse", 1, False), ("mae", 2, False)]
)
def test_a_steady_giant_is_forecast_at_its_level_and_spares_the_rest(metric, seed, folds_hold_it, tmp_path):
    before, labels = readings(seed)
    is_giant = labels > SMELTER / 2
    model, x = fitted(metric, before, labels, ~is_giant | folds_hold_it)
    model.save(tmp_path)
    model = Model.load(ModelCard.model_validate_json((tmp_path / "model.json").read_text()), tmp_path)
    predictions = model.predict(x)
    assert predictions[is_giant].mean() == pytest.approx(SMELTER, rel=0.06)
    assert np.abs(predictions - labels)[~is_giant].mean() < 0.1 * labels[~is_giant].mean()
    assert (model.contributions(x[is_giant])[:, 0, 0] > SMELTER / 2).all()


def test_an_amount_that_came_once_is_not_carried_forward():
    before, labels = readings(3, steady=False)
    model, x = fitted("rmse", before, labels, np.ones(len(labels), bool))
    assert model.predict(x)[before == SMELTER].max() < SMELTER / 10


@pytest.mark.parametrize("lowest", [0, -200])
def test_predictions_stop_at_zero_only_where_the_labels_do(lowest):
    before, labels = readings(4)
    model, x = fitted("rmse", before, np.clip(labels - 300, lowest, 400), np.ones(len(labels), bool))
    assert (model.predict(x).min() < 0) == (lowest < 0)


def test_a_model_saved_without_a_floor_has_none():
    target = Target.model_validate_json('{"type": "regression", "metric": "rmse", "classes": 0}')
    assert target.predictions(np.array([-2.0])) == -2
