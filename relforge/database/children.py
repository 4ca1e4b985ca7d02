"""How the rows of a table are spread over the rows that they refer to, in number and in time."""

from dataclasses import dataclass

import pandas as pd

from relforge.database.schema import Relationship
from relforge.database.sql import equal, quote
from relforge.database.visibility import Timeline

PARENTS = 5000
LEAST_PARENTS = 100
DAY = 86400
NO_TIME = "nullif(0.0, 0.0)"
"""A bare NULL would have no type on Spark."""


@dataclass(frozen=True)
class Children:
    """For a sample of parents: `born`, and their children's `rows`, `first`, `last` and `early`. Times are seconds."""

    parents: pd.DataFrame

    @property
    def filled(self) -> pd.DataFrame:
        return self.parents[self.parents["rows"] > 0]

    @property
    def coverage(self) -> float:
        """The share of parents that have any, since the first of them was kept."""
        since = self.parents[~(self.parents["born"] < self.filled["born"].min())]
        return len(self.filled) / max(1, len(since) if len(since) >= LEAST_PARENTS else len(self.parents))

    @property
    def come_later(self) -> bool:
        """Whether the newest parents are still without them."""
        newest = self.parents.nlargest(max(5, len(self.parents) // 200), "born").dropna(subset="born")
        return bool((newest["rows"] > 0).mean() < 0.6 * self.coverage)

    @property
    def are_many(self) -> bool:
        return bool((self.parents["rows"] > 1).any())

    @property
    def early(self) -> float:
        """The share that are dated before their parent."""
        return float(self.parents["early"].sum() / max(1, self.parents["rows"].sum()))

    @property
    def keep_coming(self) -> bool:
        """Whether they come to a parent for much of their table's history, as orders come to a customer."""
        filled = self.filled.dropna()
        if len(filled) < 5:
            return False
        history = filled["last"].max() - filled["first"].min()
        repeated = (filled["last"] - filled["first"] > DAY).mean()
        return bool(repeated >= 0.1 and (filled["last"] - filled["born"]).median() > 0.2 * history)

    @property
    def pile_up(self) -> bool:
        """Whether old parents have far more of them than new ones."""
        counts = self.filled.dropna(subset="born").sort_values("born")["rows"]
        newest, older = counts.tail(len(counts) // 10), counts.head(len(counts) // 2)
        return bool(len(counts) >= LEAST_PARENTS and newest.mean() < 0.5 * older.mean())


def children(timeline: Timeline, link: Relationship) -> Children:
    engine, tables = timeline.engine, timeline.schema.tables
    born, time = (
        f"epoch({alias}.{quote(clock)})" if (clock := tables[table].time) else NO_TIME
        for alias, table in (("p", link.parent), ("c", link.child))
    )
    key = ", ".join(f"p.{quote(column)}" for column in link.key)
    step = max(1, engine.value(f"SELECT count(*) FROM raw.{quote(link.parent)}") // PARENTS)
    # A bare date could be any moment of its day, and clocks differ a little.
    latest = f"{time} + CASE WHEN {time} = floor({time} / {DAY}) * {DAY} THEN {DAY} ELSE 60 END"
    is_early = f"{latest} < {born}" if tables[link.parent].time and tables[link.child].time else "false"
    found = engine.frame(
        f"SELECT min({born}) AS born, count(c.{quote(link.columns[0])}) AS rows, min({time}) AS first, "
        f"max({time}) AS last, count(CASE WHEN {is_early} THEN 1 END) AS early "
        f"FROM (FROM {timeline.rows(link.parent)} AS p WHERE hash({key}) % {step} = 0) AS p "
        f"LEFT JOIN {timeline.rows(link.child)} AS c ON {equal('c', link.columns, 'p', link.key)} GROUP BY {key}"
    )
    return Children(found.astype(float))
