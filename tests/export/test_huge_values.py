"""A value near the largest double neither fails a feature nor makes the export differ."""

from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from relforge import connect
from relforge.database.engine import Engine
from relforge.database.visibility import Timeline, Visibility
from relforge.evals.export_agreement import load_tables
from relforge.features.feature import Feature
from tests.export.conftest import open_client
from tests.export.kinds import Case
from tests.export.test_engines import exported

FUNCTIONS = ("sum", "avg", "min", "max", "stddev_pop")
OWN = "FROM readings r WHERE r.meter_id = entity.meter_id"


@pytest.mark.parametrize("dialect", ["duckdb", "postgres", "mysql"])
def test_a_result_beyond_single_precision_is_missing_everywhere(dialect, tmp_path):
    meters = pd.DataFrame({"meter_id": [1, 2, 3], "rating": [1.5, 1e300, 2.5]})
    readings = pd.DataFrame(
        {"meter_id": [1, 1, 2, 2, 3, 3], "kwh": [1, 3, -1e308, 5, 1e40, 7], "phase": list("ab") * 3}
    )
    listed = ", ".join(f"{function}(r.kwh) AS {function}_kwh" for function in FUNCTIONS)
    features = [
        Feature(name="summary", sql=f"SELECT {listed} {OWN}"),
        Feature(name="own", sql="SELECT entity.rating AS own_rating"),
        Feature(name="phases", kind="bag", sql=f"SELECT r.phase AS item, sum(r.kwh) AS amount {OWN} GROUP BY r.phase"),
    ]
    with closing(Engine(connect({"meters": meters, "readings": readings}))) as engine:
        case = Case(Timeline(engine, Visibility(entity="meters")), meters[["meter_id"]], None, features)
        np.testing.assert_array_equal(case.expected["stddev_pop_kwh"], [1, np.nan, np.nan])
        np.testing.assert_array_equal(case.expected["max_kwh"], [3, 5, np.nan])
        with open_client(dialect, tmp_path) as client:
            load_tables(client, engine)
            assert exported(client, case) == ({}, {})
