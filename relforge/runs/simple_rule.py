"""The simple rule that a run has to beat, and whether it does. Nothing here reads a test label.

A rule is an ordinary model on a few ordinary features, so a run can be saved, scored and exported with it.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from relforge.features.feature import Feature
from relforge.features.library.simple import activities, own_past, own_totals
from relforge.features.values import fingerprint
from relforge.ml import metrics
from relforge.ml.learners import Recipe
from relforge.ml.screening import strengths
from relforge.ml.training import Design
from relforge.ml.validation import Evaluation, compare
from relforge.runs.records import Rule, RuleKind
from relforge.tools.workbench import Workbench, column_id

RULE_ENDS = 0.54
"""The share of a time budget after which no further rule is tried."""
FITTED_COLUMNS, MULTIPLIED_COLUMNS = 2, 6
"""How many of the strongest single columns get each learner, and how many more are tried as a mere multiple."""
OWN_COLUMNS = 12
CLEAR_ON_FOLDS, CLEAR_ON_VALIDATION = 1, 2
"""In standard errors."""
KINDS: dict[RuleKind, str] = {
    "activity": "recency and frequency",
    "past": "the label's own past",
    "average": "a moving average or total",
    "own": "a linear model of the row's own columns",
    "column": "one column",
    "group": "the usual label of a group",
    "constant": "one guess for all rows",
}


@dataclass(frozen=True)
class Candidate:
    rule: Rule
    features: list[Feature]
    names: list[str]
    """The ids of the columns that it reads."""


def best_rule(bench: Workbench, dropped: set[bytes]) -> Candidate:
    """The training rows draw up a short list, and the validation rows choose from it.

    `dropped` has the fingerprints of values that the user does not want in the model.
    """
    deadline, fold = bench.budget.at(RULE_ENDS), bench.study.validation
    tried: list[tuple[Candidate, Evaluation]] = []
    for candidate in _short_list(bench, dropped, deadline):
        if len(tried) > 1 and time.monotonic() > deadline:
            break
        tried.append((candidate, bench.validator.evaluate(candidate.rule.recipe, [fold], [candidate.names])))

    def merit(evaluation: Evaluation) -> tuple[float, float]:
        return metrics.gain(evaluation.target.metric, evaluation.score, 0), -evaluation.losses.mean()

    return max(tried, key=lambda pair: merit(pair[1]))[0]


def rule_wins(rule: Design, model: Design) -> bool:
    """Whether the rule leads on validation, unless that may be chance and all folds together favour the model."""
    if not metrics.gain(model.evaluation.target.metric, rule.fold_scores[-1], model.fold_scores[-1]) > 0:
        return False
    if compare(_on_validation(rule), _on_validation(model)).evidence > CLEAR_ON_VALIDATION:
        return True
    return compare(model.evaluation, rule.evaluation).evidence < CLEAR_ON_FOLDS


def _on_validation(design: Design) -> Evaluation:
    evaluation = design.evaluation
    return replace(evaluation, labels=evaluation.labels[-1:], raw=evaluation.raw[-1:])


def _short_list(bench: Workbench, dropped: set[bytes], deadline: float) -> Iterator[Candidate]:
    """The constant, and then the most promising first."""
    catalog, seed = bench.library.catalog, bench.settings.seed
    past, tables = own_past(catalog), activities(catalog)
    events = [feature for table in tables for feature in (*table.recency, *table.frequency, *table.averages)]
    own = [*bench.library.joined(), *own_totals(catalog)]
    pool = _Pool(bench, [*past, *events, *own], dropped, deadline)
    learners = [Recipe(variant="quick", seed=seed), Recipe(learner="linear", seed=seed)]
    yield pool.candidate("constant", [], learners[0])

    past_columns, event_columns = pool.ranked(past), pool.ranked(events)
    recencies = pool.ranked([feature for table in tables for feature in table.recency])

    def kind(name: str) -> RuleKind:
        if name in past_columns:
            return "past"
        if name in event_columns and name not in recencies:
            return "average"
        return "column" if isinstance(bench.validator.columns[name], np.ndarray) else "group"

    singles = pool.ranked(pool.features)
    if bench.study.target.type == "regression":
        for name in dict.fromkeys([*past_columns, *singles[:MULTIPLIED_COLUMNS]]):
            if kind(name) != "group":
                yield pool.candidate(kind(name), [name], Recipe(learner="multiple", seed=seed))
    # With no past to go by, weak signs in several columns are often all there is, and a search drowns them in noise.
    if catalog.timeline.visibility.own_time and len(columns := pool.distinct(pool.ranked(own), OWN_COLUMNS)) > 1:
        yield pool.candidate("own", columns, learners[1])
    pairs = [pool.ranked(table.recency) + pool.ranked(table.frequency)[:1] for table in tables]
    pairs = sorted((pair for pair in pairs if len(pair) == 2), key=pool.strength, reverse=True)
    for recipe in learners:
        for pair in pairs[:1]:
            yield pool.candidate("activity", pair, recipe)
        for name in dict.fromkeys([*past_columns[:1], *pool.distinct(singles, FITTED_COLUMNS)]):
            yield pool.candidate(kind(name), [name], recipe)


class _Pool:
    """The columns that a rule may read, with their strength on the training rows."""

    def __init__(self, bench: Workbench, features: list[Feature], dropped: set[bytes], deadline: float) -> None:
        outcomes, self._values = bench.compute(features, deadline), bench.validator.columns
        self.features = [feature for feature in features if isinstance(outcomes[feature.id], dict)]
        self._sources = {column_id(f, column): (f, said) for f in self.features for column, said in f.meanings.items()}
        names = [name for name in self._sources if name in self._values]
        if dropped:
            names = [name for name in names if fingerprint(self._values[name]) not in dropped]
        self._strengths = strengths(bench.validator, names)

    def ranked(self, features: list[Feature]) -> list[str]:
        """The usable columns of these features, strongest first."""
        names = [column_id(feature, column) for feature in features for column in feature.meanings]
        return sorted((name for name in names if name in self._strengths), key=lambda name: -self._strengths[name])

    def distinct(self, names: list[str], count: int) -> list[str]:
        """The first `count` columns whose values differ."""
        first: dict[bytes, str] = {}
        for name in names:
            first.setdefault(fingerprint(self._values[name]), name)
            if len(first) == count:
                break
        return list(first.values())

    def strength(self, names: list[str]) -> float:
        return sum(self._strengths[name] for name in names)

    def candidate(self, kind: RuleKind, names: list[str], recipe: Recipe) -> Candidate:
        description = KINDS[kind]
        if names and kind != "own":
            description += f" ({'; '.join(self._sources[name][1] for name in names)})"
        features = {self._sources[name][0].id: self._sources[name][0] for name in names}
        return Candidate(Rule(kind=kind, description=description, recipe=recipe), list(features.values()), names)
