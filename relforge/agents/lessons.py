"""Trials as lessons in memory, and lessons as proposals again."""

from dataclasses import dataclass
from functools import cached_property

from relforge.agents.roles import Trial
from relforge.features.feature import Feature
from relforge.features.rewrite import base_tables, parse
from relforge.memory import Lesson, Memory, Written
from relforge.tools.hidden import hidden_column_in
from relforge.tools.proposals import effect_in_words
from relforge.tools.sharing import Sharing
from relforge.tools.workbench import Workbench

RECALLED_FEATURES = 12
RECALL_WIDTH = 200


def in_words(trial: Trial, sharing: Sharing) -> str:
    """A written feature and what became of it, fit to send to a model."""
    feature = trial.feature
    said = f"{feature.name} [{trial.outcome}]"
    if trial.error:
        return f"{said} {sharing.error(trial.error, trial.may_quote_cells)}"
    return f"{said} {feature.reason}" + (f" Alone: {effect_in_words(trial.effect, sharing)}." if trial.effect else "")


@dataclass(frozen=True)
class Notebook:
    """One run's use of a memory."""

    memory: Memory
    bench: Workbench
    run: str

    @cached_property
    def sharing(self) -> Sharing:
        return Sharing(self.bench.settings.share, self.bench.timeline, self.bench.profiles)

    def record(self, trials: list[Trial]) -> None:
        self.memory.add(self._lesson(trial) for trial in trials if trial.outcome not in ("duplicate", "passed over"))

    def note(self, round: int, position: str, text: str) -> None:
        """Keep advice that is not about one trial."""
        key, task, share = f"{self.run}:note:{round}.{position}", self.bench.task.sentence, self.bench.settings.share
        self.memory.add([Lesson(id=key, text=text, run=self.run, round=round, task=task, share=share, kept=False)])

    def advice(self, query: str, round: int, limit: int) -> list[str]:
        """The nearest notes of earlier rounds and runs, and those runs' trials of written features.

        This run's trials are in its briefing. Nothing later is recalled, so that a resumed run repeats its requests.
        """

        def wanted(lesson: Lesson) -> bool:
            if self._is_about_hidden(lesson):
                return False
            if lesson.run == self.run:
                return ":note:" in lesson.id and lesson.round < round
            return lesson.id in earlier and (":note:" in lesson.id or bool(lesson.feature))

        earlier = self._earlier
        return [
            lesson.text if lesson.run == self.run else f"For the task {lesson.task[:200]!r}: {lesson.text}"
            for lesson in self.memory.recall(query, self.bench.settings.share, limit, wanted)
        ]

    def proven_features(self) -> list[Feature]:
        """Features that a model or a user wrote in earlier runs, which were kept and which fit this task."""

        def wanted(lesson: Lesson) -> bool:
            return lesson.id in earlier and lesson.run != self.run and lesson.kept and bool(lesson.feature)

        query, earlier = " ".join([self.bench.task.sentence, *self.bench.timeline.tables]), self._earlier
        lessons = self.memory.recall(query, self.bench.settings.share, RECALL_WIDTH, wanted)
        features = [Feature(**lesson.feature.model_dump(), origin="model") for lesson in lessons if lesson.feature]
        return [feature for feature in features if not self.bench.refusal(feature)][:RECALLED_FEATURES]

    def _is_about_hidden(self, lesson: Lesson) -> bool:
        """It may date from before the column was hidden, and quote its values."""
        sql = lesson.feature.sql if lesson.feature else ""
        return bool(hidden_column_in(f"{lesson.text} {sql}", self.bench.timeline))

    @cached_property
    def _earlier(self) -> set[str]:
        return self.memory.before(self.run) if self.bench.settings.memory_dir else set()

    def _lesson(self, trial: Trial) -> Lesson:
        feature, share = trial.feature, self.bench.settings.share
        written = feature.origin != "library" and trial.outcome != "failed"
        return Lesson(
            id=f"{self.run}:{feature.id}",
            text=trial.sentence if feature.origin == "library" else in_words(trial, self.sharing),
            run=self.run,
            round=trial.round,
            task=self.bench.task.sentence,
            tables=sorted({table.name for table in base_tables(parse(feature.sql))}) if written else [],
            # The library names features after cells, and a user may have typed some into a query.
            share=share if feature.origin == "model" else "rows",
            kept=trial.outcome == "kept",
            gain=trial.effect.gain if trial.effect else None,
            feature=Written(**feature.model_dump()) if written else None,
        )
