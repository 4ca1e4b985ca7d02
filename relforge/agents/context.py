"""What the prompts say of the task and of the search so far. All of it comes through Sharing."""

from typing import Any

import numpy as np

from relforge.agents.lessons import Notebook, in_words
from relforge.agents.roles import Briefing
from relforge.database.sql import literal
from relforge.tasks.examples import CUTOFF
from relforge.tasks.names import listed_columns
from relforge.tools.description import sql_name
from relforge.tools.hidden import ignored_columns, predicts_one_of
from relforge.tools.sharing import Sharing, show
from relforge.tools.workbench import Workbench

STRONGEST, TRIED, LESSONS, CLASSES, KEPT = 14, 24, 8, 12, 6
MANY_CUTOFFS = 200


def task_variables(bench: Workbench, sharing: Sharing) -> dict[str, Any]:
    """The same throughout a run, so that providers can cache it."""
    rule, study = bench.timeline.visibility, bench.study
    cutoffs = study.rows[CUTOFF].nunique() if rule.timed else 0
    lines = [
        bench.task.sentence,
        f"Entity: {sql_name(rule.entity)}. Type: {study.target.type}. Metric: {study.target.metric}.",
    ]
    if bench.task.predict:
        lines.append(f"Label: {bench.task.predict}" + f", for rows where {bench.task.where}" * bool(bench.task.where))
    if bench.horizon:
        lines.append(f"The label is known {literal(bench.horizon)} after the cutoff.")
    if rule.timed:
        first, last = study.rows[CUTOFF].iloc[study.training].agg(["min", "max"])
        lines.append(sharing.figure(f"Training cutoffs run from {first:%Y-%m} to {last:%Y-%m}.", len(study.training)))
    if rule.own_time:
        lines.append("Each row is predicted at its own time. It sees itself, the rows it refers to, and earlier rows.")
    if rule.freeze:
        lines.append("A row may see the database as of an earlier moment, `$as_of`. Count windows back from that.")
    lines.append(_labels(bench, sharing))
    return {
        "task": "\n".join(filter(None, lines)),
        "entity": sql_name(rule.entity),
        "timed": rule.timed,
        "many_cutoffs": cutoffs > MANY_CUTOFFS,
        "target_dialect": bench.settings.target_dialect,
        "paper": bench.settings.preset == "paper",
    }


def results_variables(notebook: Notebook, briefing: Briefing, topic: str) -> dict[str, Any]:
    """The current model, earlier trials and the lessons nearest to `topic`; none of them without feedback."""
    bench, sharing = notebook.bench, notebook.sharing
    variables: dict[str, Any] = {
        "score": "",
        "strongest": [],
        "tried": [],
        "kept": [],
        "lessons": [],
        "hint": briefing.hint,
    }
    if not bench.settings.feedback:
        return variables
    strongest = [
        sharing.meaning(payoff.feature, payoff.column) + sharing.figure(f" ({payoff.share:.0%} of the gain)")
        for payoff in bench.payoffs(briefing.steps)[:STRONGEST]
    ]
    written = [t for t in briefing.trials if t.feature.origin != "library" and t.outcome != "passed over"]
    # What ran once and is refused now reads a column that has been hidden since.
    written = [trial for trial in written if trial.outcome == "failed" or not bench.refusal(trial.feature)]
    shown = sorted(written, key=lambda trial: (trial.outcome != "kept", -trial.round))[:TRIED]
    kept = sorted((trial for trial in written if trial.outcome == "kept"), key=lambda trial: -(trial.share or 0))
    return variables | {
        # As `validate_features` measures it: on the strongest columns alone.
        "score": sharing.figure(f"It scores {bench.evaluate([*briefing.steps, []]).score:.4f}. "),
        "kept": [] if bench.settings.preset == "paper" else [sharing.sql(trial.feature) for trial in kept[:KEPT]],
        "strongest": list(dict.fromkeys(strongest)),
        "tried": [in_words(trial, sharing) for trial in shown],
        "lessons": notebook.advice(f"{bench.task.sentence} {briefing.hint} {topic}", briefing.round, LESSONS),
    }


def _predicts_hidden_values(bench: Workbench) -> bool:
    """Whether the classes are the cells of a column that the user keeps from models."""
    timeline = bench.timeline
    hidden = [*listed_columns("hide", bench.task.hide, timeline.engine.types), *ignored_columns(timeline)]
    return predicts_one_of(hidden, bench.task.predict, timeline)


def _labels(bench: Workbench, sharing: Sharing) -> str:
    labels = bench.study.labels[bench.study.validation.train]
    if bench.study.target.type == "regression":
        facts = f"mean {show(float(labels.mean()))}, standard deviation {show(float(labels.std()))}"
        facts += f", {np.mean(labels == 0):.0%} zero"
    else:
        counts = np.bincount(labels)
        common = [i for i in np.argsort(-counts, kind="stable")[:CLASSES] if sharing.allows(counts[i])]
        names = [show(name) for name in bench.classes]
        if _predicts_hidden_values(bench):
            names = [f"class {number}" for number in range(len(names))]
        facts = ", ".join(f"{names[i]} {counts[i] / len(labels):.0%}" for i in common)
    return sharing.figure(f"The search trains on {len(labels):,} rows. Their labels: {facts}.", len(labels))
