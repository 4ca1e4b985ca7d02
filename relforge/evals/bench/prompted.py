"""ReFuGe's baselines that ask a language model once, with no loop around it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, PositiveInt, validate_call
from sqlglot import exp

from relforge import prompts
from relforge.agents.context import task_variables
from relforge.errors import InputError, ProviderError, QueryError
from relforge.evals.bench.method import LEARNER_IMPORTS, Answer, Method, Problem, as_predictions
from relforge.evals.bench.row_texts import row_texts
from relforge.features.feature import Feature
from relforge.features.rewrite import parse
from relforge.llm import BudgetSpent, UnusableReply
from relforge.llm.replies import Model
from relforge.ml.target import Target
from relforge.settings import Settings
from relforge.tools.description import CHARACTERS, describe_database, describe_table
from relforge.tools.proposals import Proposal
from relforge.tools.sharing import Sharing, show

ROWS_AT_ONCE = 500
MAX_RULES = 40


class Features(BaseModel):
    """Give your features."""

    features: list[Proposal]


class ReasonedFeatures(BaseModel):
    """Give your reasoning, and then your features."""

    reasoning: str = Field(description="Your thinking, step by step.")
    features: list[Proposal]


class Conditions(BaseModel):
    """Give your rules."""

    rules: list[str] = Field(description="Each one a SQL condition.")


class Probability(BaseModel):
    """Give the probability."""

    value: float = Field(ge=0, le=1)


class Number(BaseModel):
    """Give the label."""

    value: float = Field(allow_inf_nan=False)


class ClassNumber(BaseModel):
    """Give the number of the class."""

    value: int


class Prompted(Method):
    family = "language model"
    model_use = "always"
    imports = LEARNER_IMPORTS


class SingleShot(Prompted):
    """One reply gives the features. All that run go to the paper's LightGBM, without repair or selection."""

    @validate_call
    def __init__(self, step_by_step: bool, /, features: PositiveInt = 9) -> None:
        self.step_by_step, self.count = step_by_step, features

    def predict(self, problem: Problem) -> Answer:
        database = describe_database(_sharing(problem), characters=2 * CHARACTERS)
        variables = _task(problem) | {"database": database, "count": self.count, "step_by_step": self.step_by_step}
        reply: Any = _ask(problem, "single_shot", 0, variables, ReasonedFeatures if self.step_by_step else Features)
        written = [proposal.feature() for proposal in reply.features[: self.count]]
        working = _working(problem, written)
        answer = problem.fit(problem.bench.library.baseline() + working, variant="paper")
        answer.caveats = _lost(len(working), len(written), "features failed")
        return answer


class FromExamples(Prompted):
    def configure(self, settings: Settings) -> Settings:
        if settings.share != "rows":
            raise InputError("It sends rows and their labels to the model. Allow that with --share rows.")
        return settings


class Rules(FromExamples):
    """After FeatLLM. Each of `calls` replies sees other examples, and a linear model weighs all of their rules."""

    @validate_call
    def __init__(self, examples: PositiveInt = 16, calls: PositiveInt = 5) -> None:
        self.examples, self.calls = examples, calls

    def predict(self, problem: Problem) -> Answer:
        table = describe_table(_sharing(problem), problem.timeline.visibility.entity)
        variables, replies = _task(problem) | {"table": table, "count": MAX_RULES}, []
        for call in range(self.calls):
            examples = _examples(problem, self.examples, call, linked=False)
            with suppress(UnusableReply):
                replies.append(_ask(problem, "rules", call, variables | {"examples": examples}, Conditions))
        if not replies:
            raise ProviderError(f"{problem.settings.llm} gave no usable reply. Use another model.")
        conditions = [rule for reply in replies for rule in reply.rules[:MAX_RULES]]
        written = [
            Feature(name=f"rule_{i}", sql=f"SELECT CASE WHEN {text} THEN 1 ELSE 0 END AS holds", origin="model")
            for i, text in enumerate(dict.fromkeys(conditions))
        ]
        working = [rule for rule in _working(problem, written) if not parse(rule.sql).find(exp.Table)]
        answer = problem.fit(working, learner="linear")
        answer.caveats = _lost(len(working), len(written), "rules failed or read a table")
        answer.caveats += _lost(len(replies), self.calls, "replies were unusable")
        return answer


