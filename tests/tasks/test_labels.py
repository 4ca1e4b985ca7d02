import numpy as np
import pandas as pd
import pytest

from relforge import InputError, Task
from relforge.database.visibility import Timeline
from relforge.tasks import safeguards
from relforge.tasks.prepare import prepare
from tests.tasks.shop import SHOP, as_frame, forecast, open_engine, shop_tables


def given(engine, label, task=None, **columns):
    labels = pd.DataFrame({"id": range(len(label)), "label": label} | columns)
    return prepare(engine, Task(entity="orders", labels=labels, **task or {}))


@pytest.mark.parametrize(
    ("label", "kind", "classes"),
    [
        ([0, 1], "binary", [0, 1]),
        ([True, True, False], "binary", [False, True]),
        (["yes", "yes", "Yes ", "no"], "binary", ["no", "yes"]),
        (["churned", "churned", "active"], "binary", ["active", "churned"]),
        (["late", "late", "not late"], "binary", ["not late", "late"]),
        (["paid", "paid", "bad"], "binary", ["paid", "bad"]),
        (["b", "a", "c"], "multiclass", ["a", "b", "c"]),
        ([1, 2, 3], "multiclass", [1, 2, 3]),
        (["1.5", "2", "3"], "regression", []),
    ],
)
def test_type_and_positive_class(shop, label, kind, classes):
    examples = given(shop, label * 30)
    assert (examples.type, examples.classes) == (kind, classes)


def test_the_user_can_say_what_the_label_is(shop):
    examples = given(shop, ["yes", "no"] * 30, {"positive": "No"})
    assert examples.labels[:2].tolist() == [0, 1]
    assert "probability of 'no'" in examples.notices[0]
    assert given(shop, [1, 2, 3] * 30, {"metric": "rmse"}).type == "regression"


def test_a_static_split_is_stratified_and_ignores_row_order(shop):
    label = [0] * 160 + [1] * 40
    frame = as_frame(given(shop, label))
    counts = pd.crosstab(frame.split, frame.label).to_dict("index")
    assert counts == {"train": {0: 112, 1: 28}, "val": {0: 24, 1: 6}, "test": {0: 24, 1: 6}}
    pd.testing.assert_frame_equal(frame, as_frame(given(shop, label[::-1], id=np.arange(200.0)[::-1])))


def test_a_csv_with_text_keys_and_numbered_splits(tmp_path):
    keys = [f"{n:03}" for n in range(30)]
    engine = open_engine({"people": pd.DataFrame({"code": [*keys, "7"]})}, {"people": {"primary_key": ["code"]}})
    parts = ["Train", "validation", "TEST"] * 10
    labels = pd.DataFrame({"Code": keys, "Label": [0, 1] * 15, "split_0": parts, "split_1": "train"})
    labels.to_csv(tmp_path / "labels.csv", index=False)
    examples = prepare(engine, Task(entity="people", labels=tmp_path / "labels.csv"))
    assert examples.rows.code.tolist() == keys
    assert examples.split[:3].tolist() == ["train", "val", "test"]


def test_a_split_without_validation_takes_it_from_training(shop):
    split = given(shop, [0, 1] * 50, split=["train"] * 80 + ["test"] * 20).split
    assert (set(split[:80]), set(split[80:])) == ({"train", "val"}, {"test"})


def test_a_class_that_validation_lacks_stays_in_the_list(shop):
    examples = given(shop, ["c"] + ["a", "b"] * 15, split=["train"] + ["train", "val", "test"] * 10)
    assert examples.classes == ["a", "b", "c"]


def test_only_the_test_labels_follow_their_order(shop):
    times, label = pd.date_range("2024-01-01", periods=100), np.array(["gold", "gold", "gold", "lead"] * 25)
    first = given(shop, label, cutoff=times)
    test = first.split == "test"
    label[test] = np.roll(label[test], 1)
    second = given(shop, label, cutoff=times)
    assert (first.classes, first.notices, first.visibility) == (second.classes, second.notices, second.visibility)
    pd.testing.assert_frame_equal(as_frame(first)[~test], as_frame(second)[~test])
    assert (first.labels != second.labels).any()


def test_an_entity_without_a_key_is_told_which_column_would_do():
    engine = open_engine({"lines": shop_tables()["lines"]}, {"lines": {}})
    with pytest.raises(InputError, match=r"lines has no primary key.*'id' is unique"):
        forecast(engine, "lines.quantity")


