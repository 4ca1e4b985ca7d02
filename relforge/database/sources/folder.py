"""Sources made of files, and of tables in memory."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pydantic import BaseModel

from relforge.database.database import Database
from relforge.database.schema import ForeignKey, Schema, Table
from relforge.database.sources.formats import SUFFIXES, read_file, sheet_names
from relforge.database.sources.source import BATCH_ROWS, Rows, Source, find
from relforge.database.yaml_model import read_model
from relforge.errors import InputError

_UNREAD_SUFFIXES = (".parquet", ".xls", ".xlsm", ".ods", ".gz", ".jsonl")


class Files(Source):
    """One file, or those directly in a folder. A workbook's only sheet is named after the file."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._places: dict[str, list[tuple[Path, str | None]]] = {}
        for file in sorted(path.iterdir()) if path.is_dir() else [path]:
            if file.name.startswith((".", "~$")):  # Hidden files, and Excel's lock files
                continue
            if file.suffix.lower() in SUFFIXES and file.is_file():
                sheets = sheet_names(file) if file.suffix.lower() == ".xlsx" else [None]
                for sheet in sheets:
                    name = sheet if sheet and len(sheets) > 1 else file.stem
                    self._places.setdefault(find(name, self._places) or name, []).append((file, sheet))
            elif file.suffix.lower() in _UNREAD_SUFFIXES:
                self.notices = [*self.notices, f"{file} was left out. To use it, save it as one Parquet or CSV file."]
        self.tables = list(self._places)
        if not self.tables:
            raise InputError(f"{path} holds no table. Name the folder with the Parquet, CSV, TSV or xlsx files.")

    def read(self, table: str) -> Rows:
        return read_file(*self._places[table][0])

    def file(self, table: str) -> Path:
        first, *others = (file for file, _ in self._places[table])
        if others:
            raise InputError(f"{first} and {others[0]} both hold a table {table!r}. Rename or remove one.")
        return first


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

    def __init__(self, database: Database) -> None:
        self.name, self.tables, self.notices = database.name, list(database.files), database.notices
        self._files = database.files

    def read(self, table: str) -> Rows:
        return Rows(f"Table {table!r}", self._files[table])


class Frames(Source):
    """pandas DataFrames or Arrow tables by name. A named index counts as a column."""

    name = "DataFrames"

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
