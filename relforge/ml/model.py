"""A finished model: codes, fitted learners and their blend. Learners are stored in their libraries' own formats."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from relforge.ml.blend import Blend
from relforge.ml.encoding import Code, spans
from relforge.ml.learners import LEARNERS, Learner, Recipe
from relforge.ml.outliers import Outliers
from relforge.ml.target import Target

ROWS_AT_ONCE = 50_000


class ModelCard(BaseModel):
    target: Target
    codes: list[Code]
    recipes: list[Recipe]
    blend: Blend
    outliers: Outliers | None = None


@dataclass(frozen=True)
class Model:
    card: ModelCard
    learners: list[Learner]

    def predict(self, x: np.ndarray) -> np.ndarray:
        """P(1), values, or class probabilities for the rows of an encoded matrix."""
        parts, target = [], self.card.target
        for rows in np.array_split(x, len(x) // ROWS_AT_ONCE + 1):
            raw = self.card.blend.raw({str(learner.recipe): learner.raw(rows) for learner in self.learners})
            parts.append(
                np.broadcast_to(raw, (len(rows), target.classes) if target.type == "multiclass" else len(rows))
            )
        predictions = target.predictions(np.concatenate(parts))
        if outliers := self.card.outliers:
            return np.where(outliers.among(x), outliers.values(x), predictions)
        return predictions

    def contributions(self, x: np.ndarray) -> np.ndarray:
        """SHAP values on the raw scale: rows x classes (or 1) x codes. A bag's items are summed."""
        weights = self.card.blend.weights
        if not self.learners:
            return np.zeros((len(x), 1, len(self.card.codes)))
        total = np.asarray(sum(weights[str(learner.recipe)] * learner.contributions(x) for learner in self.learners))
        if outliers := self.card.outliers:
            rows = outliers.among(x)
            total[rows] = 0
            total[rows, 0, outliers.column] = outliers.values(x)[rows]
        return np.add.reduceat(total, [span.start for span in spans(self.card.codes)], axis=2)

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        (folder / "model.json").write_text(self.card.model_dump_json(), encoding="utf-8")
        for learner in self.learners:
            learner.save(folder / str(learner.recipe))

    @classmethod
    def load(cls, card: ModelCard, folder: Path) -> "Model":
        learners = [LEARNERS[recipe.learner](recipe, card.target, card.codes) for recipe in card.recipes]
        for learner in learners:
            learner.load(folder / str(learner.recipe))
        return cls(card, learners)
