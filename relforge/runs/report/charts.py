"""The report's plots, from a run's summary."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from relforge.charts import Axis, Series, plot
from relforge.charts.axis import short
from relforge.charts.svg import COLOURS, MUTED
from relforge.ml.metrics import NAMES
from relforge.runs.explain import in_words
from relforge.runs.report.scores import number
from relforge.runs.summary import Group

if TYPE_CHECKING:
    from relforge.runs.run import Run

UNIT = (0, 1)


@dataclass(frozen=True)
class Figure:
    title: str
    svg: str
    note: str


def quality(run: "Run") -> Iterator[Figure]:
    """ROC or residuals, calibration and lift, on the test rows."""
    if run.result.type == "regression":
        yield _residuals(run)
    elif any(curves.roc for curves in run.summary.curves):
        yield _roc(run)
    yield _calibration(run)
    yield _lift(run)


def by_round(run: "Run") -> str:
    scores = run.result.round_scores
    rounds = list(range(len(scores)))
    ticks = {float(i): str(i) if i else "start" for i in rounds[:: len(scores) // 10 + 1]}
    line = Series("", rounds, scores, "both", [number(score) for score in scores])
    return plot("Score by round", [line], Axis("round", ticks=ticks), Axis(NAMES[run.result.metric]), height=200)


def effect(run: "Run", name: str) -> str:
    """Predictions and outcomes in groups of one feature's values. For classes, the predictions of the commonest."""
    groups = run.summary.effects[name]
    places = np.arange(len(groups), dtype=float)
    ticks = {float(i): _tick(group) for i, group in enumerate(groups)}
    tips = [f"{group.name}: {group.rows:,} rows" for group in groups]
    predicted = np.array([group.predicted for group in groups])
    # Only neighbouring numbers are joined by a line.
    is_number = np.array([group.middle is not None for group in groups])
    names = _names(run) if run.result.type == "multiclass" else ["predicted"]
    series = []
    if run.result.type != "multiclass":
        series.append(Series("observed", places, [group.observed[0] for group in groups], "points", tips, COLOURS[1]))
    for label, values, colour in zip(names, predicted.T, COLOURS, strict=False):
        series.append(Series("", places[is_number], values[is_number], colour=colour))
        series.append(Series(label, places, values, "points", tips, colour))
    is_class = run.result.type != "regression"
    x = Axis(limits=(-0.5, len(groups) - 0.5), ticks=ticks)
    return plot(f"Effect of {name}", series, x, Axis(percent=is_class), width=420, height=150)


def _tick(group: Group) -> str:
    if group.middle is None:
        return "NULL" if group.name == "missing" else group.name
    return f"{group.middle:.2g}" if abs(group.middle) < 1 else short(float(f"{group.middle:.3g}"))


def _names(run: "Run") -> list[str]:
    """Of the curves."""
    return [str(run.manifest.classes[position]) for position in run.summary.shown_classes] or [""]


def _series(run: "Run", curve: str) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for name, curves in zip(_names(run), run.summary.curves, strict=True):
        x, y = np.reshape(getattr(curves, curve), (-1, 2)).T
        yield name, x, y


def _roc(run: "Run") -> Figure:
    series = [Series("", UNIT, UNIT, "dashed"), *(Series(*curve) for curve in _series(run, "roc"))]
    x, y = (Axis(f"{kind} positive rate", UNIT, percent=True) for kind in ("false", "true"))
    each = "Each class against the rest. " * (run.result.type == "multiclass")
    return Figure("ROC curve", plot("ROC curve", series, x, y), f"{each}Chance lies on the dashed line.")


def _residuals(run: "Run") -> Figure:
    predicted, errors = np.array(run.summary.residuals).T
    zero = Series("", [predicted.min(), predicted.max()], [0, 0], "dashed")
    svg = plot(
        "Residuals", [zero, Series("", predicted, errors, "points")], Axis("predicted"), Axis("observed - predicted")
    )
    return Figure("Residuals", svg, f"{len(errors):,} test rows. Points above the line were predicted too low.")


def _calibration(run: "Run") -> Figure:
    curves, is_class = list(_series(run, "calibration")), run.result.type != "regression"
    values = np.concatenate([np.r_[x, y] for _, x, y in curves])
    ends = [values.min(), values.max()]
    series = [Series("", ends, ends, "dashed"), *(Series(*curve, "both") for curve in curves)]
    svg = plot("Calibration", series, Axis("mean predicted", percent=is_class), Axis("mean observed", percent=is_class))
    median = " Under MAE the model aims at the median, so skewed labels lie above it." * (run.result.metric == "mae")
    return Figure("Calibration", svg, f"Groups with similar predictions. On the dashed line they are right.{median}")


def _lift(run: "Run") -> Figure:
    curves, is_class = list(_series(run, "top")), run.result.type != "regression"
    _, shares, means = curves[0]
    level = 1 if is_class else means[-1]
    series = [Series("", UNIT, [level, level], "dashed", colour=MUTED)]
    for name, x, y in curves:
        series.append(Series(name, x, y / (y[-1] or np.nan) if is_class else y, "line" if len(x) > 3 else "both"))
    along = Axis("share of rows, highest predictions first", UNIT, percent=True)
    svg = plot("Lift", series, along, Axis("times the overall rate" if is_class else "mean observed"))
    if run.result.type == "multiclass":
        return Figure("Lift", svg, "How much commoner each class is among the rows that rank highest for it.")
    tenth, said = np.abs(shares - 0.1).argmin(), "{:.0%}".format if is_class else in_words
    note = (
        f"The top {shares[tenth]:.0%} of rows have a {'rate' if is_class else 'mean'} of {said(means[tenth])}, "
        f"against {said(means[-1])} overall."
    )
    return Figure("Lift", svg, note)
