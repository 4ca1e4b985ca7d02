"""Between labels and a network's outputs."""

import numpy as np
from pydantic import BaseModel
from scipy.special import expit, softmax

from relforge.tasks.task import Metric, TaskType


class Target(BaseModel):
    type: TaskType
    metric: Metric
    outputs: int = 1
    centre: float = 0
    scale: float = 1

    @classmethod
    def fit(cls, labels: np.ndarray, task_type: TaskType, metric: Metric, n_classes: int) -> "Target":
        if task_type != "regression":
            return cls(type=task_type, metric=metric, outputs=n_classes if task_type == "multiclass" else 1)
        centre = np.median(labels) if metric == "mae" else np.mean(labels)
        return cls(type=task_type, metric=metric, centre=centre, scale=np.std(labels) or 1)

    def wanted(self, labels: np.ndarray) -> np.ndarray:
        """Labels as the loss takes them."""
        if self.type == "multiclass":
            return labels.astype(np.int64)
        return ((labels[:, None] - self.centre) / self.scale).astype(np.float32)

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        if self.type == "multiclass":
            return softmax(outputs, axis=1)
        return expit(outputs[:, 0]) if self.type == "binary" else outputs[:, 0] * self.scale + self.centre
