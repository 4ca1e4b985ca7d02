"""Semantic types and statistics of the columns that a task may see, as of one moment."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from relforge.database.codes import SHORTEST_CODE, holds_codes
from relforge.database.engine import NUMBER_TYPES, WIDE_COLUMNS
from relforge.database.schema import SemanticType
from relforge.database.sql import literal, quote
from relforge.database.stacked import stacked_frequent_values, stacked_measures
from relforge.database.visibility import NEVER, Timeline

FREQUENT_VALUES = 12
ID_WORDS = {"id", "uuid", "guid", "pk", "rowid", "rownum", "unnamed"}
CODE_WORDS = {"code", "type", "status", "category", "kind", "class", "key", "zip", "postcode", "mode", "group"}
SERIAL_WORDS = {"number", "no", "nr", "ref", "phone", "row"}


@dataclass(frozen=True)
class ColumnProfile:
    name: str
    sql_type: str
    kind: SemanticType
    present: int
    distinct: int
    low: Any = None
    high: Any = None
    mean: float | None = None
    """Of the values for numbers, and of their length for text."""
    digits: bool = False
    """Text that holds only numbers, such as ordinal bins, but not codes such as 01234."""
    frequent: list[tuple[Any, int]] = field(default_factory=list)
    """For categories, the commonest values with their row counts."""
    code_digits: int = 0
    """For a category of many codes, such as postal codes, how many digits they have."""


@dataclass(frozen=True)
class TableProfile:
    name: str
    rows: int
    columns: dict[str, ColumnProfile]


def profile(timeline: Timeline, as_of: datetime | None = None) -> dict[str, TableProfile]:
    """Describe every table as it stood at `as_of`, or whole. The result does not depend on row order."""
    moment = literal(as_of) if as_of else NEVER
    return {table: _profile_table(timeline, table, moment) for table in timeline.tables}


def words(name: str) -> list[str]:
    """`orderLineID` and `order_line_id` both give order, line, id."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    return re.findall(r"[^\W_]+", spaced.lower())


def _profile_table(timeline: Timeline, table: str, moment: str) -> TableProfile:
    engine, types = timeline.engine, timeline.columns(table)
    source = f"({timeline.snapshot(table, moment)})"
    is_wide = len(types) > WIDE_COLUMNS and engine.database.engine == "duckdb"
    if is_wide:
        rows, stats = engine.value(f"SELECT count(*) FROM {source}"), stacked_measures(engine, source, types, _measures)
    else:
        measures = {name: _measures(quote(name), kind) for name, kind in types.items()}
        structs = ("{" + ", ".join(f"{key}: {sql}" for key, sql in m.items()) + "}" for m in measures.values())
        rows, *answers = engine.rows(f"SELECT count(*), {', '.join(structs)} FROM {source}")[0]
        stats = dict(zip(types, answers, strict=True))
    kinds = {name: _semantic_type(timeline, table, name, stats[name], source) for name in types}
    categories = {name: types[name] for name in types if kinds[name] == "categorical"}
    if is_wide:
        frequent = stacked_frequent_values(engine, source, categories, FREQUENT_VALUES)
    else:
        frequent = _frequent_values(timeline, source, list(categories))
    columns = {
        name: ColumnProfile(
            name,
            types[name],
            kinds[name],
            s["present"],
            s["values"],
            s.get("low"),
            s.get("high"),
            s.get("mean"),
            bool(s.get("digits")) and not (s["whole"] and (s["mean"] or 0) >= SHORTEST_CODE),
            frequent.get(name, []),
            _code_digits(timeline, source, name, s) if name in categories and s["values"] > FREQUENT_VALUES else 0,
        )
        for name, s in stats.items()
    }
    return TableProfile(table, rows, columns)


def _code_digits(timeline: Timeline, source: str, column: str, stats: dict[str, Any]) -> int:
    name = words(column) or [""]
    if ID_WORDS.intersection(name) or not stats.get("whole"):
        return 0
    if "digits" in stats:
        return round(stats["mean"]) if stats["digits"] and stats["mean"] >= SHORTEST_CODE else 0
    return len(str(int(stats["high"]))) if holds_codes(timeline.engine, source, column, name, stats) else 0


