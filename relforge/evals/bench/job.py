"""One method on one split of one task."""

import json
import time
import traceback
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path

import numpy as np
from pydantic import BaseModel

import relforge
from relforge.database.connect import connect
from relforge.database.database import Database
from relforge.database.engine import Engine
from relforge.database.visibility import Timeline
from relforge.errors import InputError, ProviderError
from relforge.evals.bench import outcomes, relbench_tasks
from relforge.evals.bench.cases import Case
from relforge.evals.bench.method import Answer, Problem
from relforge.evals.bench.methods import make_method
from relforge.evals.bench.outcomes import Outcome, folder_name
from relforge.ml import metrics
from relforge.runs import records
from relforge.settings import Settings
from relforge.tasks.examples import Examples
from relforge.tasks.prepare import prepare
from relforge.tasks.task import Task

RUN = "run"


class Job(BaseModel):
    case: Case
    settings: Settings
    results: Path
    outcome: Outcome
    imports: tuple[str, ...]

    @property
    def folder(self) -> Path:
        return self.outcome.folder(self.results)

    def record(self, **fields: object) -> None:
        records.write(self.folder / outcomes.OUTCOME, self.outcome.model_copy(update=fields))


def perform(job: Job) -> None:
    """Record the job's score or its failure. Then describe the task, unless another job has."""
    try:
        database, task = connect(job.case.source), job.case.load()
        task.split = job.outcome.split or task.split
        _predict_and_score(job, database, task)
    except Exception as error:
        traceback.print_exc()
        expected = isinstance(error, InputError | ProviderError)
        job.record(error=str(error) if expected else f"{type(error).__name__}: {error}")
        return
    if not (path := job.folder.parents[1] / outcomes.CHARACTERISTICS).exists():
        from relforge.runs.inspection import inspect

        records.write_text(path, json.dumps(inspect(database, task).characteristics(), indent=1))


def _predict_and_score(job: Job, database: Database, task: Task) -> None:
    method, folder = make_method(job.outcome.method), job.folder / RUN
    with ExitStack() as resources:

        @cache
        def prepared() -> tuple[Timeline, Examples]:
            engine = resources.enter_context(closing(Engine(database)))
            examples = prepare(engine, task, job.settings.seed)
            return Timeline(engine, examples.visibility), examples

        def search(settings: Settings) -> "relforge.Run":
            return relforge.run(database, task, folder, **dict(settings))

        began = time.monotonic()
        answer = method.predict(problem := Problem(prepared, search, job.settings, folder, resources))
        answer.usage = answer.usage or problem.usage
        seconds = time.monotonic() - began
        job.record(status="ok", seconds=seconds, **_score(job, prepared()[1], answer))


def _score(job: Job, examples: Examples, answer: Answer) -> dict[str, object]:
    """The one place where any method meets the test labels."""
    is_test, rule = examples.split == "test", examples.visibility
    rows, labels, predictions = examples.rows[is_test], examples.labels[is_test], np.asarray(answer.predictions, float)
    shape = (len(rows), len(examples.classes)) if examples.type == "multiclass" else (len(rows),)
    if predictions.shape != shape or not np.isfinite(predictions).all():
        raise InputError(f"The method must return finite numbers of shape {shape}, and gave {predictions.shape}.")
    column = predictions.argmax(axis=1) if predictions.ndim == 2 else predictions
    rows.assign(label=labels, prediction=column).to_parquet(job.folder / outcomes.PREDICTIONS, index=False)
    setting = "frozen" if rule.freeze else "per-row" if rule.timed else "static"
    official = {}
    if job.case.origin == "relbench":
        entry = job.results / "submissions" / folder_name(job.outcome.method) / f"{setting}-seed-{job.outcome.seed}"
        official = relbench_tasks.evaluate(relbench_tasks.load(job.case.source, job.case.task), rows, column, entry)
    return {
        "setting": setting,
        "metric": examples.metric,
        "val": answer.val,
        "test": metrics.score(examples.metric, labels, predictions),
        "test_rows": len(rows),
        "relbench": official,
        "round_scores": answer.round_scores,
        "instances": answer.instances,
        "llm": answer.usage,
        "caveats": job.outcome.caveats + [f"{job.outcome.title}: {caveat}" for caveat in answer.caveats],
    }
