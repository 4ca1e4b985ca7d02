"""Read and write one table as a user's file."""

from collections.abc import Mapping
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from relforge.errors import InputError


def read_table(path: str | Path, types: Mapping[str, str] | None = None) -> pa.Table:
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.suffix.lower() == ".parquet":
        return pq.read_table(path)
    return duckdb.connect().read_csv(str(path), na_values=["", "\\N"], header=True).to_arrow_table()


def write_table(frame: pd.DataFrame, path: str | Path) -> None:
    if Path(path).suffix.lower() == ".parquet":
        frame.to_parquet(path, index=False)
    else:
        frame.to_csv(path, index=False)
