"""A feature: one stored query, from which training, scoring and export all start."""

import hashlib
from functools import cached_property
from typing import Literal

from pydantic import BaseModel, ConfigDict

ENTITY = "entity"
"""The alias under which a query sees its own entity row."""
LABELS = "training_labels"
"""The entity's key columns and `label`, for library features of static tasks: out of fold, never a row's own."""


class Feature(BaseModel):
    """A SELECT for one task row, written as if the database stood at that row's cutoff.

    It names the row as `entity.<column>`, the cutoff as `$cutoff`, and the moment of its snapshot (earlier than the
    cutoff only under `freeze`) as `$as_of`. It returns at most one row, whose columns are the values. A bag instead
    returns any number of (item, amount) rows.
    """

    model_config = ConfigDict(frozen=True)

    name: str
    sql: str
    reason: str = ""
    kind: Literal["values", "bag"] = "values"
    origin: Literal["library", "model", "user"] = "library"
    meanings: dict[str, str] = {}
    """Plain-language descriptions of the query's columns."""
    path: str = ""
    subjects: dict[str, str] = {}
    """For a library feature: the rows that it reads, and what of them each column measures."""

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(f"{self.kind} {self.sql}".encode()).hexdigest()[:12]
