"""Methods by name."""

import runpy
from collections.abc import Callable
from functools import partial
from importlib import import_module

from pydantic import ValidationError

from relforge.database.yaml_model import explain
from relforge.errors import InputError, suggest
from relforge.evals.bench.learned import Agents, BuiltinAgents, Graph, Propositionalization, Tabular, TabularNetwork
from relforge.evals.bench.method import Method
from relforge.evals.bench.prompted import InContext, Rules, SingleShot
from relforge.settings import Settings

_paper = partial(Agents, preset="paper")
_GRAPHS = {"linear-sage": "Linear SAGE", "resnet-sage": "ResNet SAGE", "dbformer": "DBFormer"}
METHODS: dict[str, tuple[Callable[..., Method], str]] = {
    "relforge": (Agents, "The default run, with a language model if one is named"),
    "relforge-builtin": (BuiltinAgents, "The default run, never with a language model"),
    "paper": (_paper, "ReFuGe as published"),
    "paper-no-selection": (partial(_paper, schema_selection=False), "ReFuGe without schema selection"),
    "paper-no-filter": (partial(_paper, reasoning_filter=False), "ReFuGe with a random choice for its filter"),
    "paper-no-feedback": (partial(_paper, feedback=False), "ReFuGe without feedback"),
    "single-shot": (partial(SingleShot, False), "One model call writes features for LightGBM"),
    "single-shot-steps": (partial(SingleShot, True), "The same, reasoning step by step first"),
    "in-context": (InContext, "The model predicts each row from its records and labelled examples"),
    "featllm": (Rules, "The model writes rules over the target table, and a linear model combines them"),
    "lightgbm": (partial(Tabular, "lightgbm", False), "LightGBM on the target table"),
    "xgboost": (partial(Tabular, "xgboost", False), "XGBoost on the target table"),
    "resnet": (partial(TabularNetwork, "resnet", ()), "A tabular ResNet on the target table"),
    "lightgbm-joined": (partial(Tabular, "lightgbm", True), "LightGBM on it, joined with its to-one neighbours"),
    "xgboost-joined": (partial(Tabular, "xgboost", True), "XGBoost on the same join"),
    "resnet-joined": (partial(TabularNetwork, "resnet-joined", ()), "A tabular ResNet on the same join"),
    "propositionalization": (Propositionalization, "XGBoost on enumerated aggregates"),
}
METHODS |= {
    model + suffix: (partial(Graph, model, depths), f"{title}{said}")
    for model, title in _GRAPHS.items()
    for suffix, depths, said in (
        ("", (), " with two layers, sized for a CPU"),
        ("-grid", (1, 2, 3, 4), " with ReDeLEx's settings and grid"),
        ("-grid-2", (2,), " with that grid held to two layers"),
    )
}


def make_method(spec: str) -> Method:
    """The method for NAME, FILE.py:CLASS or MODULE:CLASS, followed by any number of `@key=value`."""
    name, *pairs = spec.split("@")
    if broken := [pair for pair in pairs if "=" not in pair]:
        raise InputError(f"In the method {spec}, {broken[0]!r} has no value. Write it as in paper@instances=5.")
    if ":" not in name and name.lower() not in METHODS:
        raise InputError(f"There is no method {name!r}. {suggest(name, METHODS)}")
    factory = _own_class(name) if ":" in name else METHODS[name.lower()][0]
    options = {key.replace("-", "_"): value for key, _, value in (pair.partition("=") for pair in pairs)}
    try:
        return factory(**options)
    except (TypeError, ValueError) as error:
        reason = explain(error) if isinstance(error, ValidationError) else error
        raise InputError(f"Cannot set up the method {spec}: {reason}") from None


def method_settings(spec: str, method: Method, settings: Settings) -> Settings:
    """What the method runs with. One that uses no model or no memory gets none of their settings."""
    try:
        if method.model_use == "never":
            general = settings.model_dump(exclude={"llm", "role_llms", "replay", "share", "token_budget"})
            settings = Settings(**general)
        if not method.remembers:
            settings = settings.model_copy(update={"memory_dir": None})
        if method.model_use == "always" and not settings.llm:
            raise InputError("It needs a language model. Name one with --llm.")
        return method.configure(settings)
    except InputError as error:
        raise InputError(f"Cannot run the method {spec}. {error}") from None


def _own_class(name: str) -> type[Method]:
    place, _, attribute = name.rpartition(":")
    try:
        members = runpy.run_path(place) if place.endswith(".py") else vars(import_module(place))
    except (ImportError, OSError, SyntaxError) as error:
        raise InputError(f"Cannot load the method {name}: {error}. Write it as FILE.py:CLASS.") from None
    found = members.get(attribute)
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise InputError(f"{place} has no class {attribute} that extends {Method.__module__}.Method. Add one.")
    return found
