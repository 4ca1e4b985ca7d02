"""Labels that follow an event: forecasts at its own time, and horizons that the task leaves unsaid."""

import numpy as np
import pandas as pd
import pytest

import relforge
from relforge import InputError, Task
from relforge.runs.refit import refit
from relforge.tasks.prepare import prepare
from tests.tasks.shop import CHURN, START, as_frame, forecast, link, open_engine

SIZE = 3000
END = START + pd.Timedelta("300D")
CLAIMED = "COUNT(claims.*, 0, 20, days) > 0 FOR EACH parcels"


def days(numbers):
    return pd.to_timedelta(numbers, unit="D").round("s")


def parcels(size=SIZE):
    random = np.random.default_rng(0)
    sent = START + days(np.sort(random.uniform(0, 300, size)))
    return pd.DataFrame({"id": range(size), "sent": sent, "weight": random.random(size)}), random


def with_claims(size=SIZE):
    table, random = parcels(size)
    claimed = table[random.random(size) < table.weight]
    filed = (claimed.sent + days(random.exponential(3, len(claimed)))).dt.normalize()
    claims = pd.DataFrame({"parcel": claimed.id, "filed": filed})
    schema = {
        "parcels": {"primary_key": ["id"], "time": "sent"},
        "claims": {"time": "filed", "foreign_keys": [link("parcel", "parcels")]},
    }
    return open_engine({"parcels": table, "claims": claims[claims.filed < END]}, schema), table, claims


def test_an_event_is_asked_at_its_own_time_and_counts_outcomes_of_that_day():
    engine, table, claims = with_claims()
    examples = forecast(engine, CLAIMED + " WHERE parcels.weight > 0.1")
    rows = as_frame(examples).merge(table).merge(claims, how="left", left_on="id", right_on="parcel")
    assert (rows.cutoff == rows.sent).all()
    assert (rows.filed < rows.sent).any()
    assert (rows.label == (rows.filed <= rows.sent + days(20))).all()
    assert rows.weight.min() > 0.1
    assert rows.cutoff.max() + days(20) <= END
    assert rows.cutoff[rows.split == "train"].max() + days(20) <= rows.cutoff[rows.split == "val"].min()
    assert not examples.history


def test_lasting_subjects_get_regular_cutoffs_and_the_task_may_choose(shop):
    assert not forecast(shop, CHURN).visibility.own_time
    assert not forecast(with_claims()[0], CLAIMED, cutoffs="regular").visibility.own_time
    rows = as_frame(forecast(shop, "COUNT(orders.* VIA customers, 0, 9) FOR EACH orders", cutoffs="own"))
    assert rows.id.is_unique
    assert rows.label.min() == 0
    with pytest.raises(InputError, match="products has no time"):
        forecast(shop, "COUNT(lines.*, 0, 9) FOR EACH products", cutoffs="own")


def test_a_run_at_own_times_is_scored_and_refitted(tmp_path):
    engine, table, _ = with_claims(1200)
    run = relforge.run(engine.database, CLAIMED, tmp_path / "run", rounds=1)
    assert 0.7 < run.result.test < 0.92
    assert run.predict(engine.database, at=END).cutoff.tolist() == table.sent.tolist()
    assert refit(run, engine.database, tmp_path / "refit").manifest.visibility.own_time


@pytest.mark.parametrize("extract", ["complete", "open rows", "finished rows"])
def test_slow_outcomes_keep_their_share(extract):
    table, random = parcels()
    table["slow"] = random.random(SIZE) < 0.3
    table["arrived"] = table.sent + days(np.where(table.slow, random.uniform(20, 40, SIZE), 2))
    if extract == "open rows":
        table[["slow", "arrived"]] = table[["slow", "arrived"]].astype({"slow": "boolean"}).mask(table.arrived > END)
    elif extract == "finished rows":
        table = table[table.arrived <= END]
    schema = {"parcels": {"primary_key": ["id"], "time": "sent", "known_at": {"slow": "arrived"}}}
    examples = forecast(open_engine({"parcels": table}, schema), "parcels.slow")
    rows = as_frame(examples)
    assert examples.horizon.days == 40
    assert rows.groupby("split").label.mean().tolist() == pytest.approx([0.3] * 3, abs=0.06)
    assert (rows.cutoff.max() == table.sent.max()) == (extract == "complete")


def weekly_labels(weeks_ahead):
    events = np.random.default_rng(0).poisson(1, (200, 60 + weeks_ahead))
    parts = []
    for week in range(60):
        label = events[:, week : week + weeks_ahead].sum(axis=1) + np.arange(200) % 3
        parts.append(pd.DataFrame({"id": range(200), "cutoff": START + days(7 * week), "label": label}))
    engine = open_engine({"shops": pd.DataFrame({"id": range(200)})}, {"shops": {"primary_key": ["id"]}})
    return prepare(engine, Task(entity="shops", labels=pd.concat(parts, ignore_index=True), type="regression"))


def test_overlapping_labels_get_a_horizon_or_ask_for_one():
    assert weekly_labels(1).horizon is None
    assert 49 <= weekly_labels(8).horizon.days <= 75
    with pytest.raises(InputError, match="`horizon`"):
        weekly_labels(50)
