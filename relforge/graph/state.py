"""What the loop remembers, and what it works with. The state is plain data, so that it can be checkpointed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict

from relforge.agents.roles import Agents, Briefing, Selection, Trial
from relforge.features.feature import Feature
from relforge.tools.workbench import Workbench

Plain = dict[str, Any]


class State(TypedDict):
    round: int
    team: int
    """The position in `Context.teams` of the agents whose turn it is."""
    rounds_left: int
    hint: str
    selection: Selection
    proposals: Annotated[dict[str, list[Plain]], lambda old, new: old | new]
    """By instance. Each round overwrites the last."""
    unusable: Annotated[dict[str, str], lambda old, new: old | new]
    """By instance: why its model's replies were of no use this round, or nothing."""
    answered: bool
    """Whether a model has ever given a generator a usable reply."""
    shortlist: list[Plain]
    steps: list[list[Plain]]
    trials: list[Plain]
    scores: list[float]
    """The score of the entity's own table, and then after each round."""
    progressed: bool
    stopped: str
    """Why the loop ended, once it has."""


@dataclass(frozen=True)
class Event:
    """A line of progress."""

    round: int
    agent: str
    text: str
    score: float | None = None


@dataclass(frozen=True)
class Context:
    bench: Workbench
    teams: list[Agents]
    """Each has its rounds in turn: the built-in agents, and then the model-backed ones."""
    report: Callable[[Event], None]


def kept_steps(state: State) -> list[list[Feature]]:
    return [[Feature(**fields) for fields in step] for step in state["steps"]]


def briefing(state: State) -> Briefing:
    trials = [Trial(**fields) for fields in state["trials"]]
    return Briefing(state["round"], kept_steps(state), trials, state["selection"], state["hint"])
