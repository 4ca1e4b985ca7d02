"""Cells as arrays of numbers. Every kind of column gives a fixed-length vector, which is all zeros for NULL."""

from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from relforge.database.engine import Engine
from relforge.database.profile import ColumnProfile
from relforge.database.sql import quote
from relforge.errors import InputError

Kind = Literal["numerical", "time", "categorical", "multicategorical", "text"]
TOKEN_KINDS = ("categorical", "multicategorical")
LEVELS = np.linspace(0, 1, 33)
CYCLE_DAYS = np.array([365.2425, 7, 1])
UNKNOWN = 1
MAX_VOCABULARY = 5000
FEW_VALUES = 50
MIN_COUNT = 3
MAX_TOKENS = 32
HASHED_WORDS = 256


class ColumnEncoding(BaseModel):
    name: str
    kind: Kind
    sql: str
    """The expression that reads the column as a DOUBLE, a VARCHAR or a list of them."""
    depth: int
    quantiles: list[float] = []
    vocabulary: list[str] = []

    @property
    def codes(self) -> int:
        """How many codes there are: NULL, unknown and the vocabulary."""
        return len(self.vocabulary) + UNKNOWN + 1

    def encode(self, values: pa.Array, text_model: str | None) -> np.ndarray:
        """An array of len(values) x depth. For numbers and times, the first entry is the centred rank."""
        if self.kind == "categorical":
            return self._codes(values)[:, None]
        if self.kind == "multicategorical":
            return self._bags(values)
        if self.kind == "text":
            distinct = values.dictionary_encode()
            vectors = np.zeros((len(distinct.dictionary) + 1, self.depth), np.float16)
            if texts := distinct.dictionary.to_pylist():
                vectors[:-1] = embed_text(texts, text_model)
            return vectors[distinct.indices.fill_null(-1).to_numpy()]
        return self._scalars(values.to_numpy(zero_copy_only=False))

    def _codes(self, values: pa.Array) -> np.ndarray:
        found = pc.index_in(values, pa.array(self.vocabulary, values.type)).fill_null(-1).to_numpy()
        return ((found + UNKNOWN + 1) * values.is_valid().to_numpy(zero_copy_only=False)).astype(np.int32)

    def _bags(self, lists: pa.Array) -> np.ndarray:
        """The commonest tokens of each list."""
        rows, codes = pc.list_parent_indices(lists).to_numpy(), self._codes(lists.flatten())
        codes = codes[np.lexsort((codes, codes <= UNKNOWN, rows))]
        places = np.arange(len(rows)) - np.searchsorted(rows, rows)
        bags, fits = np.zeros((len(lists), self.depth), np.int32), places < self.depth
        bags[rows[fits], places[fits]] = codes[fits]
        return bags

    def _scalars(self, values: np.ndarray) -> np.ndarray:
        edges, ties = np.unique(self.quantiles, return_inverse=True)
        rank = (np.interp(values, edges, np.bincount(ties, LEVELS) / np.bincount(ties)) - 0.5) * 12**0.5
        if self.kind == "time":
            angles = 2 * np.pi * values[:, None] / CYCLE_DAYS
            rest = np.column_stack([np.sin(angles), np.cos(angles)]) / 2
        else:
            # Ranks lose magnitudes, so the value comes too, on a scale that outliers cannot dominate.
            low, middle, high = np.quantile(self.quantiles, [0.1, 0.5, 0.9])
            rest = np.arcsinh((values - middle) / ((high - low) / 2 or np.ptp(edges) or 1)).clip(-10, 10)
        features = np.column_stack([rank, rest, np.ones(len(values))]).astype(np.float32)
        features[np.isnan(values)] = 0
        return features


def fit_column(engine: Engine, snapshot: str, column: ColumnProfile, text_model: str | None) -> ColumnEncoding:
    """Learn a column's scale or vocabulary from the rows of the query `snapshot`."""
    name, kind, source = column.name, column.kind, f"({snapshot})"
    assert kind != "identifier"
    if kind == "numerical" or kind == "time":
        sql = f"TRY_CAST({quote(name)} AS DOUBLE)"
        if kind == "time":
            sql = f"epoch(TRY_CAST({quote(name)} AS TIMESTAMP)) / 86400"
        sql = f"CASE WHEN isfinite({sql}) THEN {sql} END"
        quantiles = engine.value(f"SELECT quantile_disc({sql}, {LEVELS.tolist()}::DOUBLE[]) FROM {source}")
        depth = 2 + (2 * len(CYCLE_DAYS) if kind == "time" else 1)
        return ColumnEncoding(name=name, kind=kind, sql=sql, depth=depth, quantiles=quantiles or [0.0] * len(LEVELS))
    # Another copy of the database may hold the same codes as whole numbers or, once one is missing, as floats.
    sql = f"CAST({quote(name)} AS VARCHAR)"
    if column.sql_type in ("BIGINT", "DOUBLE"):
        sql = rf"regexp_replace({sql}, '\.0$', '')"
    if kind == "text":
        return ColumnEncoding(name=name, kind=kind, sql=sql, depth=embed_text([""], text_model).shape[1])
    token, depth = sql, 1
    if kind == "multicategorical":
        sql = quote(name) if column.sql_type == "VARCHAR[]" else rf"regexp_split_to_array(trim({sql}), '\s*[|;]\s*')"
        token, depth = f"unnest({sql})", MAX_TOKENS
    counts = engine.rows(
        f"SELECT token, count(*) FROM (SELECT {token} AS token FROM {source}) WHERE token IS NOT NULL "
        f"GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {MAX_VOCABULARY}"
    )
    vocabulary = [value for value, count in counts if count >= MIN_COUNT or len(counts) <= FEW_VALUES]
    return ColumnEncoding(name=name, kind=kind, sql=sql, depth=depth, vocabulary=vocabulary)


def embed_text(texts: Sequence[str], text_model: str | None) -> np.ndarray:
    """A vector of unit length for each text."""
    if text_model:
        return _sentence_model(text_model).encode(list(texts), normalize_embeddings=True, show_progress_bar=False)
    from sklearn.feature_extraction.text import HashingVectorizer

    return HashingVectorizer(n_features=HASHED_WORDS, dtype=np.float32).transform(texts).toarray()


@cache
def _sentence_model(name: str) -> Any:
    if not find_spec("sentence_transformers"):
        raise InputError(f"The text model {name!r} needs another library. Run: pip install sentence-transformers")
    from sentence_transformers import SentenceTransformer

    try:
        return SentenceTransformer(name)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load the text model {name!r}. Check its name or folder. {error}") from error
