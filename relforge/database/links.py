"""How well each foreign key holds in the data."""

from pydantic import BaseModel

from relforge.database.schema import Relationship
from relforge.database.sql import equal, quote
from relforge.database.visibility import Timeline


class LinkFacts(BaseModel):
    """Every child row is counted once: as a link, as an orphan (its parent is missing) or as empty (a NULL key)."""

    name: str
    child: str
    columns: list[str]
    parent: str
    links: int
    orphans: int
    empty: int
    most_children: int
    before_parent: float | None
    """The share of dated links whose child is dated before its parent."""


def link_facts(timeline: Timeline, link: Relationship) -> LinkFacts:
    engine, tables = timeline.engine, timeline.schema.tables
    key = ", ".join(f"c.{quote(column)}" for column in link.columns)
    empty = " OR ".join(f"c.{quote(column)} IS NULL" for column in link.columns)
    found = f"p.{quote(link.key[0])} IS NOT NULL"
    unknown = "nullif(TRUE, TRUE)"  # a NULL of a type that Spark's translator can tell
    early, own, theirs = unknown, tables[link.child].time, tables[link.parent].time
    if own and theirs:
        # A bare date could be any moment of its day.
        parent_time = f"p.{quote(theirs)}"
        if timeline.is_bare(link.child, own):
            parent_time = f"date_trunc('day', {parent_time})"
        early = f"c.{quote(own)} < {parent_time}"
    groups = (
        f"SELECT count(*) AS n, bool_or({found}) AS found, bool_or({empty}) AS empty, "
        f"count({early}) AS dated, sum(({early})::INT) AS early FROM {timeline.rows(link.child)} AS c "
        f"LEFT JOIN {timeline.rows(link.parent)} AS p ON {equal('c', link.columns, 'p', link.key)} GROUP BY {key}"
    )
    links, orphans, nulls, most, before = engine.rows(
        "SELECT sum(n) FILTER (found), sum(n) FILTER (NOT found AND NOT empty), sum(n) FILTER (empty), "
        f"max(n) FILTER (found), sum(early) / nullif(sum(dated), 0) FROM ({groups})"
    )[0]
    return LinkFacts(
        name=str(link),
        child=link.child,
        columns=list(link.columns),
        parent=link.parent,
        links=links or 0,
        orphans=orphans or 0,
        empty=nulls or 0,
        most_children=most or 0,
        before_parent=before,
    )
