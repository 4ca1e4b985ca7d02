"""Exports of finished runs, and scoring inside the source database."""

import copy
import io
from contextlib import closing, contextmanager

import jinja2
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml

import relforge
from relforge.cli import main
from relforge.database.engine import Engine
from relforge.evals.export_agreement import agreement, load_rows, load_tables
from relforge.evals.sql_clients import DuckDB
from relforge.features.feature import Feature
from relforge.features.values import Bag
from relforge.runs.records import KeptFeatures
from tests.agents import club
from tests.export import market
from tests.export.conftest import open_client
from tests.export.written import OWN
from tests.provider_server import call

IDS = 2**53 + np.arange(market.CUSTOMERS)
CUTOFF = pd.Timestamp("2023-06-01 12:00")
DATABASES = pytest.mark.parametrize("dialect", ["duckdb", "postgres", "mysql"])
LABELLED = "FROM friends AS f JOIN training_labels AS t ON t.Id = f.other WHERE f.one = entity.Id"
STATIC = [
    Feature(name="peers", sql=f"SELECT count(*) FILTER (WHERE t.label = 'o''ffice') AS peers {LABELLED}"),
    Feature(
        name="odd", sql=f"SELECT count(*) FILTER (WHERE o.state LIKE '%{{{{ x }}}}%') AS odd {OWN}", reason="{% a\nb"
    ),
    Feature(name="states", sql=f"SELECT o.state AS item, sum(o.amount) AS amount {OWN} GROUP BY o.state", kind="bag"),
]


@pytest.fixture(scope="module")
def run(database, tmp_path_factory):
    task = market.FORECAST | {"cutoffs": market.FORECAST["cutoffs"][::9], "where": "COUNT(visits.*, -300, 0, days) > 0"}
    return relforge.run(
        database, relforge.Task(**task), tmp_path_factory.mktemp("runs") / "spend", rounds=1, preset="paper"
    )


def keeping(run, features):
    """The run, as if its search had kept these."""
    changed = copy.copy(run)
    changed.kept = KeptFeatures(queries=features, columns=[])
    return changed


@pytest.fixture(scope="module")
def static(run):
    """A run without time that reads training labels and has a bag."""
    changed = keeping(run, STATIC)
    rule = run.manifest.visibility.model_copy(update={"timed": False, "hidden": {}})
    changed.manifest = run.manifest.model_copy(update={"visibility": rule})
    changed.training_labels = pd.DataFrame({"Id": IDS[:30], "label": np.resize(["home", "o'ffice", "007"], 30)})
    return changed


@contextmanager
def holding(dialect, database, folder):
    """A client with the tables, and the source that names them."""
    file = folder / "market.duckdb"
    with DuckDB(file) if dialect == "duckdb" else open_client(dialect, folder) as client:
        with closing(Engine(database)) as engine:
            load_tables(client, engine)
        if dialect != "duckdb":
            yield client, client.url
    if dialect == "duckdb":
        yield None, str(file)


def columns(run, source, rows, **options):
    (batch,) = run.batches(source, rows, **options)
    return batch.columns


def assert_same_columns(found, expected):
    assert sorted(found) == sorted(expected)
    for name, column in expected.items():
        if isinstance(column, Bag):
            np.testing.assert_allclose(found[name].select(list(column.items)).toarray(), column.amounts.toarray(), 1e-5)
        else:
            pd.testing.assert_series_equal(pd.Series(found[name]), pd.Series(column), obj=name)


def test_the_printed_script_gives_the_runs_features(run, database, capsysbinary):
    assert main(["export", str(run.folder), "--dialect", "duckdb"]) == 0
    printed, rows = capsysbinary.readouterr().out.decode(), pd.DataFrame({"Id": IDS, "cutoff": CUTOFF})
    exported = run.export("duckdb")
    assert printed == str(exported)
    with DuckDB() as client, closing(Engine(database)) as engine:
        load_tables(client, engine)
        load_rows(client, pd.concat([rows, rows]))
        found = agreement(client, exported.files, rows, columns(run, database, rows))
    assert (found.wrong, found.compared >= len(rows)) == ({}, True)


