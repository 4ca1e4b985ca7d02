"""Ways from the entity to other rows, each with its SQL and an estimate of its cost."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from relforge.database.schema import Relationship
from relforge.features.feature import ENTITY, LABELS
from relforge.features.library.catalog import Catalog
from relforge.features.library.drafting import name

MAX_PATHS_A_LEVEL = 120
# A join may grow to this many rows, or to a few times the largest table.
MAX_EVENTS = 2_000_000


@dataclass(frozen=True)
class Path:
    label: str
    """Its rows in plain words. It is unique among a task's paths, and features carry it as their `path`."""
    table: str
    alias: str | None
    """None while the table need not be joined, because its key is in `known`."""
    known: tuple[tuple[str, str], ...] = ()
    joined: tuple[tuple[str, str], ...] = ()
    """(alias, table) of each table in `from_sql`."""
    from_sql: str = ""
    anchor: tuple[tuple[str, str], ...] = ()
    """(column of the first table, the entity's value for it)."""
    steps: tuple[tuple[Relationship, bool], ...] = ()
    """Each relationship followed, and whether it went down to the children."""
    fanout: float = 1
    """Rows for a typical entity."""
    events: float = 0
    anchors: float = float("inf")
    """How many distinct values the anchor has."""
    many: bool = False

    @property
    def descents(self) -> int:
        return sum(down for _, down in self.steps)

    @property
    def ends_down(self) -> bool:
        return not self.steps or self.steps[-1][1]

    @property
    def is_own(self) -> bool:
        """Whether its rows belong to the entity alone."""
        return self.descents == len(self.steps) > 0

    def column(self, column: str) -> str:
        return dict(self.known).get(column) or f"{self.alias}.{name(column)}"

    def body(self, *conditions: str) -> str:
        """FROM and WHERE."""
        tests = [*(f"{column} = {value}" for column, value in self.anchor), *conditions]
        return f"{self.from_sql} WHERE {' AND '.join(tests)}" if tests else self.from_sql


def entity_path(catalog: Catalog) -> Path:
    return Path("", catalog.entity, ENTITY)


def join(catalog: Catalog, path: Path, table: str | None = None) -> Path:
    """The path with its table joined in, or with another `table` that has the same key in its place."""
    if path.alias and not table:
        return path
    table = table or path.table
    key = path.known if not path.alias else [(c, path.column(c)) for c in catalog.timeline.entity_key]
    letter = (re.findall("[a-z]", table.lower()) or ["t"])[0]
    taken = [alias for alias, _ in path.joined]
    alias = next(alias for alias in [letter, *(f"{letter}{n}" for n in range(2, 99))] if alias not in taken)
    pairs = tuple((f"{alias}.{name(column)}", value) for column, value in key)
    path = replace(path, alias=alias, known=(), joined=(*path.joined, (alias, table)))
    if path.from_sql:
        condition = " AND ".join(f"{column} = {value}" for column, value in pairs)
        return replace(path, from_sql=f"{path.from_sql} JOIN {name(table)} AS {alias} ON {condition}")
    rows = catalog.rows if table == LABELS else catalog.profiles[table].rows
    return replace(path, from_sql=f"FROM {name(table)} AS {alias}", anchor=pairs, events=rows)


def explore(catalog: Catalog, start: Path, depth: int) -> list[Path]:
    """The affordable paths of up to `depth` steps from `start`, shortest first."""
    found, level = [], [start]
    limit = max(MAX_EVENTS, 3 * max(profile.rows for profile in catalog.profiles.values()))
    for _ in range(depth):
        longer = [path for shorter in level for path in _extend(catalog, shorter) if path.events <= limit]
        level = sorted(longer, key=lambda path: (path.descents, path.events))[:MAX_PATHS_A_LEVEL]
        found += level
    return found


def sharing(catalog: Catalog, table: str, column: str | None) -> Path:
    """The rows of `table` that have the entity's value in `column`; without a column, all of them."""
    grouping = catalog.grouping(table, (column,) if column else ())
    label = f"{table} with the same {column}" if column else f"all {table}"
    known = ((column, f"{ENTITY}.{name(column)}"),) if column else ()
    return join(catalog, Path(label, table, None, known, fanout=grouping.crowd, anchors=grouping.groups, many=True))


def _extend(catalog: Catalog, path: Path) -> Iterator[Path]:
    last = path.steps[-1] if path.steps else None
    for link in catalog.timeline.relationships:
        if link.child == path.table and last != (link, True):
            yield _up(catalog, path, link)
        if link.parent == path.table and (grouping := catalog.grouping(link.child, link.columns)).groups:
            back = last == (link, False)
            is_sideways = last is not None and not last[1] and not back
            if not (back and grouping.crowd <= 1) and not (last and is_sideways and not catalog.meet(last[0], link)):
                yield _down(catalog, path, link, back)


def _up(catalog: Catalog, path: Path, link: Relationship) -> Path:
    if not set(link.columns) <= set(dict(path.known)):
        path = join(catalog, path)
    known = tuple(zip(link.key, map(path.column, link.columns), strict=True))
    parent = _role(catalog, link, down=False)
    label = f"{parent} of {path.label}" if path.label else parent
    anchors = path.anchors if path.from_sql else catalog.grouping(link.child, link.columns).groups
    steps = (*path.steps, (link, False))
    return replace(path, label=label, table=link.parent, alias=None, known=known, steps=steps, anchors=anchors)


def _down(catalog: Catalog, path: Path, link: Relationship, back: bool) -> Path:
    grouping = catalog.grouping(link.child, link.columns)
    # A parent that was reached from a child is more likely to be a big one.
    via_child = bool(path.steps) and not path.steps[-1][1]
    size = grouping.crowd if via_child else grouping.mean * grouping.groups / max(1, catalog.profiles[link.parent].rows)
    child = _role(catalog, link, down=True)
    if back and len(path.steps) == 1:
        label = f"{link.child} with the same {'+'.join(link.columns)}"
    else:
        label = f"{child} of {path.label}" if path.label else child
    longer = replace(
        path,
        label=label,
        table=link.child,
        alias=None,
        known=tuple(zip(link.columns, map(path.column, link.key), strict=True)),
        steps=(*path.steps, (link, True)),
        fanout=path.fanout * size,
        events=path.events * size,
        many=path.many or grouping.crowd > 1,
    )
    return join(catalog, longer)


def _role(catalog: Catalog, link: Relationship, down: bool) -> str:
    """The name of the table reached, with the key's where that is needed to tell two paths apart."""
    table, ends = link.child if down else link.parent, {link.child, link.parent}
    twins = sum({other.child, other.parent} == ends for other in catalog.timeline.relationships)
    return table if twins == 1 and len(ends) == 2 else f"{table} {'by' if down else 'at'} {'+'.join(link.columns)}"
