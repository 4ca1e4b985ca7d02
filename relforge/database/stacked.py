"""Statistics of a wide table. Its columns of one type are stacked into one, and measured by a GROUP BY.

DuckDB plans a SELECT with a separate aggregate for each column in a time that grows with the square of their number.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from relforge.database.engine import Engine
from relforge.database.sql import quote

COLUMNS_AT_ONCE = 250


def stacked_measures(
    engine: Engine, source: str, types: Mapping[str, str], measures: Callable[[str, str], dict[str, str]]
) -> dict[str, dict[str, Any]]:
    """By column, the value of each aggregate that `measures(column, type)` names."""
    found = {}
    for sql_type, names, cells in _stacks(source, types):
        aggregates = measures("v", sql_type)
        places = f"range({len(names)}) AS places(place)"  # an empty table has no cell, but still has columns
        query = f"SELECT place, {', '.join(aggregates.values())} FROM {places} LEFT JOIN {cells} USING (place)"
        for place, *answers in engine.rows(f"{query} GROUP BY place"):
            found[names[place]] = dict(zip(aggregates, answers, strict=True))
    return {name: found[name] for name in types}


def stacked_frequent_values(
    engine: Engine, source: str, types: Mapping[str, str], limit: int
) -> dict[str, list[tuple[Any, int]]]:
    """By column, its commonest values with their row counts."""
    found: dict[str, list[tuple[Any, int]]] = {name: [] for name in types}
    for _, names, cells in _stacks(source, types):
        counts = engine.rows(
            f"SELECT place, v, count(*) AS n FROM {cells} WHERE v IS NOT NULL GROUP BY place, v "
            f"QUALIFY row_number() OVER (PARTITION BY place ORDER BY n DESC, v) <= {limit} ORDER BY n DESC, v"
        )
        for place, value, count in counts:
            found[names[place]].append((value, count))
    return found


def _stacks(source: str, types: Mapping[str, str]) -> Iterator[tuple[str, list[str], str]]:
    """A type, some columns of it, and a relation of their cells: `v`, and its column's `place` among them."""
    for sql_type in dict.fromkeys(types.values()):
        alike = [name for name in types if types[name] == sql_type]
        for start in range(0, len(alike), COLUMNS_AT_ONCE):
            names = alike[start : start + COLUMNS_AT_ONCE]
            values = f"unnest([{', '.join(map(quote, names))}]) AS v"
            yield sql_type, names, f"(SELECT {values}, unnest(range({len(names)})) AS place FROM {source})"
