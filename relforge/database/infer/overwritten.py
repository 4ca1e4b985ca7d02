"""Tests for columns that are overwritten in place, and so hold the day of the export rather than their row's time.

Each returns its reason, or None. Strong evidence in the data is enough alone; weak evidence needs a name that agrees.
"""

import numpy as np
import pandas as pd

from relforge.database.dependence import follows
from relforge.database.infer import names
from relforge.database.infer.history import DAY, PERIODS, Activity, History, ranks

MIN_ROWS = 20
MAX_STATES = 12


def moving_date(past: History, column: str) -> str | None:
    if names.mentions(column, names.LATEST):
        return "it moves on after its row is written"
    if names.mentions(column, names.ENDED | names.CREATED):
        return None
    values, born = past.numbers(column), past.born
    untouched = (np.abs(values - born) <= 1) & (born % DAY > 0)
    if np.isfinite(values).mean() > 0.99 and 0.05 < untouched.mean() < 0.99:
        return "it starts as the row's own time, and moves on in some rows"
    for activity in past.activities:
        repeated = activity.last - activity.first > DAY
        if repeated.sum() >= MIN_ROWS and (abs(values - activity.last) < DAY)[repeated].mean() >= 0.9:
            return f"it is the date of the latest row in {activity.name}"
    if np.isfinite(born).sum() >= MIN_ROWS and np.isfinite(values).mean() > 0.95:
        start, middle, end = np.nanquantile(born, [0.01, 0.5, 1])
        tenth = (end - start) / 10
        if (
            tenth > 3 * DAY
            and (values > end - tenth)[born <= middle].mean() > 0.15
            and np.nanmax(values) <= end + tenth
        ):
            return "even in old rows it crowds towards the day of the export"
    return None


def running_total(past: History, column: str, table_changes: bool) -> str | None:
    values = past.numbers(column, missing=0)
    if values.min() == values.max():
        return None
    running = names.mentions(column, names.RUNNING)
    named = names.is_tally(column)
    order = ranks(values)
    with_age = -_correlation(order, past.born_ranks)
    at_floor = (values <= 0) | (values == values.min())
    for activity in past.activities:
        idle = activity.count == 0
        # A price equals the sum of its payments too, but it is there before the first of them.
        starts_empty = idle.sum() >= 3 and at_floor[idle].mean() >= 0.7
        accrues = starts_empty or (named and with_age >= 0.1)
        undated = np.isnan(past.born).all() and activity.count.mean() >= 5
        if (accrues or running or undated) and (copied := _aggregate(values, activity)):
            return f"it equals {copied} over all time"
        if (~idle).sum() < MIN_ROWS:
            continue
        if abs(_correlation(order, activity.last_ranks)) >= 0.97 > abs(with_age):
            return f"it follows the date of the latest row in {activity.name}"
        with_count = _correlation(order, activity.count_ranks)
        if with_count >= (0.15 if running else 0.3 if named else 0.9) and (accrues or running):
            return f"it tracks the number of later {activity.name} (rank correlation {with_count:.2f})"
    if named and _starts_at_the_floor(values, past.born):
        return "it is small in new rows and has grown in old ones"
    if running and table_changes and past.activities:
        return "it is a running figure in a table whose rows are updated"
    if table_changes and past.activities and names.terms(column)[-1:] in {(word,) for word in names.ELAPSED}:
        return "it counts up to the day of the export, in a table whose rows are updated"
    return None


def changing_state(past: History, column: str, clocks: list[str], table_changes: bool) -> str | None:
    states, distinct = pd.factorize(past.cells[column], use_na_sentinel=False)
    if not 1 < len(distinct) <= MAX_STATES:
        return None
    named = names.mentions(column, names.STATE)
    for clock in clocks:
        struck = np.bincount(states, np.isfinite(past.numbers(clock)))
        waiting = np.bincount(states) - struck
        rarer = min(struck.sum(), waiting.sum())
        # An honest kind of row that never gets the date still errs on the newest rows, which are waiting for it.
        if rarer >= 5 and np.minimum(struck, waiting).sum() <= (0.2 if named else 0.002) * rarer:
            return f"it tells whether {clock} has been set"
    for activity in past.activities:
        if _falls_silent(states, activity, 0.6 if named else 0.15):
            return f"one of its values marks the rows whose {activity.name} had stopped by the day of the export"
    if named and _marks_new_rows(states, past.born):
        return "one of its values is found in the newest rows only"
    if named and table_changes:
        return "it is a state in a table whose rows are updated"
    return None


