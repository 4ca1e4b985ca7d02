"""The foreign keys that lead from an entity to the rows that an aggregate reads."""

from collections.abc import Iterator
from dataclasses import dataclass

from relforge.database.schema import Relationship, Schema
from relforge.errors import InputError
from relforge.tasks.expressions import Aggregate, columns
from relforge.tasks.names import find, table_name, written

MAX_HOPS = 4


@dataclass(frozen=True)
class Step:
    link: Relationship
    down: bool
    """From a parent to its children, which is the only direction that multiplies rows."""

    @property
    def table(self) -> str:
        return self.link.child if self.down else self.link.parent

    @property
    def keys(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The joined columns: those of the table reached, and those of the table left."""
        return (self.link.columns, self.link.key) if self.down else (self.link.key, self.link.columns)

    @property
    def names(self) -> list[str]:
        """What VIA may call this step."""
        return [self.table, *self.link.columns, *(f"{self.link.child}.{column}" for column in self.link.columns)]


Path = tuple[Step, ...]


@dataclass(frozen=True)
class Route:
    """The joins of one aggregate. Position 0 is the entity, and join `i` adds position `i + 1`."""

    entity: str
    joins: tuple[tuple[int, Step], ...]
    """Each step, with the position that it starts from."""
    subject: int
    """The table that the aggregate names."""
    events: int
    """The table whose rows are counted, and whose time places them in a window."""

    @property
    def tables(self) -> list[str]:
        return [self.entity, *(step.table for _, step in self.joins)]

    @property
    def descends(self) -> bool:
        """Whether the counted rows are the entity's own children, or theirs."""
        return all(step.down for _, step in self.joins[: self.events])

    def position(self, table: str) -> int:
        """A table that occurs twice means the occurrence furthest from the entity."""
        return max(position for position, name in enumerate(self.tables) if name == table)


def find_route(schema: Schema, entity: str, aggregate: Aggregate) -> Route:
    """The shortest route, preferring one that only descends. A tie is an InputError that shows how to choose."""
    links = schema.relationships
    measured = [table_name(name, schema) for name in aggregate.tables]
    # In `products.price * lines.quantity` the rows are lines: they reach the other table without multiplying.
    others = [table for table in measured if table != entity] or measured
    subject = next((t for t in others if all(o == t or _lookups(links, t, o) for o in others)), others[0])
    paths = [path for path in _walk(links, entity, ()) if path[-1].table == subject and any(s.down for s in path)]
    if not paths:
        raise InputError(
            f"No chain of up to {MAX_HOPS} foreign keys leads from {entity} to rows of {subject}. "
            "See the keys with `relforge inspect`, and add the missing one to schema.yaml."
        )
    path = _choose(paths, aggregate.via, entity)
    joins = list(enumerate(path))
    events = max(position for position, step in enumerate(path, 1) if step.down)
    filtered = [table_name(column.table, schema) for column in columns(aggregate.filter) if column.table]
    for table in (*measured, *filtered):
        tables = [entity, *(step.table for _, step in joins)]
        if table not in tables:
            origin, lookup = _nearest_lookup(links, tables, table, aggregate.via)
            for step in lookup:
                joins.append((origin, step))
                origin = len(joins)
    route = Route(entity, tuple(joins), len(path), events)
    if unused := [name for name in aggregate.via if not any(find(name, step.names) for _, step in joins)]:
        options = " or ".join(dict.fromkeys(_via(path, paths) for path in sorted(paths, key=len)[:6]))
        raise InputError(f"VIA {unused[0]} is on no path from {entity} to {subject}. Write {options}.")
    return route


def _walk(links: list[Relationship], table: str, path: Path) -> Iterator[Path]:
    """Paths that climb, descend and climb again. Descending a second time would count a row more than once."""
    if len(path) == MAX_HOPS:
        return
    may_descend = not path or path[-1].down or not any(step.down for step in path)
    steps = [Step(link, True) for link in links if link.parent == table and may_descend]
    steps += [Step(link, False) for link in links if link.child == table]
    for step in steps:
        if all(step.table != earlier.table for earlier in path) and (step.down or Step(step.link, True) not in path):
            yield (*path, step)
            yield from _walk(links, step.table, (*path, step))


def _lookups(links: list[Relationship], start: str, goal: str, hops: int = MAX_HOPS) -> list[Path]:
    """The paths from a table to one of its ancestors."""
    found: list[Path] = []
    for step in (Step(link, False) for link in links if link.child == start != link.parent and hops):
        onward = [()] if step.table == goal else _lookups(links, step.table, goal, hops - 1)
        found += [(step, *rest) for rest in onward]
    return found


def _nearest_lookup(links: list[Relationship], tables: list[str], goal: str, via: tuple[str, ...]) -> tuple[int, Path]:
    options = {path: origin for origin, table in enumerate(tables) for path in _lookups(links, table, goal)}
    if not options:
        raise InputError(
            f"An aggregate over {tables[-1]} uses {goal}, which its rows do not refer to. "
            f"Give {goal} an aggregate of its own, or use `sql:`."
        )
    path = _choose(list(options), via, tables[-1])
    return options[path], path


def _choose(paths: list[Path], via: tuple[str, ...], start: str) -> Path:
    def rank(path: Path) -> tuple[int, bool, int]:
        named = sum(any(find(name, step.names) for step in path) for name in via)
        return -named, not all(step.down for step in path), len(path)

    least = min(map(rank, paths))
    best = [path for path in paths if rank(path) == least]
    if len(best) > 1:
        options = " or ".join(_via(path, best) for path in best[:8])
        raise InputError(
            f"There are {len(best)} ways from {start} to {best[0][-1].table}. "
            f"Choose one inside the aggregate, before its window: {options}."
        )
    return best[0]


def _via(path: Path, rivals: list[Path]) -> str:
    """The VIA clauses that tell a path from its rivals."""
    own = [step for step in path if sum(step in rival for rival in rivals) == 1]
    keys = ((step.link.child, step.link.columns[0]) for step in own[:1] or path)
    return " ".join("VIA " + ".".join(map(written, key)) for key in keys)
