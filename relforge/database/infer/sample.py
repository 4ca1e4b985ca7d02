"""A few thousand rows of each table, on which guesses are formed before the whole table confirms them."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from relforge.database.derived import derived_rows, derived_types
from relforge.database.engine import Engine
from relforge.database.schema import Table
from relforge.database.sql import quote

SAMPLE_ROWS = 5000
LONGEST_KEY = 300


def sample_query(source: str, rows: int) -> str:
    """About `SAMPLE_ROWS` of the `rows` rows of `source`, shuffled. Row order in the file changes nothing."""
    step = max(1, rows // SAMPLE_ROWS)
    return (
        f"SELECT * FROM {source} AS _rf_s WHERE hash(_rf_s) % {step} = 0 ORDER BY hash(_rf_s) LIMIT {2 * SAMPLE_ROWS}"
    )


@dataclass(frozen=True)
class Values:
    """The distinct sampled values of a column that could be a key: whole numbers, or short text."""

    distinct: pa.Array
    unique: bool
    span: int
    """The length of the range that the numbers cover, even if they are stored as text; 0 for other text."""

    @property
    def numeric(self) -> bool:
        """The numbers of unrelated columns overlap by chance."""
        return self.span > 0


class Sample:
    def __init__(self, engine: Engine, table: str) -> None:
        self.engine, self.table = engine, table
        schema = engine.database.schema
        self.types = derived_types(schema, {table: engine.types[table]})[table]
        self.source = derived_rows(table, schema.tables[table], engine.types[table])
        self.rows: int = engine.value(f"SELECT count(*) FROM {self.source}")
        self.data = engine.arrow(sample_query(self.source, self.rows))

    @cached_property
    def keylike(self) -> dict[str, Values]:
        found = {
            name: self._values(name) for name, kind in self.types.items() if kind in ("BIGINT", "DOUBLE", "VARCHAR")
        }
        return {name: values for name, values in found.items() if values}

    @cached_property
    def dates(self) -> pd.DataFrame:
        return self.data.select([name for name, kind in self.types.items() if kind == "TIMESTAMP"]).to_pandas()

    @cached_property
    def seconds(self) -> pd.DataFrame:
        """The dates as seconds since 1970."""
        return (self.dates - pd.Timestamp(0).as_unit("us")) / pd.Timedelta(seconds=1).as_unit("us")

    def numbering(self, table: Table) -> pd.Series | None:
        """The primary key, if it is one whole number, which usually counts rows as they are written."""
        if len(table.primary_key) != 1 or self.types.get(table.primary_key[0]) != "BIGINT":
            return None
        return self.data[table.primary_key[0]].to_pandas()

    def whole_groups(self, key: list[str], columns: list[str]) -> pd.DataFrame:
        """The `columns` of all rows that have some values of `key`. The index tells those values apart."""
        group, step = f"hash({', '.join(map(quote, key))})", max(1, self.rows // SAMPLE_ROWS)
        listed = ", ".join(map(quote, columns))
        return self.engine.frame(
            f"SELECT {group} AS _rf_group, {listed} FROM {self.source} WHERE {quote(key[0])} IS NOT NULL "
            f"AND {group} % {step} = 0 ORDER BY ALL LIMIT {4 * SAMPLE_ROWS}"
        ).set_index("_rf_group")

    def is_key(self, columns: list[str]) -> bool:
        """Whether the columns are filled in and unique in the whole table."""
        if any(self.data[name].null_count for name in columns):
            return False
        if self.data.select(columns).group_by(columns, use_threads=False).aggregate([]).num_rows < self.data.num_rows:
            return False
        if self.data.num_rows == self.rows:
            return True
        names = list(map(quote, columns))
        filled = " AND ".join(f"{name} IS NOT NULL" for name in names)
        distinct = f"SELECT DISTINCT {', '.join(names)} FROM {self.source} WHERE {filled}"
        return bool(self.engine.value(f"SELECT count(*) FROM ({distinct})") == self.rows)

    def _values(self, name: str) -> Values | None:
        distinct = pc.unique(self.data[name]).drop_null()
        if not len(distinct):
            return None
        unique = len(distinct) == self.data.num_rows
        if self.types[name] == "VARCHAR":
            if pc.max(pc.binary_length(distinct)).as_py() > LONGEST_KEY:
                return None
            numbers = distinct.filter(pc.match_substring_regex(distinct, r"^-?[0-9]{1,9}$")).cast(pa.int64())
            return Values(distinct, unique, _span(numbers) if len(numbers) >= 0.8 * len(distinct) else 0)
        try:
            numbers = distinct.cast(pa.int64())
        except pa.ArrowInvalid:
            return None
        return Values(numbers, unique, _span(numbers))


def _span(numbers: pa.Array) -> int:
    ends = pc.min_max(numbers).as_py()
    return int(ends["max"] - ends["min"] + 1)
