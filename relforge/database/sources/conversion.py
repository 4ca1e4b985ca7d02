"""Decide the type of each column of one table."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import duckdb

from relforge.database.engine import NUMBER_TYPES, working_type
from relforge.database.schema import ROW_NUMBER
from relforge.database.sources.column import MISSING, Reading, TextColumn, has_value
from relforge.database.sources.dates import date_readings, holds_serials, looks_dated
from relforge.database.sources.numbers import looks_numeric, number_readings
from relforge.database.sources.source import Rows, find, fold
from relforge.database.sql import quote
from relforge.errors import InputError

SAMPLE_ROWS = 200
MAX_UNREADABLE_DATES = 0.1
ANY_AS_TEXT = "any as text"
"""In place of a trained type: the column is read as text, however it is stored."""
Options = dict[str | None, Reading]

NOUNS = {"BIGINT": "whole numbers", "DOUBLE": "numbers", "BOOLEAN": "true or false", "TIMESTAMP": "dates or times"}
_CHOICES = {"date_order": ("day_first", "month_first"), "decimal_mark": ("point", "comma")}
_BOOLEAN = (
    "CASE WHEN lower(<v>) IN ('true', 't', 'yes', 'y', '1', '1.0') THEN true "
    "WHEN lower(<v>) IN ('false', 'f', 'no', 'n', '0', '0.0') THEN false END"
)


@dataclass(frozen=True)
class Want:
    """An engine type that a column should have, and why. The reason decides what becomes of values that do not fit.

    exact: they are refused. trained: the same, but whole numbers may have gained fractions.
    reference: they match no key and become NULL. hint: the column stays as it is.
    """

    kind: str
    reason: Literal["exact", "trained", "reference", "hint"] = "exact"


@dataclass(frozen=True)
class Request:
    """How to read one table. Column names match whatever their letter case, and come out as in `spellings`."""

    wants: Mapping[str, Want] = field(default_factory=dict)
    spellings: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    settings: Mapping[str, str] = field(default_factory=dict)
    find_dates: bool = True
    """Whether to look for dates in the text of a Parquet file too, which may cost its use in place."""
    only: tuple[str, ...] = ()
    """If given, the other columns need not be read."""
    numbered: bool = False
    """Whether to add the column ROW_NUMBER, unless the table has it."""


class Conversion:
    """The SELECT list that types the view `incoming`, with the `notices` and the `settings` that its values imply."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, rows: Rows, request: Request) -> None:
        self._connection, self._rows, self._request = connection, rows, request
        self._stored = {name: kind for name, kind, *_ in connection.execute("DESCRIBE incoming").fetchall()}
        self._head: dict[str, list[str | None]] = {}
        self.notices: list[str] = []
        asked = {fold(name): want for name, want in request.wants.items()}
        wants = {name: asked.get(fold(name)) or self._hint(name) for name in self._stored}
        options: dict[str, Options] = {name: {} for name in wants}
        for name, want in wants.items():
            with self._unless_ignored(name, want):
                options[name] = self._options(name, want)
        self.settings = _evident_settings(list(options.values()))
        if self.settings.get("decimal_mark") == "comma" and not rows.points_may_group:
            self.notices.append(f"{rows.place}: values such as 1,5 were read as numbers with a decimal comma.")
        spellings = {fold(name): name for name in request.spellings}
        self._columns = {spellings.get(fold(name), name): quote(name) for name in wants}
        for name, spelled in zip(wants, self._columns, strict=True):
            with self._unless_ignored(name, wants[name]):
                self._columns[spelled] = self._sql(name, wants[name], options[name])
        if request.numbered and not find(ROW_NUMBER, self._columns):
            self._columns = {ROW_NUMBER: "row_number() OVER ()"} | self._columns

    @property
    def select(self) -> str | None:
        """None if the table is right as it is."""
        if all(sql == quote(name) for name, sql in self._columns.items()):
            return None
        return ", ".join(f"{sql} AS {quote(name)}" for name, sql in self._columns.items())

    def _unless_ignored(self, name: str, want: Want | None) -> AbstractContextManager[None]:
        """A column that nothing uses stays as it is, rather than stop the load."""
        return suppress(InputError) if not want and find(name, self._request.ignored) else nullcontext()

    def _hint(self, name: str) -> Want | None:
        stored = self._stored[name]
        # These can hold keys that a double would round.
        wide = stored == "UBIGINT" or (stored.startswith("DECIMAL") and stored.endswith(",0)"))
        kind = "BIGINT" if wide else self._rows.hints.get(name)
        return Want(kind, "hint") if kind else None

    def _column(self, name: str) -> TextColumn:
        text = f"trim({quote(name)}::VARCHAR)"
        if not self._head:
            head = self._connection.sql(f"SELECT trim(COLUMNS(*)::VARCHAR) FROM incoming LIMIT {SAMPLE_ROWS}")
            self._head = dict(zip(self._stored, head.to_arrow_table().to_pydict().values(), strict=True))
        sample = [cell for cell in self._head[name] if cell is not None and cell.lower() not in MISSING]
        if not sample:
            query = f"SELECT {text} FROM incoming WHERE {has_value(text)} LIMIT {SAMPLE_ROWS}"
            sample = [cell for (cell,) in self._connection.execute(query).fetchall()]
        return TextColumn(self._connection, f"{self._rows.place}: column {name!r}", text, sample)

    def _options(self, name: str, want: Want | None) -> Options:
        """The readings that fit the column best. With none, it stays as it is."""
        stored, untyped = self._stored[name], name in self._rows.untyped
        if want:
            is_done = working_type(stored) == want.kind and stored != "UBIGINT"
            options = {} if is_done else self._as_wanted(name, want)
        elif stored == "VARCHAR" and (self._request.find_dates or not isinstance(self._rows.data, Path)):
            column = self._column(name)
            if untyped and holds_serials(name, column):
                self.notices.append(f"{column.place} holds spreadsheet day numbers, which were read as dates.")
                return date_readings(column, wanted=True)
            options = _as_found(column, untyped)
        else:
            return {}
        fewest = min((reading.misfits for reading in options.values()), default=0)
        return {choice: reading for choice, reading in options.items() if reading.misfits == fewest}

    def _as_wanted(self, name: str, want: Want) -> Options:
        kind, held, column = want.kind, working_type(self._stored[name]), self._column(name)
        if kind == "VARCHAR" and column.sample and want.reason == "trained":
            return {None: Reading(kind, "NULL", 1, 1, column.sample[0])}
        if kind == "VARCHAR":
            return {None: Reading(kind, rf"regexp_replace({column.text}, '\.0+$', '')")}
        if not column.sample:
            return {None: Reading(kind, f"NULL::{kind}")}
        if kind in NUMBER_TYPES and (held == "BOOLEAN" or (held, kind) == ("BIGINT", "DOUBLE")):
            return {None: Reading(kind, f"{quote(name)}::{kind}")}
        if kind == "TIMESTAMP":
            return date_readings(column, wanted=True)
        is_words = held == "VARCHAR" and column.sample[0].isalpha()
        if kind in NUMBER_TYPES and is_words and not (flags := column.attempt(kind, f"({_BOOLEAN})::{kind}")).misfits:
            return {None: flags}
        if kind in NUMBER_TYPES:
            options = number_readings(column, wanted=True) or {None: column.attempt(kind, "TRY_CAST(<v> AS DOUBLE)")}
            if held != "VARCHAR":
                options = {None: next(iter(options.values()))}
            return {choice: self._as_number(name, want, reading) for choice, reading in options.items()}
        as_list = """coalesce(try(from_json(<v>, '["VARCHAR"]')), TRY_CAST(<v> AS VARCHAR[]))"""
        return {None: column.attempt(kind, _BOOLEAN if kind == "BOOLEAN" else as_list)}

    def _as_number(self, name: str, want: Want, reading: Reading) -> Reading:
        if want.kind == "DOUBLE":
            return replace(reading, kind="DOUBLE", sql=f"{reading.sql}::DOUBLE")
        if reading.kind == "BIGINT" or want.reason == "trained":
            return reading
        whole = "CASE WHEN TRY_CAST(<v> AS BIGINT) = TRY_CAST(<v> AS DOUBLE) THEN TRY_CAST(<v> AS BIGINT) END"
        return self._column(name).attempt("BIGINT", whole)

    def _sql(self, name: str, want: Want | None, options: Options) -> str:
        if not options:
            return quote(name)
        best, place = next(iter(options.values())), f"{self._rows.place}: column {name!r}"
        noun, example = NOUNS.get(best.kind, "text"), repr((best.example or "")[:60])
        if best.misfits and want and want.reason in ("exact", "trained"):
            why = ", as it did when the model was trained" * (want.reason == "trained")
            form = " Write dates as YYYY-MM-DD." * (best.kind == "TIMESTAMP")
            raise InputError(f"{place} must hold {noun}{why}, but has {example}. Correct the value or type.{form}")
        if best.misfits and want and want.reason == "hint":
            return f"{quote(name)}::VARCHAR" if want.kind == "BIGINT" else quote(name)
        if (
            best.misfits
            and not want
            and (best.kind != "TIMESTAMP" or best.misfits > MAX_UNREADABLE_DATES * best.values)
        ):
            if best.misfits <= 3 and best.misfits < best.values:
                self.notices.append(f"{place} holds {noun} and also {example}, so it was read as text.")
            return quote(name)
        if best.misfits:
            self.notices.append(f"{place} holds {noun}; others, such as {example}, were read as missing.")
        return (best if len(options) == 1 else options[self._settle(name, best.kind)]).sql

    def _settle(self, name: str, kind: str) -> str:
        """The convention for a column whose values fit two."""
        setting = "date_order" if kind == "TIMESTAMP" else "decimal_mark"
        if choice := self.settings.get(setting) or self._request.settings.get(setting):
            return choice
        column = self._column(name)
        example, commas = column.ask("min(v) FILTER (regexp_matches(v, '[-/.,]'))", "bool_or(contains(v, ','))")
        if setting == "decimal_mark" and not commas and not self._rows.points_may_group:
            return "point"
        first, second = _CHOICES[setting]
        form = "dates as YYYY-MM-DD" if kind == "TIMESTAMP" else "numbers as 1234.5"
        raise InputError(
            f"{column.place} has values such as {example!r}, which can be read in two ways. Write {form} or, for a "
            f"source's table, put the line `{setting}: {first}` or `{setting}: {second}` in schema.yaml."
        )


def _as_found(column: TextColumn, untyped: bool) -> Options:
    half = len(column.sample) / 2
    if sum(map(looks_dated, column.sample)) > half:
        return date_readings(column, wanted=False)
    if untyped and sum(map(looks_numeric, column.sample)) > half:
        return number_readings(column, wanted=False)
    if untyped and column.sample and {cell.lower() for cell in column.sample} <= {"true", "false"}:
        return {None: column.attempt("BOOLEAN", _BOOLEAN)}
    return {}


def _evident_settings(columns: list[Options]) -> dict[str, str]:
    """The conventions on which all columns that fit only one agree."""
    proven = {choice for options in columns if len(options) == 1 for choice in options if not options[choice].misfits}
    found = {setting: [choice for choice in choices if choice in proven] for setting, choices in _CHOICES.items()}
    return {setting: choices[0] for setting, choices in found.items() if len(choices) == 1}
