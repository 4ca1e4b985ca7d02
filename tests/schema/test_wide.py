"""A wide table takes other paths through the engine and the profile, to the same answers."""

from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import relforge
from relforge.database import profile as profiling
from relforge.database.engine import Engine
from relforge.database.visibility import Timeline, Visibility
from tests.database.loading import private_cache  # noqa: F401


@pytest.mark.parametrize("rows", [0, 60])
def test_stacked_columns_have_the_same_profile(monkeypatch, rows):
    columns = {
        "id": range(60),
        "load": [0.5, None, 2.0] * 20,
        "gear": [1, 2] * 30,
        "ok": [True, False, True] * 20,
        "site": ["b", "a", None, "c"] * 15,
        "label": [f"unit {n % 20}" for n in range(60)],
        "tags": [["x"], ["x", "y"]] * 30,
        "at": pd.date_range("2024-01-01", periods=60),
    }
    with closing(Engine(relforge.connect({"units": pd.DataFrame(columns)}))) as engine:
        timeline = Timeline(engine, Visibility(entity=""))
        engine.execute(f"CREATE OR REPLACE VIEW timeline.units AS FROM raw.units LIMIT {rows}")
        plain = profiling.profile(timeline)["units"]
        monkeypatch.setattr(profiling, "WIDE_COLUMNS", 1)
        stacked = profiling.profile(timeline)["units"]
    if rows:
        assert stacked == plain
    assert [(c.name, c.kind, c.present) for c in stacked.columns.values()] == [
        (c.name, c.kind, c.present) for c in plain.columns.values()
    ]


def test_a_forecast_over_hundreds_of_columns_finds_the_signal(tmp_path):
    random, start = np.random.default_rng(0), pd.Timestamp("2023-01-01")
    pumps = pd.DataFrame(random.normal(size=(150, 500))).add_prefix("s")
    rates = np.exp(1.5 * pumps["s431"])
    pumps = pumps.copy().assign(pump_id=range(150), installed=start)
    faults = pd.DataFrame({"pump_id": random.choice(150, 1500, p=rates / rates.sum())})
    faults["at"] = start + pd.to_timedelta(random.uniform(1, 200, 1500), "D")
    task = "COUNT(faults.*, 0, 30, days) > 0 FOR EACH pumps"
    run = relforge.run({"pumps": pumps, "faults": faults}, task, tmp_path / "run", rounds=1)
    assert run.result.test > 0.7
