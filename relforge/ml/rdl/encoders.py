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


class VectorEmbedding(nn.Module):
    """A linear map for each column of numbers, times or text."""

    def __init__(self, columns: list[ColumnEncoding], width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(0.3 * torch.randn(len(columns), columns[0].depth, width))

    def forward(self, values: Tensor) -> Tensor:
        return torch.bmm(values.float().transpose(0, 1), self.weight).transpose(0, 1)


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


class LinearRows(nn.Sequential):
    slots = 1

    def __init__(self, slots: int, settings: GraphSettings) -> None:
        super().__init__(nn.Flatten(), nn.Linear(slots * settings.width, settings.width), nn.Unflatten(1, (1, -1)))


class ResNetRows(nn.Sequential):
    slots = 1

    def __init__(self, slots: int, settings: GraphSettings) -> None:
        super().__init__(ResNetHead(slots, settings.width, settings), nn.Unflatten(1, (1, -1)))


class ResNetHead(nn.Sequential):
    """The tabular ResNet of PyTorch Frame."""

    def __init__(self, slots: int, outputs: int, settings: GraphSettings) -> None:
        width = settings.width
        inputs = [slots * width] + [width] * (RESNET_BLOCKS - 1)
        blocks = [FCResidualBlock(size, width, dropout_prob=settings.dropout) for size in inputs]
        super().__init__(nn.Flatten(), *blocks, nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, outputs))


class MLPHead(nn.Sequential):
    def __init__(self, slots: int, outputs: int, settings: GraphSettings) -> None:
        width = settings.width
        hidden = nn.Linear(slots * width, width)
        super().__init__(nn.Flatten(), hidden, nn.ReLU(), nn.Dropout(settings.dropout), nn.Linear(width, outputs))
