"""A run's record of what it asked of models, and what that cost."""

import hashlib
import json
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from relforge import jsonl
from relforge.errors import InputError, ProviderError


class BudgetSpent(Exception):
    """The token budget is used up. This ends a search; it is no failure of the provider."""


class Request(BaseModel):
    model: str
    role: str
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]]
    must_call: str | None = None

    def key(self) -> str:
        return hashlib.sha256(json.dumps(self.model_dump(), sort_keys=True).encode()).hexdigest()


class Reply(BaseModel):
    message: dict[str, Any]
    input_tokens: int
    output_tokens: int


class Exchange(BaseModel):
    request: Request
    reply: Reply
    source: Literal["live", "replayed"]


class Ledger:
    """Logs every exchange to `path` and counts it. One serves a whole run, from any thread.

    What `path` already holds is counted, and its nth reply to a request answers the nth identical request, so a
    resumed run pays for nothing twice. With `replay`, another run's log stands in for the provider, which is never
    called. The budget is checked before each call, so the calls under way can end above it.
    """

    def __init__(self, path: Path, token_budget: int | None = None, replay: Path | None = None) -> None:
        if replay and not replay.is_file():
            raise InputError(f"There is no log of model exchanges at {replay}. Name that of a run that used a model.")
        self.path, self.token_budget, self.replay = path, token_budget, replay
        self.calls = self.input_tokens = self.output_tokens = 0
        self.source: Literal["live", "replayed", "absent"] = "absent"
        """Where the replies came from; `live` if any was a provider's answer to this run."""
        self._lock = threading.Lock()
        self._own: dict[str, deque[Reply]] = defaultdict(deque)
        self._recorded: dict[str, deque[Reply]] = defaultdict(deque)
        for exchange in jsonl.read(replay, Exchange) if replay else []:
            self._recorded[exchange.request.key()].append(exchange.reply)
        for exchange in jsonl.read(path, Exchange):
            key = exchange.request.key()
            self._own[key].append(exchange.reply)
            self._count(exchange)
            if self._recorded[key]:
                self._recorded[key].popleft()

    @property
    def spent(self) -> bool:
        return self.token_budget is not None and self.input_tokens + self.output_tokens >= self.token_budget

    def answer(self, request: Request, call: Callable[[], Reply]) -> Reply:
        """The logged reply to `request` if there is one, or else that of `call`."""
        key = request.key()
        with self._lock:
            if self._own[key]:
                return self._own[key].popleft()
            if self.spent:
                raise BudgetSpent(f"The budget of {self.token_budget:,} tokens is spent.")
            recorded = self._recorded[key].popleft() if self._recorded[key] else None
        if self.replay and not recorded:
            raise ProviderError(
                f"{self.replay} holds no reply to this request of {request.role}. "
                "A replay needs the same data, task, settings and version as the run that it repeats."
            )
        exchange = Exchange(request=request, reply=recorded or call(), source="replayed" if recorded else "live")
        with self._lock:
            self._count(exchange)
            jsonl.append(self.path, [exchange])
        return exchange.reply

    def _count(self, exchange: Exchange) -> None:
        self.calls += 1
        self.input_tokens += exchange.reply.input_tokens
        self.output_tokens += exchange.reply.output_tokens
        if self.source != "live":
            self.source = exchange.source
