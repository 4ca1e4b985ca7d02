"""Neighbourhoods of task rows, as each row may see them.

A node of a sample is a database row seen from one viewpoint: a cutoff and, where cutoffs are the entities' own times,
an entity. Its neighbours depend on nothing else, so task rows can share nodes without affecting each other.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from relforge.errors import InputError
from relforge.features.rows import SNAPSHOT
from relforge.ml.rdl.encoding import Kind
from relforge.ml.rdl.graph import LATEST, Graph, Nodes
from relforge.ml.rdl.plan import Edge, Plan
from relforge.ml.rdl.settings import GraphSettings
from relforge.tasks.examples import CUTOFF

DAY = 86400e6
MAX_CELLS = 1_000_000
"""A batch whose edges bring in more cells than this is split, which bounds memory whatever the depth."""


@dataclass(frozen=True)
class Seeds:
    """Task rows as entity nodes, with the cutoff that ages count from and the moment at which the database is seen."""

    node: np.ndarray
    cutoff: np.ndarray
    as_of: np.ndarray

    @classmethod
    def of(cls, graph: Graph, rows: pd.DataFrame) -> "Seeds":
        rule, node = graph.visibility, graph.locate(rows)
        cutoff = as_of = np.zeros(len(rows), np.int64)
        if rule.timed:
            if CUTOFF not in rows or rows[CUTOFF].isna().any():
                raise InputError(f"This task has time: give every row a {CUTOFF!r}.")
            cutoff = as_of = rows[CUTOFF].to_numpy("datetime64[us]").astype(np.int64)
            if rule.freeze:
                as_of = np.minimum(cutoff, np.datetime64(rule.freeze, "us").astype(np.int64))
            if SNAPSHOT in rows:
                as_of = np.minimum(as_of, rows[SNAPSHOT].to_numpy("datetime64[us]").astype(np.int64))
        entities = graph.nodes[rule.entity]
        seen = (entities.visible[node] <= as_of) | (graph.sees_itself & (entities.time[node] <= as_of))
        return cls(np.where(seen, node, entities.blank), cutoff, as_of)

    def __len__(self) -> int:
        return len(self.node)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Seeds":
        return Seeds(self.node[chosen], self.cutoff[chosen], self.as_of[chosen])


@dataclass(frozen=True)
class SampledNodes:
    """One table's nodes, nearest first: the first `within[h]` are at most h hops from a seed."""

    within: list[int]
    age: np.ndarray
    """In days, or NaN."""
    row: np.ndarray
    """Each node's place in `cells`, which holds every distinct row once, with NULL for what is not yet known."""
    cells: dict[Kind, np.ndarray]
    distinct: int


@dataclass(frozen=True)
class SampledEdges:
    """Pairs of nodes in order of `target`. `degree` counts each target's visible neighbours, sampled or not."""

    source: np.ndarray
    target: np.ndarray
    degree: np.ndarray


@dataclass(frozen=True)
class Sample:
    seeds: np.ndarray
    nodes: dict[str, SampledNodes]
    edges: dict[Edge, SampledEdges]


