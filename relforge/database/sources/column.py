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
STRAY_SHARE = 0.1
STRAY_WORDS = 5


@dataclass(frozen=True)
class Reading:
    """One way to read a column. `sql` is NULL for each of the `misfits`, of which `example` is one.

    `values` and `misfits` count distinct texts, and `rows` and `misfit_rows` the cells that hold them.
    """

    kind: str
    sql: str
    values: int = 0
    misfits: int = 0
    example: str | None = None
    rows: int = 0
    misfit_rows: int = 0

    @property
    def mostly_fits(self) -> bool:
        """Whether the misfits are strays: a few of the cells, or a few words such as `pending` in many."""
        few_words = self.misfits <= STRAY_WORDS and self.values - self.misfits >= 3 * self.misfits
        is_rare = self.misfit_rows <= STRAY_SHARE * self.rows or self.misfits <= STRAY_SHARE * self.values
        return self.misfits < self.values and (is_rare or few_words)


@dataclass(frozen=True)
class TextColumn:
    """`text` is the SQL of a cell of the view `incoming`. `sample` holds some of the cells that have a value."""

    connection: duckdb.DuckDBPyConnection
    place: str
    text: str
    sample: list[str]

    @property
    def cells(self) -> str:
        """A query of the cells that have a value, as `v`."""
        return f"FROM (SELECT {self.text} AS v FROM incoming) WHERE {has_value('v')}"

    def ask(self, *aggregates: str, distinct: bool = False) -> tuple[Any, ...]:
        """Aggregates over the cells that have a value, which they call `v`. Each `distinct` one is in `n` rows."""
        cells = self.cells
        if distinct:
            cells = f"FROM (SELECT {self.text} AS v, count(*) AS n FROM incoming GROUP BY 1) WHERE {has_value('v')}"
        return self.connection.execute(f"SELECT {', '.join(aggregates)} FROM ({cells})").fetchall()[0]

    def attempt(self, kind: str, template: str) -> Reading:
        """Read the distinct values with `template`, an SQL expression in which <v> stands for the cell."""
        failed = f"FILTER ({template.replace('<v>', 'v')} IS NULL)"
        rows = ("coalesce(sum(n), 0)", f"coalesce(sum(n) {failed}, 0)")
        counts = self.ask("count(*)", f"count(*) {failed}", f"min(v) {failed}", *rows, distinct=True)
        return Reading(kind, template.replace("<v>", self.text), *counts)


def has_value(text: str) -> str:
    return f"NOT list_contains([{', '.join(map(literal, MISSING))}], lower({text}))"


def matches(text: str, pattern: str) -> str:
    return f"regexp_full_match({text}, {literal(pattern)})"


def trimmed(text: str) -> str:
    """SQL for text without the white space around it, or NULL if nothing is left. Exported SQL does the same."""
    return f"nullif(trim(replace({text}, chr(160), ' '), ' ' || chr(9) || chr(10) || chr(13)), '')"


def as_in_csv(text: str) -> str:
    """SQL for text as a CSV file's cell is read. The test in front spares most cells the work."""
    is_plain = rf"unicode({text}) > 32 AND unicode({text}[-1]) > 32 AND strlen({text}) = length({text})"
    return rf"nullif(CASE WHEN {is_plain} THEN {text} ELSE nfc_normalize({trimmed(text)}) END, '\N')"
