"""Turn feature values into a matrix. Codes are learnt from training rows and stored with the model."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel

from relforge.features.values import Bag, Column

MAX_CATEGORIES = 250
MAX_ITEMS = 2000
BAG_CELLS = 4_000_000
LEAST_ITEMS = 40


class Code(BaseModel):
    """How one feature column becomes matrix columns: one for a number or a category, one an item for a bag."""

    name: str
    kind: Literal["number", "category", "bag"]
    values: list[str] = []
    noise: float = 0
    """Smaller magnitudes are zero. Sums that cancel leave rounding errors, which vary with the order of addition."""

    @property
    def width(self) -> int:
        return len(self.values) if self.kind == "bag" else 1

    @classmethod
    def learn(cls, name: str, column: Column, rows: np.ndarray) -> "Code":
        if isinstance(column, Bag):
            counts = np.bincount(column.amounts[rows].indices, minlength=len(column.items))
            limit = int(np.clip(BAG_CELLS // len(rows), LEAST_ITEMS, MAX_ITEMS))
            return cls(name=name, kind="bag", values=_commonest(column.items, counts, limit))
        if isinstance(column, pd.Categorical):
            counts = np.bincount(column.codes[rows] + 1, minlength=len(column.categories) + 1)[1:]
            return cls(name=name, kind="category", values=_commonest(column.categories, counts, MAX_CATEGORIES))
        sizes = np.abs(column[rows[:: max(1, len(rows) // 2000)]])
        sizes = sizes[sizes > 0]
        return cls(name=name, kind="number", noise=1e-9 * float(np.median(sizes)) if len(sizes) else 0)

    def encode(self, column: Column, rows: np.ndarray) -> np.ndarray:
        """An array of `width` x rows. A category that training did not see is missing."""
        if isinstance(column, Bag):
            return column[rows].select(self.values).T.toarray()
        if isinstance(column, pd.Categorical):
            codes = np.append(pd.Index(self.values, dtype="str").get_indexer(column.categories), -1)
            return np.where(codes < 0, np.nan, codes)[column.codes[rows]]
        values = column[rows]
        values[np.abs(values) < self.noise] = 0
        return values


def matrix(codes: list[Code], columns: Mapping[str, Column], rows: np.ndarray) -> np.ndarray:
    encoded = np.empty((sum(code.width for code in codes), len(rows)), np.float32)
    for code, span in zip(codes, spans(codes), strict=True):
        encoded[span] = code.encode(columns[code.name], rows)
    return encoded.T


def spans(codes: list[Code]) -> list[slice]:
    ends = np.cumsum([code.width for code in codes], dtype=int).tolist()
    return [slice(end - code.width, end) for code, end in zip(codes, ends, strict=True)]


def _commonest(values: pd.Index, counts: np.ndarray, limit: int) -> list[str]:
    order = np.argsort(-counts, kind="stable")[:limit]
    return list(values[order[counts[order] >= 2]])
