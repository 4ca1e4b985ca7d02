"""What the agents work with: the visible database, the search rows, and cached features and evaluations."""

import threading
import time
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from relforge.budget import Budget
from relforge.database.profile import profile
from relforge.database.visibility import Timeline
from relforge.engines import open_computer, open_worker
from relforge.errors import QueryError, QueryRefused
from relforge.features import guard
from relforge.features.compute import Computer, Outcome
from relforge.features.export.compiler import Compiler
from relforge.features.export.dialects import DIALECTS
from relforge.features.feature import Feature
from relforge.features.library.catalog import Catalog
from relforge.features.library.library import Library, Payoff
from relforge.features.rows import SNAPSHOT
from relforge.features.values import Column, Values, fingerprint, part, varies
from relforge.ml.learners import Recipe
from relforge.ml.study import COMPUTED_ROWS, FITTED_ROWS, Study
from relforge.ml.training import quick_recipe
from relforge.ml.validation import Evaluation, Validator
from relforge.settings import Settings
from relforge.tasks.examples import CUTOFF, GROUP, Examples

Steps = Sequence[Sequence[Feature]]
"""The kept features, in the batches in which they were accepted."""

WORKING_SET = 160
"""How many of the earlier columns, the most important, are fitted again beside a new batch."""
SEARCH_ENDS = 0.5
"""The share of a time budget after which the search stops."""
ROWS_A_SECOND, EVENTS_A_SECOND, FITTED_A_SECOND = 8000, 60_000, 700
ROWS_A_GIGABYTE, EVENTS_A_GIGABYTE = 40_000, 400_000
MOST_EVENTS, LEAST_ROWS = 4_000_000, 5000
STARTING_SECONDS = 4
WORKER_GB = 4
TOO_LATE = "The time budget ended before it was computed."


def column_id(feature: Feature, column: str) -> str:
    return f"{feature.id}:{column}"


def _working_seconds(settings: Settings) -> float:
    """From the settings and not the clock, so that a resumed run draws the same samples."""
    return max(1, (settings.time_budget or np.inf) - STARTING_SECONDS)


def _rows_at_once(settings: Settings, events_a_row: float) -> int:
    """How many task rows the search computes features for."""
    seconds, gigabytes = _working_seconds(settings), settings.memory_limit or np.inf
    rows = min(COMPUTED_ROWS, ROWS_A_SECOND * seconds, ROWS_A_GIGABYTE * gigabytes)
    events = min(MOST_EVENTS, EVENTS_A_SECOND * seconds, EVENTS_A_GIGABYTE * gigabytes)
    return int(max(LEAST_ROWS, min(rows, events / max(events_a_row, 1e-9))))