def test_the_comparison_notices_a_leak(run, database):
    counting, rows = keeping(run, STATIC[1:]), pd.DataFrame({"Id": IDS, "cutoff": CUTOFF})
    files = {
        name: sql.replace("<= task_row._rf_as_of", "IS NOT NULL")
        for name, sql in counting.export("duckdb").files.items()
    }
    with DuckDB() as client, closing(Engine(database)) as engine:
        load_tables(client, engine)
        load_rows(client, rows)
        assert set(agreement(client, files, rows, columns(counting, database, rows)).wrong) == {"odd", "states"}


def test_files_never_replace_others(run, tmp_path, capsys):
    command = ["export", str(run.folder), "--dialect", "mysql", "--out"]
    assert main([*command, str(tmp_path)]) == main([*command, str(tmp_path)]) == 0
    before = run.sql()
    assert main([*command, str(run.folder)]) == main([*command, str(tmp_path / "features.sql")]) == 2
    assert run.sql() == before
    assert "does not overwrite" in capsys.readouterr().err


def test_a_feature_beyond_the_dialect_is_named(run, monkeypatch, capsys):
    skewed = Feature(name="shape", sql=f"SELECT skewness(o.amount) AS skew {OWN}", origin="model")
    partly = keeping(run, [STATIC[1], skewed])
    monkeypatch.setattr("relforge.runs.run.load", lambda _: partly)
    assert main(["export", "anywhere", "--dialect", "postgres"]) == 0
    printed = capsys.readouterr()
    assert "-- LEFT OUT: skew, as it uses skewness." in printed.out
    assert "skew: it uses skewness" in printed.err
    assert '"odd"' in printed.out


def test_tables_can_be_elsewhere(static, database):
    exported, rows = static.export("duckdb", rows_table="my.rows", namespace="shop"), pd.DataFrame({"Id": IDS})
    with DuckDB() as client, closing(Engine(database)) as engine:
        client.run("CREATE SCHEMA shop; CREATE SCHEMA my; USE shop")
        load_tables(client, engine)
        client.run("USE memory.my")
        client.load("rows", pa.Table.from_pandas(rows))
        client.run("USE memory.main")
        client.run(exported.files["labels.sql"])  # a second time does no harm
        assert agreement(client, exported.files, rows, columns(static, database, rows)).wrong == {}


def test_dbt_models_render_to_the_same_features(static, database):
    files, rows = static.export("duckdb", dbt=True).files, pd.DataFrame({"Id": IDS})
    (sources,) = yaml.safe_load(files["models/relforge_spend/relforge_spend_sources.yml"])["sources"]
    tables = {(sources["name"], table["name"]): f'"{table["identifier"]}"' for table in sources["tables"]}
    calls = {"config": lambda **_: "", "ref": str, "source": lambda *names: tables[names]}
    models = {
        name.rpartition("_")[2]: jinja2.Template(text).render(calls)
        for name, text in files.items()
        if name.endswith(".sql")
    }
    (seed,) = yaml.safe_load(
        next(text for name, text in files.items() if name.startswith("seeds") and name.endswith("yml"))
    )["seeds"]
    assert list(seed["config"]["column_types"]) == ["Id", "label", "fold"]
    with DuckDB() as client, closing(Engine(database)) as engine:
        load_tables(client, engine)
        load_rows(client, rows)
        client.load(seed["name"], pa.Table.from_pandas(pd.read_csv(io.StringIO(files[f"seeds/{seed['name']}.csv"]))))
        assert agreement(client, models, rows, columns(static, database, rows)).wrong == {}


