"""What kind of thing a label is, which class is the positive one, and whether there is enough to learn from."""

import re
from typing import Any

import numpy as np
import pandas as pd

from relforge.errors import InputError, suggest
from relforge.tasks.labelled import LABEL, SPLIT, Labelled
from relforge.tasks.task import METRICS, Task, TaskType

MIN_ROWS = 20
MIN_CLASS_ROWS = 5
MAX_CLASSES = 200
MAX_NUMBERED_CLASSES = 10
MAX_AMOUNT = 1e30
"""The learners hold labels in single precision."""
YES = {"yes", "y", "true", "t", "positive", "pos", "+", "churn", "churned", "fraud", "default", "defaulted"}
NO = re.compile(r"no|n|false|negative|neg|-|none|(no|not|non)[\W_].*")


def settle_type(labelled: Labelled, task: Task) -> TaskType:
    """Clean the labels and give their type: as stated, as the metric or the source implies, or as they look."""
    wanted = task.type or _type_of_metric(task)
    _clean(labelled, wanted)
    labels = labelled.frame[LABEL]
    if len(labels) < MIN_ROWS:
        raise InputError(
            f"{labelled.origin} gives {len(labels)} labelled rows, and at least {MIN_ROWS} are needed. "
            + " ".join([*labelled.notices, "Loosen `where`." if task.where else "Add rows."])
        )
    distinct, numeric = labels.nunique(), pd.api.types.is_numeric_dtype(labels)
    if distinct == 1:
        problem = f"{labelled.origin} is {_counts(labels)}, so there is nothing to learn."
        raise InputError(" ".join([problem, *labelled.notices, "Check the task."]))
    if wanted is None:
        wanted = _guess(labelled, distinct, numeric)
    if wanted == "regression" and not numeric:
        word = labels[pd.to_numeric(labels, errors="coerce").isna()].iloc[0]
        raise InputError(f"Regression needs numbers, but {labelled.origin} holds {word!r}. Fix it or change `type`.")
    if wanted == "regression" and (largest := labels.abs().max()) > MAX_AMOUNT:
        raise InputError(f"{labelled.origin} reaches {largest:.3g}, which is too large to model. Correct that value.")
    if wanted == "binary" and distinct > 2:
        raise InputError(
            f"A binary task needs 2 classes, but {labelled.origin} is {_counts(labels)}. "
            "Change `type` and `metric`, or predict a condition such as `... > 0`."
        )
    if wanted != "regression":
        _check_classes(labelled, distinct)
    return "binary" if wanted == "multiclass" and distinct == 2 and not task.type else wanted


def encode(labelled: Labelled, task: Task, kind: TaskType) -> tuple[np.ndarray, list[Any]]:
    """The labels as numbers, and the classes that those stand for."""
    labels, split = labelled.frame[LABEL], labelled.frame[SPLIT]
    if task.positive is not None and kind != "binary":
        raise InputError(f"`positive` goes with a binary task, and this one is {kind}. Remove it.")
    if kind == "regression":
        return labels.to_numpy(float), []
    classes = sorted(labels.unique().tolist())
    if kind == "binary":
        positive = _positive(classes, labels[split == "train"], task)
        classes.sort(key=lambda value: value == positive)
    for part, name in (("train", "training"), ("val", "validation")):
        if labels[split == part].nunique() < 2 and (part == "train" or kind == "binary"):
            raise InputError(
                f"In the {name} rows, {labelled.origin} is {_counts(labels[split == part])}; overall it is "
                f"{_counts(labels)}. Change the split or add rows, so that they hold more than one class."
            )
    if kind == "binary" and classes not in ([0, 1], [False, True]):
        labelled.notices.append(f"Predictions are the probability of {classes[1]!r}. Set `positive` to change that.")
    if kind == "binary" and labels[split == "test"].nunique() < 2:
        labelled.notices.append("The test rows are all of one class, so a ranking metric cannot be worked out on them.")
    return pd.Index(classes).get_indexer(labels).astype(np.int64), classes


def _type_of_metric(task: Task) -> TaskType | None:
    suited = [kind for kind, metrics in METRICS.items() if task.metric in metrics]
    return suited[-1] if suited else None


