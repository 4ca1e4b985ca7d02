"""A trained graph model: how to get one, score with it, question it and keep it."""

import math
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from relforge.database.visibility import Timeline
from relforge.errors import InputError
from relforge.ml.metrics import gain, score
from relforge.ml.rdl.graph import Graph
from relforge.ml.rdl.plan import Plan, fit_plan
from relforge.ml.rdl.sampler import Sampler, Seeds
from relforge.ml.rdl.settings import GraphSettings, require_extra
from relforge.ml.rdl.target import Target
from relforge.tasks.task import Metric, TaskType

if TYPE_CHECKING:
    from relforge.ml.rdl.network import Network, Stages

DESCRIPTION_FILE = "graph-model.json"
WEIGHTS_FILE = "graph-weights.npz"


class Attempt(BaseModel):
    """One trained point of the grid. `val` is the score that early stopping kept, reached after `steps`."""

    model_config = ConfigDict(ser_json_inf_nan="strings")

    layers: int
    neighbours: int
    val: float
    steps: int


class Description(BaseModel):
    """All of a model but its weights."""

    settings: GraphSettings
    plan: Plan
    target: Target
    attempts: list[Attempt]


class GraphModel:
    """`settings` are those of the chosen point of the grid, and `attempts` lists every point that was trained."""

    def __init__(self, description: Description, network: "Network") -> None:
        self.settings, self.attempts = description.settings, description.attempts
        self.plan = description.plan
        self._description, self._network = description, network.sharpen()
        self._graphs: WeakKeyDictionary[Timeline, Graph] = WeakKeyDictionary()

    def predict(self, timeline: Timeline, rows: pd.DataFrame) -> np.ndarray:
        """P(1), values, or a column for each class. A row's score depends only on what it may see at its cutoff."""
        return self._predict(timeline, rows)

    def table_reliance(self, timeline: Timeline, rows: pd.DataFrame, labels: np.ndarray) -> dict[str, float]:
        """The score lost without each table that the model reads, largest first. Pass validation rows.

        A table takes with it whatever is reached only through it. The entity's table loses its cells, not its keys.
        """
        metric = self._description.target.metric
        whole = score(metric, labels, self._predict(timeline, rows))
        lost = {
            table: gain(metric, whole, score(metric, labels, self._predict(timeline, rows, table)))
            for table in self._description.plan.tables
        }
        return dict(sorted(lost.items(), key=lambda item: -item[1]))

    def save(self, folder: str | Path) -> None:
        Path(folder).mkdir(parents=True, exist_ok=True)
        np.savez(Path(folder) / WEIGHTS_FILE, allow_pickle=False, **self._network.weights())
        (Path(folder) / DESCRIPTION_FILE).write_text(self._description.model_dump_json(), encoding="utf-8")

    @classmethod
    def load(cls, folder: str | Path, stages: "Stages | None" = None, device: str = "auto") -> "GraphModel":
        """A model that was trained with stages of your own needs the same `stages` here."""
        require_extra()
        from relforge.ml.rdl.network import Network

        try:
            saved = Description.model_validate_json((Path(folder) / DESCRIPTION_FILE).read_bytes())
            with np.load(Path(folder) / WEIGHTS_FILE, allow_pickle=False) as arrays:
                weights = dict(arrays)
        except (OSError, ValueError, EOFError, BadZipFile) as error:
            raise InputError(f"{folder} holds no readable graph model. Train and save it again. {error}") from error
        saved.settings = saved.settings.model_copy(update={"device": device})
        network = Network(saved.plan, saved.settings, saved.target.outputs, stages)
        try:
            network.set_weights(weights)
        except RuntimeError as error:
            raise InputError(f"The weights in {folder} fit other stages. Pass those it was trained with.") from error
        return cls(saved, network)

    def _predict(self, timeline: Timeline, rows: pd.DataFrame, without: str | None = None) -> np.ndarray:
        plan = self._description.plan
        if timeline not in self._graphs:
            self._graphs[timeline] = Graph(timeline, plan)
        graph = self._graphs[timeline]
        outputs = self._network.score(Sampler(graph, plan, self.settings, without), Seeds.of(graph, rows))
        return self._description.target.predictions(outputs)


def train(
    timeline: Timeline,
    rows: pd.DataFrame,
    labels: np.ndarray,
    is_val: np.ndarray,
    task_type: TaskType,
    metric: Metric,
    n_classes: int,
    settings: GraphSettings,
    as_of: datetime | None,
    progress: Callable[[str], None] | None = None,
    stages: "Stages | None" = None,
) -> GraphModel:
    """Train on the rows where `is_val` is false; the others stop training and choose within the grid.

    Scales and vocabularies come from the database at `as_of`. Under a time budget the graph is always built, and
    one batch trained and one validated. The same seed gives the same model unless the budget cuts training short.
    """
    deadline = time.monotonic() + (settings.time_budget or math.inf)
    require_extra()
    if is_val.all() or not is_val.any():
        raise InputError("A graph model needs both training and validation rows. Check the task's split.")
    from relforge.ml.rdl.training import Labelled, Trainer, seeded

    plan = fit_plan(timeline, settings, as_of)
    graph = Graph(timeline, plan)
    seeds = Seeds.of(graph, rows)
    training, validation = (Labelled(seeds[chosen], labels[chosen]) for chosen in (~is_val, is_val))
    target = Target.fit(training.labels, task_type, metric, n_classes)
    candidates, attempts, best = settings.candidates(), list[Attempt](), math.nan
    for place, candidate in enumerate(candidates):
        now = time.monotonic()
        if attempts and now > deadline:
            break
        sampler = Sampler(graph, plan.within(candidate.hops), candidate)
        with seeded(settings.seed):
            trainer = Trainer(sampler, target, progress or (lambda _: None), stages)
            val, steps = trainer.fit(training, validation, now + (deadline - now) / (len(candidates) - place))
        if not attempts or gain(metric, val, best) > 0:
            best, chosen = val, trainer
        attempts.append(Attempt(layers=candidate.hops, neighbours=candidate.neighbours, val=val, steps=steps))
    description = Description(settings=chosen.settings, plan=chosen.sampler.plan, target=target, attempts=attempts)
    model = GraphModel(description, chosen.network)
    model._graphs[timeline] = graph
    return model