def _measures(column: str, sql_type: str) -> dict[str, str]:
    measures = {"present": f"count({column})", "values": f"count(DISTINCT {column})"}
    if sql_type in (*NUMBER_TYPES, "TIMESTAMP"):
        measures |= {"low": f"min({column})", "high": f"max({column})"}
    if sql_type in NUMBER_TYPES:
        measures["mean"] = f"avg({column})"
        measures["whole"] = f"bool_and({column} = floor({column}))" if sql_type == "DOUBLE" else "true"
    if sql_type == "VARCHAR":
        measures["mean"] = f"avg(strlen({column}))"
        measures["spaced"] = f"avg(contains(trim({column}), ' ')::INT)"
        measures["listed"] = f"avg((contains({column}, '|') OR contains({column}, ';'))::INT)"
        measures["whole"] = f"NOT bool_or(contains({column}, '.'))"
        measures["digits"] = f"bool_and({column} IS NULL OR coalesce(isfinite(TRY_CAST({column} AS DOUBLE)), false))"
    return measures


def _frequent_values(timeline: Timeline, source: str, columns: list[str]) -> dict[str, list[tuple[Any, int]]]:
    if not columns:
        return {}
    lists = (
        f"(SELECT list({{value: value, n: n}}) FROM (SELECT {column} AS value, count(*) AS n FROM {source} "
        f"WHERE {column} IS NOT NULL GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {FREQUENT_VALUES}))"
        for column in map(quote, columns)
    )
    answers = timeline.engine.rows(f"SELECT {', '.join(lists)}")[0]
    return {
        name: sorted(((row["value"], row["n"]) for row in rows or ()), key=lambda pair: (-pair[1], pair[0]))
        for name, rows in zip(columns, answers, strict=True)
    }


def _semantic_type(timeline: Timeline, table: str, column: str, stats: dict[str, Any], source: str) -> SemanticType:
    spec, sql_type = timeline.schema.tables[table], timeline.columns(table)[column]
    present, distinct = stats["present"], stats["values"]
    keys = [tuple(spec.primary_key), *(link.key for link in timeline.relationships if link.parent == table)]
    if (column,) in keys and sql_type != "TIMESTAMP":
        return "identifier"
    if column in spec.types:
        return spec.types[column]
    if sql_type == "TIMESTAMP":
        return "time"
    if sql_type == "VARCHAR[]":
        return "multicategorical"
    if sql_type == "BOOLEAN":
        return "categorical"
    name = [word for word in words(column) if not word.isdigit()] or [""]
    named_id = name[-1] in ID_WORDS or (len(name) > 1 and name[0] == "id")
    foreign = any(column in key.columns for key in spec.foreign_keys)
    unique = (distinct > 20 and distinct > 0.9 * present) or ((named_id or foreign) and distinct == present > 2)
    if foreign:
        return "identifier" if unique else "categorical"
    if sql_type in NUMBER_TYPES:
        if not stats["whole"]:
            return "numerical"
        # Small counts stay numerical: only a name says that a short number is a code.
        if named_id or name[-1] in CODE_WORDS or holds_codes(timeline.engine, source, column, name, stats):
            return "identifier" if unique else "categorical"
        serial = unique and (name[-1] in SERIAL_WORDS or name == ["index"])
        return "identifier" if serial or _is_numbering(stats) else "numerical"
    if stats["digits"] and not stats["whole"]:
        return "categorical"
    if (stats["listed"] or 0) > 0.3 and stats["mean"] < 200:
        return "multicategorical"
    if (stats["spaced"] or 0) > 0.5 and (unique or (distinct > 1000 and stats["mean"] > 20)):
        return "text"
    return "identifier" if unique else "categorical"


def _is_numbering(stats: dict[str, Any]) -> bool:
    """Whole numbers that never repeat, packed so closely that measurements would have."""
    count = stats["values"]
    if count < 10 or count < stats["present"]:
        return False
    span = stats["high"] - stats["low"] + 1
    return bool((span == count and stats["low"] in (0, 1)) or (span < 10 * count and count**2 > 30 * span))
