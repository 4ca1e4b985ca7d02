"""Tiny databases whose right feature values can be worked out on paper."""

import os
import subprocess
import sys
from contextlib import closing, contextmanager
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import relforge
from relforge.database.bare_dates import find_bare_dates
from relforge.database.engine import Engine
from relforge.database.profile import profile
from relforge.database.schema import Schema
from relforge.database.visibility import Timeline, Visibility
from relforge.errors import QueryRefused
from relforge.features.compute import Computer, require
from relforge.features.feature import Feature
from relforge.features.guard import check
from relforge.features.library.catalog import Catalog
from relforge.features.library.library import Library
from relforge.features.values import Bag
from tests.database.loading import private_cache, write  # noqa: F401

ORDERS = "FROM orders WHERE orders.customer = entity.id"
CUSTOMERS = {"customers": ({"id": [1, 2]}, {})}


def at(*texts):
    """Moments in 2024."""
    return pd.to_datetime([text and f"2024-{text}" for text in texts], format="ISO8601")


def to(parent, *columns):
    return {"columns": list(columns), "references": parent}


def orders(times, **columns):
    spec = {"time": "at", "foreign_keys": [to("customers", "customer")]}
    return CUSTOMERS | {"orders": ({"id": range(len(times)), "customer": 1, "at": times, **columns}, spec)}


@contextmanager
def opened(tables, **rule):
    """`tables` has each table's columns and schema entry. The first is the entity."""
    schema = Schema(tables={name: {"primary_key": ["id"]} | spec for name, (_, spec) in tables.items()})
    database = relforge.connect({name: pd.DataFrame(columns) for name, (columns, _) in tables.items()}, schema)
    with closing(Engine(database)) as engine:
        yield Timeline(engine, Visibility(entity=next(iter(tables)), bare_dates=find_bare_dates(engine), **rule))


def values(tables, sql, rows, labels=None, **rule):
    """Each row's values, with None for NULL."""
    feature = Feature(name="example", sql=sql)
    with opened(tables, timed="cutoff" in rows, **rule) as timeline:  # noqa: SIM117
        with Computer(timeline, pd.DataFrame(rows), labels) as computer:
            columns = require([feature], computer.compute([feature]))
    return [tuple(None if pd.isna(cell) else cell for cell in row) for row in zip(*columns.values(), strict=True)]


def library_columns(tables, rows):
    """The numbers that the library's first round computes, as tuples over the rows."""
    with opened(tables) as timeline, Computer(timeline, pd.DataFrame(rows)) as computer:
        features = Library(Catalog(timeline, profile(timeline), None, None, 30, 0, "binary", [0, 1])).enumerated()
        columns = require(features, computer.compute(features))
    return {tuple(np.nan_to_num(c)) for c in columns.values() if not isinstance(c, Bag | pd.Categorical)}


def test_an_event_at_the_cutoff_counts_and_a_later_one_does_not():
    tables = orders(at("02-10 09:00", "03-01", "03-02 09:00"), amount=[5, 10, 100])
    assert values(tables, f"SELECT sum(amount) AS total {ORDERS}", {"id": 1, "cutoff": at("03-01")}) == [(15,)]


def test_a_bare_date_is_visible_from_the_next_midnight():
    rows = {"id": 1, "cutoff": at("01-05 14:00", "01-05 23:59:59", "01-06")}
    assert values(orders(at("01-05")), f"SELECT count(*) AS n {ORDERS}", rows) == [(0,), (0,), (1,)]


def test_lines_wait_for_their_order_in_a_query_that_never_joins_it():
    lines = {"lines": ({"id": [1, 2, 3], "order": [0, 1, 1]}, {"foreign_keys": [to("orders", "order")]})}
    tables = orders(at("01-01 09:00", "03-01 09:00")) | lines
    assert values(tables, "SELECT count(*) AS n FROM lines", {"id": 1, "cutoff": at("02-01", "04-01")}) == [(1,), (3,)]


def test_a_closing_date_is_null_until_it_comes():
    columns = {"id": [1], "at": at("01-01 09:00"), "closed": at("03-01 09:00"), "reason": "spam"}
    posts = {"posts": (columns, {"time": "at", "known_at": {"reason": "closed"}})}
    sql = "SELECT month(entity.closed) AS own, month(closed) AS stored, reason FROM posts"
    assert values(posts, sql, {"id": 1, "cutoff": at("02-01", "04-01")}) == [(None, None, None), (3, 3, "spam")]


@pytest.mark.parametrize("own_time", [False, True])
def test_a_referenced_row_from_after_the_cutoff_is_invisible(own_time):
    times = at("01-01 08:00", "01-01 10:00")
    tables = {
        "flights": ({"id": [1, 2], "at": times, "hour": 7}, {"time": "at", "foreign_keys": [to("weather", "hour")]}),
        "weather": ({"id": [7], "at": times[1:], "wind": 30}, {"time": "at"}),
    }
    sql = "SELECT wind FROM weather WHERE id = entity.hour"
    assert values(tables, sql, {"id": [1, 2], "cutoff": times}, own_time=own_time) == [(None,), (30,)]


