"""Load tables into each SQL engine and run scripts through that engine's own client, as a user of an export would."""

import io
import json
import os
import re
import subprocess
import uuid
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from relforge.database.engine import arrow_kind
from relforge.database.sources.server import parse_url
from relforge.features.export import dialects

Indexes = Sequence[Sequence[str]]


class Client(AbstractContextManager["Client"]):
    """An empty database that is gone after `with`. Results may be text, as the client prints them."""

    dialect: dialects.Dialect

    @abstractmethod
    def load(self, name: str, table: pa.Table, indexes: Indexes = ()) -> None:
        """Add or replace a table whose columns have Relforge's working types."""

    @abstractmethod
    def run(self, script: str) -> pd.DataFrame:
        """The result of the script's one query, if it has one."""


class DuckDB(Client):
    dialect = dialects.DUCKDB

    def __init__(self, path: str | Path = ":memory:") -> None:
        self._connection = duckdb.connect(path)

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def load(self, name: str, table: pa.Table, indexes: Indexes = ()) -> None:
        self._connection.register("_incoming", table)
        self._connection.execute(f"CREATE OR REPLACE TABLE {self.dialect.quote(name)} AS FROM _incoming")

    def run(self, script: str) -> pd.DataFrame:
        return self._connection.execute(script).df()


class Spark(Client):
    """Reads Parquet files that it writes to `folder`. On `tiny` tables, compiling would take longer than running."""

    dialect = dialects.SPARK

    def __init__(self, folder: Path, tiny: bool = False) -> None:
        from pyspark.sql import SparkSession

        settings: dict[str, Any] = {
            "spark.master": "local[1]",
            "spark.driver.memory": "3g",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.extraJavaOptions": "-XX:+UseSerialGC" + " -XX:TieredStopAtLevel=1" * tiny,
            "spark.ui.enabled": False,
            "spark.ui.showConsoleProgress": False,
            "spark.sql.warehouse.dir": str(folder / "warehouse"),
        }
        self._folder, self._session = folder, SparkSession.Builder().config(map=settings).getOrCreate()
        # On one core, these only save time. An odd zone shows that the SQL does not depend on the session's.
        quick = {"shuffle.partitions": "1"} | dict.fromkeys(["adaptive.enabled", "codegen.wholeStage"] * tiny, "false")
        for name, value in (quick | {"session.timeZone": "Asia/Kathmandu"}).items():
            self._session.conf.set(f"spark.sql.{name}", value)

    def __exit__(self, *_: object) -> None:
        self._session.stop()

    def load(self, name: str, table: pa.Table, indexes: Indexes = ()) -> None:
        pq.write_table(table, file := self._folder / f"{uuid.uuid4().hex}.parquet")
        self._session.read.parquet(str(file)).createOrReplaceTempView(self.dialect.quote(name))

    def run(self, script: str) -> pd.DataFrame:
        result = self._session.sql(script)
        return pd.DataFrame(result.collect(), columns=result.columns, dtype=object)


class _Server(Client):
    """Makes a database of its own on the server at `url`. `self.url` opens that."""

    def __init__(self, url: str) -> None:
        self._home = self._url = parse_url(url)
        self._call(f"CREATE DATABASE {(name := f'export_{uuid.uuid4().hex}')};")
        self._url = self._home.set(database=name)
        self.url = self._url.render_as_string(hide_password=False)

    def __exit__(self, *_: object) -> None:
        name, self._url = self._url.database, self._home
        self._call(f"DROP DATABASE {name};")

    def load(self, name: str, table: pa.Table, indexes: Indexes = ()) -> None:
        quote, name = self.dialect.quote, self.dialect.quote(name)
        keys = {column for index in indexes for column in index}
        columns = [f"{quote(field.name)} {self._type(field, field.name in keys)}" for field in table.schema]
        script = [f"DROP TABLE IF EXISTS {name}", f"CREATE TABLE {name} ({', '.join(columns)})"]
        for batch in table.to_batches(5000):
            rows = ([self._cell(cell) for cell in row.values()] for row in batch.to_pylist())
            script.append(f"INSERT INTO {name} {self.dialect.values(rows)}")
        for index in indexes:
            script.append(f"CREATE INDEX i{uuid.uuid4().hex} ON {name} ({', '.join(map(quote, index))})")
        self._call(";\n".join([*script, f"{self._analyze} {name};"]))

    def _type(self, field: pa.Field, is_key: bool) -> str:
        kind = arrow_kind(field.type)
        return "VARCHAR(100)" if is_key and kind == "VARCHAR" else self.dialect.stored_type(kind)

    def _call(self, script: str) -> str:
        command, variables = self._command()
        done = subprocess.run(command, input=script.encode(), capture_output=True, env=os.environ | variables)
        if done.returncode:
            raise RuntimeError(f"{command[0]} failed: {done.stderr.decode()[-1500:]}")
        return done.stdout.decode()

    _analyze: str

    @abstractmethod
    def _cell(self, value: object) -> object: ...

    @abstractmethod
    def _command(self) -> tuple[list[str], dict[str, str]]: ...


class Psql(_Server):
    dialect, _analyze = dialects.POSTGRES, "ANALYZE"

    def run(self, script: str) -> pd.DataFrame:
        text = io.StringIO(self._call(script) or "nothing")
        return pd.read_csv(text, dtype="str", keep_default_na=False, na_values=["<null>"])

    def _cell(self, value: object) -> object:
        if not isinstance(value, list):
            return value
        return "{" + ",".join('"' + re.sub(r'(["\\])', r"\\\1", item) + '"' for item in value) + "}"

    def _command(self) -> tuple[list[str], dict[str, str]]:
        url = self._url.set(drivername="postgresql")._replace(password=None).render_as_string()
        variables = {"PGPASSWORD": self._url.password or "", "PGCLIENTENCODING": "UTF8", "PGTZ": "Asia/Kathmandu"}
        return ["psql", "-X", "-q", "--csv", "-P", "null=<null>", "-v", "ON_ERROR_STOP=1", url], variables


class MariaDB(_Server):
    dialect, _analyze = dialects.MYSQL, "ANALYZE TABLE"

    def run(self, script: str) -> pd.DataFrame:
        rows = ElementTree.fromstring(self._call(script) or "<resultset/>")
        # An empty field has no text, and a NULL one has a second attribute.
        cells = [{f.get("name"): None if len(f.attrib) > 1 else f.text or "" for f in row} for row in rows]
        return pd.DataFrame(cells, dtype="str")

    def _cell(self, value: object) -> object:
        return json.dumps(value) if isinstance(value, list) else value

    def _command(self) -> tuple[list[str], dict[str, str]]:
        url = self._url
        options = ["--no-defaults", "--xml", "--default-character-set=utf8mb4", "--skip-print-query-on-error"]
        address = [f"--host={url.host}", f"--port={url.port or 3306}", f"--user={url.username}", str(url.database)]
        return ["mariadb", *options, *address], {"MYSQL_PWD": url.password or ""}
