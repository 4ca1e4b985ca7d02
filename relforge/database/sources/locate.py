"""Tell what kind of source the user named, and open it."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from relforge.database.database import Database
from relforge.database.repositories.relbench import open_relbench
from relforge.database.schema import Schema
from relforge.database.schema_file import read_schema
from relforge.database.sources.duckdb_file import open_duckdb
from relforge.database.sources.folder import Files, Frames, Opened, read_manifest
from relforge.database.sources.formats import SUFFIXES
from relforge.database.sources.source import Source
from relforge.errors import InputError


def _ctu(name: str) -> Database:
    from relforge.database.repositories.ctu import open_ctu

    return open_ctu(name)


NAMED_SOURCES: dict[str, Callable[[str], Any]] = {"ctu": _ctu, "relbench": open_relbench}
"""For `prefix:NAME`, by prefix: a function from NAME to any other source, such as a folder or a URL."""


def resolve_name(source: Any) -> Any:
    prefix, colon, name = source.partition(":") if isinstance(source, str) else ("", "", "")
    return NAMED_SOURCES[prefix](name) if colon and prefix in NAMED_SOURCES else source


def own_schema(source: Any) -> tuple[Schema, str] | None:
    """The schema that comes with a folder, and the file that holds it."""
    if not isinstance(source, str | Path) or _is_url(source):
        return None
    folder = Path(source).expanduser()
    for file in (folder / "schema.yaml", folder / "schema.yml"):
        if file.is_file():
            return read_schema(file), str(file)
    return (read_manifest(folder / "manifest.yaml"), str(folder / "manifest.yaml")) if _is_relbench(folder) else None


def open_source(source: Any) -> AbstractContextManager[Source]:
    if isinstance(source, Database):
        return nullcontext(Opened(source))
    if isinstance(source, Mapping):
        return nullcontext(Frames(source))
    if _is_url(source):
        from relforge.database.sources.server import open_url, parse_url

        url = parse_url(source)
        is_file = url.get_backend_name() in ("sqlite", "duckdb") and url.database
        return _open_path(Path(url.database or "").expanduser()) if is_file else open_url(url)
    if isinstance(source, str | Path):
        return _open_path(Path(source).expanduser())
    raise InputError(f"A {type(source).__name__} is not a source. Pass a path, a URL or a dict of named DataFrames.")


def _is_url(source: Any) -> bool:
    return "://" in source if isinstance(source, str) else hasattr(source, "drivername")


def _is_relbench(folder: Path) -> bool:
    return (folder / "manifest.yaml").is_file() and (folder / "db").is_dir()


def _open_path(path: Path) -> AbstractContextManager[Source]:
    try:
        if path.is_dir():
            files = Files(path / "db" if _is_relbench(path) else path)
            files.name = str(path)
            return nullcontext(files)
        with path.open("rb") as file:
            start = file.read(16)
    except OSError as error:
        # A mistyped URL or a connection string may hold a password.
        shown = "the source" if "@" in str(path) or "password" in str(path).lower() else path
        raise InputError(
            f"Cannot open {shown}: {error.strerror}. Name a folder, a database file or a URL such as "
            "postgresql://user@host/database."
        ) from None
    if start == b"SQLite format 3\0":
        from relforge.database.sources.server import open_sqlite

        return open_sqlite(path)
    if start[8:12] == b"DUCK":
        return open_duckdb(path)
    if path.suffix.lower() in SUFFIXES:
        return nullcontext(Files(path))
    raise InputError(f"{path} is not a SQLite, DuckDB, Parquet, CSV, TSV or xlsx file. Export it as one of those.")
