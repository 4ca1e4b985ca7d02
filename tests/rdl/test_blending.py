"""`--rdl`, and the comparison that the chat and the generators ask for."""

import json
import shutil
import sys
from contextlib import closing
from datetime import timedelta
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import relforge
from relforge.cli import main
from relforge.database.schema import Schema
from relforge.ml.rdl import GraphSettings
from relforge.runs.explain import GRAPH
from relforge.runs.finish import finish
from relforge.runs.needs import connect_needed, needed_columns
from relforge.runs.scorer import Scorer
from relforge.runs.search import Search
from relforge.settings import Settings
from relforge.tools import graph_model
from relforge.tools.desk import Desk
from relforge.tools.exploration import Nothing
from relforge.tools.sharing import Sharing
from relforge.tools.toolbox import generator_tools
from tests.rdl.databases import CLINIC, MIDDLE, SHOP, clinic, shop, shop_rows

SIZE = 700
SPLIT = np.resize(["train", "train", "train", "val", "test"], SIZE)
TABLES, LEVEL = clinic(SIZE)
TABLES["took"]["note"] = [f"CANARY {i}" for i in np.random.default_rng(0).permutation(len(TABLES["took"]))]
SICK = LEVEL + 0.2 * TABLES["patients"].weight.to_numpy() > 0


