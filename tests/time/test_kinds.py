"""Each table's account of when its rows came to exist, found under names that say nothing."""

import numpy as np
import pandas as pd
import pytest

from relforge import Task, connect
from relforge.database.engine import Engine
from relforge.database.schema import Schema
from relforge.database.schema_file import read_schema, write_schema
from relforge.database.visibility import Timeline
from relforge.runs.inspection import inspect
from relforge.tasks.prepare import prepare
from tests.time.worlds import Club, days

START, END = pd.Timestamp("2021-01-01"), pd.Timestamp("2022-01-01")
SHOPS, SALES = 120, 3000
FORECAST = "COUNT(sales.*, 0, 14, days) FOR EACH shops"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def trade(rng):
    shops = pd.DataFrame({"shop_id": range(1, SHOPS + 1), "a": START - days(rng.uniform(10, 400, SHOPS))})
    sales = pd.DataFrame({"sale_id": range(1, SALES + 1), "shop_id": rng.integers(1, SHOPS + 1, SALES)})
    return {"shops": shops, "sales": sales.assign(a=START + days(np.sort(rng.uniform(0, 365, SALES))))}


def table(tables, name):
    return connect(tables).schema.tables[name]


def seen(tables, query=FORECAST, schema=None, **fields):
    engine = Engine(connect(tables, schema))
    examples = prepare(engine, Task.parse(query, **fields))
    return Timeline(engine, examples.visibility), examples


def count(timeline, name, moment):
    return timeline.engine.value(f"SELECT count(*) FROM ({timeline.snapshot(name, f'TIMESTAMP {str(moment)!r}')})")


def test_undated_tables_are_items_attributes_or_unknown(trade, rng):
    undated = {
        "lines": {"sale_id": trade["sales"].sale_id.repeat(2), "good_id": rng.integers(1, 31, 2 * SALES)},
        "goods": {"good_id": range(1, 31), "a": rng.random(30)},
        "refunds": {"sale_id": trade["sales"].sale_id[::7], "a": 1},
        "complaints": {"shop_id": rng.integers(1, SHOPS + 1, 900), "a": 1},
        "leases": {"shop_id": range(1, SHOPS + 1), "b": 2},
    }
    tables = trade | {name: pd.DataFrame(columns) for name, columns in undated.items()}
    found = {facts.name: (facts.kind, facts.account) for facts in inspect(connect(tables)).tables}
    assert found == {
        "shops": ("events", "from a"),
        "sales": ("events", "from a"),
        "lines": ("items", "from its row of sales"),
        "goods": ("attributes", "always"),
        "refunds": ("unknown", "never"),
        "complaints": ("unknown", "never"),
        "leases": ("attributes", "from its row of shops"),
    }
    timeline, examples = seen(tables)
    assert set(tables) - set(timeline.tables) == {"refunds", "complaints"}
    assert "`kind: attributes`" in examples.left_out["complaints.*"]
    assert "complaints" in seen(tables, allow=["complaints.*"])[0].tables


@pytest.mark.parametrize(("kind", "is_used"), [(None, False), ("attributes", True)])
def test_a_schema_that_gives_no_account_does_not_let_a_table_in(trade, rng, kind, is_used):
    link = {"foreign_keys": [{"columns": ["shop_id"], "references": "shops"}]}
    tables = {"shops": {"primary_key": ["shop_id"], "time": "a"}, "sales": {"time": "a", **link}}
    schema = Schema(tables=tables | {"notes": {"kind": kind, **link}})
    timeline, _ = seen(trade | {"notes": pd.DataFrame({"shop_id": rng.integers(1, SHOPS, 500)})}, schema=schema)
    assert ("notes" in timeline.tables) == is_used


@pytest.mark.parametrize("seed", range(6))
def test_a_written_schema_says_all_that_was_inferred(seed, tmp_path):
    tables = Club(seed).tables()
    inferred = connect(tables).schema
    write_schema(inferred, tmp_path / "schema.yaml")
    assert connect(tables, tmp_path / "schema.yaml").schema == read_schema(tmp_path / "schema.yaml") == inferred


