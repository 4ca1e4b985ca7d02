"""Categories that are spelled in a new way, and names that only look like something else."""

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa

import relforge
from relforge.database.sources.server import create_engine
from relforge.features.feature import Feature
from relforge.features.rewrite import reads_labels
from relforge.runs.checks.spellings import respellings
from relforge.runs.growing import growing_columns
from tests.database.test_sources_databases import scratch_database


@pytest.mark.parametrize(
    ("known", "found", "meant"),
    [
        (["open", "shut"], [" OPEN", "Shut\xa0", "ajar", "open"], {" OPEN": "open", "Shut\xa0": "shut"}),
        (["Malm\xf6"], ["malmo\u0308", "Malmo"], {"malmo\u0308": "Malm\xf6"}),
        (["yes", "no", "?"], ["1.0", "F"], {"1.0": "yes", "F": "no"}),
        (["01", "2", "2.5"], ["1", "2.0", "2.50"], {"1": "01", "2.0": "2"}),
        (["ab", "AB"], ["Ab"], {}),
        (["N", "S", "E"], ["false", "n"], {"n": "N"}),
        (["F", "M"], ["0", "1"], {}),
    ],
)
def test_a_new_spelling_maps_only_where_one_value_can_be_meant(known, found, meant):
    assert respellings(known, found) == meant


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    random, size = np.random.default_rng(1), 300
    patients = pd.DataFrame({"id": range(size), "ward": random.choice(["east", "west"], size)})
    patients["smokes"] = random.choice(["yes", "no"], size)
    patients["insured"], patients["fasting"] = random.random(size) < 0.5, random.integers(2, size=size)
    samples = pd.DataFrame({"patient_id": np.repeat(range(size), 3)})
    samples["finding"] = random.choice(["clear", "cloudy", "l'\xe9tat"], len(samples))
    cloudy = (samples.finding == "cloudy").groupby(samples.patient_id).sum()
    patients["ill"] = cloudy + (patients.smokes == "yes") + patients.insured + patients.fasting > 2
    frames = {"patients": patients, "samples": samples}
    task = relforge.Task(entity="patients", predict="patients.ill", where="patients.ward = 'east'")
    run = relforge.run(frames, task, tmp_path_factory.mktemp("clinic"), rounds=1)
    assert "cloudy" in run.sql()
    return run, frames


def test_features_and_where_see_the_known_spellings(clinic):
    run, frames = clinic
    patients, samples = frames["patients"], frames["samples"]
    patients = patients.assign(
        ward=patients.ward.str.title(),
        smokes=patients.smokes == "yes",
        insured=np.where(patients.insured, "Y", "N"),
        fasting=np.where(patients.fasting, "yes", "no"),
    )
    samples = samples.assign(finding=samples.finding.str.upper().str.normalize("NFD") + " ")
    respelled = {"patients": patients, "samples": samples}
    pd.testing.assert_frame_equal(run.predict(respelled, at="now"), run.predict(frames, at="now"))
    assert not run.drift(respelled, at="now").drifted.any()


@pytest.mark.parametrize("server", ["postgres", "mysql"])
def test_a_database_that_computes_the_features_refuses_a_new_spelling(clinic, server):
    run, frames = clinic
    with scratch_database(server) as url:
        engine = create_engine(sa.make_url(url))
        for name, frame in frames.items():
            frame.to_sql(name, engine, index=False)
        assert len(run.predict(url, at="now", in_database=True)) == (frames["patients"].ward == "east").sum()
        with engine.begin() as connection:
            connection.exec_driver_sql(
                "UPDATE samples SET finding = 'Cloudy' WHERE finding = 'cloudy' AND patient_id < 9"
            )
        with pytest.raises(relforge.InputError, match=r"samples\.finding has 'Cloudy'"):
            run.predict(url, at="now", in_database=True)


@pytest.mark.parametrize(
    ("sql", "reads"),
    [
        ("SELECT avg(l.label) AS a FROM training_labels AS l", True),
        ("SELECT entity.training_labels AS a", False),
        ("SELECT count(*) AS a FROM old_training_labels WHERE kind = 'training_labels'", False),
    ],
)
def test_only_the_table_counts_as_reading_training_labels(sql, reads):
    assert reads_labels(Feature(name="a", sql=sql)) == reads


@pytest.mark.parametrize(
    ("sql", "growing"),
    [
        ("SELECT count(*) AS a FROM trips AS t", {"a"}),
        ("SELECT count(*) AS a FROM trips AS t WHERE t.day > $as_of - INTERVAL '7' DAY", set()),
        ("SELECT count(*) AS a FROM cabins AS c", set()),
        ("SELECT epoch($cutoff) - epoch(entity.built) AS a, entity.tons AS b", {"a"}),
        ("SELECT t.fuel AS a FROM trips AS t ORDER BY t.day DESC LIMIT 1", set()),
    ],
)
def test_ages_and_whole_histories_grow_by_construction(sql, growing):
    assert growing_columns(Feature(name="a", sql=sql, origin="user"), {"trips"}) == growing
