"""What to predict: the contents of task.yaml."""

from datetime import datetime
from pathlib import Path
from typing import Literal

import yaml
from pydantic import BaseModel

TaskType = Literal["binary", "multiclass", "regression"]
Metric = Literal["auroc", "average_precision", "accuracy", "macro_f1", "mae", "rmse"]


class Task(BaseModel):
    description: str = ""
    entity: str
    type: TaskType | None = None
    metric: Metric | None = None
    hide: list[str] = []
    freeze: datetime | None = None
    labels: Path | None = None
    horizon: str | None = None
    split: str = "split"

    @classmethod
    def load(cls, path: str | Path) -> "Task":
        fields = yaml.safe_load(Path(path).read_text())
        return cls(**fields | {"labels": Path(path).parent / fields["labels"]})
