"""Tables whose times lie on a grid of days, weeks or months. Such a row tells of its whole period."""

import pandas as pd

from relforge.database.bare_dates import LEAST_ROWS, is_bare
from relforge.database.schema import Grain
from relforge.database.sql import quote
from relforge.database.visibility import MONTHS, Timeline, length

MOST = 0.8
MOST_ON_ONE_WEEKDAY = 0.97
"""Matches and markets mostly fall on one weekday too, but not always."""
EASTERN_MIDNIGHT = pd.Timedelta(hours=14)
"""No zone's day begins earlier than this before UTC's."""
LEAST_CLASHES = 30


def add_period(timeline: Timeline, name: str) -> list[str]:
    """Set the table's `period`, and its `kind` if its rows are totals. Returns the evidence."""
    table = timeline.schema.tables[name]
    if not (grain := _grain(timeline, name)):
        return []
    is_referred_to = any(link.parent == name for link in timeline.schema.relationships)
    if _are_totals(timeline, name, grain, is_referred_to):
        table.kind, table.period = "totals", grain
        return [f"{name} holds totals by {grain}: each key has one row for each, which is known at its end"]
    # A bare date is always seen from its day's end, and a row that others refer to exists when they do.
    if grain not in ("hour", "day") and not is_referred_to:
        table.period = grain
        return [f"{name}.{table.time} names only a {grain}, so its rows are known at the end of that"]
    return []


def _grain(timeline: Timeline, name: str) -> Grain | None:
    engine, rows, clock = timeline.engine, timeline.rows(name), str(timeline.schema.tables[name].time)
    time = f"t.{quote(clock)}"
    if not is_bare(engine, rows, clock):
        hourly = engine.value(f"SELECT avg((epoch({time}) = floor(epoch({time}) / 3600) * 3600)::INT) FROM {rows} AS t")
        return "hour" if (hourly or 0) > 0.99 else None
    found = engine.frame(f"SELECT {time} AS time, count(*) AS n FROM {rows} AS t WHERE {time} IS NOT NULL GROUP BY 1")
    if found["n"].sum() < LEAST_ROWS:
        return "day"
    days, weights = (found["time"] + EASTERN_MIDNIGHT).dt.normalize(), found["n"] / found["n"].sum()
    starts = days.dt.day == 1
    if weights[starts].sum() > MOST and days[starts].nunique() > 1:
        grains: list[Grain] = ["year", "quarter", "month"]
        return next(grain for grain in grains if weights.groupby(days.dt.month % MONTHS[grain]).sum().max() > MOST)
    if days.nunique() > 3 and weights.groupby(days.dt.day_of_week).sum().max() > MOST_ON_ONE_WEEKDAY:
        return "week"
    return "day"


def _are_totals(timeline: Timeline, name: str, grain: Grain, is_referred_to: bool) -> bool:
    """Whether a key never has two rows in a period, although it has so many that events would clash."""
    table = timeline.schema.tables[name]
    time = str(table.time)
    dating = {time, *table.stored(time)}
    if dating & set(table.primary_key):
        key = [column for column in table.primary_key if column not in dating]
    else:
        key = [column for link in table.foreign_keys for column in link.columns if column not in dating]
    seconds = length(grain).total_seconds()
    moment = f"epoch(t.{quote(time)})"
    groups = (
        f"SELECT count({moment}) AS n, count(DISTINCT {moment}) AS periods, "
        f"(max({moment}) - min({moment})) / {seconds} + 1 AS span FROM {timeline.rows(name)} AS t"
    )
    if key:
        groups += f" GROUP BY {', '.join(f't.{quote(column)}' for column in key)}"
    clashes, by_chance, filled = timeline.engine.rows(
        f"SELECT sum(n - periods), sum(n * (n - 1) / 2 / span), sum(n) / sum(span) FROM ({groups}) WHERE n > 1"
    )[0]
    if by_chance is None or clashes > 0.02 * by_chance or (is_referred_to and grain in ("hour", "day")):
        return False
    return bool(by_chance >= LEAST_CLASHES and (filled > 0.8 or not is_referred_to))
