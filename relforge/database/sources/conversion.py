"""Decide the type of each column of one table."""

import re
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Literal

import duckdb

from relforge.database.engine import NUMBER_TYPES, working_type
from relforge.database.schema import ROW_NUMBER, Cleaning
from relforge.database.sources.column import MISSING, STRAY_WORDS, Reading, TextColumn, as_in_csv, has_value, trimmed
from relforge.database.sources.dates import date_readings, holds_serials, looks_dated
from relforge.database.sources.numbers import holds_amounts, looks_numeric, number_readings, rough_readings
from relforge.database.sources.source import Rows, find, fold
from relforge.database.sql import quote
from relforge.errors import InputError

SAMPLE_ROWS = 200
ANY_AS_TEXT = "any as text"
"""In place of a trained type: the column is read as text, however it is stored."""
OFTEN = 0.25
"""With words in this share of its cells in training, a column may be mostly words when it is scored."""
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

    exact: they are refused. declared: the same, but strays become NULL.
    trained: like declared, and whole numbers may have gained fractions.
    reference: they match no key and become NULL. hint: the column stays as it is.
    """

    kind: str
    reason: Literal["exact", "declared", "trained", "reference", "hint"] = "exact"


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
    clean: bool = False
    """Whether text is read as a CSV file's would be: trimmed, and searched for numbers, booleans and dates."""
    keys: tuple[str, ...] = ()
    """These keep their text, because the user's other files and tables have to match it."""
    labels: tuple[str, ...] = ()
    """Text that is declared to be no number."""
    cleaned: Mapping[Cleaning, list[str]] = field(default_factory=dict)
    """What was done to its columns when the schema was made."""


