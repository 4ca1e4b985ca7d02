"""Keep LangChain's and LangGraph's tracing off. One variable left on in a shell would upload prompts and features."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# With one of these set and tracing off, LangChain refuses to run at all.
_RETIRED_VARIABLES = ("LANGCHAIN_TRACING", "LANGCHAIN_HANDLER")


def untraced(function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
    """Call `function` with tracing off. Every use of a graph or a chat model goes through here.

    It runs in an empty context, so that it inherits no tracer or gateway from a program that uses LangChain itself.
    """
    from langsmith import tracing_context

    def call() -> Result:
        with _retired.unset(), tracing_context(enabled=False):
            return function(*args, **kwargs)

    return Context().run(call)


class _Variables:
    """Environment variables that are unset for as long as any thread needs that."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self._names = names
        self._values: dict[str, str] = {}
        self._users = 0
        self._lock = threading.Lock()

    @contextmanager
    def unset(self) -> Iterator[None]:
        with self._lock:
            self._users += 1
            self._values |= {name: os.environ.pop(name) for name in self._names if name in os.environ}
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    os.environ.update(self._values)
                    self._values.clear()


_retired = _Variables(_RETIRED_VARIABLES)
