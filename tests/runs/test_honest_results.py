"""The simple rule and the alarms, from a run to what it shows."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import relforge
from relforge.cli.display import show_run
from relforge.database.schema import Schema
from relforge.features.feature import Feature
from relforge.runs import steering
from relforge.runs.alarms import doubtful_gain
from relforge.runs.finish import finish
from relforge.runs.records import KeptColumn, KeptFeatures
from relforge.runs.search import Search
from relforge.runs.sources import column_sources

PUMPS, DAYS = 40, 84
TASK = "SUM(fills.litres, 0, 7, days) FOR EACH pumps"
SCHEMA = Schema(
    tables={
        "pumps": {"primary_key": ["pump"]},
        "fills": {"time": "day", "foreign_keys": [{"columns": ["pump"], "references": "pumps"}]},
    }
)


@pytest.fixture(scope="module", autouse=True)
def no_user_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RELFORGE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("RELFORGE_LLM", raising=False)
        yield


def station(known_pumps=PUMPS):
    """Each pump sells at a level of its own, so nothing beats its average."""
    rng = np.random.default_rng(0)
    pump, day = np.divmod(np.arange(PUMPS * DAYS), DAYS)
    litres = rng.lognormal(4, 1.5, PUMPS)[pump] * rng.uniform(0.9, 1.1, len(pump))
    times = pd.Timestamp("2021-03-01 09:00") + pd.to_timedelta(day, "D")
    fills = pd.DataFrame({"pump": pump, "day": times, "litres": litres, "grade": rng.integers(1, 4, len(pump))})
    pumps = pd.DataFrame({"pump": range(known_pumps), "hoses": rng.integers(1, 5, known_pumps)})
    return relforge.connect({"pumps": pumps, "fills": fills}, SCHEMA)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return relforge.run(station(), TASK, tmp_path_factory.mktemp("run"), rounds=1)


def shown(run, capsys):
    show_run(run)
    return capsys.readouterr().out


def test_a_row_at_its_own_time_has_a_linear_model_of_its_columns_and_items_to_beat(tmp_path):
    rng, count = np.random.default_rng(0), 2000
    parcels = pd.DataFrame({"parcel_id": range(count), "km": rng.normal(size=count), "floor": rng.normal(size=count)})
    parcels["sent"] = pd.Timestamp("2021-03-01") + pd.to_timedelta(np.sort(rng.uniform(0, 300, count)), "D")
    boxes = pd.DataFrame({"parcel_id": parcels.parcel_id.repeat(2), "kg": rng.normal(size=2 * count)})
    risk = parcels.km + parcels.floor + boxes.groupby("parcel_id").kg.sum() + rng.logistic(size=count)
    tables = {"parcels": parcels.assign(damaged=risk > 0), "boxes": boxes}
    result = relforge.run(tables, "parcels.damaged", tmp_path / "run", rounds=1).result
    assert result.simple_rule.kind == "own" and result.simple_test > 0.82


def test_a_rule_that_wins_is_the_run(run, tmp_path):
    result, saved = run.result, pd.read_parquet(run.folder / "predictions.parquet")
    assert result.simple_rule.used and result.alarms == []
    assert result.simple_rule.searched_val > result.val
    assert (result.val, result.test) == pytest.approx((result.simple_val, result.simple_test))
    (column,) = run.kept.columns
    assert "litres" in column.meaning and column.meaning in result.simple_rule.description
    again = relforge.load(run.folder).predict(station(), saved[["pump", "cutoff"]], explain=True)
    assert again.prediction.to_numpy() == pytest.approx(saved.prediction.to_numpy())
    assert again.reason_1.str.startswith(column.meaning).all()
    assert run.sql().count("SELECT") == 1 and column.name in run.export("postgres").files["features.sql"]
    refitted = relforge.refit(run, station(), tmp_path / "again")
    assert refitted.result.simple_rule.used and refitted.card.recipes == run.card.recipes
    assert refitted.result.test == pytest.approx(result.test)


def test_every_view_leads_with_the_rule(run, capsys):
    for text in (shown(run, capsys), (run.folder / "report.html").read_text(), run._repr_html_()):
        assert text.index("This run uses a simple rule") < text.index("table alone")


def test_the_paper_keeps_its_own_model_and_orphans_raise_an_alarm(tmp_path, capsys):
    run = relforge.run(station(known_pumps=28), TASK, tmp_path, rounds=1, preset="paper")
    assert list(run.result.blend) == ["lightgbm-paper"]
    assert run.result.simple_val < run.result.val and not run.result.simple_rule.used
    (alarm,) = json.loads((tmp_path / "result.json").read_text())["alarms"]
    assert alarm.startswith("30% of the keys in fills.pump match no row of pumps")
    for text in (shown(run, capsys), (tmp_path / "report.html").read_text(), run._repr_html_()):
        assert text.index(alarm) < text.index("simple rule")


@pytest.mark.parametrize(("missing", "alarms"), [(6, 0), (16, 1)])
def test_a_catalogue_may_lack_more_rows_before_an_alarm(missing, alarms, tmp_path):
    rng = np.random.default_rng(0)
    goods = pd.DataFrame({"good_id": range(40), "weight": rng.normal(size=40)})
    sales = pd.DataFrame({"sale_id": range(1200), "good_id": np.arange(1200) % 40})
    sales["returned"] = goods.weight[sales.good_id].to_numpy() + rng.normal(size=1200) > 0
    task = relforge.Task.parse("sales.returned", group=False)
    run = relforge.run({"goods": goods[missing:], "sales": sales}, task, tmp_path, rounds=1)
    assert sum("orphan" in alarm for alarm in run.result.alarms) == alarms


def test_a_rule_reads_nothing_that_the_user_dropped(run, tmp_path):
    (query,), (column,) = run.kept.queries, run.kept.columns
    with Search(station(), run.manifest.task, tmp_path, run.manifest.settings) as search:
        steering.drop(search, [(query, column.name)])
        assert column.meaning not in {kept.meaning for kept in finish(search).kept.columns}


def test_a_constant_that_wins_can_be_scored_and_refitted(tmp_path):
    """The column helps on the training rows and misleads on all others."""
    rng, split = np.random.default_rng(0), np.repeat(["train", "val", "test"], 150)
    lots = pd.DataFrame({"lot": range(450), "size": rng.normal(size=450)})
    price = np.where(split == "train", 1, -1) * lots["size"] + rng.normal(size=450)
    task = relforge.Task(entity="lots", labels=pd.DataFrame({"lot": lots.lot, "label": price, "split": split}))
    run = relforge.run({"lots": lots}, task, tmp_path / "first", rounds=1)
    assert run.result.simple_rule.used and not run.kept.columns
    assert [alarm.partition(":")[0] for alarm in run.result.alarms] == ["There is no clear lift over chance"]
    again = relforge.refit(run, {"lots": lots}, tmp_path / "again", task=task)
    predictions = again.predict({"lots": lots}, lots[["lot"]], explain=True).prediction
    assert predictions.to_numpy() == pytest.approx(np.median(price[:300]))


def test_a_static_task_is_compared_with_its_best_group(tmp_path):
    rng = np.random.default_rng(0)
    plots = pd.DataFrame({"plot": range(600), "soil": rng.choice(["clay", "loam", "sand"], 600)})
    plots[["slope", "shade", "noise"]] = rng.normal(size=(600, 3))
    odds = 3 * (plots.soil == "loam") + plots.slope - plots.shade - 1
    plots["thrives"] = odds + rng.logistic(size=600) / 2 > 0
    result = relforge.run({"plots": plots}, "plots.thrives", tmp_path, rounds=1).result
    assert result.simple_rule.description == "the usual label of a group (soil)"
    assert result.simple_rule.gain == pytest.approx(result.test - result.simple_test)
    assert result.simple_rule.gain > 2 * result.simple_rule.gain_error and result.alarms == []


def test_a_result_from_before_rules_and_alarms_still_shows(run, tmp_path, capsys):
    path = shutil.copytree(run.folder, tmp_path / "old") / "result.json"
    stored = json.loads(path.read_text())
    path.write_text(json.dumps({key: stored[key] for key in stored if not key.startswith(("simple_", "alarms"))}))
    old = relforge.load(path.parent)
    for text in (shown(old, capsys), old._repr_html_()):
        assert "than a model of the pumps table alone" in text and "simple rule" not in text


@pytest.mark.parametrize(
    ("origin", "sql"),
    [
        ("library", "SELECT sum(f.litres) AS a, max(f.grade) AS b FROM fills AS f WHERE f.pump = entity.pump"),
        (
            "model",
            "WITH own AS (SELECT * FROM fills WHERE pump = entity.pump AND day < $cutoff) "
            "SELECT sum(litres) AS a, max(grade) AS b FROM own",
        ),
    ],
)
def test_only_the_columns_that_read_doubtful_data_count_against_a_run(run, origin, sql):
    feature = Feature(name="both", sql=sql, origin=origin, meanings={"a": "", "b": ""})
    assert column_sources(feature, run.manifest)["a"] - {"fills.day"} == {"fills.*", "fills.pump", "fills.litres"}
    columns = [KeptColumn(name="a", meaning="", importance=0.8), KeptColumn(name="b", meaning="", importance=0.2)]

    def alarm(doubted):
        return doubtful_gain(KeptFeatures(queries=[feature], columns=columns), run.manifest, {doubted: "it is late"})

    assert alarm("fills.litres").startswith("80% of") and "fills.litres (it is late)" in alarm("fills.litres")
    assert alarm("fills.*").startswith("100% of")
    assert alarm("fills.grade") is alarm("pumps.*") is None