class Conversion:
    """The SELECT list that types the view `incoming`, with the `notices` and the `settings` that its values imply.

    `cleaned` lists the columns whose cells it changes in a way that a plain cast would not.
    """

    def __init__(self, connection: duckdb.DuckDBPyConnection, rows: Rows, request: Request) -> None:
        self._connection, self._rows, self._request = connection, rows, request
        self._stored = {name: kind for name, kind, *_ in connection.execute("DESCRIBE incoming").fetchall()}
        self._head: dict[str, list[str | None]] = {}
        self.notices: list[str] = []
        self._cleanings: dict[str, set[Cleaning]] = {name: set() for name in self._stored}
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
        spelled_as = dict(zip(wants, self._columns, strict=True))
        if request.clean:
            self._clean_text(spelled_as)
        self.cleaned: dict[Cleaning, list[str]] = {}
        for name, cleanings in self._cleanings.items():
            for cleaning in sorted(cleanings):
                self.cleaned.setdefault(cleaning, []).append(spelled_as[name])
        if request.numbered and not find(ROW_NUMBER, self._columns):
            self._columns = {ROW_NUMBER: "row_number() OVER ()"} | self._columns

    @property
    def select(self) -> str | None:
        """None if the table is right as it is."""
        if all(sql == quote(name) for name, sql in self._columns.items()):
            return None
        return ", ".join(f"{sql} AS {quote(name)}" for name, sql in self._columns.items())

    def _clean_text(self, spelled_as: Mapping[str, str]) -> None:
        """Trim the text columns that need it. A Parquet file that needs nothing can then be used in place."""
        names = [
            name
            for name, spelled in spelled_as.items()
            if self._stored[name] == "VARCHAR"
            and self._columns[spelled] == quote(name)
            and not (self._rows.is_trimmed or find(name, self._request.keys))
        ]
        if not names:
            return
        changes = (f"bool_or({as_in_csv(text)} IS DISTINCT FROM {text})" for text in map(quote, names))
        changed = self._connection.execute(f"SELECT {', '.join(changes)} FROM incoming").fetchall()[0]
        for name in compress(names, changed):
            text = quote(name)
            self._columns[spelled_as[name]] = as_in_csv(text)
            beyond = f"FROM incoming WHERE {as_in_csv(text)} IS DISTINCT FROM {trimmed(text)} LIMIT 1"
            self._cleanings[name].add("normalized" if self._connection.execute(beyond).fetchall() else "trimmed")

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
        if self._request.clean and not self._rows.is_trimmed:
            text = as_in_csv(f"({quote(name)}::VARCHAR)")
        if not self._head:
            head = self._connection.sql(f"SELECT trim(COLUMNS(*)::VARCHAR) FROM incoming LIMIT {SAMPLE_ROWS}")
            self._head = dict(zip(self._stored, head.to_arrow_table().to_pydict().values(), strict=True))
            self._look_past_words()
        cells = [cell.strip() for cell in self._head[name] if cell is not None]
        sample = [cell for cell in cells if cell.lower() not in MISSING]
        if not sample:
            query = f"SELECT {text} FROM incoming WHERE {has_value(text)} LIMIT {SAMPLE_ROWS}"
            sample = [cell for (cell,) in self._connection.execute(query).fetchall()]
        return TextColumn(self._connection, f"{self._rows.place}: column {name!r}", text, sample)

    def _look_past_words(self) -> None:
        """The first rows of a column of dates or numbers may all say `open`. Add some later cells with digits."""
        words = {name: set(filter(None, cells)) for name, cells in self._head.items() if len(cells) == SAMPLE_ROWS}
        names = [name for name in words if self._stored[name] == "VARCHAR" and 0 < len(words[name]) <= 2]
        if names := [name for name in names if not _with_digits(words[name])]:
            cells = [rf"CASE WHEN regexp_matches({text}, '\d') THEN {text} END" for text in map(quote, names)]
            ends = ", ".join(f"[min({cell}), max({cell})]" for cell in cells)
            for name, found in zip(
                names, self._connection.sql(f"SELECT {ends} FROM incoming").fetchall()[0], strict=True
            ):
                self._head[name] += found

    def _options(self, name: str, want: Want | None) -> Options:
        """The readings that fit the column best. With none, it stays as it is."""
        stored, untyped, request = self._stored[name], name in self._rows.untyped, self._request
        if want:
            is_done = working_type(stored) == want.kind and stored != "UBIGINT"
            options = {} if is_done else self._as_wanted(name, want)
        elif stored == "VARCHAR" and (request.find_dates or request.clean or not isinstance(self._rows.data, Path)):
            column = self._column(name)
            is_free = request.clean and not find(name, (*request.keys, *request.labels))
            if (untyped or is_free) and holds_serials(name, column):
                self.notices.append(f"{column.place} holds spreadsheet day numbers, which were read as dates.")
                return date_readings(column, wanted=True)
            options = self._as_found(name, column, untyped or is_free, is_free)
        else:
            return {}
        return _best(options)

    def _as_found(self, name: str, column: TextColumn, untyped: bool, may_be_rough: bool) -> Options:
        figures = _with_digits(column.sample)
        if len(set(column.sample)) - len(figures) > max(STRAY_WORDS, len(figures)):
            return {}
        if looks_dated(column.sample):
            dates = _best(date_readings(column, wanted=False))
            return dates if self._accepts(column, dates, _first(dates).mostly_fits) else {}
        if not (untyped and column.sample):
            return {}
        if {cell.lower() for cell in column.sample} <= {"true", "false"}:
            flags: Options = {None: column.attempt("BOOLEAN", _BOOLEAN)}
            return self._if_exact(name, column, flags)
        if sum(map(looks_numeric, figures)) <= len(figures) / 2:
            return {}
        numbers = _best(number_readings(column, wanted=False))
        if numbers and _first(numbers).misfits and may_be_rough:
            rough = _best(rough_readings(column, wanted=False))
            if rough and holds_amounts(column, _first(rough)):
                if _first(rough).misfits < _first(numbers).misfits:
                    self.notices.append(f"{column.place}: values such as <100 or 5k were read as 100 and 5000.")
                self._cleanings[name].add("numbers")
                return rough
        return self._if_exact(name, column, numbers) if numbers else {}

    def _if_exact(self, name: str, column: TextColumn, options: Options) -> Options:
        """The options, if they read every value. For stored text, note whether a plain cast would do as well."""
        if not self._accepts(column, options, despite_misfits=False):
            return {}
        if name not in self._rows.untyped:
            text, best = quote(name), _first(options)
            is_same = f"{text} IS NULL OR coalesce(TRY_CAST({text} AS {best.kind}) = {best.sql}, false)"
            is_plain = self._connection.execute(f"SELECT bool_and({is_same}) FROM incoming").fetchall()[0][0]
            self._cleanings[name].add("cast" if is_plain and len(options) == 1 else "numbers")
        return options

    def _accepts(self, column: TextColumn, options: Options, despite_misfits: bool) -> bool:
        """If not, the column stays text, and a near miss is worth a notice."""
        best = _first(options)
        if despite_misfits or not best.misfits:
            return True
        is_near = best.misfits <= (best.values / 2 if best.kind == "TIMESTAMP" else 3)
        if is_near and best.misfits < best.values:
            example = repr((best.example or "")[:60])
            self.notices.append(f"{column.place} holds {NOUNS[best.kind]} and also {example}, so it was read as text.")
        return False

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
            if want.reason == "trained" and _first(_best(options)).misfits:
                options = rough_readings(column, wanted=True) or options
            if held != "VARCHAR":
                options = {None: _first(options)}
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
        best, place = _first(options), f"{self._rows.place}: column {name!r}"
        noun, example = NOUNS.get(best.kind, "text"), repr((best.example or "")[:60])
        if best.misfits and want and self._refuses(name, want, best):
            why = ", as it did when the model was trained" * (want.reason == "trained")
            form = " Write dates as YYYY-MM-DD." * (best.kind == "TIMESTAMP")
            raise InputError(f"{place} must hold {noun}{why}, but has {example}. Correct the value or type.{form}")
        if best.misfits and want and want.reason == "hint" and not (best.kind == "TIMESTAMP" and best.mostly_fits):
            return f"{quote(name)}::VARCHAR" if want.kind == "BIGINT" else quote(name)
        if best.misfit_rows > OFTEN * best.rows and not (want and want.reason == "reference"):
            self._cleanings[name].add("often_words")
        if best.misfits:
            self.notices.append(f"{place} holds {noun}; others, such as {example}, were read as missing.")
        return (best if len(options) == 1 else options[self._settle(name, best.kind)]).sql

    def _refuses(self, name: str, want: Want, reading: Reading) -> bool:
        """Whether a column's misfits stop the load. What training let pass, scoring does too."""
        if want.reason in ("reference", "hint"):
            return False
        if want.reason == "exact" or want.kind not in ("TIMESTAMP", *NUMBER_TYPES):
            return True
        if want.reason == "declared":
            return not reading.mostly_fits
        if reading.misfit_rows > reading.rows / 2 and not find(name, self._request.cleaned.get("often_words", ())):
            return True
        # The few rows of one scoring request may have too few values to outnumber the words.
        return not reading.mostly_fits and reading.misfits > STRAY_WORDS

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


def _with_digits(sample: Iterable[str]) -> list[str]:
    return [cell for cell in set(sample) if re.search(r"\d", cell)]


def _best(options: Options) -> Options:
    fewest = min((reading.misfits for reading in options.values()), default=0)
    return {choice: reading for choice, reading in options.items() if reading.misfits == fewest}


def _first(options: Options) -> Reading:
    return next(iter(options.values()))


def _evident_settings(columns: list[Options]) -> dict[str, str]:
    """The conventions on which all columns that fit only one agree."""
    sole = [item for options in columns if len(options) == 1 for item in options.items()]
    proven = {choice for choice, reading in sole if not reading.misfits or reading.mostly_fits}
    found = {setting: [choice for choice in choices if choice in proven] for setting, choices in _CHOICES.items()}
    return {setting: choices[0] for setting, choices in found.items() if len(choices) == 1}
