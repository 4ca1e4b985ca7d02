"""Compare the features of scored rows with those at the task's latest cutoffs."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pydantic import BaseModel

from relforge.ml.encoding import Code, spans
from relforge.runs.explain import in_words
from relforge.tasks.examples import CUTOFF

if TYPE_CHECKING:
    from relforge.runs.scorer import Batch

BINS = 10
DRIFTED = 0.25
"""The usual bound on the population stability index for a large shift."""
LEAST_ROWS = 50
SAMPLE_ROWS = 2000
PERIODS = 12
LATEST_SHARE = 0.25


class Bins(BaseModel):
    """Groups of one feature's values. The last group holds the missing ones."""

    edges: list[float]
    """A value is in the first group whose edge it does not pass. Categories go by code, the commonest first."""
    counts: list[int]

    @classmethod
    def learn(cls, code: Code, values: np.ndarray, groups: int = BINS) -> "Bins":
        known = values[~np.isnan(values)]
        if code.kind == "category":
            edges = np.arange(min(groups, len(code.values)) - 1, dtype=float)
        else:
            edges = (
                np.unique(np.quantile(known, np.arange(1, groups) / groups, method="lower")) if len(known) else known
            )
        empty = cls(edges=edges.tolist(), counts=[])
        return cls(edges=empty.edges, counts=empty.count(values).tolist())

    def place(self, values: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(values), len(self.edges) + 1, np.searchsorted(self.edges, values))

    def count(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.place(values), minlength=len(self.edges) + 2)

    def name(self, code: Code, group: int) -> str:
        last = len(self.edges)
        if group > last:
            return "missing or new" if code.kind == "category" else "missing"
        if code.kind == "category":
            return code.values[group] if group < last or len(code.values) == last + 1 else "rarer values"
        low = f"over {in_words(self.edges[group - 1])}" if group else ""
        high = f"at most {in_words(self.edges[group])}" if group < last else ""
        return (" and ".join(filter(None, [low, high])) or "present") + " items" * (code.kind == "bag")


def single_columns(codes: list[Code], x: np.ndarray) -> list[np.ndarray]:
    """One number a row for each feature of an encoded matrix. For a bag, it is how many known items the row has."""
    return [
        np.count_nonzero(x[:, span], axis=1).astype(float) if code.kind == "bag" else x[:, span.start]
        for code, span in zip(codes, spans(codes), strict=True)
    ]


class Reference(BaseModel):
    """One feature's values at the task's latest cutoffs."""

    bins: Bins
    variation: float = 0
    """The largest stability index between those values and the ones of another period of the task."""


def learn_references(codes: list[Code], *parts: tuple[pd.DataFrame, np.ndarray]) -> dict[str, Reference]:
    """Each part is some task rows and their encoded features. Without time, each part counts as a period."""
    samples = [np.unique(np.linspace(0, len(x) - 1, min(len(x), SAMPLE_ROWS)).astype(int)) for _, x in parts]
    x = np.concatenate([x[sample] for (_, x), sample in zip(parts, samples, strict=True)])
    periods = np.repeat(np.arange(len(parts)), list(map(len, samples)))
    latest = np.ones(len(x), bool)
    if CUTOFF in parts[0][0]:
        cutoffs = pd.concat(rows[CUTOFF].iloc[sample] for (rows, _), sample in zip(parts, samples, strict=True))
        periods = np.ceil(cutoffs.rank(method="max", pct=True).to_numpy() * PERIODS)
        latest = periods > (1 - LATEST_SHARE) * PERIODS
    groups = [periods == period for period in np.unique(periods) if (periods == period).sum() >= LEAST_ROWS]
    references = {}
    for code, values in zip(codes, single_columns(codes, x), strict=True):
        bins = Bins.learn(code, values[latest])
        indices = [_stability(np.array(bins.counts), bins.count(values[group]))[0] for group in groups]
        references[code.name] = Reference(bins=bins, variation=max(indices, default=0))
    return references


def _stability(then: np.ndarray, now: np.ndarray) -> tuple[float, float]:
    """The population stability index between two sets of counts, and how much of it chance may explain."""
    used = then + now > 0
    before, after = ((counts[used] + 0.5) / (counts[used] + 0.5).sum() for counts in (then, now))
    # Between two samples of one population, the index is about chi-squared times this unit.
    unit = 1 / then.sum() + 1 / now.sum()
    freedom = used.sum() - 1
    return float((after - before) @ np.log(after / before)), float(unit * (freedom + 3 * np.sqrt(2 * freedom)))


class DriftMeter:
    """`growing` names the features that move with the cutoff by construction. They never count as drifted."""

    def __init__(self, codes: list[Code], references: dict[str, Reference], growing: set[str]) -> None:
        self._codes, self._references, self._growing = codes, references, growing
        self._counts = {name: np.zeros(len(known.bins.counts), int) for name, known in references.items()}
        self.source_changes: dict[str, str] = {}
        """By the source's `table` or `table.column`: what has changed in it."""

    def add_batch(self, batch: "Batch") -> None:
        self.add(batch.matrix)
        self.source_changes |= batch.source_changes()

    def add(self, x: np.ndarray) -> None:
        for code, values in zip(self._codes, single_columns(self._codes, x), strict=True):
            self._counts[code.name] += self._references[code.name].bins.count(values)

    def counts(self) -> np.ndarray:
        """All that has been added, as one array, which another meter's `add_counts` takes."""
        return np.concatenate([np.zeros(0, int), *self._counts.values()])

    def add_counts(self, counts: np.ndarray) -> None:
        for own in self._counts.values() if len(counts) else ():
            own += counts[: len(own)]
            counts = counts[len(own) :]

    def table(self) -> pd.DataFrame:
        """For each feature: its stability index `psi`, whether it has `drifted`, and the largest `change` in words.

        The source's tables and columns that have changed come first, with no index.
        """
        rows = [(name, np.nan, True, change) for name, change in self.source_changes.items()]
        rows += [(code.name, *self._compare(code)) for code in self._codes]
        return pd.DataFrame(rows, columns=["feature", "psi", "drifted", "change"]).astype({"drifted": bool})

    def _compare(self, code: Code) -> tuple[float, bool, str]:
        reference, now = self._references[code.name], self._counts[code.name]
        bins = reference.bins
        then = np.array(bins.counts)
        if now.sum() < LEAST_ROWS:
            return np.nan, False, f"fewer than {LEAST_ROWS} rows"
        psi, chance = _stability(then, now)
        drifted = code.name not in self._growing and psi > DRIFTED + chance + reference.variation
        shift = now / now.sum() - then / then.sum()
        group = int(shift.argmax())
        change = (
            f"{bins.name(code, group)} in {now[group] / now.sum():.0%} of rows, against {then[group] / then.sum():.0%}"
        )
        return psi, drifted, f"{change} in training"
