"""What every learner can do."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from relforge.ml.encoding import Code
from relforge.ml.target import Target


class Recipe(BaseModel):
    """A learner and its variant.

    `quick` takes long strides, for the search. `paper` has ReFuGe's settings. `random` picks split points at random,
    which suits few rows. `counts` has a log link. A `scaled` one predicts a multiple of the entity's past level.
    """

    model_config = ConfigDict(frozen=True)

    learner: Literal["lightgbm", "xgboost", "linear", "kernel", "multiple"] = "lightgbm"
    variant: Literal["plain", "quick", "paper", "random", "counts"] = "plain"
    scaled: bool = False
    seed: int = 0

    def __str__(self) -> str:
        return self.learner + f"-{self.variant}" * (self.variant != "plain") + "-scaled" * self.scaled


class Learner(ABC):
    """Fitted in steps of growing complexity, so that several folds can stop at the same step."""

    def __init__(self, recipe: Recipe, target: Target, codes: list[Code], threads: int = 0) -> None:
        self.recipe, self.target, self.codes, self.threads = recipe, target, codes, threads
        self.care = 1
        """Boosting takes this many times as many rounds, each that much smaller, which averages out their noise."""

    @property
    def patience(self) -> int:
        """How many steps without gain end the fit."""
        return 3

    @abstractmethod
    def steps(self, x: np.ndarray, y: np.ndarray, holdout: np.ndarray) -> Iterator[np.ndarray]:
        """Fit one step further at a time, and yield the raw predictions for `holdout`."""

    @abstractmethod
    def raw(self, x: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def contributions(self, x: np.ndarray) -> np.ndarray:
        """SHAP values on the raw scale: rows x classes (or 1) x matrix columns."""

    @abstractmethod
    def save(self, stem: Path) -> None: ...

    @abstractmethod
    def load(self, stem: Path) -> None: ...
