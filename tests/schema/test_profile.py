import numpy as np

from relforge.database.engine import Engine
from relforge.database.profile import profile
from relforge.database.visibility import Timeline, Visibility


def test_semantic_types(database):
    rng, n = np.random.default_rng(0), 300
    columns = {
        "Unnamed: 0": ("identifier", np.arange(n)),
        "position": ("identifier", np.arange(n, dtype=float)),
        "with_gaps": ("identifier", rng.choice(3 * n, n, replace=False)),
        "invoice_number": ("identifier", rng.choice(10**9, n, replace=False)),
        "token": ("identifier", [f"t{i}" for i in range(n)]),
        "population": ("numerical", rng.choice(10**7, n, replace=False)),
        "weight": ("numerical", rng.random(n)),
        "children": ("numerical", rng.integers(0, 3, n)),
        "type_id": ("categorical", rng.integers(0, 3, n)),
        "f1": ("categorical", rng.choice(rng.integers(10115, 14199, 40), n)),
        "f2": ("categorical", rng.choice(rng.integers(1001, 99950, 60), n)),
        "f3": ("identifier", rng.integers(6_000_000_000, 8_000_000_000, n)),
        "PLZ": ("categorical", rng.integers(8001, 8020, n)),
        "salary": ("numerical", rng.integers(30_000, 90_000, n)),
        "pay_band": ("numerical", rng.integers(30, 90, n) * 1000),
        "cents": ("numerical", rng.integers(11, 60, n) * 100 - 1),
        "year": ("numerical", rng.integers(1950, 2020, n)),
        "tags": ("multicategorical", rng.choice(["a|b", "b|c"], n)),
        "note": ("text", [f"called about order {i}" for i in range(n)]),
    }
    engine = Engine(database({"t": {name: values for name, (_, values) in columns.items()}}))
    found = profile(Timeline(engine, Visibility(entity="t")))["t"].columns
    assert {name: column.kind for name, column in found.items()} == {name: kind for name, (kind, _) in columns.items()}
