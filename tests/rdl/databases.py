"""Small databases with a known signal, and a short way to train on them."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd

from relforge.database.bare_dates import find_bare_dates
from relforge.database.connect import connect
from relforge.database.engine import Engine
from relforge.database.schema import Schema
from relforge.database.visibility import Timeline, Visibility
from relforge.ml.rdl import GraphSettings, train

START = datetime(2024, 1, 1)
MIDDLE = START + timedelta(days=50)
END = START + timedelta(days=100)


def key(column, parent):
    return {"columns": [column], "references": parent}


SHOP = {
    "customers": {"primary_key": ["id"], "time": "joined"},
    "products": {"primary_key": ["id"]},
    "couriers": {"primary_key": ["id"], "time": "hired"},
    "orders": {
        "primary_key": ["id"],
        "time": "placed",
        "foreign_keys": [key("customer", "customers"), key("courier", "couriers")],
        "known_at": {"refund": "closed", "courier": "closed"},
        "types": {"note": "text"},
    },
    "lines": {"kind": "items", "foreign_keys": [key("order", "orders"), key("product", "products")]},
}
CLINIC = {
    "patients": {"primary_key": ["id"], "foreign_keys": [key("ward", "wards")]},
    "wards": {"primary_key": ["id"]},
    "tests": {"primary_key": ["id"]},
    "took": {"foreign_keys": [key("patient", "patients"), key("test", "tests")]},
}


def shop(customers=40, orders=500):
    """Own, inherited and late times, a late key, parents later than their children, and every kind of column."""
    random = np.random.default_rng(0)

    def hours(count, high):
        return pd.Series(pd.to_timedelta(random.integers(high, size=count), unit="h"))

    placed = START + hours(orders, 2400)
    return {
        "customers": pd.DataFrame(
            {"id": range(customers), "joined": START + hours(customers, 1500), "income": random.normal(size=customers)}
        ),
        "products": pd.DataFrame(
            {"id": range(8), "colour": list("rgbrgbrg"), "tags": [["a", "b"], ["b"], [], None] * 2}
        ),
        "couriers": pd.DataFrame({"id": range(9), "hired": START + hours(9, 2400), "speed": random.normal(size=9)}),
        "orders": pd.DataFrame(
            {
                "id": range(orders),
                "customer": random.integers(customers, size=orders),
                "courier": random.integers(9, size=orders),
                "placed": placed,
                "closed": (placed + hours(orders, 500)).where(random.random(orders) < 0.8),
                "refund": random.normal(size=orders),
                "note": random.choice(["ring twice", "leave at the door", None], orders),
            }
        ),
        "lines": pd.DataFrame(
            {
                "order": random.integers(orders, size=3 * orders),
                "product": random.integers(8, size=3 * orders),
                "price": random.exponential(size=3 * orders),
            }
        ),
    }


def shop_rows(cutoffs=(MIDDLE - timedelta(days=20), MIDDLE)):
    return pd.DataFrame([(i, cutoff) for cutoff in cutoffs for i in range(40)], columns=["id", "cutoff"])


def clinic(patients=1000, wards=6):
    """The tables, and each patient's mean test level, which lies two hops away behind a link table."""
    random = np.random.default_rng(0)
    owner = np.repeat(np.arange(patients), random.integers(2, 5, patients))
    levels = random.normal(size=len(owner))
    tables = {
        "patients": pd.DataFrame(
            {
                "id": range(patients),
                "ward": random.integers(wards, size=patients),
                "weight": random.normal(size=patients),
            }
        ),
        "wards": pd.DataFrame({"id": range(wards), "beds": random.random(wards)}),
        "tests": pd.DataFrame({"id": range(len(owner)), "level": levels}),
        "took": pd.DataFrame({"patient": owner, "test": range(len(owner))}),
    }
    return tables, np.bincount(owner, levels) / np.bincount(owner)


def open_timeline(tables, schema, entity, **rule):
    engine = Engine(connect(tables, Schema(tables=schema)))
    return Timeline(engine, Visibility(entity=entity, bare_dates=find_bare_dates(engine), **rule))


def fit(timeline, rows, labels, task=("binary", "auroc", 2), as_of=None, progress=None, stages=None, **settings):
    """Every fourth row validates."""
    settings = GraphSettings(**{"steps": 3, "epochs": 0, "width": 16, "device": "cpu"} | settings)
    return train(timeline, rows, labels, np.arange(len(rows)) % 4 == 0, *task, settings, as_of, progress, stages)
