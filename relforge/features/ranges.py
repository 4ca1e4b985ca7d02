"""Find which of a scan's events each task row reads, by binary search in their order of key and time.

DuckDB's ASOF join and window functions can do the same, but take several times as long.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from relforge.features.once import once
from relforge.features.rewrite import AS_OF
from relforge.features.rows import KEY
from relforge.features.scan import Scan, oldest_first
from relforge.features.shape import VISIBLE_AT, Bound, Shape
from relforge.features.spans import Spans

EARLIEST, LATEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


@dataclass(frozen=True, eq=False)
class Selection:
    """The distinct sets of events that task rows read: `spans` of the events, then `picked_spans` of `picked`."""

    which: np.ndarray
    """For each task row, the number of its set. Set 0 is empty."""
    spans: Spans
    picked: np.ndarray
    picked_spans: Spans

    @property
    def size(self) -> int:
        return 1 + len(self.spans.lo) + len(self.picked_spans.lo)


class Clock:
    """A time of each event, as an integer that sorts by key first."""

    def __init__(self, keys: np.ndarray, times: np.ndarray) -> None:
        self._distinct, ranks = np.unique(times, return_inverse=True)
        self.stamps = keys * (len(self._distinct) + 1) + ranks + 1
        self.is_sorted = bool((self.stamps[1:] >= self.stamps[:-1]).all())

    def stamp(self, keys: np.ndarray, moments: np.ndarray, which: np.ndarray) -> np.ndarray:
        """The greatest stamp that is not after each key's moment, `moments[which]`."""
        return np.asarray(keys * (len(self._distinct) + 1) + np.searchsorted(self._distinct, moments, "right")[which])

    @once
    def latest_so_far(self) -> np.ndarray:
        return self.stamps if self.is_sorted else np.maximum.accumulate(self.stamps)

    @once
    def earliest_to_come(self) -> np.ndarray:
        return self.stamps if self.is_sorted else np.minimum.accumulate(self.stamps[::-1])[::-1].copy()


