"""Scoring a finished run: what it reads, what it writes and what it says."""

import csv
import os
import re
import shutil
import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

import relforge
from relforge.evals.scoring_latency import measure
from relforge.runs import scorer
from relforge.runs.needs import needed_columns
from relforge.runs.output import write_batches
from tests.scoring.shop import AT, FORMULA, command, save, tables

PROGRAM = """
import sys
from relforge.cli import main
assert main(sys.argv[1:]) == 0
print(*{name.partition(".")[0] for name in sys.modules})
"""


def test_a_moved_run_scores_one_entity_the_same_with_no_key_and_no_heavy_import(run, source, expected, tmp_path):
    moved, row = shutil.copytree(run.folder, tmp_path / "moved"), expected.iloc[[9]]
    row.to_parquet(tmp_path / "row.parquet")
    words = ["predict", moved, source, "--rows", tmp_path / "row.parquet", "--explain", "--out", tmp_path / "a.csv"]
    bare = {name: value for name, value in os.environ.items() if not name.endswith("_KEY")}
    done = subprocess.run([sys.executable, "-c", PROGRAM, *words], env=bare, capture_output=True, text=True, check=True)
    assert pd.read_csv(tmp_path / "a.csv").prediction.item() == pytest.approx(row.prediction.item(), abs=1e-6)
    heavy = re.compile("langgraph|langchain|chromadb|torch|openai|anthropic")
    assert "duckdb" in done.stdout.split()
    assert list(filter(heavy.match, done.stdout.split())) == []


def test_only_the_needed_tables_and_columns_have_to_exist(run, expected):
    needed = needed_columns(run.manifest, run.kept.queries, with_where=True)
    assert "audit" not in needed
    assert "region" not in needed["customers"]
    least = {name: tables()[name][sorted(columns)] for name, columns in needed.items()}
    pd.testing.assert_frame_equal(run.predict(least, at=AT), expected)


def test_an_unknown_key_is_scored_and_repeated_rows_are_kept(run, source, expected):
    known = expected.iloc[9]
    scored = run.predict(source, pd.DataFrame({"id": [known.id, "nobody", known.id], "cutoff": AT})).prediction
    assert list(scored[::2]) == pytest.approx([known.prediction] * 2, abs=1e-6)
    assert 0 < scored[1] < 1


def test_at_scores_those_who_pass_where_and_now_is_the_present(run, source, expected):
    orders = tables()["orders"]
    assert set(expected.id) == set(orders.customer[orders.placed <= AT]) != set(tables()["customers"].id)
    before = datetime.now(UTC).replace(tzinfo=None, microsecond=0)
    (cutoff,) = set(run.predict(source, at="now", skip_checks=True).cutoff)
    assert before <= cutoff <= datetime.now(UTC).replace(tzinfo=None)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_small_batches_write_the_same_file(run, source, tmp_path, monkeypatch, name):
    read = pd.read_csv if name == "a.csv" else pd.read_parquet
    assert command("predict", run.folder, source, "--at", AT, "--explain", "--out", tmp_path / name) == 0
    whole = read(tmp_path / name)
    monkeypatch.setattr(scorer, "BATCH_ROWS", 60)
    assert len(next(run.batches(source, at=AT)).rows) == 60 < len(whole)
    assert command("predict", run.folder, source, "--at", AT, "--explain", "--out", tmp_path / name) == 0
    pd.testing.assert_frame_equal(read(tmp_path / name), whole)


def test_rows_reach_the_disk_as_they_come_and_a_failure_keeps_the_old_file(tmp_path):
    (out := tmp_path / "a.csv").write_text("old")

    def frames():
        yield pd.DataFrame({"id": [1]})
        assert sorted(path.read_text() for path in tmp_path.iterdir()) == ["id\n1\n", "old"]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_batches(frames(), out)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_no_rows_give_a_file_with_the_columns(run, source, tmp_path):
    words = ["predict", run.folder, source, "--at", "2020-01-01", "--explain", "--out", tmp_path / "a.csv"]
    assert command(*words, "--skip-checks") == 0
    assert (tmp_path / "a.csv").read_text() == "id,cutoff,prediction,reason_1,reason_2,reason_3\n"


