"""A regularised linear model. It extrapolates where trees cannot, and it is the better reader of bags."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import sparse

from relforge.ml.encoding import spans
from relforge.ml.learners.base import Learner

STRENGTHS = (0.001, 0.004, 0.016, 0.06, 0.25, 1.0, 4.0)
# The length of a row's bag, where a standardised number has 1: a bag is many weak signals.
BAG_LENGTH = 8
CATEGORY_LENGTH = 2
ABSENT_CLASS = -8


class Linear(Learner):
    state: dict[str, np.ndarray]

    @property
    def patience(self) -> int:
        return 1

    def steps(self, x: np.ndarray, y: np.ndarray, holdout: np.ndarray) -> Iterator[np.ndarray]:
        self._learn_scales(x)
        z, held = self._expand(x), self._expand(holdout)
        for _ in self._regress(z, y) if self.target.type == "regression" else self._classify(z, y):
            yield self._apply(held)

    def raw(self, x: np.ndarray) -> np.ndarray:
        return self._apply(self._expand(x))

    def contributions(self, x: np.ndarray) -> np.ndarray:
        z = self._expand(x)
        return self._by_column([z * weights for weights in self.state["weights"]], x.shape[1])

    def save(self, stem: Path) -> None:
        np.savez(stem.with_suffix(".npz"), allow_pickle=False, **self.state)

    def load(self, stem: Path) -> None:
        with np.load(stem.with_suffix(".npz")) as stored:
            self.state = dict(stored)

    def _apply(self, z: np.ndarray) -> np.ndarray:
        raw = z @ self.state["weights"].T + self.state["bias"]
        return raw if self.target.type == "multiclass" else raw[:, 0]

    def _classify(self, z: np.ndarray, y: np.ndarray) -> Iterator[None]:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression

        # Stopping early is meant: the next, weaker penalty starts from here. Folds run in threads, so this is global.
        warnings.filterwarnings("ignore", category=ConvergenceWarning, module="sklearn.linear_model")
        model = LogisticRegression(warm_start=True, max_iter=30, tol=1e-3)
        data = sparse.csr_array(z) if np.count_nonzero(z[:200]) < 0.1 * z[:200].size else z
        for strength in STRENGTHS:
            model.set_params(C=strength).fit(data, y)
            self.state |= {"weights": model.coef_.astype(float), "bias": model.intercept_.astype(float)}
            if self.target.type == "multiclass":
                present = model.classes_[-len(model.coef_) :]
                weights, bias = (
                    np.zeros((self.target.classes, z.shape[1])),
                    np.full(self.target.classes, ABSENT_CLASS, float),
                )
                bias[model.classes_] = 0
                weights[present], bias[present] = model.coef_, model.intercept_
                self.state |= {"weights": weights, "bias": bias}
            yield

    def _regress(self, z: np.ndarray, y: np.ndarray) -> Iterator[None]:
        from sklearn.linear_model import Ridge

        weight = np.ones(len(y))
        for strength in STRENGTHS:
            model = Ridge(alpha=2 / strength).fit(z.astype(float), y, sample_weight=weight)
            self.state |= {"weights": model.coef_[None, :], "bias": np.array([model.intercept_])}
            if self.target.metric == "mae":
                # Reweighting by the last step's errors turns squared loss into nearly absolute loss.
                errors = np.abs(y - self._apply(z))
                weight = 1 / np.maximum(errors, np.median(errors) + 1e-12)
                weight /= weight.mean()
            yield

    def _columns(self, kind: str) -> list[tuple[slice, int]]:
        pairs = zip(self.codes, spans(self.codes), strict=True)
        return [(span, len(code.values)) for code, span in pairs if code.kind == kind]

    def _learn_scales(self, x: np.ndarray) -> None:
        sample = x[:: max(1, len(x) // 10_000)]
        numbers = np.array([span.start for span, _ in self._columns("number")], int)
        values = sample[:, numbers].astype(float)
        missing = np.isnan(values)
        ordered, present = np.sort(values, axis=0), np.maximum((~missing).sum(axis=0), 1)
        middle = np.nan_to_num(ordered[present // 2, np.arange(len(numbers))])
        deviations = np.nan_to_num(values - middle)
        width = np.abs(deviations).sum(axis=0) / present
        width[width == 0] = 1
        squeezed = np.arcsinh(deviations / width)
        # Columns that are missing equally often are nearly always missing together, and need one flag.
        counts, flagged = np.unique(missing.sum(axis=0), return_index=True)
        self.state = {
            "numbers": numbers,
            "middle": middle,
            "width": width,
            "mean": squeezed.mean(axis=0),
            "spread": np.maximum(squeezed.std(axis=0), 0.3),
            "flagged": numbers[flagged[counts > 0]],
            "rarity": 1 + np.log((1 + len(sample)) / (1 + np.count_nonzero(sample, axis=0))),
        }

    def _expand(self, x: np.ndarray) -> np.ndarray:
        """Squeezed and standardised numbers, flags for missing ones, one-hot categories and TF-IDF bags."""
        state: dict[str, np.ndarray] = {
            name: values.astype(np.float32) if values.dtype == float else values for name, values in self.state.items()
        }
        squeezed = np.arcsinh(np.nan_to_num((x[:, state["numbers"]] - state["middle"]) / state["width"]))
        parts = [np.clip((squeezed - state["mean"]) / state["spread"], -6, 6), np.isnan(x[:, state["flagged"]])]
        parts += [
            np.float32(CATEGORY_LENGTH) * (x[:, span] == np.arange(size)) for span, size in self._columns("category")
        ]
        for span, _ in self._columns("bag"):
            weighted = np.arcsinh(x[:, span]) * state["rarity"][span]
            parts.append(BAG_LENGTH * weighted / np.maximum(np.linalg.norm(weighted, axis=1, keepdims=True), 1e-9))
        return np.hstack(parts, dtype=np.float32)

    def _by_column(self, classes: list[np.ndarray], columns: int) -> np.ndarray:
        """Each class's amounts for the expanded columns, summed by the matrix column that they come from."""
        parts = [self.state["numbers"], self.state["flagged"]]
        parts += [np.full(size, span.start) for span, size in self._columns("category")]
        parts += [np.arange(span.start, span.stop) for span, _ in self._columns("bag")]
        origin = np.concatenate(parts).astype(int)
        gather = sparse.csr_array((np.ones(len(origin)), (np.arange(len(origin)), origin)), (len(origin), columns))
        return np.stack([amounts @ gather for amounts in classes], axis=1)
