import pandas as pd
import pytest

from relforge import InputError, Task
from relforge.tasks.rows import eligible_rows, read_rows, tables_needed
from tests.tasks.shop import CHURN, forecast, shop_tables, timeline


def test_rows_keep_their_order_and_get_the_keys_types(shop):
    times = ["2024-03-01T01:00+02:00", "2024-01-01", "2024-01-01"]
    rows = pd.DataFrame({"note": "x", "Cutoff": times, "ID": [7.0, 3.0, 3.0]})
    found = read_rows(timeline(shop, "customers", timed=True), Task.parse(CHURN), rows)
    assert found.astype(str).to_dict("list") == {
        "id": ["7", "3", "3"],
        "cutoff": ["2024-02-29 23:00:00", "2024-01-01 00:00:00", "2024-01-01 00:00:00"],
    }


def test_a_missing_cutoff_names_the_file(shop, tmp_path):
    (tmp_path / "rows.csv").write_text("id\n1\n")
    with pytest.raises(InputError, match=r"rows\.csv has no column 'cutoff'"):
        read_rows(timeline(shop, "customers", timed=True), Task.parse(CHURN), tmp_path / "rows.csv")


def test_eligible_rows_are_those_that_training_would_use(shop):
    examples = forecast(shop, f"{CHURN} WHERE COUNT(lines.*, -30, 0) > 0 AND country = 'UK'")
    last = examples.rows.cutoff.max()
    found = eligible_rows(timeline(shop, "customers", timed=True), examples.task, last)
    pd.testing.assert_frame_equal(found, examples.rows[examples.rows.cutoff == last].reset_index(drop=True))
    assert tables_needed(examples.task, shop.database.schema) == {"customers", "orders", "lines"}


def test_own_time_and_static_tasks(shop):
    task, times = Task.parse("orders.late"), shop_tables()["orders"]["at"]
    own = eligible_rows(timeline(shop, "orders", timed=True, own_time=True), task, "2023-02-01")
    assert own.cutoff.tolist() == sorted(times[times <= "2023-02-01"])
    assert eligible_rows(timeline(shop, "orders"), task, "now").to_dict("list") == {"id": list(range(700))}
    assert tables_needed(Task.parse("lines.quantity"), shop.database.schema) == {"lines", "orders"}
