"""Relforge itself, the tabular baselines and the graph models, as methods."""

from typing import Any, Literal

import pandas as pd

from relforge.evals.bench.method import LEARNER_IMPORTS, Answer, Method, ModelUse, Problem, as_predictions
from relforge.settings import Settings


class Agents(Method):
    """A whole run. The options are fields of `Settings`."""

    family = "feature search"
    model_use: ModelUse = "if named"
    remembers = True
    imports = LEARNER_IMPORTS

    def __init__(self, **changes: Any) -> None:
        self.changes = changes

    def configure(self, settings: Settings) -> Settings:
        return Settings(**dict(settings) | self.changes)

    def predict(self, problem: Problem) -> Answer:
        run = problem.search(problem.settings)
        result, classes = run.result, run.manifest.classes
        predictions = pd.read_parquet(run.folder / "predictions.parquet")["prediction"].to_numpy()
        if result.type == "multiclass":
            predictions = as_predictions(pd.Index(classes).get_indexer(predictions), len(classes))
        elif (weighted := run.model.card.blend.decisions(predictions)).ndim == 2:
            predictions = weighted[:, 1] / weighted.sum(axis=1)  # moves the run's own threshold to one half
        return Answer(predictions, result.val, result.round_scores, problem.settings.instances, result.llm)


class BuiltinAgents(Agents):
    model_use = "never"


class Tabular(Method):
    family = "tabular"
    imports = LEARNER_IMPORTS

    def __init__(self, learner: Literal["lightgbm", "xgboost"], joined: bool, /) -> None:
        self.learner, self.joined = learner, joined

    def predict(self, problem: Problem) -> Answer:
        library = problem.bench.library
        return problem.fit(library.joined() if self.joined else library.baseline(), learner=self.learner)


class Propositionalization(Method):
    family = "propositionalization"
    imports = LEARNER_IMPORTS

    def predict(self, problem: Problem) -> Answer:
        return problem.fit(problem.bench.library.enumerated(), learner="xgboost")


class Graph(Method):
    """The options are fields of `GraphSettings`. `depths` asks for ReDeLEx's settings, with these numbers of layers."""

    family = "graph"
    imports = ("relforge.ml.rdl.training", "relforge.runs.inspection", "sklearn.feature_extraction.text")

    def __init__(self, model: str, depths: tuple[int, ...] = (), /, **changes: Any) -> None:
        from relforge.ml.rdl import GraphSettings

        published = GraphSettings.paper()
        grid = [point for point in published.grid if point[0] in depths]
        fields = dict(published) | {"grid": grid} if depths else {}
        self.settings = GraphSettings.model_validate(fields | {"model": model} | changes)

    def configure(self, settings: Settings) -> Settings:
        from relforge.ml.rdl import require_extra

        require_extra()
        return settings

    def predict(self, problem: Problem) -> Answer:
        from relforge.ml.rdl import train

        examples, timeline = problem.examples, problem.timeline
        known, budget = examples.split != "test", self.settings.time_budget or problem.settings.time_budget
        model = train(
            timeline,
            examples.rows[known].reset_index(drop=True),
            examples.labels[known],
            examples.split[known] == "val",
            examples.type,
            examples.metric,
            len(examples.classes),
            self.settings.model_copy(update={"seed": problem.settings.seed, "time_budget": budget}),
            examples.as_of,
        )
        chosen = (model.settings.hops, model.settings.neighbours)
        val = next(attempt.val for attempt in model.attempts if (attempt.layers, attempt.neighbours) == chosen)
        return Answer(model.predict(timeline, problem.test_rows), val)


class TabularNetwork(Graph):
    family = "tabular"
