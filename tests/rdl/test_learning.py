import itertools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from relforge.errors import InputError
from relforge.ml.metrics import score
from relforge.ml.rdl import GRAPH_MODELS, TABULAR_MODELS, GraphModel, GraphSettings
from tests.rdl.databases import CLINIC, clinic, fit, open_timeline

pytestmark = pytest.mark.usefixtures("extra")
TABLES, LEVEL = clinic()
ROWS, ILL = TABLES["patients"][["id"]], (LEVEL > 0).astype(int)
SEEN, HELD_OUT = slice(500), slice(500, None)


@pytest.fixture(scope="module")
def timeline():
    return open_timeline(TABLES, CLINIC, "patients")


def held_out(timeline, labels, task=("binary", "auroc", 2), **settings):
    model = fit(timeline, ROWS[SEEN], labels[SEEN], task, **{"steps": 60} | settings)
    return score(task[1], labels[HELD_OUT], model.predict(timeline, ROWS[HELD_OUT]))


@pytest.mark.parametrize("model", GRAPH_MODELS)
def test_graph_models_learn_a_two_hop_signal(timeline, model):
    assert held_out(timeline, ILL, model=model) > 0.9


@pytest.mark.parametrize("model", TABULAR_MODELS)
def test_tabular_models_cannot(timeline, model):
    assert held_out(timeline, ILL, model=model) < 0.6


def test_only_the_joined_resnet_sees_a_parents_columns():
    tables, _ = clinic(wards=500)
    timeline = open_timeline(tables, CLINIC, "patients")
    labels = (tables["wards"]["beds"][tables["patients"]["ward"]] > 0.5).to_numpy(int)
    assert held_out(timeline, labels, model="resnet") < 0.6
    assert held_out(timeline, labels, model="resnet-joined") > 0.95


def test_regression_is_on_the_labels_own_scale(timeline):
    labels = 5000 + 100 * LEVEL
    assert held_out(timeline, labels, ("regression", "mae", 0), steps=100) < 0.4 * np.abs(labels - 5000).mean()


def test_multiclass_gives_a_column_even_to_a_class_without_rows(timeline):
    labels = np.digitize(LEVEL, [-0.3, 0.3])
    model = fit(timeline, ROWS[SEEN], labels[SEEN], ("multiclass", "macro_f1", 4), steps=100, model="linear-sage")
    predictions = model.predict(timeline, ROWS[HELD_OUT])
    assert predictions.shape == (500, 4) and np.allclose(predictions.sum(axis=1), 1)
    assert score("accuracy", labels[HELD_OUT], predictions) > 0.7


def test_the_grid_picks_the_depth_that_validates_best_and_reliance_names_the_path(timeline):
    model = fit(timeline, ROWS, ILL, steps=40, grid=[(1, 16), (2, 16), (1, 32)])
    assert [(attempt.layers, attempt.neighbours) for attempt in model.attempts] == [(1, 16), (2, 16), (1, 32)]
    assert model.settings.layers == 2
    reliance = model.table_reliance(timeline, ROWS, ILL)
    assert min(reliance["tests"], reliance["took"]) > 0.3
    assert max(reliance["wards"], reliance["patients"]) < 0.1


def test_the_paper_preset_has_twelve_points():
    points = {(point.layers, point.neighbours, point.recent) for point in GraphSettings.paper().candidates()}
    assert points == {(layers, n, n) for layers in (1, 2, 3, 4) for n in (16, 32, 64)}


def test_pretraining_learns_to_restore_cells_and_fine_tuning_follows():
    tables = TABLES | {"tests": TABLES["tests"].assign(double=2 * TABLES["tests"]["level"])}
    tables["tests"]["band"] = np.where(tables["tests"]["level"] > 0, "high", "low")
    lines = []
    auroc = held_out(open_timeline(tables, CLINIC, "patients"), ILL, pretraining_steps=120, progress=lines.append)
    losses = [float(line.split()[-1]) for line in lines if "pretraining" in line]
    assert losses[-1] < 0.8 * losses[0]
    assert auroc > 0.9


def test_training_stops_once_validation_stalls(timeline):
    lines = []
    noise = np.random.default_rng(1).integers(2, size=len(ROWS))
    model = fit(timeline, ROWS, noise, model="resnet", steps=300, patience=2, progress=lines.append)
    assert f"step {model.attempts[0].steps + 40} of 300" in lines[-1]
    assert score("auroc", noise[::4], model.predict(timeline, ROWS[::4])) == pytest.approx(model.attempts[0].val)


def test_the_time_budget_covers_pretraining_and_the_whole_grid(timeline, monkeypatch):
    ticks = itertools.count()
    for module in ("model", "training"):
        monkeypatch.setattr(f"relforge.ml.rdl.{module}.time", SimpleNamespace(monotonic=lambda: next(ticks)))
    model = fit(timeline, ROWS, ILL, steps=10**6, pretraining_steps=10**6, grid=[(1, 4), (2, 4)], time_budget=100)
    assert len(model.attempts) == 2
    assert next(ticks) <= 105


def test_a_stage_can_be_swapped_and_must_be_named_again_on_loading(timeline, tmp_path):
    from torch import nn

    from relforge.ml.rdl.network import STAGES

    def linear_head(slots, outputs, settings):
        return nn.Sequential(nn.Flatten(), nn.Linear(slots * settings.width, outputs))

    stages = replace(STAGES["dbformer"], rows=STAGES["resnet-sage"].rows, head=linear_head)
    model = fit(timeline, ROWS, ILL, steps=40, stages=stages)
    assert model.attempts[0].val > 0.9
    model.save(tmp_path)
    reloaded = GraphModel.load(tmp_path, stages, "cpu")
    assert np.array_equal(reloaded.predict(timeline, ROWS), model.predict(timeline, ROWS))
    with pytest.raises(InputError, match="other stages"):
        GraphModel.load(tmp_path)
