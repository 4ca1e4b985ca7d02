"""A random split keeps a subject's rows, and copies, on one side."""

import numpy as np
import pandas as pd
import pytest

import relforge
from relforge.ml.study import Study
from tests.tasks.shop import forecast, link, open_engine

SIZE = 1200


def prepared(table, **fields):
    engine = open_engine({"t": table.assign(id=range(len(table)))}, {"t": {"primary_key": ["id"]}})
    return forecast(engine, "t.y", **fields)


def recordings(speakers=150):
    random = np.random.default_rng(0)
    speaker = random.integers(speakers, size=SIZE)
    y = (random.random(speakers) < 0.3)[speaker] ^ (random.random(SIZE) < 0.05)
    return pd.DataFrame({"c1": speaker * 7, "c2": random.normal(size=SIZE), "y": y})


def divided(groups, parts):
    return (pd.Series(parts).groupby(np.asarray(groups)).nunique() > 1).mean()


@pytest.mark.parametrize("spell", [int, "s{}".format])
def test_a_subject_stays_on_one_side_of_the_split_and_of_each_fold(spell):
    table = recordings()
    examples = prepared(table.assign(c1=table.c1.map(spell)))
    assert divided(table.c1, examples.split) == 0
    assert examples.visibility.hidden == {"t": ["c1"]}
    assert np.ptp(table.y.groupby(examples.split).mean()) < 0.12
    study = Study.of(examples, 0)
    speakers = table.c1.to_numpy()[study.rows.id]
    assert not any(set(speakers[fold.train]) & set(speakers[fold.holdout]) for fold in study.folds)


def test_a_subject_is_found_through_a_parent():
    table = recordings()
    visits = pd.DataFrame({"id": range(SIZE), "who": table.c1})
    schema = {
        "people": {"primary_key": ["id"]},
        "visits": {"primary_key": ["id"], "foreign_keys": [link("who", "people")]},
        "t": {"primary_key": ["id"], "foreign_keys": [link("visit", "visits")]},
    }
    tests = table[["c2", "y"]].assign(id=range(SIZE), visit=range(SIZE))
    engine = open_engine({"people": pd.DataFrame({"id": table.c1.unique()}), "visits": visits, "t": tests}, schema)
    assert divided(table.c1, forecast(engine, "t.y").split) == 0


def test_a_row_does_not_read_the_labels_of_its_own_subject(tmp_path):
    table = recordings().assign(id=range(SIZE))
    schema = {"people": {"primary_key": ["id"]}, "t": {"primary_key": ["id"], "foreign_keys": [link("c1", "people")]}}
    engine = open_engine({"people": pd.DataFrame({"id": table.c1.unique()}), "t": table}, schema)
    run = relforge.run(engine.database, "t.y", tmp_path / "run", rounds=1)
    assert max(*run.result.round_scores, *run.result.fold_scores, run.result.test) < 0.7


@pytest.mark.parametrize("noise", [0, 0.01])
def test_copies_stay_together_without_any_id(noise):
    random = np.random.default_rng(0)
    original = random.integers(400, size=SIZE)
    table = pd.DataFrame(random.normal(size=(400, 6))[original] + noise * random.normal(size=(SIZE, 6)))
    table = table.add_prefix("c").assign(y=random.normal(size=400)[original])
    assert divided(original, prepared(table).split) < 0.01


@pytest.mark.parametrize("seed", range(3))
def test_categories_and_measures_are_no_subjects(seed):
    random = np.random.default_rng(seed)
    town, age, plan = random.integers(40, size=SIZE), random.integers(18, 90, SIZE), random.integers(3, size=SIZE)
    table = pd.DataFrame({"town": [f"t{n}" for n in town], "age": age, "plan": plan})
    by_town = random.random(SIZE) < random.uniform(0.1, 0.9, 40)[town]
    for y in (by_town, age > 50, age + random.normal(size=SIZE), plan == 1):
        for columns in (["town", "plan"], ["town", "age", "plan"], ["age"]):
            assert prepared(table[columns].assign(y=y)).groups is None


def test_the_task_has_the_last_word():
    table = recordings()
    assert prepared(table, group=False).groups is None
    site = np.arange(SIZE) % 25
    assert divided(site, prepared(table.assign(site=site), group="site").split) == 0

    parts = np.resize(["train", "train", "val", "test"], SIZE)
    examples = prepared(table.assign(part=parts), split="part")
    assert examples.groups is None
    assert examples.split.tolist() == parts.tolist()
    by_speaker = parts[table.c1 // 7]
    assert divided(table.c1, prepared(table.assign(part=by_speaker), split="part").groups) == 0
