"""A user's own table of task rows: labels to learn from, or rows to score."""

from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa

from relforge.database.engine import Engine
from relforge.database.sources.files import read_table
from relforge.database.sql import quote
from relforge.errors import InputError
from relforge.tasks.names import find
from relforge.tasks.times import parse_moment


class Sheet:
    """A file, a DataFrame or an Arrow table. Messages call it by its path, or else by `name`.

    `types` has the engine types of the columns that say which row is meant: the key and any cutoff.
    """

    def __init__(self, source: str | Path | pd.DataFrame | pa.Table, name: str, types: dict[str, str]) -> None:
        path = source if isinstance(source, str | Path) else None
        self.name, self._types = str(path or name), types
        self._table: pa.Table = source if path is None else read_table(path, types)
        if isinstance(source, pd.DataFrame):
            self._table = _from_pandas(source)
        self.columns: list[str] = self._table.column_names

    @property
    def time_columns(self) -> list[str]:
        return [c.name for c in self._table.schema if pa.types.is_timestamp(c.type) or pa.types.is_date(c.type)]

    def read(self, engine: Engine, identity: list[str], others: dict[str, str]) -> pd.DataFrame:
        """The `identity` columns, typed and never empty, and those in `others` as they are, under new names."""
        needed = [*identity, *others.values()]
        names = {name: self._column(name, needed) for name in needed}
        table, types = self._table, self._types
        frame = pd.DataFrame(
            {new: self._convert(engine, names[new], table[names[new]], types[new]) for new in identity}
        )
        for new, old in others.items():
            column = table[names[old]]
            if pa.types.is_nested(column.type) or pa.types.is_temporal(column.type):
                raise InputError(f"In {self.name}, {names[old]!r} holds {column.type}. It needs numbers or classes.")
            plain = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
            frame[new] = column.cast(pa.float64() if pa.types.is_decimal(plain) else plain).to_pandas()
        return frame

    def _column(self, wanted: str, needed: list[str]) -> str:
        if self.columns.count(found := find(wanted, self.columns) or "") != 1:
            problem = "two columns named" if found else "no column"
            raise InputError(
                f"{self.name} has {problem} {wanted!r}. It needs {', '.join(needed)}, "
                f"and has {', '.join(self.columns[:20])}. Rename or add the column."
            )
        return found

    def _convert(self, engine: Engine, name: str, column: pa.ChunkedArray, kind: str) -> pd.Series:
        if kind == "TIMESTAMP" and _is_text(column.type):
            try:
                moments = {text: parse_moment(text) for text in column.unique().drop_null().to_pylist()}
            except InputError as error:
                raise InputError(f"In column {name!r} of {self.name}, {error}") from None
            column = pa.array([moments.get(text) for text in column.to_pylist()], pa.timestamp("us"))
        engine.store("_rf_sheet", pa.table({"value": column}))
        value = f"TRY_CAST(value AS {kind})"
        if pa.types.is_floating(column.type) and kind == "VARCHAR":
            value = "CASE WHEN value = trunc(value) THEN TRY_CAST(value AS BIGINT)::VARCHAR ELSE value::VARCHAR END"
        elif kind == "BIGINT" and not pa.types.is_integer(column.type):
            value = f"CASE WHEN TRY_CAST(value AS DOUBLE) % 1 = 0 THEN {value} END"  # a plain cast would round 7.5
        try:
            converted = engine.frame(f"SELECT {value} AS {quote(name)} FROM _rf_sheet ORDER BY rowid")[name]
        except duckdb.Error:
            converted = pd.Series([None] * len(column))
        engine.execute("DROP TABLE _rf_sheet")
        if converted.isna().any():
            row = int(converted.isna().argmax())
            found = "empty" if (cell := column[row].as_py()) is None else repr(cell)[:60]
            needed = {"TIMESTAMP": "a date or time", "BIGINT": "a whole number"}.get(kind, "a value")
            raise InputError(f"In row {row + 1} of {self.name}, {name!r} is {found}. Give {needed} or remove the row.")
        return converted


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _from_pandas(frame: pd.DataFrame) -> pa.Table:
    frame = frame.reset_index(drop=all(name is None or name in frame for name in frame.index.names))
    columns = []
    for _, values in frame.items():
        try:
            columns.append(pa.array(values, from_pandas=True))
        except (pa.ArrowException, OverflowError):  # mixed types
            columns.append(pa.array(values.map(str, na_action="ignore"), pa.string(), from_pandas=True))
    return pa.table(columns, names=[str(name) for name in frame.columns])
