"""What every kind of source offers, and the limits on what is read."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from relforge.database.schema import Table
from relforge.errors import InputError, suggest

MAX_TABLES = 2_000
MAX_COLUMNS = 4_096
MAX_CELL = 50_000_000
BATCH_BYTES = 16_000_000
BATCH_ROWS = 16_384
Described = TypeVar("Described", bound=Sequence[Any])


@dataclass
class Rows:
    """One table as its source holds it: a Parquet file, or batches that are read once."""

    place: str
    """How messages name the table."""
    data: Path | pa.RecordBatchReader
    total: int | None = None
    untyped: frozenset[str] = frozenset()
    """Text columns whose type the source does not know. Even as keys, they may turn out to be numbers."""
    hints: Mapping[str, str] = field(default_factory=dict)
    """Engine types that the source declares without enforcing them. They apply where every value fits."""
    points_may_group: bool = False
    """Whether 1.234 is as likely to be a thousand as to be about one."""
    notices: list[str] = field(default_factory=list)
    is_trimmed: bool = False
    """Whether its text is already as `column.as_in_csv` would make it."""


class Source(ABC):
    """An open source. `name` holds no password."""

    name: str
    tables: Sequence[str]
    views: Sequence[str] = ()
    qualified: Mapping[str, str] = {}
    """For a source with namespaces, each table's `namespace.table`."""
    notices: Sequence[str] = ()
    ordered = False
    """Whether rows have an order that the user sees, so that a number can say which is meant."""
    is_one_table = False
    """Whether the user named a table's own file, whatever that is called."""
    is_cleaned = False
    """Whether its tables have been through a Loader before."""

    @abstractmethod
    def read(self, table: str) -> Rows: ...

    def read_part(self, table: str, only: Sequence[str]) -> Rows:
        """At least the columns `only`, as far as they exist. A database leaves the others unread."""
        return self.read(table)

    def constraints(self, tables: Sequence[str]) -> tuple[dict[str, Table], list[str]]:
        """The keys and times that the source declares among `tables`, and notices about those that cannot be used."""
        return {table: Table() for table in tables}, []

    def file(self, table: str) -> Path | None:
        """The one file that decides the table's content, if there is one. Only such tables are kept between runs."""
        return None


def fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def find(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` means, whatever its letter case."""
    known = list(known)
    return name if name in known else next((other for other in known if fold(other) == fold(name)), None)


def require(name: str, known: Iterable[str], complaint: str) -> str:
    known = list(known)
    if (found := find(name, known)) is None:
        raise InputError(f"{complaint} {name!r}. {suggest(name, known)}")
    return found


def among(columns: Sequence[Described], only: Sequence[str]) -> Sequence[Described]:
    """The descriptions, each starting with its column's name, of the columns `only`; or all, if that leaves none."""
    wanted = set(map(fold, only))
    return [column for column in columns if fold(column[0]) in wanted] or columns


def check_columns(names: Sequence[str], place: str) -> None:
    if not 0 < len(names) <= MAX_COLUMNS:
        raise InputError(f"{place} has {len(names):,} columns. Give it between 1 and {MAX_COLUMNS:,}, or leave it out.")
    seen = set()
    for name in names:
        if not name or "\0" in name or fold(name).startswith("_rf_"):
            raise InputError(f"{place} has a column named {name!r}, which cannot be used. Rename it.")
        if fold(name) in seen:
            raise InputError(f"{place} has two columns named {name!r} (letter case aside). Rename one.")
        seen.add(fold(name))


def in_batches(
    rows: Iterable[Any], schema: pa.Schema, convert: Callable[[list[Any]], pa.Table]
) -> pa.RecordBatchReader:
    """Convert `rows` a batch at a time, with fewer rows in a batch where they are large."""

    def batches() -> Iterator[pa.RecordBatch]:
        remaining, size = iter(rows), 16
        while chunk := list(islice(remaining, size)):
            table = convert(chunk)
            yield from table.to_batches()
            size = min(BATCH_ROWS, 4 * size, 1 + BATCH_BYTES * len(chunk) // (1 + table.nbytes))

    return pa.RecordBatchReader.from_batches(schema, batches())
