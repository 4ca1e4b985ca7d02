"""The ReFuGe loop: select, generate in parallel, filter twice, give feedback, and go round again."""

from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Send

from relforge.graph import nodes
from relforge.graph.state import Context, State


def build(checkpointer: BaseCheckpointSaver[Any], instances: int) -> CompiledStateGraph[State, Context, State, State]:
    def to_generators(state: State) -> list[Send]:
        return [Send("generate", {**state, "instance": instance}) for instance in range(instances)]

    def again(state: State) -> str:
        return END if state["stopped"] else "select_schema"

    graph = StateGraph(State, context_schema=Context)
    graph.add_sequence([nodes.begin, nodes.select_schema])
    graph.add_sequence([nodes.generate, nodes.filter_by_reasoning, nodes.filter_by_validation, nodes.give_feedback])
    graph.add_edge(START, "begin")
    graph.add_conditional_edges("select_schema", to_generators, ["generate"])
    graph.add_conditional_edges("give_feedback", again, ["select_schema", END])
    return graph.compile(checkpointer)


def initial_state(rounds: int) -> State:
    return State(
        round=0,
        team=0,
        rounds_left=rounds,
        hint="",
        selection={},
        proposals={},
        unusable={},
        answered=False,
        shortlist=[],
        steps=[],
        trials=[],
        scores=[],
        progressed=False,
        stopped="",
    )
