"""Start or resume a run."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from relforge.budget import Budget
from relforge.database.connect import connect
from relforge.errors import InputError
from relforge.graph.state import Event
from relforge.interrupts import on_ctrl_c
from relforge.llm.ledger import Exchange
from relforge.runs import records
from relforge.runs.asking import asked_task
from relforge.runs.checksums import verify
from relforge.runs.finish import finish
from relforge.runs.folder import check_free
from relforge.runs.run import Run, load
from relforge.runs.search import Search
from relforge.settings import Settings
from relforge.tasks.task import Task


@on_ctrl_c()
def run(
    database: Any,
    task: Task | str | Path | None = None,
    out: str | Path | None = None,
    *,
    ask: str | None = None,
    allow: Sequence[str] = (),
    split: str | None = None,
    resume: bool = False,
    progress: Callable[[Event], None] | None = None,
    began: float | None = None,
    **settings: Any,
) -> Run:
    """Search for features, fit a model and score it.

    `database` is anything that `connect` takes. `task` is a Task, a task file or a predictive query. In its place,
    `ask` is a question that the model turns into a query. `allow` and `split` add to the task. Without `out`,
    the run goes to a new temporary folder. `settings` are the fields of `Settings`; `llm` defaults to RELFORGE_LLM.
    The time budget counts from `began` (on the monotonic clock), or from this call.
    """
    chosen = Settings(**{"llm": os.environ.get("RELFORGE_LLM") or None} | settings)
    budget = Budget(chosen.time_budget) if began is None else Budget(chosen.time_budget, began)
    if (task is None) == (ask is None):
        raise InputError("Say what to predict: give either a task, or a question as `ask`.")
    if isinstance(task, str | Path):
        is_file = isinstance(task, Path) or task.lower().endswith((".yaml", ".yml"))
        task = Task.load(task) if is_file else Task.parse(str(task), on=database)
    folder = Path(out).expanduser() if out else Path(tempfile.mkdtemp(prefix="relforge-run-"))
    check_free(folder, resume)
    allowed = [*(task.allow if task else ()), *allow]
    database = connect(database, allow=allowed, mentioned=task.mentioned if task else ())
    fields: dict[str, Any] = {"allow": allowed} | ({"split": split} if split else {})
    exchanges: list[Exchange] = []
    if task:
        task = Task(**dict(task) | fields)
    else:
        task, exchanges = asked_task(database, str(ask), folder, chosen, progress or (lambda event: None), **fields)
    with _writing_in(folder), Search(database, task, folder, chosen, resume, progress, budget) as search:
        for exchange in exchanges:
            search.ledger.answer(exchange.request, lambda: exchange.reply)  # noqa: B023 (called at once)
        if (folder / records.RESULT).exists() and (finished := _whole(folder)):
            return finished
        with on_ctrl_c(search.abandon):
            search.run()
        with on_ctrl_c(search.bench.timeline.engine.interrupt):
            return finish(search)


@contextmanager
def _writing_in(folder: Path) -> Iterator[None]:
    """A write that fails, as on a full disk, names no file."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(folder)
        raise


def _whole(folder: Path) -> Run | None:
    """The finished run, unless a file of it is damaged and has to be made again."""
    try:
        verify(folder)
        return load(folder)
    except InputError:
        return None
