"""Train a graph model beside the features, and say what it knows that they do not."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from relforge.ml import metrics
from relforge.ml.folds import Fold
from relforge.ml.rdl import GraphModel, GraphSettings, train
from relforge.ml.rdl.settings import ModelName
from relforge.ml.validation import Evaluation, compare
from relforge.tools.workbench import Steps, Workbench

BLEND_WEIGHTS = (0.15, 0.3, 0.5, 0.7)
SUPPORT = 1.0
"""The evidence, in standard errors, that it takes to blend a graph model in."""
RELIANCE_ROWS = 2000
SEGMENT_COLUMNS = 8
SEGMENT_ROWS = 30


@dataclass(frozen=True)
class GraphComparison:
    model: str
    score: float
    features_score: float
    blend_score: float
    weight: float
    """The graph model's part of the blend: 0 unless the held-out rows support it."""
    trained: GraphModel
    blended: np.ndarray
    """The blend's raw predictions for the held-out rows."""
    reliance: dict[str, float]
    """The score that the graph model loses without each table."""
    wins: list[str]
    """Groups of rows on which it beats the features. They name features, so they reach a model through `Sharing`."""

    @property
    def text(self) -> str:
        """Scores and table names only."""
        verdict = (
            f"A blend with {self.weight:.0%} of it scores {self.blend_score:.4f}."
            if self.weight
            else "Blending it in brings no clear gain."
        )
        tables = ", ".join(f"{table} ({lost:.4f})" for table, lost in list(self.reliance.items())[:6] if lost > 0)
        relies = f" It relies on, with the score lost without each: {tables}." if tables else ""
        return f"{self.model} scores {self.score:.4f}, and the features {self.features_score:.4f}. {verdict}{relies}"


def compare_graph_model(
    bench: Workbench,
    steps: Steps,
    model: ModelName = "resnet-sage",
    seconds: float | None = 60,
    progress: Callable[[str], None] | None = None,
) -> GraphComparison:
    """Compare on the search's first fold, so that the validation rows stay unseen."""
    evaluation, fold = bench.evaluate(steps), bench.folds[0]
    found = fit_graph_model(bench, fold, evaluation.raw[0], model, seconds, progress)
    target, rows, labels = bench.study.target, bench.study.rows.iloc[fold.holdout], bench.study.labels[fold.holdout]
    graph = target.raw(found.trained.predict(bench.timeline, rows))
    saved = target.losses(labels, evaluation.raw[0]) - target.losses(labels, graph)
    some = slice(None, None, len(rows) // RELIANCE_ROWS + 1)
    reliance = found.trained.table_reliance(bench.timeline, rows[some], labels[some])
    return replace(found, reliance=reliance, wins=_wins(bench, steps, fold, saved))


def fit_graph_model(
    bench: Workbench,
    fold: Fold,
    features_raw: np.ndarray,
    model: ModelName,
    seconds: float | None,
    progress: Callable[[str], None] | None = None,
) -> GraphComparison:
    """Train on a fold, and weigh the result against the features' raw predictions for its held-out rows."""
    study, target = bench.study, bench.study.target
    used = np.concatenate([fold.train, fold.holdout])
    rows, labels, held = study.rows.iloc[used], study.labels[used], np.arange(len(used)) >= len(fold.train)
    settings = GraphSettings(model=model, time_budget=seconds, seed=bench.settings.seed)
    trained = train(
        bench.timeline, rows, labels, held, target.type, target.metric, target.classes, settings, bench.as_of, progress
    )
    graph = target.raw(trained.predict(bench.timeline, rows[held]))

    def mixed(weight: float) -> Evaluation:
        return Evaluation(target, [labels[held]], [(1 - weight) * features_raw + weight * graph], [{}])

    weight = min(BLEND_WEIGHTS, key=lambda weight: mixed(weight).losses.mean())
    effect = compare(mixed(weight), mixed(0))
    weight *= effect.evidence > SUPPORT and metrics.gain(target.metric, effect.after, effect.before) > 0
    return GraphComparison(
        model, mixed(1).score, effect.before, mixed(weight).score, weight, trained, mixed(weight).raw[0], {}, []
    )


def _wins(bench: Workbench, steps: Steps, fold: Fold, saved: np.ndarray) -> list[str]:
    """Among the low, high and missing values of the best features, where the graph model's loss is clearly lower."""
    found = []
    for payoff in [payoff for payoff in bench.payoffs(steps) if payoff.is_number][:SEGMENT_COLUMNS]:
        values = np.asarray(bench.validator.columns[f"{payoff.feature.id}:{payoff.column}"])[fold.holdout]
        known = values[~np.isnan(values)]
        low, high = np.quantile(known, [1 / 3, 2 / 3]) if len(known) else (0, 0)
        for said, chosen in {"low": values <= low, "high": values > high, "missing": np.isnan(values)}.items():
            if chosen.sum() >= SEGMENT_ROWS:
                evidence = saved[chosen].mean() / (saved[chosen].std() / np.sqrt(chosen.sum()) + 1e-12)
                meaning = payoff.feature.meanings.get(payoff.column, payoff.column)
                found.append((evidence, f"rows where {meaning} is {said}"))
    return [said for evidence, said in sorted(found, reverse=True)[:3] if evidence > 2]
