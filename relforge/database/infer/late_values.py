"""Columns that are written together with a later date, and so are as late as it is."""

import pandas as pd

from relforge.database.dependence import delays, follows, groupings
from relforge.database.infer.sample import Sample

COMPARED_ROWS = 2000
MAX_DRIVERS = 8
MAX_STARTS = 4
Late = dict[str, tuple[str, str]]
"""By column: its date, and the reason."""


def late_values(sample: Sample, clocks: list[str], columns: list[str], early_dates: list[str]) -> Late:
    """Those of `columns` that depend on one of `clocks`, which come earliest first. In doubt, the latest counts."""
    found = {c: (at, "it is empty until that date is set") for c, at in filled_with(sample, clocks, columns).items()}
    if not clocks:
        return found
    plain = [column for column in columns if sample.types[column] not in ("TIMESTAMP", "VARCHAR[]")]
    moments = sample.seconds.head(COMPARED_ROWS)
    cells, dates = sample.data.select(plain).slice(0, COMPARED_ROWS).to_pandas(), sample.dates.head(COMPARED_ROWS)
    groups = groupings(cells)
    for position, clock in enumerate(clocks):
        starts = {name: dates[name] for name in [*early_dates[:MAX_STARTS], *clocks[:position][-MAX_STARTS:]]}
        written = [cells[c] for c, (at, _) in found.items() if at == clock and c in cells and _is_amount(cells[c])]
        drivers = [*delays(dates[clock], starts), *written[:MAX_DRIVERS]]
        for column in (column for column in plain if column not in found):
            if _rests_until(cells[column], dates[clock].notna()):
                found[column] = clock, "it has one value until that date is set"
            elif any(follows(cells[column], driver, groups) for driver in drivers):
                found[column] = clock, "it can be worked out from that date"
            elif _spells(cells[column], moments[clock]) and not any(_spells(cells[column], moments[s]) for s in starts):
                found[column] = clock, "it is that date in another form"
    return found


def filled_with(sample: Sample, clocks: list[str], columns: list[str]) -> dict[str, str]:
    """For each column that is empty until one of `clocks` is set, that clock; in doubt, the latest."""
    found = {}
    struck = {clock: sample.dates[clock].notna().to_numpy() for clock in clocks if sample.data[clock].null_count}
    for column in columns:
        if not (struck and 0 < sample.data[column].null_count < len(sample.data)):
            continue
        filled = sample.data[column].is_valid().to_numpy()
        exact = [clock for clock, on in struck.items() if (filled == on).all()]
        by_chance = {clock: filled[on].mean() * (~on).sum() for clock, on in struck.items()}
        close = [c for c, on in struck.items() if by_chance[c] >= 8 and filled[~on].sum() <= 0.15 * by_chance[c]]
        if exact or close:
            found[column] = (exact or close)[-1]
    return found


def _is_amount(values: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(values) and values.nunique() > 2


def _rests_until(values: pd.Series, is_set: pd.Series) -> bool:
    """Like a refund of 0, or the reason "none", in every row that has not been closed."""
    waiting = values[~is_set].value_counts(dropna=False)
    if waiting.empty or not is_set.any():
        return False
    by_chance = (~values[is_set].isin(waiting.index[:1])).mean() * waiting.sum()
    return bool(by_chance >= 20 and waiting.iloc[1:].sum() <= 0.01 * by_chance)


def _spells(values: pd.Series, seconds: pd.Series) -> bool:
    """Whether a number is the date itself in another form: it rises with it without one exception."""
    if not pd.api.types.is_numeric_dtype(values) or values.nunique() < 20:
        return False
    pairs = pd.DataFrame({"date": seconds, "value": values}).dropna().sort_values(["date", "value"])
    return len(pairs) >= 50 and pairs["value"].is_monotonic_increasing and pairs["value"].nunique() >= 20
