"""Open any source as a Database."""

from pathlib import Path

import yaml

from relforge.database.database import Database
from relforge.database.schema import Schema


def connect(source: str | Path, schema: str | Path | Schema | None = None) -> Database:
    folder = Path(source)
    if not isinstance(schema, Schema):
        schema = Schema(**yaml.safe_load(Path(schema or folder / "schema.yaml").read_text()))
    return Database(str(folder), schema, {name: folder / f"{name}.parquet" for name in schema.tables})
