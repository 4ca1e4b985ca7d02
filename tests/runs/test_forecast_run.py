"""One run with time, from the command line to the scoring of new rows."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import relforge
from relforge.cli import main

CUTOFFS = pd.to_datetime(["2024-03-01", "2024-04-01", "2024-05-01", "2024-06-01"])
SCHEMA = """
tables:
  customers: {primary_key: [id]}
  orders: {primary_key: [id], time: placed, foreign_keys: [{columns: [customer], references: customers}]}
  lines: {primary_key: [id], foreign_keys: [{columns: [order_id], references: orders}]}
"""
TASK = "{entity: customers, labels: labels.csv, horizon: 20 days, split: {val: 2024-05-01, test: 2024-06-01}}"


@pytest.fixture(scope="module", autouse=True)
def no_user_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RELFORGE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("RELFORGE_LLM", raising=False)
        yield


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The label follows the mean discount on the lines of a customer's past orders: two hops away."""
    folder, rng, customers, orders = tmp_path_factory.mktemp("shop"), np.random.default_rng(0), 150, 1500
    placed = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 200 * 24, orders), "h")
    tables = {
        "customers": {"id": range(customers), "age": rng.integers(18, 22, customers)},
        "orders": {"id": range(orders), "customer": rng.integers(0, customers, orders), "placed": placed},
        "lines": {"id": range(2 * orders), "order_id": np.arange(2 * orders) // 2},
    }
    frames = {name: pd.DataFrame(columns) for name, columns in tables.items()}
    frames["lines"]["discount"] = rng.normal(size=2 * orders).round(2)
    (folder / "db").mkdir()
    for name, frame in frames.items():
        frame.to_parquet(folder / "db" / f"{name}.parquet")
    (folder / "db" / "schema.yaml").write_text(SCHEMA)
    (folder / "task.yaml").write_text(TASK)
    sold = frames["lines"].merge(frames["orders"], left_on="order_id", right_on="id")
    means = {cutoff: sold[sold.placed <= cutoff].groupby("customer").discount.mean() for cutoff in CUTOFFS}
    labels = (pd.concat(means, names=["cutoff", "id"]) > 0).astype(int).rename("label")
    labels.to_csv(folder / "labels.csv")
    return folder


def run_command(home, *more):
    return ["run", str(home / "db"), "--task", str(home / "task.yaml"), "--rounds", "1", *map(str, more)]


def read_labels(home):
    return pd.read_csv(home / "labels.csv", parse_dates=["cutoff"])


@pytest.fixture(scope="module")
def run(home):
    assert main(run_command(home, "--out", home / "run")) == 0
    return relforge.load(home / "run")


@pytest.fixture(scope="module")
def predictions(run):
    return pd.read_parquet(run.folder / "predictions.parquet")


def test_a_signal_two_hops_away_is_found(run):
    assert run.result.test > 0.95
    assert run.result.baseline_test < 0.65
    assert "discount" in run.kept.columns[0].meaning


def test_the_folder_holds_the_documented_files_and_no_pickle(run):
    names = {path.name for path in run.folder.iterdir()}
    assert {"result.json", "predictions.parquet", "features.sql", "report.html", "task.yaml", "schema.yaml"} <= names
    assert (run.folder / "trials.jsonl").read_text().strip()
    for path in filter(lambda path: path.is_file(), run.folder.rglob("*")):
        assert path.read_bytes()[:2] not in (b"\x80\x04", b"\x80\x05"), path
    assert all(feature.name in run.sql() for feature in run.kept.queries)


def test_the_result_describes_the_predictions(home, run, predictions):
    result = json.loads((run.folder / "result.json").read_text())
    scored = predictions.merge(read_labels(home))
    assert list(predictions) == ["id", "cutoff", "prediction"]
    assert len(scored) == len(predictions) == (read_labels(home).cutoff == CUTOFFS[-1]).sum()
    assert (result["metric"], result["format_version"]) == ("auroc", 2)
    assert result["test"] == pytest.approx(roc_auc_score(scored.label, scored.prediction))
    assert 0.9 < result["val"] <= 1
    assert result["feature_values"] > result["features"] == len(run.kept.columns) > 0
    assert {"total", "features"} <= set(result["seconds"])
    assert [result["llm"][key] for key in ("model", "calls", "input_tokens", "output_tokens")] == [None, 0, 0, 0]


def test_the_same_seed_gives_the_same_run_whatever_the_test_labels(home, run, predictions, tmp_path):
    labels = read_labels(home)
    is_test = labels.cutoff == CUTOFFS[-1]
    labels.loc[is_test, "label"] = np.random.default_rng(1).permutation(labels.label[is_test])
    task = relforge.Task.load(home / "task.yaml")
    task.labels = labels
    again = relforge.run(home / "db", task, tmp_path, rounds=1)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "predictions.parquet"), predictions, check_exact=True)
    assert (again.sql(), again.result.val) == (run.sql(), run.result.val)
    assert again.result.test < 0.7


