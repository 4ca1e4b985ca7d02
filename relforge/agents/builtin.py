"""Agents that need no language model: they draw on the generic library and follow what has paid."""

import random
import threading

import numpy as np

from relforge.agents.lessons import Notebook
from relforge.agents.roles import Briefing, Selection, Trial
from relforge.features.edit import narrow
from relforge.features.feature import Feature
from relforge.tools.workbench import Workbench

VALUES_A_ROUND = 100_000_000
COLUMNS_A_ROUND = (500, 1200)
PAPER_CANDIDATES = 3


class BuiltinAgents:
    name = "built-in"

    def __init__(self, bench: Workbench, notebook: Notebook) -> None:
        self.bench, self.notebook, self.settings = bench, notebook, bench.settings
        self._drafts: dict[int, list[Feature]] = {}
        self._drafting = threading.Lock()

    def select_schema(self, briefing: Briefing) -> Selection:
        """Every table that a path can reach."""
        timeline = self.bench.timeline
        reached = {timeline.visibility.entity}
        for _ in timeline.tables:
            reached |= {
                end for k in timeline.relationships if reached & {k.child, k.parent} for end in (k.child, k.parent)
            }
        return {table: list(timeline.columns(table)) for table in timeline.tables if table in reached}

    def generate(self, briefing: Briefing, instance: int) -> list[Feature]:
        with self._drafting:
            if briefing.round not in self._drafts:
                self._drafts[briefing.round] = self._draft(briefing)
        # Consecutive parts, so that the pool keeps the library's order of promise.
        drafts, parts = self._drafts[briefing.round], self.settings.instances
        return drafts[len(drafts) * instance // parts : len(drafts) * (instance + 1) // parts]

    def shortlist(self, briefing: Briefing, candidates: list[Feature]) -> list[Feature]:
        """As many of the most promising as the size of the task allows."""
        if self.settings.preset == "paper":
            return candidates[:PAPER_CANDIDATES]
        room = int(np.clip(VALUES_A_ROUND // len(self.bench.study.rows), *COLUMNS_A_ROUND))
        widths = np.cumsum([0, *(max(1, len(feature.meanings)) for feature in candidates)])
        return [feature for feature, before in zip(candidates, widths, strict=False) if before < room]

    def reflect(self, briefing: Briefing, trials: list[Trial]) -> None:
        self.notebook.record(trials)

    def _draft(self, briefing: Briefing) -> list[Feature]:
        library, tried = self.bench.library, {trial.feature.id for trial in briefing.trials}
        if self.settings.preset == "paper":
            columns = [(f, column) for f in library.opening() if f.kind == "values" for column in f.meanings]
            chosen = random.Random(f"{self.settings.seed}:{briefing.round}").sample(columns, len(columns))
            return [narrow(f, {column: column}) for f, column in chosen[: PAPER_CANDIDATES * self.settings.instances]]
        tried |= {feature.id for step in briefing.steps for feature in step}
        drafts = [feature for feature in library.opening() if feature.id not in tried]
        if briefing.round > 1 and self.settings.feedback:
            drafts = self.notebook.proven_features() + library.expansion(self.bench.payoffs(briefing.steps))
        return [feature for feature in drafts if feature.id not in tried]
