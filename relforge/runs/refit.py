"""Train a run's features on fresh data. No agent and no language model takes part."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from relforge.database.connect import connect
from relforge.errors import InputError
from relforge.features.compute import require
from relforge.graph.loop import initial_state
from relforge.graph.state import Event, State
from relforge.runs.finish import finish
from relforge.runs.folder import check_free
from relforge.runs.needs import SchemaFile, connect_needed, needed_columns, trained_types, with_reading_settings
from relforge.runs.records import Manifest
from relforge.runs.run import Run, load
from relforge.runs.scorer import Scorer
from relforge.runs.search import Search
from relforge.tasks.prepare import asked_as_before
from relforge.tasks.task import IN_MEMORY, SplitDates, Task


class _Settled(Search):
    """A search whose outcome is given."""

    outcome: State

    @property
    def state(self) -> State:
        return self.outcome

    def _connect_models(self) -> None:
        return None


def refit(
    run: Run | str | Path,
    source: Any,
    out: str | Path,
    *,
    task: Task | str | Path | None = None,
    schema: SchemaFile = None,
    progress: Callable[[Event], None] | None = None,
) -> Run:
    """A new run in `out`. Without `task`, it has the old one, with its dates chosen anew from the data."""
    run, folder = run if isinstance(run, Run) else load(run), Path(out).expanduser()
    manifest, queries = run.manifest, run.kept.queries
    check_free(folder, resume=False)
    chosen = _undated(manifest) if task is None else task if isinstance(task, Task) else Task.load(task)
    needed = needed_columns(manifest, queries, with_where=False)
    stored = with_reading_settings(manifest.database, needed, schema)
    database = connect(source, stored, types=trained_types(manifest, needed))
    # Opening it for scoring finds a missing column before the folder is made.
    Scorer(run, connect_needed(manifest, needed, database), needed).close()
    settings = manifest.settings.model_copy(update={"llm": None, "role_llms": {}, "replay": None, "memory_dir": None})
    search = _Settled(database, chosen, folder, settings, progress=progress)
    with search:
        require(queries, search.bench.compute(queries))
        steps = [search.bench.library.baseline(), queries]
        search.outcome = initial_state(0)
        search.outcome["steps"] = [[feature.model_dump() for feature in step] for step in steps]
        search.outcome["stopped"] = "the features were taken from an earlier run"
        rule = run.result.simple_rule
        return finish(search, settled=True, rule=rule if rule and rule.used else None)


def _undated(manifest: Manifest) -> Task:
    """Dates that suited the old data would keep the new rows out of training."""
    task = manifest.task
    if str(task.labels) == IN_MEMORY:
        raise InputError("That run's labels were a DataFrame, which was not saved. Give a task with the new labels.")
    split = None if isinstance(task.split, SplitDates) else task.split
    undated = task.model_copy(update={"cutoffs": [], "freeze": None, "split": split})
    return asked_as_before(undated, manifest.visibility)
