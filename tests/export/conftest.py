import os
from contextlib import closing

import pytest

from relforge.database.connect import connect
from relforge.database.engine import Engine
from relforge.evals.export_agreement import load_tables
from relforge.evals.sql_clients import DuckDB, MariaDB, Psql, Spark
from tests.export import market


@pytest.fixture(scope="package", autouse=True)
def no_user_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RELFORGE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("RELFORGE_LLM", raising=False)
        yield


@pytest.fixture(scope="package")
def database(no_user_settings):
    return connect(market.tables(), market.SCHEMA)


def open_client(dialect, folder):
    if dialect == "duckdb":
        return DuckDB()
    if dialect == "spark":
        pytest.importorskip("pyspark")
        return Spark(folder, tiny=True)
    if not (url := os.environ.get(variable := f"RELFORGE_TEST_{dialect.upper()}")):
        pytest.skip(f"{variable} is not set; see .ci/servers")
    return Psql(url) if dialect == "postgres" else MariaDB(url)


@pytest.fixture(scope="module", params=["duckdb", "postgres", "mysql", "spark"])
def client(request, database, tmp_path_factory):
    """An engine that holds the database."""
    with open_client(request.param, tmp_path_factory.mktemp("engine")) as opened, closing(Engine(database)) as engine:
        load_tables(opened, engine)
        yield opened
