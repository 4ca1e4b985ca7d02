"""The test score beside its baselines."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from relforge.charts.axis import Axis, Scale
from relforge.charts.svg import COLOURS, GRID, MUTED, element
from relforge.ml.metrics import ERRORS
from relforge.ml.metrics import in_words as number

if TYPE_CHECKING:
    from relforge.runs.run import Run


@dataclass(frozen=True)
class Row:
    name: str
    val: float | None
    test: float | None
    mark: str
    """SVG that places the test score on a scale that all rows share."""


def direction(run: "Run") -> str:
    return "lower is better" if run.result.metric in ERRORS else "higher is better"


def compared(run: "Run") -> list[tuple[str, float | None, float | None]]:
    """The name, validation score and test score of the run, and then of what it is compared with."""
    result, summary = run.result, run.summary
    listed = [("Relforge", result.val, result.test)]
    if result.simple_rule:
        listed.append(("The simple rule", result.simple_val, result.simple_test))
    if result.graph and result.graph.weight:
        listed.append(("Without the graph model", result.graph.features_val, result.graph.features_test))
    listed.append((f"The {run.manifest.task.entity} table alone", result.baseline_val, result.baseline_test))
    listed.append(("One guess for all rows", summary.constant_val, summary.constant_test))
    return listed


def printed(run: "Run", show: Callable[[float | None], str]) -> list[tuple[str, str, str, str]]:
    """The same as text, with the interval of the run's own test score. `show` writes a score."""
    interval = " to ".join(map(show, run.result.test_interval))
    return [
        (name, show(val), show(test), "" if position else interval)
        for position, (name, val, test) in enumerate(compared(run))
    ]


def rows(run: "Run") -> list[Row]:
    listed, interval = compared(run), [end for end in run.result.test_interval if end is not None]
    scale = Scale(Axis(), [*interval, *(test for *_, test in listed if test is not None)], 0, 100)
    return [
        Row(name, val, test, _mark(scale, test, [] if position else interval, MUTED if position else COLOURS[0]))
        for position, (name, val, test) in enumerate(listed)
    ]


def verdict(run: "Run") -> str:
    """How the run compares with its simple rule. A run from before those has only the entity's own table."""
    result, rule = run.result, run.result.simple_rule
    if not rule:
        return _comparison(*run.summary.gain_over_baseline, f"a model of the {run.manifest.task.entity} table alone")
    if not rule.used or run.graph_weight:
        comparison = _comparison(rule.gain, rule.gain_error, "the best simple rule")
        return f"{comparison} The rule is {rule.description}."
    if rule.searched_val is None:
        return f"This run uses a simple rule: {rule.description}."
    return (
        f"This run uses a simple rule: {rule.description}. On validation it scored {number(result.simple_val)}, "
        f"against {number(rule.searched_val)} for the model that the search found."
    )


def _comparison(gain: float | None, error: float | None, other: str) -> str:
    if gain is None or error is None:
        return f"The test rows allow no comparison with {other}."
    margin, change = 1.96 * error, "better" if gain >= 0 else "worse"
    amount = f"{number(abs(gain))}\xa0±\xa0{number(margin)} {change}"
    if abs(gain) <= margin:
        return f"The test score is {amount} than {other}, which is within chance."
    return f"The test score is {amount} than {other}."


def _mark(scale: Scale, score: float | None, interval: list[float], colour: str) -> str:
    def line(start: float, end: float, **look: Any) -> str:
        return element("line", x1=f"{start:.1f}%", x2=f"{end:.1f}%", y1=8, y2=8, stroke_linecap="round", **look)

    parts = [line(0, 100, stroke=GRID)]
    if len(interval) == 2:
        parts.append(line(*scale.place(interval), stroke=colour, stroke_width=6, stroke_opacity=0.3))
    if score is not None:
        parts.append(element("circle", cx=f"{scale.place(score):.1f}%", cy=8, r=4.5, fill=colour))
    return element("svg", *parts, width="100%", height=16, aria_hidden="true", display="block")
