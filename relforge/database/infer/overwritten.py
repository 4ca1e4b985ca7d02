"""Tests for columns that are overwritten in place, and so hold the day of the export rather than their row's time.

Each returns its reason, or None. Strong evidence in the data is enough alone; weak evidence needs a name that agrees.
"""

import numpy as np
import pandas as pd

from relforge.database.infer import names
from relforge.database.infer.history import DAY, PERIODS, Activity, History

MIN_ROWS = 20
MAX_STATES = 12


def moving_date(past: History, column: str) -> str | None:
    values = past.cells[column].astype(float)
    if names.mentions(column, names.LATEST):
        return "it moves on after its row is written"
    if names.mentions(column, names.ENDED | names.CREATED):
        return None
    for activity in past.activities:
        repeated = activity.last - activity.first > DAY
        if repeated.sum() >= MIN_ROWS and ((values - activity.last).abs() < DAY)[repeated].mean() >= 0.9:
            return f"it is the date of the latest row in {activity.name}"
    if past.born.count() >= MIN_ROWS and values.notna().mean() > 0.95:
        start, end = past.born.quantile(0.01), past.born.max()
        old, recent = past.born <= past.born.median(), values > end - 0.1 * (end - start)
        if end - start > 30 * DAY and recent[old].mean() > 0.15 and values.max() <= end + 0.1 * (end - start):
            return "even in old rows it crowds towards the day of the export"
    return None


def running_total(past: History, column: str, table_changes: bool) -> str | None:
    values = past.cells[column].astype(float).fillna(0)
    if values.nunique() < 2:
        return None
    running = names.mentions(column, names.RUNNING)
    named = running or names.mentions(column, names.TALLY)
    ranks = values.rank()
    grows = _correlation(ranks, -past.born) >= 0.1
    for activity in past.activities:
        active = activity.count > 0
        # A price equals the sum of its payments too, but it is there before the first of them.
        starts_empty = (~active).sum() >= 3 and (values[~active] <= max(0, values.quantile(0.05))).mean() >= 0.7
        if (starts_empty or running or (named and grows)) and (copied := _aggregate(values, activity)):
            return f"it equals {copied} over all time"
        if active.sum() < MIN_ROWS:
            continue
        if starts_empty and values.nunique() > 2 and _correlation(ranks, activity.count) >= 0.9:
            return f"it rises and falls with the all-time number of {activity.name}"
        if (
            abs(_correlation(values[active].rank(), activity.last[active]))
            >= 0.97
            > abs(_correlation(ranks, past.born))
        ):
            return f"it follows the date of the latest row in {activity.name}"
        follows = _correlation(ranks, activity.count)
        if (running and follows >= 0.15) or (named and follows >= 0.3 and (grows or starts_empty)):
            return f"it tracks the number of later {activity.name} (rank correlation {follows:.2f})"
    if named and _starts_at_the_floor(values, past.born):
        return "it is small in new rows and has grown in old ones"
    if running and table_changes and past.activities:
        return "it is a running figure in a table whose rows are updated"
    return None


def changing_state(past: History, column: str, clocks: list[str], table_changes: bool) -> str | None:
    states, distinct = pd.factorize(past.cells[column], use_na_sentinel=False)
    if not 1 < len(distinct) <= MAX_STATES:
        return None
    for clock in clocks:
        struck = past.cells[clock].notna()
        rarer = min(struck.sum(), (~struck).sum())
        wrong = struck.groupby(states).agg(lambda group: min(group.sum(), (~group).sum())).sum()
        if rarer >= 5 and wrong <= 0.1 * rarer:
            return f"it tells whether {clock} has been set"
    named = names.mentions(column, names.STATE)
    for activity in past.activities:
        if _falls_silent(states, activity, 0.6 if named else 0.15):
            return f"one of its values marks the rows whose {activity.name} had stopped by the day of the export"
    if named and _marks_new_rows(states, past.born):
        return "one of its values is found in the newest rows only"
    if named and table_changes:
        return "it is a state in a table whose rows are updated"
    return None


def _aggregate(values: pd.Series, activity: Activity) -> str | None:
    totals = {f"the number of {activity.name}": activity.count}
    totals |= {f"the sum of {activity.name}.{name}": total for name, total in activity.sums.items()}
    for description, total in totals.items():
        telling = (total != 0) | (values != 0)
        if total[telling].nunique() >= 3 and np.isclose(values, total, rtol=0.005)[telling].mean() >= 0.8:
            return description
    return None


def _starts_at_the_floor(values: pd.Series, born: pd.Series) -> bool:
    if born.count() < 10 * MIN_ROWS or values.quantile(0.05) < 0:
        return False
    new, old = values[born >= born.quantile(0.95)], values[born <= born.median()]
    return bool(new.median() <= max(1, old.median() / 4) and new.quantile(0.9) < old.quantile(0.9) / 3)


def _falls_silent(states: np.ndarray, activity: Activity, limit: float) -> bool:
    """Whether one state's rows kept pace with the others in the past, but not at the end.

    An honest predictor of leaving thins its rows out in every period alike.
    """
    periods = activity.periods.to_numpy()

    def against_others(group: np.ndarray, period: int) -> tuple[float, float]:
        """How many of the group's established rows were active in a period, and how many at the others' rate."""
        active = periods >> period & 1
        # Rows of like age are compared, since a state may simply be commoner in old rows.
        debut = periods & -periods
        seen = expected = 0.0
        for cohort in (debut == 1 << earlier for earlier in range(period)):
            if (cohort & ~group).any():
                seen += active[cohort & group].sum()
                expected += active[cohort & ~group].mean() * (cohort & group).sum()
        return seen, expected

    for group in (states == state for state in range(states.max() + 1)):
        seen, expected = against_others(group, PERIODS - 1)
        if expected < 10 or seen > limit * expected:
            continue
        before, expected_before = np.sum([against_others(group, period) for period in (2, 3, 4)], axis=0)
        usual = expected * before / max(expected_before, 1)
        if seen <= limit * usual and usual - seen >= 3 * usual**0.5 > 0:
            return True
    return False


def _marks_new_rows(states: np.ndarray, born: pd.Series) -> bool:
    ages = born.rank(pct=True).groupby(states)
    return bool(((ages.count() >= 10) & (ages.quantile(0.1) > 0.5)).any())


def _correlation(ranks: pd.Series, other: pd.Series) -> float:
    """Spearman's, or 0 where too few rows vary."""
    known = other.notna()
    if known.sum() < MIN_ROWS or ranks[known].nunique() < 2 or other.nunique() < 2:
        return 0.0
    return float(np.corrcoef(ranks[known], other[known].rank())[0, 1])
