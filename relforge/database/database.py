"""A database as the rest of Relforge sees it, whatever its source."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar
from weakref import WeakValueDictionary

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
    ordered: bool = False
    """Whether the rows came in an order that the user sees, as those of files do."""
    engine: ClassVar[str] = "duckdb"

    def __post_init__(self) -> None:
        _alive[id(self)] = self


_alive: WeakValueDictionary[int, Database] = WeakValueDictionary()


def files_in_use() -> set[Path]:
    """The files of every Database that this process still holds."""
    databases = [reference() for reference in _alive.valuerefs()]
    return {file for database in databases if database for file in database.files.values()}


class Remote(ABC):
    """A source whose tables stay where they are, for an engine that reads them there."""

    @abstractmethod
    def connect(
        self, schema: Any, tables: Sequence[str] | None, allow: Sequence[str], types: Mapping[str, Mapping[str, str]]
    ) -> Database: ...