@pytest.fixture(scope="module", autouse=True)
def quick(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RELFORGE_CACHE", str(tmp_path_factory.mktemp("cache")))
        # Two neighbours are fewer than most patients have, so scoring has to pick the same two as training did.
        patch.setattr(graph_model, "GraphSettings", partial(GraphSettings, steps=60, width=16, neighbours=2))
        yield


def task(labels):
    return relforge.Task(entity="patients", labels=pd.DataFrame({"id": range(SIZE), "label": labels, "split": SPLIT}))


def open_search(folder, labels, **settings):
    """A search that has kept only the patients' own columns, so that the tests' levels are the graph model's alone."""
    database = relforge.connect(TABLES, Schema(tables=CLINIC))
    search = Search(database, task(labels), folder, Settings(**settings))
    search.amend(steps=[[feature.model_dump() for feature in search.bench.library.baseline()]], scores=[0.5])
    return search


def fit(folder, labels, **settings):
    with open_search(folder, labels, rdl="linear-sage", **settings) as search:
        return finish(search)


def saved(run, name="predictions"):
    return pd.read_parquet(run.folder / f"{name}.parquet")


@pytest.fixture(scope="module")
def run(extra, tmp_path_factory):
    return fit(tmp_path_factory.mktemp("run"), SICK)


def test_a_graph_model_that_helps_is_blended_in_and_reported(run):
    result, tested, validated = run.result, saved(run), saved(run, "validation")
    assert result.blend["linear-sage"] == result.graph.weight > 0
    assert result.test == pytest.approx(roc_auc_score(SICK[tested.id], tested.prediction))
    assert result.val == pytest.approx(roc_auc_score(validated.label, validated.prediction))
    assert result.test > result.graph.features_test + 0.1
    assert "Without the graph model" in (run.folder / "report.html").read_text(encoding="utf-8")


def test_it_scores_the_same_after_a_move_alone_and_in_a_batch(run, tmp_path):
    moved, tested = relforge.load(shutil.copytree(run.folder, tmp_path / "moved")), saved(run)
    shuffled = {name: frame.sample(frac=1, random_state=0) for name, frame in TABLES.items()}
    pd.testing.assert_frame_equal(moved.predict(shuffled, tested), tested, atol=1e-6)
    assert moved.predict(TABLES, tested[7:8]).prediction.item() == pytest.approx(tested.prediction[7], abs=1e-6)
    assert moved.predict(TABLES, tested[:0], explain=True).empty


def test_it_is_one_of_the_reasons(run):
    explained = run.predict(TABLES, saved(run), explain=True).sort_values("prediction")
    assert explained.reason_1.iloc[0].startswith(f"{GRAPH} (lowers it")
    assert explained.reason_1.iloc[-1].startswith(f"{GRAPH} (raises it")


def test_only_predictions_need_its_tables_and_the_extra(run, monkeypatch):
    rows, without = saved(run)[:3], TABLES | {"tests": TABLES["tests"][["id"]]}
    with pytest.raises(relforge.InputError, match=r"tests\.level"):
        run.predict(without, rows)
    monkeypatch.setitem(sys.modules, "torch_frame", None)
    assert len(relforge.load(run.folder).features(without, rows)) == 3
    with pytest.raises(relforge.InputError, match=r"pip install .*rdl"):
        relforge.load(run.folder).predict(TABLES, rows)


def test_refit_trains_it_again_and_no_test_label_reaches_it(run, tmp_path):
    tasks = {"true": task(SICK), "flipped": task(SICK ^ (SPLIT == "test"))}
    true, flipped = (relforge.refit(run, TABLES, tmp_path / name, task=chosen) for name, chosen in tasks.items())
    assert true.result.graph.weight > 0
    pd.testing.assert_frame_equal(saved(true), saved(flipped))
    assert true.result.test == pytest.approx(1 - flipped.result.test)


def test_validation_labels_can_turn_it_down_but_do_not_train_what_they_score(run, tmp_path):
    other = fit(tmp_path, SICK ^ (SPLIT == "val")).result
    assert other.graph.val == pytest.approx(1 - run.result.graph.val)
    assert (other.graph.weight, other.val) == (0, other.graph.features_val)
    assert not list((tmp_path / "model").glob("graph*"))


@pytest.mark.parametrize(
    ("labels", "settings"), [(np.digitize(LEVEL, [-0.3, 0.3]).astype(str), {}), (LEVEL, {"preset": "paper"})]
)
def test_classes_and_values_are_blended_too(extra, tmp_path, labels, settings):
    run = fit(tmp_path, labels, **settings)
    explained = run.predict(TABLES, saved(run), explain=True)
    assert run.graph_weight > 0
    pd.testing.assert_frame_equal(explained[["id", "prediction"]], saved(run), atol=1e-6)
    assert explained.reason_1.str.startswith(GRAPH).mean() > 0.5


def test_the_columns_that_scoring_reads_give_the_whole_graph_with_its_times(extra, tmp_path):
    tables, rows = shop(), shop_rows([MIDDLE, MIDDLE + timedelta(days=10), MIDDLE + timedelta(days=20)])
    tables["customers"]["region"] = tables["lines"]["unit"] = 1
    chosen = relforge.Task(entity="customers", labels=rows.assign(label=rows.id % 2), horizon="1 day")
    with Search(relforge.connect(tables, Schema(tables=SHOP)), chosen, tmp_path, Settings()) as search:
        model = graph_model.fit_graph_model(search.bench, search.bench.study.validation, "linear-sage", 0.01)
        expected, manifest = model.predict(search.bench.timeline, rows), search.manifest
    needed = needed_columns(manifest, [], False, model.plan)
    least = connect_needed(manifest, needed, {name: tables[name][sorted(needed[name])] for name in needed})
    with closing(Scorer(SimpleNamespace(manifest=manifest, written=[], categories={}), least, needed)) as scorer:
        np.testing.assert_allclose(model.predict(scorer.timeline, rows), expected)
    assert "region" not in needed["customers"]


def test_a_spent_budget_leaves_it_untrained(extra, tmp_path):
    graph = fit(tmp_path, SICK, time_budget=0.01).result.graph
    assert (graph.weight, graph.val) == (0, None)
    assert "time budget" in graph.reason


@pytest.fixture(scope="module")
def desk(extra, tmp_path_factory):
    with open_search(tmp_path_factory.mktemp("search"), SICK) as search:
        bench = search.bench
        yield Desk(bench, Sharing("stats", bench.timeline, bench.profiles), [bench.library.baseline()])


def test_the_comparison_names_the_tables_that_the_features_miss(desk):
    found = graph_model.compare_graph_model(desk.bench, desk.steps, seconds=None)
    assert min(found.score, found.blend_score) > found.features_score + 0.1
    assert set(list(found.reliance)[:2]) == {"took", "tests"}
    assert "weight" in found.wins[0]
    assert f"{found.score:.4f}" in found.text


def test_the_generators_tool_trains_once_and_keeps_to_what_may_be_shared(desk, monkeypatch):
    def ask(level):
        chosen = Desk(desk.bench, Sharing(level, desk.bench.timeline, desk.bench.profiles), desk.steps)
        return {tool.name: tool for tool in generator_tools(chosen)}["graph_model"].function(Nothing())

    stats = ask("stats")
    monkeypatch.setattr(graph_model, "train", None)
    names = ask("schema")
    assert all("tests" in text and "CANARY" not in text for text in (stats, names))
    assert "0." in stats
    assert not any(character.isdigit() for character in names)
    monkeypatch.setitem(sys.modules, "torch_frame", None)
    assert "graph_model" not in [tool.name for tool in generator_tools(desk)]


def test_the_command_needs_the_extra_and_says_so_before_it_starts(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch_frame", None)
    (source := tmp_path / "db").mkdir()
    TABLES["patients"].to_parquet(source / "patients.parquet")
    (source / "schema.yaml").write_text(json.dumps({"tables": {"patients": {"primary_key": ["id"]}}}))
    words = ["run", str(source), "--predict", "patients.weight", "--rdl", "dbformer", "--out", str(tmp_path / "run")]
    assert main(words) == 2
    assert 'pip install ".[rdl]"' in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
