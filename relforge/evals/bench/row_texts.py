"""A task row and the records linked to it, in words, as they stood at its cutoff."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from relforge.features.library.catalog import Catalog
from relforge.features.library.paths import Path, entity_path, explore, join
from relforge.features.rewrite import parse
from relforge.features.rows import TaskRows
from relforge.tasks.examples import CUTOFF
from relforge.tools.description import sql_name
from relforge.tools.sharing import show

HOPS, PATHS, COLUMNS, RECORDS = 2, 8, 20, 5
# Identifiers are left out: they can spell the label, and no other method gets them.
KINDS = ("numerical", "categorical", "multicategorical", "text", "time")


def row_texts(catalog: Catalog, rows: pd.DataFrame, linked: bool) -> list[str]:
    """For each of `rows`: its own cells and, if `linked`, the count and the latest records along the nearest paths."""
    lines = [[f"cutoff: {show(cutoff)}"] for cutoff in rows[CUTOFF]] if catalog.timed else [[] for _ in rows.index]
    own = entity_path(catalog)
    paths = [join(catalog, path) for path in explore(catalog, own, HOPS)[:PATHS]] if linked else []
    task_rows = TaskRows(catalog.timeline, rows)
    try:
        for path in [own, *paths]:
            for position, text in _records(catalog, task_rows, path):
                lines[position].append(text)
    finally:
        task_rows.scratch.drop()
    return ["\n".join(parts) for parts in lines]


def _records(catalog: Catalog, task_rows: TaskRows, path: Path) -> Iterator[tuple[int, str]]:
    names = [column.name for column in catalog.columns(path.table, *KINDS)][: COLUMNS if path.steps else None]
    cells = ", ".join(f"v{i} := {path.column(name)}" for i, name in enumerate(names)) or "v := 0"
    clock = catalog.timeline.clock(path.table)
    record = f"struct_pack(moment := {path.column(clock) if clock else 0}, {cells})"
    measures = f"count(*), max({record}, {RECORDS})" if path.steps else f"1, [{record}]"
    title = " ".join((path.label or path.table).split())
    sql = task_rows.per_row(parse(f"SELECT {measures} {path.body()}"))
    for position, count, latest in catalog.timeline.engine.rows(sql):
        shown = list(filter(None, (_cells(names, record) for record in latest or ())))
        if path.many:
            yield position, "\n  - ".join([f"{title}: {count} rows", *shown])
        elif count:
            yield position, f"{title}: {shown[0] if shown else 'present'}"


def _cells(names: list[str], record: dict[str, Any]) -> str:
    values = ((name, record[f"v{i}"]) for i, name in enumerate(names))
    return ", ".join(f"{sql_name(name)}={show(value)}" for name, value in values if value is not None)
