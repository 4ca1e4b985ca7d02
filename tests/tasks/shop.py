"""Small databases for the task tests."""

import numpy as np
import pandas as pd

from relforge import Task, connect
from relforge.database.bare_dates import find_bare_dates
from relforge.database.engine import Engine
from relforge.database.schema import Schema
from relforge.database.visibility import Timeline, Visibility
from relforge.tasks.prepare import prepare

START = pd.Timestamp("2023-01-01")
CHURN = "COUNT(orders.*, 0, 30, days) = 0 FOR EACH customers"


def link(column, parent):
    return {"columns": [column], "references": parent}


SHOP = {
    "customers": {"primary_key": ["id"], "time": "joined"},
    "products": {"primary_key": ["id"]},
    "orders": {"primary_key": ["id"], "time": "at", "foreign_keys": [link("customer", "customers")]},
    "lines": {"primary_key": ["id"], "foreign_keys": [link("order", "orders"), link("product", "products")]},
}


def shop_tables():
    """60 customers, and 700 orders spread over 2023 with 1,500 undated lines."""
    random = np.random.default_rng(0)
    customers = pd.DataFrame({"id": range(60), "joined": START - pd.Timedelta("1h")})
    customers["country"] = random.choice(["UK", "FR"], 60)
    products = pd.DataFrame({"id": list("abcd"), "kind": ["toy", "toy", "food", None], "price": [1.1, 2.2, 3.3, 4.4]})
    orders = pd.DataFrame({"id": range(700), "customer": random.integers(60, size=700)})
    orders["at"] = START + pd.to_timedelta(random.integers(365 * 1440, size=700), unit="min")
    orders["total"] = random.integers(1, 100, 700)
    orders["channel"] = random.choice(["web", "shop"], 700)
    orders["late"] = random.choice(["yes", "no"], 700)
    lines = pd.DataFrame({"id": range(1500), "order": random.integers(700, size=1500)})
    lines["product"], lines["quantity"] = random.choice(list("abcd"), 1500), random.integers(1, 5, 1500)
    return {"customers": customers, "products": products, "orders": orders, "lines": lines}


def open_engine(tables, schema=SHOP):
    return Engine(connect(tables, schema=Schema(tables=schema)))


def forecast(engine, query, **fields):
    return prepare(engine, Task.parse(query, **fields))


def as_frame(examples):
    return examples.rows.assign(label=examples.labels, split=examples.split)


def timeline(engine, entity, **rule):
    return Timeline(engine, Visibility(entity=entity, bare_dates=find_bare_dates(engine), **rule))
