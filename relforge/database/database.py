"""A database as the rest of Relforge sees it, whatever its source."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from relforge.database.schema import Schema


@dataclass(frozen=True)
class Database:
    """Typed Parquet files, one a table, and a schema that has been checked against them.

    `name` says where the data came from and holds no password. `notices` are things the user should be told,
    and `evidence` gives the reason for each key and time that was inferred.
    """

    name: str
    schema: Schema
    files: Mapping[str, Path]
    notices: tuple[str, ...] = ()
    evidence: tuple[str, ...] = ()
