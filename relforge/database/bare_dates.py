"""Find the dates that name a day and not a moment."""

from relforge.database.derived import derived_rows
from relforge.database.engine import Engine
from relforge.database.sql import quote

MOST = 0.6
LEAST_ROWS = 20
"""In fewer, a shared time of day other than midnight may be chance."""
MINUTES_A_DAY = 1440


def find_bare_dates(engine: Engine) -> dict[str, list[str]]:
    """By table, the columns that decide what is visible and are mostly midnight, in any one zone."""
    found = {}
    for name, table in engine.database.schema.tables.items():
        rows = derived_rows(name, table, engine.types[name])
        if bare := [clock for clock in table.clocks if is_bare(engine, rows, clock)]:
            found[name] = bare
    return found


def is_bare(engine: Engine, rows: str, column: str) -> bool:
    seconds = f"epoch(t.{quote(column)})"
    # Zones differ from UTC by whole quarters of an hour.
    minute = f"CASE WHEN {seconds} = floor({seconds} / 900) * 900 THEN {seconds} / 60 - floor({seconds} / 86400) * 1440"
    dated = f"SELECT {minute} END AS m FROM {rows} AS t WHERE t.{quote(column)} IS NOT NULL"
    counts = dict(engine.rows(f"SELECT m, count(*) FROM ({dated}) GROUP BY m"))
    total = sum(counts.values())
    if counts.get(0, 0) > MOST * total:
        return True
    # Summer time moves a zone's midnight by an hour.
    in_zone = [rows + counts.get((m + 60) % MINUTES_A_DAY, 0) for m, rows in counts.items() if m is not None]
    return total >= LEAST_ROWS and max(in_zone, default=0) > 0.9 * total
