"""The one place that runs SQL."""

import re
import tempfile
import threading
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import duckdb
import pandas as pd
import pyarrow as pa

from relforge.database.database import Database
from relforge.database.schema import Schema
from relforge.database.sql import literal, quote
from relforge.database.value_tables import select_values, value_tables
from relforge.errors import InputError
from relforge.interrupts import on_ctrl_c, scratch_folders, stoppable

MAX_SPILL = "50GB"
NUMBER_TYPES = ("BIGINT", "DOUBLE")
WIDE_COLUMNS = 100
MOST_COPIED_CELLS = 10_000_000
# In DuckDB 2.0 the first loses columns when a lateral subquery joins snapshots. The second takes a time that grows
# with the cube of the number of computed columns under a join: half a minute for 300.
FAULTY_OPTIMIZERS = "projection_pullup,projection_placement"
_INTERRUPTED = re.compile(r"Query interrupted|([\w ]+ Error: )*INTERRUPT Error")


class Engine:
    """DuckDB over one database, which can read that database's files and nothing else.

    `raw.<table>` holds every row and column, in the types of `types`: BIGINT, DOUBLE (NaN and infinities are NULL),
    BOOLEAN, TIMESTAMP (UTC), VARCHAR and VARCHAR[]. Safe to call from several threads.
    """

    most_labels: int | None = None
    """Where tables may not fit in this process, how many of a column's labels are sampled."""

    def __init__(self, database: Database, memory_limit: str | None = None) -> None:
        if database.engine != "duckdb":
            raise InputError("This works only on DuckDB. Connect to the source, or a sample of it, without Spark.")
        self.database = database
        self.types: dict[str, dict[str, str]] = {}
        self._spill = tempfile.TemporaryDirectory(prefix="relforge-")
        scratch_folders.add(self._spill.name)
        self._local = threading.local()
        self._cursors: weakref.WeakSet[duckdb.DuckDBPyConnection] = weakref.WeakSet()
        config: dict[str, Any] = {
            "temp_directory": self._spill.name,
            "max_temp_directory_size": MAX_SPILL,
            "autoinstall_known_extensions": False,
        }
        self._root = duckdb.connect(config=config | ({"memory_limit": memory_limit} if memory_limit else {}))
        self.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL parquet_metadata_cache = true")
        self.execute("CREATE SCHEMA raw; CREATE SCHEMA timeline")
        self.execute(f"SET disabled_optimizers = {literal(FAULTY_OPTIMIZERS)}")
        paths = {name: literal(str(path.resolve())) for name, path in database.files.items()}
        self.execute(f"SET allowed_paths = [{', '.join(paths.values())}]; SET enable_external_access = false")
        for name, path in paths.items():
            self._attach(name, f"read_parquet({path}, hive_partitioning = false)")
        for name, (table, column) in value_tables(database.schema).items():
            if table in paths:
                self.types[name] = {column: self.types[table][column]}
                self.execute(f"CREATE VIEW raw.{quote(name)} AS {select_values(column, f'raw.{quote(table)}')}")

    @classmethod
    def empty(cls, schema: Schema, types: dict[str, dict[str, str]]) -> "Engine":
        """Tables of these types without rows, on which a query can be bound and described."""
        engine = cls(Database("an empty copy", schema, {}))
        engine.types = types
        for table, columns in types.items():
            engine.create(f"raw.{quote(table)}", columns)
        return engine

    def create(self, relation: str, columns: dict[str, str]) -> None:
        listed = ", ".join(f"{quote(name)} {kind}" for name, kind in columns.items())
        self.execute(f"CREATE OR REPLACE TABLE {relation} ({listed})")

    def execute(self, sql: str) -> duckdb.DuckDBPyConnection:
        with interruptible(self._cursor):
            return self._cursor.execute(sql)

    def arrow(self, sql: str, given: pa.Table | None = None) -> pa.Table:
        """The query may read `given` under that name."""
        if given is None:
            with interruptible(self._cursor):
                return self._cursor.sql(sql).to_arrow_table()
        self._cursor.register("given", given)
        try:
            return self.arrow(sql)
        finally:
            self._cursor.unregister("given")

    def frame(self, sql: str) -> pd.DataFrame:
        with interruptible(result := self.execute(sql)):
            return result.df()

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        with interruptible(result := self.execute(sql)):
            return result.fetchall()

    def value(self, sql: str) -> Any:
        return self.rows(sql)[0][0]

    def quantiles(self, select: str, levels: list[float]) -> list[Any]:
        """The values at these ascending levels among the numbers `v` of a query; none if it has none."""
        return self.value(f"SELECT quantile_disc(v, {levels}) FROM ({select})") or []

    def store(self, name: str, data: pd.DataFrame | pa.Table) -> None:
        """Copy `data` into the table `name`, replacing it."""
        self._cursor.register("_rf_incoming", data)
        self.execute(f"CREATE OR REPLACE TABLE {quote(name)} AS FROM _rf_incoming")
        self._cursor.unregister("_rf_incoming")

    def replace_columns(self, table: str, values: dict[str, str]) -> None:
        """From now on, `raw.<table>` gives these columns as these expressions over its own."""
        before = f"_rf_{uuid.uuid4().hex}"
        listed = ", ".join(f"{values.get(name, quote(name))} AS {quote(name)}" for name in self.types[table])
        self.execute(f"ALTER VIEW raw.{quote(table)} RENAME TO {before}")
        self.execute(f"CREATE VIEW raw.{quote(table)} AS SELECT {listed} FROM raw.{before}")

    def interrupt(self) -> None:
        """Stop the queries that are running on any thread."""
        for cursor in list(self._cursors):
            cursor.interrupt()

    def close(self) -> None:
        self._root.close()
        self._spill.cleanup()
        scratch_folders.discard(self._spill.name)

    @property
    def _cursor(self) -> duckdb.DuckDBPyConnection:
        if not hasattr(self._local, "cursor"):
            self._local.cursor = self._root.cursor()
            self._cursors.add(self._local.cursor)
            self._local.cursor.execute("SET enable_progress_bar = false")
        return self._local.cursor

    def _attach(self, table: str, scan: str) -> None:
        stored = {name: kind for name, kind, *_ in self.rows(f"DESCRIBE FROM {scan}")}
        self.types[table] = {name: working_type(kind) for name, kind in stored.items()}
        columns = []
        for name, kind in self.types[table].items():
            value = quote(name) if stored[name] == kind else f"CAST({quote(name)} AS {kind})"
            if kind == "DOUBLE":
                value = f"CASE WHEN isfinite({value}) THEN {value} END"
            columns.append(f"{value} AS {quote(name)}")
        select = f"SELECT {', '.join(columns)} FROM {scan}"
        if is_worth_copying(self.value(f"SELECT count(*) FROM {scan}"), len(columns)):
            self.execute(f"CREATE TABLE {quote(f'_rf_copy_{table}')} AS {select}")
            select = f"FROM main.{quote(f'_rf_copy_{table}')}"
        self.execute(f"CREATE VIEW raw.{quote(table)} AS {select}")


