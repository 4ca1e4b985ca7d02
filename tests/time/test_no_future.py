"""However a database writes its times, a run learns from the past and cannot see the future.

For a longer search, set RELFORGE_TEST_SEEDS to a range such as 100:400.
"""

import os

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import relforge
from tests.time.worlds import CUTOFF, Club

SEEDS = range(*map(int, os.environ.get("RELFORGE_TEST_SEEDS", "0:12").split(":")))


def saved(tables, folder):
    folder.mkdir()
    for name, frame in tables.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    return folder


@pytest.mark.parametrize("seed", SEEDS)
def test_deleting_the_future_changes_no_prediction_and_the_signal_survives(seed, tmp_path):
    club = Club(seed)
    whole, then = club.tables(), club.tables(CUTOFF)
    if seed % 4 == 0:
        whole, then = saved(whole, tmp_path / "whole"), saved(then, tmp_path / "then")
    run = relforge.run(whole, relforge.Task(entity="t0", labels=club.labels), tmp_path / "run", rounds=1)

    rows = club.labels[["k_id", "cutoff"]]
    pd.testing.assert_frame_equal(run.predict(whole, rows), run.predict(then, rows), obj=str(club))
    is_test = club.labels.split == "test"
    honest = roc_auc_score(club.renews[is_test], club.honest[is_test])
    assert honest - 0.07 < run.result.test < honest + 0.03, str(club)
