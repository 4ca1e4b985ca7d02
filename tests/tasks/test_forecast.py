import numpy as np
import pandas as pd
import pytest

from relforge import InputError, Task
from relforge.tasks import forecast as forecasting
from relforge.tasks.evaluate import entities_at, fetch, outcomes
from relforge.tasks.query import parse
from relforge.tasks.rows import eligible_rows
from tests.tasks.shop import CHURN, SHOP, START, as_frame, forecast, link, open_engine, shop_tables, timeline

MONTH = pd.Timedelta(days=30)
CUTOFFS = ["2023-03-01", "2023-06-01", "2023-09-01"]
PEOPLE = {name: SHOP[name] for name in ("customers", "orders")}


def values(engine, entity, target, cutoff):
    record = timeline(engine, entity, timed=True)
    frame = fetch(engine, outcomes(record, entities_at(record, [pd.Timestamp(cutoff)]), parse(target)))
    return frame.sort_values(record.entity_key).iloc[:, -1].tolist()


def one_customer(times, totals):
    orders = pd.DataFrame({"id": range(len(times)), "customer": 1, "at": pd.to_datetime(times), "total": totals})
    return open_engine({"customers": pd.DataFrame({"id": [1], "joined": START}), "orders": orders}, PEOPLE)


def test_the_window_excludes_its_cutoff_and_includes_its_end():
    times = ["2024-02-10 09:00", "2024-03-01 00:00", "2024-03-02 09:00", "2024-03-31 00:00", "2024-03-31 00:01"]
    engine = one_customer(times, [5, 10, 100, 1000, 10000])
    assert values(engine, "customers", "SUM(orders.total, 0, 7, days)", "2024-03-01") == [100]
    assert values(engine, "customers", "SUM(orders.total, 0, 30, days)", "2024-03-01") == [1100]
    assert values(engine, "customers", "SUM(orders.total, 0, 1, months)", "2024-03-01") == [11100]


def test_a_refund_cancels_its_charges_exactly():
    engine = one_customer(["2024-03-02"] * 3, [0.1, 0.2, -0.3])
    assert values(engine, "customers", "SUM(orders.total, 0, 7) > 0", "2024-03-01") == [False]


@pytest.mark.parametrize(("at", "rows"), [("2024-06-01", 0), ("2024-06-10 14:00", 0), ("2024-06-11", 1)])
def test_where_is_judged_from_what_is_visible(at, rows):
    task = Task.parse(f"{CHURN} WHERE COUNT(orders.*, -1, 0, years) > 0")
    assert len(eligible_rows(timeline(one_customer(["2024-06-10"], [1]), "customers", timed=True), task, at)) == rows


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("SUM(products.price * lines.quantity, 0, 30)", lambda w: (w.price * w.quantity).sum()),
        (
            "COUNT(Lines.* WHERE products.KIND = 'toy' OR quantity > 3, 0, 30)",
            lambda w: sum((w.kind == "toy") | (w.quantity > 3)),
        ),
        ("COUNT_DISTINCT(products.kind, 0, 30)", lambda w: w.kind.nunique()),
        ('AVG(lines.quantity WHERE orders.channel = "web", 0, 30)', lambda w: w.quantity[w.channel == "web"].mean()),
        ("MAX(lines.quantity, 0, 30) - MIN(lines.quantity, 0, 30)", lambda w: w.quantity.max() - w.quantity.min()),
    ],
)
def test_labels_agree_with_pandas(shop, target, expected):
    tables = shop_tables()
    flat = tables["lines"].merge(tables["orders"], left_on="order", right_on="id")
    flat = flat.merge(tables["products"], left_on="product", right_on="id")
    wanted = {}
    for cutoff in pd.to_datetime(CUTOFFS):
        window = flat[(flat["at"] > cutoff) & (flat["at"] <= cutoff + MONTH)]
        wanted |= {(key, cutoff): expected(window[window.customer == key]) for key in range(60)}
    found = as_frame(forecast(shop, target, entity="CUSTOMERS", cutoffs=CUTOFFS)).set_index(["id", "cutoff"]).label
    assert found.to_dict() == pytest.approx({row: value for row, value in wanted.items() if not pd.isna(value)})


def test_two_paths_must_be_chosen_between():
    games = pd.DataFrame({"id": [1, 2, 3], "home team": list("AAB"), "away": list("BBA"), "at": START})
    keys = [link("home team", "teams"), link("away", "teams")]
    schema = {"teams": {"primary_key": ["id"]}, "games": {"primary_key": ["id"], "time": "at", "foreign_keys": keys}}
    engine = open_engine({"teams": pd.DataFrame({"id": ["A", "B"]}), "games": games}, schema)
    with pytest.raises(InputError, match=r'VIA games."home team" or VIA games.away'):
        values(engine, "teams", "COUNT(games.*, 0, 7)", "2022-12-30")
    assert values(engine, "teams", 'COUNT(games.* VIA games."home team", 0, 7)', "2022-12-30") == [2, 1]
    assert values(engine, "teams", "COUNT(games.* VIA away, 0, 7)", "2022-12-30") == [1, 2]


