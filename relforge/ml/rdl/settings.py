"""What a user chooses about a graph model."""

from importlib.util import find_spec
from itertools import product
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt

from relforge.errors import InputError

ModelName = Literal["linear-sage", "resnet-sage", "dbformer", "resnet", "resnet-joined"]
GRAPH_MODELS: tuple[ModelName, ...] = ("linear-sage", "resnet-sage", "dbformer")
TABULAR_MODELS: tuple[ModelName, ...] = ("resnet", "resnet-joined")
HEADS = 4


class GraphSettings(BaseModel):
    """The defaults are sized for a CPU; `paper` gives the settings of ReDeLEx."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    model: ModelName = "resnet-sage"
    layers: PositiveInt = 2
    neighbours: PositiveInt = 64
    """Rows sampled for each node and relationship, from a table without time."""
    recent: PositiveInt = 10
    """The same from a table with time, where the latest visible rows are taken."""
    grid: tuple[tuple[PositiveInt, PositiveInt], ...] = ()
    """(layers, neighbours) pairs to choose among on validation, in place of the three fields above."""
    width: int = Field(default=32, gt=0, multiple_of=HEADS)
    aggregation: Literal["mean", "sum"] = "mean"
    """A mean comes with the number of visible neighbours, sampled or not."""
    dropout: float = Field(default=0.0, ge=0, lt=1)
    batch_size: PositiveInt = 128
    learning_rate: PositiveFloat = 0.003
    steps: PositiveInt = 500
    epochs: NonNegativeInt = 2
    """Training lasts for `steps` or `epochs`, whichever is longer, unless it stops early."""
    patience: PositiveInt | None = 4
    """Validation checks without a new best after which training stops."""
    averaging: float = Field(default=0.95, ge=0, lt=1)
    """Decay of the moving average of the weights, which is what is validated and kept."""
    pretraining_steps: NonNegativeInt = 0
    text_model: str | None = None
    """A sentence-transformers name or folder. Without one, words are hashed."""
    time_budget: PositiveFloat | None = None
    device: str = "auto"
    seed: NonNegativeInt = 0

    @classmethod
    def paper(cls, model: ModelName = "resnet-sage", **changes: Any) -> Self:
        published = {
            "grid": tuple(product((1, 2, 3, 4), (16, 32, 64))),
            "width": 64,
            "aggregation": "sum",
            "batch_size": 512,
            "learning_rate": 0.001,
            "steps": 1000,
            "epochs": 10,
            "patience": None,
            "averaging": 0.0,
        }
        return cls.model_validate({"model": model} | published | changes)

    @property
    def hops(self) -> int:
        return {"resnet": 0, "resnet-joined": 1}.get(self.model, self.layers)

    def candidates(self) -> list[Self]:
        """The settings of each point of the grid, or just these."""
        if not self.grid or self.model in TABULAR_MODELS:
            return [self]
        points = ({"layers": layers, "neighbours": n, "recent": n, "grid": ()} for layers, n in self.grid)
        return [self.model_copy(update=point) for point in points]


def has_extra() -> bool:
    """Whether the libraries of the `rdl` extra are installed. Imports none of them."""
    return all(map(find_spec, ("torch", "torch_geometric", "torch_frame")))


def require_extra() -> None:
    if not has_extra():
        raise InputError('Graph models need PyTorch. In your checkout of Relforge, run: pip install ".[rdl]"')
