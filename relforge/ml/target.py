"""What is predicted, and the scale on which models add up: log-odds, log-probabilities, or the value itself."""

import numpy as np
from pydantic import BaseModel, ConfigDict
from scipy.special import expit, log_softmax, softmax

from relforge.ml import metrics
from relforge.tasks.task import Metric, TaskType


class Target(BaseModel):
    model_config = ConfigDict(frozen=True)

    type: TaskType
    metric: Metric
    classes: int = 0
    non_negative: bool = False
    """Whether predicted values stop at zero."""

    def predictions(self, raw: np.ndarray) -> np.ndarray:
        if self.type == "regression":
            return np.maximum(raw, 0) if self.non_negative else raw
        return expit(raw) if self.type == "binary" else softmax(raw, axis=1)

    def raw(self, predictions: np.ndarray) -> np.ndarray:
        if self.type == "regression":
            return predictions
        clipped = np.clip(predictions, 1e-6, 1 - 1e-6)
        return np.log(clipped / (1 - clipped)) if self.type == "binary" else np.log(clipped)

    def losses(self, labels: np.ndarray, raw: np.ndarray) -> np.ndarray:
        """For each row, the loss that matches the metric. It is steadier than a metric of ranks or decisions."""
        if self.type == "binary":
            return np.logaddexp(0, np.where(labels == 1, -raw, raw))
        if self.type == "multiclass":
            return -log_softmax(raw, axis=1)[np.arange(len(labels)), labels]
        return np.abs(labels - raw) ** (1 if self.metric == "mae" else 2)

    def score(self, labels: np.ndarray, raw: np.ndarray) -> float:
        return metrics.score(self.metric, labels, self.predictions(raw))

    def constant(self, labels: np.ndarray) -> np.ndarray:
        """The best raw prediction that knows nothing of the row."""
        if self.type == "regression":
            return np.asarray(np.median(labels) if self.metric == "mae" else np.mean(labels))
        shares = (np.bincount(labels, minlength=self.classes) + 0.1) / (len(labels) + 0.1 * self.classes)
        return self.raw(shares[1] if self.type == "binary" else shares)
