"""A column of text whose type is being decided."""

from dataclasses import dataclass
from typing import Any

import duckdb

from relforge.database.sql import literal

MISSING = (
    *("", "\\n", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "<na>", "-", "--", "?", "inf", "-inf"),
    *("infinity", "-infinity", "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
    *("0000-00-00", "0000-00-00 00:00:00"),
)
"""What stands for "no value" among numbers, dates and booleans. Among text, these are words like any other."""


@dataclass(frozen=True)
class Reading:
    """One way to read a column. `sql` is NULL for each of the `misfits`, of which `example` is one."""

    kind: str
    sql: str
    values: int = 0
    misfits: int = 0
    example: str | None = None


@dataclass(frozen=True)
class TextColumn:
    """`text` is the SQL of a cell of the view `incoming`. `sample` holds some of the cells that have a value."""

    connection: duckdb.DuckDBPyConnection
    place: str
    text: str
    sample: list[str]

    def ask(self, *aggregates: str, distinct: bool = False) -> tuple[Any, ...]:
        """Aggregates over the cells that have a value, which they call `v`."""
        cells = f"SELECT {'DISTINCT' * distinct} {self.text} AS v FROM incoming"
        query = f"SELECT {', '.join(aggregates)} FROM ({cells}) WHERE {has_value('v')}"
        return self.connection.execute(query).fetchall()[0]

    def attempt(self, kind: str, template: str) -> Reading:
        """Read the distinct values with `template`, an SQL expression in which <v> stands for the cell."""
        failed = f"FILTER ({template.replace('<v>', 'v')} IS NULL)"
        counts = self.ask("count(*)", f"count(*) {failed}", f"min(v) {failed}", distinct=True)
        return Reading(kind, template.replace("<v>", self.text), *counts)


def has_value(text: str) -> str:
    return f"NOT list_contains([{', '.join(map(literal, MISSING))}], lower({text}))"


def matches(text: str, pattern: str) -> str:
    return f"regexp_full_match({text}, {literal(pattern)})"