class Workbench:
    """Holds no test label. Safe to call from the generators' threads."""

    def __init__(self, timeline: Timeline, examples: Examples, settings: Settings, budget: Budget) -> None:
        self.timeline, self.settings, self.budget = timeline, settings, budget
        self.task, self.as_of, self.horizon, self.classes = (
            examples.task,
            examples.as_of,
            examples.horizon,
            examples.classes,
        )
        self._groups = None if examples.groups is None else examples.rows.assign(**{GROUP: examples.groups})
        self.profiles = profile(timeline, self.as_of)
        events = max(table.rows for table in self.profiles.values())
        computed = _rows_at_once(settings, events / len(examples.rows))
        fitted = int(min(FITTED_ROWS, FITTED_A_SECOND * _working_seconds(settings) + 1000))
        self.study = study = Study.of(examples, settings.seed, computed, fitted)
        test_rows = examples.rows[examples.split == "test"]
        self._along = test_rows.iloc[: len(test_rows) * (len(test_rows) <= len(study.rows) and study.other_rows.empty)]
        self.test_columns: dict[str, Column] = {}
        """The library's values for the test rows. They ride along in its scans, for the final model alone to read."""
        cutoffs = (
            len(study.rows[[c for c in (CUTOFF, SNAPSHOT) if c in study.rows]].drop_duplicates())
            * timeline.visibility.timed
        )
        self.library = Library(
            Catalog(
                timeline,
                self.profiles,
                self.as_of,
                self.horizon,
                len(study.rows),
                cutoffs,
                examples.type,
                self.classes,
                examples.history,
            )
        )
        self.validator = Validator(study.target, study.labels, study.training)
        is_paper = settings.preset == "paper"
        self.folds = [study.validation] if is_paper else study.folds
        self.recipe = quick_recipe(study.target, study.labels[study.training], settings.seed)
        if is_paper:
            self.recipe = Recipe(variant="paper", seed=settings.seed)
        self.worker = open_worker(
            timeline, study.rows, settings.query_timeout, min(WORKER_GB, settings.memory_limit or np.inf)
        )
        self.feature_seconds = 0.0
        self.feature_values = 0
        self._outcomes: dict[str, Outcome] = {}
        self._fingerprints: dict[str, bytes] = {}
        self._distinct: set[bytes] = set()
        self._evaluations: dict[tuple[tuple[str, ...], ...], Evaluation] = {}
        self._lock = threading.RLock()

    @cached_property
    def computer(self) -> Computer:
        training = self.study.training
        return open_computer(
            self.timeline,
            pd.concat([self.study.rows, self._along], ignore_index=True),
            self.training_labels(self.study.rows.iloc[training], self.study.labels[training]),
        )

    def training_labels(self, rows: pd.DataFrame, labels: np.ndarray) -> pd.DataFrame | None:
        """The labels that features may read: none in a task with time."""
        if self.timeline.visibility.timed:
            return None
        if self._groups is not None:
            rows = rows.merge(self._groups, how="left")
        return rows.assign(label=pd.Series(self.classes).to_numpy()[labels] if self.classes else labels)

    def compute(self, features: Sequence[Feature], deadline: float = np.inf) -> dict[str, Outcome]:
        """Values for the search rows, or an error, by feature id. Only the library's SQL is trusted."""
        with self._lock:
            began, new = time.monotonic(), {f.id: f for f in features if f.id not in self._outcomes}
            self._outcomes |= {key: refusal for key, f in new.items() if (refusal := self._unexportable(f))}
            new = {key: feature for key, feature in new.items() if key not in self._outcomes}
            outcomes = (
                self.computer.compute([f for f in new.values() if f.origin == "library"], deadline) if new else {}
            )
            for feature in (f for f in new.values() if f.origin != "library" and time.monotonic() < deadline):
                outcomes[feature.id] = self.refusal(feature) or self.worker.compute(feature, deadline)
            self.feature_seconds += time.monotonic() - began
            for key, outcome in outcomes.items():
                self._outcomes[key] = outcome if isinstance(outcome, QueryError) else self._register(new[key], outcome)
            late = QueryRefused(TOO_LATE)
            return {feature.id: self._outcomes.get(feature.id, late) for feature in features}

    def refusal(self, feature: Feature) -> QueryRefused | None:
        try:
            guard.check(feature.sql, self.timeline, self.profiles)
        except QueryRefused as refusal:
            return refusal
        return None

    def _unexportable(self, feature: Feature) -> QueryRefused | None:
        if not self.settings.target_dialect:
            return None
        return (self.refusal(feature) if feature.origin != "library" else None) or self._compiler.refusal(feature)

    @cached_property
    def _compiler(self) -> Compiler:
        timeline, dialect = self.timeline, DIALECTS[str(self.settings.target_dialect)]
        labels = self.training_labels(self.study.rows, self.study.labels)
        return Compiler(timeline.schema, timeline.engine.types, timeline.visibility, dialect, labels)

    def columns(self, features: Sequence[Feature]) -> list[str]:
        """The ids of the features' columns, without those that are constant or repeat an earlier one."""
        outcomes = self.compute(features)
        first: dict[bytes, str] = {}
        for feature in features:
            names = [] if isinstance(outcome := outcomes[feature.id], QueryError) else list(outcome)
            for name in (column_id(feature, column) for column in names):
                if name in self._fingerprints:
                    first.setdefault(self._fingerprints[name], name)
        return list(first.values())

    def new_columns(self, steps: Steps, features: Sequence[Feature]) -> list[str]:
        kept = [feature for step in steps for feature in step]
        return self.columns([*kept, *features])[len(self.columns(kept)) :]

    def evaluate(self, steps: Steps) -> Evaluation:
        """The folds' verdict on the kept features. It depends on `steps` alone, so a resumed run finds it again."""
        with self._lock:
            earlier = self.evaluate(steps[:-1]).best(WORKING_SET) if len(steps) > 1 else [[] for _ in self.folds]
            new = self.new_columns(steps[:-1], steps[-1])
            if len(steps) == 2 or self.settings.preset == "paper":
                # The entity's own columns may be of use only beside others, and the paper never sets any aside.
                earlier = [self.columns([feature for step in steps[:-1] for feature in step])] * len(self.folds)
            names = [[*fold, *new] for fold in earlier]
            key = tuple(map(tuple, names))
            if key not in self._evaluations:
                self._evaluations[key] = self.validator.evaluate(
                    self.recipe, self.folds, names, self.budget.at(SEARCH_ENDS)
                )
            return self._evaluations[key]

    def payoffs(self, steps: Steps) -> list[Payoff]:
        """The kept columns that the current model uses, most important first."""
        features = {feature.id: feature for step in steps for feature in step}
        return [
            Payoff(
                features[name.partition(":")[0]],
                name.partition(":")[2],
                share,
                isinstance(self.validator.columns[name], np.ndarray),
            )
            for name, share in self.evaluate(steps).shares.items()
            if share > 0
        ]

    def close(self) -> None:
        self.worker.close()
        if self.settings.target_dialect:
            self._compiler.engine.close()

    def _register(self, feature: Feature, computed: Values) -> Values:
        """Offer the columns that vary to the validator, and return all of them for the search rows."""
        searched, size = {}, len(self.study.rows)
        for column, values in computed.items():
            name, searched[column] = column_id(feature, column), part(values, slice(size))
            if len(values) > size:
                self.test_columns[name] = part(values, slice(size, None))
            if varies(searched[column]):
                self.validator.columns[name] = searched[column]
                self._fingerprints[name] = fingerprint(searched[column])
                self.feature_values += len(values) * (self._fingerprints[name] not in self._distinct)
                self._distinct.add(self._fingerprints[name])
        return searched
