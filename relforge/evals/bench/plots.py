"""Scores by round, by number of instances and against time."""

import re
from collections.abc import Iterator
from itertools import cycle
from typing import Literal

import pandas as pd

from relforge.charts import Axis, Series, plot
from relforge.charts.svg import COLOURS
from relforge.evals.bench.results import Results
from relforge.evals.bench.tables import labels
from relforge.ml.metrics import ERRORS

WIDTH, HEIGHT = 560, 280
PALETTE = (*COLOURS, "#9bc53d", "#f2a7c3", "#e6c229", "#6f42c1")
Plot = tuple[str, str]
"""A caption and its SVG."""


def plots(results: Results) -> dict[str, str]:
    """Tasks that share a bounded metric are averaged. Errors have units of their own, so those tasks stand alone."""
    scored = results.scored
    panels = [runs for _, runs in scored.groupby(["metric", scored["task"].where(scored["metric"].isin(ERRORS), "")])]
    drawer = _Drawer(results)
    kinds = (drawer.against_time, drawer.by_round, drawer.by_instances)
    return dict(found for kind in kinds for runs in panels for found in kind(runs))


class _Drawer:
    def __init__(self, results: Results) -> None:
        self.results, self.labels = results, labels(results)
        self.colours = dict(zip(results.methods, cycle(PALETTE), strict=False))

    def against_time(self, runs: pd.DataFrame) -> Iterator[Plot]:
        runs = self._shared(runs)
        series = [
            self._series(method, [_mean(own, own["seconds"])], [_mean(own, own["test"])], "points")
            for method, own in self._by_method(runs)
        ]
        yield from self._plot("Test score against time", runs, series, Axis("seconds a run", log=True))

    def by_round(self, runs: pd.DataFrame) -> Iterator[Plot]:
        """A search that has ended keeps its last score."""
        scores = [dict(enumerate(self.results.outcomes[i].round_scores)) for i in runs.index]
        rounds = pd.DataFrame(scores, runs.index, dtype=float).dropna(how="all").ffill(axis=1)
        runs = self._shared(runs.loc[rounds.index])
        series = [
            self._series(method, list(rounds), [_mean(own, rounds[number]) for number in rounds], "both")
            for method, own in self._by_method(runs)
        ]
        axis = Axis("round (0 is the target table alone)", ticks={number: str(number) for number in rounds})
        yield from self._plot("The search's own validation score by round", runs, series, axis)

    def by_instances(self, runs: pd.DataFrame) -> Iterator[Plot]:
        """A line for each method that ran with several numbers of instances and otherwise the same options."""
        runs = runs.dropna(subset="instances")
        runs = runs.assign(line=[re.sub(r"@instances=[^@]*", "", method) for method in runs["method"]])
        runs, series = self._shared(runs[runs.groupby("line")["instances"].transform("nunique") > 1]), []
        for line, own in runs.groupby("line"):
            scores = {count: _mean(part, part["test"]) for count, part in own.groupby("instances")}
            name = f"{line} (replies {' and '.join(sorted(set(own['replies'])))})"
            series.append(Series(name, list(scores), list(scores.values()), "both"))
        axis = Axis("generator instances", ticks={count: str(count) for count in set(runs["instances"])})
        yield from self._plot("Test score by number of instances", runs, series, axis)

    def _shared(self, runs: pd.DataFrame) -> pd.DataFrame:
        """The runs on the splits and seeds that all of their methods finished."""
        finished = runs.groupby(["task", "split", "seed"])["method"].transform("size")
        return runs[finished == runs["method"].nunique()]

    def _by_method(self, runs: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
        return [(method, own) for method in self.labels if len(own := runs[runs["method"] == method])]

    def _series(self, method: str, x: list[float], y: list[float], style: Literal["points", "both"]) -> Series:
        name = self.labels[method]
        tips = [f"{name}: {score:.4g}" for score in y]
        return Series(name, x, y, style, tips, self.colours[method])

    def _plot(self, title: str, runs: pd.DataFrame, series: list[Series], x: Axis) -> Iterator[Plot]:
        if not series:
            return
        metric, tasks = runs["metric"].iloc[0], runs["task"].unique()
        subject = f"{metric} on {tasks[0]}" if len(tasks) == 1 else f"mean {metric} over {len(tasks)} tasks"
        caption = f"{title}: {subject}" + " (replies absent)" * set(runs["replies"]).issubset({"absent"})
        y = Axis(metric + " (lower is better)" * (metric in ERRORS))
        yield caption, plot(caption, series, x, y, WIDTH, HEIGHT)


def _mean(runs: pd.DataFrame, values: pd.Series) -> float:
    """Over tasks, each of which counts once however many runs it has."""
    return float(values[runs.index].groupby(runs["task"]).mean().mean())
