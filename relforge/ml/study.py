"""The rows that a search learns from. Test labels are not among them."""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import pandas as pd

from relforge.features.rows import SNAPSHOT
from relforge.ml.folds import Fold, forward_folds, random_folds, thin, thin_common_class
from relforge.ml.target import Target
from relforge.tasks.examples import CUTOFF, Examples

COMPUTED_ROWS = 250_000
FITTED_ROWS = 25_000
ENOUGH_ROWS = 30_000
VALIDATION_SHARE = 0.25
STALE_COPIES = 3
YEAR = timedelta(days=365.2425)


@dataclass(frozen=True)
class Study:
    """The search computes features for `rows`, a sample of a very large task; the final model adds `other_rows`.

    `folds` lie within the training rows, so that `validation`, the task's own split, stays an honest estimate.
    On a large task both are thinned: a scan costs little more for more rows, but a fit does.
    """

    target: Target
    rows: pd.DataFrame
    labels: np.ndarray
    folds: list[Fold]
    validation: Fold
    training: np.ndarray
    """All the training rows among `rows`."""
    other_rows: pd.DataFrame
    other_labels: np.ndarray
    is_by_time: bool
    """Whether the validation rows are the latest."""

    @classmethod
    def of(cls, examples: Examples, seed: int, size: int = COMPUTED_ROWS, fitted: int = FITTED_ROWS) -> "Study":
        random = np.random.default_rng(seed)
        rows, source = _as_stale_as_test(examples, np.flatnonzero(examples.split != "test"), random, fitted)
        labels, is_val = examples.labels[source], examples.split[source] == "val"
        chosen = np.ones(len(rows), bool)
        entities = rows.groupby([c for c in rows if c not in (CUTOFF, SNAPSHOT)]).ngroup().to_numpy()
        if examples.groups is not None:
            entities = examples.groups[source]
        # An entity's rows stay together, so that a part of the rows reads only a part of the events.
        order = np.argsort(np.random.default_rng(seed).permutation(entities.max() + 1)[entities], kind="stable")
        if len(rows) > 1.2 * size:
            kept_val = min(is_val.sum(), int(VALIDATION_SHARE * size))
            chosen[order[is_val[order]][kept_val:]] = False
            chosen[order[~is_val[order]][size - kept_val :]] = False
        sample = rows[chosen].reset_index(drop=True)
        validation = Fold(np.flatnonzero(~is_val[chosen]), np.flatnonzero(is_val[chosen]))
        folds = []
        if examples.split_by_time:
            folds = forward_folds(validation.train, sample[CUTOFF].to_numpy(), examples.horizon)
        if not folds:
            folds = random_folds(validation.train, entities[chosen], labels[chosen], seed)
        training, sampled = validation.train, labels[chosen]

        def thinned(fold: Fold, holdout: int) -> Fold:
            if examples.type != "binary":
                return Fold(thin(fold.train, fitted, random), thin(fold.holdout, holdout, random))
            rare = min(np.bincount(sampled[fold.train], minlength=2))
            train, shift = thin_common_class(fold.train, sampled, min(fitted, max(fitted // 2, 5 * rare)), random)
            return Fold(train, thin(fold.holdout, holdout, random), shift)

        if len(training) > fitted:
            folds, validation = [thinned(fold, fitted // 2) for fold in folds], thinned(validation, fitted)
        target = Target(type=examples.type, metric=examples.metric, classes=len(examples.classes))
        others = order[~chosen[order]]  # so that any first part of them is a fair sample
        unsampled = rows.iloc[others], labels[others]
        return cls(target, sample, sampled, folds, validation, training, *unsampled, examples.split_by_time)

    @property
    def final_folds(self) -> list[Fold]:
        """Those that choose the final model, ending in `validation`. With many rows, two say enough."""
        return [*self.folds[: 1 if len(self.training) > ENOUGH_ROWS else None], self.validation]


def _as_stale_as_test(
    examples: Examples, positions: np.ndarray, random: np.random.Generator, size: int
) -> tuple[pd.DataFrame, np.ndarray]:
    """Under `freeze`, test rows see an old database. Training rows get snapshots as old, or the model would trust
    recent events that it will never have. Returns the rows, and the example that each comes from."""
    rows, freeze = examples.rows.iloc[positions], examples.visibility.freeze
    ages = (examples.rows[CUTOFF][examples.split == "test"] - freeze).to_numpy() if freeze else np.zeros(0, "m8[us]")
    if not freeze or not (ages > np.timedelta64(0)).any():
        return rows.reset_index(drop=True), positions
    copies = int(np.clip(size // len(rows), 1, STALE_COPIES))
    cutoffs, which = np.unique(rows[CUTOFF].to_numpy(), return_inverse=True)
    # Each copy draws from its own part of the ages, so that together they cover them.
    shares = (np.arange(copies)[:, None] + random.random((copies, len(cutoffs)))) / copies
    snapshots = cutoffs - np.sort(ages).clip(np.timedelta64(0))[(shares * len(ages)).astype(int)]
    if ages.max() > np.timedelta64(YEAR):
        # The nearest anniversary of the freeze is at the same point of the seasons.
        years = np.round((np.datetime64(freeze) - snapshots) / np.timedelta64(YEAR))
        years = np.maximum(years, np.ceil((np.datetime64(freeze) - cutoffs) / np.timedelta64(YEAR)))
        snapshots = np.datetime64(freeze) - years * np.timedelta64(YEAR)
    stale = pd.concat([rows.assign(**{SNAPSHOT: copy[which]}) for copy in snapshots], ignore_index=True)
    return stale, np.tile(positions, copies)