def test_unlabelled_unknown_and_repeated_rows_are_counted(shop):
    examples = given(shop, [0, 1] * 20 + [None, 1, 0], id=[*range(41), 9999, 0])
    assert len(examples.rows) == 40
    assert [notice[:14] for notice in examples.notices] == ["Left out 1 row"] * 3


@pytest.mark.parametrize(
    ("label", "task", "columns", "message"),
    [
        ([0] * 99 + [1], {}, {}, "0 in 99 rows, 1 in 1 row"),
        ([0, 1] * 5, {}, {}, "10 labelled rows"),
        ([0, 1], {}, {"id": 7, "cutoff": "2024-01-01"}, "id 7, cutoff 2024-01-01.* two labels: 0 and 1"),
        ([0, 1], {}, {"id": [1, 7.5]}, "row 2 .* 'id' is 7.5"),
        (["0", "1"] * 20 + ["about 0"], {}, {}, "holds numbers, but also 'about 0'"),
        ([0, 1], {}, {"id": [9998, 9999]}, "name no row of orders"),
        ([0, 1], {}, {"cutoff": ["2024-01-01", None]}, "row 2 .* 'cutoff' is empty"),
        ([0, 1], {}, {"date": pd.Timestamp("2024-01-01")}, "'date' but has no `cutoff`"),
        ([0, 1] * 20, {}, {"split": "holdout"}, "'holdout'"),
        ([0, 1] * 20, {"split": "fold"}, {}, "no column 'fold'"),
        ([0, 1] * 20, {"freeze": "2024-01-01"}, {}, "`freeze` needs"),
        ([0, 1, 2] * 20, {"metric": "auroc"}, {}, "needs 2 classes"),
        ([*range(40), "tbd"], {}, {}, "holds 'tbd'"),
    ],
)
def test_faults_are_named(shop, label, task, columns, message):
    with pytest.raises(InputError, match=message):
        given(shop, label, task, **columns)


def test_a_column_is_predicted_at_its_rows_own_time(shop):
    examples = forecast(shop, "orders.late", horizon="10 days")
    rule, frame, gap = examples.visibility, as_frame(examples), pd.Timedelta(days=10)
    assert (rule.own_time, rule.target, rule.horizon) == (True, "late", gap)
    cutoffs = frame.groupby("split").cutoff
    assert cutoffs.max().train + gap <= cutoffs.min().val
    assert cutoffs.max().val + gap <= cutoffs.min().test
    assert cutoffs.max().test + gap <= shop_tables()["orders"]["at"].max()


def test_a_late_label_is_purged_by_its_own_clock():
    tables = shop_tables()
    tables["orders"]["settled"] = tables["orders"]["at"] + pd.Timedelta(days=20)
    engine = open_engine(tables, SHOP | {"orders": SHOP["orders"] | {"known_at": {"late": "settled"}}})
    cutoffs = as_frame(forecast(engine, "orders.late")).groupby("split").cutoff
    assert cutoffs.max().train + pd.Timedelta(days=20) <= cutoffs.min().val


def test_a_condition_hides_every_column_that_it_reads(shop):
    examples = forecast(shop, "orders.total > 50 AND channel = 'web'", static=True)
    assert list(examples.rows) == ["id"]
    assert examples.labels.tolist() == shop_tables()["orders"].eval("total > 50 and channel == 'web'").tolist()
    assert not {"channel", "total"} & set(Timeline(shop, examples.visibility).columns("orders"))


def test_suspects_are_hidden_and_named_unless_allowed(shop, monkeypatch):
    suspects = {("orders", "total"): "it copies the label", ("orders", "channel"): "it is written with it"}
    monkeypatch.setattr(safeguards, "find_target_leaks", lambda engine, examples: suspects)
    examples = forecast(shop, "orders.late", allow=["orders.Channel"])
    assert examples.left_out == {"orders.total": "it copies the label"}
    assert examples.visibility.hidden == {"orders": ["total"]}
    assert "orders.total" in examples.notices[-1]


def test_sql_reads_the_sources_tables(shop):
    examples = prepare(shop, Task(entity="orders", sql='SELECT id, "at" AS cutoff, total AS label FROM orders;'))
    assert (examples.type, examples.visibility.own_time, len(examples.rows)) == ("regression", True, 700)


@pytest.mark.parametrize("sql", ["DROP VIEW raw.orders", "SELECT 1; SELECT 2", "SELECT * FROM nothing", "SELEC"])
def test_sql_must_be_one_working_select(shop, sql):
    with pytest.raises(InputError, match="`sql`"):
        prepare(shop, Task(entity="orders", sql=sql))
