from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import relforge
from relforge.database.engine import Engine
from relforge.database.profile import profile
from relforge.database.visibility import Timeline
from relforge.evals.planted.development import DEVELOPMENT
from relforge.evals.planted.held_out import HELD_OUT
from relforge.evals.planted.judge import Verdict, ceiling
from relforge.evals.planted.world import TRUTH
from relforge.features.compute import Computer, require
from relforge.features.feature import Feature
from relforge.features.guard import check
from relforge.ml.metrics import score
from relforge.tasks.prepare import prepare
from relforge.tasks.task import Task
from tests.database.loading import private_cache  # noqa: F401


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


@pytest.mark.parametrize("planted", DEVELOPMENT + HELD_OUT, ids=lambda planted: planted.name)
def test_a_database_repeats_and_its_signal_reaches_the_ceiling(planted, tmp_path):
    folder, again = tmp_path / "first", tmp_path / "again"
    task = planted.write(folder)
    planted.write(again)
    assert contents(folder) == contents(again)
    assert sum(len(pd.read_parquet(path)) for path in folder.glob("db/*.parquet")) < 200_000

    feature = Feature(name="planted", sql=planted.sql)
    with closing(Engine(relforge.connect(folder / "db"))) as engine:
        examples = prepare(engine, Task.load(task))
        assert (examples.type, examples.split_by_time, examples.left_out) == ("binary", True, {})
        timeline, is_test = Timeline(engine, examples.visibility), examples.split == "test"
        check(feature.sql, timeline, profile(timeline))
        rows = examples.rows[is_test].reset_index(drop=True)
        with Computer(timeline, rows) as computer:
            signal = require([feature], computer.compute([feature]))["signal"]
    np.testing.assert_allclose(signal, rows.merge(pd.read_parquet(folder / TRUTH))["signal"], atol=1e-4)
    # The margin is the weak second cause, which the signal leaves out.
    assert 0.78 < ceiling(folder) < 0.92
    assert score("auroc", examples.labels[is_test], signal) > ceiling(folder) - 0.04


@pytest.mark.parametrize(
    ("builtin", "model", "word"), [(0.5, 0.6875, "found"), (0.5, 0.68, "missed"), (0.9, 0.95, "no gap")]
)
def test_found_means_half_of_the_gap(builtin, model, word):
    assert word in str(Verdict(builtin, model, 0.875))
