"""When scoring stops for a source that is unlike training's, and when it must not."""

import json
import shutil
from contextlib import closing
from datetime import timedelta
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import relforge
from relforge.database.engine import Engine
from relforge.database.schema import Schema
from relforge.database.visibility import Timeline, Visibility
from relforge.errors import InputError
from relforge.runs.checks.source import SourceChecks
from relforge.runs.checks.tally import Tally
from relforge.runs.checks.usual import USUAL, learn_usual
from tests.scoring import shop
from tests.scoring.shop import AT, command, save

END = pd.Timestamp("2022-09-20")
SCHEMA = Schema.model_validate(
    {
        "tables": {
            "boats": {"primary_key": ["boat"], "time": "built"},
            "trips": {"time": "left", "foreign_keys": [{"columns": ["boat"], "references": "boats"}]},
        }
    }
)


def before_end(days):
    return END - pd.to_timedelta(days, "D").round("s")


def harbour(times=None):
    random = np.random.default_rng(3)
    times = before_end(random.uniform(0, 900, 9000)) if times is None else times
    boats = pd.DataFrame({"boat": [f"b{i}" for i in range(150)], "built": before_end(np.linspace(4000, 3000, 150))})
    trips = pd.DataFrame({"boat": random.choice(boats.boat, len(times)), "left": times})
    trips["fuel"], trips["cargo"] = random.gamma(2, 40, len(trips)), random.choice(["fish", "ore"], len(trips))
    return {"boats": boats, "trips": trips}


def with_trips(frames, **columns):
    return frames | {"trips": frames["trips"].assign(**columns)}


def judge(trained, scored, cutoff=END, **rule):
    """Why scoring stops, if it does, and what has drifted."""
    visibility = Visibility(entity="boats", timed=True, **rule)
    needed = {name: set(frame) for name, frame in trained.items()}
    with closing(Engine(relforge.connect(trained, SCHEMA))) as engine:
        usual = learn_usual(Timeline(engine, visibility), needed, END - timedelta(days=30), timedelta(days=30))
    with closing(Engine(relforge.connect(scored, SCHEMA))) as engine:
        checks = SourceChecks(SimpleNamespace(usual=usual), Tally(Timeline(engine, visibility)))
        rows, stop = pd.DataFrame({"cutoff": [pd.Timestamp(cutoff)]}), ""
        try:
            checks.require(rows, None)
        except InputError as error:
            stop = str(error)
        return SimpleNamespace(stop=stop, drifted=checks.changes(checks.cutoff(rows)))


def test_a_late_load_passes_and_a_stopped_feed_is_named_despite_stray_dates():
    frames = harbour()
    frames["trips"].loc[:5, "left"] = before_end([-9, -11, -12, -13, -400, -20_000])
    assert not judge(frames, frames, END + timedelta(days=2)).stop
    assert "trips stops on 2022-09-19, 14 days before" in judge(frames, frames, END + timedelta(days=14)).stop


def test_a_monthly_table_is_stale_only_after_a_missed_month():
    frames = harbour(pd.date_range("2020-01-01 06:00", END, freq="MS").repeat(150))
    assert not judge(frames, frames, "2022-10-28").stop
    assert "stops on 2022-10-01, and lacks the next month" in judge(frames, frames, "2022-11-02").stop


def test_a_yearly_break_is_expected_only_in_its_season():
    times = pd.date_range("2019-04-01", "2022-10-31", freq="3h")
    times = times[(times.month > 3) & (times.month < 11)]
    trained = harbour(times[times < END])
    assert not judge(trained, harbour(times), "2023-03-20").stop
    assert "trips stops" in judge(trained, harbour(times), "2023-06-15").stop
    assert "trips stops" in judge(trained, trained, "2022-10-10").stop


def test_an_outage_that_training_had_passes_and_does_not_excuse_the_next():
    frames = harbour()
    frames["trips"] = frames["trips"][~frames["trips"].left.between("2022-03-01", "2022-05-01")]
    assert not judge(frames, frames, "2022-04-28").stop
    assert "trips stops" in judge(frames, frames, END + timedelta(days=20)).stop


def test_a_table_that_training_saw_stopped_and_a_frozen_task_are_never_stale():
    retired, frames = harbour(before_end(np.linspace(300, 900, 2000))), harbour()
    assert not judge(retired, retired, "2024-01-01").stop
    assert not judge(frames, frames, "2024-01-01", freeze=END - timedelta(days=60)).stop


def test_an_empty_feed_stops_scoring():
    frames = harbour()
    assert "trips has no row" in judge(frames, frames | {"trips": frames["trips"][:0]}).stop


@pytest.mark.parametrize("boats", [1, 40])
@pytest.mark.parametrize("all_trips", [False, True])
def test_a_source_may_hold_only_the_entities_to_score(boats, all_trips):
    frames = harbour()
    some, trips = frames["boats"][:boats], frames["trips"]
    verdict = judge(frames, {"boats": some, "trips": trips if all_trips else trips[trips.boat.isin(some.boat)]})
    assert (verdict.stop, verdict.drifted) == ("", {})


