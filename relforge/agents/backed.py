"""The four roles, played by language models."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

from pydantic import BaseModel, Field

from relforge import prompts
from relforge.agents.builtin import PAPER_CANDIDATES
from relforge.agents.context import results_variables, task_variables
from relforge.agents.lessons import Notebook, in_words
from relforge.agents.models import Models, generator_role
from relforge.agents.roles import Briefing, Selection, Trial
from relforge.errors import QueryError
from relforge.features.feature import Feature
from relforge.features.library.drafting import slug
from relforge.llm import BudgetSpent, Tool, UnusableReply
from relforge.tasks.names import find
from relforge.tools.description import CHARACTERS, LEFT_OUT, describe_database, routes
from relforge.tools.desk import MODELS_END, Desk, OutOfTime
from relforge.tools.exploration import reach
from relforge.tools.proposals import Proposal
from relforge.tools.toolbox import generator_tools
from relforge.tools.workbench import Workbench

__all__ = ["ModelAgents", "Models"]

CANDIDATES, SHORTLIST, TABLES, LESSONS, REPAIRS, LINKS = 4, 9, 12, 3, 2, 8
FIRST_REPLIES, LATER_REPLIES = 3, 2
"""For each generator in a round. Every reply sends the whole conversation again, so these decide what a run costs."""
BRIEFS = (
    "Yours is the mechanism: how the outcome comes about in this field, and the quantity that a practitioner would "
    "work out from several tables to foresee it.",
    "Yours is order and state: sequences of events, what is unfinished or overdue, and changes of habit. Without "
    "time, it is structure: which combinations of linked rows occur together.",
    "Yours is context and content: the entity against its peers, its counterparts or its own record, and the meaning "
    "inside text, codes and tables that the model does not use yet.",
)
NO_ANSWER = (UnusableReply, BudgetSpent, OutOfTime)
"""The search goes on without this one answer. Any other failure of a provider ends the run."""
Answer = TypeVar("Answer")
Reply = TypeVar("Reply", bound=BaseModel)


class ChosenTable(BaseModel):
    table: str
    columns: list[str] = []


class ChosenSchema(BaseModel):
    """Give the tables that matter."""

    tables: list[ChosenTable]


class Proposed(BaseModel):
    """Give your final proposals."""

    keep: list[str] = Field([], description="Names of features that you sent to a tool and propose unchanged.")
    features: list[Proposal] = Field([], description="New or changed features.")


class Shortlist(BaseModel):
    """Give the names of the chosen candidates, best first."""

    names: list[str]


class Advice(BaseModel):
    """Give your lessons."""

    lessons: list[str]


class ModelAgents:
    name = "model"

    def __init__(self, bench: Workbench, notebook: Notebook, models: Models) -> None:
        self.bench, self.notebook, self.models = bench, notebook, models
        self.settings, self.sharing = bench.settings, notebook.sharing
        self._is_paper = bench.settings.preset == "paper"
        self._preparing = threading.Lock()

    @property
    def exhausted(self) -> str:
        if self.models.ledger.spent:
            return "the token budget ended"
        return "the time budget ended" if self.bench.budget.left_until(MODELS_END) < 0 else ""

    def select_schema(self, briefing: Briefing) -> Selection:
        """By default a database that fits in a prompt is taken whole, since a choice could only lose something."""
        timeline = self.bench.timeline
        if self._is_paper or LEFT_OUT in describe_database(self.sharing):
            variables = results_variables(self.notebook, briefing, "tables") | {"count": TABLES}
            variables["database"] = describe_database(self.sharing, characters=2 * CHARACTERS)
            with suppress(*NO_ANSWER):
                if selection := self._connected(self._ask("schema", variables, ChosenSchema).tables[:TABLES]):
                    return selection
        return {table: list(timeline.columns(table)) for table in timeline.tables}

    def generate(self, briefing: Briefing, instance: int) -> list[Feature]:
        """Raises UnusableReply if the model neither answered nor tried a feature."""
        role, desk = generator_role(instance), Desk(self.bench, self.sharing, briefing.steps)
        is_first = not any(trial.feature.origin == "model" for trial in briefing.trials)
        brief, count = BRIEFS[instance % len(BRIEFS)], PAPER_CANDIDATES if self._is_paper else CANDIDATES
        steps = 1 if self._is_paper else FIRST_REPLIES if is_first else LATER_REPLIES
        with self._preparing:
            variables = results_variables(self.notebook, briefing, brief) | self._database(briefing.selection)
            recalled = self.notebook.proven_features() if self.settings.feedback and not instance else []
        variables |= {"brief": brief, "count": count, "steps": steps, "failures": []}
        try:
            answer = self._ask(role, variables, Proposed, [] if self._is_paper else generator_tools(desk), steps)
        except NO_ANSWER as reason:
            if isinstance(reason, UnusableReply) and not desk.tried:
                raise
            return recalled + list(desk.tried.values())
        new = [proposal.feature() for proposal in answer.features]
        kept = [
            desk.tried[name] for name in map(slug, answer.keep) if name in desk.tried.keys() - {f.name for f in new}
        ]
        proposed = {feature.name for feature in kept + new}
        for position, name in enumerate(sorted(desk.verdicts.keys() - proposed)):
            said = f"{name} was tried but not proposed: {desk.tried[name].reason} Alone: {desk.verdicts[name]}."
            self.notebook.note(briefing.round, f"{instance}.{position}", said)
        return recalled + self._repaired(role, variables, desk, (kept + new)[: count if self._is_paper else 2 * count])

    def shortlist(self, briefing: Briefing, candidates: list[Feature]) -> list[Feature]:
        """Candidates that fail take no place. They go on too, so that their errors are recorded."""
        desk, room = Desk(self.bench, self.sharing, briefing.steps), PAPER_CANDIDATES if self._is_paper else SHORTLIST
        failing = [feature for feature in candidates if isinstance(desk.compute(feature), QueryError)]
        working = {feature.name: feature for feature in candidates if feature not in failing}
        names: list[str] = []
        if len(working) > room:
            variables = results_variables(self.notebook, briefing, " ".join(working))
            with suppress(*NO_ANSWER):
                names = self._ask(
                    "filter", variables | {"candidates": working.values(), "count": room}, Shortlist
                ).names
        chosen = dict.fromkeys(name for name in names if name in working) or working
        return [working[name] for name in chosen][:room] + failing

    def reflect(self, briefing: Briefing, trials: list[Trial]) -> None:
        """The paper's feedback is the sentence on each trial. By default, a model also draws lessons from them."""
        self.notebook.record(trials)
        judged = [trial for trial in trials if trial.outcome != "passed over"]
        if self._is_paper or not judged:
            return
        results = [
            (in_words(trial, self.sharing), self.sharing.sql(trial.feature) * (trial.outcome in ("kept", "failed")))
            for trial in judged[: 2 * SHORTLIST]
        ]
        with suppress(*NO_ANSWER):
            advice = self._ask("feedback", {"results": results, "count": LESSONS}, Advice)
            for position, lesson in enumerate(advice.lessons[:LESSONS]):
                self.notebook.note(briefing.round, str(position), " ".join(lesson.split())[:400])

    def _repaired(self, role: str, variables: dict[str, Any], desk: Desk, features: list[Feature]) -> list[Feature]:
        """The features, with those that fail replaced by the model's corrections. What still fails stays as it is."""
        seen: set[str] = set()
        for _ in range(REPAIRS):
            outcomes = [(feature, desk.compute(feature)) for feature in features if feature.id not in seen]
            failures = [(f, self.sharing.failure(error)) for f, error in outcomes if isinstance(error, QueryError)]
            if not failures:
                break
            seen |= {feature.id for feature in features}
            request = variables | {"failures": failures, "strongest": [], "tried": [], "kept": [], "lessons": []}
            try:
                fixes = [fix.feature() for fix in self._ask(role, request, Proposed).features[: len(failures)]]
            except NO_ANSWER:
                break
            replaced = [feature for feature, _ in failures if feature.name in {fix.name for fix in fixes}]
            features = [feature for feature in features if feature not in replaced] + fixes
        return features

    def _ask(
        self, role: str, variables: dict[str, Any], answer: type[Reply], tools: Sequence[Tool] = (), steps: int = 1
    ) -> Reply:
        messages = prompts.messages(role.partition("-")[0], **task_variables(self.bench, self.sharing), **variables)
        return within(self.bench, lambda: self.models.clients[role].converse(role, messages, tools, answer, steps))

    def _database(self, selection: Selection) -> dict[str, Any]:
        timeline = self.bench.timeline
        is_whole = selection == {table: list(timeline.columns(table)) for table in timeline.tables}
        return {
            "database": describe_database(self.sharing, None if is_whole else selection),
            "reach": [line for table, line in self._reach.items() if line and table in selection],
        }

    @cached_property
    def _reach(self) -> dict[str, str]:
        direct = [table for table, route in routes(self.bench.timeline).items() if len(route) == 1]
        return {table: reach(self.bench, self.sharing, table) for table in direct[:LINKS]}

    def _connected(self, chosen: list[ChosenTable]) -> Selection:
        """The choices that exist, with the entity and every key, time and table that it takes to join them."""
        timeline, paths = self.bench.timeline, routes(self.bench.timeline)
        wanted: dict[str, set[str | None]] = {timeline.visibility.entity: set()}
        known = {
            table: choice.columns for choice in chosen if (table := find(choice.table.strip('"'), timeline.tables))
        }
        for table, names in known.items():
            columns = timeline.columns(table)
            wanted[table] = {find(name.strip('"'), columns) for name in names} - {None} or set(columns)
            wanted |= {end: wanted.get(end, set()) for k in paths.get(table, ()) for end in (k.child, k.parent)}
        for table, columns_wanted in wanted.items():
            spec = timeline.schema.tables[table]
            columns_wanted |= {
                *spec.primary_key,
                timeline.clock(table),
                *(c for k in spec.foreign_keys for c in k.columns),
            }
        return {t: [c for c in timeline.columns(t) if c in names] for t, names in wanted.items() if known}


def within(bench: Workbench, work: Callable[[], Answer]) -> Answer:
    """The result of `work`, or OutOfTime. A call that is under way is then left to end by itself.

    The budget is read again and again, because stopping a search ends it early.
    """
    if bench.budget.left_until(MODELS_END) <= 0:
        raise OutOfTime
    future: Future[Answer] = Future()

    def settle() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=settle, daemon=True).start()
    while not wait([future], 0.1).done:
        if bench.budget.left_until(MODELS_END) <= 0:
            raise OutOfTime
    return future.result()
