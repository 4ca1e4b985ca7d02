"""The stages that work on one row at a time: column encoders, row encoders and heads.

A row's state is a tensor of rows x slots x width: a slot for each column, or one for the whole row.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch_frame.nn.models.resnet import FCResidualBlock

from relforge.ml.rdl.encoding import TOKEN_KINDS, ColumnEncoding, Kind
from relforge.ml.rdl.plan import TablePlan
from relforge.ml.rdl.settings import GraphSettings

RESNET_BLOCKS = 2
AGE_STEPS = 14


class ColumnEncoder(nn.Module):
    """Gives each cell a vector. A table with no usable column gets one learned vector."""

    def __init__(self, table: TablePlan, settings: GraphSettings) -> None:
        super().__init__()
        self.slots = max(len(table.flat), 1)
        self.null = nn.Parameter(0.1 * torch.randn(self.slots, settings.width))
        self.kinds = nn.ModuleDict(
            {
                kind: (TokenEmbedding if kind in TOKEN_KINDS else VectorEmbedding)(columns, settings.width)
                for kind, columns in table.columns.items()
            }
        )

    def forward(self, cells: dict[Kind, Tensor], rows: int) -> Tensor:
        if not cells:
            return self.null.expand(rows, -1, -1)
        return torch.cat([self.kinds[kind](values) for kind, values in cells.items()], dim=1) + self.null

    def through(self, linear: nn.Linear, cells: dict[Kind, Tensor], rows: int) -> Tensor:
        """`linear` of the concatenated vectors, without forming them: two linear maps in a row are one small one."""
        total = linear(self.null.flatten()).expand(rows, -1)
        maps = linear.weight.T.unflatten(0, self.null.shape)
        for kind, values in cells.items():
            own, maps = maps[: values.shape[1]], maps[values.shape[1] :]
            if kind in TOKEN_KINDS:
                values = self.kinds[kind](values)
            else:
                own = self.kinds[kind].get_parameter("weight") @ own
            total = total.addmm(values.flatten(1), own.flatten(0, 1))
        return total


class VectorEmbedding(nn.Module):
    """A linear map for each column of numbers, times or text."""

    def __init__(self, columns: list[ColumnEncoding], width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(0.3 * torch.randn(len(columns), columns[0].depth, width))

    def forward(self, values: Tensor) -> Tensor:
        return torch.bmm(values.transpose(0, 1), self.weight).transpose(0, 1)


class TokenEmbedding(nn.Module):
    """The sum of a cell's category vectors. They start small, so that a category unseen in training says little."""

    offsets: Tensor

    def __init__(self, columns: list[ColumnEncoding], width: int) -> None:
        super().__init__()
        sizes = np.array([column.codes for column in columns])
        self.register_buffer("offsets", torch.as_tensor(sizes.cumsum() - sizes)[:, None], persistent=False)
        scales = torch.as_tensor(np.repeat(sizes**-0.5, sizes), dtype=torch.float32)[:, None]
        self.weight = nn.Parameter(scales * torch.randn(sizes.sum(), width))

    def forward(self, codes: Tensor) -> Tensor:
        vectors = self.weight.index_select(0, (codes + self.offsets).flatten()).unflatten(0, codes.shape)
        return vectors[:, :, 0] if codes.shape[2] == 1 else (vectors * (codes > 0)[..., None]).sum(2)


class AgeEncoder(nn.Module):
    """Soft thresholds on the logarithm of age, from half an hour to twenty years. Older rows all look alike."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(AGE_STEPS, width, bias=False)

    def forward(self, days: Tensor) -> Tensor:
        thresholds = torch.linspace(-4, 9, AGE_STEPS, device=days.device)
        return self.linear(torch.tanh((days.clamp(min=1e-3).log()[:, None] - thresholds).nan_to_num(0)))[:, None]


class KeepColumns(nn.Identity):
    """No row encoder: a row stays one vector for each column."""

    def __init__(self, slots: int, settings: GraphSettings) -> None:
        super().__init__()
        self.slots = slots


class LinearRows(nn.Module):
    """One linear map of the concatenated columns. Subclasses continue from it in `finish`."""

    slots = 1

    def __init__(self, slots: int, settings: GraphSettings, copies: int = 1) -> None:
        super().__init__()
        self.start = nn.Linear(slots * settings.width, copies * settings.width)

    def forward(self, states: Tensor) -> Tensor:
        return self.finish(self.start(states.flatten(1)))

    def finish(self, started: Tensor) -> Tensor:
        return started[:, None]


class ResNetRows(LinearRows):
    """PyTorch Frame's tabular ResNet. `start` is both the first layer and the shortcut of its first block."""

    def __init__(self, slots: int, settings: GraphSettings) -> None:
        super().__init__(slots, settings, copies=2)
        width, dropout = settings.width, settings.dropout
        activations = [(nn.LayerNorm(width), nn.ReLU(), nn.Dropout(dropout)) for _ in range(2)]
        self.first = nn.Sequential(*activations[0], nn.Linear(width, width), *activations[1])
        blocks = [FCResidualBlock(width, width, dropout_prob=dropout) for _ in range(RESNET_BLOCKS - 1)]
        self.rest = nn.Sequential(*blocks, nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, width))

    def finish(self, started: Tensor) -> Tensor:
        hidden, shortcut = started.chunk(2, dim=1)
        return self.rest(self.first(hidden) + shortcut)[:, None]


class ResNetHead(nn.Sequential):
    def __init__(self, slots: int, outputs: int, settings: GraphSettings) -> None:
        super().__init__(ResNetRows(slots, settings), nn.Flatten(), nn.Linear(settings.width, outputs))


class MLPHead(nn.Sequential):
    def __init__(self, slots: int, outputs: int, settings: GraphSettings) -> None:
        width = settings.width
        hidden = nn.Linear(slots * width, width)
        super().__init__(nn.Flatten(), hidden, nn.ReLU(), nn.Dropout(settings.dropout), nn.Linear(width, outputs))
