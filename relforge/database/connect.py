"""Open any source as a Database."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from relforge.database.database import Database
from relforge.database.schema import Schema, Table
from relforge.database.sources.files import read_table


def connect(
    source: Any,
    schema: str | Path | Schema | None = None,
    *,
    tables: Sequence[str] | None = None,
    allow: Sequence[str] = (),
    progress: Callable[[str, int, int | None], None] | None = None,
    types: Mapping[str, Mapping[str, str]] | None = None,
) -> Database:
    if isinstance(source, Database):
        return source
    if isinstance(source, Mapping):
        name, files = "DataFrames", {}
        data = {table: pa.Table.from_pandas(frame, preserve_index=False) for table, frame in source.items()}
    else:
        name, folder = str(source), Path(source)
        files = {path.stem: path for path in sorted(folder.glob("*.parquet"))}
        data = {path.stem: read_table(path) for path in sorted(folder.glob("*.csv"))}
        schema = schema or next(folder.glob("schema.yaml"), None)
    for table, rows in data.items():
        files[table] = Path(tempfile.mkdtemp()) / "table.parquet"
        pq.write_table(rows, files[table])
    if schema is None:
        return Database(name, Schema(tables={table: Table() for table in files}), files)
    if not isinstance(schema, Schema):
        schema = Schema(**yaml.safe_load(Path(schema).read_text()))
    return Database(name, schema, {table: files[table] for table in schema.tables})
