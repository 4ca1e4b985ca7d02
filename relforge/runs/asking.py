"""The task of a run that starts from a question."""

import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from relforge import jsonl
from relforge.agents.ask import write_task
from relforge.database.database import Database
from relforge.engines import open_engine
from relforge.errors import InputError
from relforge.graph.state import Event
from relforge.llm import BudgetSpent, Client, Ledger
from relforge.llm.ledger import Exchange
from relforge.runs import records
from relforge.settings import Settings
from relforge.tasks.task import Task


def asked_task(
    database: Database, question: str, folder: Path, settings: Settings, report: Callable[[Event], None], **fields: Any
) -> tuple[Task, list[Exchange]]:
    """The task, and the exchanges that it took. A run that is resumed has its task already, and asks nothing.

    The exchanges are for the run's own ledger: a question that comes to nothing leaves no folder behind.
    """
    if not question.strip():
        raise InputError("The question is empty. Say what to predict, and for which table.")
    if not settings.llm:
        raise InputError("--ask needs a model to write the query. Name one with --llm, or write it with --predict.")
    if (folder / records.MANIFEST).exists():
        stored = records.read(folder / records.MANIFEST, records.Manifest).task
        if stored.description != question.strip():
            raise InputError(f"Cannot resume {folder}: it began with another question. Choose another --out.")
        return stored, []
    with tempfile.TemporaryDirectory(prefix="relforge-") as scratch, closing(open_engine(database)) as engine:
        replay = settings.replay and settings.replay / records.EXCHANGES
        ledger = Ledger(Path(scratch, records.EXCHANGES), settings.token_budget, replay)
        client = Client(settings.llm, ledger, settings.llm_timeout)
        try:
            task = write_task(
                engine,
                question.strip(),
                client,
                settings.share,
                lambda query: report(Event(0, "query", query)),
                **fields,
            )
        except BudgetSpent as spent:
            raise InputError(f"{spent} The question has no working query yet. Raise --token-budget.") from None
        return task, list(jsonl.read(ledger.path, Exchange))
