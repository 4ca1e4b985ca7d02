"""What is settled before Spark starts."""

import sys

import pytest

import relforge
from relforge.cli import main

RUN = ["--predict", "customers.age", "--out"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "db").mkdir()
    (tmp_path / "db" / "schema.yaml").write_text("tables: {customers: {primary_key: [id]}}")
    return tmp_path / "db"


def test_without_the_extra_asking_for_spark_says_how_to_install_it(folder, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pyspark", None)
    assert main(["run", str(folder), "--engine", "spark", *RUN, str(folder.parent / "run")]) == 2
    assert 'pip install ".[spark]"' in capsys.readouterr().err
    assert not (folder.parent / "run").exists()


def test_a_master_without_the_engine_is_not_ignored(folder, capsys):
    assert main(["run", str(folder), "--spark-master", "local", *RUN, str(folder.parent / "run")]) == 2
    assert "--engine spark" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("shop.sqlite", "shop.sqlite is not a folder"),
        ("catalog:shop", "--schema"),
        ("postgresql://ann:secret@127.0.0.1/shop", "holds a password"),
        ({"customers": [1, 2]}, "Spark DataFrames"),
    ],
)
def test_a_source_that_spark_cannot_use_is_refused(location, message):
    with pytest.raises(relforge.InputError, match=message) as refusal:
        relforge.connect(relforge.Spark(location))
    assert "secret" not in str(refusal.value)
