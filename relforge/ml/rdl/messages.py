"""The stage that moves information between rows. Each layer updates one table from its neighbours."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.nn import SAGEConv
from torch_geometric.utils import scatter

from relforge.ml.rdl.settings import HEADS, GraphSettings

FEW_COLUMNS = 24


class Neighbours(NamedTuple):
    """What a table receives along one kind of edge: row `target[i]` reads `states[source[i]]`."""

    states: Tensor
    source: Tensor
    target: Tensor
    degree: Tensor


class Update(nn.Module):
    """A layer for one table with `slots` slots, whose neighbours along each kind of edge have `sources` slots.

    `prepare` is applied to all the table's rows first. Unless `sources` is empty, `forward(states, neighbours)` then
    gives the next states, of `self.slots` slots, for the rows that later layers need.
    """

    def __init__(self, slots: int, sources: list[int], settings: GraphSettings) -> None:
        super().__init__()
        self.slots = slots

    def prepare(self, states: Tensor) -> Tensor:
        return states


class DegreeEncoder(nn.Module):
    """Restores what a mean forgets: how many neighbours there are. A sum needs none."""

    def __init__(self, edges: int, settings: GraphSettings) -> None:
        super().__init__()
        self.linear = nn.Linear(edges, settings.width, bias=False) if edges and settings.aggregation == "mean" else None

    def forward(self, neighbours: list[Neighbours]) -> Tensor | float:
        if self.linear is None:
            return 0.0
        return self.linear(torch.stack([edge.degree for edge in neighbours], dim=1).log1p())[:, None]


class SageUpdate(Update):
    """GraphSAGE, summed over the kinds of edge. Their weights for the row itself would add up, so it has just one."""

    def __init__(self, slots: int, sources: list[int], settings: GraphSettings) -> None:
        super().__init__(1 if sources else slots, sources, settings)
        if sources:
            width = settings.width
            self.root, self.norm = nn.Linear(slots * width, width), nn.LayerNorm(width)
            self.degrees = DegreeEncoder(len(sources), settings)
            self.convolutions = nn.ModuleList(
                SAGEConv(size * width, width, settings.aggregation, root_weight=False, bias=False) for size in sources
            )

    def forward(self, states: Tensor, neighbours: list[Neighbours]) -> Tensor:
        total = self.root(states.flatten(1))
        for convolution, edge in zip(self.convolutions, neighbours, strict=True):
            if len(edge.source):
                pairs, size = torch.stack([edge.source, edge.target]), (len(edge.states), len(states))
                total = total + convolution((edge.states.flatten(1), None), pairs, size)
        return self.norm(total[:, None] + self.degrees(neighbours)).relu()


class Attention(nn.Module):
    """Multi-head attention between the columns of two rows. Projections are made once a row, not once a pair."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.value, self.out = nn.Linear(width, width), nn.Linear(width, width, bias=False)

    def within(self, states: Tensor) -> Tensor:
        return self.out(_attend(self.query(states), self.key(states), self.value(states)))

    def across(self, states: Tensor, edge: Neighbours, aggregation: str) -> Tensor:
        messages = self.value(edge.states).index_select(0, edge.source)
        if edge.states.shape[1] > 1:  # attention to a single column returns it, whoever asks
            queries = self.query(states).index_select(0, edge.target)
            messages = _attend(queries, self.key(edge.states).index_select(0, edge.source), messages)
        return self.out(scatter(messages, edge.target, dim_size=len(states), reduce=aggregation))


class TransformerUpdate(Update):
    """DBFormer: attention among a row's columns, then from its columns to those of each neighbour."""

    def __init__(self, slots: int, sources: list[int], settings: GraphSettings) -> None:
        super().__init__(slots, sources, settings)
        self.aggregation = settings.aggregation
        self.own, self.own_norm = Attention(settings.width), nn.LayerNorm(settings.width)
        self.edges: Any = nn.ModuleList(Attention(settings.width) for _ in sources)
        self.norm = nn.LayerNorm(settings.width)
        self.degrees = DegreeEncoder(len(sources), settings)

    def prepare(self, states: Tensor) -> Tensor:
        return self.own_norm(states + self.own.within(states))

    def forward(self, states: Tensor, neighbours: list[Neighbours]) -> Tensor:
        total = states + self.degrees(neighbours)
        for attention, edge in zip(self.edges, neighbours, strict=True):
            if len(edge.source):
                total = total + attention.across(states, edge, self.aggregation)
        return self.norm(total)


class JoinUpdate(Update):
    """A left join: the columns of each single neighbour are appended to the row's own."""

    def __init__(self, slots: int, sources: list[int], settings: GraphSettings) -> None:
        super().__init__(slots + sum(sources), sources, settings)

    def forward(self, states: Tensor, neighbours: list[Neighbours]) -> Tensor:
        joined = (
            scatter(edge.states.index_select(0, edge.source), edge.target, dim_size=len(states), reduce="mean")
            for edge in neighbours
        )
        return torch.cat([states, *joined], dim=1)


def _attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    if keys.shape[1] == 1:
        return values
    query, key, value = (part.unflatten(2, (HEADS, -1)).transpose(1, 2) for part in (queries, keys, values))
    if keys.shape[1] > FEW_COLUMNS:
        return functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
    # The fused kernel is slower on tiny matrices, and so is a softmax along a short last axis.
    weights = (key @ query.mT * query.shape[3] ** -0.5).softmax(2)
    return (weights.mT @ value).transpose(1, 2).flatten(2)
