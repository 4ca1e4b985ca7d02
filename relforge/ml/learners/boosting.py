"""LightGBM and XGBoost, with a loss that matches the metric and regularisation that suits the number of rows."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from relforge.ml.encoding import spans
from relforge.ml.learners.base import Learner

TREES_A_STEP = 20
MAX_STEPS = 50


@dataclass(frozen=True)
class Size:
    leaves: int
    leaf_rows: int
    l2: float
    column_share: float

    @classmethod
    def of(cls, rows: int, columns: int) -> "Size":
        scale = np.log10(max(rows, 1))
        return cls(
            leaves=round(np.interp(scale, [2, 3, 4, 5, 6], [6, 10, 12, 31, 96])),
            leaf_rows=round(np.interp(scale, [2, 3, 4, 5, 6], [3, 8, 40, 100, 200])),
            l2=float(np.interp(scale, [2, 3, 4], [1, 2, 10])),
            column_share=float(np.interp(columns, [5, 40, 400, 2000], [1, 0.4, 0.25, 0.12])),
        )


class LightGBM(Learner):
    level: tuple[int, float, float] | None = None
    """For `scaled`: the matrix column that gives an entity's past level, its factor, and a floor."""

    def steps(self, x: np.ndarray, y: np.ndarray, holdout: np.ndarray) -> Iterator[np.ndarray]:
        import lightgbm

        self.level = self._find_level(x, y) if self.recipe.variant == "scaled" else None
        parameters, scale = self._parameters(x), self._scale(x)
        categories = [
            span.start for code, span in zip(self.codes, spans(self.codes), strict=True) if code.kind == "category"
        ]
        # Weighting by the scale makes the absolute error of the multiple equal that of the value.
        weight = scale / scale.mean() if self.level else None
        data = lightgbm.Dataset(x, y / scale, weight=weight, categorical_feature=categories, params=parameters)
        self.booster = lightgbm.Booster(parameters, data)
        holdout, total = np.ascontiguousarray(holdout), np.zeros(1)
        for step in range(25 if self.recipe.variant == "paper" else MAX_STEPS):
            start = self.booster.current_iteration()
            for _ in range(TREES_A_STEP):
                self.booster.update()
            if step and self.booster.current_iteration() == start:
                return
            total = total + self._margin(holdout, start_iteration=start) if len(holdout) else total
            yield self._finish(holdout, total)

    def raw(self, x: np.ndarray) -> np.ndarray:
        return self._finish(x, self._margin(x))

    def gains(self, steps: int) -> np.ndarray:
        """For each code, the loss that its splits removed in the first `steps` steps."""
        gains = self.booster.feature_importance("gain", steps * TREES_A_STEP)
        return np.array([gains[span].sum() for span in spans(self.codes)])

    def contributions(self, x: np.ndarray) -> np.ndarray:
        parts = np.asarray(self.booster.predict(x, pred_contrib=True)).reshape(len(x), -1, x.shape[1] + 1)
        if self.recipe.variant == "counts":
            # Shares of the change in the logarithm, applied to the change in the value.
            base, change = parts[:, :, -1:], parts[:, :, :-1].sum(axis=2, keepdims=True)
            return (
                parts[:, :, :-1]
                * np.exp(base)
                * np.divide(np.expm1(change), change, where=change != 0, out=np.ones_like(change))
            )
        scale = self._scale(x)[:, None]
        if self.level:
            parts[:, :, self.level[0]] += parts[:, :, -1] * (1 - self.level[2] / scale)
        return parts[:, :, :-1] * scale[:, :, None]

    def save(self, stem: Path) -> None:
        stem.with_suffix(".txt").write_text(self.booster.model_to_string())
        if self.level:
            stem.with_suffix(".json").write_text(json.dumps({"level": self.level}))

    def load(self, stem: Path) -> None:
        import lightgbm

        self.booster = lightgbm.Booster(model_str=stem.with_suffix(".txt").read_text())
        if stem.with_suffix(".json").exists():
            self.level = tuple(json.loads(stem.with_suffix(".json").read_text())["level"])

    def _margin(self, x: np.ndarray, start_iteration: int = 0) -> np.ndarray:
        return np.asarray(self.booster.predict(x, start_iteration, raw_score=True, num_threads=self.threads))

    def _finish(self, x: np.ndarray, margin: np.ndarray) -> np.ndarray:
        if self.level:
            return margin * self._scale(x)
        return np.exp(margin) if self.recipe.variant == "counts" else margin

    def _scale(self, x: np.ndarray) -> np.ndarray:
        if not self.level:
            return np.ones(len(x))
        column, factor, floor = self.level
        return factor * np.nan_to_num(x[:, column].astype(float)).clip(0) + floor

    def _find_level(self, x: np.ndarray, y: np.ndarray) -> tuple[int, float, float] | None:
        """The column to which the target is most nearly proportional."""
        x, y = x[:: max(1, len(x) // 20_000)], y[:: max(1, len(x) // 20_000)]
        best, least = None, np.abs(y - y.mean()).mean()
        for code, span in zip(self.codes, spans(self.codes), strict=True):
            level = np.nan_to_num(x[:, span.start].astype(float)).clip(0) if code.kind == "number" else np.zeros(1)
            if level.any() and (factor := np.abs(y).mean() / level.mean()):
                if (error := np.abs(y - factor * level).mean()) < least:
                    best, least = (span.start, float(factor), float(0.3 * np.abs(y).mean())), error
        return best

    def _parameters(self, x: np.ndarray) -> dict[str, Any]:
        variant, size = self.recipe.variant, Size.of(*x.shape)
        objectives = {
            "binary": "binary",
            "multiclass": "multiclass",
            "regression": "l1" if self.target.metric == "mae" else "l2",
        }
        common = {
            "objective": "poisson" if variant == "counts" else objectives[self.target.type],
            "num_class": self.target.classes if self.target.type == "multiclass" else 1,
            "metric": "none",
            "seed": self.recipe.seed,
            "num_threads": self.threads,
            "deterministic": True,
            "force_col_wise": True,
            "feature_pre_filter": False,
            "verbose": -1,
        }
        if variant == "paper":
            return common | {"learning_rate": 0.05, "num_leaves": 10, "feature_fraction": 0.8}
        return common | {
            "learning_rate": {"quick": 0.12, "random": 0.1}.get(variant, 0.05),
            "num_leaves": size.leaves,
            "min_data_in_leaf": size.leaf_rows,
            "lambda_l2": size.l2,
            "feature_fraction": size.column_share,
            "bagging_fraction": 0.8,
            "bagging_freq": 1,
            "extra_trees": variant == "random",
            "max_bin": 31 if variant == "quick" else 127,
            "min_data_in_bin": 1 if len(x) < 1000 else 3,
            "bin_construct_sample_cnt": 5_000 if variant == "quick" else 30_000,
            "min_data_per_group": max(10, 2 * size.leaf_rows),
            "cat_smooth": 20,
            "cat_l2": 30,
            "max_cat_threshold": 8,
        }


class XGBoost(Learner):
    def steps(self, x: np.ndarray, y: np.ndarray, holdout: np.ndarray) -> Iterator[np.ndarray]:
        import xgboost

        size, target = Size.of(*x.shape), self.target
        regression = "reg:absoluteerror" if target.metric == "mae" else "reg:squarederror"
        parameters = {
            "objective": {"binary": "binary:logistic", "multiclass": "multi:softprob"}.get(target.type, regression),
            "eta": 0.07,
            "max_depth": int(np.log2(size.leaves)) + 1,
            "min_child_weight": size.leaf_rows * (1 if target.type == "regression" else 0.05),
            "lambda": size.l2,
            "subsample": 0.7,
            "colsample_bytree": size.column_share,
            "max_bin": 64,
            "max_cat_threshold": 8,
            "seed": self.recipe.seed,
            "seed_per_iteration": True,  # its generator belongs to the thread, and steps move between threads
            "nthread": self.threads,
        } | ({"num_class": target.classes} if target.type == "multiclass" else {})
        data, held = self._data(x, y), [self._data(holdout)] if len(holdout) else []
        self.booster = xgboost.Booster(parameters, [data, *held])
        for step in range(MAX_STEPS):
            for tree in range(TREES_A_STEP):
                self.booster.update(data, step * TREES_A_STEP + tree)
            yield self.booster.predict(held[0], output_margin=True).astype(float) if held else np.zeros(0)

    def raw(self, x: np.ndarray) -> np.ndarray:
        return self.booster.predict(self._data(x), output_margin=True).astype(float)

    def contributions(self, x: np.ndarray) -> np.ndarray:
        return self.booster.predict(self._data(x), pred_contribs=True).reshape(len(x), -1, x.shape[1] + 1)[:, :, :-1]

    def save(self, stem: Path) -> None:
        self.booster.save_model(stem.with_suffix(".ubj"))

    def load(self, stem: Path) -> None:
        import xgboost

        self.booster = xgboost.Booster(model_file=stem.with_suffix(".ubj"))

    def _data(self, x: np.ndarray, y: np.ndarray | None = None) -> Any:
        import xgboost

        types = ["c" if code.kind == "category" else "q" for code in self.codes for _ in range(code.width)]
        return xgboost.DMatrix(x, y, feature_types=types, enable_categorical=True, nthread=self.threads)