class InContext(FromExamples):
    """A call for each test row, because one row's records can hold an earlier row's outcome."""

    @validate_call
    def __init__(self, examples: PositiveInt = 8, calls_at_once: PositiveInt = 8) -> None:
        self.examples, self.calls_at_once = examples, calls_at_once

    def predict(self, problem: Problem) -> Answer:
        study, rows, classes = problem.bench.study, problem.test_rows, problem.examples.classes
        kind = study.target.type
        schema: Any = {"binary": Probability, "multiclass": ClassNumber, "regression": Number}[kind]
        examples = _examples(problem, self.examples, 0, linked=True)
        variables = _task(problem) | {"examples": examples, "type": kind, "classes": list(map(show, classes))}

        def predict_one(position: int, text: str) -> float:
            with suppress(UnusableReply):
                value = _ask(problem, "in_context", position, variables | {"row": text}, schema).value
                return float(value) if kind != "multiclass" or 0 <= value < len(classes) else np.nan
            return np.nan

        values: list[float] = []
        with ThreadPoolExecutor(self.calls_at_once) as pool:
            for start in range(0, len(rows), ROWS_AT_ONCE):
                texts = row_texts(problem.bench.library.catalog, rows[start : start + ROWS_AT_ONCE], linked=True)
                values += pool.map(predict_one, range(start, len(rows)), texts)
        if not (answered := int(np.isfinite(values).sum())):
            raise ProviderError(f"{problem.settings.llm} gave no usable prediction. Use another model.")
        predictions = _filled(np.array(values), study.target, study.labels[study.training])
        return Answer(predictions, caveats=_lost(answered, len(rows), "rows got no usable reply, and so a constant"))


def _sharing(problem: Problem) -> Sharing:
    return Sharing(problem.settings.share, problem.timeline, problem.bench.profiles)


def _task(problem: Problem) -> dict[str, Any]:
    return task_variables(problem.bench, _sharing(problem))


def _ask(problem: Problem, template: str, number: int, variables: dict[str, Any], schema: type[Model]) -> Model:
    """A baseline that had only some of its replies would be another method, so a spent budget fails the job."""
    if problem.budget.left_until(1) < 0:
        raise InputError("The time budget ended before the last model call. Raise --time-budget.")
    try:
        return problem.client.reply(f"{template}-{number}", prompts.messages(template, **variables), schema)
    except BudgetSpent:
        raise InputError("The token budget ended before the last model call. Raise --token-budget.") from None


def _examples(problem: Problem, count: int, draw: int, linked: bool) -> list[tuple[str, str]]:
    """Random training rows in words, each with its label. Classes take turns."""
    study, classes = problem.bench.study, problem.examples.classes
    random = np.random.default_rng([problem.settings.seed, draw])
    shuffled = random.permutation(study.training)
    groups = [shuffled[study.labels[shuffled] == place][:count] for place in random.permutation(len(classes))]
    in_turn = (row for row in chain(*zip_longest(*groups or [shuffled[:count]])) if row is not None)
    chosen = random.permutation(list(islice(in_turn, count)))
    labels = [show(classes[label] if classes else label) for label in study.labels[chosen].tolist()]
    return list(zip(row_texts(problem.bench.library.catalog, study.rows.iloc[chosen], linked), labels, strict=True))


def _working(problem: Problem, features: list[Feature]) -> list[Feature]:
    outcomes = problem.bench.compute(features)
    return [feature for feature in features if not isinstance(outcomes[feature.id], QueryError)]


def _filled(values: np.ndarray, target: Target, labels: np.ndarray) -> np.ndarray:
    """Predictions in which a row without an answer gets the best guess that knows nothing of it."""
    if target.type == "multiclass":
        return as_predictions(np.nan_to_num(values, nan=int(target.constant(labels).argmax())), target.classes)
    return np.nan_to_num(values, nan=float(target.predictions(target.constant(labels))))


def _lost(kept: int, total: int, what: str) -> list[str]:
    return [f"{total - kept} of {total} {what}."] * (kept < total)
