"""Keys and times of a database: the contents of schema.yaml."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ConfigDict

SemanticType = Literal["numerical", "categorical", "multicategorical", "text", "time", "identifier"]
DateOrder = Literal["day_first", "month_first"]
DecimalMark = Literal["point", "comma"]
ROW_NUMBER = "_row"
"""As a `primary_key` that a file lacks, it numbers the rows from 1."""
Cleaning = Literal["trimmed", "normalized", "cast", "numbers", "often_words", "respelled", "repeated", "load_stamp"]


class ForeignKey(BaseModel):
    model_config = ConfigDict(extra="forbid")

    columns: list[str]
    references: str
    key: list[str] = []
    """The parent's unique columns that are meant, if not its primary key."""


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid")

    primary_key: list[str] = []
    time: str | None = None
    foreign_keys: list[ForeignKey] = []
    known_at: dict[str, str] = {}
    ignore: list[str] = []
    types: dict[str, SemanticType] = {}
    cleaned: dict[Cleaning, list[str]] = {}
    """What reading did to which columns, for those that use the stored table without reading it."""
    date_order: DateOrder | None = None
    decimal_mark: DecimalMark | None = None


@dataclass(frozen=True)
class Relationship:
    """A foreign key with both of its ends."""

    child: str
    columns: tuple[str, ...]
    parent: str
    key: tuple[str, ...]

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
            Relationship(name, tuple(key.columns), key.references, tuple(self.referenced(key)))
            for name, table in self.tables.items()
            for key in table.foreign_keys
        ]
