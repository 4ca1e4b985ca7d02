"""Read a category that is spelled in a new way as the one that the model knows."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from relforge.database.engine import Engine
from relforge.database.sources.conversion import ANY_AS_TEXT
from relforge.database.sql import literal, quote
from relforge.runs.checks.tally import Query

MOST_DISTINCT = 50_000
MOST_KEPT = 2000
LONGEST = 100
YES = frozenset(("true", "t", "yes", "y", "1", "on", "ja", "oui", "si", "sí"))
NO = frozenset(("false", "f", "no", "n", "0", "off", "nein", "non"))
Categories = dict[str, dict[str, list[str]]]
"""By table and column: the values that training had, the commonest first."""
Respellings = dict[str, dict[str, dict[str, str]]]
"""By table and column: the known value for each new spelling."""


def learn_values(query: Query, table: str, column: str) -> list[str]:
    """The column's short values that repeat. Those that occur once may be personal, and no model learns from them."""
    counts = _counts(query, table, column)
    if len(counts) >= MOST_DISTINCT:
        return []
    repeated = [value for value, count in counts.items() if count > 1][:MOST_KEPT]
    # A rare spelling that training had beside a common one was another value to the model, and has to stay one.
    kept = {_meaning(value) for value in repeated}
    return [value for value in counts if _meaning(value) in kept]


def reading_as_text(types: dict[str, dict[str, str]], categories: Categories) -> dict[str, dict[str, str]]:
    """The types of training, but a category may now be stored as numbers or as true and false."""
    return {table: kinds | dict.fromkeys(categories.get(table, ()), ANY_AS_TEXT) for table, kinds in types.items()}


def respellings(known: list[str], found: Iterable[str]) -> dict[str, str]:
    """For each new value in `found` that can stand for only one known value, that value."""
    meant = _meaning if _is_flag(known) else _plain
    candidates = defaultdict(list)
    for value in known:
        candidates[meant(value)].append(value)
    new = set(found) - set(known)
    return {value: options[0] for value in sorted(new) if len(options := candidates[meant(value)]) == 1}


def find_respellings(query: Query, types: dict[str, dict[str, str]], categories: Categories) -> Respellings:
    found: Respellings = defaultdict(dict)
    for table, columns in categories.items():
        for column, known in columns.items():
            if types.get(table, {}).get(column) != "VARCHAR":
                continue
            if changes := respellings(known, _counts(query, table, column)):
                found[table][column] = changes
    return found


def respell(engine: Engine, categories: Categories) -> None:
    """Change the engine's raw tables, so that features, `where` and graph models all see the known spellings."""
    for table, columns in find_respellings(engine.rows, engine.types, categories).items():
        replaced = {}
        for column, changes in columns.items():
            cell = quote(column)
            cases = " ".join(f"WHEN {cell} = {literal(new)} THEN {literal(known)}" for new, known in changes.items())
            replaced[column] = f"CASE {cases} ELSE {cell} END"
        engine.replace_columns(table, replaced)


def _counts(query: Query, table: str, column: str) -> dict[str, int]:
    cell = f"t.{quote(column)}"
    counted = f"SELECT {cell} AS v, count(*) AS n FROM raw.{quote(table)} AS t WHERE length({cell}) <= {LONGEST}"
    rows = query(f"{counted} GROUP BY {cell} ORDER BY count(*) DESC LIMIT {MOST_DISTINCT}")
    # SQL text cannot hold a NUL.
    return {value: count for value, count in sorted(rows, key=lambda row: (-row[1], row[0])) if "\0" not in value}


def _plain(value: str) -> str:
    """Without what exports change: letter case, padding, how accents are composed, and zeros around a whole number."""
    text = " ".join(unicodedata.normalize("NFKC", value).casefold().split())
    whole = re.fullmatch(r"(-?)0*(\d+)(?:\.0+)?", text)
    return whole[1] + whole[2] if whole else text


def _meaning(value: str) -> str:
    text = _plain(value)
    if text in YES:
        return "true"
    return "false" if text in NO else text


def _is_flag(known: list[str]) -> bool:
    """Yes and no, and at most one more value for "unknown". Among more, N may be north and 1 a grade."""
    others = set(map(_meaning, known)) - {"true", "false"}
    return not others or (len(others) == 1 and len(set(map(_meaning, known))) == 3)
