from relforge.features.edit import narrow
from relforge.features.feature import Feature

SQL = "SELECT o.status AS item, count(*) AS amount FROM orders o WHERE o.customer_id = entity.id GROUP BY 1"


def test_a_bag_that_was_computed_under_another_name_can_be_renamed():
    bag = Feature(name="second_name", sql=SQL, kind="bag", origin="model")
    assert narrow(bag, {"first_name": "statuses"}).name == "statuses"


def test_a_query_that_is_repaired_into_a_bag_is_a_new_feature():
    assert Feature(name="a", sql=SQL).id != Feature(name="a", sql=SQL, kind="bag").id
