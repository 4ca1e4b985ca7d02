"""Runs without time: each type of task, awkward names, and labels that nothing honest can predict."""

import numpy as np
import pandas as pd
import pytest

import relforge
from relforge.database.schema import Schema

NAMES = ["distance, km", "a[b]", "a b", "a_b", "2B", "цена", 'a"b']
SCHEMA = Schema(
    tables={
        "group": {"primary_key": ["id"]},
        "order": {"primary_key": ["id"], "foreign_keys": [{"columns": ["group"], "references": "group"}]},
    }
)


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RELFORGE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


def tables(size, columns):
    rng = np.random.default_rng(0)
    groups = pd.DataFrame({"id": range(size), "colour": rng.choice(["a", "b"], size)})
    orders = pd.DataFrame({"id": range(3 * size), "group": np.arange(3 * size) // 3})
    return {"group": groups, "order": orders.assign(**{name: rng.normal(size=3 * size) for name in columns})}


def fit(frames, folder, **task):
    return relforge.run(relforge.connect(frames, SCHEMA), relforge.Task(**task), folder, rounds=1, llm=None)


@pytest.fixture(scope="module")
def multiclass(tmp_path_factory):
    frames = tables(400, ["price"])
    groups, dear = frames["group"], frames["order"].groupby("group").price.mean() > 0
    groups["tier"] = np.where(groups.colour == "b", "gold", np.where(dear, "silver", "bronze"))
    groups["tier_code"] = groups.tier.str.upper()
    return frames, fit(frames, tmp_path_factory.mktemp("run"), predict="group.tier")


def test_multiclass_predicts_the_names_of_classes(multiclass):
    frames, run = multiclass
    scored = pd.read_parquet(run.folder / "predictions.parquet").merge(frames["group"])
    assert (run.result.type, run.result.metric) == ("multiclass", "macro_f1")
    assert run.result.test > 0.9 > run.result.baseline_test
    assert (scored.prediction == scored.tier).mean() > 0.9


def test_a_copy_of_the_target_is_left_out_and_named(multiclass):
    _, run = multiclass
    assert "group.tier_code" in run.result.left_out
    assert "tier" not in run.sql()


def test_a_known_category_keeps_its_meaning_beside_new_and_missing_ones(multiclass):
    frames, run = multiclass
    later = frames | {"group": frames["group"][:3].assign(colour=["b", "z", None], tier=None, tier_code=None)}
    predicted = run.predict(later, pd.DataFrame({"id": [0, 1, 2]})).prediction
    assert predicted[0] == "gold"
    assert set(predicted) <= {"gold", "silver", "bronze"}


def test_regression_with_awkward_names(tmp_path):
    frames = tables(400, NAMES)
    target = 1000 + 10 * frames["order"].groupby("group")[NAMES].mean().sum(axis=1)
    run = fit(frames, tmp_path, entity="group", labels=pd.DataFrame({"id": target.index, "label": target}))
    predictions = pd.read_parquet(tmp_path / "predictions.parquet")
    assert (run.result.type, run.result.metric) == ("regression", "mae")
    assert run.result.test == pytest.approx(np.abs(predictions.prediction - target[predictions.id].to_numpy()).mean())
    assert run.result.test < 0.6 * run.result.baseline_test
    meanings = [column.meaning for column in run.kept.columns]
    assert [name for name in NAMES if not any(name in meaning for meaning in meanings)] == []


@pytest.mark.parametrize("spelled_by_keys", [False, True])
def test_noise_scores_like_chance_on_validation_and_test(spelled_by_keys, tmp_path):
    """With 600 rows in each, the standard error of a chance AUROC is 0.024."""
    size, rng = 1800, np.random.default_rng(1)
    label = np.arange(size) < size / 2 if spelled_by_keys else rng.random(size) < 0.5
    labels = pd.DataFrame({"id": range(size), "label": label, "split": np.resize(["train", "val", "test"], size)})
    result = fit(tables(size, "pqrs"), tmp_path, entity="group", labels=labels).result
    assert result.val == pytest.approx(0.5, abs=0.07)
    assert result.test == pytest.approx(0.5, abs=0.07)


def test_the_area_of_a_postal_code_is_learnt_although_each_code_is_rare(tmp_path):
    random = np.random.default_rng(0)
    codes = random.choice(random.integers(10_000, 99_999, 2500), 1500)
    homes = pd.DataFrame({"id": range(1500), "plz": codes, "floods": codes // 1000 % 3 == 0})
    run = relforge.run({"homes": homes}, "homes.floods", tmp_path / "run", rounds=1)
    assert run.result.test > 0.95
    assert run.kept.columns[0].meaning == "first two digits of plz"
