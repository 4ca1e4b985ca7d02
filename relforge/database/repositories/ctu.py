"""`ctu:NAME`: a database of the CTU relational repository, copied from its MariaDB server once."""

import csv
import hashlib
import os
import shutil
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import sqlalchemy as sa
from filelock import FileLock

from relforge.database.connect import connect
from relforge.database.database import Database
from relforge.database.schema import Schema
from relforge.database.schema_file import write_schema
from relforge.database.sources.assembly import Assembly
from relforge.database.sources.cache import cache_folder
from relforge.database.sources.loader import Loader
from relforge.database.sources.server import open_url, parse_url, public_name
from relforge.database.sources.source import find, require
from relforge.database.sql import literal

# The guest login is the one that the repository publishes.
SERVER = "mysql://guest:ctu-relational@relational.fel.cvut.cz:3306"
ROW_KEY = "ctu_row"
NOTICES = "notices.log"


@dataclass(frozen=True)
class Entry:
    """A line of the catalogue, which evals keep with their other benchmark facts.

    `target` and each word of `times` are `table.column`.
    """

    name: str
    database: str
    patched: str
    task: str
    target: str
    type: str
    val: str
    test: str
    times: str

    @property
    def caveats(self) -> list[str]:
        patched = f"ReDeLEx patches ctu:{self.name} after loading it. Here it is unpatched, so figures may differ."
        return [patched] * int(self.patched)


def catalogue() -> list[Entry]:
    lines = (files("relforge") / "evals" / "ctu.csv").read_text(encoding="utf-8").splitlines()
    return [Entry(**row) for row in csv.DictReader(line for line in lines if not line.startswith("#"))]


def entries(name: str) -> list[Entry]:
    """The lines of one database, which may be called by its short name or by its name on the server."""
    known = catalogue()
    short = {alias: entry.name for entry in known for alias in (entry.name, entry.database)}
    meant = short[require(name, short, "The CTU repository has no database")]
    return [entry for entry in known if entry.name == meant]


def open_ctu(name: str) -> Database:
    lines = entries(name)
    url = parse_url(os.environ.get("RELFORGE_CTU_URL") or SERVER).set(database=lines[0].database)
    server = hashlib.sha256(public_name(url).encode()).hexdigest()[:8]
    folder = cache_folder() / "ctu" / f"{lines[0].name}-{server}"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            _copy(url, lines, partial)
            partial.rename(folder)
    notices = [*lines[0].caveats, *(folder / NOTICES).read_text(encoding="utf-8").splitlines()]
    return replace(connect(folder), name=f"ctu:{lines[0].name}", notices=tuple(notices))


def _copy(url: sa.URL, lines: list[Entry], folder: Path) -> None:
    """Keys are the declared ones and times the catalogue's. Nothing is inferred, so that results stay comparable."""
    with open_url(url) as source, Loader(source, None) as loader:
        tables, notices = source.constraints(source.tables)
        database = Assembly(source, loader, {}, source.name, False).build(Schema(tables=tables), find_dates=True)
    schema = database.schema
    notices += [*database.notices, *_add_times(database, lines[0].times.split())]
    keyless = _keyless_targets(schema, lines)
    folder.mkdir()
    for name, file in database.files.items():
        copy = folder / f"{name}.parquet"
        if name in keyless:
            numbered = f"SELECT row_number() OVER () AS {ROW_KEY}, * FROM read_parquet({literal(str(file))})"
            with duckdb.connect() as connection:
                connection.sql(numbered).write_parquet(str(copy))
            schema.tables[name].primary_key = [ROW_KEY]
            notices.append(f"{name} has no key apart from its target, so its rows are numbered in {ROW_KEY}.")
        else:
            shutil.copyfile(file, copy)
    write_schema(schema, folder / "schema.yaml")
    (folder / NOTICES).write_text("\n".join(notices), encoding="utf-8")


def _add_times(database: Database, times: list[str]) -> list[str]:
    notices = []
    for time in times:
        table, _, column = time.partition(".")
        name = find(table, database.files)
        stored = pq.read_schema(database.files[name]) if name else []
        found = find(column, [field.name for field in stored if str(field.type).startswith(("timestamp", "date"))])
        if name and found:
            database.schema.tables[name].time = found
        else:
            notices.append(f"{time} holds no dates on the server, so {table} has no time.")
    return notices


def _keyless_targets(schema: Schema, lines: list[Entry]) -> set[str]:
    """The tables with a target whose rows a prediction could not name."""
    parents, keyless = {link.parent for link in schema.relationships}, set()
    for table, _, column in (line.target.partition(".") for line in lines):
        if (name := find(table, schema.tables)) and name not in parents:
            key = schema.tables[name].primary_key
            keyless |= {name} if not key or find(column, key) else set()
    return keyless
