"""Sources made of files, and of tables in memory."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pydantic import BaseModel

from relforge.database.database import Database
from relforge.database.schema import ForeignKey, Schema, Table
from relforge.database.sources.formats import SUFFIXES, read_file, sheet_names
from relforge.database.sources.parts import find_parts, is_versioned, read_parts
from relforge.database.sources.source import BATCH_ROWS, Rows, Source, find
from relforge.database.yaml_model import read_model
from relforge.errors import InputError

_UNREAD_SUFFIXES = (".parquet", ".xls", ".xlsm", ".ods", ".gz", ".jsonl")


class Files(Source):
    """One file, or the files and folders of parts in a folder. A workbook's only sheet is named after the file."""

    ordered = True

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._places: dict[str, list[tuple[Path, str | None]]] = {}
        self.is_one_table = not path.is_dir() or is_versioned(path) or bool(find_parts(path))
        for file in [path.absolute() if path.is_dir() else path] if self.is_one_table else sorted(path.iterdir()):
            if file.name.startswith((".", "~$")):  # Hidden files, and Excel's lock files
                continue
            if file.suffix.lower() in SUFFIXES and file.is_file():
                sheets = sheet_names(file) if file.suffix.lower() == ".xlsx" else [None]
                for sheet in sheets:
                    name = sheet if sheet and len(sheets) > 1 else file.stem
                    self._places.setdefault(find(name, self._places) or name, []).append((file, sheet))
            elif file.is_dir() and not os.access(file, os.R_OK | os.X_OK):
                continue
            elif file.is_dir() and is_versioned(file):
                remedy = "Its files include deleted rows, so export it as plain Parquet."
                self.notices = [*self.notices, f"{file} is a versioned table and was left out. {remedy}"]
            elif file.is_dir() and find_parts(file):
                name = file.name.removesuffix(".parquet")
                self._places.setdefault(find(name, self._places) or name, []).append((file, None))
            elif file.is_dir() and any(file.glob("part-*")):
                remedy = "To use it, leave only Parquet parts in it."
                self.notices = [*self.notices, f"{file} was left out. {remedy}"]
            elif file.suffix.lower() in _UNREAD_SUFFIXES:
                self.notices = [*self.notices, f"{file} was left out. To use it, save it as one Parquet or CSV file."]
        self.tables = list(self._places)
        self.is_one_table &= len(self.tables) == 1
        if not self.tables:
            remedy = self.notices[0] if self.notices else "Name the folder with the Parquet, CSV, TSV or xlsx files."
            raise InputError(f"{path} holds no table. {remedy}")

    def read(self, table: str) -> Rows:
        path, sheet = self._places[table][0]
        return read_parts(path) if path.is_dir() else read_file(path, sheet)

    def file(self, table: str) -> Path | None:
        first, *others = (file for file, _ in self._places[table])
        if others:
            raise InputError(f"{first} and {others[0]} both hold a table {table!r}. Rename or remove one.")
        return None if first.is_dir() else first


class _ManifestTable(BaseModel):
    pkey: str | None = None
    time_col: str | None = None
    fkeys: dict[str, str] = {}


class _Manifest(BaseModel):
    name: str
    manifest_version: int = 1
    description: str | None = None
    val_timestamp: str | None = None
    test_timestamp: str | None = None
    tables: dict[str, _ManifestTable]


def read_manifest(path: Path) -> Schema:
    """The keys and times in a RelBench manifest.yaml."""
    tables = {
        name: Table(
            primary_key=[table.pkey] if table.pkey else [],
            time=table.time_col,
            foreign_keys=[ForeignKey(columns=[column], references=parent) for column, parent in table.fkeys.items()],
        )
        for name, table in read_model(path, _Manifest).tables.items()
    }
    return Schema(tables=tables)


class Opened(Source):
    """A Database that is read again, with another schema or fewer tables."""

    is_cleaned = True

    def __init__(self, database: Database) -> None:
        self.name, self.tables, self.notices = database.name, list(database.files), database.notices
        self._files, self.ordered = database.files, database.ordered

    def read(self, table: str) -> Rows:
        return Rows(f"Table {table!r}", self._files[table])


class Frames(Source):
    """pandas DataFrames or Arrow tables by name. A named index counts as a column."""

    name = "DataFrames"
    ordered = True

    def __init__(self, frames: Mapping[str, Any]) -> None:
        for name, frame in frames.items():
            if not isinstance(name, str) or not isinstance(frame, pd.DataFrame | pa.Table):
                raise InputError(f"Table {name!r} is a {type(frame).__name__}. Pass a dict of names and DataFrames.")
        self._frames = frames
        self.tables: Sequence[str] = list(frames)

    def read(self, table: str) -> Rows:
        frame, mixed = self._frames[table], set()
        if isinstance(frame, pd.DataFrame):
            levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
            frame = frame.reset_index(levels) if levels else frame
            names, arrays = [str(name) for name in frame.columns], []
            for name, (_, column) in zip(names, frame.items(), strict=True):
                if (array := _typed_array(column)) is None:
                    array = pa.array(column.astype(object).map(str, na_action="ignore"), pa.string(), from_pandas=True)
                    mixed.add(name)
                arrays.append(array)
            frame = pa.table(arrays, names=names)
        return Rows(f"Table {table!r}", frame.to_reader(BATCH_ROWS), len(frame), frozenset(mixed))


def _typed_array(column: pd.Series) -> pa.Array | None:
    """None for a column whose values share no type that Parquet holds."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.start_time
    elif pd.api.types.is_timedelta64_dtype(column):
        column = column.dt.total_seconds()
    try:
        array = pa.array(column, from_pandas=True)
        array = array.cast(array.type.value_type) if pa.types.is_dictionary(array.type) else array
    except (pa.ArrowException, OverflowError):
        return None
    kind = array.type
    return (
        None if pa.types.is_null(kind) or pa.types.is_struct(kind) or isinstance(kind, pa.BaseExtensionType) else array
    )
