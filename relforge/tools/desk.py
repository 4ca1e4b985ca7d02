"""What one generator works with in one round, and how a function becomes its tool."""

import inspect
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, get_type_hints

from relforge.features.compute import Outcome
from relforge.features.feature import Feature
from relforge.llm import Tool
from relforge.tools.sharing import Sharing
from relforge.tools.workbench import SEARCH_ENDS, Steps, Workbench

MODELS_END = 0.8 * SEARCH_ENDS
"""The share of a time budget after which no model is waited for, so that its proposals can still be validated."""


class OutOfTime(Exception):
    """The time budget leaves no room for more of a model's work."""


@dataclass
class Desk:
    bench: Workbench
    sharing: Sharing
    steps: Steps
    tried: dict[str, Feature] = field(default_factory=dict)
    """By name, the latest version of each feature that went through a tool."""
    verdicts: dict[str, str] = field(default_factory=dict)
    """By name, what validation said of it."""

    def compute(self, feature: Feature) -> Outcome:
        return self.bench.compute([feature], self.bench.budget.at(SEARCH_ENDS))[feature.id]

    def check_time(self) -> None:
        if time.monotonic() > self.bench.budget.at(MODELS_END):
            raise OutOfTime


ToolMaker = Callable[[Desk], Tool]


def tool(name: str) -> Callable[[Callable[[Desk, Any], str]], ToolMaker]:
    """Make a tool of `function(desk, args: SomeModel) -> str`. The model reads its docstring, and its result, which
    must come through `desk.sharing` and be the same every time."""

    def decorate(function: Callable[[Desk, Any], str]) -> ToolMaker:
        def make(desk: Desk) -> Tool:
            def call(args: Any) -> str:
                desk.check_time()
                result = function(desk, args)
                desk.check_time()
                return result

            return Tool(name, inspect.cleandoc(function.__doc__ or ""), get_type_hints(function)["args"], call)

        return make

    return decorate
