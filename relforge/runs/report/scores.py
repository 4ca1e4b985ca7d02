"""The test score beside its baselines."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from relforge.charts.axis import Axis, Scale
from relforge.charts.svg import COLOURS, GRID, MUTED, element
from relforge.ml.metrics import ERRORS

if TYPE_CHECKING:
    from relforge.runs.run import Run

METRICS = {
    "auroc": "AUROC",
    "average_precision": "average precision",
    "accuracy": "accuracy",
    "macro_f1": "macro F1",
    "mae": "MAE",
    "rmse": "RMSE",
}


@dataclass(frozen=True)
class Row:
    name: str
    val: float | None
    test: float | None
    mark: str
    """SVG that places the test score on a scale that all rows share."""


def number(value: float | None) -> str:
    if value is None:
        return "undefined"
    return f"{value:,.1f}" if abs(value) >= 100 else f"{value:.3g}" if 0 < abs(value) < 0.01 else f"{value:.3f}"


def direction(run: "Run") -> str:
    return "lower is better" if run.result.metric in ERRORS else "higher is better"


def rows(run: "Run") -> list[Row]:
    result, summary = run.result, run.summary
    listed = [("Relforge", result.val, result.test)]
    if result.graph and result.graph.weight:
        listed.append(("Without the graph model", result.graph.features_val, result.graph.features_test))
    listed.append((f"The {run.manifest.task.entity} table alone", result.baseline_val, result.baseline_test))
    listed.append(("One guess for all rows", summary.constant_val, summary.constant_test))
    interval = [end for end in result.test_interval if end is not None]
    scale = Scale(Axis(), [*interval, *(test for *_, test in listed if test is not None)], 0, 100)
    return [
        Row(name, val, test, _mark(scale, test, [] if position else interval, MUTED if position else COLOURS[0]))
        for position, (name, val, test) in enumerate(listed)
    ]


def verdict(run: "Run") -> str:
    """Whether the gain over the entity's own table is more than chance."""
    gain, error = run.summary.gain_over_baseline
    if gain is None or error is None:
        return ""
    baseline = f"a model of the {run.manifest.task.entity} table alone"
    if abs(gain) <= 1.96 * error:
        return f"On these test rows, its difference from {baseline} is within chance."
    change = "better" if gain > 0 else "worse"
    return f"That is {number(abs(gain))}\xa0±\xa0{number(1.96 * error)} {change} than {baseline}."


def _mark(scale: Scale, score: float | None, interval: list[float], colour: str) -> str:
    def line(start: float, end: float, **look: Any) -> str:
        return element("line", x1=f"{start:.1f}%", x2=f"{end:.1f}%", y1=8, y2=8, stroke_linecap="round", **look)

    parts = [line(0, 100, stroke=GRID)]
    if len(interval) == 2:
        parts.append(line(*scale.place(interval), stroke=colour, stroke_width=6, stroke_opacity=0.3))
    if score is not None:
        parts.append(element("circle", cx=f"{scale.place(score):.1f}%", cy=8, r=4.5, fill=colour))
    return element("svg", *parts, width="100%", height=16, aria_hidden="true", display="block")
