import os
import sqlite3
import sys
import uuid
from contextlib import closing, contextmanager
from datetime import datetime

import duckdb
import pandas as pd
import pytest
import sqlalchemy as sa

from relforge.database.connect import connect
from relforge.database.schema import ForeignKey, Schema, Table
from relforge.database.sources import server
from relforge.errors import InputError
from tests.database.loading import content, private_cache, query  # noqa: F401

SERVERS = ["postgres", "mysql"]
SHOP = Schema(
    tables={
        "group": Table(primary_key=["code"]),
        "order": Table(primary_key=["id"], time="at", foreign_keys=[ForeignKey(columns=["code"], references="group")]),
    }
)
FRAMES = {
    "group": pd.DataFrame({"code": ["007", "7", "A"], 'a"b %s': ['say "hi",\nbye', "цена \\ 🎨", None]}),
    "order": pd.DataFrame(
        {
            "id": [1, 2, 2**53 + 1],
            "code": ["7", "007", None],
            "at": pd.to_datetime(["2024-01-02 03:04:05", None, "2024-03-01 00:00:00"]),
            "price": [0.1, None, -1e-7],
            "paid": [True, False, True],
        }
    ),
}


@contextmanager
def scratch_database(kind):
    variable = f"RELFORGE_TEST_{kind.upper()}"
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set; see .ci/servers")
    url, name = sa.make_url(os.environ[variable]), f"test_{uuid.uuid4().hex}"
    run(url, f"CREATE DATABASE {name}")
    try:
        yield url.set(database=name).render_as_string(hide_password=False)
    finally:
        run(url, f"DROP DATABASE {name}" + " WITH (FORCE)" * (kind == "postgres"))


@pytest.fixture
def url(request, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path / 'shop.db'}"
    else:
        with scratch_database(request.param) as made:
            yield made


def on(*kinds):
    return pytest.mark.parametrize("url", kinds, indirect=True)


def run(url, script):
    engine = server.create_engine(sa.make_url(url))
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        for statement in script.split(";"):
            result = connection.exec_driver_sql(statement)
        return result.all() if result.returns_rows else None


def listed(*tables):
    return Schema(tables={table: Table() for table in tables})


@pytest.fixture
def from_parquet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    for name, frame in FRAMES.items():
        frame.to_parquet(folder / f"{name}.parquet")
    return content(connect(folder, SHOP))


@on(*SERVERS, "sqlite")
@pytest.mark.parametrize("generic", [False, True])
def test_a_database_gives_what_parquet_does(url, generic, from_parquet, monkeypatch):
    if generic:
        monkeypatch.setattr(server, "_DIALECTS", {})
    engine = server.create_engine(sa.make_url(url))
    for name, frame in FRAMES.items():
        frame.to_sql(name, engine, index=False, dtype={"price": sa.Double(asdecimal=False)})
    found = content(connect(url, SHOP))
    if generic and url.startswith("mysql"):  # Plain reflection calls MySQL's boolean an integer
        found["order"][0]["paid"] = "BOOLEAN"
    assert found == from_parquet


def test_other_files_give_what_parquet_does(tmp_path, from_parquet):
    with closing(duckdb.connect(tmp_path / "shop.duckdb")) as database:
        for name, frame in FRAMES.items():
            frame.to_csv(tmp_path / f"{name}.csv", index=False)
            database.from_df(frame).create(f'"{name}"')
    for source in (tmp_path, tmp_path / "shop.duckdb", FRAMES):
        assert content(connect(source, SHOP)) == from_parquet


KEYED = """CREATE TABLE p (a int, b int, PRIMARY KEY (a, b));
CREATE TABLE c (id int PRIMARY KEY, x int, y int, FOREIGN KEY (y, x) REFERENCES p (a, b));
INSERT INTO p VALUES (1, 2); INSERT INTO c VALUES (5, 2, 1); CREATE VIEW v AS SELECT id FROM c"""


def check_keyed(source):
    database = connect(source)
    assert [str(link) for link in database.schema.relationships] == ["c.y+x -> p"]
    assert list(database.files) == ["c", "p"]
    assert any(notice.endswith(": v.") for notice in database.notices)
    assert query(connect(source, tables=["V"]), "FROM raw.v") == [(5,)]


@on(*SERVERS, "sqlite")
def test_declared_keys_and_views(url):
    run(url, KEYED)
    check_keyed(url)


def test_declared_keys_and_views_of_duckdb(tmp_path):
    with closing(duckdb.connect(tmp_path / "a.db")) as database:
        database.execute(KEYED)
    check_keyed(tmp_path / "a.db")


