"""Relforge turns a relational database into a model and SQL features that cannot see the future."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from relforge.database.connect import connect
    from relforge.errors import InputError
    from relforge.runs.refit import refit
    from relforge.runs.run import Run, load
    from relforge.runs.start import run
    from relforge.runs.transformer import FeatureTransformer
    from relforge.spark.source import Spark
    from relforge.tasks.task import Task

__all__ = ["FeatureTransformer", "InputError", "Run", "Spark", "Task", "connect", "load", "refit", "run"]

# Resolved on first use, so that `relforge --help` and scoring import only what they need.
_HOMES = {
    "FeatureTransformer": "runs.transformer",
    "InputError": "errors",
    "Run": "runs.run",
    "Spark": "spark.source",
    "Task": "tasks.task",
    "connect": "database.connect",
    "load": "runs.run",
    "refit": "runs.refit",
    "run": "runs.start",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'relforge' has no attribute {name!r}")
    return getattr(import_module(f"relforge.{_HOMES[name]}"), name)