class Ranges:
    """Arrays over task rows are in order of key and time too, so that reads move forward through memory."""

    def __init__(self, scan: Scan) -> None:
        self.scan, self.order, self._row_keys = scan, scan.anchored.order, scan.anchored.sorted_keys
        times = dict.fromkeys([VISIBLE_AT, *(bound.column for shape in scan.shapes for bound in shape.bounds)])
        self._times = scan.engine.arrow(f"SELECT {KEY}, {', '.join(times)} FROM {scan.events}")
        self._keys, self.size = self._times[KEY].to_numpy(), len(self._times)
        self._clocks: dict[tuple[str, int], Clock] = {}
        self._ranks: dict[str, np.ndarray] = {}
        self._selections: dict[str, Selection] = {}

    def limits(self, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
        """For each task row, positions before and from which it reads no event."""
        lo, hi = self._visible
        for bound in shape.bounds:
            clock, stamps = self._test(bound)
            if bound.operator.startswith(">"):
                lo = np.maximum(lo, np.searchsorted(clock.latest_so_far, stamps, "right"))
            else:
                hi = np.minimum(hi, np.searchsorted(clock.earliest_to_come, stamps, "right"))
        return lo, hi

    def select(self, shape: Shape) -> Selection:
        """Exactly the events that pass the shape's bounds and limit."""
        if (name := f"{shape.bounds} {shape.order} {shape.limit}") not in self._selections:
            self._selections[name] = self._select(shape)
        return self._selections[name]

    def _select(self, shape: Shape) -> Selection:
        lo, hi = self.limits(shape)
        rows = np.flatnonzero(lo < hi)
        whole = Spans(lo[rows], hi[rows])
        kept = Spans(np.maximum(whole.lo, whole.hi - shape.limit), whole.hi) if shape.limit else whole
        # An event may become visible out of turn, as one that is dated before its parent does.
        disturbed = self._disturbed(shape, rows, whole, kept)
        lo, hi = kept.lo[~disturbed], kept.hi[~disturbed]
        is_new = np.ones(len(lo), bool)
        is_new[1:] = (lo[1:] != lo[:-1]) | (hi[1:] != hi[:-1])
        which = np.zeros(len(self.order), np.intp)
        which[self.order[rows[~disturbed]]] = np.cumsum(is_new)
        owners, picked = self._pick(shape, rows[disturbed], Spans(whole.lo[disturbed], whole.hi[disturbed]))
        owners, starts = np.unique(owners, return_index=True)
        which[self.order[owners]] = is_new.sum() + 1 + np.arange(len(owners))
        return Selection(which, Spans(lo[is_new], hi[is_new]), picked, Spans(starts, np.r_[starts, len(picked)][1:]))

    def _disturbed(self, shape: Shape, rows: np.ndarray, whole: Spans, kept: Spans) -> np.ndarray:
        """Whether each of `kept` differs from what its row should read."""
        disturbed = np.zeros(len(rows), bool)
        for bound in (bound for bound in shape.bounds if not self._clock_of(bound).is_sorted):
            clock, stamps = self._test(bound)
            if bound.operator.startswith(">"):
                disturbed |= whole.extreme(clock.stamps, np.minimum) <= stamps[rows]
            else:
                disturbed |= whole.extreme(clock.stamps, np.maximum) > stamps[rows]
        if shape.limit and (np.diff(ranks := self._rank(shape)) < 0).any():
            cut = np.flatnonzero(whole.lo < kept.lo)
            dropped = Spans(whole.lo[cut], kept.lo[cut]).extreme(ranks, np.maximum)
            disturbed[cut] |= dropped > Spans(kept.lo[cut], kept.hi[cut]).extreme(ranks, np.minimum)
        return disturbed

    def _pick(self, shape: Shape, rows: np.ndarray, spans: Spans) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a row and an event that it reads, found by testing every event in its span."""
        owners, events = np.repeat(rows, spans.sizes), spans.members
        for bound in shape.bounds if len(rows) else ():
            clock, stamps = self._test(bound)
            passes = (clock.stamps[events] > stamps[owners]) == bound.operator.startswith(">")
            owners, events = owners[passes], events[passes]
        if shape.limit and len(events):
            events = events[np.argsort(owners * self.size + self._rank(shape)[events])]
            is_last = np.searchsorted(owners, owners, "right") - np.arange(len(owners)) <= shape.limit
            owners, events = owners[is_last], events[is_last]
        return owners, events

    @once
    def _visible(self) -> tuple[np.ndarray, np.ndarray]:
        first = np.searchsorted(self._keys, self._row_keys)
        if not self.scan.source.visible_at:
            return first, np.searchsorted(self._keys, self._row_keys, "right")
        clock, stamps = self._test(Bound(VISIBLE_AT, "<=", AS_OF))
        return first, np.searchsorted(clock.stamps, stamps, "right")

    def _test(self, bound: Bound) -> tuple[Clock, np.ndarray]:
        """The bound's clock, and each row's stamp: a lower bound admits the greater ones, an upper one the rest."""
        clock, (moments, which) = self._clock_of(bound), self.scan.rows.moments(bound.moment)
        return clock, clock.stamp(self._row_keys, moments - (bound.operator in (">=", "<")), which[self.order])

    def _clock_of(self, bound: Bound) -> Clock:
        column = self._times[bound.column]
        # NULL fails every bound.
        never = 0 if not column.null_count else EARLIEST if bound.operator.startswith(">") else LATEST
        if (key := (VISIBLE_AT if column.equals(self._times[VISIBLE_AT]) else bound.column, never)) not in self._clocks:
            self._clocks[key] = Clock(self._keys, column.cast(pa.int64()).fill_null(never).to_numpy())
        return self._clocks[key]

    def _rank(self, shape: Shape) -> np.ndarray:
        """Each event's place among its key's, where those that LIMIT keeps come last."""
        order = ", ".join([KEY, *oldest_first(shape.order), "rowid"])
        if order not in self._ranks:
            events = self.scan.engine.arrow(f"SELECT rowid FROM {self.scan.events} ORDER BY {order}")[0].to_numpy()
            self._ranks[order] = np.empty(self.size, np.intp)
            self._ranks[order][events] = np.arange(self.size)
        return self._ranks[order]
