"""Foreign keys that differ from their parent's key only in letter case or padding."""

from collections.abc import Callable
from typing import Any

from relforge.database.sources.column import trimmed
from relforge.database.sql import quote

Run = Callable[[str], list[tuple[Any, ...]]]
"""Runs a query and returns its rows."""


def loose(text: str, case: bool = True, zeros: bool = True) -> str:
    """SQL for a key without the white space around it, its letter `case`, and the `zeros` of 007 or 7.0."""
    text = f"nfc_normalize({trimmed(text)})"
    if zeros:
        text = rf"regexp_replace({text}, '^0*(\d+)(\.0+)?$', '\1')"
    return f"lower({text})" if case else text


def respelled(run: Run, child: str, column: str, parent: str, key: str) -> tuple[str, int] | None:
    """A query of the table `child` with `column` spelled as the parent's `key` is, and how many values that changes.

    None if it would change none. A difference that tells two of the parent's keys apart is never overlooked.
    """
    name = quote(column)
    keys = f"(SELECT DISTINCT {quote(key)} AS k FROM {parent} WHERE {quote(key)} IS NOT NULL)"
    orphans = f"(FROM (SELECT DISTINCT {name} AS v FROM {child} WHERE {name} IS NOT NULL) ANTI JOIN {keys} ON v = k)"
    if not run(f"FROM {orphans} LIMIT 1"):
        return None
    for case, zeros in ((True, True), (True, False), (False, True), (False, False)):
        theirs, ours = loose("k", case, zeros), loose("v", case, zeros)
        if run(f"SELECT count({theirs}) = count(DISTINCT {theirs}) FROM {keys}")[0][0]:
            break
    else:
        return None
    # A blank key refers to nothing, as in a CSV file.
    matched = f"FROM {orphans} LEFT JOIN {keys} ON {ours} = {theirs} WHERE k IS NOT NULL OR {trimmed('v')} IS NULL"
    changes = f"(SELECT v AS _rf_old, k AS _rf_new {matched})"
    if not (count := run(f"SELECT count(*) FROM {changes}")[0][0]):
        return None
    query = (
        "SELECT * EXCLUDE (_rf_row, _rf_old, _rf_new) "
        f"REPLACE (CASE WHEN _rf_old IS NULL THEN {name} ELSE _rf_new END AS {name}) "
        f"FROM {in_order(child)} LEFT JOIN {changes} ON {name} = _rf_old ORDER BY _rf_row"
    )
    return query, count


def in_order(table: str) -> str:
    """The table with each row's position as `_rf_row`, since a join or a window may shuffle the rows."""
    return f"(SELECT *, row_number() OVER () AS _rf_row FROM {table})"
