"""Train a graph model beside the features, and say what it knows that they do not."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from relforge.features.library.library import Payoff
from relforge.ml import metrics
from relforge.ml.folds import Fold
from relforge.ml.rdl import GraphModel, GraphSettings, train
from relforge.ml.rdl.settings import ModelName
from relforge.ml.target import Target
from relforge.ml.validation import Evaluation, compare
from relforge.tools.description import sql_name
from relforge.tools.desk import MODELS_END, Desk, tool
from relforge.tools.exploration import Nothing
from relforge.tools.sharing import Sharing
from relforge.tools.workbench import Steps, Workbench, column_id

BLEND_WEIGHTS = (0.15, 0.3, 0.5, 0.7)
SUPPORT = 1.0
"""The evidence, in standard errors, that it takes to blend a graph model in."""
RELIANCE_ROWS, TABLES_SHOWN = 2000, 6
SEGMENT_COLUMNS, SEGMENT_ROWS = 8, 30
TOOL_SECONDS, TOOL_SHARE = 60, 0.3
"""The generators' tool trains for at most this long, and for at most this share of the time that they have left."""

Progress = Callable[[str], None] | None


@dataclass(frozen=True)
class Weighing:
    """The scores of a graph model, the features and their blend on the same held-out rows."""

    score: float
    features_score: float
    blend_score: float
    weight: float
    """The graph model's part of the blend: 0 unless the held-out rows support it."""


@dataclass(frozen=True)
class GraphComparison(Weighing):
    model: str
    rows: int
    is_better: bool
    reliance: dict[str, float]
    """The score that the graph model loses without each table, largest first."""
    segments: list[tuple[Payoff, str]]
    """Where it clearly beats the features: a column, and which of its values."""

    @property
    def text(self) -> str:
        """Scores and table names, for the user."""
        return self._in_words(str)

    @property
    def wins(self) -> list[str]:
        """The segments, for the user. Their wording can hold cells."""
        return [f"rows where {p.feature.meanings.get(p.column, p.column)} is {part}" for p, part in self.segments]

    def shared(self, sharing: Sharing) -> str:
        """All of it that a language model may read."""
        wins = [f"where [{sharing.meaning(p.feature, p.column)}] is {part}" for p, part in self.segments]
        ending = sharing.figure(f" It beats the features {'; '.join(wins)}." * bool(wins))
        return self._in_words(lambda figures: sharing.figure(figures, self.rows)) + ending

    def _in_words(self, figure: Callable[[str], str]) -> str:
        scores = figure(f" ({self.score:.4f} against {self.features_score:.4f})")
        said = f"{self.model} scores {'better' if self.is_better else 'no better'} than the features{scores}."
        if self.weight:
            said += f" Blending it in helps{figure(f' ({self.blend_score:.4f} with {self.weight:.0%} of it)')}."
        else:
            said += " Blending it in brings no clear gain."
        tables = [sql_name(name) + figure(f" (loses {lost:.4f} without it)") for name, lost in self._relied_on]
        return said + f" It relies on {', '.join(tables)}." * bool(tables)

    @property
    def _relied_on(self) -> list[tuple[str, float]]:
        return [(table, lost) for table, lost in self.reliance.items() if lost >= 5e-5][:TABLES_SHOWN]


@dataclass(frozen=True)
class _Findings:
    """What a graph model shows on the search's first fold, whatever the features."""

    model: str
    raw: np.ndarray
    reliance: dict[str, float]


_for_generators: WeakKeyDictionary[Workbench, _Findings] = WeakKeyDictionary()
_training = threading.Lock()


def compare_graph_model(
    bench: Workbench,
    steps: Steps,
    model: ModelName = "resnet-sage",
    seconds: float | None = 60,
    progress: Progress = None,
) -> GraphComparison:
    """Compare on the search's own first fold, so that it reveals no more than a round does."""
    return _compare(bench, steps, _examine(bench, model, seconds, progress))


