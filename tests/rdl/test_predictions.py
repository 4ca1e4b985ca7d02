from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from relforge.errors import InputError
from relforge.ml.rdl import GRAPH_MODELS, TABULAR_MODELS, GraphModel
from tests.rdl.databases import END, MIDDLE, SHOP, fit, open_timeline, shop, shop_rows

pytestmark = pytest.mark.usefixtures("extra")
ROWS = shop_rows()
LABELS = np.random.default_rng(0).integers(2, size=len(ROWS))
assert_same = np.testing.assert_array_equal


def customers(tables, **rule):
    return open_timeline(tables, SHOP, "customers", timed=True, **rule)


def fit_shop(timeline, **settings):
    """Few neighbours, so that the choice among them matters."""
    return fit(timeline, ROWS, LABELS, as_of=MIDDLE, **{"layers": 3, "neighbours": 2, "recent": 3} | settings)


@pytest.fixture(scope="module")
def timeline():
    return customers(shop())


@pytest.fixture(scope="module")
def other_future():
    """The same past in another row order. After MIDDLE, rows are removed, added and changed."""
    tables = shop()
    orders, lines, couriers = tables["orders"], tables["lines"], tables["couriers"]
    still_open, later = ~(orders["closed"] <= MIDDLE), orders["placed"] > MIDDLE
    orders.loc[still_open, ["refund", "courier", "closed"]] = [1e6, 0, END - pd.Timedelta(minutes=7)]
    orders.loc[later, ["customer", "note"]] = [3, "something new"]
    lines.loc[lines["order"].isin(orders["id"][later]), "price"] = -1e6
    couriers.loc[couriers["hired"] > MIDDLE, "speed"] = 1e6
    tables["orders"] = pd.concat([orders, orders[later].assign(id=orders["id"] + 1000)])
    tables["customers"] = tables["customers"][tables["customers"]["joined"] <= MIDDLE]
    return {name: frame.sample(frac=1, random_state=0) for name, frame in tables.items()}


@pytest.fixture(scope="module", params=GRAPH_MODELS + TABULAR_MODELS)
def model(request, timeline):
    return fit_shop(timeline, model=request.param)


def test_changing_the_future_changes_no_prediction(model, timeline, other_future):
    changed = customers(other_future)
    assert_same(model.predict(changed, ROWS), model.predict(timeline, ROWS))
    later = shop_rows([END])
    assert np.abs(model.predict(changed, later) - model.predict(timeline, later)).max() > 1e-4


def test_one_entity_scores_the_same_alone_in_a_batch_and_after_reloading(model, timeline, tmp_path):
    together = model.predict(timeline, ROWS)
    assert len(set(together)) > 30
    assert_same([model.predict(timeline, ROWS.iloc[[i]])[0] for i in range(0, 80, 9)], together[::9])
    model.save(tmp_path)
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".npz"]
    assert_same(GraphModel.load(tmp_path).predict(timeline, ROWS[::-1]), together[::-1])


def test_training_depends_on_the_seed_but_not_on_the_future_or_file_order(timeline, other_future):
    changed = customers(other_future)
    first, again, reseeded = (
        fit_shop(source, seed=seed, dropout=0.1, pretraining_steps=2).predict(timeline, ROWS)
        for source, seed in ((timeline, 0), (changed, 0), (timeline, 1))
    )
    assert_same(first, again)
    assert np.abs(first - reseeded).max() > 1e-3


def test_nothing_after_a_freeze_is_seen(timeline, other_future):
    model, rows = fit_shop(timeline), shop_rows([MIDDLE + timedelta(days=30)])
    assert_same(*(model.predict(customers(tables, freeze=MIDDLE), rows) for tables in (shop(), other_future)))


def test_empty_tables_new_entities_and_no_rows_can_be_scored(model, timeline):
    tables = shop()
    emptied = customers(tables | {"orders": tables["orders"][:0], "lines": tables["lines"][:0]})
    assert np.isfinite(model.predict(emptied, pd.DataFrame({"id": [1, 999], "cutoff": END}))).all()
    assert len(model.predict(timeline, ROWS[:0])) == 0


def test_folding_the_column_encoders_into_the_first_layer_changes_nothing(timeline, tmp_path):
    from relforge.ml.rdl.encoders import ResNetRows
    from relforge.ml.rdl.network import Stages

    class Unfolded(ResNetRows):
        pass

    model = fit_shop(timeline)
    model.save(tmp_path)
    assert_same(GraphModel.load(tmp_path, Stages(rows=Unfolded)).predict(timeline, ROWS), model.predict(timeline, ROWS))


def test_bad_input_names_its_cause(timeline, tmp_path):
    model, tables = fit_shop(timeline), shop()
    with pytest.raises(InputError, match=r"lines\.price"):
        model.predict(customers(tables | {"lines": tables["lines"].drop(columns="price")}), ROWS)
    with pytest.raises(InputError, match="cutoff"):
        model.predict(timeline, ROWS[["id"]])
    with pytest.raises(InputError, match="key of customers"):
        model.predict(timeline, ROWS.assign(id="x"))
    with pytest.raises(InputError, match="no readable graph model"):
        GraphModel.load(tmp_path)
    with pytest.raises(InputError, match="device 'abacus'"):
        fit_shop(timeline, device="abacus")


def test_validation_rows_of_one_class_still_give_a_model_that_reloads(timeline, tmp_path):
    fit(timeline, ROWS, LABELS * (np.arange(len(ROWS)) % 4 > 0)).save(tmp_path)
    assert np.isnan(GraphModel.load(tmp_path).attempts[0].val)


def test_odd_names_and_composite_keys_work():
    name, column = 'my "table".v2', "distance, km"
    tables = {
        name: pd.DataFrame({"a b": [1, 12, 1] * 4, "цена": range(12)}),
        "order": pd.DataFrame({"a b": [1, 1, 12], "цена": [0, 0, 1], column: [1.5, 2.5, None]}),
    }
    key = ["a b", "цена"]
    schema = {name: {"primary_key": key}, "order": {"foreign_keys": [{"columns": key, "references": name}]}}
    timeline = open_timeline(tables, schema, name)
    predictions = fit(timeline, tables[name], np.arange(12) % 3 % 2).predict(timeline, tables[name])
    assert len(set(predictions)) == 3
