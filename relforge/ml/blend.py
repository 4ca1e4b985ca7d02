"""Choose how to combine learners, from their out-of-fold predictions."""

import numpy as np
from pydantic import BaseModel
from threadpoolctl import threadpool_limits

from relforge.ml import metrics
from relforge.ml.target import Target

# How many rows' worth of evidence it takes to move away from an even blend.
PRIOR_ROWS = 16
LEAST_WEIGHT = 0.07
BALANCES = (0, 0.25, 0.5, 0.75, 1)


class Blend(BaseModel):
    """A weighted sum on the raw scale. Fitted by log loss, it also calibrates the probabilities."""

    weights: dict[str, float]
    bias: list[float] = [0]
    class_weights: list[float] = []
    """Multiplies the probabilities before a class is picked: macro F1 pays for favouring rare classes."""

    def raw(self, members: dict[str, np.ndarray]) -> np.ndarray:
        return np.asarray(sum(weight * members[name] for name, weight in self.weights.items()) + np.array(self.bias))

    def decisions(self, predictions: np.ndarray) -> np.ndarray:
        """The predictions as the metric should see them."""
        if not self.class_weights:
            return predictions
        return (predictions if predictions.ndim == 2 else np.c_[1 - predictions, predictions]) * self.class_weights


def fit_blend(target: Target, labels: np.ndarray, members: dict[str, np.ndarray]) -> Blend:
    blend = _solve(target, labels, members)
    floor = min(LEAST_WEIGHT, max(blend.weights.values()))
    if useful := {name: raw for name, raw in members.items() if blend.weights[name] >= floor}:
        blend = _solve(target, labels, useful) if len(useful) < len(members) else blend
    if target.metric != "macro_f1":
        return blend
    predictions = target.predictions(blend.raw(members))
    rarity = 1 / (np.bincount(labels, minlength=target.classes) + 2)
    options = [blend.model_copy(update={"class_weights": (rarity**power).tolist()}) for power in BALANCES]
    scores = np.array([metrics.score("macro_f1", labels, option.decisions(predictions)) for option in options])
    # F1 on few rows is jumpy, so each option is judged together with its neighbours.
    return options[int(np.argmax(np.convolve(np.pad(scores, 1, mode="edge"), [1, 2, 1], "valid")))]


def _solve(target: Target, labels: np.ndarray, members: dict[str, np.ndarray]) -> Blend:
    from scipy.optimize import minimize

    count, stacked = len(members), np.stack(list(members.values()), axis=-1)
    even = np.r_[np.full(count, 1 / count), [0] * (target.type == "binary")]
    start = even
    unit = 1.0
    if target.type == "regression":
        # Measured against an even blend that misses the largest values by far, real errors would look like nothing.
        options = [stacked.mean(axis=-1), *members.values()]
        losses = [float(target.losses(labels, raw).mean()) for raw in options]
        unit = min(losses) or 1.0
        start = np.vstack([even, np.eye(count)])[np.argmin(losses)]

    def cost(values: np.ndarray) -> float:
        loss = target.losses(labels, stacked @ values[:count] + values[count:].sum()).mean() / unit
        return float(loss + PRIOR_ROWS / len(labels) * ((values - even) ** 2).sum())

    bounds = [(0, None)] * count + [(None, None)] * (len(even) - count)
    # A regression blend stays an average: stretching it would follow the drift of the folds, not the signal.
    constraints = [{"type": "eq", "fun": lambda values: values.sum() - 1}] * (target.type == "regression")
    with threadpool_limits(1, "blas"):  # the last digits depend on the number of threads
        found = minimize(cost, start, method="SLSQP", bounds=bounds, constraints=constraints, options={"maxiter": 40})
    values = found.x
    return Blend(weights=dict(zip(members, values[:count].tolist(), strict=True)), bias=[float(values[count:].sum())])
