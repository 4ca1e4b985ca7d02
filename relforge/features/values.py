"""A feature's values for a set of task rows: numbers, categories or a bag."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from scipy import sparse

from relforge.errors import QueryRefused
from relforge.features.feature import Feature

MICROSECONDS_A_DAY = 86_400e6
LARGEST = float(np.finfo(np.float32).max)
"""Values are held in single precision. One beyond this counts as missing."""


@dataclass(frozen=True)
class Bag:
    """How much of each item every row has."""

    items: pd.Index
    amounts: sparse.csr_array

    def __len__(self) -> int:
        return int(self.amounts.shape[0])

    def __getitem__(self, rows: np.ndarray | slice) -> "Bag":
        return Bag(self.items, self.amounts[rows])

    def select(self, items: list[str]) -> sparse.csr_array:
        """The amounts of these items, in this order; an item that no row has gives zeros."""
        source = self.items.get_indexer(pd.Index(items, dtype="str"))
        found = np.flatnonzero(source >= 0)
        shape = (len(self.items), len(items))
        return self.amounts @ sparse.csr_array((np.ones(len(found), np.float32), (source[found], found)), shape=shape)


Column: TypeAlias = np.ndarray | pd.Categorical | Bag
Values = dict[str, Column]


def to_values(feature: Feature, result: pa.Table, size: int) -> Values:
    """Arrange a query's result, whose first column is the task row's position, by task row."""
    rows = result.column(0).to_numpy()
    if feature.kind == "bag":
        if result.num_columns != 3:
            raise QueryRefused("A bag must return two columns: the item and its amount.")
        codes, items = _encode(result.column(1))
        numbers = _numbers(result.column(2))
        amounts = np.where(np.abs(numbers) <= LARGEST, numbers, 0).astype(np.float32)
        known = codes >= 0
        matrix = sparse.csr_array((amounts[known], (rows[known], codes[known])), shape=(size, len(items)))
        return {feature.name: Bag(items, matrix)}
    if len(rows) > size or np.bincount(rows, minlength=1).max() > 1:
        raise QueryRefused(
            "The query returns several rows for one entity. Aggregate them, or add ORDER BY and LIMIT 1."
        )
    return {name: _column(name, result.column(i), rows, size) for i, name in enumerate(result.column_names) if i}


def part(column: Column, rows: slice) -> Column:
    """The values that these rows would have had if they had been computed alone."""
    values = column[rows]
    if isinstance(values, Bag):
        used = np.unique(values.amounts.indices)
        return Bag(values.items[used], values.amounts[:, used])
    if isinstance(values, pd.Categorical):
        is_used = np.bincount(values.codes + 1, minlength=len(values.categories) + 1)[1:] > 0
        codes = np.append(np.cumsum(is_used) - 1, -1)[values.codes]
        return pd.Categorical.from_codes(codes, values.categories[is_used], validate=False)
    return values


def varies(column: Column) -> bool:
    if isinstance(column, Bag):
        return bool(column.amounts.nnz)
    values = column.codes if isinstance(column, pd.Categorical) else column.view(np.int32)
    return bool((values != values[0]).any())


def _column(name: str, values: pa.ChunkedArray, rows: np.ndarray, size: int) -> Column:
    if pa.types.is_nested(values.type):
        raise QueryRefused(f"The column {name} is a list or a struct. Return numbers, booleans or short text.")
    if pa.types.is_string(values.type) or pa.types.is_large_string(values.type) or pa.types.is_dictionary(values.type):
        found, categories = _encode(values)
        codes = np.full(size, -1, np.int32)
        codes[rows] = found
        return pd.Categorical.from_codes(codes, categories, validate=False)
    column = np.full(size, np.nan, np.float32)
    with np.errstate(over="ignore"):
        column[rows] = _numbers(values)
    column[~np.isfinite(column)] = np.nan
    return column


def _numbers(values: pa.ChunkedArray) -> np.ndarray:
    """Times and durations count in days."""
    if pa.types.is_interval(values.type):
        spans = values.to_pylist()
        return np.array(
            [s.months * 30 + s.days + s.nanoseconds / 1e3 / MICROSECONDS_A_DAY if s else np.nan for s in spans]
        )
    if pa.types.is_temporal(values.type):
        moments = values if pa.types.is_time(values.type) else values.cast(pa.timestamp("us"))
        return _numbers(moments.cast(pa.int64())) / MICROSECONDS_A_DAY
    return values.cast(pa.float64(), safe=False).to_numpy()


def _encode(values: pa.ChunkedArray) -> tuple[np.ndarray, pd.Index]:
    """Codes (-1 for NULL) into the sorted distinct values, so that they do not depend on the order of the result."""
    text = values.cast(pa.large_string())
    distinct = pc.unique(text).drop_null().sort()
    return pc.index_in(text, distinct).fill_null(-1).to_numpy(), pd.Index(distinct.to_pandas(), dtype="str")


def fingerprint(column: Column) -> bytes:
    """Equal for columns that tell the same."""
    if isinstance(column, Bag):
        column.amounts.sort_indices()
        parts = [column.amounts.indptr, column.amounts.indices, column.amounts.data]
    else:
        parts = [column.codes if isinstance(column, pd.Categorical) else column]
    return b"".join(xxhash.xxh3_128_digest(part.data) for part in parts)
