"""Filtering by validation: which of a round's features are kept."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from relforge.agents.roles import Trial
from relforge.errors import QueryError, QueryRefused
from relforge.features.feature import Feature
from relforge.ml.validation import Effect, compare
from relforge.tools.workbench import SEARCH_ENDS, Workbench

# In standard errors. Written features have had a look at the folds through the tools, so they need more to go in.
KEEP_LIBRARY, KEEP_WRITTEN, HARMFUL, CLEAR = -2.0, 0.5, -1.0, 1.5
COMPUTING_ENDS = 0.75 * SEARCH_ENDS


@dataclass
class Verdict:
    bench: Workbench
    round: int
    steps: list[list[Feature]]
    trials: list[Trial] = field(default_factory=list)
    progressed: bool = False
    """Whether the round found enough to be worth another."""

    def note(self, feature: Feature, outcome: Any, **details: Any) -> None:
        self.trials.append(Trial(round=self.round, feature=feature, outcome=outcome, **details))


def judge(bench: Workbench, round: int, steps: list[list[Feature]], candidates: list[Feature]) -> Verdict:
    verdict = Verdict(bench, round, list(steps))
    usable = _screen(verdict, candidates)
    if bench.settings.preset == "paper":
        _judge_in_turn(verdict, usable)
        return verdict
    if library := [feature for feature in usable if feature.origin == "library"]:
        _judge_library(verdict, library)
    if written := [feature for feature in usable if feature.origin != "library"]:
        _judge_written(verdict, written)
    return verdict


def _screen(verdict: Verdict, candidates: list[Feature]) -> list[Feature]:
    """The candidates that run and tell something new."""
    bench = verdict.bench
    outcomes = bench.compute(candidates, bench.budget.at(COMPUTING_ENDS if verdict.round == 1 else SEARCH_ENDS))
    working = [feature for feature in candidates if not isinstance(outcomes[feature.id], QueryError)]
    informative = {name.partition(":")[0] for name in bench.new_columns(verdict.steps, working)}
    for feature in candidates:
        if isinstance(error := outcomes[feature.id], QueryError):
            verdict.note(feature, "failed", error=str(error), may_quote_cells=not isinstance(error, QueryRefused))
        elif feature.id not in informative:
            verdict.note(feature, "duplicate", error="Its values are constant, or those of an earlier feature.")
    return [feature for feature in working if feature.id in informative]


def _judge_in_turn(verdict: Verdict, candidates: list[Feature]) -> None:
    """The paper's rule: each is added in turn, and stays if the validation score rises."""
    for feature in candidates:
        effect, shares = _measure(verdict, [feature], against=verdict.steps)
        if kept := effect.gain > 0:
            verdict.steps.append([feature])
            verdict.progressed = True
        verdict.note(feature, "kept" if kept else "rejected", effect=effect, alone=True, share=shares[feature.id])


def _judge_library(verdict: Verdict, batch: list[Feature]) -> None:
    """One verdict for the whole batch: picking features one by one fits the folds' noise."""
    effect, shares = _measure(verdict, batch, against=verdict.steps)
    is_first = len(verdict.steps) == 1
    if kept := is_first or effect.evidence > KEEP_LIBRARY:
        verdict.steps.append(batch)
        verdict.progressed = is_first or effect.evidence > CLEAR
    for feature in batch:
        outcome = "rejected" if not kept else "kept" if shares[feature.id] else "unused"
        verdict.note(feature, outcome, effect=effect, share=shares[feature.id])


def _judge_written(verdict: Verdict, candidates: list[Feature]) -> None:
    """Each is measured alone, for feedback. The harmless go in if together they help, or else the clear winners."""
    reference = [*verdict.steps, []]
    alone = {feature.id: _measure(verdict, [feature], against=reference) for feature in candidates}
    harmless = [f for f in candidates if alone[f.id][0].evidence > HARMFUL and alone[f.id][1][f.id]]
    winners = [f for f in candidates if alone[f.id][0].evidence > CLEAR]
    options = [
        (_measure(verdict, batch, against=reference)[0].evidence, batch) for batch in (harmless, winners) if batch
    ]
    evidence, kept = max(options, key=lambda option: option[0], default=(0, []))
    if evidence > KEEP_WRITTEN:
        verdict.steps.append(kept)
        verdict.progressed = True
    for feature in candidates:
        effect, shares = alone[feature.id]
        outcome = "kept" if evidence > KEEP_WRITTEN and feature in kept else "rejected"
        verdict.note(feature, outcome, effect=effect, alone=True, share=shares[feature.id])


def _measure(verdict: Verdict, batch: list[Feature], against: list[list[Feature]]) -> tuple[Effect, Counter[str]]:
    """The effect of adding `batch`, and each feature's share of the gain, by id."""
    before, after = verdict.bench.evaluate(against), verdict.bench.evaluate([*verdict.steps, batch])
    shares: Any = Counter()
    for name, share in after.shares.items():
        shares[name.partition(":")[0]] += share
    return compare(after, before), shares
