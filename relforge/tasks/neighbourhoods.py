"""ReDeLEx's graph characteristics: the depth and density of the subgraphs sampled around training rows."""

import numpy as np
from pydantic import BaseModel

from relforge.database.sql import equal, quote
from relforge.database.visibility import ALWAYS, VISIBLE, Timeline
from relforge.tasks.examples import CUTOFF, Examples

SEEDS = 50
FAN_OUT = [max(16 >> hop, 1) for hop in range(20)]


class GraphCharacteristics(BaseModel):
    eccentricity: float
    density: float


def describe_graph(timeline: Timeline, examples: Examples) -> GraphCharacteristics:
    """Means over 50 training rows, each with the neighbours that its cutoff sees, sampled for each relationship."""
    rng = np.random.default_rng(0)
    train = examples.rows[examples.split == "train"]
    timeline.engine.store("_rf_seeds", train.iloc[rng.choice(len(train), min(SEEDS, len(train)), replace=False)])
    graph = _Graph(timeline)
    key, entity = timeline.entity_key, graph.nodes[timeline.visibility.entity]
    cutoff = f"epoch_us(s.{CUTOFF})" if timeline.visibility.timed else "0"
    seeds = timeline.engine.rows(
        f"SELECT e._rf_node, {cutoff} FROM _rf_seeds AS s JOIN {entity} AS e ON {equal('s', key, 'e', key)} "
        "ORDER BY ALL"
    )
    depth, density = np.mean([graph.explore(node, moment, rng) for node, moment in seeds] or [(0, 0)], axis=0)
    return GraphCharacteristics(eccentricity=depth, density=density)


class _Graph:
    """Edges in groups of one source row and relationship, each group in the order in which its targets appear."""

    def __init__(self, timeline: Timeline) -> None:
        self.nodes: dict[str, str] = {}
        self.size = 0
        for table in timeline.tables:
            self._number(timeline, table)
        engine = timeline.engine
        engine.execute("CREATE OR REPLACE TABLE _rf_edges (source BIGINT, kind INT, target BIGINT, visible BIGINT)")
        for i, link in enumerate(timeline.relationships):
            on = equal("c", link.columns, "p", link.key)
            for kind, (source, target) in enumerate((("c", "p"), ("p", "c")), start=2 * i):
                engine.execute(
                    f"INSERT INTO _rf_edges SELECT {source}._rf_node, {kind}, {target}._rf_node, {target}._rf_from "
                    f"FROM {self.nodes[link.child]} AS c JOIN {self.nodes[link.parent]} AS p ON {on}"
                )
        edges = engine.arrow("FROM _rf_edges ORDER BY source, kind, visible, target")
        sources, kinds, self.targets, visible = (column.to_numpy() for column in edges.columns)
        opens = (np.diff(sources, prepend=-1) != 0) | (np.diff(kinds, prepend=-1) != 0)
        self.starts = np.flatnonzero(opens)
        self.first_group = np.searchsorted(sources[self.starts], np.arange(self.size + 1))
        self.moments, order = np.unique(visible, return_inverse=True)
        self.sorted_edges = (np.cumsum(opens) - 1) * len(self.moments) + order

    def explore(self, seed: int, cutoff: int, rng: np.random.Generator) -> tuple[int, float]:
        """The number of hops to the farthest sampled row, and the share of possible edges that were sampled."""
        known = np.searchsorted(self.moments, cutoff, side="right")
        reached = np.zeros(self.size, bool)
        frontier, depth, edges = np.array([seed]), 0, 0
        for fan_out in FAN_OUT:
            reached[frontier] = True
            owner, offset = _ranges(self.first_group[frontier + 1] - self.first_group[frontier])
            groups = self.first_group[frontier][owner] + offset
            visible = np.searchsorted(self.sorted_edges, groups * len(self.moments) + known) - self.starts[groups]
            owner, offset = _ranges(np.minimum(visible, fan_out))
            picks = (rng.integers(np.maximum(visible, 1))[owner] + offset) % visible[owner]
            neighbours = self.targets[self.starts[groups][owner] + picks]
            edges += len(neighbours)
            frontier = np.unique(neighbours[~reached[neighbours]])
            if not len(frontier):
                break
            depth += 1
        size = int(reached.sum()) + len(frontier)
        return depth, edges / max(size * (size - 1), 1)

    def _number(self, timeline: Timeline, table: str) -> None:
        name = self.nodes[table] = f"_rf_nodes_{len(self.nodes)}"
        keys = [c for link in timeline.relationships if link.child == table for c in link.columns]
        keys += [c for c in timeline.schema.tables[table].primary_key if c in timeline.columns(table)]
        columns = "".join(f", {quote(column)}" for column in dict.fromkeys(keys))
        timeline.engine.execute(
            f"CREATE OR REPLACE TABLE {name} AS "
            f"SELECT {self.size} + row_number() OVER (ORDER BY _rf_from{columns}) - 1 "
            f"AS _rf_node, * FROM (SELECT epoch_us({VISIBLE if timeline.is_timed(table) else ALWAYS}) AS _rf_from"
            f"{columns} FROM {timeline.view(table)})"
        )
        self.size += timeline.engine.value(f"SELECT count(*) FROM {name}")


def _ranges(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every (i, j) with j < lengths[i]."""
    owner = np.repeat(np.arange(len(lengths)), lengths)
    return owner, np.arange(len(owner)) - (np.cumsum(lengths) - lengths)[owner]
