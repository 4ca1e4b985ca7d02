"""Find rows that are copies of each other, exactly or nearly."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

DIMENSIONS = 10
NEIGHBOURS = 32
JUMP = 3
"""A row's copies are this many times nearer to it than any other row."""
SAMPLE_ROWS = 3_000


def find_copies(cells: pd.DataFrame, labels: np.ndarray, classes: bool) -> np.ndarray:
    """Pairs of positions, as two rows. There are none unless the copies are no coincidence and share their labels."""
    none = np.zeros((2, 0), int)
    if cells.columns.empty or len(cells) <= NEIGHBOURS:
        return none
    random = np.random.default_rng(0)
    sample = random.permutation(len(cells))[:SAMPLE_ROWS]
    points, unrelated = _points(cells, random)
    if len(np.unique(points[:, 0])) * NEIGHBOURS < len(cells):
        return none
    tree = KDTree(points)
    neighbours, copies = _nearest(tree, sample)
    # A few columns of few values repeat by chance, and do so just as often when each is shuffled.
    if np.count_nonzero(copies) <= 2 * np.count_nonzero(_nearest(KDTree(unrelated), sample)[1]):
        return none
    # Similar rows have similar labels anyway, so copies are compared with the nearest row that is not one.
    has_copy = np.flatnonzero((copies > 0) & (sample < neighbours[:, 0]))  # each pair once
    if not len(has_copy):
        return none
    own = labels[sample[has_copy]]
    to_copy = disagreement(own, labels[neighbours[has_copy, 0]], classes)
    to_other = disagreement(own, labels[neighbours[has_copy, copies[has_copy]]], classes)
    if not is_clearly_less(to_copy, to_other.mean(), 0.5, classes):
        return none
    neighbours, copies = _nearest(tree, np.arange(len(cells)))
    rows, places = np.nonzero(np.arange(NEIGHBOURS) < copies[:, None])
    return np.stack([rows, neighbours[rows, places]])


def comparable(labels: pd.Series, classes: bool) -> np.ndarray:
    """Class numbers, or ranks from 0 to 1."""
    return pd.factorize(labels)[0] if classes else labels.rank(pct=True).to_numpy()


def disagreement(first: np.ndarray, second: np.ndarray, classes: bool) -> np.ndarray:
    """How much each pair of `comparable` labels differs."""
    return (first != second).astype(float) if classes else (first - second) ** 2


def is_clearly_less(disagreements: np.ndarray, chance: float, share: float, classes: bool) -> bool:
    """Whether their mean is under this share of `chance`, and too far under `chance` for luck."""
    mean = disagreements.mean()
    # The variance by chance: of a coin, or of the squared difference of two uniform ranks.
    variance = chance * (1 - chance) if classes else 1.4 * chance**2
    noise = np.sqrt(max(disagreements.var(), variance) / len(disagreements))
    return bool(mean < share * chance and mean < chance - 3 * noise)


def _points(cells: pd.DataFrame, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The rows projected on a few random directions, and the same with each column shuffled."""
    points, unrelated = np.zeros((2, len(cells), DIMENSIONS), np.float32)
    for _, values in cells.items():
        if pd.api.types.is_numeric_dtype(values) or pd.api.types.is_datetime64_any_dtype(values):
            scaled = 2 * values.rank(pct=True).to_numpy(float, na_value=-0.5)
            part = np.outer(scaled, random.normal(size=DIMENSIONS))
        else:
            codes, distinct = pd.factorize(values, use_na_sentinel=False)
            part = random.normal(size=(len(distinct), DIMENSIONS))[codes]
        points += part
        unrelated += part[random.permutation(len(part))]
    return points, unrelated


def _nearest(tree: KDTree, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's neighbours, nearest first, and how many of them are its copies."""
    distances, found = tree.query(tree.data[rows], NEIGHBOURS + 1, eps=0.5)
    # Among exact copies the row itself need not come first.
    neighbours = np.where(found[:, 1:] == rows[:, None], found[:, :1], found[:, 1:])
    jumps = distances[:, 2:] > JUMP * distances[:, 1:-1]
    return neighbours, (jumps * np.arange(1, NEIGHBOURS)).max(axis=1)
