"""Add predictions to the source database as a new table, which appears whole or not at all."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects import mysql
from sqlalchemy.exc import SQLAlchemyError

from relforge.database.sources.server import create_engine, parse_url, public_name, secrets_in
from relforge.database.sources.source import find
from relforge.database.sql import quote
from relforge.errors import InputError

ROWS_AT_ONCE = 10_000
LONGEST_NAME = 63
"""PostgreSQL would cut a longer name short."""
EXACT_TIME = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql", "mariadb")
"""MySQL would round a cutoff to the second."""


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

    def write(self, frames: Iterable[pd.DataFrame]) -> None:
        """There is at least one frame, which may be empty."""
        backend = self._url.get_backend_name()
        with self._reported():
            if backend == "duckdb":
                self._write_duckdb(frames)
            elif backend in ("mysql", "mariadb"):
                self._write_and_rename(frames)
            else:
                with create_engine(self._url).begin() as server:
                    if backend == "sqlite":
                        server.exec_driver_sql("BEGIN")  # the driver would begin only after CREATE TABLE
                    self._insert(frames, self._name, server)

    def _write_duckdb(self, frames: Iterable[pd.DataFrame]) -> None:
        name = ".".join(quote(part) for part in (self._namespace, self._name) if part)
        with duckdb.connect(str(self._url.database)) as connection:
            connection.begin()
            for position, frame in enumerate(frames):
                connection.register("_rf_scored", pa.Table.from_pandas(frame, preserve_index=False))
                start = f"INSERT INTO {name}" if position else f"CREATE TABLE {name} AS"
                connection.execute(f"{start} FROM _rf_scored")
            connection.commit()

    def _write_and_rename(self, frames: Iterable[pd.DataFrame]) -> None:
        """MySQL commits at CREATE TABLE, so the rows go to a table that gets its name when it is full."""
        engine, draft = create_engine(self._url), f"relforge_partial_{uuid.uuid4().hex[:12]}"
        names = engine.dialect.identifier_preparer
        old, new = (names.format_table(sa.table(name, schema=self._namespace)) for name in (draft, self._name))
        try:
            with engine.begin() as server:
                self._insert(frames, draft, server)
                server.exec_driver_sql(f"RENAME TABLE {old} TO {new}")
        finally:
            with engine.begin() as server:
                server.exec_driver_sql(f"DROP TABLE IF EXISTS {old}")

    def _insert(self, frames: Iterable[pd.DataFrame], name: str, server: sa.Connection) -> None:
        options = {"schema": self._namespace, "index": False, "chunksize": ROWS_AT_ONCE}
        for position, frame in enumerate(frames):
            times = dict.fromkeys(frame.select_dtypes("datetime"), EXACT_TIME)
            frame.to_sql(name, server, if_exists="append" if position else "fail", dtype=times, **options)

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
            reason = str(getattr(cause, "orig", cause))
            for secret in secrets_in(self._url):
                reason = reason.replace(secret, "***")
            reason = " ".join(reason.split())[:300]
            raise InputError(
                f"Cannot add the table {self._name!r} to {public_name(self._url)}: {reason}. It was not added. "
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
