"""A run's time budget, as deadlines on the monotonic clock."""

import time
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Budget:
    seconds: float | None = None
    began: float = field(default_factory=time.monotonic)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.began

    def rest(self, reserve: float) -> "Budget":
        """What is left from now, less `reserve` seconds."""
        return Budget(max(1e-3, self.seconds - self.elapsed - reserve)) if self.seconds else self

    def at(self, share: float) -> float:
        """The moment at which this share of the budget is spent."""
        return self.began + share * self.seconds if self.seconds else float("inf")

    def left_until(self, share: float) -> float:
        return self.at(share) - time.monotonic()