@on("postgres")
def test_postgres_types_and_namespaces(url):
    run(
        url,
        """CREATE SCHEMA sales; CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id int PRIMARY KEY);
        CREATE TABLE sales.t (id numeric(20) PRIMARY KEY, p int REFERENCES t, d numeric(9, 2), n numeric, u uuid,
            m mood, j jsonb, a text[], z timestamptz, never date, old date, e text, nothing int, f float8);
        INSERT INTO t VALUES (1);
        INSERT INTO sales.t VALUES (9007199254740993, 1, 1.25, 1.234, '00000000-0000-0000-0000-00000000000a', 'ok',
            '{"a": 1}', '{"x,y",NULL}', '2024-03-01 01:00+02', 'infinity', '0301-01-01', '', NULL, 'Infinity')""",
    )
    database = connect(url)
    assert [str(link) for link in database.schema.relationships] == ["sales_t.p -> t"]
    assert content(database)["sales_t"][1] == [
        (
            *(2**53 + 1, 1, 1.25, 1.234, str(uuid.UUID(int=10)), "ok", '{"a": 1}', ["x,y", None]),
            *(datetime(2024, 2, 29, 23), None, datetime(301, 1, 1), None, None, None),
        )
    ]
    assert list(connect(url, tables=["sales.*"]).files) == list(connect(url, tables=["sales.t"]).files) == ["sales_t"]


@on("mysql")
def test_mysql_types(url):
    run(
        url,
        """SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+02:00';
        CREATE TABLE t (big bigint unsigned, d decimal(9, 2), zero datetime, half date, wrong date, z timestamp,
            e enum('ok'), j json, flag bit(1), small tinyint(1), b blob, latin varchar(9) CHARACTER SET latin1,
            padded int(5) zerofill, old date);
        INSERT INTO t VALUES (18446744073709551615, 1.25, '0000-00-00', '2024-00-00', '2024-02-30', '2024-03-01 01:00',
            'ok', '{"a": 1}', 1, 3, x'ff00', 'é', 7, '0301-01-01')""",
    )
    assert content(connect(url, listed("t")))["t"][1] == [
        (
            *(str(2**64 - 1), 1.25, None, None, None, datetime(2024, 2, 29, 23)),
            *("ok", '{"a": 1}', True, 3, "FF00", "é", 7, datetime(301, 1, 1)),
        )
    ]


def test_sqlite_values_that_ignore_their_column_type(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a #1?.db")) as database:
        database.executescript(
            "CREATE TABLE t (n INT, at DATETIME, zip TEXT, b BLOB); CREATE TABLE imported (n TEXT);"
            "INSERT INTO t VALUES (1, 1704067200, '10', x'ff'), ('', '2024-01-02', '20', NULL);"
            "INSERT INTO imported VALUES ('2.5')"
        )
    tables = content(connect(tmp_path / "a #1?.db", listed("t", "imported")))
    assert tables["t"][1] == [(1, datetime(2024, 1, 1), 10, "FF"), (None, datetime(2024, 1, 2), 20, None)]
    assert tables["imported"][1] == [(2.5,)]


@on(*SERVERS, "sqlite")
def test_tables_are_one_snapshot_and_never_stale(url):
    run(url, "PRAGMA journal_mode = WAL;" * url.startswith("sqlite") + "CREATE TABLE a (n int); CREATE TABLE b (n int)")
    during = connect(url, listed("a", "b"), progress=lambda t, *_: t == "a" and run(url, "INSERT INTO b VALUES (1)"))
    assert query(during, "FROM raw.b") == []
    assert query(connect(url, listed("b")), "FROM raw.b") == [(1,)]


@on(*SERVERS)
def test_a_dropped_connection_is_reported(url):
    others = "datname = current_database() AND pid <> pg_backend_pid()"
    if url.startswith("postgres"):
        rows, sessions = "generate_series(1, 1000000)", f"SELECT pid FROM pg_stat_activity WHERE {others}"
        kill = "SELECT pg_terminate_backend({})"
    else:
        rows, kill = "seq_1_to_1000000", "KILL {}"
        sessions = "SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID()"
    run(url, f"CREATE VIEW big AS SELECT repeat('x', 1000) AS text FROM {rows}")

    def drop_once(table, done, total, dropped=[]):  # noqa: B006
        if not dropped:
            dropped += [run(url, kill.format(session)) for session in max(run(url, sessions))]

    with pytest.raises(InputError, match=r"Reading table 'big' .* stopped"):
        connect(url, progress=drop_once)


@on(*SERVERS)
def test_passwords_are_never_shown(url):
    run(url, "CREATE TABLE t (n int)")
    assert sa.make_url(url).password not in repr(connect(url, listed("t")))
    wrong = sa.make_url(url).set(password="hunter2").render_as_string(hide_password=False)
    for typed in (wrong, wrong.replace("hunter2", "a@hunter2"), wrong.replace("://", ":/")):
        with pytest.raises(InputError) as error:
            connect(typed)
        assert "hunter2" not in str(error.value)


def test_a_missing_driver_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(InputError, match=r"relforge\[postgres\]"):
        server.create_engine(server.parse_url("postgres:///shop"))


def test_a_missing_sqlite_file_is_not_created(tmp_path):
    with pytest.raises(InputError, match=r"none\.db"):
        connect(f"sqlite:///{tmp_path}/none.db")
    assert not list(tmp_path.iterdir())
