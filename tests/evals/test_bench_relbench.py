import sys

import numpy as np
import pandas as pd
import pytest
import yaml

from relforge import InputError, connect
from relforge.evals.bench.cases import Finder
from tests.evals.batches import run_here

submit = pytest.importorskip("relbench.submit")
TASKS = {"returns": "binary_classification", "spend": "regression"}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("relbench") / "rel-shop", np.random.default_rng(0)
    (folder / "db").mkdir(parents=True)
    users = pd.DataFrame({"id": range(30), "age": random.normal(size=30), "secret": random.normal(size=30)})
    users.to_parquet(folder / "db" / "users.parquet")
    days = pd.date_range("2020-01-01", periods=300)
    pd.DataFrame({"user": random.integers(30, size=300), "at": days}).to_parquet(folder / "db" / "orders.parquet")
    tables = {"users": {"pkey": "id", "fkeys": {}}, "orders": {"time_col": "at", "fkeys": {"user": "users"}}}
    times = {"val_timestamp": str(days[150].date()), "test_timestamp": str(days[210].date())}
    (folder / "manifest.yaml").write_text(yaml.safe_dump({"name": "rel-shop", "tables": tables} | times))
    for name, kind in TASKS.items():
        (home := folder / "tasks" / name).mkdir(parents=True)
        manifest = {"name": name, "kind": "forecast", "task_type": kind, "timedelta": "30 days", "sql": "SELECT 1"}
        manifest |= {"entity_table": "users", "entity_col": "user", "target_col": "y", "time_col": "at"}
        (home / "manifest.yaml").write_text(yaml.safe_dump(manifest | {"remove_columns": [["users", "secret"]]}))
        for part, cutoffs in {"train": days[30:150:30], "val": days[150:210:30], "test": days[210:270:30]}.items():
            rows = pd.DataFrame({"at": cutoffs}).merge(pd.DataFrame({"user": range(30)}), how="cross")
            value = users["age"].to_numpy()[rows["user"]] + random.normal(size=len(rows))
            rows["y"] = value if kind == "regression" else (value > 0).astype(int)
            rows.sample(frac=1, random_state=0).to_parquet(home / f"{part}.parquet", index=False)
    return folder


def test_scores_and_submissions_equal_relbenchs_own(dataset, tmp_path):
    returns, spend = run_here([dataset], ["lightgbm"], tmp_path, Finder())
    spread = pd.read_parquet(dataset / "tasks" / "spend" / "train.parquet")["y"].std()
    assert returns.test > 0.6 and returns.relbench == {"roc_auc": pytest.approx(returns.test)}
    assert spend.relbench == {"nmae": pytest.approx(spend.test / spread)}
    for name, outcome in zip(TASKS, (returns, spend), strict=True):
        file = tmp_path / "submissions" / "lightgbm" / "frozen-seed-0" / f"rel-shop__{name}.csv"
        assert submit.evaluate_task(f"rel-shop/{name}", file, dataset) == pytest.approx(outcome.relbench)


def test_each_setting_is_a_task_of_its_own(dataset):
    for spec in (f"{dataset}/tasks/spend", f"relbench:{dataset}/spend"):
        frozen, rolling = Finder(settings=["frozen", "per-row"]).find([spec])
        assert (frozen.name, rolling.name) == ("relbench:rel-shop/spend-frozen", "relbench:rel-shop/spend-per-row")
    assert (frozen.load().freeze, rolling.load().freeze) == (pd.Timestamp("2020-07-29"), None)
    assert (frozen.load().hide, frozen.load().horizon) == (["users.secret"], "30 days")


def test_a_short_name_goes_through_the_packages_download(dataset, monkeypatch):
    monkeypatch.setattr("relbench.hf.download_dataset_dir", lambda name, revision: {"rel-shop": dataset}[name])
    monkeypatch.setattr("relbench.hf.list_task_names", lambda name, revision: [])
    assert connect("relbench:rel-shop").schema.tables["orders"].time == "at"
    assert [case.source for case in Finder().find(["relbench:rel-shop/returns"])] == [str(dataset)]
    with pytest.raises(InputError, match="Did you mean 'returns'"):
        Finder().find(["relbench:rel-shop/return"])
    with pytest.raises(InputError, match="Cannot load the RelBench dataset 'rel-none'"):
        connect("relbench:rel-none")


def test_without_the_package_it_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "relbench.submit", None)
    with pytest.raises(InputError, match=r"\[relbench\]"):
        connect("relbench:rel-shop")
