"""LightGBM, with a loss that matches the metric."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from relforge.ml.encoding import spans
from relforge.ml.learners.trees import MAX_STEPS, Size, Trees

PAPER_STEPS = 25
LEVEL_COLUMNS, LEVEL_FLOOR = 12, 0.3


class LightGBM(Trees):
    def steps(self, x: np.ndarray, y: np.ndarray, holdout: np.ndarray) -> Iterator[np.ndarray]:
        import lightgbm

        self._choose_columns(x, y)
        if self.recipe.scaled:
            self.state["level"] = self._find_level(x, y)
        scale, x = self._scale(x), self._read(x)
        parameters = self._parameters(*x.shape)
        # Weighting by the scale makes the absolute error of the multiple equal that of the value. Under squared
        # error it makes a leaf's multiple its total value over its total scale, which keeps the mean right.
        weight = scale / scale.mean() if self.state.get("level") else None
        data = lightgbm.Dataset(x, y / scale, weight=weight, categorical_feature=self.categories, params=parameters)
        self.booster = lightgbm.Booster(parameters, data)
        held, margin = np.ascontiguousarray(self._read(holdout)), np.zeros(1)
        for step in range(PAPER_STEPS if self.recipe.variant == "paper" else MAX_STEPS):
            start = self.booster.current_iteration()
            if step:  # LightGBM's silence is set for each thread, and this step may run in one that has not heard of it
                self.booster.predict(x[:1], num_iteration=1, num_threads=self.threads, verbose=-1)
            for _ in range(self.stride):
                self.booster.update()
            if step and self.booster.current_iteration() == start:
                return
            margin = margin + self._margin(held, start) if len(held) else margin
            yield self._finish(holdout, margin)

    def raw(self, x: np.ndarray) -> np.ndarray:
        return self._finish(x, self._margin(self._read(x)))

    def gains(self, steps: int) -> np.ndarray:
        """For each code, the loss that its splits removed in the first `steps` steps."""
        gains = self._spread(self.booster.feature_importance("gain", steps * self.stride))
        if level := self.state.get("level"):  # no split shows their worth, yet every prediction is their multiple
            gains[level[0]] += np.sign(level[1]) * gains.max() / 2
        return np.add.reduceat(gains, [span.start for span in spans(self.codes)])

    def contributions(self, x: np.ndarray) -> np.ndarray:
        read = self._read(x)
        found = np.asarray(self.booster.predict(read, pred_contrib=True)).reshape(len(x), -1, read.shape[1] + 1)
        parts, base = self._spread(found[:, :, :-1]), found[:, :, -1:]
        if self.recipe.variant == "counts":
            # Shares of the change in the logarithm, applied to the change in the value.
            change = parts.sum(axis=2, keepdims=True)
            return parts * np.exp(base) * np.divide(np.expm1(change), change, np.ones_like(change), where=change != 0)
        scale = self._scale(x)[:, None]
        if level := self.state.get("level"):
            parts[:, :, level[0]] += base * (self._terms(x) / scale)[:, None, :]
        return parts * scale[:, :, None]

    def save(self, stem: Path) -> None:
        super().save(stem)
        stem.with_suffix(".txt").write_text(self.booster.model_to_string())

    def load(self, stem: Path) -> None:
        import lightgbm

        super().load(stem)
        self.booster = lightgbm.Booster(model_str=stem.with_suffix(".txt").read_text())

    def _margin(self, x: np.ndarray, start_iteration: int = 0) -> np.ndarray:
        return np.asarray(self.booster.predict(x, start_iteration, raw_score=True, num_threads=self.threads))

    def _finish(self, x: np.ndarray, margin: np.ndarray) -> np.ndarray:
        if self.state.get("level"):
            return margin * self._scale(x)
        return np.exp(margin) if self.recipe.variant == "counts" else margin

    def _scale(self, x: np.ndarray) -> np.ndarray:
        return self._terms(x).sum(axis=1) + self.state["level"][2] if self.state.get("level") else np.ones(len(x))

    def _terms(self, x: np.ndarray) -> np.ndarray:
        columns, factors, _ = self.state["level"]
        return np.asarray(np.nan_to_num(x[:, columns].astype(float)).clip(0) * factors)

    def _find_level(self, x: np.ndarray, y: np.ndarray) -> list[Any]:
        """The columns to whose weighted sum the target is most nearly proportional, their weights and a floor."""
        from scipy.optimize import nnls

        stride = max(1, len(x) // 20_000)
        numbers = np.flatnonzero(self._kinds == "number")
        levels, y = np.nan_to_num(x[::stride, numbers].astype(float)).clip(0), y[::stride]
        size, means = float(np.abs(y).mean()), levels.mean(axis=0)
        factors = size / np.where(means > 0, means, 1)
        errors = np.where(means > 0, np.abs(y[:, None] - levels * factors).mean(axis=0), np.inf)
        best = np.argsort(errors, kind="stable")[:LEVEL_COLUMNS]
        best = best[errors[best] < np.abs(y - y.mean()).mean()]
        if not len(best):
            return []
        levels = levels[:, best] * factors[best]
        # Errors count relative to a rough level, so that a few huge rows do not decide.
        rough = levels.mean(axis=1) + LEVEL_FLOOR * size
        shares = nnls(levels / rough[:, None], np.minimum(y / rough, 5))[0]
        weights = factors[best] * shares / (shares.sum() or 1)
        return [numbers[best].tolist(), weights.tolist(), LEVEL_FLOOR * size]

    def _parameters(self, rows: int, columns: int) -> dict[str, Any]:
        variant, size, target = self.recipe.variant, Size.of(rows, columns), self.target
        objective = target.type if target.type != "regression" else "l1" if target.metric == "mae" else "l2"
        common = {
            "objective": "poisson" if variant == "counts" else objective,
            "num_class": target.classes if target.type == "multiclass" else 1,
            "metric": "none",
            "seed": self.recipe.seed,
            "num_threads": self.threads,
            "deterministic": True,
            "force_col_wise": True,
            "verbose": -1,
        }
        if variant == "paper":
            return common | {"learning_rate": 0.05, "num_leaves": 10, "feature_fraction": 0.8}
        rate = {"quick": 0.12, "random": 0.08}.get(variant, 0.05) / self.care
        return common | {
            # With a tree for each class, a round does much more.
            "learning_rate": rate * (1.5 if target.type == "multiclass" else 1),
            "num_leaves": size.leaves * (2 if variant == "random" and rows < 20_000 else 1),
            "min_data_in_leaf": size.leaf_rows,
            "min_sum_hessian_in_leaf": 0.2,
            "lambda_l2": size.l2,
            "feature_fraction": size.column_share,
            "bagging_fraction": 0.8,
            "bagging_freq": 1,
            "extra_trees": variant == "random",
            "max_bin": 31 if variant == "quick" else 63,
            "min_data_in_bin": 1 if rows < 1000 else 3,
            "bin_construct_sample_cnt": 4_000 if variant == "quick" else 20_000,
            "enable_bundle": False,
            "min_data_per_group": max(10, 2 * size.leaf_rows),
            "cat_smooth": 20,
            "cat_l2": 30,
            "max_cat_threshold": 8,
        }
