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
    """The columns with few values, each of which might set a threshold of its own."""
    levels = cells.nunique()
    return [cells[name] for name in levels.index[levels.between(2, MAX_LEVELS)][:MAX_GROUPINGS]]


def follows(values: pd.Series, driver: pd.Series, groups: list[pd.Series] | None = None) -> bool:
    """Whether `values` only rise, or only fall, with `driver`. A flag may do so within one of `groups`."""
    known = values.index[values.notna()].intersection(driver.index[driver.notna()])
    values, driver = values[known], driver[known]
    if len(known) < LEAST_ROWS or len(known) - values.value_counts().iloc[0] < LEAST_OTHERS:
        return False
    if not pd.api.types.is_numeric_dtype(values):
        if values.nunique() > MAX_LEVELS:
            return False
        values = values.map(driver.groupby(values).median())
    values = values.astype(float)
    # A driver with fewer values than the column cannot be all that it depends on.
    if driver.nunique() < values.nunique() / 2:
        return False
    parts = [np.zeros(len(known))]
    if values.nunique() == 2:
        parts += [pd.factorize(group[known])[0] for group in groups or () if group.name != values.name]
    return any(_agreement(values.to_numpy(), driver.to_numpy(float), part) >= EXACT for part in parts)


def _agreement(values: np.ndarray, driver: np.ndarray, groups: np.ndarray) -> float:
    """Their rank covariance within groups, as a share of the most that such values could have."""
    from scipy.stats import rankdata

    found = most = others = 0.0
    for group in np.unique(groups):
        inside = groups == group
        ours = rankdata(values[inside]) - (inside.sum() + 1) / 2
        theirs = rankdata(driver[inside]) - (inside.sum() + 1) / 2
        found += ours @ theirs
        # Ties in the driver count against it: equal drivers should give equal values.
        most += np.sort(ours) @ (np.arange(len(ours)) - (len(ours) - 1) / 2)
        others += len(ours) - np.unique(ours, return_counts=True)[1].max()
    return abs(found) / most if others >= LEAST_OTHERS else 0.0
