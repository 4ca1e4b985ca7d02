"""A timeline as arrays: a node for each row and edges for each foreign key, all with the time they become visible.

Times are microseconds. Rows are in an order that depends on their content alone, never on their place in a file.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from relforge.database.schema import Relationship
from relforge.database.sql import equal, quote
from relforge.database.visibility import TIME, VISIBLE, Timeline
from relforge.errors import InputError
from relforge.ml.rdl.encoding import Kind
from relforge.ml.rdl.plan import Plan

EARLIEST, LATEST = -(2**62), 2**62
NODE = "_rf_node"


@dataclass(frozen=True)
class Nodes:
    """A table's rows and, after them, one blank row that has no cells or edges and is never visible."""

    time: np.ndarray
    """LATEST for a row without one."""
    visible: np.ndarray
    cells: dict[Kind, np.ndarray]
    """rows x columns x depth."""
    known: dict[tuple[Kind, int], np.ndarray]
    """For each late column, when its cells become known."""

    @property
    def blank(self) -> int:
        return len(self.time) - 1


class Adjacency:
    """One foreign key, indexed to find a row's parent, or its children up to a moment, without a scan."""

    def __init__(self, parent: np.ndarray, known: np.ndarray, children: Nodes, parents: Nodes) -> None:
        self.parent, self.known = parent, known
        linked = np.flatnonzero(parent != parents.blank)
        visible = np.maximum(children.visible, known)[linked]
        self._moments, ranks = np.unique(visible, return_inverse=True)
        keys = parent[linked] * len(self._moments) + ranks
        order = np.argsort(keys, kind="stable")
        self.children, self._keys = linked[order], keys[order]
        self._starts = self._keys.searchsorted(np.arange(parents.blank + 2) * len(self._moments))
        self._latest = np.full(parents.blank + 1, EARLIEST)
        np.maximum.at(self._latest, parent[linked], visible)

    def span(self, parents: np.ndarray, as_of: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each parent's visible rows start in `children`, oldest first, and how many there are."""
        starts = self._starts[parents]
        counts = self._starts[parents + 1] - starts
        # Only parents with a child after the cutoff need a search.
        cut = (self._latest[parents] > as_of).nonzero()[0]
        if len(cut):
            keys = parents[cut] * len(self._moments) + self._moments.searchsorted(as_of[cut], side="right")
            counts[cut] = self._keys.searchsorted(keys) - starts[cut]
        return starts, counts


class Graph:
    """The tables and edges of `plan`, read from any copy of the database."""

    def __init__(self, timeline: Timeline, plan: Plan) -> None:
        _check_columns(timeline, plan)
        self.visibility = timeline.visibility
        links = list(dict.fromkeys(edge.link for edge in plan.edges))
        self.own_links = [
            link for link in links if link.child == plan.entity and link.columns in timeline.own_keys(link.parent)
        ]
        """The entity's foreign keys whose rows it sees from their own time."""
        self.sees_itself = tuple(timeline.entity_key) in timeline.own_keys(plan.entity)
        self.own_items = [link for link in links if link in timeline.own_items(link.child)]
        self.delayed = {table for table in plan.tables if timeline.is_delayed(table)}
        engine = timeline.engine
        try:
            for table in plan.tables:
                engine.execute(f"CREATE OR REPLACE TEMP TABLE {_numbered(table)} AS {numbering(timeline, table)}")
            self.nodes = {table: _read_nodes(timeline, plan, table) for table in plan.tables}
            self.adjacency = {link: self._read_link(timeline, link) for link in links}
            key = ", ".join(map(quote, timeline.entity_key))
            self._keys = engine.arrow(f"SELECT {key}, {NODE} FROM {_numbered(plan.entity)}")
        finally:
            for table in plan.tables:
                engine.execute(f"DROP TABLE IF EXISTS {_numbered(table)}")

    def locate(self, rows: pd.DataFrame) -> np.ndarray:
        """The node of each row's entity; the blank node for one that is not in the database."""
        keys = self._keys.drop_columns(NODE).schema
        try:
            wanted = pa.table({name: pa.array(rows[name]) for name in keys.names}).cast(keys)
        except (KeyError, pa.ArrowException) as error:
            expected = ", ".join(f"{field.name} ({field.type})" for field in keys)
            raise InputError(f"The rows need the key of {self.visibility.entity}: {expected}. {error}") from error
        found = wanted.append_column("_rf_row", [np.arange(len(rows))]).join(self._keys, keys.names, join_type="inner")
        nodes = np.full(len(rows), self.nodes[self.visibility.entity].blank)
        nodes[found["_rf_row"].to_numpy()] = found[NODE].to_numpy()
        return nodes

    def _read_link(self, timeline: Timeline, link: Relationship) -> Adjacency:
        children, parents = self.nodes[link.child], self.nodes[link.parent]
        ends = (("c", timeline.late(link.child), link.columns), ("p", timeline.late(link.parent), link.key))
        clocks = [_microseconds(f"{alias}.{late[c]}") for alias, late, columns in ends for c in columns if c in late]
        pairs = timeline.engine.arrow(
            f"SELECT c.{NODE}, p.{NODE}, greatest({', '.join([str(EARLIEST), *clocks])}) FROM {_numbered(link.child)} "
            f"AS c JOIN {_numbered(link.parent)} AS p ON {equal('c', link.columns, 'p', link.key)}"
        )
        parent, known = np.full(children.blank + 1, parents.blank), np.full(children.blank + 1, LATEST)
        rows = pairs[0].to_numpy()
        parent[rows], known[rows] = pairs[1].to_numpy(), pairs[2].to_numpy()
        return Adjacency(parent, known, children, parents)


def _numbered(table: str) -> str:
    return quote(f"_rf_nodes_{table}")


def _microseconds(moment: str) -> str:
    return f"coalesce(epoch_us({moment}), {LATEST})"


def numbering(timeline: Timeline, table: str) -> str:
    """Number the rows by a digest of their key, so that any run of them is a fair sample that no later row alters."""
    late = timeline.late(table)
    identity = timeline.schema.tables[table].primary_key or sorted(timeline.columns(table))
    early = [f"CAST({quote(c)} AS VARCHAR)" for c in identity if c in timeline.columns(table) and c not in late]
    order = [f"md5_number(concat_ws(chr(31), {', '.join(['NULL', *early])}))", *late.values()]
    order += map(quote, sorted(timeline.columns(table)))
    return f"SELECT *, row_number() OVER (ORDER BY {', '.join(order)}) - 1 AS {NODE} FROM {timeline.view(table)}"


def _read_nodes(timeline: Timeline, plan: Plan, table: str) -> Nodes:
    def read(*expressions: str) -> list[pa.Array]:
        found = timeline.engine.arrow(f"SELECT {', '.join(expressions)} FROM {_numbered(table)} ORDER BY {NODE}")
        return [pa.concat_arrays([*column.chunks, pa.nulls(1, column.type)]) for column in found.columns]

    def moments(expression: str) -> np.ndarray:
        return read(f"{expression}::BIGINT")[0].fill_null(LATEST).to_numpy()

    timed, late, groups = timeline.is_timed(table), timeline.late(table), plan.tables[table].columns
    cells = {}
    for kind, group in groups.items():
        values = read(*(column.sql for column in group))
        cells[kind] = np.stack([c.encode(v, plan.text_model) for c, v in zip(group, values, strict=True)], axis=1)
    clocks = {clock: moments(_microseconds(clock)) for clock in set(late.values())}
    return Nodes(
        time=moments(_microseconds(TIME) if timed else "NULL"),
        visible=moments(_microseconds(VISIBLE) if timed else f"({EARLIEST})"),
        cells=cells,
        known={
            (kind, place): clocks[late[column.name]]
            for kind, group in groups.items()
            for place, column in enumerate(group)
            if column.name in late
        },
    )


def _check_columns(timeline: Timeline, plan: Plan) -> None:
    needed = [(name, column.name) for name, table in plan.tables.items() for column in table.flat]
    for link, _ in plan.edges:
        needed += [(link.child, column) for column in link.columns] + [(link.parent, column) for column in link.key]
    for table, column in needed:
        if table not in timeline.tables or column not in timeline.columns(table):
            raise InputError(f"The graph model reads {table}.{column}, which this database lacks. Add it, or retrain.")
