"""Write library features: readable SQL, with column names made from plain-language meanings."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from hashlib import md5
from typing import Literal

import duckdb
from sqlglot.dialects import DuckDB

from relforge.database.sql import quote
from relforge.features.feature import Feature

NAME_BYTES = 60  # PostgreSQL cuts names at 63


@dataclass(frozen=True)
class Output:
    """One column of a feature. `subject` is what it measures, so that feedback can find its way back to it."""

    meaning: str
    sql: str
    subject: str = ""


def draft(
    title: str, outputs: Iterable[Output], body: str, path: str = "", kind: Literal["values", "bag"] = "values"
) -> list[Feature]:
    """The feature `SELECT outputs body`, or nothing if there are no outputs."""
    named: dict[str, Output] = {}
    for output in outputs:
        column = slug(output.meaning)
        named[column if column not in named else slug(f"{output.meaning} {len(named)}")] = output
    if not named:
        return []
    select = ", ".join(f"{output.sql} AS {name(column)}" for column, output in named.items())
    described = {slug(title): Output(title, "", named["item"].subject)} if kind == "bag" else named
    feature = Feature(
        name=slug(title),
        sql=f"SELECT {select} {body}".strip(),
        reason=title[0].upper() + title[1:],
        kind=kind,
        meanings={column: output.meaning for column, output in described.items()},
        path=path,
        subjects={column: output.subject for column, output in described.items() if output.subject},
    )
    return [feature]


def slug(meaning: str) -> str:
    """A column name that every SQL dialect and file format accepts."""
    words = [word for word in re.findall(r"[^\W_]+", meaning.lower()) if word not in ("the", "its")]
    text = "_".join(words) or "value"
    if len(text.encode()) <= NAME_BYTES:
        return text
    text = "_".join(word for word in words if word not in ("of", "in", "with", "where", "is"))
    if len(text.encode()) <= NAME_BYTES:
        return text
    digest = md5(meaning.encode(), usedforsecurity=False).hexdigest()[:4]
    return f"{text.encode()[: NAME_BYTES - 5].decode(errors='ignore').rstrip('_')}_{digest}"


def name(identifier: str) -> str:
    """Quoted only where it must be."""
    plain = re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", identifier) and identifier.upper() not in _keywords()
    return identifier if plain else quote(identifier)


def days_between(start: str, end: str) -> str:
    return f"(epoch({end}) - epoch({start})) / 86400"


def spoken(span: timedelta) -> str:
    """`90 days`, `3 hours`, `day`."""
    units = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}
    seconds = round(span.total_seconds())
    unit = next(unit for unit, length in units.items() if seconds % length == 0)
    return unit if seconds == units[unit] else f"{seconds // units[unit]} {unit}s"


@cache
def _keywords() -> frozenset[str]:
    reserved = duckdb.connect().sql("SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category <> 'unreserved'")
    return frozenset(word.upper() for (word,) in reserved.fetchall()) | frozenset(DuckDB.Tokenizer.KEYWORDS)
