"""A search in progress. It can be stopped, resumed, steered and finished."""

import math
import sqlite3
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite import SqliteSaver

from relforge.agents.builtin import BuiltinAgents
from relforge.agents.lessons import Notebook
from relforge.agents.roles import Agents, Trial
from relforge.budget import Budget
from relforge.database.database import Database
from relforge.database.visibility import Timeline
from relforge.engines import open_engine
from relforge.errors import InputError
from relforge.graph.loop import build, initial_state
from relforge.graph.state import Context, Event, State
from relforge.llm import BudgetSpent, Ledger
from relforge.llm.tracing import untraced
from relforge.memory import Memory
from relforge.ml.rdl import require_extra
from relforge.runs import records
from relforge.runs.folder import CHECKPOINTS, check_free, checkpoint_errors, claim, locked, stored_manifest
from relforge.runs.graph_blend import feature_budget
from relforge.settings import Settings
from relforge.tasks.prepare import keyed, prepare
from relforge.tasks.task import Task
from relforge.tools.workbench import Workbench

THREAD = RunnableConfig(configurable={"thread_id": "search"}, recursion_limit=10_000, max_concurrency=16)
ENGINE_MEMORY_SHARE = 0.4
WRITING_SECONDS = 0.8
STOPPED = "the user stopped it"
UPGRADED = "An earlier Relforge began this search. It keeps its features, and goes on under the present rules."


