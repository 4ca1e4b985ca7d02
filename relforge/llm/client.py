"""Typed answers from a model, with tools and bounded repair."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from pydantic import BaseModel

from relforge.errors import ProviderError, suggest
from relforge.llm.ledger import Ledger, Reply, Request
from relforge.llm.provider import Provider
from relforge.llm.replies import (
    ANSWER,
    Call,
    Malformed,
    Model,
    UnusableReply,
    encodable,
    is_refusal,
    read_calls,
    tool_schema,
    validate,
)

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage, BaseMessage, MessageLikeRepresentation

MAX_REPAIRS = 2
"""Useless replies in a row that are sent back before the client gives up."""
CHARACTERS_PER_TOKEN = 4
"""For servers that report no usage, so that the budget still ends a run."""


@dataclass(frozen=True)
class Tool:
    """`function` takes an instance of `args`. What it returns goes to the model; what it raises goes to the caller."""

    name: str
    description: str
    args: type[BaseModel]
    function: Callable[[Any], str]


class Client:
    """The model `PROVIDER:NAME`. Safe to call from several threads.

    `messages` are pairs such as `("system", text)` and `("user", text)`, or LangChain messages. The system text is
    cached, so put there what calls share. `role` names the caller in the log: parallel callers need one each.
    A call raises BudgetSpent, UnusableReply, or ProviderError when the provider itself fails.
    """

    def __init__(self, model: str, ledger: Ledger, timeout: float, temperature: float | None = None) -> None:
        self._provider = Provider(model, timeout, temperature)
        if not ledger.replay:
            self._provider.require_settings()
        self.model, self.ledger = self._provider.model, ledger

    @property
    def chat_model(self) -> BaseChatModel:
        """LangChain's model, for streaming. Its calls bypass the ledger.

        Call it inside `untraced`, and pass its failures to `explain`.
        """
        return self._provider.chat_model

    def explain(self, error: Exception) -> ProviderError:
        return self._provider.explain(error)

    def reply(self, role: str, messages: Sequence[MessageLikeRepresentation], schema: type[Model]) -> Model:
        return self.converse(role, messages, [], schema, max_steps=1)

    def converse(
        self,
        role: str,
        messages: Sequence[MessageLikeRepresentation],
        tools: Sequence[Tool],
        answer: type[Model],
        max_steps: int,
    ) -> Model:
        """Run the model's tool calls, in the order given, until it answers. At step `max_steps` it has to."""
        from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, convert_to_messages

        history = convert_to_messages(messages)
        schemas = [tool_schema(tool.name, tool.description, tool.args) for tool in tools]
        schemas.append(tool_schema(ANSWER, inspect.cleandoc(answer.__doc__ or "Give your final answer."), answer))
        step, failures, fault = 0, 0, ""
        while failures <= MAX_REPAIRS:
            step, failures = step + 1, failures + 1
            usable = {tool.name: tool for tool in tools if step < max_steps}
            if tools and step == max_steps:
                history.append(HumanMessage(f"This is your last step. Call `{ANSWER}` now."))
            message = self._ask(role, history, schemas, None if usable else ANSWER)
            try:
                calls = read_calls(message)
            except Malformed as error:
                # Servers reject a history that holds a broken call, so only the text goes back.
                fault = str(error)
                history += [AIMessage(message.text.strip()[:2000] or "(an unreadable reply)"), HumanMessage(fault)]
                continue
            history.append(message)
            for call in calls:
                try:
                    if call.name == ANSWER:
                        return validate(call.arguments, answer)
                    tool, arguments = _prepare(call, usable)
                except Malformed as error:
                    result = fault = str(error)
                else:
                    result, failures = tool.function(arguments) or "(nothing)", 0
                history.append(
                    ToolMessage(result, tool_call_id=call.id) if call.id else HumanMessage(f"{call.name}: {result}")
                )
        raise UnusableReply(f"{self.model} gave {role} no usable reply in {failures} tries. It was last told: {fault}")

    def _ask(
        self, role: str, history: list[BaseMessage], tools: list[dict[str, Any]], must_call: str | None
    ) -> AIMessage:
        from langchain_core.messages import message_to_dict, messages_from_dict

        turns = [_turn(message) for message in history]
        request = Request(model=self.model, role=role, messages=turns, tools=tools, must_call=must_call)

        def call() -> Reply:
            message = self._provider.send(history, tools, must_call)
            usage = getattr(message, "usage_metadata", None) or {}
            return Reply(
                message=encodable(message_to_dict(message)),
                input_tokens=usage.get("input_tokens") or len(str([turns, tools])) // CHARACTERS_PER_TOKEN,
                output_tokens=usage.get("output_tokens") or len(str(_turn(message))) // CHARACTERS_PER_TOKEN,
            )

        message = cast("AIMessage", messages_from_dict([self.ledger.answer(request, call).message])[0])
        if is_refusal(message):
            raise UnusableReply(f"{self.model} refused the request of {role}. Reword the task, or use another model.")
        return message


def _prepare(call: Call, usable: Mapping[str, Tool]) -> tuple[Tool, BaseModel]:
    if not usable:
        raise Malformed(f"Only `{ANSWER}` can be called now.")
    if call.name not in usable:
        raise Malformed(f"There is no tool {call.name!r}. {suggest(call.name, [*usable, ANSWER])}")
    return usable[call.name], validate(call.arguments, usable[call.name].args)


def _turn(message: BaseMessage) -> dict[str, Any]:
    """A message without the ids that providers make up, which would keep equal requests from matching."""
    calls = [{"name": call["name"], "arguments": call["args"]} for call in getattr(message, "tool_calls", [])]
    return {"role": message.type, "text": str(message.text)} | ({"calls": calls} if calls else {})
