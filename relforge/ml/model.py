"""A finished model: codes, fitted learners and their blend. Learners are stored in their libraries' own formats."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from relforge.features.values import Column
from relforge.ml.blend import Blend
from relforge.ml.encoding import Code, matrix, spans
from relforge.ml.learners import LEARNERS, Learner, Recipe
from relforge.ml.target import Target

ROWS_AT_ONCE = 50_000


class ModelCard(BaseModel):
    target: Target
    codes: list[Code]
    recipes: list[Recipe]
    blend: Blend


@dataclass(frozen=True)
class Model:
    card: ModelCard
    learners: list[Learner]

    def predict(self, columns: Mapping[str, Column], size: int, others: Mapping[str, np.ndarray] = {}) -> np.ndarray:
        """P(1), values, or class probabilities. `others` has the raw predictions of members that read no features."""
        parts = []
        for rows in np.array_split(np.arange(size), size // ROWS_AT_ONCE + 1):
            x = matrix(self.card.codes, columns, rows)
            members = {str(learner.recipe): learner.raw(x) for learner in self.learners}
            raw = self.card.blend.raw(members | {name: values[rows] for name, values in others.items()})
            shape = (len(rows), self.card.target.classes) if self.card.target.type == "multiclass" else len(rows)
            parts.append(self.card.target.predictions(np.broadcast_to(raw, shape)))
        return np.concatenate(parts)

    def contributions(self, columns: Mapping[str, Column], rows: np.ndarray) -> np.ndarray:
        """SHAP values on the raw scale: rows x classes (or 1) x codes. A bag's items are summed."""
        x, weights = matrix(self.card.codes, columns, rows), self.card.blend.weights
        if not self.learners:
            return np.zeros((len(rows), 1, len(self.card.codes)))
        total = sum(weights[str(learner.recipe)] * learner.contributions(x) for learner in self.learners)
        return np.add.reduceat(total, [span.start for span in spans(self.card.codes)], axis=2)

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        (folder / "model.json").write_text(self.card.model_dump_json(), encoding="utf-8")
        for learner in self.learners:
            learner.save(folder / str(learner.recipe))

    @classmethod
    def load(cls, folder: Path) -> "Model":
        card = ModelCard.model_validate_json((folder / "model.json").read_bytes())
        learners = [LEARNERS[recipe.learner](recipe, card.target, card.codes) for recipe in card.recipes]
        for learner in learners:
            learner.load(folder / str(learner.recipe))
        return cls(card, learners)