def test_a_payment_sees_its_own_amount_and_only_matured_labels():
    times = at("01-01 09:00", "01-09 09:00", "01-10 09:00")
    payments = {"payments": ({"id": [1, 2, 3], "at": times, "amount": [1, 2, 4], "fraud": [1, 0, 1]}, {"time": "at"})}
    sql = "SELECT entity.amount AS own, entity.fraud AS label, sum(fraud) AS frauds, count(fraud) AS n FROM payments"
    rule = {"own_time": True, "target": "fraud", "horizon": timedelta(days=2)}
    assert values(payments, sql, {"id": 3, "cutoff": times[2:]}, **rule) == [(4, None, 1, 1)]


@pytest.mark.parametrize("table", ["task_rows", "labels", "training_labels", "_rf_scratch_0"])
def test_a_query_cannot_ask_for_other_task_rows(table):
    with opened(orders(at("01-01")), timed=True) as timeline, pytest.raises(QueryRefused, match=table):
        check(f"SELECT count(*) AS n FROM {table} WHERE cutoff > $cutoff", timeline, profile(timeline))


@pytest.mark.parametrize(("freeze", "expected"), [(datetime(2024, 1, 15), (1, 60)), (None, (2, 29))])
def test_freeze_hides_later_events_while_ages_count_from_the_cutoff(freeze, expected):
    sql = f"SELECT count(*) AS n, date_diff('day', max(orders.at), $cutoff) AS age {ORDERS}"
    assert values(orders(at("01-01", "02-01")), sql, {"id": 1, "cutoff": at("03-01")}, freeze=freeze) == [expected]


def test_an_undated_event_is_never_visible():
    sql = f"SELECT count(*) AS n, date_diff('day', max(orders.at), $cutoff) AS age {ORDERS}"
    assert values(orders(at("01-01", None, "01-03")), sql, {"id": 1, "cutoff": at("01-04")}) == [(2, 1)]


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/Los_Angeles"])
def test_times_with_a_zone_are_compared_in_utc(zone, tmp_path):
    events = "id,at,amount\n1,2024-03-01T01:00+02:00,1\n2,2024-02-29T20:00-05:00,10\n"
    write(tmp_path, events=events, schema="tables: {events: {primary_key: [id], time: at}}")
    script = """
import sys, relforge
from relforge.database.engine import Engine
from relforge.database.visibility import Timeline, Visibility
timeline = Timeline(Engine(relforge.connect(sys.argv[1])), Visibility(entity="events", timed=True))
visible = timeline.snapshot("events", "TIMESTAMP '2024-03-01'")
print(timeline.engine.value(f"SELECT sum(amount) FROM ({visible})"))
"""
    command = [sys.executable, "-c", script, tmp_path]
    assert subprocess.check_output(command, env=os.environ | {"TZ": zone}, text=True).strip() == "1"


def test_an_entity_without_events_keeps_its_row_and_orphans_count_for_nobody():
    tables = orders(at("01-01", "01-01", "01-01"), customer=pd.array([1, 99, None]), amount=[5, 6, 7])
    sql = f"SELECT count(*) AS n, avg(amount) AS mean {ORDERS}"
    assert values(tables, sql, {"id": [1, 2], "cutoff": at("02-01", "02-01")}) == [(1, 5), (0, None)]


def test_the_parts_of_a_composite_key_stay_apart():
    keys = {"a": [1, 12, 1], "b": [23, 3, 3]}
    tables = {
        "parents": (keys, {"primary_key": ["a", "b"]}),
        "children": ({"id": [1], "a": 1, "b": 23}, {"foreign_keys": [to("parents", "a", "b")]}),
    }
    assert (1, 0, 0) in library_columns(tables, keys)


def test_two_paths_to_one_table_give_separate_features():
    games = {"id": [1, 2, 3], "home": ["A", "A", "B"], "away": ["B", "B", "A"]}
    teams = {"id": ["A", "B"]}
    tables = {"teams": (teams, {}), "games": (games, {"foreign_keys": [to("teams", "home"), to("teams", "away")]})}
    assert {(2, 1), (1, 2)} <= library_columns(tables, teams)


def test_a_self_reference_counts_direct_reports():
    staff = {"id": [1, 2, 3], "boss": pd.array([None, 1, 1])}
    assert (2, 0, 0) in library_columns({"staff": (staff, {"foreign_keys": [to("staff", "boss")]})}, {"id": [1, 2, 3]})


def test_one_child_table_does_not_multiply_another():
    clicks = {"clicks": ({"id": [1, 2, 3], "customer": 1}, {"foreign_keys": [to("customers", "customer")]})}
    found = library_columns(orders(at("01-01", "01-02"), amount=[10.5, 19.5]) | clicks, {"id": [1, 2]})
    assert {(30, 0), (2, 0), (3, 0)} <= found
    assert not {(90, 0), (6, 0)} & found


@pytest.mark.parametrize("source", ["training_labels", "(FROM training_labels WHERE entity.id > 0)"])
def test_a_row_never_sees_its_own_training_label(source):
    ids = np.arange(1, 31)
    sql = f"SELECT count(*) FILTER (WHERE l.id = entity.id) AS own, count(*) AS others FROM {source} AS l"
    labels = pd.DataFrame({"id": ids[:20], "label": ids[:20] % 2})
    found = values({"items": ({"id": ids}, {})}, sql, {"id": ids}, labels)
    assert found == [(0, 18)] * 20 + [(0, 20)] * 10
