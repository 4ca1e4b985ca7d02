"""An axis: its range, its ticks, and where a value falls on it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

MARGIN = 0.06


@dataclass(frozen=True)
class Axis:
    label: str = ""
    limits: tuple[float, float] | None = None
    """Without them, the axis covers the data with a margin."""
    ticks: Mapping[float, str] | None = None
    """Positions and their names, in place of round numbers."""
    log: bool = False
    percent: bool = False

    def linear(self, values: ArrayLike) -> np.ndarray:
        """Values as they are spaced on the axis. Those that it cannot show are not finite."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log10(np.asarray(values, float)) if self.log else np.asarray(values, float)


class Scale:
    """An axis fitted to its data and laid from the coordinate `start` to `end`."""

    def __init__(self, axis: Axis, values: ArrayLike, start: float, end: float) -> None:
        self.axis, self.start, self.end = axis, start, end
        known = axis.linear(axis.limits or values)
        known = known[np.isfinite(known)]
        low, high = (float(known.min()), float(known.max())) if len(known) else (0.0, 1.0)
        is_flat = high - low <= 1e-9 * abs(high)
        margin = (0.1 * abs(high) or 1) if is_flat else 0 if axis.limits else MARGIN * (high - low)
        self.low, self.high = low - margin, high + margin

    def place(self, values: ArrayLike) -> np.ndarray:
        return self.start + (self.axis.linear(values) - self.low) / (self.high - self.low) * (self.end - self.start)

    def ticks(self, most: int) -> list[tuple[float, str]]:
        """Coordinates with their names."""
        named = self._round_numbers(most) if self.axis.ticks is None else self.axis.ticks
        return [(float(self.place(value)), name) for value, name in named.items()]

    def _round_numbers(self, most: int) -> dict[float, str]:
        if not self.axis.log:
            values = _steps(self.low, self.high, most)
        elif self.high - self.low < 1:
            values = _steps(10**self.low, 10**self.high, most)
        else:
            powers = range(math.floor(self.low), math.ceil(self.high) + 1, math.ceil((self.high - self.low) / most))
            factors = (1, 3) if self.high - self.low < most / 2 else (1,)
            values = [f * 10.0**p for p in powers for f in factors if self.low <= p + math.log10(f) <= self.high]
        return {value: f"{100 * value:.6g}%" if self.axis.percent else short(value) for value in values}


def _steps(low: float, high: float, most: int) -> list[float]:
    unit = 10.0 ** math.floor(math.log10((high - low) / most))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if (high - low) / (unit * factor) <= most)
    return [i * step for i in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)]


def short(value: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if max(size, 1e4) <= abs(value) < 1e12:
            return f"{value / size:.6g}{suffix}"
    return f"{value:.6g}"
