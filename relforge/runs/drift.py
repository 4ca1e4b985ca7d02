"""Compare the features of scored rows with those of the training rows."""

import numpy as np
import pandas as pd
from pydantic import BaseModel

from relforge.ml.encoding import Code, spans
from relforge.runs.explain import in_words

BINS = 10
DRIFTED = 0.25
"""The usual bound on the population stability index for a large shift."""
LEAST_ROWS = 50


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


class DriftMeter:
    def __init__(self, codes: list[Code], training: dict[str, Bins]) -> None:
        self._codes, self._training = codes, training
        self._counts = {name: np.zeros(len(bins.counts), int) for name, bins in training.items()}

    def add(self, x: np.ndarray) -> None:
        for code, values in zip(self._codes, single_columns(self._codes, x), strict=True):
            self._counts[code.name] += self._training[code.name].count(values)

    def counts(self) -> np.ndarray:
        """All that has been added, as one array, which another meter's `add_counts` takes."""
        return np.concatenate([np.zeros(0, int), *self._counts.values()])

    def add_counts(self, counts: np.ndarray) -> None:
        for own in self._counts.values() if len(counts) else ():
            own += counts[: len(own)]
            counts = counts[len(own) :]

    def table(self) -> pd.DataFrame:
        """For each feature: its stability index `psi`, whether it has `drifted`, and the largest `change` in words."""
        rows = [(code.name, *self._compare(code)) for code in self._codes]
        return pd.DataFrame(rows, columns=["feature", "psi", "drifted", "change"]).astype({"drifted": bool})

    def _compare(self, code: Code) -> tuple[float, bool, str]:
        bins, now = self._training[code.name], self._counts[code.name]
        then = np.array(bins.counts)
        if now.sum() < LEAST_ROWS:
            return np.nan, False, f"fewer than {LEAST_ROWS} rows"
        used = then + now > 0
        before, after = ((counts[used] + 0.5) / (counts[used] + 0.5).sum() for counts in (then, now))
        psi = float((after - before) @ np.log(after / before))
        # Between two samples of one population, the index is about chi-squared times this unit.
        chance = (1 / then.sum() + 1 / now.sum()) * (used.sum() - 1 + 3 * np.sqrt(2 * (used.sum() - 1)))
        shift = now / now.sum() - then / then.sum()
        group = int(shift.argmax())
        change = (
            f"{bins.name(code, group)} in {now[group] / now.sum():.0%} of rows, against {then[group] / then.sum():.0%}"
        )
        return psi, bool(psi > DRIFTED + chance), f"{change} in training"
