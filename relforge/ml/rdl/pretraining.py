"""Pretraining without labels: hide some cells of a sample, and reconstruct them from what is left."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from relforge.ml.rdl.encoding import Kind
from relforge.ml.rdl.network import Network
from relforge.ml.rdl.plan import TablePlan
from relforge.ml.rdl.sampler import Sample

MASKED_SHARE = 0.2
MASKED_KINDS: tuple[Kind, ...] = ("numerical", "time", "categorical")
DECODED_NODES = 512


class CellDecoder(nn.Module):
    """Predicts the masked cells of every table from its states at every depth, so that each stage is trained."""

    def __init__(self, network: Network, width: int) -> None:
        super().__init__()
        self.network = network.train()
        self.decoders = nn.ModuleList(
            TableDecoder(network.plan.tables[name], size * width)
            for slots in network.slots
            for name, size in slots.items()
        ).to(network.device)

    def forward(self, sample: Sample, random: np.random.Generator) -> Tensor:
        """The reconstruction loss for each masked cell."""
        tensor, masks, masked = self.network.tensor, {}, {}
        for name, nodes in sample.nodes.items():
            masks[name] = {
                kind: values.any(axis=2) & (random.random(values.shape[:2]) < MASKED_SHARE)
                for kind, values in nodes.cells.items()
                if kind in MASKED_KINDS
            }
            hidden = {kind: nodes.cells[kind] * ~mask[..., None] for kind, mask in masks[name].items()}
            masked[name] = replace(nodes, cells=nodes.cells | hidden)
        layers = self.network.states(replace(sample, nodes=masked))
        losses = [torch.zeros(0, device=self.network.device, requires_grad=True)]
        for decoder, (name, states) in zip(self.decoders, (s for layer in layers for s in layer.items()), strict=True):
            nodes, chosen = sample.nodes[name], random.permutation(len(states))[:DECODED_NODES]
            rows, states = nodes.row[chosen], states.index_select(0, tensor(chosen)).flatten(1)
            for kind, mask in masks[name].items():
                losses += decoder(kind, states, tensor(nodes.cells[kind][rows, :, 0]), tensor(mask[rows]))
        cells = torch.cat(losses)
        return cells.sum() / max(len(cells), 1)


class TableDecoder(nn.Module):
    """Numbers and times are reconstructed as ranks, categories as classes."""

    def __init__(self, table: TablePlan, size: int) -> None:
        super().__init__()
        self.classes = nn.ModuleList(nn.Linear(size, column.codes) for column in table.columns.get("categorical", []))
        self.ranks = nn.ModuleDict(
            {kind: nn.Linear(size, len(group)) for kind, group in table.columns.items() if group[0].quantiles}
        )

    def forward(self, kind: Kind, states: Tensor, truth: Tensor, mask: Tensor) -> list[Tensor]:
        if kind in self.ranks:
            return [(self.ranks[kind](states) - truth)[mask].square()]
        return [
            functional.cross_entropy(classes(states[hidden]), codes[hidden].long(), reduction="none")
            for classes, codes, hidden in zip(self.classes, truth.T, mask.T, strict=True)
        ]
