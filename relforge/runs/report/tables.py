"""The database as the run used it: a line on each table, and a diagram of the paths that its features take."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from relforge.charts.diagram import Arrow, Box, draw
from relforge.database.account import account
from relforge.database.schema import Relationship
from relforge.runs.report.queries import Reading

if TYPE_CHECKING:
    from relforge.runs.run import Run

MOST_BOXES = 24


@dataclass(frozen=True)
class TableUse:
    name: str
    rows: int
    time: str
    features: int
    share: float
    """The importance of the features that read it. One feature may read several tables."""


def describe_tables(run: "Run", readings: list[Reading]) -> list[TableUse]:
    """The entity's table, and then the most used."""
    importance, found = {column.name: column.importance for column in run.kept.columns}, []
    for name, rows in run.summary.table_rows.items():
        shares = [importance[c] for r in readings if name in r.tables for c in r.columns if c in importance]
        found.append(TableUse(name, rows, account(run.manifest.database, name), len(shares), sum(shares)))
    return sorted(found, key=lambda table: (table.name != run.manifest.visibility.entity, -table.share, table.name))


def diagram(run: "Run", tables: list[TableUse], readings: list[Reading]) -> str:
    boxes = [
        Box(table.name, f"{table.rows:,} rows", table.share if table.features else None)
        for table in tables[:MOST_BOXES]
    ]
    used, names = {link for reading in readings for link in reading.links}, {box.name for box in boxes}
    pairs: dict[tuple[str, str], list[Relationship]] = {}
    for link in run.manifest.database.relationships:
        if {link.child, link.parent} <= names:
            pairs.setdefault((link.child, link.parent), []).append(link)
    arrows = [
        Arrow(*pair, ", ".join("+".join(link.columns) for link in links), not used.isdisjoint(links))
        for pair, links in pairs.items()
    ]
    return draw("Tables and foreign keys", boxes, arrows)
