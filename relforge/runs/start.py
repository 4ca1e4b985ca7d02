"""Start or resume a run."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from relforge.budget import Budget
from relforge.database.connect import connect
from relforge.graph.state import Event
from relforge.runs import records
from relforge.runs.finish import finish
from relforge.runs.run import Run, load
from relforge.runs.search import Search
from relforge.settings import Settings
from relforge.tasks.task import Task


def run(
    database: Any,
    task: Task | str | Path,
    out: str | Path | None = None,
    *,
    split: str | None = None,
    resume: bool = False,
    progress: Callable[[Event], None] | None = None,
    began: float | None = None,
    **settings: Any,
) -> Run:
    """Search for features, fit a model and score it.

    `database` is anything that `connect` takes. `task` is a Task, a task file or a predictive query. Without `out`,
    the run goes to a new temporary folder. `settings` are the fields of `Settings`; `llm` defaults to RELFORGE_LLM.
    The time budget counts from `began` (on the monotonic clock), or from this call.
    """
    chosen = Settings(**{"llm": os.environ.get("RELFORGE_LLM") or None} | settings)
    budget = Budget(chosen.time_budget) if began is None else Budget(chosen.time_budget, began)
    if not isinstance(task, Task):
        is_file = isinstance(task, Path) or task.lower().endswith((".yaml", ".yml"))
        task = Task.load(task) if is_file else Task.parse(str(task))
    if split:
        task = Task(**dict(task) | {"split": split})
    folder = Path(out).expanduser() if out else Path(tempfile.mkdtemp(prefix="relforge-run-"))
    with Search(connect(database), task, folder, chosen, resume, progress, budget) as search:
        if (folder / records.RESULT).exists() and (finished := _whole(folder)):
            return finished
        search.run()
        return finish(search)


def _whole(folder: Path) -> Run | None:
    """The finished run, unless a file of it is damaged and has to be made again."""
    try:
        finished = load(folder)
        return finished if finished.model else None
    except ValueError:
        return None
