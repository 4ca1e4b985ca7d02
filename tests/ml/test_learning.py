"""Learners, thinning and deadlines, on columns that need no database."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from relforge.ml import training
from relforge.ml.blend import Blend, fit_blend
from relforge.ml.encoding import matrix
from relforge.ml.folds import Fold, thin_common_class
from relforge.ml.learners import LEARNERS, Recipe
from relforge.ml.model import Model, ModelCard
from relforge.ml.target import Target
from relforge.ml.validation import Validator

BINARY, AMOUNT = Target(type="binary", metric="auroc", classes=2), Target(type="regression", metric="mae")


def validator_for(target, size, offset=0.0):
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, size)).astype(np.float32)
    if target is BINARY:
        labels = (rng.random(size) < 1 / (1 + np.exp(-(a + b + offset)))).astype(int)
    else:
        a = np.exp(1.5 * a)
        labels = (a * (1 + (b > 0)) * rng.uniform(0.8, 1.2, size)).astype(float)
    validator = Validator(target, labels, np.arange(size))
    validator.columns = {"a": a, "b": b, "noise": noise}
    return validator


def everything(validator):
    codes = validator.codes(list(validator.columns))
    return codes, matrix(codes, validator.columns, validator.training)


@pytest.mark.parametrize(
    ("target", "recipe"),
    [(BINARY, Recipe(learner=name)) for name in LEARNERS if name != "multiple"] + [(AMOUNT, Recipe(scaled=True))],
    ids=lambda value: str(value)[:20],
)
def test_contributions_add_up_to_the_prediction_and_survive_saving(target, recipe, tmp_path):
    validator = validator_for(target, 400)
    codes, x = everything(validator)
    learner, loaded = (LEARNERS[recipe.learner](recipe, target, codes, 1) for _ in range(2))
    list(zip(range(3), learner.steps(x, validator.labels, x[:0]), strict=False))
    learner.save(tmp_path / "model")
    loaded.load(tmp_path / "model")
    raw, parts = loaded.raw(x), loaded.contributions(x)[:, 0]
    assert raw == pytest.approx(learner.raw(x))
    assert np.std(raw - parts.sum(axis=1)) < 0.02 * np.std(raw)
    assert np.abs(parts).mean(axis=0).argmin() == 2


@pytest.mark.parametrize("offset", [-4, 4])
def test_probabilities_stay_calibrated_when_the_common_class_is_thinned(offset, monkeypatch):
    monkeypatch.setattr(training, "LEAST_THINNED", 1000)
    monkeypatch.setattr(training, "ROWS_A_RARE_ROW", 4)
    validator, rows = validator_for(BINARY, 30_000, offset), np.arange(30_000)
    train, shift = thin_common_class(rows[:20_000], validator.labels, 2000, np.random.default_rng(0))
    rare = min(validator.labels.mean(), 1 - validator.labels.mean())
    assert len(train) == 2000 and min(np.bincount(validator.labels[train])) > 5 * rare * 2000
    plan = training.single(validator, Fold(train, rows[20_000:], shift), ["a", "b", "noise"], Recipe())
    codes, x = everything(validator)
    final = training.refit(plan, codes, x, validator.labels).predict(x)
    for predictions in (BINARY.predictions(plan.evaluation.raw[0]), final):
        assert predictions.mean() == pytest.approx(validator.labels.mean(), abs=0.25 * rare)


def test_a_design_that_is_out_of_time_still_gives_a_useful_model():
    validator, rows = validator_for(BINARY, 2000), np.arange(2000)
    folds, quick = [Fold(rows[:1500], rows[1500:])], Recipe(variant="quick")
    pruned = validator.evaluate(quick, folds, [list(validator.columns)], deadline=0)
    plan = training.design(validator, folds, pruned, training.recipes_for(BINARY, validator.labels, 0), deadline=0)
    assert pruned.is_cut and plan.steps == {quick: training.USUAL_STEPS}
    assert plan.fold_scores[0] > 0.75


@pytest.mark.parametrize(("latest", "expected"), [(0.105, 0.1), (0.2, 0.199), (0.04, 0.041)])
def test_the_level_follows_the_latest_rows_beyond_chance(latest, expected):
    target = Target(type="binary", metric="auroc", classes=2)
    blend = Blend(weights={}, bias=[float(target.raw(np.array(0.1)))])
    model, x = Model(ModelCard(target=target, codes=[], recipes=[], blend=blend), []), np.zeros((1000, 0))
    shifted = training.at_latest_rate(model, x, (np.arange(1000) < 1000 * latest).astype(int))
    assert shifted.predict(x[:1]) == pytest.approx(expected, abs=0.001)


def test_a_blend_does_not_depend_on_the_number_of_threads():
    random = np.random.default_rng(0)
    for _ in range(4):
        labels, blends = random.integers(0, 2, 400), []
        members = {name: 2 * labels - 1 + random.normal(0, 2, 400) for name in "abcde"}
        for threads in (2, 1):
            with threadpool_limits(threads, "blas"):
                blends.append(fit_blend(BINARY, labels, members))
        assert blends[0] == blends[1]
