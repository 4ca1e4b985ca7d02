"""Reads what a model meant from what it sent."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel, ValidationError

from relforge.errors import ProviderError

if TYPE_CHECKING:
    from langchain_core.messages import AIMessage

ANSWER = "answer"
"""The tool through which a model gives its final reply."""
Model = TypeVar("Model", bound=BaseModel)


class UnusableReply(ProviderError):
    """The provider works, but the model refused this request or kept answering it wrongly."""


class Malformed(Exception):
    """A fault in a reply, worded for the model that can repair it."""


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Any
    id: str | None = None
    """None for a call that was written as text."""


def tool_schema(name: str, description: str, arguments: type[BaseModel]) -> dict[str, Any]:
    """A tool in OpenAI's format, which LangChain translates for others. No object takes undeclared fields."""
    from langchain_core.utils.function_calling import convert_to_openai_function

    parameters = _closed(convert_to_openai_function(arguments)["parameters"])
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def encodable(value: Any) -> Any:
    """A copy without the halves of characters that JSON can spell, and that no file, query or request can hold."""
    return json.loads(json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace"))


def is_refusal(message: AIMessage) -> bool:
    reasons = {message.response_metadata.get(key) for key in ("finish_reason", "normalized_finish_reason")}
    return bool(reasons & {"refusal", "content_filter"})


def read_calls(message: AIMessage) -> list[Call]:
    """The reply's tool calls or, failing that, those that its text spells out. Never empty."""
    # The arguments of a call that was cut off may parse and still lack their end.
    if message.response_metadata.get("normalized_finish_reason") in ("length", "context_exceeded"):
        raise Malformed("Your reply was cut off at the length limit. Send a shorter one.")
    if message.invalid_tool_calls:
        raise Malformed("The arguments of your call were not complete, valid JSON. Send the call again.")
    if message.tool_calls:
        return [Call(call["name"], call["args"], call["id"]) for call in message.tool_calls]
    objects = _json_objects(message.text)
    if calls := [Call(item["name"], item["arguments"]) for item in objects if _is_call(item)]:
        return calls
    if objects:
        return [Call(ANSWER, objects[-1])]
    raise Malformed(f"Your reply held no tool call. Call a tool; your final reply goes to `{ANSWER}`.")


def validate(arguments: Any, schema: type[Model]) -> Model:
    """Lists and objects that arrive as JSON strings are decoded; any other fault is `Malformed`."""
    holder = [arguments]
    while True:
        holder = encodable(holder)
        try:
            return schema.model_validate(holder[0])
        except ValidationError as error:
            faults = error.errors()
        containers = (fault for fault in faults if re.match("(list|tuple|set|dict|model).*_type", fault["type"]))
        if not sum(_decode(holder, (0, *fault["loc"])) for fault in containers):
            listed = "; ".join(f"{'.'.join(map(str, f['loc'])) or 'arguments'}: {f['msg']}" for f in faults[:8])
            raise Malformed(f"Invalid arguments ({listed}). Correct them and call again.")


def _decode(holder: Any, path: tuple[str | int, ...]) -> bool:
    try:
        for step in path[:-1]:
            holder = holder[step]
        holder[path[-1]] = json.loads(holder[path[-1]], strict=False)
    except (LookupError, TypeError, ValueError, RecursionError):
        return False
    return True


def _is_call(item: dict[str, Any]) -> bool:
    return isinstance(item.get("name"), str) and "arguments" in item


def _json_objects(text: str) -> list[dict[str, Any]]:
    """The outermost objects among prose and code fences. One that is broken is not searched for smaller ones."""
    decoder, objects, end = json.JSONDecoder(strict=False), [], 0
    for opening in re.finditer(r'\{\s*"', text):
        if opening.start() < end:
            continue
        with suppress(ValueError, RecursionError):
            found, end = decoder.raw_decode(text, opening.start())
            objects.append(found)
            continue
        raise Malformed("The JSON in your reply is cut off or invalid. Send it again, whole.")
    return objects


def _closed(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_closed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    closed = {key: _closed(value) for key, value in schema.items()}
    is_record = schema.get("type") == "object" and "properties" in schema
    return closed | {"additionalProperties": False} if is_record else closed