def tells_of_children(past: History, column: str) -> str | None:
    """Like `was_returned`, or `days_to_first_order`."""
    values = past.cells[column]
    for activity in past.activities:
        has_any = activity.count > 0
        if values.nunique(dropna=False) == 2 and MIN_ROWS <= has_any.sum() <= len(has_any) - MIN_ROWS:
            agreement = (pd.factorize(values, use_na_sentinel=False)[0] == has_any).mean()
            if min(agreement, 1 - agreement) <= 0.01 * min(has_any.mean(), 1 - has_any.mean()):
                return f"it tells whether the row has any {activity.name}, whenever they came"
        delays = (pd.Series(moments - past.born) for moments in (activity.first, activity.last))
        if any(follows(values, delay) for delay in delays) and not follows(values, pd.Series(past.born)):
            return f"it can be worked out from the dates of later {activity.name}"
    return None


def _aggregate(values: np.ndarray, activity: Activity) -> str | None:
    totals = {f"the number of {activity.name}": activity.count}
    totals |= {f"the sum of {activity.name}.{name}": total for name, total in activity.sums.items()}
    for description, total in totals.items():
        telling = (total != 0) | (values != 0)
        if np.isclose(values, total, rtol=0.005)[telling].mean() >= 0.8 and len(np.unique(total[telling])) >= 3:
            return description
    return None


def _starts_at_the_floor(values: np.ndarray, born: np.ndarray) -> bool:
    if np.isfinite(born).sum() < 10 * MIN_ROWS or np.quantile(values, 0.05) < 0:
        return False
    new = np.quantile(values[born >= np.nanquantile(born, 0.95)], [0.5, 0.9])
    old = np.quantile(values[born <= np.nanmedian(born)], [0.5, 0.9])
    return bool(new[0] <= max(1, old[0] / 4) and new[1] < old[1] / 3)


def _falls_silent(states: np.ndarray, activity: Activity, limit: float) -> bool:
    """Whether one state's rows kept pace with the others in the past, but not at the end.

    An honest predictor of leaving thins its rows out in every period alike.
    """
    shape = (states.max() + 1, PERIODS + 1)
    # Rows of like age are compared, since a state may simply be commoner in old rows.
    cohorts = states * shape[1] + activity.debut
    sizes = np.bincount(cohorts, minlength=np.prod(shape)).reshape(shape)

    def against_others(period: int) -> np.ndarray:
        """For each state, how many established rows were active in a period, and how many at the others' rate."""
        active = np.bincount(cohorts, activity.periods >> period & 1, np.prod(shape)).reshape(shape)
        rate = (active.sum(0) - active) / np.maximum(sizes.sum(0) - sizes, 1)
        return np.array([active, sizes * rate])[:, :, :period].sum(2)

    seen, expected = against_others(PERIODS - 1)
    if not (quiet := (expected >= 10) & (seen <= limit * expected)).any():
        return False
    before, expected_before = np.sum([against_others(period) for period in (2, 3, 4)], axis=0)
    usual = expected * before / np.maximum(expected_before, 1)
    return bool((quiet & (seen <= limit * usual) & (usual - seen > 3 * np.sqrt(usual))).any())


def _marks_new_rows(states: np.ndarray, born: np.ndarray) -> bool:
    ages = pd.Series(born).rank(pct=True).groupby(states)
    return bool(((ages.count() >= 10) & (ages.quantile(0.1) > 0.5) & (ages.max() > 0.95)).any())


def _correlation(left: np.ndarray, right: np.ndarray) -> float:
    """Over the rows where `right` is known; 0 if too few of them vary."""
    known = np.isfinite(right)
    if known.sum() < MIN_ROWS:
        return 0.0
    left, right = left[known] - left[known].mean(), right[known] - right[known].mean()
    return float(left @ right / (np.sqrt((left @ left) * (right @ right)) or 1))
