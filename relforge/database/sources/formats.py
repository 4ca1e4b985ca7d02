"""Readers of CSV, TSV, xlsx and Parquet files."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pyarrow as pa
import pyarrow.parquet as pq

from relforge.database.sources.grid import HEAD_ROWS, Line, read_grid
from relforge.database.sources.source import MAX_CELL, Rows
from relforge.errors import InputError

SUFFIXES = (".parquet", ".csv", ".tsv", ".xlsx")
SEPARATORS = ",\t;|"
SNIFFED_CHARACTERS = 1_000_000


def read_file(path: Path, sheet: str | None = None) -> Rows:
    match path.suffix.lower():
        case ".parquet" if re.search(r"[*?\[]", str(path.resolve())):  # DuckDB would take the path for a pattern
            file = pq.ParquetFile(path)
            batches = pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches())
            return Rows(str(path), batches, file.metadata.num_rows)
        case ".parquet":
            return Rows(str(path), path)
        case ".xlsx":
            place = f"{path}, sheet {sheet!r}" if sheet else str(path)
            return read_grid(_sheet_lines(path, sheet), place, ragged=True)
    separator, declared = _separator(path)
    rows = read_grid(islice(_text_lines(path, separator), int(declared), None), str(path))
    rows.points_may_group = separator == ";"
    return rows


def sheet_names(path: Path) -> list[str]:
    """The visible sheets that hold a table. Beside a wider one, a single column that starts with a phrase is a note."""
    with _workbook(path) as book:
        heads = {
            sheet.title: list(islice(filter(None, (list(filter(None, cells)) for cells in _cells(sheet))), HEAD_ROWS))
            for sheet in book.worksheets
            if sheet.sheet_state == "visible"
        }
    filled = [name for name, head in heads.items() if head]
    return [name for name in filled if max(map(len, heads[name])) > 1 or " " not in heads[name][0][0]] or filled


@contextmanager
def _text(path: Path) -> Iterator[Any]:
    csv.field_size_limit(max(MAX_CELL, csv.field_size_limit()))
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8).") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None


def _separator(path: Path) -> tuple[str, bool]:
    """The separator that splits the first rows most evenly, and whether a `sep=` line declares it."""
    with _text(path) as file:
        lines = re.findall(r"[^\r\n]+", file.read(SNIFFED_CHARACTERS))[:HEAD_ROWS]
    if lines and (declared := re.fullmatch(r"sep=(.)\s*", lines[0], re.IGNORECASE)):
        return declared[1], True

    def evenness(separator: str) -> tuple[float, int]:
        widths = [len(cells) for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True)]
        width, count = max(Counter(widths or [1]).items(), key=lambda item: (item[1], item[0]))
        return (count / len(widths), width) if width > 1 else (0, 0)

    return max(SEPARATORS, key=evenness), False


def _text_lines(path: Path, separator: str) -> Iterator[Line]:
    with _text(path) as file:
        number = 0
        try:
            rows = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True)
            for number, cells in enumerate(rows, 1):
                yield number, cells
        except csv.Error as error:
            raise InputError(
                f"{path}: row {number + 1} cannot be read ({error}). Close its quotes, write a quote inside a value "
                f'as "", and keep a cell under {MAX_CELL // 10**6} MB.'
            ) from None


@contextmanager
def _workbook(path: Path) -> Iterator[Any]:
    from openpyxl import load_workbook

    try:
        with closing(load_workbook(path, read_only=True, data_only=True)) as book:
            yield book
    except (BadZipFile, KeyError, OSError, SyntaxError) as error:
        raise InputError(f"{path} is not a readable workbook ({error}). Save it again as xlsx or CSV.") from None


def _sheet_lines(path: Path, sheet: str | None) -> Iterator[Line]:
    if sheet is None:
        if len(sheets := sheet_names(path)) != 1:
            raise InputError(f"{path} has {len(sheets)} sheets with data. Save the one that you mean on its own.")
        sheet = sheets[0]
    with _workbook(path) as book:
        yield from enumerate(_cells(book[sheet]), 1)


def _cells(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some writers record a wrong size, which would cut the sheet short.
    for values in sheet.iter_rows(values_only=True):
        yield [_cell_text(value) for value in values]


def _cell_text(value: object) -> str:
    text = "" if value is None else str(value)
    # A fourth decimal keeps a true number from being taken for one with a thousands point.
    return text + "0" if isinstance(value, float) and text[-4:-3] == "." and "e" not in text else text
