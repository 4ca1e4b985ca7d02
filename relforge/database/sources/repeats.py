"""Rows that were loaded more than once."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from relforge.database.sources.spelling import Run, in_order
from relforge.database.sql import quote

MAX_STAMPS = 4
_STAMP_TYPES = ("TIMESTAMP", "BIGINT", "VARCHAR")
_LOAD_NAME = re.compile(r"(^|_)(load|batch|etl|ingest|sync|import|extract)(ed|ion)?(_|$)", re.IGNORECASE)


@dataclass(frozen=True)
class Repeats:
    """The rows of `table` that share a value of `key`.

    `keys` values repeat, in `extra` surplus rows. Copies differ in the `stamps`, which tell when they were loaded.
    `conflicts` has every other column in which some differ, with the number of keys for which they do.
    """

    table: str
    key: Sequence[str]
    keys: int
    extra: int
    most_copies: int
    stamps: list[str]
    conflicts: dict[str, int]

    @property
    def once(self) -> str:
        """A query of the table with the first load of each row."""
        order = ", ".join([*map(quote, self.stamps), "_rf_row"])
        first = f"row_number() OVER (PARTITION BY {', '.join(map(quote, self.key))} ORDER BY {order}) = 1"
        return f"SELECT * EXCLUDE (_rf_row) FROM {in_order(self.table)} QUALIFY {first} ORDER BY _rf_row"


def find_repeats(
    run: Run, table: str, types: Mapping[str, str], key: Sequence[str], stamps: Collection[str] = ()
) -> Repeats | None:
    """None if no key repeats, or a row lacks one. Only the columns of `types` count. `stamps` are known already."""
    listed, others = ", ".join(map(quote, key)), [name for name in types if name not in key]
    missing = " OR ".join(f"{quote(name)} IS NULL" for name in key)
    if run(f"SELECT 1 FROM {table} WHERE {missing} LIMIT 1"):
        return None
    repeated = f"(SELECT {listed} FROM {table} GROUP BY ALL HAVING count(*) > 1)"
    differs = [f"min(hash({quote(name)})) <> max(hash({quote(name)})) AS _rf_{i}" for i, name in enumerate(others)]
    groups = (
        f"SELECT {', '.join(['count(*) AS _rf_n', *differs])} "
        f"FROM {table} SEMI JOIN {repeated} USING ({listed}) GROUP BY {listed}"
    )
    totals = ["count(*)", "sum(_rf_n - 1)", "max(_rf_n)", *(f"count_if(_rf_{i})" for i in range(len(others)))]
    keys, extra, most_copies, *counts = run(f"SELECT {', '.join(totals)} FROM ({groups})")[0]
    if not keys:
        return None
    differing = {name: count for name, count in zip(others, counts, strict=True) if count}
    times = [name for name in others if types[name] == "TIMESTAMP" and name not in differing]
    # A stamp differs between any two loads, and so between nearly all copies.
    usual = [name for name, count in differing.items() if count >= 0.9 * keys or _LOAD_NAME.search(name)]
    found = [name for name in differing if name in stamps]
    if len(usual) <= MAX_STAMPS:
        # One repeated key may be a corrected date, and many rows to a key are a log of events.
        follows = times if keys >= 5 and most_copies <= 3 else []
        for name in usual:
            if name in stamps or run(f"SELECT 1 FROM {table} WHERE {quote(name)} IS NULL LIMIT 1"):
                continue
            is_time = types[name] == "TIMESTAMP" and _is_load_time(run, table, name, follows)
            if is_time or (types[name] in _STAMP_TYPES and _is_batch(run, table, key, name, times)):
                found.append(name)
    found.sort(key=lambda name: types[name] != "TIMESTAMP")
    conflicts = {name: count for name, count in differing.items() if name not in found}
    return Repeats(table, key, keys, extra, most_copies, found, conflicts)


def _is_load_time(run: Run, table: str, name: str, times: list[str]) -> bool:
    """Whether a date is named as a load's, or always follows one of the `times` on which copies agree."""
    follows = (f"SELECT bool_and({quote(name)} >= date_trunc('day', {quote(time)})) FROM {table}" for time in times)
    return bool(_LOAD_NAME.search(name)) or any(run(query)[0][0] for query in follows)


def _is_batch(run: Run, table: str, key: Sequence[str], name: str, times: list[str]) -> bool:
    """Whether a column has one value for each load. `times` are the dates on which copies agree."""
    column, listed = quote(name), ", ".join(map(quote, key))
    # A status has no number in it, and a flag has a zero.
    numbered = rf"bool_and(regexp_matches({column}::VARCHAR, '\d')) AND NOT bool_or({column}::VARCHAR = '0')"
    values, rows, is_numbered = run(f"SELECT count(DISTINCT {column}), count(*), {numbered} FROM {table}")[0]
    if values > max(2, rows / 5):
        return False
    if _LOAD_NAME.search(name):
        return True
    # A load brings a stretch of keys or of time, where a quantity changes from one row to the next.
    for order in (listed, *map(quote, times)) if is_numbered else ():
        firsts = f"SELECT min({column}) AS v, min(({order})) AS place FROM {table} GROUP BY {listed}"
        changes = f"SELECT v <> lag(v) OVER (ORDER BY place, v) AS changed FROM ({firsts})"
        if (run(f"SELECT count_if(changed) FROM ({changes})")[0][0] or 0) < 2 * values - 2:
            return True
    return False
