"""Whether one column can be read from others: a duration from two dates, or a flag from a duration."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

EXACT = 0.995
"""An honest predictor can follow a duration closely, as distance follows travel time, but not this closely."""
LEAST_ROWS = 50
LEAST_OTHERS = 5
"""How many rows must differ from the commonest value."""
MAX_LEVELS = 20
MAX_GROUPINGS = 12


def delays(date: pd.Series, starts: Mapping[str, pd.Series]) -> Iterator[pd.Series]:
    """The time from each of `starts` to `date`, in the ways that people count it."""
    for start in starts.values():
        known = date.notna() & start.notna()
        days = [moments[known].to_numpy("datetime64[D]") for moments in (start, date)]
        yield (date - start).dt.total_seconds()[known]
        yield pd.Series((days[1] - days[0]).astype(float), known.index[known])
        yield pd.Series(np.busday_count(*days).astype(float), known.index[known])


def groupings(cells: pd.DataFrame) -> list[pd.Series]:
    """The columns with few values, each of which might set a threshold of its own, with those values numbered."""
    levels = cells.nunique()
    names = levels.index[levels.between(2, MAX_LEVELS)][:MAX_GROUPINGS]
    return [pd.Series(pd.factorize(cells[name])[0] + 1, cells.index, name=name) for name in names]


def follows(values: pd.Series, driver: pd.Series, groups: list[pd.Series] | None = None) -> bool:
    """Whether `values` only rise, or only fall, with `driver`. A flag may do so within one of `groups`.

    This runs for every column of a wide table, so it keeps to NumPy. `groups` have the rows of `values`.
    """
    amounts = driver.reindex(values.index).to_numpy(float, na_value=np.nan)
    ours = pd.factorize(values, sort=True)[0]
    known = (ours >= 0) & ~np.isnan(amounts)
    ours, amounts = ours[known], amounts[known]
    counts = np.bincount(ours)
    if len(ours) < LEAST_ROWS or len(ours) - counts.max() < LEAST_OTHERS:
        return False
    if not pd.api.types.is_numeric_dtype(values):
        if np.count_nonzero(counts) > MAX_LEVELS:
            return False
        medians = [np.median(amounts[ours == level]) if count else 0 for level, count in enumerate(counts)]
        ours = np.unique(medians, return_inverse=True)[1][ours]
    theirs, distinct = np.unique(amounts, return_inverse=True)[1], len(np.unique(ours))
    # A driver with fewer values than the column cannot be all that it depends on.
    if theirs.max() + 1 < distinct / 2:
        return False
    parts = [np.zeros(len(ours), int)]
    if distinct == 2:
        parts += [group.to_numpy()[known] for group in groups or () if group.name != values.name]
    return any(_agreement(ours, theirs, part) >= EXACT for part in parts)


def _agreement(values: np.ndarray, driver: np.ndarray, groups: np.ndarray) -> float:
    """Their rank covariance within groups, as a share of the most that such values could have."""
    ours, counts = _ranks(values, groups)
    if counts.sum() - counts.max(axis=1).sum() < LEAST_OTHERS:
        return 0.0
    # Ties in the driver count against it: equal drivers should give equal values.
    return float(abs(ours @ _ranks(driver, groups)[0]) / (ours @ ours))


def _ranks(levels: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's rank from the middle of its group, and the number of rows by group and level."""
    width = levels.max() + 1
    counts = np.bincount(groups * width + levels, minlength=(groups.max() + 1) * width).reshape(-1, width)
    below = counts.cumsum(axis=1)
    return below[groups, levels] - (counts[groups, levels] + below[groups, -1]) / 2, counts