class Sampler:
    """Samples `settings.hops` deep. Rows of the table `without` are left out; for the entity's, only their cells."""

    def __init__(self, graph: Graph, plan: Plan, settings: GraphSettings, without: str | None = None) -> None:
        self.graph, self.plan, self.settings, self.without = graph, plan, settings, without
        self._columns = {name: len(table.flat) + 1 for name, table in plan.tables.items()}

    def samples(self, seeds: Seeds, random: np.random.Generator | None = None) -> Iterator[Sample]:
        """The seeds' neighbourhoods, in order and in as few parts as fit in memory.

        Tables with time give their latest rows. Others give a random choice, or a fixed one without `random`.
        """
        if sample := self._sample(seeds, random):
            yield sample
        else:
            yield from self.samples(seeds[: len(seeds) // 2], random)
            yield from self.samples(seeds[len(seeds) // 2 :], random)

    def _sample(self, seeds: Seeds, random: np.random.Generator | None) -> Sample | None:
        # A node is the number `row * len(seeds) + viewpoint`, where a viewpoint is the first seed that has it.
        size, empty = len(seeds), np.empty(0, np.int64)
        _, first, group = np.unique(seeds.cutoff, return_index=True, return_inverse=True)
        viewpoints = np.arange(size) if self.graph.visibility.own_time else first[group]
        found = dict.fromkeys(self.plan.tables, empty)
        places, found[self.plan.entity] = pd.factorize(seeds.node * size + viewpoints)
        within = {table: [len(nodes)] for table, nodes in found.items()}
        parts: dict[Edge, list[tuple[np.ndarray, ...]]] = {edge: [(empty, empty, empty)] for edge in self.plan.edges}
        cells = 0
        for hop in range(self.settings.hops):
            reached: dict[str, list[tuple[Edge, np.ndarray, np.ndarray, np.ndarray]]] = {}
            for edge in self.plan.edges:
                start = within[edge.target][hop - 1] if hop else 0
                if start < len(found[edge.target]):
                    rows, views = np.divmod(found[edge.target][start:], size)
                    sources, targets, degree = self._neighbours(edge, rows, views, seeds, random)
                    cells += len(sources) * self._columns[edge.source]
                    if cells > MAX_CELLS and size > 1:
                        return None
                    arrival = (edge, sources * size + views[targets], targets + start, degree)
                    reached.setdefault(edge.source, []).append(arrival)
            for table, arrivals in reached.items():
                pieces = [found[table], *(arrival[1] for arrival in arrivals)]
                numbers, found[table] = pd.factorize(np.concatenate(pieces))
                end = len(pieces[0])
                for edge, _, targets, degree in arrivals:
                    parts[edge].append((numbers[end : (end := end + len(targets))], targets, degree))
            for table, nodes in found.items():
                within[table].append(len(nodes))
        return Sample(
            places,
            {table: self._nodes(table, nodes, within[table], seeds) for table, nodes in found.items()},
            {edge: SampledEdges(*map(np.concatenate, zip(*hops, strict=True))) for edge, hops in parts.items()},
        )

    def _neighbours(
        self, edge: Edge, rows: np.ndarray, views: np.ndarray, seeds: Seeds, random: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Source rows, the place in `rows` that each belongs to, and the degree of each of `rows`."""
        adjacency, as_of = self.graph.adjacency[edge.link], seeds.as_of[views]
        if edge.source == self.without != self.plan.entity:
            return rows[:0], rows[:0], np.zeros_like(rows)
        if edge.to_parent:
            parents = adjacency.parent[rows]
            seen = (adjacency.known[rows] <= as_of) & self._sees(edge.source, parents, seeds.node[views], as_of)
            return parents[seen], seen.nonzero()[0], seen.astype(np.int64)
        if edge.link in self.graph.own_items:
            # Items become visible with their parent, so the entity looks that far ahead for its own.
            parents = self.graph.nodes[edge.target]
            is_own = (rows == seeds.node[views]) & (parents.time[rows] == as_of)
            as_of = np.where(is_own, parents.visible[rows], as_of)
        starts, degree = adjacency.span(rows, as_of)
        timed = self.plan.tables[edge.source].timed
        taken = np.minimum(degree, self.settings.recent if timed else self.settings.neighbours)
        targets = np.arange(len(rows)).repeat(taken)
        offsets = np.arange(len(targets)) + (degree - taken.cumsum())[targets]
        if random and not timed:
            offsets = (offsets + random.integers(2**31, size=len(rows))[targets]) % degree[targets]
        return adjacency.children[starts[targets] + offsets], targets, degree

    def _sees(self, table: str, rows: np.ndarray, entities: np.ndarray, as_of: np.ndarray) -> np.ndarray:
        """`Timeline.row_test`, on arrays."""
        nodes = self.graph.nodes[table]
        seen = nodes.visible[rows] <= as_of
        own = [entities] if table == self.plan.entity and self.graph.sees_itself else []
        for link in self.graph.own_links:
            if link.parent == table:
                adjacency = self.graph.adjacency[link]
                own.append(np.where(adjacency.known[entities] <= as_of, adjacency.parent[entities], nodes.blank))
        is_due = nodes.time[rows] == as_of if table in self.graph.delayed else nodes.time[rows] <= as_of
        for named in own:
            seen |= (rows == named) & is_due
        return seen

    def _nodes(self, table: str, found: np.ndarray, within: list[int], seeds: Seeds) -> SampledNodes:
        nodes = self.graph.nodes[table]
        rows, views = np.divmod(found, len(seeds))
        if table == self.without:
            rows[:] = nodes.blank
        time = nodes.time[rows]
        age = np.where(time == LATEST, np.nan, (seeds.cutoff[views] - time) / DAY).astype(np.float32)
        return SampledNodes(within, age, *_distinct_cells(nodes, rows, seeds.as_of[views]))


def _distinct_cells(
    nodes: Nodes, rows: np.ndarray, as_of: np.ndarray
) -> tuple[np.ndarray, dict[Kind, np.ndarray], int]:
    # A row's late cells appear in a fixed order, so how many are known says which.
    versions = rows * (len(nodes.known) + 1) + sum(known[rows] <= as_of for known in nodes.known.values())
    places, distinct = pd.factorize(versions)
    example = np.empty(len(distinct), np.int64)
    example[places] = np.arange(len(places))
    rows, as_of = rows[example], as_of[example]
    cells = {kind: values.take(rows, axis=0) for kind, values in nodes.cells.items()}
    for (kind, column), known in nodes.known.items():
        cells[kind][known[rows] > as_of, column] = 0
    return places, cells, len(distinct)
