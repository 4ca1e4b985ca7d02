"""Keys and times of a database: the contents of schema.yaml."""

from dataclasses import dataclass, field
from datetime import date
from typing import Literal

from pydantic import BaseModel, ConfigDict

SemanticType = Literal["numerical", "categorical", "multicategorical", "text", "time", "identifier"]
DateOrder = Literal["day_first", "month_first"]
DecimalMark = Literal["point", "comma"]
TableKind = Literal["events", "items", "totals", "versions", "attributes", "unknown"]
Grain = Literal["hour", "day", "week", "month", "quarter", "year"]
DateFormat = Literal[
    "unix_seconds",
    "unix_milliseconds",
    "unix_microseconds",
    "unix_nanoseconds",
    "unix_days",
    "spreadsheet_days",
    "julian_days",
    "yyyymmddhhmmss",
    "yyyymmdd",
    "yyyymm",
    "year",
    "year_quarter",
    "year_month",
    "year_week",
    "year_month_day",
    "date_and_clock",
]
ROW_NUMBER = "_row"
"""As a `primary_key` that a file lacks, it numbers the rows from 1."""
Cleaning = Literal["trimmed", "normalized", "cast", "numbers", "often_words", "respelled", "repeated", "load_stamp"]


class ForeignKey(BaseModel):
    model_config = ConfigDict(extra="forbid")

    columns: list[str]
    references: str
    key: list[str] = []
    """The parent's unique columns that are meant, if not its primary key."""
    waits: bool = False
    """Whether a row stays unseen until the row that it refers to exists."""


class Derived(BaseModel):
    """A column that is worked out from stored ones: a date, or with `when` a key. It replaces one of its name."""

    model_config = ConfigDict(extra="forbid")

    format: DateFormat | None = None
    """None for a column that is stored as a date."""
    columns: list[str] = []
    """What it is made of, if not the stored column of its own name."""
    missing: list[date] = []
    """Days that stand for "unknown" or "never"."""
    when: dict[str, str] = {}
    """For a key that points at several tables: the column that says which, and its value for this one."""


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid")

    primary_key: list[str] = []
    kind: TableKind | None = None
    """The account of when its rows came to exist. Only a run of format 1 has a table without one."""
    time: str | None = None
    period: Grain | None = None
    """Each `time` is the start of such a period, and its row is known at the end."""
    recorded: str | None = None
    """The date on which a row arrived, if that can be after its `time`."""
    foreign_keys: list[ForeignKey] = []
    derived: dict[str, Derived] = {}
    known_at: dict[str, str] = {}
    maybe_planned: list[str] = []
    """Dates under `known_at` whose values look as if they were agreed in advance."""
    ignore: list[str] = []
    types: dict[str, SemanticType] = {}
    cleaned: dict[Cleaning, list[str]] = {}
    """What reading did to which columns, for those that use the stored table without reading it."""
    date_order: DateOrder | None = None
    decimal_mark: DecimalMark | None = None
    values_of: str | None = None
    """If set, no source holds this table: its rows are the distinct values of its key's column in that one."""

    @property
    def clocks(self) -> list[str]:
        """The dates that decide what is visible."""
        return [clock for clock in dict.fromkeys([self.time, self.recorded, *self.known_at.values()]) if clock]

    def stored(self, column: str) -> list[str]:
        """The stored columns that a column is made of."""
        derived = self.derived.get(column, Derived())
        return [*(derived.columns or [column]), *derived.when]


@dataclass(frozen=True)
class Relationship:
    """A foreign key with both of its ends."""

    child: str
    columns: tuple[str, ...]
    parent: str
    key: tuple[str, ...]
    waits: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        return f"{self.child}.{'+'.join(self.columns)} -> {self.parent}"


class Schema(BaseModel):
    """`date_order` and `decimal_mark` settle text such as 03/04/2024 and 1,234, unless a table sets its own."""

    model_config = ConfigDict(extra="forbid")

    tables: dict[str, Table] = {}
    clean: bool | None = None
    """Whether text is trimmed, keys are matched loosely and repeated rows dropped. Unset, it is off for a saved run."""
    date_order: DateOrder | None = None
    decimal_mark: DecimalMark | None = None

    def referenced(self, link: ForeignKey) -> list[str]:
        return link.key or self.tables[link.references].primary_key

    @property
    def relationships(self) -> list[Relationship]:
        return [
            Relationship(name, tuple(key.columns), key.references, tuple(self.referenced(key)), key.waits)
            for name, table in self.tables.items()
            for key in table.foreign_keys
        ]
