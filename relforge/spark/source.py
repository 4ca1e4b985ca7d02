"""Tables that Spark reads where they lie."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from relforge.database.connect import allowing, declared_schema
from relforge.database.database import Database, Remote
from relforge.database.infer.accounts import with_accounts
from relforge.database.schema import Schema
from relforge.database.schema_file import check_links
from relforge.database.sources.assembly import Assembly
from relforge.database.sources.selection import narrowed
from relforge.database.sources.source import Rows, Source
from relforge.database.value_tables import value_tables
from relforge.errors import InputError, QueryError
from relforge.features.export.dialects import SPARK
from relforge.spark.engine import SparkEngine
from relforge.spark.loader import SparkLoader, by_position
from relforge.spark.session import SparkFailure, reported, spark_session

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

CATALOG = "catalog:"
SOURCES = "With Spark, the source is a folder of Parquet tables, such a folder's URL, or catalog:NAMESPACE."
Types = Mapping[str, Mapping[str, str]]


@dataclass(frozen=True)
class Spark(Remote):
    """A source whose queries run on Spark. It goes wherever a source does.

    `location` is a folder of Parquet tables (a path or a URL such as s3a://bucket/shop), `catalog:NAMESPACE`,
    a dict of Spark DataFrames, or a connected Database. `master` is a master's URL or a Spark Connect URL.
    """

    location: Any
    master: str | None = field(default=None, repr=False)

    def connect(self, schema: Any, tables: Sequence[str] | None, allow: Sequence[str], types: Types) -> Database:
        self._check_location()
        declared, origin = declared_schema(self.location, schema)
        if not declared.tables:
            raise InputError(
                "Spark does not infer keys and times. Give them with --schema, or as schema.yaml in a local folder. "
                "`relforge inspect SAMPLE --write-schema schema.yaml` drafts that file from a sample of the data."
            )
        declared = allowing(check_links(declared, origin), allow)
        source = self._open(list(declared.tables))
        declared = narrowed(declared, source, tables, origin) if tables else declared
        loader = SparkLoader(source.frame)
        with reported():
            built = Assembly(source, loader, types, origin, isinstance(schema, Schema)).build(declared, False)
        frames, kinds = ({name: found[key] for name, key in built.files.items()} for found in loader.results)
        for name, (table, column) in value_tables(built.schema).items():
            position = list(kinds[table]).index(column)
            frames[name] = by_position(frames[table]).select(f"c{position}").dropna().distinct()
            kinds[name] = {column: kinds[table][column]}
        database = SparkDatabase(built.name, built.schema, {}, built.notices, frames=frames, types=kinds)
        # A saved run keeps the accounts that it was trained with.
        return database if types else with_accounts(database, SparkEngine)

    def new_table(self, name: str) -> str:
        """The full name for a table that the source's catalog does not have yet."""
        if self.namespace is None:
            raise InputError("With Spark, --write-table needs a source of the form catalog:NAMESPACE. Use --out.")
        if not re.fullmatch(r"\w+", name, re.ASCII):
            raise InputError(f"{name!r} cannot name a table in Spark. Use letters, digits and underscores.")
        with reported():
            if spark_session(self.master).catalog.tableExists(table := self.namespace + SPARK.quote(name)):
                raise InputError(f"The table {name!r} exists, and Relforge does not replace it. Choose another name.")
        return table

    @property
    def namespace(self) -> str | None:
        """What precedes the names of a catalog's tables."""
        if isinstance(self.location, str) and self.location.startswith(CATALOG):
            parts = self.location.removeprefix(CATALOG).split(".")
            return "".join(f"{SPARK.quote(part)}." for part in parts if part)
        return None

    def _check_location(self) -> None:
        """Before Spark takes its time to start."""
        location = self.location
        if isinstance(location, Database) or self.namespace is not None:
            return
        if isinstance(location, Mapping):
            if not location or not all(hasattr(frame, "sparkSession") for frame in location.values()):
                raise InputError("With Spark, a dict must hold Spark DataFrames. Pass others through `connect` first.")
        elif "://" in str(location):
            if urlsplit(str(location)).password:
                raise InputError(f"The source's URL holds a password. {SOURCES} Put keys in Spark's configuration.")
        elif not Path(location).expanduser().is_dir():
            shown = "The source" if "@" in str(location) or "password" in str(location).lower() else location
            raise InputError(f"{shown} is not a folder. {SOURCES}")

    def _open(self, names: list[str]) -> "_Tables":
        location = self.location
        if isinstance(location, SparkDatabase):
            return _Tables(location.name, list(location.frames), location.frames.__getitem__)
        if isinstance(location, Mapping):
            return _Tables("Spark DataFrames", list(location), location.__getitem__)
        session = spark_session(self.master)
        if isinstance(location, Database):
            files = location.files
            return _Tables(location.name, list(files), lambda table: _parquet(session, [_url(files[table])]))
        if (namespace := self.namespace) is not None:
            return _Tables(location, names, lambda table: session.table(namespace + SPARK.quote(table)))
        folder = str(location).rstrip("/") if "://" in str(location) else _url(Path(location).expanduser())
        return _Tables(
            str(location), names, lambda name: _parquet(session, [f"{folder}/{name}.parquet", f"{folder}/{name}"])
        )


@dataclass(frozen=True)
class SparkDatabase(Database, Remote):
    """It has no files. `frames` hold the tables in the engine types that `types` gives."""

    frames: Mapping[str, "DataFrame"] = field(default_factory=dict, compare=False, repr=False)
    types: dict[str, dict[str, str]] = field(default_factory=dict)
    engine = "spark"

    def connect(self, schema: Any, tables: Sequence[str] | None, allow: Sequence[str], types: Types) -> Database:
        return Spark(self).connect(schema, tables, allow, types)


class _Tables(Source):
    def __init__(self, name: str, tables: list[str], frame: Callable[[str], "DataFrame"]) -> None:
        self.name, self.tables, self._frame = name, tables, frame

    def read(self, table: str) -> Rows:
        raise TypeError("A table on Spark is never read into this process.")

    def frame(self, table: str) -> "DataFrame":
        try:
            with reported():
                frame = self._frame(table)
                frame.schema  # noqa: B018 (Spark Connect looks for the table only now)
        except (QueryError, SparkFailure) as error:
            remedy = "Write its times in microseconds." if "NANOS" in str(error) else SOURCES
            raise InputError(f"Cannot read the table {table!r} of {self.name}: {error} {remedy}") from None
        return frame


def _url(path: Path) -> str:
    return f"file:{path.resolve().as_posix()}"


def _parquet(session: "SparkSession", places: list[str]) -> "DataFrame":
    """The file or folder at the first of `places` that exists."""
    from pyspark.errors import AnalysisException

    try:
        # Spark would take these characters for a pattern.
        frame = session.read.parquet(re.sub(r"[][{}*?\\]", r"\\\g<0>", places[0]))
        frame.schema  # noqa: B018
    except AnalysisException as error:
        if error.getCondition() != "PATH_NOT_FOUND" or not places[1:]:
            raise
        return _parquet(session, places[1:])
    return frame
