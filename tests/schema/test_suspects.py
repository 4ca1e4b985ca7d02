import numpy as np
import pandas as pd
import pytest

from relforge.database.engine import Engine
from relforge.database.visibility import Visibility
from relforge.tasks.examples import Examples
from relforge.tasks.suspects import find_target_leaks

N = 600
IDS = np.arange(N)


@pytest.fixture
def leaks(database):
    """The suspects when `things.y` is predicted, with the first 70% of the labelled rows as training rows."""

    def find(columns, kind="binary", parts=None, **declared):
        things = pd.DataFrame({"id": IDS, **columns})
        frames = {"things": things} | ({"parts": parts} if parts else {})
        reference = {"foreign_keys": [{"columns": ["thing_id"], "references": "things"}]}
        engine = Engine(database(frames, things={"primary_key": ["id"], **declared}, parts=reference))
        labelled = things.dropna(subset="y")
        rows = labelled[["id"]].assign(cutoff=labelled["at"]) if declared else labelled[["id"]]
        split = np.where(np.arange(len(rows)) < 0.7 * len(rows), "train", "test")
        rule = Visibility(entity="things", target="y", timed=bool(declared), own_time=bool(declared))
        examples = Examples(None, kind, "mae", rows, labelled.y.to_numpy(), split, [], None, rule)
        return {".".join(name) for name in find_target_leaks(engine, examples)}

    return find


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_a_copy_in_a_child_table(leaks, rng):
    y = rng.integers(0, 5, N)
    parts = {
        "thing_id": IDS.repeat(3),
        "place": np.array(list("abcde"))[y].repeat(3),
        "other": rng.integers(0, 5, 3 * N),
    }
    assert leaks({"y": y}, "multiclass", parts) == {"parts.place"}


def test_columns_that_the_class_was_made_from(leaks, rng):
    delay = rng.normal(size=N)
    y = (delay > 0.5).astype(int)
    reason = pd.Series([f"note {i}" for i in IDS]).where(y == 1)
    strong = delay + rng.normal(scale=0.3, size=N)
    assert leaks({"y": y, "delay": delay, "reason": reason, "strong": strong}) == {"things.delay", "things.reason"}


def test_columns_written_with_a_result(leaks, rng):
    order = np.tile(np.arange(1, 21), N // 20)
    place = pd.Series(order).where(order <= 15)
    points = np.maximum(0, 7 - order) * rng.choice([1, 2], N)
    columns = {"y": place, "order": order, "points": points, "start": order + rng.integers(-4, 5, N)}
    assert leaks(columns, "regression") == {"things.order", "things.points"}


def test_a_rare_class_is_not_explained_by_chance(leaks, rng):
    noise = {f"x{i}": rng.integers(0, 5 * i + 2, N) for i in range(20)}
    assert not leaks({"y": (IDS % 50 == 0).astype(int), **noise})


def test_only_training_rows_count(leaks, rng):
    y = rng.integers(0, 2, N)
    assert not leaks({"y": y, "x": np.where(IDS < 0.7 * N, rng.integers(0, 2, N), y)})


def test_a_copy_that_is_not_yet_known_is_no_leak(leaks, rng):
    y, at = rng.integers(0, 2, N), pd.date_range("2024-01-01", periods=N, freq="h")
    columns = {"y": y, "at": at, "done": at + pd.Timedelta(days=1), "outcome": y}
    assert leaks(columns, time="at") == {"things.outcome"}
    assert not leaks(columns, time="at", known_at={"outcome": "done"})
