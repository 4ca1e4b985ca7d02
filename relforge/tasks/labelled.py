"""Rows with their labels, from any of a task's three sources."""

from dataclasses import dataclass, field

import pandas as pd

from relforge.database.visibility import Visibility
from relforge.tasks.task import SplitDates, TaskType
from relforge.tasks.times import Span

LABEL = "_rf_label"
SPLIT = "_rf_split"


@dataclass
class Labelled:
    """`frame` has the key, any `cutoff` and LABEL. It may have SPLIT from the source, and GROUP."""

    frame: pd.DataFrame
    visibility: Visibility
    origin: str
    """How messages name the source of the labels."""
    horizon: Span | None = None
    type: TaskType | None = None
    """The type that the source implies, if any."""
    dates: SplitDates | None = None
    hidden: set[tuple[str, str]] = field(default_factory=set)
    """Columns that the labels or the split were read from."""
    notices: list[str] = field(default_factory=list)

    def drop(self, rows: pd.Series, reason: str) -> None:
        if count := int(rows.sum()):
            self.frame = self.frame[~rows].reset_index(drop=True)
            self.notices.append(f"Left out {count:,} row{'s' * (count > 1)} {reason}.")