@pytest.mark.parametrize("bare", [False, True])
def test_chosen_cutoffs_ignore_stray_dates_and_keep_the_parts_apart(bare):
    tables = shop_tables()
    orders = tables["orders"]
    orders["at"] = (orders["at"].dt.floor("D") if bare else orders["at"]).astype("datetime64[us]")
    end = orders["at"].max()
    orders.loc[:3, "at"] = np.array(["2024-09-01", "2099-01-01", "9999-12-31", "0301-01-01"], "datetime64[us]")
    orders.loc[4, "at"] = pd.NaT
    examples = forecast(open_engine(tables), CHURN)
    first, last = (as_frame(examples).groupby("split").cutoff.agg(end) for end in ("min", "max"))
    assert end - pd.Timedelta(days=4) < last.test + MONTH <= end - pd.Timedelta(days=int(bare))
    assert first.train > START
    assert last.train + MONTH <= first.val
    assert last.val + MONTH <= first.test
    assert any("4 undated rows" in notice for notice in examples.notices)


def test_a_given_cutoff_with_a_partial_window_is_left_out(shop):
    examples = forecast(shop, CHURN, cutoffs=[*CUTOFFS, "2023-12-15"])
    assert examples.rows.cutoff.max() == pd.Timestamp(CUTOFFS[-1])
    assert "2023-12-15" in examples.notices[0]


def test_split_dates_place_the_cutoffs(shop):
    frame = as_frame(forecast(shop, CHURN, split={"val": "2023-07-01", "test": "2023-10-01"}))
    assert frame.groupby("split").cutoff.min()[["val", "test"]].astype(str).tolist() == ["2023-07-01", "2023-10-01"]


def test_two_cutoffs_keep_the_later_for_test(shop):
    frame = as_frame(forecast(shop, CHURN, cutoffs=CUTOFFS[:2]))
    assert ((frame.split == "test") == (frame.cutoff == CUTOFFS[1])).all()


def test_rows_are_bounded_and_do_not_depend_on_file_order(shop, monkeypatch):
    monkeypatch.setattr(forecasting, "MAX_ROWS", 200)
    monkeypatch.setattr(forecasting, "FEW_ROWS", 0)
    shuffled = open_engine({name: table.sample(frac=1, random_state=1) for name, table in shop_tables().items()})
    frame = as_frame(forecast(shop, CHURN))
    assert len(frame) == 200
    pd.testing.assert_frame_equal(frame, as_frame(forecast(shuffled, CHURN)))


def test_history_is_the_label_of_earlier_windows(shop):
    target = "SUM(orders.total WHERE channel = 'web', 0, 30, days)"
    history = forecast(shop, target, entity="customers").history
    assert len(history) == 4
    sql = history[1][1].replace("$as_of", "TIMESTAMP '2023-06-30'").replace('"orders"', "raw.orders")
    found = shop.rows(f"SELECT coalesce(({sql}), 0) FROM raw.customers AS entity ORDER BY id")
    assert [value for (value,) in found] == values(shop, "customers", target, "2023-05-01")


def test_a_label_may_use_a_hidden_column_but_its_history_may_not(shop):
    examples = forecast(shop, "SUM(orders.total, 0, 30) FOR EACH customers", hide=["Orders.Total"])
    assert examples.labels.max() > 100
    assert (examples.history, examples.visibility.hidden) == ((), {"orders": ["total"]})


@pytest.mark.parametrize(
    ("query", "fields", "message"),
    [
        ("COUNT(ordrs.*, 0, 30) FOR EACH customers", {}, "Did you mean 'orders'"),
        ("SUM(orders.channel, 0, 30) FOR EACH customers", {}, "orders.channel is text where a number"),
        ("COUNT(orders.*, 0, 200) FOR EACH customers", {}, "not enough history"),
        ("COUNT(orders.*, 0, 30) > 99 FOR EACH customers", {}, "is 0 in .* rows"),
        (f"{CHURN} WHERE orders.total > 1", {}, "inside an aggregate"),
        (f"{CHURN} WHERE country = 'uk'", {}, "0 labelled rows.*where"),
        (f"{CHURN} WHERE country = 'UK'", {"hide": "customers.country"}, "may not see"),
        ("COUNT(lines.*, 0, 30) FOR EACH orders", {}, "no time but that of orders"),
        (CHURN, {"cutoffs": "2024-01-01"}, "no cutoff has a full 30 days"),
        (CHURN, {"hide": "orders.totl"}, "Did you mean 'orders.total'"),
    ],
)
def test_faults_are_named(shop, query, fields, message):
    with pytest.raises(InputError, match=message):
        forecast(shop, query, **fields)
