"""A SQLAlchemy URL or a SQLite file as a source."""

import sqlite3
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, SAWarning, SQLAlchemyError

from relforge.database.schema import Table
from relforge.database.sources.catalog import Catalog
from relforge.database.sources.dialect import Dialect
from relforge.database.sources.mysql import MySQL
from relforge.database.sources.postgres import ROW_SECURITY, Postgres
from relforge.database.sources.source import Rows, Source
from relforge.database.sources.sqlite import SQLite
from relforge.errors import InputError, QueryError

CONNECT_SECONDS = 15
_DRIVERS = {
    **dict.fromkeys(("postgres", "postgresql", "postgresql+psycopg2"), "postgresql+psycopg"),
    **dict.fromkeys(("mysql", "mariadb"), "mysql+pymysql"),
}
_DIALECTS: dict[str, type[Dialect]] = {"psycopg": Postgres, "pymysql": MySQL, "pysqlite": SQLite}
_EXTRAS = {"psycopg": "postgres", "pymysql": "mysql"}


def parse_url(text: str | sa.URL) -> sa.URL:
    try:
        url = sa.make_url(text)
    except (ArgumentError, ValueError):
        url = None
    # With a bare @ in the password, its end would be taken for the host, and shown.
    if url is None or (url.password and "@" in f"{url.host}{url.database}"):
        raise InputError(
            "The database URL cannot be read. Write it as postgresql://user:password@host:5432/database, "
            "with %40 for an @ in the password."
        )
    return url


def public_name(url: sa.URL) -> str:
    """The URL without its password and its options, which can hold one too."""
    return sa.URL.create(url.drivername, url.username, None, url.host, url.port, url.database).render_as_string()


def create_engine(url: sa.URL) -> sa.Engine:
    """An engine on the drivers that Relforge's extras install."""
    url = url.set(drivername=_DRIVERS.get(url.drivername, url.drivername))
    extra = _EXTRAS.get(url.drivername.partition("+")[2])
    options = {"connect_timeout": CONNECT_SECONDS} if extra and "connect_timeout" not in url.query else {}
    accepted = {ROW_SECURITY: url.query.get(ROW_SECURITY) == "on"}
    url = url.difference_update_query([ROW_SECURITY])
    try:
        return sa.create_engine(url, poolclass=sa.NullPool, connect_args=options, execution_options=accepted)
    except (ImportError, ArgumentError) as error:
        remedy = (
            f"Run: pip install 'relforge[{extra}]'" if extra else "Check the URL, or install its SQLAlchemy driver."
        )
        raise InputError(f"There is no driver for {url.drivername} ({error}). {remedy}") from None


@contextmanager
def open_url(url: sa.URL) -> Iterator[Source]:
    with _open(create_engine(url), public_name(url), secrets_in(url)) as source:
        yield source


def secrets_in(url: sa.URL) -> list[str]:
    secrets = [url.password, *(url.query.get(option) for option in ("password", "passwd", "pwd", "odbc_connect"))]
    return [str(secret) for secret in secrets if secret]


@contextmanager
def open_sqlite(path: Path) -> Iterator[Source]:
    uri = f"{path.resolve().as_uri()}?mode=ro"
    engine = sa.create_engine("sqlite://", creator=lambda: sqlite3.connect(uri, uri=True), poolclass=sa.NullPool)
    with _open(engine, str(path), []) as source:
        yield source


@contextmanager
def _open(engine: sa.Engine, name: str, secrets: list[str]) -> Iterator[Source]:
    source = None
    try:
        connection = engine.connect()
        try:
            source = _Server(name, _DIALECTS.get(engine.driver, Dialect)(connection))
            yield source
        finally:
            # Hanging up needs no answer from a server that has gone, or is in the middle of a table.
            connection.invalidate()
            connection.close()
    except (SQLAlchemyError, engine.dialect.loaded_dbapi.Error) as error:
        reason = " ".join(str(getattr(error, "orig", None) or error).split())[:300]
        for secret in secrets:
            reason = reason.replace(secret, "***")
        if source and source.reading:
            raise InputError(
                f"Reading table {source.reading!r} from {name} stopped: {reason}. Nothing was kept. "
                "Check the connection and run again, or leave the table out with --tables."
            ) from None
        raise InputError(f"Cannot open {name}: {reason}. Check the address, the user and the password.") from None


class _Server(Catalog):
    def __init__(self, name: str, dialect: Dialect) -> None:
        dialect.begin()
        self._dialect = dialect
        super().__init__(name, dialect.relations(), dialect.connection.dialect.default_schema_name)
        self.notices = dialect.notices
        self.reading: str | None = None
        self.dialect = _EXTRAS.get(dialect.connection.engine.driver, "")

    def query(self, sql: str) -> Sequence[Sequence[Any]]:
        try:
            return self._dialect.run(sql)
        except sa.exc.DBAPIError as error:
            raise QueryError(" ".join(str(error.orig).split())[:300]) from None

    def read(self, table: str) -> Rows:
        return self.read_part(table, ())

    def read_part(self, table: str, only: Sequence[str]) -> Rows:
        self.reading = table
        return self._dialect.read(self.relations[table], f"Table {table!r}", only)

    def constraints(self, tables: Sequence[str]) -> tuple[dict[str, Table], list[str]]:
        with warnings.catch_warnings(action="ignore", category=SAWarning):
            keys = {table: self._dialect.primary_key(self.relations[table]) for table in tables}
            links = {table: self._dialect.foreign_keys(self.relations[table]) for table in tables}
        return self.declare(keys, links)