def test_a_copy_of_the_past_may_lack_parents_that_were_dated_late():
    frames = harbour()
    frames["boats"]["built"] = before_end(np.linspace(1000, 0, 150))
    cutoff = END - timedelta(days=500)
    past = {"boats": frames["boats"].query("built <= @cutoff"), "trips": frames["trips"].query("left <= @cutoff")}
    assert not judge(frames, past, cutoff).stop


@pytest.mark.parametrize(
    ("broken", "key", "said"),
    [
        (lambda trips: trips.index % 16 == 0, "x", "matches no row of boats in 6% of rows"),
        (lambda trips: trips.index % 5 == 0, None, "is empty or unreadable in 20% of rows"),
        (lambda trips: trips.left > END - timedelta(days=8), "x", "of the latest rows"),
    ],
)
def test_keys_that_no_longer_match_are_named(broken, key, said):
    frames = harbour()
    changed = with_trips(frames, boat=frames["trips"].boat.mask(broken(frames["trips"]), key))
    stop = judge(frames, changed).stop
    assert stop.startswith("trips.boat")
    assert said in stop
    assert not judge(changed, changed).stop


@pytest.mark.parametrize("time", [None, "1970-01-01", "1899-12-30", "2199-01-01", "2021-01-01"])
def test_lost_times_are_named(time):
    frames = harbour()
    changed = with_trips(frames, left=frames["trips"].left.mask(frames["trips"].index % 10 == 0, pd.Timestamp(time)))
    assert "trips.left is missing or is not a real time" in judge(frames, changed).stop
    assert not judge(changed, changed).stop


def test_times_in_a_wrong_unit_are_named():
    frames = harbour()
    shrunk = pd.Timestamp(0) + (frames["trips"].left - pd.Timestamp(0)) / 1000
    assert "such as 1970-01" in judge(frames, with_trips(frames, left=shrunk)).stop


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda trips: trips, []),
        (lambda trips: trips.assign(fuel=trips.fuel * 3.785), ["trips.fuel"]),
        (lambda trips: trips.assign(fuel=trips.fuel.mask(trips.left > "2022-09-10")), ["trips.fuel"]),
        (lambda trips: trips.assign(fuel=0.0), ["trips.fuel"]),
        (lambda trips: trips.assign(cargo=trips.cargo.replace("ore", "minerals")), ["trips.cargo"]),
        (lambda trips: trips[::3], ["trips"]),
        (lambda trips: pd.concat([trips] * 3), ["trips"]),
    ],
)
def test_drift_names_the_broken_column_or_table(change, named):
    frames = harbour()
    verdict = judge(frames, frames | {"trips": change(frames["trips"])})
    assert (verdict.stop, list(verdict.drifted)) == ("", named)


def test_steady_trade_has_not_drifted_months_after_training(run):
    assert not run.drift(shop.tables(days=360), at="2024-12-20").drifted.any()


@pytest.mark.parametrize(("at", "said"), [("2024-10-01", "orders stops on 2024-08-27"), ("2023-12-15", "No row of")])
def test_a_stop_leaves_the_earlier_scores_and_can_be_overridden(run, source, tmp_path, capsys, at, said):
    (out := tmp_path / "scores.csv").write_text("earlier")
    assert command("predict", run.folder, source, "--at", at, "--out", out) == 2
    assert said in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
    assert command("predict", run.folder, source, "--at", at, "--out", out, "--skip-checks") == 0
    assert out.read_text().startswith("id,cutoff,prediction")


def test_a_database_is_counted_once(run, source, expected, monkeypatch):
    database = relforge.connect(source)
    run.predict(database, expected[:1])
    asked, rows = [], Engine.rows
    monkeypatch.setattr(Engine, "rows", lambda engine, sql: asked.append(sql) or rows(engine, sql))
    run.predict(database, expected[1:2].assign(cutoff="2024-07-01"))
    assert [sql for sql in asked if "count(*) AS n" in sql and "_rf_row" not in sql] == []


def test_a_run_of_format_1_predicts_as_before_and_notices_what_it_can(run, source, expected, tmp_path):
    folder = shutil.copytree(run.folder, tmp_path / "old")
    (folder / USUAL).unlink()
    result = json.loads((folder / "result.json").read_text())
    (folder / "result.json").write_text(json.dumps(result | {"format_version": 1}))
    old, frames = relforge.load(folder), shop.tables()
    pd.testing.assert_frame_equal(old.predict(source, at=AT), expected)
    with pytest.raises(InputError, match="orders stops on 2024-08-27"):
        old.predict(source, at="2024-10-01")
    for column, value in (("customer", "nobody"), ("placed", pd.Timestamp(0))):
        broken = save(frames | {"orders": frames["orders"].assign(**{column: value})}, tmp_path / column)
        with pytest.raises(InputError, match=rf"orders\.{column} "):
            old.predict(broken, at=AT)
