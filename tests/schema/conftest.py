import numpy as np
import pandas as pd
import pytest

from relforge.database.database import Database
from relforge.database.infer import infer_schema
from relforge.database.schema import Schema, Table

START, END = pd.Timestamp("2022-01-01"), pd.Timestamp("2024-01-01")


@pytest.fixture
def database(tmp_path):
    """Builds a Database from frames, with only the keys that are given."""

    def build(frames, **declared):
        files = {name: tmp_path / f"{i}.parquet" for i, name in enumerate(frames)}
        for name, frame in frames.items():
            pd.DataFrame(frame).to_parquet(files[name], index=False)
        return Database("test", Schema(tables={name: Table(**declared.get(name, {})) for name in frames}), files)

    return build


@pytest.fixture
def infer(database):
    return lambda frames, allow=(), **declared: infer_schema(database(frames, **declared), allow)


@pytest.fixture
def shop():
    """A live shop as it was exported. Premium customers and large firms really do order more and stay longer."""
    rng, n = np.random.default_rng(0), 1500

    def days(values):
        return pd.to_timedelta(np.asarray(values) * 86400 // 1, unit="s")

    customers = pd.DataFrame({"id": np.arange(1, n + 1), "signed_up": START + days(np.sort(rng.uniform(0, 730, n)))})
    customers["birth_date"] = pd.Timestamp("1960-01-01") + days(rng.integers(0, 14000, n))
    customers["last_name"] = rng.choice(["Ng", "Roy", "Kim"], n)
    customers["state"] = rng.choice(["CA", "NY", "TX"], n)
    customers["plan"] = rng.choice(["free", "premium"], n)
    customers["employee_count"] = rng.lognormal(3, 1, n).astype(int) + 1
    customers["credit_score"] = rng.integers(300, 850, n)
    premium = customers.plan == "premium"
    leaves = customers.signed_up + days(rng.exponential(np.where(premium, 700, 200)))
    lived = (leaves.clip(upper=END) - customers.signed_up).dt.total_seconds() / 86400
    owner = np.repeat(np.arange(n), rng.poisson(lived / 90 * np.sqrt(customers.employee_count) / 2))
    orders = pd.DataFrame({"customer_id": owner + 1})
    orders["ordered_at"] = customers.signed_up.to_numpy()[owner] + days(
        rng.random(len(owner)) * lived.to_numpy()[owner]
    )
    orders = orders.sort_values("ordered_at", ignore_index=True)
    m = len(orders)
    orders.insert(0, "id", np.arange(1, m + 1))
    orders["due_date"] = orders.ordered_at + days(rng.integers(7, 30, m))
    shipped = orders.ordered_at + days(rng.uniform(1, 9, m))
    orders["shipped_at"] = shipped.where((shipped < END) & (rng.random(m) < 0.9))
    orders["carrier"] = pd.Series(rng.choice(["post", "van"], m)).where(orders.shipped_at.notna())
    orders["status"] = np.where(orders.shipped_at.notna(), "shipped", "open")
    orders["updated_at"] = orders.shipped_at.fillna(orders.ordered_at)
    products = pd.DataFrame({"id": np.arange(1, 61), "price": rng.uniform(2, 90, 60).round(2)})
    lines = pd.DataFrame({"order_id": np.repeat(orders.id, rng.integers(1, 4, m)).to_numpy()})
    lines["line_no"] = lines.groupby("order_id").cumcount() + 1
    lines["product_id"] = rng.integers(1, 61, len(lines))
    lines["quantity"] = rng.integers(1, 6, len(lines))
    lines["amount"] = lines.quantity * products.price.to_numpy()[lines.product_id - 1]
    orders["total"] = orders.id.map(lines.groupby("order_id").amount.sum())
    orders["item_count"] = orders.id.map(lines.groupby("order_id").size())
    paid = orders[orders.shipped_at.notna()]
    payments = pd.DataFrame({"order_id": paid.id, "paid_at": paid.shipped_at, "amount": paid.total})
    payments.insert(0, "id", np.arange(1, len(paid) + 1))
    by_customer = orders.groupby("customer_id")
    customers["lifetime_value"] = customers.id.map(by_customer.total.sum()).fillna(0)
    customers["n_orders"] = customers.id.map(by_customer.size()).fillna(0)
    customers["last_seen"] = customers.id.map(by_customer.ordered_at.max())
    customers["status"] = np.where(leaves < END, "churned", "active")
    products["units_sold"] = products.id.map(lines.groupby("product_id").quantity.sum())
    return {"customers": customers, "orders": orders, "order_lines": lines, "products": products, "payments": payments}
