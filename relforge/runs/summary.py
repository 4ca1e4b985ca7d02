"""summary.json: the statistics of a run that the drift check and the report need once the data is gone."""

from datetime import datetime
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from relforge.database.sql import quote
from relforge.ml import metrics
from relforge.ml.encoding import Code
from relforge.runs import records
from relforge.runs.curves import Confusion, Curves, residuals
from relforge.runs.drift import Bins, single_columns
from relforge.tasks.examples import CUTOFF

if TYPE_CHECKING:
    from relforge.runs.final import Final
    from relforge.runs.search import Search

SUMMARY = "summary.json"
ROWS_A_GROUP = 25
MOST_GROUPS = 8
CLASSES_SHOWN = 4
EFFECT_ROWS = 20_000


class Group(BaseModel):
    """The test rows with similar values of one feature. The means have one entry, or one for each shown class."""

    name: str
    rows: int
    middle: float | None
    """The median value, for numbers."""
    predicted: list[float]
    observed: list[float]


class Summary(BaseModel):
    training: dict[str, Bins]
    effects: dict[str, list[Group]]
    shown_classes: list[int]
    """In a multiclass task, the positions of the commonest classes."""
    constant_val: float | None
    constant_test: float | None
    """The score of giving every row the same prediction."""
    gain_over_baseline: tuple[float | None, float | None]
    """On the test rows, with its standard error."""
    curves: list[Curves]
    """One, or one for each shown class."""
    residuals: list[tuple[float, float]]
    confusion: Confusion | None
    table_rows: dict[str, int]
    periods: dict[str, tuple[datetime, datetime]]
    """The first and last cutoff of train, val and test."""


def write_summary(search: "Search", final: "Final", predictions: np.ndarray, plain: np.ndarray) -> None:
    """`predictions` are those of the test rows, and `plain` the baseline's decisions for them."""
    examples, engine, card = search.examples, search.bench.timeline.engine, final.model.card
    target, codes, split = card.target, card.codes, examples.split
    every = slice(None, None, len(predictions) // EFFECT_ROWS + 1)
    truth, decided = examples.labels[split == "test"], card.blend.decisions(predictions)
    predicted, observed, shown, confusion = predictions[:, None], truth[:, None], [], None
    if target.type == "multiclass":
        shown = np.argsort(-np.bincount(examples.labels[split == "train"]), kind="stable")[:CLASSES_SHOWN].tolist()
        predicted, observed = predictions[:, shown], observed == shown
        confusion = Confusion.of(decided.argmax(axis=1), truth, target.classes)
    is_class = target.type != "regression"
    constant = target.constant(examples.labels[split == "train"])

    def constant_score(part: str) -> float:
        labels = examples.labels[split == part]
        return target.score(labels, np.broadcast_to(constant, (len(labels), *np.shape(constant))))

    sample, test = single_columns(codes, final.sample_matrix), single_columns(codes, final.test_matrix[every])
    cutoffs = examples.rows[CUTOFF].groupby(split) if examples.visibility.timed else ()
    summary = Summary(
        training={code.name: Bins.learn(code, values) for code, values in zip(codes, sample, strict=True)},
        effects={
            code.name: _groups(code, values, predicted[every], observed[every])
            for code, values in zip(codes, test, strict=True)
        },
        shown_classes=shown,
        constant_val=constant_score("val"),
        constant_test=constant_score("test"),
        gain_over_baseline=metrics.gain_with_error(target.metric, truth, decided, plain),
        curves=[Curves.of(*pair, is_class) for pair in zip(predicted.T, observed.T, strict=True)],
        residuals=[] if is_class else residuals(predictions, truth),
        confusion=confusion,
        table_rows={table: engine.value(f"SELECT count(*) FROM raw.{quote(table)}") for table in engine.types},
        periods={part: (times.min(), times.max()) for part, times in cutoffs},
    )
    records.write_text(search.folder / SUMMARY, summary.model_dump_json())


def _groups(code: Code, values: np.ndarray, predicted: np.ndarray, observed: np.ndarray) -> list[Group]:
    bins = Bins.learn(code, values, int(np.clip(len(values) // ROWS_A_GROUP, 3, MOST_GROUPS)))
    places, groups = bins.place(values), []
    for group in np.flatnonzero(bins.counts).tolist():
        inside = np.flatnonzero(places == group)
        is_number = code.kind != "category" and group <= len(bins.edges)
        groups.append(
            Group(
                name=bins.name(code, group),
                rows=len(inside),
                middle=np.median(values[inside]) if is_number else None,
                predicted=predicted[inside].mean(axis=0).tolist(),
                observed=observed[inside].mean(axis=0).tolist(),
            )
        )
    return groups