@pytest.mark.parametrize("words", [["features"], ["predict", "--explain"]])
def test_no_cell_of_a_csv_is_a_formula(run, source, tmp_path, words):
    rows = tables()["customers"][["id"]].assign(cutoff=AT)
    rows.to_parquet(tmp_path / "rows.parquet")
    assert command(*words, run.folder, source, "--rows", tmp_path / "rows.parquet", "--out", tmp_path / "a.csv") == 0
    with (tmp_path / "a.csv").open(newline="") as file:
        lines = list(csv.reader(file))
    assert [line[0] for line in lines[:4]] == ["id", f"'{FORMULA}", "'@a", "x\r=1"]
    assert len(lines) == len(rows) + 1
    assert [cell for line in lines for cell in line if re.match(r"[=+@]|-\D", cell)] == []


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda frames: frames.pop("orders"), "orders"),
        (lambda frames: frames["orders"].pop("customer"), "customer"),
        (lambda frames: frames["orders"].pop("placed"), "placed"),
        (lambda frames: frames.update(orders=frames["orders"].assign(placed="soon")), "placed"),
        (lambda frames: frames.update(orders=frames["orders"].assign(id="n" + frames["orders"].id.astype(str))), "id"),
    ],
)
def test_a_missing_or_retyped_column_is_named_and_nothing_is_written(run, tmp_path, capsys, change, named):
    change(frames := tables())
    assert command("predict", run.folder, save(frames, tmp_path / "db"), "--at", AT, "--out", tmp_path / "a.csv") == 2
    assert re.search(rf"\b{named}\b", capsys.readouterr().err)
    assert [path.name for path in tmp_path.iterdir()] == ["db"]


def test_the_output_never_replaces_an_input(run, source, capsys):
    for out in (source / "orders.parquet", source / "orders.csv", run.folder / "predictions.parquet"):
        assert command("predict", run.folder, source, "--at", AT, "--out", out) == 2
        assert "another --out" in capsys.readouterr().err


def test_drift_is_reported_for_changed_data_and_not_for_the_training_rows(run, source, tmp_path, capsys):
    known = pd.concat(run.features(source, at=at) for at in pd.date_range(*run.summary.periods["train"], periods=2))
    assert not run.drift(source, known).drifted.any()
    frames = tables()
    busy = pd.concat([frames["orders"]] * 6, ignore_index=True)
    frames |= {"orders": busy.assign(id=busy.index, refund=99.0), "customers": frames["customers"].assign(plan="new")}
    assert run.drift(frames, at=AT).drifted.any()
    assert command("predict", run.folder, save(frames, tmp_path / "db"), "--at", AT, "--out", tmp_path / "a.csv") == 0
    assert re.search(r"have drifted.*\n.*of rows, against \d+% in training", capsys.readouterr().err)
    assert not run.drift(frames, known[:10]).dropna().drifted.any()


def test_reasons_are_the_largest_parts_of_the_prediction(run, source, expected):
    (batch,) = run.batches(source, at=AT)
    explained, parts = batch.predictions(explain=True), run.model.contributions(batch.matrix)[:, 0]
    pd.testing.assert_frame_equal(explained[list(expected)], expected)
    assert np.ptp(logit(expected.prediction) - parts.sum(axis=1)) < 1e-3
    meanings = {column.name: column.meaning for column in run.kept.columns}
    for reason, pushes in zip(explained.reason_1, parts, strict=True):
        strongest = np.abs(pushes).argmax()
        assert reason.startswith(meanings[run.card.codes[strongest].name])
        assert ("raises it" in reason) == (pushes[strongest] > 0)


def test_the_transformer_feeds_a_pipeline(run, source, expected):
    rows, features = expected[["id", "cutoff"]], relforge.FeatureTransformer(run.folder, source)
    pipeline = clone(make_pipeline(features, SimpleImputer(), LinearRegression())).set_output(transform="pandas")
    assert pipeline.fit(rows, expected.prediction).score(rows, expected.prediction) > 0.8
    some = rows.iloc[[7, 2]]
    numbers, plain = pipeline[0].transform(some), run.features(source, some)
    assert list(numbers.index) == [7, 2]
    name = next(code.name for code in run.card.codes if code.kind == "number")
    np.testing.assert_allclose(numbers[name], plain[name])


def test_refit_trains_the_same_features_on_later_rows_with_no_model(run, tmp_path, monkeypatch):
    monkeypatch.setenv("RELFORGE_LLM", "nobody:nothing")
    fresh = save(tables(days=360), tmp_path / "db")
    assert command("refit", run.folder, fresh, "--out", tmp_path / "new") == 0
    new = relforge.load(tmp_path / "new")
    pd.testing.assert_frame_equal(new.features(fresh, at=AT), run.features(fresh, at=AT), check_like=True)
    assert new.summary.periods["test"][0] > run.summary.periods["test"][1]
    assert (new.result.llm.calls, new.result.test > 0.6) == (0, True)
    assert command("refit", run.folder, fresh, "--out", run.folder) == 2


def test_the_latency_command_scores_single_rows(run, source):
    assert measure(run.folder, source, calls=2)["features"] == run.result.features
