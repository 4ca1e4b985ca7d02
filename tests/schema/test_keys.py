import numpy as np
import pandas as pd
import pytest

from relforge.database.schema_file import write_schema
from relforge.evals.key_recovery import key_recovery

IDS = np.arange(1, 101)


def links(database):
    return {str(link) for link in database.schema.relationships}


def some(values, size=400):
    return np.random.default_rng(0).choice(values, size)


def test_a_named_reference_is_a_key_and_a_quantity_is_not(infer):
    found = infer({"customers": {"id": [1, 2]}, "orders": {"customer_id": [1, 2], "qty": [1, 2]}})
    assert links(found) == {"orders.customer_id -> customers"}
    assert found.schema.tables["orders"].primary_key == []
    assert any("orders.customer_id -> customers" in line and "100%" in line for line in found.evidence)


def test_overlapping_ids_are_told_apart_by_name(infer, shop):
    found = infer(shop)
    assert links(found) == {
        "orders.customer_id -> customers",
        "order_lines.order_id -> orders",
        "order_lines.product_id -> products",
        "payments.order_id -> orders",
    }
    assert found.schema.tables["order_lines"].primary_key == ["order_id", "line_no"]


@pytest.mark.parametrize(
    ("table", "key", "column"),
    [
        ("categories", "id", "category_id"),
        ("Addresses", "AddressID", "ShippingAddressID"),
        ("dim_customer", "customer_key", "customer_key"),
        ("sales.people", "id", "personId"),
        ("shop_customers", "id", "customer_id"),
        ("customers", "id", "CUST_ID"),
        ("customers", "customerid", "customerid"),
        ("customers", "Customer No", "customer_no"),
        ("warehouses", "id", "warehouse"),
        ("warehouses", "id", "warehouse_id"),
        ("statuses", "id", "status_id"),
        ("movies", "id", "movie_id"),
        ("users", "id", "created_by"),
        ("clientes", "id", "id_cliente"),
        ("customer", "c_custkey", "o_custkey"),
        ("клиенты", "номер", "номер"),
    ],
)
def test_spellings_of_a_reference(infer, table, key, column):
    found = infer({table: {key: IDS}, "things": {"id": IDS}, "events": {"id": np.arange(400), column: some(IDS)}})
    assert links(found) == {f"events.{column} -> {table}"}


def test_numbers_that_merely_fit_are_not_references(infer):
    events = {"rating": some([1, 2, 3]), "session_id": some(IDS), "order_number": some([1, 2]), "sex": some(["M", "F"])}
    countries = {"code": list("ABCDEFGHIJKLM")}
    assert not links(infer({"ratings": {"id": IDS}, "orders": {"id": IDS}, "countries": countries, "events": events}))


def test_a_name_without_matching_values_is_not_a_reference(infer):
    assert not links(infer({"customers": {"id": IDS}, "orders": {"customer_id": some(IDS) + 1000}}))


def test_text_keys_need_no_name(infer):
    teams = [f"team-{i}" for i in range(12)]
    found = infer({"teams": {"code": teams}, "games": {"home": some(teams), "away": some(teams[::-1])}})
    assert links(found) == {"games.home -> teams", "games.away -> teams"}


def test_a_table_may_refer_to_itself(infer):
    found = infer({"employees": {"id": [1, 2, 3], "reports_to": [None, 1, 1]}, "offices": {"id": [1, 2, 3]}})
    assert links(found) == {"employees.reports_to -> employees"}


def test_a_shared_key_leads_to_the_table_that_owns_it(infer):
    found = infer(
        {"profiles": {"user_id": IDS, "bio": "x"}, "users": {"user_id": IDS}, "visits": {"user_id": some(IDS)}}
    )
    assert links(found) == {"profiles.user_id -> users", "visits.user_id -> users"}


def test_the_unique_column_that_others_use_becomes_the_key(infer):
    skus = [f"sku-{i}" for i in IDS]
    found = infer({"products": {"id": IDS, "sku": skus}, "sales": {"sku": some(skus)}})
    assert found.schema.tables["products"].primary_key == ["sku"]


def test_composite_reference(infer):
    lines = pd.DataFrame({"order_id": np.repeat(IDS, 3), "line_no": [1, 2, 3] * 100, "price": 1.5})
    returns = lines.sample(50, random_state=0).drop(columns="price").assign(id=range(50))
    assert "returns.order_id+line_no -> lines" in links(
        infer({"orders": {"id": IDS}, "lines": lines, "returns": returns})
    )