@tool("graph_model")
def graph_model(desk: Desk, args: Nothing) -> str:
    """Compare a graph neural network with the current features: which tables it relies on, and where it wins."""
    bench = desk.bench
    with _training:  # one model serves all generators and rounds
        desk.check_time()
        if bench not in _for_generators:
            seconds = float(np.clip(TOOL_SHARE * bench.budget.left_until(MODELS_END), 0.1, TOOL_SECONDS))
            _for_generators[bench] = _examine(bench, bench.settings.rdl or "resnet-sage", seconds, None)
    return _compare(bench, desk.steps, _for_generators[bench]).shared(desk.sharing)


def fit_graph_model(
    bench: Workbench, fold: Fold, model: ModelName, seconds: float | None, progress: Progress = None
) -> GraphModel:
    """Train on a fold. Its held-out rows decide when to stop."""
    study, target = bench.study, bench.study.target
    used = np.concatenate([fold.train, fold.holdout])
    rows, labels, held = study.rows.iloc[used], study.labels[used], np.arange(len(used)) >= len(fold.train)
    settings = GraphSettings(model=model, time_budget=seconds, seed=bench.settings.seed)
    return train(
        bench.timeline, rows, labels, held, target.type, target.metric, target.classes, settings, bench.as_of, progress
    )


def weigh(target: Target, labels: np.ndarray, features_raw: np.ndarray, graph_raw: np.ndarray) -> Weighing:
    def mixed(weight: float) -> Evaluation:
        return Evaluation(target, [labels], [(1 - weight) * features_raw + weight * graph_raw], [{}])

    weight = min(BLEND_WEIGHTS, key=lambda weight: mixed(weight).losses.mean())
    effect = compare(mixed(weight), mixed(0))
    weight = weight if effect.evidence > SUPPORT and effect.gain > 0 else 0
    return Weighing(mixed(1).score, effect.before, mixed(weight).score, weight)


def _examine(bench: Workbench, model: ModelName, seconds: float | None, progress: Progress) -> _Findings:
    fold, study = bench.folds[0], bench.study
    trained = fit_graph_model(bench, fold, model, seconds, progress)
    rows, labels = study.rows.iloc[fold.holdout], study.labels[fold.holdout]
    some = slice(None, None, len(rows) // RELIANCE_ROWS + 1)
    raw = study.target.raw(trained.predict(bench.timeline, rows))
    return _Findings(model, raw, trained.table_reliance(bench.timeline, rows.iloc[some], labels[some]))


def _compare(bench: Workbench, steps: Steps, found: _Findings) -> GraphComparison:
    evaluation, target = bench.evaluate(steps), bench.study.target
    labels, features_raw = evaluation.labels[0], evaluation.raw[0]
    weighing = weigh(target, labels, features_raw, found.raw)
    return GraphComparison(
        **vars(weighing),
        model=found.model,
        rows=len(labels),
        is_better=metrics.gain(target.metric, weighing.score, weighing.features_score) > 0,
        reliance=found.reliance,
        segments=_segments(bench, steps, target.losses(labels, features_raw) - target.losses(labels, found.raw)),
    )


def _segments(bench: Workbench, steps: Steps, saved: np.ndarray) -> list[tuple[Payoff, str]]:
    """Among the low, high and missing values of the best features, where the graph model's loss is clearly lower."""
    found = []
    for payoff in [payoff for payoff in bench.payoffs(steps) if payoff.is_number][:SEGMENT_COLUMNS]:
        values = np.asarray(bench.validator.columns[column_id(payoff.feature, payoff.column)])[bench.folds[0].holdout]
        known = values[~np.isnan(values)]
        low, high = np.quantile(known, [1 / 3, 2 / 3]) if len(known) else (0, 0)
        for part, chosen in {"low": values <= low, "high": values > high, "missing": np.isnan(values)}.items():
            if chosen.sum() >= SEGMENT_ROWS:
                evidence = saved[chosen].mean() / (saved[chosen].std() / np.sqrt(chosen.sum()) + 1e-12)
                found.append((evidence, payoff, part))
    found.sort(key=lambda segment: -segment[0])
    return [(payoff, part) for evidence, payoff, part in found[:3] if evidence > 2]
