"""Stretches of an array, and the aggregates over them that cost the same whatever their length."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from relforge.features.once import once

MAX_MEMBERS = 30_000_000
# Running sums are exact integers, in digits of this many bits. A value then owes nothing to other keys or later events.
DIGIT_BITS, FINEST = 36, 2.0**-48
EXACT = 2.0**53


class Unsuited(Exception):
    """These values need the engine's own aggregate."""


@dataclass(frozen=True, eq=False)
class Spans:
    """The positions from each `lo` up to its `hi`. None is empty."""

    lo: np.ndarray
    hi: np.ndarray

    @once
    def sizes(self) -> np.ndarray:
        return self.hi - self.lo

    @once
    def starts(self) -> np.ndarray:
        """Where each span begins in `members`."""
        return np.cumsum(self.sizes) - self.sizes

    @once
    def members(self) -> np.ndarray:
        if (count := self.sizes.sum()) > MAX_MEMBERS:
            raise Unsuited
        return np.arange(count) + np.repeat(self.lo - self.starts, self.sizes)

    def total(self, running: np.ndarray) -> np.ndarray:
        return np.asarray(running.take(self.hi) - running.take(self.lo))

    def extreme(self, values: np.ndarray, choose: np.ufunc) -> np.ndarray:
        """Two overlapping blocks whose length is a power of two cover any span."""
        found = np.empty(len(self.lo), values.dtype)
        for level, (spans, first, second) in enumerate(self._blocks):
            if level:
                values = choose(values[: -(2 ** (level - 1))], values[2 ** (level - 1) :])
            found[spans] = choose(values.take(first), values.take(second))
        return found

    @once
    def _blocks(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        levels = np.frexp(self.sizes)[1] - 1
        groups = [np.flatnonzero(levels == level) for level in range(levels.max(initial=-1) + 1)]
        return [(spans, self.lo[spans], self.hi[spans] - 2**level) for level, spans in enumerate(groups)]


class Series:
    """One column of events. Each aggregate skips NULL as SQL does, and gives NaN for NULL."""

    FUNCTIONS = ("count", "sum", "avg", "min", "max", "stddevpop", "distinct")

    def __init__(self, column: pa.Array) -> None:
        self.column, self.type = column, column.type

    def result_type(self, function: str) -> pa.DataType:
        is_whole = pa.types.is_integer(self.type) or pa.types.is_boolean(self.type)
        if function in ("count", "distinct") or (function == "sum" and is_whole):
            return pa.int64()
        return self.type if function in ("min", "max") and not pa.types.is_decimal(self.type) else pa.float64()

    def count(self, spans: Spans) -> np.ndarray:
        return spans.total(self._present) if self.column.null_count else np.asarray(spans.sizes)

    def sum(self, spans: Spans) -> np.ndarray:
        return np.where(self.count(spans) > 0, _total(self._sums, spans), np.nan)

    def avg(self, spans: Spans) -> np.ndarray:
        return np.asarray(_total(self._sums, spans) / self.count(spans))

    def min(self, spans: Spans) -> np.ndarray:
        return spans.extreme(self._numbers, np.fmin)

    def max(self, spans: Spans) -> np.ndarray:
        return spans.extreme(self._numbers, np.fmax)

    def stddevpop(self, spans: Spans) -> np.ndarray:
        squared_mean = self.avg(spans) ** 2
        variance = _total(self._squares, spans) / self.count(spans) - squared_mean
        # Where the subtraction has cancelled most digits, the values must be all alike.
        doubtful = np.flatnonzero(variance < 1e-9 * squared_mean + 1e-8)
        alike = Spans(spans.lo[doubtful], spans.hi[doubtful])
        if (self.min(alike) < self.max(alike)).any():
            raise Unsuited
        variance[doubtful] = 0
        return np.asarray(np.sqrt(variance))

    def distinct(self, spans: Spans) -> np.ndarray:
        """A value counts where it does not occur earlier in the span."""
        firsts = self._previous.take(spans.members) < np.repeat(spans.lo, spans.sizes)
        return np.add.reduceat(firsts, spans.starts, dtype=np.int64)

    @once
    def _present(self) -> np.ndarray:
        return _running(self.column.is_valid().to_numpy(zero_copy_only=False))

    @once
    def _numbers(self) -> np.ndarray:
        kind, column = self.type, self.column
        if kind == pa.timestamp("us"):
            column = column.cast(pa.int64())
        elif not any(test(kind) for test in (pa.types.is_integer, pa.types.is_boolean, *_FRACTIONS)):
            raise Unsuited
        numbers = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        if np.count_nonzero(np.abs(numbers) < EXACT) + column.null_count < len(column):
            raise Unsuited
        return np.asarray(numbers)

    @once
    def _addends(self) -> np.ndarray:
        if pa.types.is_timestamp(self.type):
            raise Unsuited
        return np.where(np.isnan(self._numbers), 0, self._numbers) if self.column.null_count else self._numbers

    @once
    def _sums(self) -> dict[float, np.ndarray]:
        return _digits(self._addends)

    @once
    def _squares(self) -> dict[float, np.ndarray]:
        return _digits(self._addends**2)

    @once
    def _previous(self) -> np.ndarray:
        """The position at which each value last occurred: -1 if it is new, and past the end if it is NULL."""
        if pa.types.is_nested(self.type) or pa.types.is_null(self.type) or pa.types.is_interval(self.type):
            raise Unsuited
        column = pc.add(self.column, 0.0) if pa.types.is_floating(self.type) else self.column  # -0.0 is 0.0
        codes = pc.dictionary_encode(column).indices.fill_null(-1).to_numpy()
        order = np.sort(codes.astype(np.int64) << 32 | np.arange(len(codes))) & 0xFFFFFFFF
        previous, repeats = np.full(len(codes), -1), np.flatnonzero(np.diff(codes[order]) == 0)
        previous[order[repeats + 1]] = order[repeats]
        return np.where(codes < 0, len(codes), previous)


_FRACTIONS = (pa.types.is_floating, pa.types.is_decimal)


def _running(values: np.ndarray) -> np.ndarray:
    running = np.zeros(len(values) + 1, np.int64)
    running[1:] = values
    return np.cumsum(running, out=running)  # an overflow cancels in the differences


def _digits(values: np.ndarray) -> dict[float, np.ndarray]:
    """Running sums of each digit that some value has, by that digit's unit."""
    unit, largest, digits = FINEST, np.abs(values).max(initial=0), {}
    while largest >= unit * 2 ** (DIGIT_BITS - 1):
        unit *= 2**DIGIT_BITS
    while unit >= FINEST and values.any():
        digit = np.rint(values * (1 / unit))
        digits[unit] = _running(digit)
        values, unit = values - digit * unit, unit / 2**DIGIT_BITS
    return digits


def _total(digits: dict[float, np.ndarray], spans: Spans) -> np.ndarray:
    return sum((spans.total(running) * unit for unit, running in digits.items()), np.zeros(len(spans.lo)))
