"""A shop in which the plan and the recent orders tell who will buy, and whose text would be formulas in a sheet."""

import numpy as np
import pandas as pd
import yaml

from relforge.cli import main

AT = "2024-06-01"
QUERY = "COUNT(orders.*, 0, 30, days) = 0 FOR EACH customers WHERE COUNT(orders.*, -3650, 0, days) > 0"
FORMULA = "=cmd|' /C calc'!A0"
SCHEMA = {
    "customers": {"primary_key": ["id"], "time": "joined"},
    "orders": {
        "primary_key": ["id"],
        "time": "placed",
        "foreign_keys": [{"columns": ["customer"], "references": "customers"}],
        "known_at": {"refund": "closed"},
    },
    "audit": {"primary_key": ["id"]},
}


def tables(days=240):
    """`audit` is linked to nothing and `region` is constant, so no feature reads either."""
    random, size = np.random.default_rng(0), 120
    customers = pd.DataFrame({"id": [FORMULA, "@a", "x\r=1", *(f"c{i}" for i in range(3, size))], "region": 1})
    customers["joined"], customers["plan"] = pd.Timestamp("2023-12-01 08:00"), random.choice([FORMULA, "basic"], size)
    rates = np.where(customers.plan == FORMULA, 4, 1) * random.gamma(2, 2, size)
    owner = np.repeat(np.arange(size), random.poisson(rates))
    placed = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(360 * 24, size=len(owner)), "h")
    orders = pd.DataFrame({"id": range(len(owner)), "customer": customers.id.to_numpy()[owner], "placed": placed})
    orders["closed"], orders["refund"] = placed + pd.Timedelta("5D"), random.exponential(size=len(owner)).round(2)
    orders = orders[orders.placed < pd.Timestamp("2024-01-01") + pd.Timedelta(days=days)].reset_index(drop=True)
    return {"customers": customers, "orders": orders, "audit": pd.DataFrame({"id": [1, 2], "what": ["a", "b"]})}


def save(frames, folder):
    folder.mkdir(exist_ok=True)
    for name, frame in frames.items():
        frame.to_parquet(folder / f"{name}.parquet", index=False)
    (folder / "schema.yaml").write_text(yaml.safe_dump({"tables": SCHEMA}))
    return folder


def command(*words):
    return main(list(map(str, words)))
