"""What a method is given, and what it gives back."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import pandas as pd

from relforge.budget import Budget
from relforge.database.visibility import Timeline
from relforge.llm import Client, Ledger
from relforge.runs.records import EXCHANGES, Usage
from relforge.settings import Settings
from relforge.tasks.examples import Examples

if TYPE_CHECKING:
    from relforge.features.feature import Feature
    from relforge.runs.run import Run
    from relforge.tools.workbench import Workbench

ModelUse = Literal["never", "if named", "always"]
LEARNER_IMPORTS = ("relforge.runs.start", "relforge.runs.inspection", "lightgbm", "xgboost", "chromadb")


@dataclass
class Answer:
    """`predictions` align with the test rows: P(1), values, or a matrix with a column for each class."""

    predictions: np.ndarray
    val: float | None = None
    round_scores: list[float] = field(default_factory=list)
    instances: int | None = None
    usage: Usage | None = None
    """Only for calls that did not go through `Problem.client`."""
    caveats: list[str] = field(default_factory=list)


class Problem:
    """One split of one task, without its test labels. `folder` is the method's own, and does not exist yet."""

    def __init__(
        self,
        prepare: Callable[[], tuple[Timeline, Examples]],
        search: Callable[[Settings], "Run"],
        settings: Settings,
        folder: Path,
        resources: ExitStack,
    ) -> None:
        self.settings, self.folder, self.budget = settings, folder, Budget(settings.time_budget)
        self.search = search
        """Runs Relforge on this problem."""
        self._prepare, self._resources = prepare, resources
        self._client: Client | None = None
        self._connecting = threading.Lock()

    @property
    def timeline(self) -> Timeline:
        return self._prepare()[0]

    @cached_property
    def examples(self) -> Examples:
        """Every row with its split. The labels of test rows are all 0."""
        whole = self._prepare()[1]
        task = whole.task.model_copy(update={"labels": None, "sql": None})
        return replace(whole, task=task, labels=np.where(whole.split == "test", 0, whole.labels))

    @property
    def test_rows(self) -> pd.DataFrame:
        return self.examples.rows[self.examples.split == "test"].reset_index(drop=True)

    @cached_property
    def bench(self) -> "Workbench":
        from relforge.tools.workbench import Workbench

        bench = Workbench(self.timeline, self.examples, self.settings, self.budget)
        return self._resources.enter_context(closing(bench))

    @property
    def client(self) -> Client:
        """The batch's language model, for any thread. Its calls are recorded, counted and replayed."""
        settings = self.settings
        with self._connecting:
            if not self._client:
                replay = settings.replay and settings.replay / EXCHANGES
                ledger = Ledger(self.folder / EXCHANGES, settings.token_budget, replay)
                self._client = Client(str(settings.llm), ledger, settings.llm_timeout)
        return self._client

    @property
    def usage(self) -> Usage:
        if not self._client:
            return Usage()
        ledger = self.client.ledger
        tokens = {"input_tokens": ledger.input_tokens, "output_tokens": ledger.output_tokens}
        return Usage(model=self.settings.llm, calls=ledger.calls, replies=ledger.source, **tokens)

    def fit(self, features: list["Feature"], **recipe: Any) -> Answer:
        """One learner on every column of `features`: stopped early on validation, then refitted on both parts."""
        from relforge.ml.learners import Recipe
        from relforge.runs.final import fit_final

        chosen = Recipe(seed=self.settings.seed, **recipe)
        final = fit_final(self.bench, [features], self.test_rows, recipe=chosen)
        return Answer(final.model.predict(final.test_matrix), final.design.fold_scores[-1])


class Method(ABC):
    """Subclass this and write `predict`. The options in `NAME@key=value` arrive as text, in keyword arguments."""

    family: ClassVar[str] = "other"
    """Characteristics of databases are grouped by the family that won."""
    model_use: ModelUse = "never"
    remembers: ClassVar[bool] = False
    """Whether it reads `settings.memory_dir`."""
    imports: ClassVar[tuple[str, ...]] = ()
    """Modules that are slow to import. They are loaded once for many jobs, outside their time."""

    def configure(self, settings: Settings) -> Settings:
        """The batch's settings as this method will use them. Raises InputError if it cannot run with them."""
        return settings

    @abstractmethod
    def predict(self, problem: Problem) -> Answer: ...


def as_predictions(classes: np.ndarray, count: int) -> np.ndarray:
    """Class positions as a matrix that is certain of each."""
    return classes[:, None] == np.arange(count)
