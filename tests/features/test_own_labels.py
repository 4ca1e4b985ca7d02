"""Each set of task rows keeps the labels from which it took its folds."""

import pandas as pd
import pytest

from relforge.features.compute import Computer, require
from relforge.features.feature import Feature
from tests.features.test_worked_examples import opened, private_cache  # noqa: F401

FAST = "SELECT count(*) AS n FROM training_labels l WHERE l.id = entity.id"
GENERAL = "WITH own AS (SELECT * FROM training_labels l WHERE l.id = entity.id) SELECT count(*) AS n FROM own"


@pytest.mark.parametrize("sql", [FAST, GENERAL, f"SELECT ({FAST}) + 0 AS n"])
def test_no_row_sees_its_label_after_another_computer_brought_more(sql):
    rows = pd.DataFrame({"id": range(80)})
    labels = rows.assign(label=1)
    own, others = Feature(name="own", sql=sql), Feature(name="others", sql=sql.replace("= entity", "<> entity"))
    with opened({"trees": (rows, {})}) as timeline, Computer(timeline, rows, labels[:50]) as first:
        with Computer(timeline, rows, labels) as second:
            assert not require([own], second.compute([own]))["n"].any()
        assert not require([own], first.compute([own]))["n"].any()
        assert set(require([others], first.compute([others]))["n"]) == {45, 50}
