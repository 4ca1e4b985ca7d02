import numpy as np
import pandas as pd
import pytest

DAYS = pd.date_range("2024-01-01", periods=100)


def ignored(database):
    return {f"{name}.{column}" for name, table in database.schema.tables.items() for column in table.ignore}


def test_row_times(infer, shop):
    times = {name: table.time for name, table in infer(shop).schema.tables.items() if table.time}
    assert times == {"customers": "signed_up", "orders": "ordered_at", "payments": "paid_at"}


@pytest.mark.parametrize(
    ("columns", "time"),
    [
        ({"dob": DAYS}, None),
        ({"updated_at": DAYS}, None),
        ({"cancelled_at": DAYS}, None),
        ({"nacido": DAYS - pd.Timedelta(days=12000), "alta": DAYS}, "alta"),
        ({"discharged": DAYS + pd.Timedelta(days=3), "admitted": DAYS}, "admitted"),
        ({"period_start": DAYS - pd.Timedelta(days=30), "visit_date": DAYS}, "visit_date"),
        ({"created_at": pd.Timestamp("2025-01-01"), "seen_on": DAYS}, "seen_on"),
        ({"opened": DAYS, "bis": np.datetime64("9999-12-31", "us") - np.arange(100) * 10**9}, "opened"),
        ({"time": DAYS.where(np.arange(100) % 3 > 0)}, "time"),
    ],
)
def test_which_date_is_the_rows_own(infer, columns, time):
    assert infer({"visits": {"id": range(100), **columns}}).schema.tables["visits"].time == time


def test_later_dates_and_what_is_written_with_them_wait(infer, shop):
    assert infer(shop).schema.tables["orders"].known_at == {"shipped_at": "shipped_at", "carrier": "shipped_at"}


def test_overwritten_columns_go_and_honest_ones_stay(infer, shop):
    found = infer(shop)
    assert ignored(found) == {
        *(f"customers.{column}" for column in ("lifetime_value", "n_orders", "last_seen", "status")),
        "orders.status",
        "orders.updated_at",
        "products.units_sold",
    }
    assert any("lifetime_value" in notice and "--allow" in notice for notice in found.notices)


def test_the_data_alone_gives_overwritten_columns_away(infer, shop):
    disguise = {"lifetime_value": "a", "n_orders": "b", "last_seen": "c", "status": "d"}
    shop["customers"] = shop["customers"].rename(columns=disguise)
    shop["orders"] = shop["orders"].rename(columns={"status": "e"}).drop(columns="updated_at")
    found = infer(shop).schema.tables
    assert (set(found["customers"].ignore), found["orders"].ignore) == (set("abcd"), ["e"])


def test_a_name_alone_condemns_nothing(infer, shop):
    rng = np.random.default_rng(1)
    customers = shop["customers"][["id", "signed_up"]].copy()
    customers["status"] = rng.choice(["single", "married"], len(customers))
    customers["total_points"] = rng.integers(0, 50, len(customers))
    assert not ignored(infer({"customers": customers, "orders": shop["orders"][["customer_id", "ordered_at"]]}))


def test_an_age_goes_only_where_rows_are_updated(infer, shop):
    customers = shop["customers"].assign(age=np.random.default_rng(1).integers(18, 80, len(shop["customers"])))
    assert "customers.age" in ignored(infer(shop | {"customers": customers}))
    assert "customers.age" not in ignored(infer(shop | {"customers": customers[["id", "signed_up", "age"]]}))


def test_a_pointer_to_a_later_row_is_left_out(infer, shop):
    shop["customers"]["best_order_id"] = shop["customers"].id.map(shop["orders"].groupby("customer_id").id.max())
    found = infer(shop)
    assert "customers.best_order_id" in ignored(found)
    assert not found.schema.tables["customers"].foreign_keys


def test_an_allowed_column_is_used_as_it_stands(infer, shop):
    found = infer(shop, allow=["customers.status", "orders.carrier"])
    assert "customers.status" not in ignored(found) and "customers.last_seen" in ignored(found)
    assert "carrier" not in found.schema.tables["orders"].known_at


def test_a_date_of_last_purchase_is_no_row_time_in_any_language(infer, shop):
    shop["customers"] = shop["customers"][["id", "last_seen"]].dropna().rename(columns={"last_seen": "ultima_compra"})
    customers = infer(shop).schema.tables["customers"]
    assert (customers.time, customers.ignore) == (None, ["ultima_compra"])
