"""The sampler against the timeline's own SQL. It is plain numpy, so these tests need no extra."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from relforge.database.sql import literal
from relforge.ml.rdl import GraphSettings, sampler
from relforge.ml.rdl.graph import Graph
from relforge.ml.rdl.plan import fit_plan
from relforge.ml.rdl.sampler import Sampler, Seeds
from tests.rdl.databases import MIDDLE, SHOP, START, key, open_timeline, shop, shop_rows

EVERYTHING = GraphSettings(layers=3, neighbours=10_000, recent=10_000)
VALUES = {"customers": "income", "orders": "refund", "couriers": "speed", "lines": "price"}


def sampling(timeline, settings=EVERYTHING):
    plan = fit_plan(timeline, settings, None)
    return Sampler(Graph(timeline, plan), plan, settings)


def draw(source, rows):
    (sample,) = source.samples(Seeds.of(source.graph, rows))
    return sample


def sampled_cells(source, sample, table):
    """The encoded value of VALUES[table] at each node, in ascending order."""
    nodes = sample.nodes[table]
    place = [column.name for column in source.plan.tables[table].columns["numerical"]].index(VALUES[table])
    return np.sort(nodes.cells["numerical"][nodes.row, place, 1])


def visible_cells(timeline, source, table, as_of, entity_row):
    """The same for every row of the table that SQL shows to the entity."""
    entities = timeline.view(timeline.visibility.entity)
    values = timeline.engine.arrow(
        f"SELECT s.{VALUES[table]} FROM {entities} e, LATERAL ({timeline.snapshot(table, literal(as_of), 'e')}) s "
        f"WHERE e.id = {entity_row}"
    )[0].combine_chunks()
    (column,) = (column for column in source.plan.tables[table].flat if column.name == VALUES[table])
    return np.sort(column.encode(values, None)[:, 1])


@pytest.mark.parametrize("freeze", [None, MIDDLE - timedelta(days=10)])
@pytest.mark.parametrize("own_time", [False, True])
def test_deep_samples_hold_only_rows_and_cells_that_the_timeline_shows(freeze, own_time):
    tables = shop()
    entity = "orders" if own_time else "customers"
    timeline = open_timeline(tables, SHOP, entity, timed=True, own_time=own_time, freeze=freeze)
    source = sampling(timeline)
    rows = tables["orders"][["id", "placed"]].set_axis(["id", "cutoff"], axis=1) if own_time else shop_rows()
    compared = 0
    for place in range(0, 80, 8):
        entity_row, cutoff = rows["id"][place], rows["cutoff"][place].to_pydatetime()
        as_of = min(cutoff, freeze or cutoff)
        sample = draw(source, rows.iloc[[place]])
        for table in VALUES:
            found = sampled_cells(source, sample, table)
            assert set(found) - {0} <= set(visible_cells(timeline, source, table, as_of, entity_row))
            assert not (sample.nodes[table].age < (cutoff - as_of) / timedelta(days=1)).any()
            compared += np.count_nonzero(found)
    assert compared > 20


def test_an_order_sees_all_its_own_lines_at_its_own_time():
    tables = shop()
    timeline = open_timeline(tables, SHOP, "orders", timed=True, own_time=True)
    rows = tables["orders"][["id", "placed"]].set_axis(["id", "cutoff"], axis=1).dropna()
    sample = draw(sampling(timeline, GraphSettings(layers=1)), rows)
    (lines,) = (pairs for edge, pairs in sample.edges.items() if edge.source == "lines")
    assert len(lines.source) == tables["lines"]["order"].isin(rows["id"]).sum() > 1000


def test_a_customer_gets_all_visible_orders_or_the_latest_with_their_full_count():
    tables = shop()
    timeline = open_timeline(tables, SHOP, "customers", timed=True)
    customer = tables["customers"]["joined"].idxmin()
    placed = tables["orders"].query("customer == @customer and placed <= @MIDDLE")["placed"]
    ages = np.sort((MIDDLE - placed) / timedelta(days=1))
    for recent in (100, 2):
        source = sampling(timeline, GraphSettings(layers=1, recent=recent))
        sample = draw(source, pd.DataFrame({"id": [customer], "cutoff": [MIDDLE]}))
        assert np.sort(sample.nodes["orders"].age) == pytest.approx(ages[:recent])
        assert [edges.degree.tolist() for edges in sample.edges.values()] == [[len(ages)]]
    assert len(ages) > 2


def test_a_late_key_is_no_edge_in_either_direction_until_it_is_known():
    tables = shop()
    tables["couriers"]["hired"] = START - timedelta(hours=1)
    timeline = open_timeline(tables, SHOP, "couriers", timed=True)
    sample = draw(sampling(timeline, GraphSettings(layers=1)), pd.DataFrame({"id": range(9), "cutoff": MIDDLE}))
    assert sum(edges.degree.sum() for edges in sample.edges.values()) == (tables["orders"]["closed"] <= MIDDLE).sum()
    timeline = open_timeline(tables, SHOP, "orders", timed=True)
    sample = draw(sampling(timeline, GraphSettings(layers=1)), pd.DataFrame({"id": range(500), "cutoff": MIDDLE}))
    (to_courier,) = (pairs for edge, pairs in sample.edges.items() if edge.source == "couriers")
    assert len(to_courier.source) == (tables["orders"]["closed"] <= MIDDLE).sum()


def test_at_its_own_time_a_row_sees_itself_and_its_parent_but_no_sibling_of_that_moment_nor_its_label():
    first, second = START + timedelta(hours=1), START + timedelta(days=7, hours=1)
    tables = {
        "heats": pd.DataFrame({"id": [1, 2], "at": [first, second], "wind": [1.5, 2.5]}),
        "teams": pd.DataFrame({"id": [1]}),
        "runs": pd.DataFrame(
            {"id": [1, 2, 3], "heat": [1, 2, 2], "team": 1, "at": [first, second, second], "seconds": [9.5, 8.5, 7.5]}
        ),
    }
    schema = {
        "heats": {"primary_key": ["id"], "time": "at"},
        "teams": {"primary_key": ["id"]},
        "runs": {"primary_key": ["id"], "time": "at", "foreign_keys": [key("heat", "heats"), key("team", "teams")]},
    }
    rule = {"timed": True, "own_time": True, "target": "seconds", "horizon": timedelta(days=1)}
    source = sampling(open_timeline(tables, schema, "runs", **rule), GraphSettings())
    sample = draw(source, pd.DataFrame({"id": [2], "cutoff": [second]}))
    runs = sample.nodes["runs"]
    assert runs.age.tolist() == [0, 7]
    assert runs.cells["numerical"][runs.row, 0, -1].tolist() == [0, 1]
    assert sample.nodes["heats"].age.tolist() == [0]


def test_a_row_is_encoded_once_for_each_state_of_its_late_cells():
    source = sampling(open_timeline(shop(), SHOP, "customers", timed=True), GraphSettings(layers=1, recent=100))
    orders = draw(source, shop_rows([MIDDLE + timedelta(days=day) for day in range(10)])).nodes["orders"]
    assert orders.distinct < 2 * 500 < len(orders.row)


def test_a_batch_that_grows_too_large_is_split_in_order(monkeypatch):
    source = sampling(open_timeline(shop(), SHOP, "customers", timed=True))
    seeds = Seeds.of(source.graph, shop_rows())
    whole = draw(source, shop_rows())
    monkeypatch.setattr(sampler, "MAX_CELLS", 2000)
    parts = list(source.samples(seeds))
    assert len(parts) > 2
    ages = np.concatenate([part.nodes["customers"].age[part.seeds] for part in parts])
    np.testing.assert_array_equal(ages, whole.nodes["customers"].age[whole.seeds])


def test_two_keys_to_one_table_are_separate_edges_and_keys_are_never_cells():
    tables = {
        "teams": pd.DataFrame({"id": ["A", "B"]}),
        "games": pd.DataFrame({"home": list("AAB"), "away": list("BBA"), "goals": [1, 2, 3]}),
    }
    schema = {"teams": {"primary_key": ["id"]}, "games": {"foreign_keys": [key("home", "teams"), key("away", "teams")]}}
    source = sampling(open_timeline(tables, schema, "teams"), GraphSettings(layers=1))
    edges = draw(source, pd.DataFrame({"id": ["A"]})).edges
    assert {edge.link.columns: pairs.degree.tolist() for edge, pairs in edges.items()} == {
        ("home",): [2],
        ("away",): [1],
    }
    assert [column.name for table in source.plan.tables.values() for column in table.flat] == ["goals"]