@DATABASES
def test_the_database_computes_what_relforge_does(dialect, run, static, database, tmp_path, monkeypatch):
    rows = pd.DataFrame({"Id": [*IDS[::-1], IDS[0], 7], "cutoff": CUTOFF})
    with holding(dialect, database, tmp_path) as (_, source):
        for picked in (rows[["Id"]], rows[["Id"]][:0]):
            assert_same_columns(columns(static, source, picked, in_database=True), columns(static, database, picked))
        command = ["predict", str(run.folder), source, "--at", str(CUTOFF), "--out", str(tmp_path / "scores.parquet")]
        assert main([*command, "--in-database"]) == 0
        expected = run.predict(database, at=CUTOFF)
        pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "scores.parquet"), expected, rtol=1e-4)
        assert 0 < len(expected) < len(IDS)
        monkeypatch.setattr("relforge.runs.export_scoring.BATCH_ROWS", 30)
        counting = keeping(run, STATIC[1:2])
        parts = [batch.columns["odd"] for batch in counting.batches(source, rows, in_database=True)]
        assert [len(part) for part in parts] == [30, 12]
        np.testing.assert_array_equal(np.concatenate(parts), columns(counting, database, rows)["odd"])


STORED_OTHERWISE = {
    "postgres": """
        ALTER TABLE "order" ALTER placed TYPE timestamptz USING placed AT TIME ZONE 'UTC', ALTER shipped TYPE date,
            ALTER amount TYPE numeric, ALTER delay TYPE real, ALTER store TYPE bytea USING store::bytea;
        UPDATE "order" SET shipped = 'infinity', amount = 'NaN' WHERE id % 5 = 0;
        UPDATE "order" SET placed = '-infinity' WHERE id % 7 = 0;
        ALTER TABLE customers RENAME "Id" TO id;""",
    "mysql": """
        SET sql_mode = '', time_zone = '+00:00';
        ALTER TABLE `order` MODIFY placed timestamp NULL, MODIFY shipped date, MODIFY amount decimal(10, 2),
            MODIFY delay float, MODIFY store varbinary(9), MODIFY state char(40) CHARACTER SET latin1;
        UPDATE `order` SET shipped = '0000-00-00' WHERE id % 5 = 0;
        UPDATE `order` SET placed = '0000-00-00' WHERE id % 7 = 0;
        ALTER TABLE customers CHANGE Id id bigint unsigned;""",
}
RETYPED = {
    "postgres": 'ALTER TABLE "order" ALTER amount TYPE text',
    "mysql": "SET sql_mode = ''; ALTER TABLE `order` MODIFY amount text",
}


@pytest.mark.parametrize("dialect", STORED_OTHERWISE)
def test_the_databases_own_types_are_read_as_a_copy_reads_them(dialect, run, database, tmp_path):
    totals = "count(*) AS n, sum(o.amount) AS a, avg(o.delay) AS d, max(o.shipped) AS s, min(o.store) AS k"
    summing = keeping(run, [Feature(name="all", sql=f"SELECT {totals}, max(o.placed) AS p, max(o.state) AS t {OWN}")])
    rows = pd.DataFrame({"Id": IDS, "cutoff": CUTOFF})
    with holding(dialect, database, tmp_path) as (client, source):
        client.run(STORED_OTHERWISE[dialect])
        assert_same_columns(columns(summing, source, rows, in_database=True), columns(summing, source, rows))
        client.run(RETYPED[dialect])
        with pytest.raises(relforge.InputError, match="'amount' is stored as VARCHAR, and was DOUBLE"):
            columns(summing, source, rows, in_database=True)
        client.run(f"ALTER TABLE {client.dialect.quote('order')} RENAME COLUMN amount TO total")
        with pytest.raises(relforge.InputError, match=r"has no column order\.amount"):
            columns(summing, source, rows, in_database=True)


def test_files_cannot_compute(run, database):
    with pytest.raises(relforge.InputError, match="needs a PostgreSQL or MySQL URL"):
        run.predict(database, at="now", in_database=True)


def test_a_target_dialect_sends_what_it_lacks_back_to_the_model(tmp_path):
    wave, coded = club.filler(1), club.feature("coded", club.PLANTED)
    script = club.team(lambda request: call("answer", features=[wave, coded]))
    finished, requests = club.run(script, tmp_path, preset="paper", instances=1, target_dialect="mysql")
    assert any("cannot be exported to MariaDB or MySQL: it uses sin" in request.text for request in requests)
    assert {name: trial["outcome"] for name, trial in club.trials(tmp_path).items()} == {
        "filler_1": "failed",
        "coded": "kept",
    }
    exported = finished.export("mysql")
    assert (exported.left_out, "`coded`" in str(exported)) == ({}, True)
