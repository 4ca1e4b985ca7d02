"""Divide labelled rows into training, validation and test."""

import numpy as np
import pandas as pd

from relforge.errors import InputError
from relforge.tasks.examples import CUTOFF, GROUP
from relforge.tasks.labelled import LABEL, SPLIT, Labelled
from relforge.tasks.task import SplitDates, Task
from relforge.tasks.times import show

PARTS = ("train", "val", "test")
HELD_OUT = 0.15
SPELLINGS = {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "validate": "val",
    "dev": "val",
    "testing": "test",
}
PURGED = ""


def add_split(labelled: Labelled, task: Task, classes: bool, seed: int) -> None:
    """Fill the SPLIT column. Splits made here drop each row whose horizon is not over when the next part begins."""
    random = np.random.default_rng(seed)
    if SPLIT in labelled.frame:
        _read_column(labelled)
        split = labelled.frame[SPLIT].to_numpy(object).copy()
        if "val" not in split and "train" in split:
            training = split == "train"
            made = _make(labelled, labelled.frame[training], None, classes, random)
            split[training] = [{"val": "train", "test": "val"}.get(part, part) for part in made]
            labelled.notices.append("The split has no validation rows, so they were taken from its training rows.")
    else:
        dates = task.split if isinstance(task.split, SplitDates) else labelled.dates
        if dates and not labelled.visibility.timed:
            raise InputError("`split` gives dates, but this task has no cutoffs. Remove it, or name a column.")
        split = _make(labelled, labelled.frame, dates, classes, random)
    labelled.frame[SPLIT] = split
    labelled.drop(labelled.frame[SPLIT] == PURGED, "whose label is not yet known when validation or test begins")
    if missing := [part for part in PARTS if part not in split]:
        span = labelled.frame[CUTOFF] if labelled.visibility.timed and len(labelled.frame) else None
        cutoffs = "" if span is None else f" The cutoffs left run from {show(span.min())} to {show(span.max())}."
        gap = f", at least {labelled.horizon} apart" if labelled.horizon else ""
        raise InputError(f"The split leaves no {missing[0]} rows.{cutoffs} Give rows to train, val and test{gap}.")


def choose_dates(cutoffs: pd.Series, known: pd.Series) -> SplitDates | None:
    """Dates that give test and then validation about 15% of the rows each. None if three parts do not fit."""
    cutoff, ready = cutoffs.to_numpy("datetime64[us]"), known.to_numpy("datetime64[us]")
    # A part can begin at a moment if some row is earlier and has its label by then.
    usable = np.maximum(ready, cutoff + np.timedelta64(1, "us"))
    if not (trained := cutoff >= usable.min()).any():
        return None
    if not (validated := cutoff >= usable[trained].min()).any():
        return None
    test = _start_of_last(cutoff[validated], len(cutoff))
    return SplitDates(val=_start_of_last(cutoff[trained & (usable <= test)], len(cutoff)), test=test)


def _start_of_last(cutoffs: np.ndarray, total: int) -> pd.Timestamp:
    moments, counts = np.unique(cutoffs, return_counts=True)
    remaining = np.cumsum(counts[::-1])[::-1]
    return pd.Timestamp(moments[np.argmin(np.abs(remaining - HELD_OUT * total))])


def _make(
    labelled: Labelled, frame: pd.DataFrame, dates: SplitDates | None, classes: bool, random: np.random.Generator
) -> np.ndarray:
    if not labelled.visibility.timed:
        return _at_random(frame, classes, random)
    cutoffs = frame[CUTOFF]
    known = cutoffs + labelled.horizon.offset if labelled.horizon else cutoffs
    if dates := dates or choose_dates(cutoffs, known):
        val = (cutoffs >= dates.val) & (known <= dates.test)
        parts = [cutoffs >= dates.test, val, (cutoffs < dates.val) & (known <= dates.val)]
        return np.select(parts, PARTS[::-1], PURGED).astype(object)
    first, last = cutoffs == cutoffs.min(), cutoffs == cutoffs.max()
    if first.all():
        labelled.notices.append("There is one cutoff, so the split is by entity. It cannot show drift over time.")
        return _at_random(frame, classes, random)
    if not (first | last).all() or known[first].max() > cutoffs.max():
        raise InputError(
            f"There is not enough history: the cutoffs run from {show(cutoffs.min())} to {show(cutoffs.max())}, and "
            f"training, validation and test must be {labelled.horizon or 'the time that a label takes'} apart. "
            "Add earlier cutoffs, or shorten the horizon."
        )
    labelled.notices.append("There are two cutoffs, so the first is shared by entity between training and validation.")
    split = np.full(len(frame), "test", object)
    split[first] = np.where(_stratified(frame[LABEL][first], classes, random) == "train", "train", "val")
    return split


def _at_random(frame: pd.DataFrame, classes: bool, random: np.random.Generator) -> np.ndarray:
    """A group goes to one part as a whole. It counts as its rarest class, or as its mean."""
    if GROUP not in frame:
        return _stratified(frame[LABEL], classes, random)
    labels = frame[LABEL]
    if classes:
        rarity = {label: place for place, label in enumerate(labels.value_counts().index)}
        strata = labels.map(rarity).groupby(frame[GROUP]).max()
    else:
        strata = labels.groupby(frame[GROUP]).mean()
    return _stratified(strata, classes, random)[strata.index.get_indexer(frame[GROUP])]


def _stratified(labels: pd.Series, classes: bool, random: np.random.Generator) -> np.ndarray:
    """70/15/15 within each class, or each fifth of a number's range. A class of one row goes to training."""
    shuffled = labels.reset_index(drop=True).iloc[random.permutation(len(labels))]
    strata = shuffled if classes else (shuffled.rank(method="first") - 1) * 5 // len(shuffled)
    groups = strata.groupby(strata)
    held = strata[(groups.cumcount() + 0.5) / groups.transform("size") > 1 - 2 * HELD_OUT].sort_values(kind="stable")
    split = np.full(len(labels), "train", object)
    split[held.index[::2]], split[held.index[1::2]] = "val", "test"
    return split


def _read_column(labelled: Labelled) -> None:
    if labelled.frame[SPLIT].isna().all():
        raise InputError(f"The split column of {labelled.origin} is empty. Fill it, or remove it to have a split made.")
    labelled.drop(labelled.frame[SPLIT].isna(), "with no split")
    given = labelled.frame[SPLIT]
    parts = {value: SPELLINGS.get(word := str(value).strip().lower(), word) for value in given.unique()}
    if unknown := [value for value, part in parts.items() if part not in PARTS]:
        raise InputError(f"The split column of {labelled.origin} holds {str(unknown[0])!r}. Use train, val or test.")
    labelled.frame[SPLIT] = given.map(parts)
