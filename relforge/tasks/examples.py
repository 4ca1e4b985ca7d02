"""A task made concrete on one database: labelled rows, their split, and what they may see."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import pandas as pd

from relforge.database.visibility import Visibility
from relforge.tasks.task import Metric, Task, TaskType

CUTOFF = "cutoff"


@dataclass(frozen=True)
class Examples:
    """`rows` has the entity's key columns and, with time, `cutoff` (naive UTC); `labels` and `split` align with it.

    Class labels are positions in `classes`, and the positive class of a binary task is 1. `split` holds
    "train", "val" and "test".
    """

    task: Task
    type: TaskType
    metric: Metric
    rows: pd.DataFrame
    labels: np.ndarray
    split: np.ndarray
    classes: list[Any]
    horizon: timedelta | None
    visibility: Visibility
    notices: tuple[str, ...] = ()
    history: tuple[tuple[str, str], ...] = ()
    """For a forecast, (description, feature SQL) of its own aggregates over past windows."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Each `table.column` that is hidden because it seems to give the label away, with the reason."""
    doubts: dict[str, str] = field(default_factory=dict)
    """Each `table.column` or `table.*` that is used although its time is in doubt, with a clause that says why."""

    @property
    def split_by_time(self) -> bool:
        if not self.visibility.timed:
            return False
        cutoffs = self.rows[CUTOFF]
        return bool(cutoffs[self.split == "train"].max() <= cutoffs[self.split == "val"].min())

    @property
    def as_of(self) -> datetime | None:
        """The moment at which profiles, vocabularies and exploratory queries see the database; None for all of it."""
        moments = [self.visibility.freeze]
        if self.split_by_time:
            moments.append(self.rows[CUTOFF][self.split == "val"].min().to_pydatetime())
        return min((moment for moment in moments if moment), default=None)