def test_an_undated_row_of_the_entity_is_seen_from_its_first_dated_one(trade):
    tills = pd.DataFrame({"till_id": range(1, 601), "shop_id": np.resize(trade["shops"].shop_id, 600)})
    sales = trade["sales"].drop(columns="shop_id").assign(till_id=np.arange(SALES) // 5 + 1)
    timeline, _ = seen({"shops": trade["shops"], "tills": tills, "sales": sales})
    middle = pd.Timestamp("2021-07-01")
    assert count(timeline, "tills", middle) == sales.till_id[sales.a <= middle].nunique() < 400


def test_a_row_that_exists_only_for_one_outcome_stays_out(trade, rng):
    leaves = rng.random(SHOPS) < 0.5
    labels = pd.DataFrame({"shop_id": trade["shops"].shop_id, "cutoff": pd.Timestamp("2021-06-01"), "label": leaves})
    forms = {"exits": leaves & (rng.random(SHOPS) < 0.7), "surveys": rng.random(SHOPS) < 0.5}
    tables = trade | {name: pd.DataFrame({"shop_id": labels.shop_id[has], name: 1}) for name, has in forms.items()}
    examples = prepare(Engine(connect(tables)), Task(entity="shops", labels=labels))
    assert (list(examples.left_out), list(examples.doubts)) == (["exits.*"], ["surveys.*"])


@pytest.mark.parametrize(
    ("frequency", "zone", "period", "window"),
    [
        ("D", "UTC", "day", "1, days"),
        ("W-MON", "America/Denver", "week", "7, days"),
        ("MS", "Australia/Perth", "month", "30, days"),
        ("QS", "UTC", "quarter", "3, months"),
    ],
)
def test_a_forecast_of_totals_is_of_the_period_after_the_last_one_seen(trade, frequency, zone, period, window):
    starts = pd.date_range("2021-01-01", periods=16, freq=frequency, tz=zone).tz_convert(None)
    totals = trade["shops"][["shop_id"]].merge(pd.DataFrame({"a": starts, "b": np.arange(16) + 0.5}), how="cross")
    timeline, examples = seen({"shops": trade["shops"], "sums": totals}, f"SUM(sums.b, 0, {window}) FOR EACH shops")
    assert (timeline.schema.tables["sums"].kind, timeline.schema.tables["sums"].period) == ("totals", period)
    labels = examples.rows.assign(label=examples.labels).groupby("cutoff").label.agg(["min", "max"])
    for cutoff, (lowest, highest) in labels.iterrows():
        assert lowest == highest == count(timeline, "sums", cutoff) / SHOPS + 0.5
    assert labels["max"].max() >= 14.5


def test_a_row_waits_for_a_later_parent_unless_that_is_a_scheduled_event(trade, rng):
    sales = trade["sales"]
    deposits = sales[["sale_id"]].assign(a=sales.a - days(rng.uniform(5, 20, SALES)))
    shows = pd.DataFrame({"show_id": range(1, 61), "a": START + days(rng.uniform(0, 365, 60))})
    tickets = shows.loc[shows.index.repeat(30)].assign(a=lambda rows: rows.a - days(rng.uniform(1, 50, 1800)))
    timeline, _ = seen(trade | {"deposits": deposits, "shows": shows, "tickets": tickets})
    middle = pd.Timestamp("2021-07-01")
    assert count(timeline, "deposits", middle) == (sales.a <= middle).sum()
    assert count(timeline, "tickets", middle) == (tickets.a <= middle).sum()


def test_a_date_that_lines_share_is_a_deadline_and_one_of_their_own_is_their_time(trade, rng):
    sales = trade["sales"]
    lines = sales.loc[sales.index.repeat(rng.integers(1, 4, SALES)), ["sale_id", "a"]]
    shared, own = lines.a + days(lines.sale_id % 9 + 5), lines.a + days(rng.gamma(3, 3, len(lines)))
    found = connect(trade | {"due": lines.assign(a=shared), "sent": lines.assign(a=own)}).schema.tables
    assert [(found[name].kind, found[name].time) for name in ("due", "sent")] == [("items", None), ("events", "a")]


def test_a_table_that_ends_at_its_later_date_is_recorded_then(trade, rng):
    rows = trade["sales"].assign(sale_id=[f"s{n:x}" for n in rng.permutation(10**6)[:SALES]])
    rows = rows.assign(b=(rows.a + days(rng.uniform(2, 40, SALES))).dt.normalize()).query("b < @END")
    timeline, examples = seen(trade | {"sales": rows})
    assert timeline.schema.tables["sales"].recorded == "b"
    assert examples.rows.cutoff.max() + examples.horizon < END - pd.Timedelta(days=30)


def test_what_follows_from_a_late_date_is_as_late(trade, rng):
    sales = trade["sales"].assign(tier=rng.choice(list("abc"), SALES), distance=rng.uniform(1, 9, SALES))
    hours = sales.distance * 20 + rng.gamma(2, 12, SALES)
    sales["b"] = sales.a + days(hours / 24)
    sales["minutes"], sales["fee"] = (hours * 60).round(), np.log(hours).round(2)
    sales["workdays"] = np.busday_count(*(sales[name].to_numpy("datetime64[D]") for name in "ab"))
    sales["band"] = pd.cut(hours, [0, 80, 150, 999], labels=["z", "x", "y"]).astype(str)
    sales["breach"] = hours > sales.tier.map({"a": 60, "b": 120, "c": 180})
    late = {"b", "minutes", "fee", "workdays", "band", "breach"}
    assert table(trade | {"sales": sales}, "sales").known_at == dict.fromkeys(late, "b")


def test_a_column_that_tells_of_later_rows_is_left_out(trade, rng):
    sales = trade["sales"]
    returns = sales.sample(500, random_state=0)[["sale_id", "a"]].assign(wait=rng.uniform(2, 30, 500))
    sales["b"], sales["c"] = sales.sale_id.isin(returns.sale_id), returns.wait.round()
    returns["a"] += days(returns.pop("wait"))
    assert table(trade | {"returns": returns}, "sales").ignore == ["b", "c"]


def test_a_date_that_moves_on_is_left_out_and_one_past_the_export_is_a_plan(trade, rng):
    sales = trade["sales"]
    sales["touched"] = (sales.a + days(rng.exponential(9, SALES) * (rng.random(SALES) < 0.5))).clip(upper=END)
    sales["b"] = (sales.a + days(rng.gamma(4, 3, SALES))).where(lambda moments: moments < END)
    sales["c"] = (sales.a + days(rng.gamma(4, 5, SALES))).where(rng.random(SALES) < 0.7)
    found = table(trade, "sales")
    assert (found.ignore, found.known_at) == (["touched"], {"b": "b"})


def test_a_column_that_tells_of_its_subjects_later_rows_is_left_out(trade, rng):
    sales = trade["sales"].assign(amount=rng.gamma(2, 9, SALES).round(2))
    shops = sales.groupby("shop_id")
    hindsight = {
        "b": np.where(shops.a.shift(-1).isna(), "yes", "no"),
        "c": shops.a.transform("size"),
        "d": shops.amount.transform("sum"),
        "e": shops.a.transform("max").dt.normalize(),
        "f": (shops.a.shift(-1) - sales.a).dt.days,
    }
    so_far = {"g": shops.cumcount(), "h": shops.amount.cumsum(), "i": shops.a.diff().dt.days}
    assert table({"sales": sales.assign(**hindsight, **so_far)}, "sales").ignore == list(hindsight)


def test_a_subject_with_a_placeholder_for_its_time_exists_from_its_first_row(trade):
    trade["shops"].loc[:10, "a"] = pd.Timestamp("1900-01-01")
    trade["sales"] = trade["sales"].query("shop_id > 10 or a > '2021-08-01'")
    timeline, examples = seen(trade)
    assert count(timeline, "shops", pd.Timestamp("2021-07-01")) == SHOPS - 10
    first_rows = examples.rows.groupby("shop_id").cutoff.min()
    assert len(first_rows) == SHOPS and (first_rows.loc[:10] > "2021-08-01").all()


def test_events_that_have_mostly_lost_their_time_keep_the_rest(trade, rng):
    moments = pd.Series(START + days(rng.uniform(0, 365, 1000)))
    moments[:700] = pd.Timestamp("1970-01-01")
    calls = pd.DataFrame({"shop_id": rng.integers(1, SHOPS + 1, 1000), "a": moments})
    timeline, _ = seen(trade | {"calls": calls})
    assert count(timeline, "calls", END) == 300
    assert count(timeline, "calls", START) == 0


def test_a_key_with_a_type_links_each_row_to_one_table(trade, rng):
    is_shop = rng.random(900) < 0.4
    notes = pd.DataFrame(
        {"a": np.where(is_shop, "App\\Shop", "App\\Sale"), "c": START + days(rng.uniform(366, 380, 900))}
    )
    notes["b"] = np.where(is_shop, rng.integers(1, SHOPS + 1, 900), rng.integers(1, SALES + 1, 900))
    timeline, _ = seen(trade | {"notes": notes})
    links = {link.parent: link.columns[0] for link in timeline.relationships if link.child == "notes"}
    counts = timeline.engine.rows(f"SELECT count({links['shops']}), count({links['sales']}) FROM timeline.notes")
    assert counts == [(is_shop.sum(), (~is_shop).sum())]


def test_a_table_of_predictions_is_never_read(trade, rng):
    scores = trade["shops"][["shop_id"]].assign(cutoff=START, prediction=rng.random(SHOPS), reason_1="few sales")
    assert "risk" not in seen(trade | {"risk": scores})[0].tables
