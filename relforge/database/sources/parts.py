"""A table that is a folder of Parquet parts, as Spark and warehouses write it."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from relforge.database.sources.source import BATCH_ROWS, Rows
from relforge.errors import InputError

_PART = re.compile(r"(?:(?:part|data|chunk)[-_.]?)?\d.*|.*[-_.](?:part[-_.]?\d+|\d{5,}).*|[0-9a-f-]{32,}.*", re.I)
_NULL = "__HIVE_DEFAULT_PARTITION__"


def find_parts(folder: Path) -> list[Path]:
    """The files of the one table that `folder` is, or none. Those of `name=value` folders in it count too."""
    files = list(_files(folder))
    is_table = folder.suffix == ".parquet" or all(f.parent != folder or _PART.fullmatch(f.stem) for f in files)
    return files if is_table and all(file.suffix.lower() == ".parquet" for file in files) else []


def is_versioned(folder: Path) -> bool:
    """Delta Lake, Hudi and Iceberg keep the files of deleted rows, so only their logs say what a table holds."""
    return any((folder / log).is_dir() for log in ("_delta_log", ".hoodie")) or any(
        folder.glob("metadata/*.metadata.json")
    )


def read_parts(folder: Path) -> Rows:
    """A column that only some parts have is NULL in the others."""
    files = find_parts(folder)
    places = [_partition(file.relative_to(folder)) for file in files]
    described = [(part.schema_arrow, part.metadata.num_rows) for part in map(_open, files)]
    try:
        stored = pa.unify_schemas([schema.remove_metadata() for schema, _ in described], promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"The parts of {folder} disagree ({error}). Export the table again.") from None
    added = list(dict.fromkeys(name for place in places for name in place if name not in stored.names))
    fields = [(f.name, f.type.value_type if pa.types.is_dictionary(f.type) else f.type) for f in stored]
    schema = pa.schema([*fields, *((name, pa.string()) for name in added)])

    def batches() -> Iterator[pa.RecordBatch]:
        for file, place in zip(files, places, strict=True):
            for batch in _open(file).iter_batches(BATCH_ROWS):
                columns = [
                    batch[name] if name in batch.schema.names else pa.repeat(place.get(name), len(batch))
                    for name in schema.names
                ]
                yield pa.record_batch(columns, names=schema.names).cast(schema)

    reader = pa.RecordBatchReader.from_batches(schema, batches())
    return Rows(str(folder), reader, sum(rows for _, rows in described), untyped=frozenset(added))


def _files(folder: Path) -> Iterator[Path]:
    """Names that start with a dot or an underscore are the writer's bookkeeping, such as `_SUCCESS`."""
    for entry in sorted(folder.iterdir()):
        if "=" in entry.name and entry.is_dir():
            yield from _files(entry)
        elif not entry.name.startswith((".", "_")):
            yield entry


def _partition(file: Path) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in file.parent.parts)
    return {unquote(name): None if value == _NULL else unquote(value) for name, value in pairs}


def _open(file: Path) -> pq.ParquetFile:
    # In nanoseconds, Spark's timestamps would wrap around outside the years 1677 to 2262.
    return pq.ParquetFile(file, coerce_int96_timestamp_unit="us")
