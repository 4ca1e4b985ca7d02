"""One call to OpenAI, Anthropic or a server that speaks as they do, and everything that can go wrong with it.

The providers' own libraries retry timeouts, broken connections, 408, 409, 429 and 5xx (Anthropic's 529 too), with
backoff or after the wait that Retry-After asks for. A setting that a model rejects is left out from then on.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from relforge.errors import InputError, ProviderError
from relforge.llm.tracing import untraced

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import BaseMessage

PROVIDERS = ("openai", "anthropic")
RETRIES = 3
MAX_OUTPUT_TOKENS = 16_000
"""For Anthropic, which requires a limit."""
SHORT_RESULT = 400
"""The characters that are kept of a tool's result once a conversation outgrows the model's context."""

# An address is always given, or LANGSMITH_GATEWAY would choose one. The variables are the libraries' older names.
_USUAL_ADDRESSES = {
    "openai": ("OPENAI_API_BASE", "https://api.openai.com/v1"),
    "anthropic": ("ANTHROPIC_API_URL", "https://api.anthropic.com"),
}
_CACHED = {"type": "ephemeral"}
_REJECTIONS = {
    "temperature": "temperature",
    "cache_control": "cache_control",
    "tool_choice": "tool.choice",
    "tools": r"support\w* (tool|function)|(tool|function)[^.]{0,40}(not supported|unsupported|requires? --)",
}
_TOO_LONG = re.compile(r"context.(length|window|size|limit)|prompt is too long|request_too_large")
_NO_CREDIT = re.compile(r"insufficient_quota|current quota|credit.balance")
_TOOLS_AS_TEXT = 'To call a tool, reply with only this JSON: {"name": "<tool>", "arguments": {...}}. The tools:\n'


class Provider:
    """Reads its key and address from OPENAI_ or ANTHROPIC_ API_KEY and BASE_URL. With an address, a key is optional."""

    def __init__(self, model: str, timeout: float, temperature: float | None) -> None:
        vendor, _, name = (part.strip() for part in model.partition(":"))
        self.vendor, self.name = vendor.lower(), name
        if self.vendor not in PROVIDERS or not name:
            raise InputError(
                f"Cannot use the model {model!r}. Write openai:NAME or anthropic:NAME; "
                "for a local server, write openai:NAME and set OPENAI_BASE_URL."
            )
        self.model = f"{self.vendor}:{name}"
        self._timeout, self._temperature = timeout, temperature
        self._key_variable, self._url_variable = f"{vendor.upper()}_API_KEY", f"{vendor.upper()}_BASE_URL"
        self._key = os.environ.get(self._key_variable, "").strip()
        self._url = os.environ.get(self._url_variable, "").strip() or None
        self._rejected: set[str] = set()

    def require_settings(self) -> None:
        if not (self._key or self._url):
            raise InputError(f"{self.model} needs a key. Set {self._key_variable}, or {self._url_variable} if local.")
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{self._key_variable} holds characters that no key has. Copy the key again.")
        if self._url and not self._url.lower().startswith(("http://", "https://")):
            raise InputError(f"{self._url_variable} must start with http:// or https://.")

    @cached_property
    def chat_model(self) -> BaseChatModel:
        return untraced(self._connect)

    def _connect(self) -> BaseChatModel:
        variable, address = _USUAL_ADDRESSES[self.vendor]
        settings: dict[str, Any] = {
            "model": self.name,
            "api_key": self._key or "unused",
            "base_url": self._url or os.environ.get(variable) or address,
            "timeout": self._timeout,
            "max_retries": RETRIES,
            "require_finish_signal": True,  # or else a stream that a proxy cuts passes for a whole reply
        }
        if self.vendor == "anthropic":
            from langchain_anthropic import ChatAnthropic

            return ChatAnthropic(**settings, max_tokens_to_sample=MAX_OUTPUT_TOKENS)
        from langchain_openai import ChatOpenAI

        # LangChain picks the Responses API for some names, which other servers seldom have.
        return ChatOpenAI(**settings, stream_usage=True, use_responses_api=False if self._url else None)

    def send(self, messages: Sequence[BaseMessage], tools: list[dict[str, Any]], must_call: str | None) -> BaseMessage:
        """The model's reply, or one ProviderError. It is asked to call `must_call`, or else any of the tools."""
        garbled = 0
        while True:
            options = self._options(tools, must_call)
            try:
                return self._invoke(messages, tools, options)
            except Exception as error:  # Besides their own types, the libraries raise plain ones on odd replies.
                text = str(error).lower()
                named = (name for name in _REJECTIONS if name in options and re.search(_REJECTIONS[name], text))
                if _TOO_LONG.search(text) and (shorter := _shortened(messages)) != list(messages):
                    messages = shorter
                elif rejected := next(named, None):
                    self._rejected.add(rejected)
                elif isinstance(error, json.JSONDecodeError) and garbled < RETRIES:
                    garbled += 1
                else:
                    raise self.explain(error) from None

    def explain(self, error: Exception) -> ProviderError:
        """What a failure of `chat_model` means to the user, without the key."""
        from langchain_core.exceptions import IncompleteStreamError, ModelConnectionError, ModelTimeoutError

        status = getattr(error, "status_code", 0)
        if isinstance(error, ModelTimeoutError):
            advice = f"gave no answer within {self._timeout:g} s. Raise --llm-timeout, or try again later"
        elif isinstance(error, ModelConnectionError | IncompleteStreamError):
            advice = f"could not be reached, or dropped the connection. Check the network and {self._url_variable}"
        elif status == 413 or _TOO_LONG.search(str(error).lower()):
            advice = "cannot take a request this long. Use a model with a larger context"
        elif status == 402 or _NO_CREDIT.search(str(error).lower()):
            advice = "is out of credit. Check the account's billing and spending limit"
        elif status == 401:
            advice = f"did not accept the key. Check {self._key_variable}"
        elif status == 403:
            advice = f"is closed to this key or region. Check what {self._key_variable} is allowed to use"
        elif status == 404:
            advice = f"was not found. Check the model's name and {self._url_variable}"
        elif status == 429:
            advice = "is over its rate limit. Wait, or check the account's limits"
        elif status >= 500:
            advice = "is failing or overloaded. Try again later"
        else:
            advice = "rejected the request" if status else "gave no reply that could be read"
        detail = str(error).replace(self._key, "***") if self._key else str(error)
        detail = re.sub(r"\bsk-[\w*-]+|(?<=://)[^/\s]+(?=@)", "***", " ".join(detail.split()))
        return ProviderError(f"{self.model} {advice}. ({detail[:300]})")

    def _options(self, tools: list[dict[str, Any]], must_call: str | None) -> dict[str, Any]:
        options = {
            "temperature": self._temperature,
            "cache_control": _CACHED if self.vendor == "anthropic" else None,
            "tool_choice": None if "tools" in self._rejected else must_call or "any",
            "tools": tools,
        }
        return {name: value for name, value in options.items() if value is not None and name not in self._rejected}

    def _invoke(
        self, messages: Sequence[BaseMessage], tools: list[dict[str, Any]], options: dict[str, Any]
    ) -> BaseMessage:
        from langchain_core.messages import SystemMessage

        instructions: list[str] = [message.text for message in messages if message.type == "system"]
        if "tools" not in options:
            instructions.append(_TOOLS_AS_TEXT + "\n".join(json.dumps(tool["function"]) for tool in tools))
        turns = [message for message in messages if message.type != "system"]
        if system := "\n\n".join(instructions):
            # This mark caches what conversations share; the option of the same name caches each one's last turn.
            marked = "cache_control" in options
            turns.insert(
                0, SystemMessage([{"type": "text", "text": system, "cache_control": _CACHED}] if marked else system)
            )
        model = self.chat_model.bind_tools(**options) if "tools" in options else self.chat_model.bind(**options)
        return untraced(model.invoke, turns)


def _shortened(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """With the older tool results cut or, if they are cut already, the latest too."""
    long = [i for i, message in enumerate(messages) if message.type == "tool" and len(message.text) > SHORT_RESULT]
    cut, note = long[:-1] or long, " [cut to fit the context]"
    return [
        message.model_copy(update={"content": message.text[: SHORT_RESULT - len(note)] + note}) if i in cut else message
        for i, message in enumerate(messages)
    ]
