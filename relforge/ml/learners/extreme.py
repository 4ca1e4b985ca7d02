"""XGBoost, whose shallow, level-by-level trees differ enough from LightGBM's to be worth blending."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from relforge.ml.learners.trees import MAX_STEPS, Size, Trees


class XGBoost(Trees):
    def steps(self, x: np.ndarray, y: np.ndarray, holdout: np.ndarray) -> Iterator[np.ndarray]:
        import xgboost

        self._choose_columns(x, y)
        size, target = Size.of(len(x), len(self.state["columns"])), self.target
        regression = "reg:absoluteerror" if target.metric == "mae" else "reg:squarederror"
        parameters = {
            "objective": {"binary": "binary:logistic", "multiclass": "multi:softprob"}.get(target.type, regression),
            "eta": (0.2 if target.type == "multiclass" else 0.1) / self.care,
            "max_depth": int(np.log2(size.leaves)) - (size.leaves >= 8),
            "min_child_weight": size.leaf_rows * (1 if target.type == "regression" else 0.05),
            "lambda": size.l2,
            "subsample": 0.7,
            "colsample_bytree": size.column_share,
            "max_bin": 32,
            "max_cat_threshold": 8,
            "seed": self.recipe.seed,
            "seed_per_iteration": True,  # its generator belongs to the thread, and steps move between threads
            "nthread": self.threads,
        } | ({"num_class": target.classes} if target.type == "multiclass" else {})
        data, held = self._data(x, y), [self._data(holdout)] if len(holdout) else []
        self.booster = xgboost.Booster(parameters, [data, *held])
        for step in range(MAX_STEPS):
            for tree in range(self.stride):
                self.booster.update(data, step * self.stride + tree)
            yield self.booster.predict(held[0], output_margin=True).astype(float) if held else np.zeros(0)

    def raw(self, x: np.ndarray) -> np.ndarray:
        return self.booster.predict(self._data(x), output_margin=True).astype(float)

    def contributions(self, x: np.ndarray) -> np.ndarray:
        parts = self.booster.predict(self._data(x), pred_contribs=True)
        return self._spread(parts.reshape(len(x), -1, parts.shape[-1])[:, :, :-1])

    def save(self, stem: Path) -> None:
        super().save(stem)
        self.booster.save_model(stem.with_suffix(".ubj"))

    def load(self, stem: Path) -> None:
        import xgboost

        super().load(stem)
        self.booster = xgboost.Booster(model_file=stem.with_suffix(".ubj"))

    def _data(self, x: np.ndarray, y: np.ndarray | None = None) -> Any:
        import xgboost

        types = ["c" if code.kind == "category" else "q" for code in self.codes for _ in range(code.width)]
        read = [types[column] for column in self.state["columns"]]
        return xgboost.DMatrix(self._read(x), y, feature_types=read, enable_categorical=True, nthread=self.threads)
