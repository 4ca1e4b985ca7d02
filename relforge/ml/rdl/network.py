"""The four stages put together: column encoders, a row encoder, message passing and a head."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from relforge.errors import InputError
from relforge.ml.rdl.encoders import AgeEncoder, ColumnEncoder, KeepColumns, LinearRows, MLPHead, ResNetHead, ResNetRows
from relforge.ml.rdl.encoding import Kind
from relforge.ml.rdl.messages import JoinUpdate, Neighbours, SageUpdate, TransformerUpdate, Update
from relforge.ml.rdl.plan import Edge, Plan, TablePlan
from relforge.ml.rdl.sampler import Sample, Sampler, Seeds
from relforge.ml.rdl.settings import GraphSettings, ModelName

SCORING_BATCH = 512


@dataclass(frozen=True)
class Stages:
    """How to build each stage. The modules of the first three say in `slots` how many vectors they give a row."""

    columns: Callable[[TablePlan, GraphSettings], Any] = ColumnEncoder
    rows: Callable[[int, GraphSettings], Any] = KeepColumns
    messages: Callable[[int, list[int], GraphSettings], Update] = SageUpdate
    head: Callable[[int, int, GraphSettings], nn.Module] = MLPHead


STAGES: dict[ModelName, Stages] = {
    "linear-sage": Stages(rows=LinearRows),
    "resnet-sage": Stages(rows=ResNetRows),
    "dbformer": Stages(messages=TransformerUpdate),
    "resnet": Stages(head=ResNetHead),
    "resnet-joined": Stages(messages=JoinUpdate, head=ResNetHead),
}


class TableEncoder(nn.Module):
    """Encodes each distinct row of a sample once, and only then adds the age that it has for each node."""

    def __init__(self, table: TablePlan, settings: GraphSettings, stages: Stages) -> None:
        super().__init__()
        self.columns = stages.columns(table, settings)
        self.rows = stages.rows(self.columns.slots, settings)
        self.age = AgeEncoder(settings.width) if table.timed else None

    def forward(self, cells: dict[Kind, Tensor], distinct: int, row: Tensor, age: Tensor) -> Tensor:
        if type(self.columns) is ColumnEncoder and type(self.rows) in (LinearRows, ResNetRows):
            states = self.rows.finish(self.columns.through(self.rows.start, cells, distinct))
        else:
            states = self.rows(self.columns(cells, distinct))
        states = states.index_select(0, row)
        return states if self.age is None else states + self.age(age)


class Network(nn.Module):
    """Each layer computes only the nodes that are still near enough to a seed to affect it."""

    def __init__(self, plan: Plan, settings: GraphSettings, outputs: int, stages: Stages | None = None) -> None:
        super().__init__()
        stages = stages or STAGES[settings.model]
        self.plan, self.hops, self.outputs = plan, settings.hops, outputs
        self.device, self.dtype = _device(settings.device), torch.float32
        encoders = {name: TableEncoder(table, settings, stages) for name, table in plan.tables.items()}
        self.slots: list[dict[str, int]] = [{name: encoder.rows.slots for name, encoder in encoders.items()}]
        """The slots of each table that has a state, before the first layer and after each."""
        self._layers: list[dict[str, tuple[Update, list[Edge]]]] = []
        for reach in range(self.hops, 0, -1):
            slots, edges, layer = self.slots[-1], plan.within(reach).edges, {}
            for name in slots:
                incoming = [edge for edge in edges if edge.target == name]
                layer[name] = stages.messages(slots[name], [slots[e.source] for e in incoming], settings), incoming
            self._layers.append(layer)
            self.slots.append({name: layer[name][0].slots for name in plan.within(reach - 1).tables})
        # Lists, because a table's name may be no legal name for a module.
        self.encoders = nn.ModuleList(encoders.values())
        self.updates = nn.ModuleList(update for layer in self._layers for update, _ in layer.values())
        self.head = stages.head(self.slots[-1][plan.entity], outputs, settings)
        self.to(self.device)

    def forward(self, sample: Sample) -> Tensor:
        *_, final = self.states(sample)
        return self.head(final[self.plan.entity].index_select(0, self.tensor(sample.seeds)))

    def states(self, sample: Sample) -> Iterator[dict[str, Tensor]]:
        """The states of each table's nearest nodes, before the first layer and after each."""
        states = {}
        for name, encoder in zip(self.plan.tables, self.encoders, strict=True):
            nodes = sample.nodes[name]
            cells = {kind: self.tensor(values) for kind, values in nodes.cells.items()}
            states[name] = encoder(cells, nodes.distinct, self.tensor(nodes.row), self.tensor(nodes.age))
        yield states
        for depth, layer in enumerate(self._layers, 1):
            prepared = {name: update.prepare(states[name]) for name, (update, _) in layer.items()}
            states = {}
            for name in self.slots[depth]:
                (update, edges), count = layer[name], sample.nodes[name].within[self.hops - depth]
                neighbours = [self._neighbours(sample, edge, prepared[edge.source], count) for edge in edges]
                states[name] = update(prepared[name][:count], neighbours) if edges else prepared[name][:count]
            yield states

    @torch.no_grad()
    def score(self, sampler: Sampler, seeds: Seeds) -> np.ndarray:
        """The head's outputs. Seeds are batched by cutoff, where they share the most nodes."""
        self.eval()
        order, outputs = np.argsort(seeds.cutoff, kind="stable"), np.empty((len(seeds), self.outputs))
        for start in range(0, len(seeds), SCORING_BATCH):
            batch = order[start : start + SCORING_BATCH]
            parts = [self(sample) for sample in sampler.samples(seeds[batch])]
            outputs[batch] = torch.cat(parts).float().cpu().numpy()
        return outputs

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, dtype=self.dtype if values.dtype.kind == "f" else None, device=self.device)

    def sharpen(self) -> Self:
        """Switch to double precision. In single, a row's place in its batch shows in the last digit and breaks ties."""
        if self.device.type != "mps":  # which has none
            self.dtype = torch.float64
        return self.to(self.dtype)

    def weights(self) -> dict[str, np.ndarray]:
        return {name: value.float().cpu().numpy().copy() for name, value in self.state_dict().items()}

    def set_weights(self, weights: dict[str, np.ndarray]) -> None:
        self.load_state_dict({name: torch.as_tensor(value) for name, value in weights.items()})

    def _neighbours(self, sample: Sample, edge: Edge, states: Tensor, targets: int) -> Neighbours:
        pairs = sample.edges[edge]
        end = np.searchsorted(pairs.target, targets)
        source, target = self.tensor(pairs.source[:end]), self.tensor(pairs.target[:end])
        return Neighbours(states, source, target, self.tensor(pairs.degree[:targets]).to(self.dtype))


def _device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"The device {name!r} is not available. Use 'auto' or 'cpu'.") from error