@contextmanager
def interruptible(connection: duckdb.DuckDBPyConnection) -> Iterator[None]:
    """Around queries. One that is stopped raises KeyboardInterrupt, so that nothing takes it for a faulty query."""
    try:
        with on_ctrl_c(one_query=True), stoppable(connection.interrupt):
            yield
    except (duckdb.Error, RuntimeError, OSError) as error:
        if not _INTERRUPTED.match(str(error)):
            raise
        raise KeyboardInterrupt from None


def is_worth_copying(rows: int, columns: int) -> bool:
    """Whether to hold a file in memory. Each query of a wide file plans all its columns, which outweighs few rows."""
    return columns > WIDE_COLUMNS and rows * columns <= MOST_COPIED_CELLS


def arrow_kind(kind: pa.DataType) -> str:
    """The working type of an Arrow column."""
    named = {"int64": "BIGINT", "double": "DOUBLE", "bool": "BOOLEAN", "timestamp[us]": "TIMESTAMP"}
    return "VARCHAR[]" if pa.types.is_nested(kind) else named.get(str(kind), "VARCHAR")


def working_type(stored: str) -> str:
    if stored.endswith("]"):
        return "VARCHAR[]"
    if stored.startswith(("DATE", "TIMESTAMP")):
        return "TIMESTAMP"
    if stored.startswith(("DOUBLE", "FLOAT", "DECIMAL")):
        return "DOUBLE"
    if stored.endswith(("INT", "INTEGER")):
        return "BIGINT"
    return stored if stored == "BOOLEAN" else "VARCHAR"