def test_declared_keys_stay(infer):
    frames = {"users": {"id": IDS}, "staff": {"id": IDS}, "tickets": {"user_id": some(IDS)}}
    declared = {"foreign_keys": [{"columns": ["user_id"], "references": "staff"}]}
    assert links(infer(frames, staff={"primary_key": ["id"]}, tickets=declared)) == {"tickets.user_id -> staff"}


def test_a_repeated_id_is_named_even_outside_the_sample(infer):
    found = infer({"customers": {"id": [*range(30_000), 17], "size": [1.5] * 30_000 + [2.5]}})
    assert found.schema.tables["customers"].primary_key == []
    assert "customers.id" in found.notices[0] and "17" in found.notices[0]


def test_empty_tables_and_awkward_names(infer):
    when = pd.date_range("2024-01-01", periods=100)
    group = {"id": IDS, "rowid": IDS[::-1], 'a"b': some([1, 2], 100), "цена": None, "tags": [["a"]] * 100, "at": when}
    order = {"group_id": IDS, "distance, km": 1.5, "at": when + pd.Timedelta(days=9), "never": pd.NaT}
    empty = pd.DataFrame({"id": IDS, "at": when}).head(0)
    assert links(infer({"group": group, "order": order, "empty": empty})) == {"order.group_id -> group"}


def test_row_order_changes_nothing(infer, shop):
    shuffled = {name: frame.sample(frac=1, random_state=1) for name, frame in shop.items()}
    first, second = infer(shop), infer(shuffled)
    assert (first.schema, first.evidence) == (second.schema, second.evidence)


def test_key_recovery_counts_a_missed_key(database, tmp_path):
    keys = [{"columns": [column], "references": "users"} for column in ("user_id", "x")]
    frames = {"users": {"id": IDS}, "visits": {"user_id": some(IDS), "x": some(IDS)}}
    built = database(frames, users={"primary_key": ["id"]}, visits={"foreign_keys": keys})
    folder = tmp_path / "all" / "one"
    folder.mkdir(parents=True)
    for name, path in built.files.items():
        path.rename(folder / f"{name}.parquet")
    write_schema(built.schema, folder / "schema.yaml")
    assert key_recovery(folder.parent).loc["one", ["precision", "recall"]].tolist() == [1, 0.5]


def test_a_text_key_and_a_numeric_reference(infer):
    when = pd.date_range("2024-01-01", periods=101)
    invoices = {"invoice_no": [*map(str, IDS), "C7"], "date": when, "total": 1}
    lines = {"id": range(400), "invoice_no": some(IDS), "place": some([*map(str, IDS), "R"])}
    assert links(infer({"invoices": invoices, "lines": lines})) == {"lines.invoice_no -> invoices"}


def test_a_tables_own_numbering_refers_to_nothing(infer):
    frames = {"results": {"result_id": np.arange(300)}, "team_results": {"team_result_id": IDS, "points": 1}}
    assert not links(infer(frames))


@pytest.mark.parametrize("names", [("c1", "c2", "c3", "c4"), ("nummer", "wer", "menge", "betrag")])
@pytest.mark.parametrize("keys", [np.arange(1, 241), np.arange(5001, 5241), np.arange(240) * 37 + 11])
def test_values_alone_show_a_reference(infer, names, keys):
    rng, (own, who, few, amount) = np.random.default_rng(0), names
    people = {own: keys, who: rng.integers(18, 90, 240)}
    events = {own: np.arange(1, 901), who: some(keys, 900), few: rng.integers(1, 30, 900)}
    events[amount] = rng.normal(120, 35, 900).clip(1, 240).astype(int)
    assert links(infer({"a": people, "b": events})) == {f"b.{who} -> a"}


def test_a_key_need_not_come_first(infer):
    keys = np.arange(1, 241)
    found = infer({"a": {"p": 1.5, "q": keys}, "b": {"r": 2.5, "s": some(keys, 900)}})
    assert links(found) == {"b.s -> a"}


def test_a_range_that_fits_two_tables_or_a_scale_is_no_reference(infer):
    keys = np.arange(1, 241)
    assert not links(infer({"a": {"id": keys}, "b": {"id": keys}, "c": {"w": 1.5, "x": some(keys, 900)}}))
    assert not links(infer({"a": {"id": IDS}, "c": {"w": 1.5, "share": some(IDS)}}))


def test_an_amount_in_the_range_of_a_key_is_no_second_reference(infer):
    keys = np.arange(1, 241)
    found = infer({"shops": {"id": keys}, "sales": {"shop_id": some(keys, 900), "x": some(keys[::-1], 900)}})
    assert links(found) == {"sales.shop_id -> shops"}
