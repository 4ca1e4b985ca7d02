"""`predict --write-table`, on each kind of database."""

import duckdb
import pandas as pd
import pytest
import sqlalchemy as sa

from relforge.database.sources.server import create_engine
from relforge.runs import scorer
from relforge.runs.write_back import NewTable
from tests.database.test_sources_databases import run as execute
from tests.database.test_sources_databases import scratch_database
from tests.scoring.shop import AT, command, tables

NAME = 'at "risk" 5%; `x`'


@pytest.fixture(params=["sqlite", "duckdb", "postgres", "mysql"])
def database(request, tmp_path):
    if request.param == "duckdb":
        with duckdb.connect(path := tmp_path / "shop.duckdb") as connection:
            for name, frame in tables().items():
                connection.register("frame", frame).execute(f"CREATE TABLE {name} AS FROM frame")
        yield str(path)
    elif request.param == "sqlite":
        yield filled(f"sqlite:///{tmp_path / 'shop.db'}")
    else:
        with scratch_database(request.param) as url:
            yield filled(url)


def filled(url):
    for name, frame in tables().items():
        frame.to_sql(name, create_engine(sa.make_url(url)), index=False)
    return url


def added(database):
    """The tables that the shop did not have."""
    if "://" in database:
        engine = create_engine(sa.make_url(database))
        return {name: pd.read_sql_table(name, engine) for name in {*sa.inspect(engine).get_table_names()} - {*tables()}}
    with duckdb.connect(database, read_only=True) as connection:
        names = {name for (name,) in connection.sql("SHOW TABLES").fetchall()} - {*tables()}
        return {name: connection.sql('FROM "' + name.replace('"', '""') + '"').df() for name in names}


def test_predictions_go_to_a_new_table_and_never_over_an_old_one(
    run, expected, database, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(scorer, "BATCH_ROWS", 60)
    words = ["predict", run.folder, database, "--at", AT, "--explain", "--write-table"]
    assert command(*words, NAME, "--out", tmp_path / "a.parquet") == 0
    for name in (NAME, "ORDERS"):
        assert command(*words, name) == 2
        assert "does not replace" in capsys.readouterr().err
    ((name, table),) = added(database).items()
    assert name == NAME
    pd.testing.assert_frame_equal(table[list(expected)], expected, check_dtype=False)
    pd.testing.assert_frame_equal(table, pd.read_parquet(tmp_path / "a.parquet"), check_dtype=False)


def test_an_interrupted_write_leaves_no_table_and_a_whole_one_keeps_exact_times(database):
    frame = pd.DataFrame({"cutoff": [pd.Timestamp("2024-01-01 00:00:00.654321")], "prediction": [0.1]})

    def interrupted():
        yield frame
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        NewTable(database, "scores").write(interrupted())
    assert added(database) == {}
    NewTable(database, "scores").write([frame[:0], frame])
    pd.testing.assert_frame_equal(added(database)["scores"], frame, check_dtype=False)


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_no_rows_give_an_empty_table(run, database):
    assert (
        command("predict", run.folder, database, "--at", "2020-01-01", "--skip-checks", "--write-table", "scores") == 0
    )
    assert added(database)["scores"].shape == (0, 3)


@pytest.mark.parametrize("database", ["postgres", "mysql"], indirect=True)
def test_the_database_checks_its_own_tables(run, database, tmp_path, capsys):
    def said(at):
        status = command("predict", run.folder, database, "--at", at, "--in-database", "--out", tmp_path / "a.csv")
        return status, capsys.readouterr().err

    assert said(AT) == (0, "")
    assert "orders stops on 2024-08-27" in said("2024-10-01")[1]
    execute(database, "UPDATE orders SET refund = refund * 100")
    assert "orders.refund: typically" in said(AT)[1]
    execute(database, "UPDATE orders SET customer = 'gone' WHERE id < 200")
    assert "orders.customer matches no row of customers" in said(AT)[1]


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_server_is_asked_only_for_the_needed_columns(run, expected, database):
    """Reading `region` would divide by zero."""
    execute(database, "ALTER TABLE customers RENAME TO stored")
    execute(database, "CREATE VIEW customers AS SELECT id, joined, plan, 1 / (region - 1) AS region FROM stored")
    pd.testing.assert_frame_equal(run.predict(database, at=AT), expected)


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_refusal_by_the_server_is_one_message_without_the_password(run, database, capsys):
    assert command("predict", run.folder, database, "--at", AT, "--write-table", "nowhere.scores") == 2
    message = capsys.readouterr().err
    assert '"nowhere" does not exist' in message
    assert sa.make_url(database).password not in message


def test_a_folder_of_files_takes_no_table(run, source, capsys):
    assert command("predict", run.folder, source, "--at", AT, "--write-table", "scores") == 2
    assert "--out" in capsys.readouterr().err
