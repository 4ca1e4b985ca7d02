"""Write scored rows to a file as they arrive, and never over something that they were made from."""

import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from relforge.database.sources.files import write_csv
from relforge.database.sources.source import find
from relforge.errors import InputError
from relforge.runs import records
from relforge.runs.run import Run

SEPARATORS = {".csv": ",", ".tsv": "\t"}
RUN_TABLES = ("predictions.parquet", "validation.parquet", records.LABELS)


def check_output(out: Path, run: Run, source: Any, inputs: Iterable[Path | str | None]) -> None:
    """Refuse a path of unknown format, or one that holds an input, a table of the source or a part of the run."""
    if out.suffix.lower() not in (*SEPARATORS, ".parquet") or out.is_dir():
        raise InputError(f"Cannot tell the format of {out}. Give --out a file name that ends with .csv or .parquet.")
    labels = run.manifest.task.labels
    places: dict[str, list[Any]] = {
        "an input": [*inputs, labels if isinstance(labels, Path) else None],
        "a part of the run": [run.folder / name for name in RUN_TABLES],
        "in the source": [],
    }
    if isinstance(source, str | Path) and "://" not in str(source):
        root = Path(source).expanduser()
        folders = [root, root / "db"] if (root / "manifest.yaml").exists() else [root]
        places["in the source"] = [root, *(file for folder in folders for file in folder.glob("*"))]
        if any(_same(out.parent, folder) for folder in folders) and find(out.stem, run.manifest.types):
            raise InputError(f"{out} would take the place of the source's table {out.stem!r}. Choose another --out.")
    for role, paths in places.items():
        if any(path and _same(out, Path(path).expanduser()) for path in paths):
            raise InputError(f"{out} is {role}, and Relforge does not overwrite it. Choose another --out.")


def write_batches(frames: Iterator[pd.DataFrame], out: Path) -> int:
    """Returns the number of rows. The file appears whole or not at all."""
    partial = out.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from None
    try:
        separator = SEPARATORS.get(out.suffix.lower())
        rows = _write_text(frames, partial, separator) if separator else _write_parquet(frames, partial)
        partial.replace(out)
    finally:
        partial.unlink(missing_ok=True)
    return rows


@contextmanager
def spooled(frames: Iterator[pd.DataFrame]) -> Iterator[tuple[int, Callable[[], Iterator[pd.DataFrame]]]]:
    """The number of rows, and a way to read them again from disk. No transaction then waits for the scoring."""
    with tempfile.TemporaryDirectory(prefix="relforge-") as folder:
        rows = _write_parquet(frames, path := Path(folder, "scored.parquet"))
        with pq.ParquetFile(path) as file:
            yield rows, lambda: (file.read_row_group(group).to_pandas() for group in range(file.num_row_groups))


def _write_text(frames: Iterator[pd.DataFrame], path: Path, separator: str) -> int:
    rows = 0
    for frame in frames:
        write_csv(frame, path, sep=separator, mode="a", header=not rows)
        rows += len(frame)
    return rows


def _write_parquet(frames: Iterator[pd.DataFrame], path: Path) -> int:
    tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in frames)
    first = next(tables)
    # Dictionaries and statistics of fractions would take most of the time.
    plain = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(path, first.schema, use_dictionary=plain, write_statistics=plain) as writer:
        writer.write_table(first)
        del first
        for table in tables:
            writer.write_table(table)
    return int(pq.read_metadata(path).num_rows)


def _same(one: Path, other: Path) -> bool:
    return one.exists() and other.exists() and one.samefile(other)
