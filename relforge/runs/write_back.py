"""Add predictions to the source database as a new table, which appears whole or not at all."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pandas as pd
import sqlalchemy as sa
from sqlalchemy.exc import SQLAlchemyError

from relforge.database.sources.server import create_engine, parse_url, public_name
from relforge.database.sources.source import find
from relforge.database.sql import quote
from relforge.errors import InputError

ROWS_AT_ONCE = 10_000
LONGEST_NAME = 63
"""PostgreSQL would cut a longer name short."""


class NewTable:
    """Checks at once that the source is a database without a table of that name, which may be `namespace.table`."""

    def __init__(self, source: str | Path, name: str) -> None:
        namespace, _, self._name = name.rpartition(".")
        self._namespace, self._url = namespace or None, _as_url(source)
        if not 0 < len(self._name.strip().encode()) <= LONGEST_NAME:
            raise InputError(f"{name!r} cannot name a table. Use between 1 and {LONGEST_NAME} characters.")
        with self._reported():
            if find(self._name, self._existing()):
                raise InputError(f"The table {name!r} exists, and Relforge does not replace it. Choose another name.")

    def write(self, frame: pd.DataFrame) -> None:
        backend = self._url.get_backend_name()
        with self._reported():
            if backend == "duckdb":
                with duckdb.connect(str(self._url.database)) as connection:
                    name = ".".join(quote(part) for part in (self._namespace, self._name) if part)
                    connection.register("_rf_scored", frame).execute(f"CREATE TABLE {name} AS FROM _rf_scored")
            elif backend in ("mysql", "mariadb"):
                self._write_and_rename(frame)
            else:
                with create_engine(self._url).begin() as server:
                    if backend == "sqlite":
                        server.exec_driver_sql("BEGIN")  # the driver would begin only after CREATE TABLE
                    self._insert(frame, self._name, server)

    def _write_and_rename(self, frame: pd.DataFrame) -> None:
        """MySQL commits at CREATE TABLE, so the rows go to a table that gets its name when it is full."""
        engine, draft = create_engine(self._url), f"relforge_partial_{uuid.uuid4().hex[:12]}"
        names = engine.dialect.identifier_preparer
        old, new = (names.format_table(sa.table(name, schema=self._namespace)) for name in (draft, self._name))
        try:
            with engine.begin() as server:
                self._insert(frame, draft, server)
                server.exec_driver_sql(f"RENAME TABLE {old} TO {new}")
        finally:
            with engine.begin() as server:
                server.exec_driver_sql(f"DROP TABLE IF EXISTS {old}")

    def _insert(self, frame: pd.DataFrame, name: str, server: sa.Connection) -> None:
        frame.to_sql(name, server, schema=self._namespace, if_exists="fail", index=False, chunksize=ROWS_AT_ONCE)

    def _existing(self) -> list[str]:
        if self._url.get_backend_name() == "duckdb":
            with duckdb.connect(str(self._url.database), read_only=True) as connection:
                listed = "SELECT table_name FROM information_schema.tables WHERE table_schema = ?"
                return [name for (name,) in connection.execute(listed, [self._namespace or "main"]).fetchall()]
        catalog = sa.inspect(create_engine(self._url))
        return [*catalog.get_table_names(self._namespace), *catalog.get_view_names(self._namespace)]

    @contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (SQLAlchemyError, duckdb.Error, pd.errors.DatabaseError, ValueError) as error:
            cause = error.__cause__ if isinstance(error, pd.errors.DatabaseError) else error
            reason = " ".join(str(getattr(cause, "orig", cause)).split())[:300]
            reason = reason.replace(self._url.password, "***") if self._url.password else reason
            raise InputError(
                f"Cannot add the table {self._name!r} to {public_name(self._url)}: {reason}. Nothing was written. "
                "Check that this user may create tables there, or use --out."
            ) from None


def _as_url(source: str | Path) -> sa.URL:
    if "://" in str(source):
        url = parse_url(str(source))
        if url.get_backend_name() not in ("sqlite", "duckdb"):
            return url
        source = url.database or ""
    path, start = Path(source).expanduser(), b""
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(16)
    if start.startswith(b"SQLite") or start[8:12] == b"DUCK":
        return sa.URL.create("sqlite" if start.startswith(b"SQLite") else "duckdb", database=str(path))
    raise InputError(
        "--write-table needs a SQLite or DuckDB file, or a database URL, as the source. Use --out instead."
    )
