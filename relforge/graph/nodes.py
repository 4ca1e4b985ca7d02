"""The steps of the loop. Each reads the state and returns its changes."""

import random
from collections import Counter
from typing import Any

from langgraph.runtime import Runtime

from relforge.agents.builtin import PAPER_CANDIDATES
from relforge.agents.roles import Metered, Trial
from relforge.errors import ProviderError
from relforge.features.feature import Feature
from relforge.graph.acceptance import judge
from relforge.graph.state import Context, Event, State, briefing, kept_steps
from relforge.llm import UnusableReply
from relforge.tools.workbench import SEARCH_ENDS

Update = dict[str, Any]


class Instance(State):
    instance: int


def begin(state: State, runtime: Runtime[Context]) -> Update:
    """Score the entity's own table, unless this continues an earlier search."""
    if state["steps"]:
        return {}
    bench = runtime.context.bench
    baseline = bench.library.baseline()
    score = bench.evaluate([baseline]).score
    runtime.context.report(Event(0, "baseline", f"the {bench.task.entity} table alone", score))
    return {"steps": [[feature.model_dump() for feature in baseline]], "scores": [score]}


def select_schema(state: State, runtime: Runtime[Context]) -> Update:
    context, number = runtime.context, state["round"] + 1
    timeline = context.bench.timeline
    selection = {table: list(timeline.columns(table)) for table in timeline.tables}
    if context.bench.settings.schema_selection:
        selection = context.teams[state["team"]].select_schema(briefing(state | {"round": number}))
        context.report(Event(number, "schema", f"{len(selection)} of {len(timeline.tables)} tables"))
    return {"round": number, "selection": selection}


def generate(state: Instance, runtime: Runtime[Context]) -> Update:
    agents, instance = runtime.context.teams[state["team"]], state["instance"]
    try:
        features, fault = agents.generate(briefing(state), instance), ""
    except UnusableReply as error:
        features, fault = [], str(error)
    summary = fault or f"{len(features)} {agents.name} proposals"
    runtime.context.report(Event(state["round"], f"generator {instance + 1}", summary))
    return {
        "proposals": {str(instance): [feature.model_dump() for feature in features]},
        "unusable": {str(instance): fault},
    }


def filter_by_reasoning(state: State, runtime: Runtime[Context]) -> Update:
    context, before = runtime.context, briefing(state)
    settings, agents = context.bench.settings, context.teams[state["team"]]
    is_model = isinstance(agents, Metered)
    if is_model and all(state["unusable"].values()) and not state.get("answered"):
        raise ProviderError(f"{state['unusable']['0']} No generator had a usable reply. Use another model, or none.")
    candidates = _pool(state, before.trials)
    if settings.reasoning_filter:
        chosen = agents.shortlist(before, candidates) if candidates else []
    elif settings.preset == "paper":
        chosen = random.Random(f"{settings.seed}:{state['round']}").sample(
            candidates, min(PAPER_CANDIDATES, len(candidates))
        )
    else:
        chosen = candidates
    context.report(Event(state["round"], "filter", f"{len(chosen)} of {len(candidates)} go on to validation"))
    going_on = {feature.id for feature in chosen}
    passed = [Trial(round=state["round"], feature=f, outcome="passed over") for f in candidates if f.id not in going_on]
    return {
        "answered": is_model or state.get("answered", False),
        "shortlist": [feature.model_dump() for feature in chosen],
        "trials": state["trials"] + [trial.model_dump() for trial in passed],
    }


def filter_by_validation(state: State, runtime: Runtime[Context]) -> Update:
    bench = runtime.context.bench
    verdict = judge(bench, state["round"], kept_steps(state), [Feature(**fields) for fields in state["shortlist"]])
    score = bench.evaluate(verdict.steps).score
    counts = Counter(trial.outcome for trial in verdict.trials)
    summary = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()) or "nothing to try"
    runtime.context.report(Event(state["round"], "validation", summary, score))
    return {
        "steps": [[feature.model_dump() for feature in step] for step in verdict.steps],
        "trials": state["trials"] + [trial.model_dump() for trial in verdict.trials],
        "scores": [*state["scores"], score],
        "progressed": verdict.progressed,
    }


def give_feedback(state: State, runtime: Runtime[Context]) -> Update:
    """Record the round's lessons, and decide who has the next round, if anyone."""
    context, after = runtime.context, briefing(state)
    settings = context.bench.settings
    if settings.feedback:
        trials = [trial for trial in after.trials if trial.round == state["round"]]
        context.teams[state["team"]].reflect(after, trials)
        context.report(Event(state["round"], "feedback", f"{len(trials)} trials noted"))
    # Another round takes about as long as the last, so it does not start close to the deadline.
    if context.bench.budget.left_until(0.7 * SEARCH_ENDS) < 0:
        return {"stopped": "the time budget ended"}
    agents = context.teams[state["team"]]
    if isinstance(agents, Metered) and agents.exhausted:
        return {"stopped": agents.exhausted}
    if all(state["unusable"].values()):
        return {"stopped": "the model gave no usable reply in the last round"}
    if state["progressed"] and state["rounds_left"] > 1:
        return {"rounds_left": state["rounds_left"] - 1}
    if state["team"] + 1 < len(context.teams):
        return {"team": state["team"] + 1, "rounds_left": settings.rounds}
    return {"stopped": "the round limit was reached" if state["progressed"] else "a round brought no clear gain"}


def _pool(state: State, trials: list[Trial]) -> list[Feature]:
    """The instances' proposals in a fixed order, without SQL that was tried before, and with names made distinct."""
    tried = {trial.feature.id for trial in trials if trial.outcome != "passed over"}
    names = {t.feature.name for t in trials if t.feature.origin != "library" and t.feature.id in tried}
    pooled: dict[str, Feature] = {}
    for instance in sorted(state["proposals"], key=int):
        for feature in (Feature(**fields) for fields in state["proposals"][instance]):
            if feature.id in tried or feature.id in pooled:
                continue
            if feature.origin != "library" and feature.name in names:
                feature = feature.model_copy(update={"name": f"{feature.name}_{feature.id[:4]}"})
            names.add(feature.name)
            pooled[feature.id] = feature
    return list(pooled.values())
