"""Actions that set a task and run its search. None of them reads a test label or a test score."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from relforge.agents.context import task_variables
from relforge.agents.lessons import in_words
from relforge.agents.roles import Trial
from relforge.chat.actions.action import Action
from relforge.chat.actions.exploring import suggestions
from relforge.chat.answer import Answer, Aside, Code, Grid, Line, cell, hint, notices
from relforge.chat.faults import Failure, Mistake, Question, about_the_request
from relforge.chat.kept import is_about, kept_columns, listing, topic_words
from relforge.chat.session import Session
from relforge.errors import InputError
from relforge.ml import metrics
from relforge.runs import records, steering
from relforge.tasks.examples import CUTOFF, Examples
from relforge.tasks.task import QUERY_GUIDE, Metric, Task

LONG_ROWS = 100_000
"""A first search over this many task and database rows is long enough to ask about."""
CLASSES_SHOWN = 4
METRICS = {
    "auroc": "AUROC: 0.5 is chance, 1 is perfect",
    "average_precision": "average precision: 1 is perfect",
    "accuracy": "accuracy: 1 is perfect",
    "macro_f1": "macro F1: 1 is perfect",
    "mae": "mean absolute error: lower is better",
    "rmse": "root mean squared error: lower is better",
}


class SetTask(Action):
    """Say what to predict, and see the label counts. Nothing is trained yet, and an earlier task is set aside."""

    tool, command, typed = "set_task", "task", ("query",)
    query: str = Field(description=f"A query, a suggestion's number, or the path of a task.yaml.\n{QUERY_GUIDE}")
    question: str = Field("", description="What is predicted, as one plain question.")
    metric: Metric | None = None
    allow: list[str] = Field([], description="Only if the user insists: table.column left out as a possible leak.")

    def run(self, session: Session) -> Answer:
        sharing, earlier = session.shared.sharing, session.has_task and session.run_folder
        task = self._task(session)
        if earlier and not self._by_user and (earlier / records.TRIALS).exists():
            session.ask(Question("Set the present task and its search aside, and start anew?"))
        try:
            search = session.set_task(task)
        except InputError as error:
            raise Failure(str(error), sharing.task_error(str(error), has_read_data=True)) from None
        examples, sharing = search.examples, session.sharing()
        task, sizes = examples.task, Counter(examples.split.tolist())
        shareable = [task_variables(search.bench, sharing)["task"]]
        shareable += [sharing.figure(f"{part}: {count:,} rows", count) for part, count in sizes.items()]
        shareable += [f"Left out as a possible leak: {name}" for name in examples.left_out]
        query = f"{task.predict} FOR EACH {task.entity}" + f"\nWHERE {task.where}" * bool(task.where)
        return [
            Line(task.sentence, "title", needs="user", instead=""),
            *[Code(query, needs="user", instead="")] * bool(task.predict),
            Grid(
                ("for", "rows", "cutoffs" * examples.visibility.timed, "labels"),
                [_part(examples, part) for part in ("train", "val", "test")],
                needs="user",
                instead="\n".join(filter(None, shareable)),
            ),
            *notices(examples.notices),
            *[hint("To use a column that was left out, start with --allow TABLE.COLUMN.")] * bool(examples.left_out),
            *[hint(f"The earlier task stays in {earlier}.")] * bool(earlier),
            *[hint("/run searches for features.")] * self._by_user,
        ]

    def _task(self, session: Session) -> Task:
        given: dict[str, Any] = {"description": self.question, "metric": self.metric, "allow": self.allow}
        fields, query = {name: value for name, value in given.items() if value}, self.query
        if query.lower().endswith((".yaml", ".yml")):
            return Task(**dict(Task.load(Path(query).expanduser())) | fields)
        if query.isdecimal():
            if not (chosen := suggestions(session)[int(query) - 1 : int(query)]):
                raise Mistake(f"There is no suggestion {query}. See /suggest.")
            query, fields = chosen[0].query, {"description": chosen[0].question} | fields
        with about_the_request():
            task = Task.parse(query, **fields)
            if not self._by_user:
                session.shared.sharing.check_task(task)
        return task


class Search(Action):
    """Search for features, or go on for more rounds from where the search was."""

    tool, command, typed, long = "search_features", "run", ("rounds", "free"), True
    rounds: int | None = Field(None, ge=1, le=20, description="Leave out to go on for as long as rounds gain.")
    free: bool = Field(False, description="Use only the built-in agents, which call no language model.")

    @classmethod
    def usage(cls) -> str:
        return "/run [ROUNDS] [free]"

    @classmethod
    def given(cls, fields: Any) -> "Search":
        return super().given(fields | {"free": True} if fields.get("free") == "free" else fields)

    def run(self, session: Session) -> Answer:
        if self.free and session.settings.llm and session.settings.preset == "paper":
            raise Mistake("With --preset paper the model has every round. Start without --llm for a free search.")
        return _go_on(session, self.rounds, "", self.free)


class Try(Action):
    """Look for features about an idea, such as "late payments".

    With a language model, the generators get a round for it. Without one, only ready-made features that mention its
    words are tried. If you can already write the SQL, add_feature is quicker and cheaper.
    """

    tool, command, typed, long = "try_idea", "try", ("idea",), True
    idea: str = Field(min_length=1, description="In plain words, with anything you know of how the data records it.")

    def run(self, session: Session) -> Answer:
        if session.settings.llm:
            return _go_on(session, 1, self.idea, free=False)
        words = topic_words(self.idea)
        candidates = steering.untried(session.search, lambda meaning: is_about(meaning, words))
        trials = steering.offer(session.search, candidates) if candidates else []
        found = [column for column in kept_columns(session) if is_about(column.meaning, words)]
        if not (found or trials):
            raise Mistake(
                f"No ready-made feature mentions {self.idea!r}. Use a name or a value from the database, "
                "or write the feature as SQL (/sql)."
            )
        helped = any(trial.outcome == "kept" for trial in trials)
        said = "Added ready-made features about that." if helped else "No further ready-made feature about that helps."
        return [Line(said), score_line(session), *[listing(session, found)] * bool(found)]


class Status(Action):
    """Show the task, the validation score after each round, and the tokens used."""

    tool, command, changes = "show_status", "status", False

    def run(self, session: Session) -> Answer:
        search = session.search
        state, spent = search.state, search.ledger.input_tokens + search.ledger.output_tokens
        tokens = f"Tokens: {spent:,} for the search, {session.saved.tokens:,} for the conversation."
        return [
            Line(search.examples.task.sentence, "title"),
            _rounds(session) if state["round"] else Line("The search has not run yet."),
            *[Line(f"Hidden: {', '.join(search.examples.task.hide)}.")] * bool(search.examples.task.hide),
            *[Line(tokens)] * bool(spent or session.saved.tokens),
            hint(f"Saved in {session.run_folder}"),
        ]


def score_now(session: Session) -> float:
    return session.search.bench.evaluate(steering.current_steps(session.search)).score


def score_line(session: Session, before: float | None = None) -> Line:
    metric, score = session.search.examples.metric, score_now(session)
    change = "" if before is None else ", unchanged" if f"{before:.4f}" == f"{score:.4f}" else f", from {before:.4f}"
    return Line(f"Validation score {score:.4f}{change} ({METRICS[metric]}).", needs="stats")


def _go_on(session: Session, rounds: int | None, idea: str, free: bool) -> Answer:
    search, settings = session.search, session.settings
    before = search.state
    size = len(search.examples.rows) + sum(table.rows for table in session.overview.profiles.values())
    if settings.llm and not free:
        if search.ledger.spent:
            raise Mistake("The search's token budget is spent. Search with `free`, or resume with a larger one.")
        count = rounds if rounds and before["round"] else settings.rounds
        length = "up to " * (count > 1 and not (rounds and before["round"])) + f"{count} round{'s' * (count > 1)}"
        cap = f"about {settings.token_budget:,} tokens in all" if settings.token_budget else "no limit on tokens"
        session.ask(Question(f"Search with {settings.llm} for {length} ({cap})? That may cost money."))
    elif size >= LONG_ROWS and not before["round"]:
        session.ask(Question("Search for features now? It may take minutes; Ctrl-C keeps the best so far."))
    steering.go_on(search, rounds, idea, free)

    state, sharing = search.state, session.sharing()
    trials = [Trial(**fields) for fields in state["trials"] if fields["round"] > before["round"]]
    written = [trial for trial in trials if trial.feature.origin != "library" and trial.outcome != "passed over"]
    rows = [(trial.feature.name, trial.feature.reason, trial.outcome) for trial in written]
    shareable = "\n".join(in_words(trial, sharing) for trial in written)
    earlier = (before["scores"] or state["scores"][:1])[-1]
    gained = metrics.gain(search.examples.metric, state["scores"][-1], earlier) > 0
    answer: Answer = [Grid(("tried", "why", "outcome"), rows, needs="user", instead=shareable)] if rows else []
    if state["steps"] != before["steps"]:
        answer.append(listing(session, kept_columns(session)))
    ending = f"It ended because {state['stopped']}."
    return [
        *answer,
        score_line(session, earlier),
        Aside(f"The score {'improved' if gained else 'did not improve'}."),
        Line(ending, "notice") if "budget" in ending else Aside(ending),
    ]


def _rounds(session: Session) -> Grid:
    search = session.search
    scores, metric = search.state["scores"], search.examples.metric
    names = [f"{search.examples.task.entity} alone", *(f"round {number}" for number in range(1, len(scores)))]
    rows = [(name, f"{score:.4f}") for name, score in zip(names, scores, strict=True)]
    bars = [max(0, score - 0.5 * (metric == "auroc")) for score in scores]
    return Grid((METRICS[metric], "validation"), rows, bars, needs="stats", instead=f"Rounds done: {len(scores) - 1}.")


def _part(examples: Examples, part: str) -> tuple[str, str, str, str]:
    chosen = examples.split == part
    period = ""
    if examples.visibility.timed and chosen.any():
        cutoffs = examples.rows[CUTOFF][chosen]
        period = " to ".join(dict.fromkeys(f"{moment:%Y-%m-%d}" for moment in (cutoffs.min(), cutoffs.max())))
    labels = "held back" if part == "test" else _labels(examples, examples.labels[chosen])
    return {"train": "training", "val": "validation"}.get(part, part), f"{chosen.sum():,}", period, labels


def _labels(examples: Examples, labels: np.ndarray) -> str:
    if examples.type == "regression":
        return f"median {np.median(labels):,.4g}, mean {labels.mean():,.4g}, {np.mean(labels == 0):.0%} zero"
    names = ["no", "yes"] if examples.classes == [0, 1] else [cell(name)[:30] for name in examples.classes]
    counts = Counter(labels.tolist())
    common = (
        sorted(counts.most_common(CLASSES_SHOWN), reverse=True)
        if len(names) == 2
        else counts.most_common(CLASSES_SHOWN)
    )
    listed = ", ".join(f"{count:,} {names[label]} ({count / len(labels):.0%})" for label, count in common)
    return listed + f" and {len(counts) - CLASSES_SHOWN} more classes" * (len(counts) > CLASSES_SHOWN)
