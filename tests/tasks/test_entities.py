"""Entities made of a column's values, entities without a time, and columns of undated tables."""

import duckdb
import numpy as np
import pandas as pd
import pytest

import relforge
from relforge import InputError, Task
from relforge.database.engine import Engine
from relforge.database.visibility import Timeline
from relforge.runs.inspection import inspect
from relforge.runs.refit import refit
from relforge.tasks.prepare import keyed, prepare
from relforge.tasks.rows import eligible_rows
from tests.tasks.shop import CHURN, SHOP, START, as_frame, forecast, link, open_engine, shop_tables

UNDATED = SHOP | {"customers": {"primary_key": ["id"]}}
IDLE = "COUNT(rides.*, 0, 14, days) = 0 FOR EACH rides.card"


def rides(cards=80, size=1500):
    random = np.random.default_rng(1)
    card = random.integers(cards, size=size)
    began = random.uniform(0, 150, cards)[card]
    moments = START + pd.to_timedelta(random.uniform(began, 200), unit="D").round("s")
    return pd.DataFrame({"card": [f"k{n}" for n in card], "boarded": moments, "fare": random.gamma(2, 2, size)})


def test_a_file_of_events_is_run_scored_exported_and_refitted(tmp_path):
    table = rides()
    table.to_csv(tmp_path / "rides.csv", index=False)
    run = relforge.run(tmp_path / "rides.csv", IDLE, tmp_path / "run", rounds=1)
    assert inspect(relforge.connect(tmp_path / "rides.csv"), Task.parse(IDLE)).task

    later = pd.concat([table, table.tail(3).assign(card="new", boarded=pd.date_range(START, periods=3))])
    later.to_csv(tmp_path / "export.csv", index=False)
    run, at = relforge.load(tmp_path / "run"), START + pd.Timedelta("100D")
    scores = run.predict(tmp_path / "export.csv", at=at)
    assert set(scores.card) == set(later.card[later.boarded <= at]) < set(later.card)
    again = run.predict({"rides": later[later.boarded <= at]}, scores[["card", "cutoff"]])
    assert again.prediction.tolist() == pytest.approx(scores.prediction.tolist())

    ours = run.features(tmp_path / "export.csv", at=at).set_index("card").select_dtypes("float")
    with duckdb.connect() as database:
        database.register("rides", later)
        database.register("task_rows", scores[["card", "cutoff"]])
        theirs = database.execute(run.export("duckdb").files["features.sql"]).df().set_index("card")
    np.testing.assert_allclose(theirs.loc[ours.index, ours.columns].astype(float), ours, rtol=1e-4, atol=1e-4)

    refitted = refit(run, tmp_path / "export.csv", tmp_path / "refit")
    assert "new" in set(pd.read_parquet(refitted.folder / "predictions.parquet").card)


def test_columns_with_the_same_name_and_values_are_linked():
    table = rides()
    fines = table.head(200).rename(columns={"card": "Card"})
    games = table.head(200).assign(card="ace")
    schema = {name: {"time": "boarded"} for name in ("rides", "fines", "games")}
    database = open_engine({"rides": table, "fines": fines, "games": games}, schema).database
    links = keyed(database, Task.parse(IDLE)).schema.relationships
    assert sorted(map(str, links)) == ["fines.Card -> rides.card", "rides.card -> rides.card"]


def test_a_foreign_key_means_its_parent(shop):
    task = Task.parse("COUNT(orders.*, 0, 30, days) = 0 FOR EACH orders.customer")
    assert prepare(Engine(keyed(shop.database, task)), task).visibility.entity == "customers"


def test_an_undated_entity_exists_from_its_first_sign():
    tables = shop_tables()
    orders = tables["orders"]
    orders = tables["orders"] = orders[orders["at"] > START + pd.to_timedelta(5 * orders.customer, unit="D")]
    engine, first = open_engine(tables, UNDATED), orders.groupby("customer")["at"].min()
    examples = forecast(engine, CHURN)
    for cutoff, rows in as_frame(examples).groupby("cutoff"):
        assert set(rows.id) == set(first.index[first <= cutoff])

    at, rule = START + pd.Timedelta("99D"), examples.visibility
    assert set(eligible_rows(Timeline(engine, rule), examples.task, at).id) == set(first.index[first <= at])
    saved_earlier = type(rule).model_validate(rule.model_dump(exclude={"signs"}))
    assert len(eligible_rows(Timeline(engine, saved_earlier), examples.task, at)) == 60


def test_a_sign_may_come_through_an_undated_table():
    table = rides()
    cards = pd.DataFrame({"card": [f"k{n}" for n in range(80)], "holder": np.arange(80) // 2})
    schema = {
        "people": {"primary_key": ["id"]},
        "cards": {"primary_key": ["card"], "foreign_keys": [link("holder", "people")]},
        "rides": {"time": "boarded", "foreign_keys": [link("card", "cards")]},
    }
    engine = open_engine({"people": pd.DataFrame({"id": range(40)}), "cards": cards, "rides": table}, schema)
    first = table.merge(cards).groupby("holder").boarded.min()
    for cutoff, rows in as_frame(forecast(engine, "COUNT(rides.*, 0, 14) FOR EACH people")).groupby("cutoff"):
        assert set(rows.id) == set(first.index[first <= cutoff])


def test_a_column_of_an_undated_table_with_dated_events_is_ambiguous(shop):
    engine = open_engine(shop_tables(), UNDATED)
    with pytest.raises(InputError, match="static: true") as refusal:
        forecast(engine, "customers.country")
    assert CHURN in str(refusal.value)
    assert len(forecast(engine, "customers.country", static=True).rows) == 60
    assert Task.parse("customers.country FOR EACH customers WHERE id > 3 static").static


def test_a_number_too_large_to_add_is_named():
    tables = shop_tables()
    tables["orders"]["total"] = tables["orders"].total.astype(float).mask(lambda total: total > 97, -1e200)
    engine = open_engine(tables)
    for target in ("AVG(orders.total, 0, 30)", "MIN(orders.total, 0, 30)"):
        with pytest.raises(InputError, match=r"orders\.total.*too large"):
            forecast(engine, target, entity="customers")
    assert forecast(engine, "SUM(orders.total WHERE ABS(orders.total) < 1e15, 0, 30)", entity="customers")
