"""Rank single columns by what they say of the label, without fitting a learner."""

import numpy as np
import pandas as pd
from scipy import sparse

from relforge.features.values import Bag
from relforge.ml.validation import Validator

MOST_ROWS = 10_000
ROWS_A_GROUP, MOST_GROUPS = 30, 20


def strengths(validator: Validator, names: list[str]) -> dict[str, float]:
    """For each number or category, the share of the training labels' variance that lies between its groups of rows.

    What chance would give so many groups is taken off. Amounts count by their rank, so that a few cannot decide.
    """
    rows = np.random.default_rng(0).permutation(validator.training)[:MOST_ROWS]
    labels = validator.labels[rows]
    if validator.target.type == "regression":
        outcomes = pd.Series(labels).rank().to_numpy()[:, None]
    else:
        outcomes = np.eye(validator.target.classes)[labels]
    outcomes = outcomes - outcomes.mean(axis=0)
    total = float((outcomes**2).sum()) or 1.0
    found = {}
    for code in validator.codes(names):
        column = validator.columns[code.name]
        if isinstance(column, Bag):
            continue
        groups = _groups(code.encode(column, rows), code.kind == "category")
        sizes = np.bincount(groups)
        members = sparse.csc_array((np.ones(len(rows)), groups, np.arange(len(rows) + 1)))
        between = float(((members @ outcomes) ** 2 / sizes[:, None]).sum()) / total
        found[code.name] = 1 - (1 - between) * (len(rows) - 1) / max(1, len(rows) - len(sizes))
    return found


def _groups(values: np.ndarray, is_category: bool) -> np.ndarray:
    """A group number for each row. Missing values are a group of their own."""
    missing = np.isnan(values)
    if not is_category and not missing.all():
        count = int(np.clip(len(values) // ROWS_A_GROUP, 2, MOST_GROUPS))
        edges = np.quantile(values[~missing], np.arange(1, count) / count, method="lower")
        # A common value that is an edge gets a group to itself.
        values = np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")
    return np.unique(np.where(missing, -1, values), return_inverse=True)[1]
