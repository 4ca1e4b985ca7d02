"""A DuckDB file as a source."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import duckdb

from relforge.database.engine import interruptible, working_type
from relforge.database.schema import Table
from relforge.database.sources.catalog import Catalog, Constraint, Relation
from relforge.database.sources.source import BATCH_ROWS, Rows, Source, among
from relforge.database.sql import quote
from relforge.errors import InputError, QueryError
from relforge.interrupts import stoppable


@contextmanager
def open_duckdb(path: Path) -> Iterator[Source]:
    try:
        with closing(duckdb.connect(str(path), read_only=True)) as connection, stoppable(connection.interrupt):
            connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false; BEGIN")
            yield _DuckDB(str(path), connection)
    except (duckdb.IOException, duckdb.ConnectionException, duckdb.CatalogException) as error:
        raise InputError(f"Cannot read {path}: {error}. Close any program that is writing to it.") from None


class _DuckDB(Catalog):
    dialect = "duckdb"

    def __init__(self, name: str, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection
        listed = connection.execute(
            "SELECT schema_name, table_name, false, estimated_size FROM duckdb_tables() WHERE NOT internal "
            "UNION ALL SELECT schema_name, view_name, true, NULL FROM duckdb_views() WHERE NOT internal"
        ).fetchall()
        super().__init__(name, [Relation(*row) for row in listed], "main")

    def read(self, table: str) -> Rows:
        return self.read_part(table, ())

    def read_part(self, table: str, only: Sequence[str]) -> Rows:
        relation = self.relations[table]
        name = f"{quote(relation.namespace or 'main')}.{quote(relation.name)}"
        columns, hints = [], {}
        for column, stored, *_ in among(self._connection.execute(f"DESCRIBE {name}").fetchall(), only):
            kind = working_type(stored)
            if stored in ("UBIGINT", "HUGEINT", "UHUGEINT") or (kind == "DOUBLE" and stored.endswith(",0)")):
                kind, hints[column] = "VARCHAR", "BIGINT"
            value = f"{quote(column)}::{kind}"
            value = f"CASE WHEN isfinite({value}) THEN {value} END" if kind == "TIMESTAMP" else value
            columns.append(f"{value} AS {quote(column)}")
        batches = self._connection.sql(f"SELECT {', '.join(columns)} FROM {name}").to_arrow_reader(BATCH_ROWS)
        return Rows(f"Table {table!r}", batches, relation.rows, hints=hints)

    def query(self, sql: str) -> Sequence[Sequence[Any]]:
        try:
            with interruptible(self._connection):
                return self._connection.execute(sql).fetchall()
        except duckdb.Error as error:
            raise QueryError(str(error).splitlines()[0]) from None

    def constraints(self, tables: Sequence[str]) -> tuple[dict[str, Table], list[str]]:
        chosen = {self.relations[table][:2]: table for table in tables}
        keys: dict[str, list[str]] = {table: [] for table in tables}
        links: dict[str, list[Constraint]] = {table: [] for table in tables}
        for namespace, name, kind, columns, parent, key in self._connection.execute(
            "SELECT schema_name, table_name, constraint_type, constraint_column_names, referenced_table, "
            "referenced_column_names FROM duckdb_constraints()"
        ).fetchall():
            if (table := chosen.get((namespace, name))) and kind == "PRIMARY KEY":
                keys[table] = columns
            elif table and kind == "FOREIGN KEY":
                links[table].append(Constraint(columns, namespace, parent, key))
        return self.declare(keys, links)
