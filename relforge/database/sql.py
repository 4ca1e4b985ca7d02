"""Names and values as DuckDB SQL text. Whatever comes from a user's data enters a query through here."""

from collections.abc import Sequence
from datetime import datetime, timedelta


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(value: object) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return str(value)
    if isinstance(value, datetime):
        return f"TIMESTAMP '{value.isoformat(sep=' ')}'"
    if isinstance(value, timedelta):
        units = {"DAY": 86400, "HOUR": 3600, "MINUTE": 60, "SECOND": 1}
        seconds = round(value.total_seconds())
        unit = next(unit for unit, length in units.items() if seconds % length == 0)
        return f"INTERVAL '{seconds // units[unit]}' {unit}"
    return "'" + str(value).replace("'", "''") + "'"


def equal(left: str, left_columns: Sequence[str], right: str, right_columns: Sequence[str]) -> str:
    """The join condition between two aliases."""
    pairs = zip(left_columns, right_columns, strict=True)
    return " AND ".join(f"{left}.{quote(a)} = {right}.{quote(b)}" for a, b in pairs)