class Search(AbstractContextManager["Search"]):
    """Checks the task and the settings before it touches `folder` or calls a model."""

    def __init__(
        self,
        database: Database,
        task: Task,
        folder: Path,
        settings: Settings,
        resume: bool = False,
        progress: Callable[[Event], None] | None = None,
        budget: Budget | None = None,
    ) -> None:
        self.folder, self.settings, self.budget = folder, settings, budget or Budget(settings.time_budget)
        self.report = progress or (lambda event: None)
        check_free(folder, resume)
        database = keyed(database, task)
        if settings.rdl:
            if database.engine != "duckdb":
                raise InputError("A graph model holds its tables in memory, so it cannot run on Spark. Remove --rdl.")
            require_extra()
        with ExitStack() as stack:
            limit = settings.memory_limit and f"{ENGINE_MEMORY_SHARE * settings.memory_limit:.2f}GB"
            engine = stack.enter_context(closing(open_engine(database, limit or None)))
            begun = stored_manifest(folder)
            self.examples = prepare(engine, task, settings.seed, begun.visibility if begun else None)
            self.notices = [*database.notices, *self.examples.notices]
            if begun and begun.format_version < records.FORMAT_VERSION:
                self.notices.append(UPGRADED)
            for notice in self.notices:
                self.report(Event(0, "notice", notice))
            timeline = Timeline(engine, self.examples.visibility)
            self.bench = Workbench(timeline, self.examples, settings, feature_budget(self.budget, settings))
            stack.callback(self.bench.close)
            replay = settings.replay and settings.replay / records.EXCHANGES
            self.ledger = Ledger(folder / records.EXCHANGES, settings.token_budget, replay)
            models = self._connect_models()
            shared = Memory(settings.memory_dir) if settings.memory_dir else None
            stack.enter_context(locked(folder, resume))
            self.manifest = claim(folder, engine, self.examples, settings)
            notebook = Notebook(shared or Memory(folder / "memory"), self.bench, self.manifest.id)
            self._context = Context(self.bench, self._teams(models, notebook), self.report)
            with checkpoint_errors(folder):
                self._checkpoints = sqlite3.connect(folder / CHECKPOINTS, check_same_thread=False)
            stack.callback(self._checkpoints.close)
            self._graph = build(SqliteSaver(self._checkpoints), settings.instances)
            if settings.time_budget:
                import_module("lightgbm")  # start-up should not eat the first stage's share
                self.bench.budget = feature_budget(self.budget.rest(WRITING_SECONDS), settings)
            self._resources = stack.pop_all()

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @property
    def state(self) -> State:
        with checkpoint_errors(self.folder):
            stored = self._graph.get_state(THREAD).values
        return cast(State, initial_state(self.settings.rounds) | stored)

    def run(self) -> None:
        """Go on from the last checkpoint until the loop ends."""
        state = self.state
        # `next` is empty after a kill between a step's writes and its checkpoint.
        if self._graph.get_state(THREAD).tasks:
            self._invoke(None)
        elif not state["stopped"]:
            self._invoke(state)
        else:
            self._write_trials()  # a kill may have come just after the last checkpoint

    def more(self, rounds: int | None = None, hint: str = "", free: bool = False) -> None:
        """Go on after any ending: for exactly `rounds` by the last team, or else for as long as rounds gain.

        A search that has had no round yet starts with the built-in agents, and `rounds` is then its limit.
        With `free`, the first team works alone.
        """
        self.halt()
        context = replace(self._context, teams=self._context.teams[: 1 if free else None])
        last, again = len(context.teams) - 1, {"stopped": "", "hint": hint}
        if not self.state["round"]:
            self._invoke(self.state | again | {"team": 0, "rounds_left": rounds or self.settings.rounds}, context)
        elif not rounds:
            team = last if hint else min(self.state["team"], last)
            self._invoke(self.state | again | {"team": team, "rounds_left": self.settings.rounds}, context)
        else:
            for _ in range(rounds):
                self._invoke(self.state | again | {"team": last, "rounds_left": 1}, context)
                if self.state["stopped"].endswith("budget ended"):
                    break

    def restart_clock(self) -> None:
        """Give what follows the whole time budget."""
        self.budget = Budget(self.settings.time_budget)
        self.bench.budget = feature_budget(self.budget, self.settings)

    def halt(self) -> None:
        """End the search at its last validated round, and forget a round that was cut short."""
        state = self.state
        done = max(0, len(state["scores"]) - 1)
        if self._graph.get_state(THREAD).tasks or state["round"] > done:
            trials = [trial for trial in state["trials"] if trial["round"] <= done]
            self.amend(round=done, trials=trials, stopped=STOPPED)

    def amend(self, **changes: Any) -> None:
        """Change the state between rounds."""
        state = self.state | changes
        self._end_round(state | {"stopped": state["stopped"] or STOPPED})
        self._write_trials()

    def interrupt(self) -> None:
        """From any thread: end the queries under way, and wait for no model's reply.

        The workbench may remember those queries as failed, so `halt` and close this search, and open it again.
        """
        self.ledger.token_budget, self.bench.budget = 0, Budget(1, began=-math.inf)
        self.bench.timeline.engine.interrupt()
        self.bench.worker.close()

    def abandon(self) -> None:
        """Interrupt, and save nothing that the cut-short steps return, so that a resumed run takes them again."""
        self._checkpoints.execute("PRAGMA query_only = true")
        self.interrupt()

    def _invoke(self, update: Any, context: Context | None = None) -> None:
        try:
            with checkpoint_errors(self.folder):
                untraced(self._graph.invoke, update, THREAD, context=context or self._context, durability="sync")
        except BudgetSpent:
            self._end_round({"stopped": "the token budget ended"})
        finally:
            self._write_trials()

    def _end_round(self, changes: Any) -> None:
        untraced(self._graph.update_state, THREAD, changes, as_node="give_feedback")

    def _write_trials(self) -> None:
        lines = (Trial(**trial).model_dump_json() + "\n" for trial in self.state["trials"])
        records.write_text(self.folder / records.TRIALS, "".join(lines))

    def _connect_models(self) -> Any:
        if not self.settings.llm:
            self.report(Event(0, "notice", "No model is named (--llm), so the built-in agents do the search."))
            return None
        from relforge.agents.backed import Models

        return Models(self.settings, self.ledger)

    def _teams(self, models: Any, notebook: Notebook) -> list[Agents]:
        builtin = BuiltinAgents(self.bench, notebook)
        if not models:
            return [builtin]
        from relforge.agents.backed import ModelAgents

        backed = ModelAgents(self.bench, notebook, models)
        return [backed] if self.settings.preset == "paper" else [builtin, backed]
