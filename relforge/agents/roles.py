"""The four roles of the loop, behind one interface. Agents propose; code decides what is kept."""

from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable

from pydantic import BaseModel

from relforge.features.feature import Feature
from relforge.ml.validation import Effect

Selection = dict[str, list[str]]
"""The tables that matter, each with the columns that do."""


class Trial(BaseModel):
    """What became of one proposed feature."""

    round: int
    feature: Feature
    outcome: Literal["kept", "rejected", "unused", "failed", "duplicate", "passed over"]
    """`rejected` by validation, `unused` by the model, or `passed over` by the reasoning filter."""
    effect: Effect | None = None
    alone: bool = False
    """Whether `effect` is this feature's own, or that of the batch it came in."""
    share: float = 0
    """Its part of the model's gain, once added."""
    error: str | None = None
    may_quote_cells: bool = False
    """Whether `error` comes from the engine. It then reaches a model only through `Sharing`."""

    @property
    def sentence(self) -> str:
        """The result in words, without any text that could quote a cell."""
        said = f"{self.feature.name}: {self.outcome}"
        if self.error and not self.may_quote_cells:
            return f"{said}. {self.error}"
        if not self.effect:
            return f"{said}."
        change = f"{self.effect.before:.4f} to {self.effect.after:.4f} (standard error {self.effect.error:.4f})"
        subject = "it" if self.alone else "its batch"
        return f"{said}; {subject} moved the score from {change}, with {self.share:.1%} of the model's gain."


@dataclass(frozen=True)
class Briefing:
    """Where the search stands."""

    round: int
    steps: list[list[Feature]]
    trials: list[Trial]
    selection: Selection
    hint: str = ""
    """What the user has asked the generators to try."""


class Agents(Protocol):
    name: str

    def select_schema(self, briefing: Briefing) -> Selection: ...

    def generate(self, briefing: Briefing, instance: int) -> list[Feature]:
        """The proposals of one instance, counted from 0. Instances run at the same time.

        An UnusableReply loses only this instance's part.
        """

    def shortlist(self, briefing: Briefing, candidates: list[Feature]) -> list[Feature]:
        """The candidates that are worth computing, best first."""

    def reflect(self, briefing: Briefing, trials: list[Trial]) -> None:
        """Put the lessons of this round's trials into memory."""


@runtime_checkable
class Metered(Protocol):
    """Agents whose work is paid for."""

    @property
    def exhausted(self) -> str:
        """Which budget has ended, if one has."""