def _clean(labelled: Labelled, wanted: TaskType | None) -> None:
    labels = labelled.frame[LABEL].infer_objects()
    if pd.api.types.is_bool_dtype(labels):
        labelled.frame[LABEL] = labels.astype(bool)
        return
    if not pd.api.types.is_numeric_dtype(labels):
        labelled.drop(labels.astype(str).str.strip() == "", "with an empty label")
        labels = labelled.frame[LABEL].astype(str)
        numbers = pd.to_numeric(labels, errors="coerce")
        coded = wanted != "regression" and labels.str.match(r"\s*0\d").any()
        if wanted is None and not labelled.type and numbers.nunique() <= MAX_NUMBERED_CLASSES:
            _check_stray_words(labelled, labels[numbers.isna()])
        if numbers.isna().any() or coded or (wanted or labelled.type) == "multiclass":
            labelled.frame[LABEL] = _one_spelling(labels, wanted)
            return
        labelled.frame[LABEL] = numbers
    labelled.drop(~np.isfinite(labelled.frame[LABEL].astype(float)), "with an infinite label")
    labels = labelled.frame[LABEL]
    whole = pd.api.types.is_integer_dtype(labels) or ((labels % 1 == 0) & (labels.abs() < 2**53)).all()
    labelled.frame[LABEL] = labels.astype(np.int64 if whole else float)


def _check_stray_words(labelled: Labelled, words: pd.Series) -> None:
    """A typing slip among numbers would otherwise become a class, and change the type of the task."""
    if 0 < len(words) < min(MIN_CLASS_ROWS, len(labelled.frame) / 10):
        raise InputError(
            f"{labelled.origin} holds numbers, but also {words.iloc[0][:60]!r}. "
            "Correct that value or, if it is a class, set `type: multiclass`."
        )


def _one_spelling(labels: pd.Series, wanted: TaskType | None) -> pd.Series:
    """Merge stray spaces and, where that leaves two classes, letter case. Among many, `Aa` and `AA` may well differ."""
    spellings = labels.value_counts().sort_index().sort_values(ascending=False, kind="stable").index
    plain = spellings.str.strip()
    if wanted != "multiclass" and plain.str.casefold().nunique() == 2:
        plain = plain.str.casefold()
    commonest: dict[str, str] = {}
    return labels.map({given: commonest.setdefault(key, given) for given, key in zip(spellings, plain, strict=True)})


def _guess(labelled: Labelled, distinct: int, numeric: bool) -> TaskType:
    if labelled.type:
        return labelled.type
    labels = labelled.frame[LABEL]
    if distinct == 2:
        return "binary"
    if not numeric:
        # A few words among many numbers are faults in a regression label, which the caller names.
        numbers = pd.to_numeric(pd.Series(labels.unique()), errors="coerce").notna()
        return "regression" if distinct > MAX_NUMBERED_CLASSES and 0.8 < numbers.mean() < 1 else "multiclass"
    if distinct > MAX_NUMBERED_CLASSES or not pd.api.types.is_integer_dtype(labels):
        return "regression"
    labelled.notices.append(f"The label's {distinct} numbers are read as classes. For amounts, set `type: regression`.")
    return "multiclass"


def _check_classes(labelled: Labelled, distinct: int) -> None:
    labels = labelled.frame[LABEL]
    if distinct > MAX_CLASSES:
        raise InputError(
            f"{labelled.origin} has {distinct:,} classes, and the limit is {MAX_CLASSES}. "
            "Group the rare ones or, if they are amounts, set `type: regression`."
        )
    if labels.value_counts().iloc[1] < MIN_CLASS_ROWS:
        raise InputError(
            f"{labelled.origin} is {_counts(labels)}. Two classes need at least {MIN_CLASS_ROWS} rows each. "
            "Add rows, or widen what counts as the rare class."
        )


def _positive(classes: list[Any], training: pd.Series, task: Task) -> Any:
    words = {str(value).strip().casefold(): value for value in classes}
    if task.positive is not None:
        if (chosen := task.positive.strip().casefold()) not in words:
            raise InputError(f"`positive` is {task.positive!r}, which is not a class. {suggest(chosen, words)}")
        return words[chosen]
    if not isinstance(classes[0], str):
        return max(classes)
    affirmed = [value for word, value in words.items() if word in YES]
    undenied = [value for word, value in words.items() if not NO.fullmatch(word)]
    for candidates in (affirmed, undenied):
        if len(candidates) == 1:
            return candidates[0]
    return min(words.values(), key=lambda value: (training == value).sum())


def _counts(labels: pd.Series) -> str:
    counts = labels.value_counts()
    shown = [
        f"{value!r} in {n:,} row{'s' * (n > 1)}" for value, n in zip(counts.index.tolist()[:5], counts, strict=False)
    ]
    return ", ".join(shown) + (f" and {len(counts) - 5:,} other values" if len(counts) > 5 else "")
