"""The model's side of the chat: a LangGraph loop that speaks and calls actions until it has answered."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    message_chunk_to_message,
    messages_from_dict,
    messages_to_dict,
)
from langgraph.errors import GraphRecursionError
from langgraph.graph import END, START, MessagesState, StateGraph

from relforge.chat.actions import ACTIONS
from relforge.chat.instructions import instructions
from relforge.chat.session import Session
from relforge.errors import ProviderError
from relforge.llm import Client
from relforge.llm.client import CHARACTERS_PER_TOKEN
from relforge.llm.replies import tool_schema
from relforge.llm.tracing import untraced
from relforge.tools.hidden import hidden_columns

MAX_CALLS = 12
"""Requests to the model for one message of the user's."""
HISTORY_CHARACTERS = 60_000
UNREADABLE = "Not run: the call was cut off, or its arguments were not valid JSON. Send it again."
NOTE = "(I ran /"
OUTDATED = "(This result is left out, because a column has been hidden since. Ask again if you need it.)"


@dataclass
class Assistant:
    """`perform` runs a tool and returns what the model may read. `speak` shows a reply as it arrives."""

    client: Client
    session: Session
    perform: Callable[[str, dict[str, Any]], str]
    speak: Callable[[Iterator[str]], None]

    def answer(self, text: str) -> None:
        """Whatever ends the turn, the saved history is one that a provider accepts."""
        untraced(self._take_turn, text)

    def _take_turn(self, text: str) -> None:
        messages = [*_recent(messages_from_dict(self.session.saved.messages)), HumanMessage(text)]
        try:
            # Each call is a step to speak and one for each of its tools.
            for state in self._graph.stream({"messages": messages}, {"recursion_limit": 200}, stream_mode="values"):
                messages = state["messages"]
        except GraphRecursionError:
            raise ProviderError(f"{self.client.model} called too many tools at once. Ask for less.") from None
        finally:
            stopped = "Not completed: the user stopped it. The best result so far is kept."
            messages += [self._result(call, stopped) for call in _unanswered(messages)]
            self._keep(messages)

    def note(self, command: str, result: str) -> None:
        """Tell the model, at its next turn, of a command that the user typed."""
        text = f"{NOTE}{command} myself. It said, as data:\n{result})"
        message = HumanMessage(text, response_metadata={"hidden": self._hidden()})
        self._keep([*messages_from_dict(self.session.saved.messages), message])

    def _hidden(self) -> list[str]:
        """Each result is stored with these, so that it is not sent once a column that it may show is hidden."""
        if not self.session.opened:
            return self.session.saved.ignored
        return sorted(map(".".join, hidden_columns(self.session.shared.timeline)))

    @cached_property
    def _graph(self) -> Any:
        graph = StateGraph(MessagesState)
        graph.add_node("think", self._think)
        graph.add_node("act", self._act)
        graph.add_edge(START, "think")
        graph.add_conditional_edges("think", lambda state: "act" if _unanswered(state["messages"]) else END)
        graph.add_conditional_edges("act", lambda state: "act" if _unanswered(state["messages"]) else "think")
        return graph.compile()

    def _think(self, state: MessagesState) -> dict[str, list[AnyMessage]]:
        history = state["messages"]
        asked = max(i for i, message in enumerate(history) if message.type == "human")
        if sum(message.type == "ai" for message in history[asked:]) >= MAX_CALLS:
            raise ProviderError(f"{self.client.model} had no answer after {MAX_CALLS} steps. Ask again to go on.")
        if self.session.saved.tokens >= (budget := self.session.settings.token_budget or float("inf")):
            raise ProviderError(f"The conversation has used its {budget:,} tokens. Slash commands still work.")
        tools = [tool_schema(action.tool, action.description(), action) for action in ACTIONS]
        hidden = set(self._hidden())
        request: list[BaseMessage] = [SystemMessage(instructions(self.session, on_screen=True))]
        request += [_without(hidden, message) for message in history]
        whole: Any = None

        def pieces() -> Iterator[str]:
            nonlocal whole
            try:
                for chunk in self.client.chat_model.bind_tools(tools).stream(request):
                    whole = chunk if whole is None else whole + chunk
                    yield chunk.text
            except Exception as error:  # besides their own types, the libraries raise plain ones on odd replies
                raise self.client.explain(error) from None

        self.speak(pieces())
        reply = _plain(whole)
        if not (reply.text.strip() or reply.tool_calls):
            raise ProviderError(f"{self.client.model} gave an empty reply. Ask again, or use a slash command.")
        usage = getattr(whole, "usage_metadata", None) or {}
        self.session.saved.tokens += (
            usage.get("total_tokens") or len(str([request, tools, reply])) // CHARACTERS_PER_TOKEN
        )
        return {"messages": [reply]}

    def _act(self, state: MessagesState) -> dict[str, list[AnyMessage]]:
        """One call a step, so that Ctrl-C loses no earlier call's result."""
        call = _unanswered(state["messages"])[0]
        result = UNREADABLE if call["args"] == {UNREADABLE: True} else self.perform(call["name"], call["args"])
        return {"messages": [self._result(call, result or "Done.")]}

    def _result(self, call: dict[str, Any], text: str) -> ToolMessage:
        return ToolMessage(text, tool_call_id=call["id"], response_metadata={"hidden": self._hidden()})

    def _keep(self, messages: list[BaseMessage]) -> None:
        self.session.saved.messages = messages_to_dict(messages)
        self.session.save()


def _without(hidden: set[str], message: BaseMessage) -> BaseMessage:
    """The message, unless it is a result from before one of these columns was hidden."""
    is_result = message.type == "tool" or (message.type == "human" and message.text.startswith(NOTE))
    if is_result and not hidden <= set(message.response_metadata.get("hidden", ())):
        return message.model_copy(update={"content": OUTDATED})
    return message


def _plain(whole: Any) -> AIMessage:
    """The streamed reply as a message. LangChain completes JSON that was cut off; such a call must not be run."""
    if whole is None:
        return AIMessage("")
    calls = []
    for number, chunk in enumerate(whole.tool_call_chunks):
        try:
            arguments = dict(json.loads(chunk["args"] or "{}", strict=False))
        except (TypeError, ValueError):
            arguments = {UNREADABLE: True}
        calls.append({"name": chunk["name"] or "unnamed", "args": arguments, "id": chunk["id"] or f"call_{number}"})
    if any(call["args"] == {UNREADABLE: True} for call in calls):
        return AIMessage(whole.text, tool_calls=calls)
    # Its own content is kept, because a provider may require its reasoning blocks back.
    return AIMessage(message_chunk_to_message(whole).content, tool_calls=calls)


def _unanswered(messages: Any) -> list[Any]:
    """The calls of the latest reply that have no result yet."""
    results = next((i for i, message in enumerate(reversed(messages)) if message.type != "tool"), 0)
    return list(getattr(messages[-1 - results], "tool_calls", [])[results:])


def _recent(messages: list[BaseMessage]) -> list[BaseMessage]:
    """The latest whole turns that fit."""
    start, size = len(messages), 0
    for position in reversed(range(len(messages))):
        size += len(messages[position].text) + len(str(getattr(messages[position], "tool_calls", "")))
        if size > HISTORY_CHARACTERS:
            break
        if messages[position].type == "human":
            start = position
    return messages[start:]
