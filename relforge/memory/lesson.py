"""What one trial taught."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Share = Literal["schema", "stats", "rows"]
"""From the strictest to the most open."""


class Written(BaseModel):
    """A feature that a model or a user wrote."""

    name: str
    sql: str
    reason: str = ""
    kind: Literal["values", "bag"] = "values"


class Lesson(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: Literal[1] = 1
    """Lessons in another format stay in the log, unread."""
    id: str
    """Unique among all the runs that share a memory."""
    text: str
    run: str
    round: int = 0
    task: str
    tables: list[str] = []
    share: Share
    """What its writer was allowed to see."""
    kept: bool
    gain: float | None = None
    feature: Written | None = None

    @property
    def subject(self) -> str:
        """The text that a query is compared with."""
        feature = [self.feature.name, self.feature.reason] if self.feature else []
        return " ".join([self.text, self.task, *self.tables, *feature])