def test_an_entity_scores_the_same_alone_in_a_batch_and_from_a_moved_folder(home, run, predictions, tmp_path):
    rows, expected = predictions[["id", "cutoff"]], predictions.prediction.to_numpy()
    assert run.predict(home / "db", rows[::-1]).prediction.to_numpy() == pytest.approx(expected[::-1], abs=1e-6)
    assert run.predict(home / "db", rows[7:8]).prediction.item() == pytest.approx(expected[7], abs=1e-6)
    source, aside = shutil.copytree(home / "db", tmp_path / "db"), run.folder.rename(tmp_path / "moved")
    try:
        assert relforge.load(aside).predict(source, rows).prediction.to_numpy() == pytest.approx(expected, abs=1e-6)
    finally:
        aside.rename(run.folder)


def test_deleting_the_future_changes_no_feature(home, run, tmp_path):
    past, rows = shutil.copytree(home / "db", tmp_path / "db"), pd.DataFrame({"id": range(150), "cutoff": CUTOFFS[1]})
    orders, lines = pd.read_parquet(past / "orders.parquet"), pd.read_parquet(past / "lines.parquet")
    orders = orders[orders.placed <= CUTOFFS[1]]
    orders.to_parquet(past / "orders.parquet", index=False)
    lines[lines.order_id.isin(orders.id)].to_parquet(past / "lines.parquet", index=False)
    pd.testing.assert_frame_equal(run.features(past, rows), run.features(home / "db", rows))


@pytest.mark.parametrize(
    ("command", "name", "read"), [("features", "a.csv", "csv"), ("predict", "a.parquet", "parquet")]
)
def test_scoring_commands_keep_the_rows_and_their_order(home, run, tmp_path, command, name, read):
    (rows := tmp_path / "rows.csv").write_text("id,cutoff\n9,2024-06-01\n2,2024-03-01\n9,2024-04-01\n")
    assert main([command, str(run.folder), str(home / "db"), "--rows", str(rows), "--out", str(tmp_path / name)]) == 0
    written = getattr(pd, f"read_{read}")(tmp_path / name)
    assert list(written.id) == [9, 2, 9]
    assert list(pd.to_datetime(written.cutoff).dt.month) == [6, 3, 4]
    assert len(written.columns) > 2


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("run {home}/nowhere --task {home}/task.yaml --out {new}", "nowhere"),
        ("run {home}/db --task {home}/missing.yaml --out {new}", "missing.yaml"),
        ("run {home}/db --predict customers.agee --out {new}", "agee"),
        ("run {home}/db --task {home}/task.yaml --out {new} --seed -1", "seed"),
        ("run {home}/db --task {home}/task.yaml --out {home}/run", "--resume"),
        ("run {home}/db --task {home}/task.yaml --out {home}/run --resume --rounds 1 --seed 5", "seed"),
        ("predict {home}/db {home}/db --at now --out {new}.csv", "not a run's folder"),
        ("predict {home}/run {home}/db --at someday --out {new}.csv", "someday"),
        ("features {home}/run {home}/db --rows {home}/db/customers.parquet --out {new}.csv", "cutoff"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_writes_nothing(home, run, tmp_path, capsys, command, named):
    before = (run.folder / "result.json").read_bytes()
    assert main([word.format(home=home, new=tmp_path / "new") for word in command.split()]) == 2
    printed = capsys.readouterr()
    assert named in printed.err.partition("relforge: ")[2]
    assert (printed.out, list(tmp_path.iterdir())) == ("", [])
    assert (run.folder / "result.json").read_bytes() == before
