"""A small generated database with every sort of column and relationship, and awkward names and values."""

import numpy as np
import pandas as pd

from relforge.database.schema import Schema
from relforge.tasks.task import Task

START = pd.Timestamp("2021-01-01")
CUSTOMERS, ORDERS, LINES, VISITS, DAYS = 40, 500, 700, 200, 1200
# Servers tend to take the first three for one, and the last two hold what a client or a template might act on.
CODES = ["a", "A", "a ", "007", "7", "ü"]
STATES = ["new", "NEW", "it's \\ 100%;", "${env:HOME} {{ x }} :y"]
WORDS = ["Red", "red", "blue-green", "ÄPFEL", "цена", "ΟΔΟΣ", "x", "42", 'say "hi"', "m²", "snake_case", "İz", "a\nb"]


def link(column, parent):
    return {"columns": [column], "references": parent}


SCHEMA = Schema(
    tables={
        "regions": {"primary_key": ["id"]},
        "Stores": {"primary_key": ["Code"], "foreign_keys": [link("region", "regions")]},
        "products": {"primary_key": ["id"]},
        "customers": {
            "primary_key": ["Id"],
            "time": "joined",
            "foreign_keys": [link("region", "regions")],
            "types": {"notes": "text", "tags": "multicategorical", "zip": "categorical"},
        },
        "friends": {"foreign_keys": [link("one", "customers"), link("other", "customers")]},
        "order": {
            "primary_key": ["id"],
            "time": "placed",
            "foreign_keys": [link("customer", "customers"), link("store", "Stores")],
            "known_at": {"delay": "shipped"},
        },
        "lines": {"primary_key": ["id"], "foreign_keys": [link("order_id", "order"), link("product", "products")]},
        "visits": {"time": "day", "foreign_keys": [link("customer", "customers")]},
    }
)
FORECAST = {
    "entity": "customers",
    "predict": "SUM(order.amount, 0, 60, days)",
    "cutoffs": list(START + pd.to_timedelta(np.arange(600, 1120, 10), "D")),
}
TASKS = {
    "forecast": Task(**FORECAST),
    "frozen": Task(**FORECAST, freeze=START + pd.Timedelta(days=1000)),
    "own time": Task(entity="order", predict="order.delay", horizon="10 days"),
    "static": Task(entity="customers", predict="customers.segment", static=True),
    "static number": Task(entity="customers", predict="customers.age", static=True, type="regression"),
}


def tables():
    rng = np.random.default_rng(0)

    def some(values, size, dtype=None):
        return pd.Series(rng.choice(values, size), dtype=dtype).mask(rng.random(size) < 0.1)

    def times(size, hours, days=DAYS):
        """On a coarse grid, so that they tie with each other and with cutoffs."""
        return START + pd.to_timedelta(rng.integers(0, days // 2, size) * 48 + rng.choice(hours, size), "h")

    def texts(words, separator, size):
        return some([separator.join(rng.choice(words, rng.integers(1, 5))) for _ in range(size)], size, "str")

    placed = times(ORDERS, [0, 0, 13.5])
    columns = {
        "regions": {"id": range(3), "climate": ["wet", "dry", "wet"]},
        "Stores": {"Code": CODES, "region": [0, 0, 1, 1, 2, 9], "floor, m2": some(np.arange(50.5, 90), 6)},
        "products": {
            "id": range(20),
            "group": some(["food", "Food", "toys"], 20, "str"),
            "labels": [list(map(str, rng.choice(WORDS, rng.integers(0, 3)))) for _ in range(20)],
        },
        "customers": {
            "Id": 2**53 + np.arange(CUSTOMERS),
            "joined": times(CUSTOMERS, [0, 9], 700),
            "born": times(CUSTOMERS, [0]) - pd.Timedelta(days=25_000),
            "region": some(range(3), CUSTOMERS, "Int64"),
            "segment": np.resize(["home", "o'ffice"], CUSTOMERS),
            "age": rng.integers(18, 80, CUSTOMERS),
            "member": some([True, False], CUSTOMERS, "boolean"),
            "rate": some([0.5, 1.0, 2.25], CUSTOMERS),
            "zip": some(["01", "10", "75"], CUSTOMERS, "str"),
            "notes": texts(WORDS, " ", CUSTOMERS),
            "tags": texts(["gold", "Gold", "two words", 'q"'], " | ", CUSTOMERS),
        },
        "friends": {end: 2**53 + rng.integers(0, CUSTOMERS, 90) for end in ("one", "other")},
        "order": {
            "id": range(ORDERS),
            "customer": 2**53 + rng.integers(0, CUSTOMERS + 1, ORDERS),
            "store": some(CODES, ORDERS, "str"),
            "placed": placed.where(rng.random(ORDERS) > 0.02),
            "shipped": placed + pd.to_timedelta(some([1.25, 2, 40], ORDERS).to_numpy(), "D"),
            "delay": rng.normal(size=ORDERS).round(2),
            "amount": some(rng.gamma(2, 20, 200).round(2), ORDERS),
            "state": some(STATES, ORDERS, "str"),
            "gift": some([True, False], ORDERS, "boolean"),
        },
        "lines": {
            "id": range(LINES),
            "order_id": rng.integers(0, ORDERS + 5, LINES),
            "product": rng.integers(0, 20, LINES),
            "quantity": some(range(-3, 40), LINES, "Int64"),
            "цена": some(rng.gamma(2, 3, 50).round(2), LINES),
        },
        "visits": {
            "customer": 2**53 + rng.integers(0, CUSTOMERS, VISITS),
            "day": times(VISITS, [0]),
            "page": some([f"/page{i}" for i in range(15)], VISITS, "str"),
            "seconds": some(range(300), VISITS, "Int64"),
        },
    }
    return {name: pd.DataFrame(table) for name, table in columns.items()}
