"""How long a label takes to become known, where the task does not say."""

import math

import numpy as np
import pandas as pd

from relforge.errors import InputError
from relforge.tasks.copies import comparable
from relforge.tasks.examples import CUTOFF
from relforge.tasks.labelled import LABEL, Labelled
from relforge.tasks.times import SECONDS, Span, show

LEVELS = (0.99, 0.95, 0.9, 0.75)
"""The shares of the delays that a horizon may cover. The first that leaves room for a split is taken."""
LEAST_PAIRS = 100
GAP_BINS = 40
ALIKE = 0.8
"""Neighbouring labels overlap if they differ by less than this share of what distant ones do."""


def settle_by_delays(labelled: Labelled, known: pd.DataFrame) -> None:
    """Infer the horizon, and drop the last rows if their slow outcomes are missing.

    `known` has a column for each late value that the label reads: when each row's became known, if it has.
    """
    cutoffs = labelled.frame[CUTOFF]
    delays = known.sub(cutoffs, axis=0).clip(lower=pd.Timedelta(0))
    # Among recent rows only the quick outcomes may have arrived.
    has_outcome = delays.notna().any(axis=1)
    older = cutoffs <= cutoffs[has_outcome].median()
    slowest = delays[older].max(axis=1).dropna()
    if slowest.empty:
        return
    room = (cutoffs.max() - cutoffs.min()) / 4
    level = next((level for level in LEVELS if slowest.quantile(level) <= room), LEVELS[-1])
    if slowest.quantile(level) < pd.Timedelta(seconds=1):
        return
    labelled.horizon = _rounded_up(slowest.quantile(level))
    labelled.notices.append(
        f"The horizon is taken to be {labelled.horizon}, within which {level:.0%} of the labels became known. "
        "Set `horizon` to change that."
    )
    unsettled = pd.Series(False, cutoffs.index)
    for clock in known:
        unsettled |= _unsettled(cutoffs, delays[clock], delays[clock][older].quantile(level))
    if unsettled.any():
        labelled.drop(unsettled, f"from {show(cutoffs[unsettled].min())} on, where slow outcomes are still missing")


def _unsettled(cutoffs: pd.Series, delays: pd.Series, slow: pd.Timedelta) -> pd.Series:
    """The rows that a slow outcome could not have reached the data for. None if the outcomes are complete."""
    none = pd.Series(False, cutoffs.index)
    if pd.isna(slow):
        return none
    end = (cutoffs + delays)[delays <= 3 * slow].max()
    recent = cutoffs + slow > end
    if recent.all() or not recent.any():
        return none
    usual = delays[~recent].isna().mean()
    noise = math.sqrt(usual * (1 - usual) / recent.sum())
    has_gaps = delays[recent].isna().mean() > usual + 3 * noise
    # An extract of finished rows has no gaps, but its outcomes stop when its rows do.
    stops_early = end < cutoffs.max() + slow / 4
    return recent if has_gaps or stops_early else none


def settle_by_overlap(labelled: Labelled, key: list[str], classes: bool) -> None:
    """Infer the horizon of given labels from how long an entity's labels stay alike, or ask for it.

    Labels whose windows overlap differ more as their cutoffs move apart, until the windows no longer meet.
    """
    differences = _differences_by_gap(labelled.frame, key, classes)
    if len(differences) < 2:
        return
    distant = differences.iloc[len(differences) // 2 :].median()
    if distant and differences.iloc[0] >= ALIKE * distant:
        return
    # They rise in a straight line, which reaches nine tenths of its height at nine tenths of the horizon.
    reach = differences.index[np.argmax(differences >= 0.9 * distant)] / 0.9
    if not distant or reach > differences.index[-1] / 2:
        raise InputError(
            f"In {labelled.origin}, an entity's labels stay alike from one cutoff to the next, so training labels may "
            "tell of the test period. Set `horizon` to how long after its cutoff a label is known, such as `30 days`."
        )
    labelled.horizon = _rounded_up(reach)
    labelled.notices.append(
        f"An entity's labels stay alike for about {labelled.horizon}, which is taken as the horizon. "
        "Set `horizon` to how far ahead the labels really look."
    )


def _differences_by_gap(frame: pd.DataFrame, key: list[str], classes: bool) -> pd.Series:
    """How much two labels of one entity differ on average, by the time between their cutoffs."""
    rows = pd.DataFrame({"cutoff": frame[CUTOFF], "value": comparable(frame[LABEL], classes)})
    entities = rows.groupby([frame[column] for column in key])
    most = int(entities.size().max())
    if most < 2:
        return pd.Series()
    parts = []
    for step in np.unique(np.geomspace(1, most - 1, GAP_BINS).round().astype(int)):
        earlier = entities.shift(step).dropna()
        change = (rows.loc[earlier.index] - earlier).sample(min(len(earlier), 20_000), random_state=0)
        difference = change["value"] != 0 if classes else change["value"] ** 2
        parts.append(pd.DataFrame({"gap": change["cutoff"], "difference": difference.astype(float)}))
    pairs = pd.concat(parts, ignore_index=True)
    bins = np.floor(pairs["gap"].rank(pct=True, method="min") * min(GAP_BINS, len(pairs) // LEAST_PAIRS))
    groups = pairs.groupby(bins)
    means = groups.mean()[groups.size() >= LEAST_PAIRS]
    return means.set_index("gap")["difference"]


def _rounded_up(length: pd.Timedelta) -> Span:
    seconds = length.total_seconds()
    unit = next((unit for unit in ("day", "hour", "minute") if seconds >= 2 * SECONDS[unit]), "second")
    return Span(math.ceil(seconds / SECONDS[unit]), unit)
