"""Read or write one table as a user's file: labels, rows to score, results."""

import re
import uuid
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from relforge.database.sources.conversion import Request, Want
from relforge.database.sources.formats import read_file
from relforge.database.sources.loader import Loader
from relforge.database.sources.source import Rows, Source
from relforge.errors import InputError

# Text that only looks inert gets one more apostrophe, so that taking one off always gives the original.
_FORMULA = re.compile(r"'*(?![+-]\d+(\.\d+)?\Z)(\s*[=+\-@]|[\t\r])")


class _OneFile(Source):
    def read(self, table: str) -> Rows:
        rows = read_file(Path(table))
        if isinstance(rows.data, Path) or Path(table).suffix.lower() == ".parquet":
            return rows
        schema = pa.schema([(_restored(name), pa.string()) for name in rows.data.schema.names])
        batches = (pa.record_batch(list(map(_restored_cells, batch.columns)), schema=schema) for batch in rows.data)
        return replace(rows, data=pa.RecordBatchReader.from_batches(schema, batches), untyped=frozenset(schema.names))


def _restored(text: str) -> str:
    """Without the apostrophe that `write_csv` put before it."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text


def _restored_cells(cells: pa.Array) -> pa.Array:
    if not pc.any(pc.starts_with(cells, "'")).as_py():
        return cells
    return pa.array([cell and _restored(cell) for cell in cells.to_pylist()], pa.string())


def read_table(path: str | Path, types: Mapping[str, str] | None = None) -> pa.Table:
    """A CSV, TSV, Parquet or xlsx file, typed as a source's tables are.

    `types` maps columns to the engine types that they must have. They match whatever their letter case, and come back
    spelled as in `types`. Those that the file lacks are the caller's to miss.
    """
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    wants = {column: Want(kind) for column, kind in (types or {}).items()}
    with Loader(_OneFile()) as loader:
        file = loader.load(str(path), Request(wants, spellings=tuple(wants))).file
    table = pq.ParquetFile(file).read()
    if file != Path(path):
        file.unlink()
    return table


def write_table(frame: pd.DataFrame, path: str | Path) -> None:
    """Write CSV, TSV or Parquet, by extension. The file appears whole or not at all."""
    path = Path(path)
    if (suffix := path.suffix.lower()) not in (".csv", ".tsv", ".parquet"):
        raise InputError(f"Cannot tell the format of {path}. End its name with .csv or .parquet.")
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            if suffix == ".parquet":
                frame.to_parquet(partial, index=False)
            else:
                write_csv(frame, partial, sep="\t" if suffix == ".tsv" else ",")
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}. Choose another place.") from None


def write_csv(frame: pd.DataFrame, path: Path, **options: Any) -> None:
    """No cell is a formula. With RFC 4180's line ends, a carriage return in a cell is quoted and starts no row."""
    _inert(frame).to_csv(path, index=False, lineterminator="\r\n", **options)


def _inert(frame: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""

    def text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

    frame = frame.rename(columns=text)
    for position, (_, column) in enumerate(list(frame.items())):
        if column.dtype.kind in "OU":
            frame.isetitem(position, pd.Series(list(map(text, column)), column.index, dtype=object))
    return frame
