"""The checks on scores, and the choice between a rule and a model, on made-up predictions."""

import numpy as np
import pytest
from scipy.special import expit

from relforge.ml import checks
from relforge.ml.blend import Blend
from relforge.ml.checks import Scored
from relforge.ml.target import Target
from relforge.ml.training import Design
from relforge.ml.validation import Evaluation
from relforge.runs.simple_rule import rule_wins

BINARY = Target(type="binary", metric="auroc", classes=2)


def scored(target, labels, predictions):
    return Scored(target, labels, predictions, predictions, target.constant(labels))


def binary(rows, signal, seed=0, offset=0.0):
    """Predictions that are calibrated but for `offset`."""
    rng = np.random.default_rng(seed)
    odds = max(signal, 1e-3) * rng.normal(size=rows) - 1
    return scored(BINARY, (rng.random(rows) < expit(odds)).astype(int), expit(odds + offset))


def amounts(metric, rows=3000, noise=0.3, growth=1.0, seed=0):
    """The predictions are the best for the metric, until the labels grow."""
    rng = np.random.default_rng(seed)
    level = rng.lognormal(2, 1, rows)
    best = level if metric == "mae" else level * np.exp(noise**2 / 2)
    return scored(Target(type="regression", metric=metric), growth * level * rng.lognormal(0, noise, rows), best)


def alarms(test, val, past=None):
    found = {
        "perfect": checks.near_perfect(test, val, past),
        "far": checks.far_from_validation(test, val),
        "level": checks.off_level(test, [0, 1]),
        "lift": checks.no_lift(test, val),
    }
    return {name for name, said in found.items() if said}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("rows", [40, 400, 4000])
def test_healthy_predictions_raise_nothing(rows, seed):
    assert not alarms(binary(rows, 1.5, seed), binary(max(rows, 300), 1.5, seed + 10))
    for metric in ("mae", "rmse"):
        assert not alarms(amounts(metric, 5 * rows, seed=seed), amounts(metric, 5 * rows, seed=seed + 10))


def test_each_fault_of_a_classifier_raises_its_own_alarm():
    usual = binary(2000, 1.5, 1)
    assert alarms(binary(2000, 30), binary(2000, 30, 1)) == {"perfect"}
    assert alarms(binary(2000, 0.5), usual) == {"far"}
    assert alarms(binary(2000, 1.5, offset=1.5), usual) == {"level"}
    assert alarms(binary(2000, 0), binary(2000, 0, 1)) == {"lift"}


def test_a_certain_but_small_difference_raises_nothing():
    assert not alarms(binary(40_000, 1.3, offset=0.3), binary(40_000, 1.5, 1))


def test_guessing_at_random_is_no_lift_in_macro_f1():
    rng = np.random.default_rng(0)
    target = Target(type="multiclass", metric="macro_f1", classes=3)
    guesses = scored(target, rng.integers(0, 3, 900), rng.dirichlet([1, 1, 1], 900))
    assert "no clear lift" in checks.no_lift(guesses, guesses)


@pytest.mark.parametrize("metric", ["mae", "rmse"])
@pytest.mark.parametrize("growth", [0.4, 2.5])
def test_a_change_of_level_is_seen(metric, growth):
    assert "level" in alarms(amounts(metric, growth=growth), amounts(metric, seed=1))


def test_a_median_far_below_the_mean_is_no_fault_under_mae():
    assert not checks.off_level(amounts("mae", noise=1.5), [])


def test_a_steady_series_is_no_leak_but_a_copy_of_the_label_is():
    steady, copy = amounts("rmse", noise=0.03), amounts("rmse", noise=0.0001)
    assert not alarms(steady, steady, past=steady)
    assert alarms(steady, steady, past=amounts("rmse")) == alarms(copy, copy, past=copy) == {"perfect"}


def designed(sizes, noises):
    """A model whose error on each fold is that fold's noise. The last fold is the validation split."""
    target, labels = Target(type="regression", metric="mae"), [np.zeros(size) for size in sizes]
    rng = np.random.default_rng(int(1000 * sum(noises)))
    draws = [rng.exponential(size=size) for size in sizes]
    raw = [noise * draw / draw.mean() for noise, draw in zip(noises, draws, strict=True)]
    return Design([], {}, 1, Blend(weights={}), Evaluation(target, labels, raw, []), {})


@pytest.mark.parametrize(
    ("val_rows", "model_errors", "wins"),
    [(20, (1, 1.1), True), (20, (0.7, 1.1), False), (500, (0.5, 1.4), True), (500, (1.2, 0.99), False)],
    ids=["no support", "noise on a small set", "a clear loss", "the model leads"],
)
def test_the_rule_wins_on_validation_unless_that_is_noise(val_rows, model_errors, wins):
    sizes = (1500, val_rows)
    assert rule_wins(designed(sizes, (1, 1)), designed(sizes, model_errors)) is wins
