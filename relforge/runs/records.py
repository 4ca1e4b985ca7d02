"""What a run's folder holds, and how those files are read and written."""

import os
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel

from relforge.database.schema import Schema
from relforge.database.visibility import Visibility
from relforge.errors import InputError
from relforge.features.feature import Feature
from relforge.ml.learners import Recipe
from relforge.settings import Settings
from relforge.tasks.task import Metric, Task, TaskType

FORMAT_VERSION = 2
MANIFEST, RESULT, FEATURES = "run.json", "result.json", "features.json"
MODEL, LABELS, TRIALS, EXCHANGES = "model", "training_labels.parquet", "trials.jsonl", "exchanges.jsonl"
Record = TypeVar("Record", bound=BaseModel)
RuleKind = Literal["activity", "past", "average", "own", "column", "group", "constant"]


class Manifest(BaseModel):
    """What a run was asked to do. It is written first."""

    format_version: int = FORMAT_VERSION
    id: str
    source: str
    engine: str = "duckdb"
    task: Task
    database: Schema
    types: dict[str, dict[str, str]]
    visibility: Visibility
    classes: list[Any]
    settings: Settings
    fingerprints: dict[str, str]
    """Of each table and of the labelled rows, so that `--resume` notices a change."""


class KeptColumn(BaseModel):
    name: str
    meaning: str
    importance: float


class KeptFeatures(BaseModel):
    queries: list[Feature]
    columns: list[KeptColumn]
    """The model's inputs, most important first."""


class Seconds(BaseModel):
    total: float
    features: float


class Usage(BaseModel):
    model: str | None = None
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    replies: Literal["live", "replayed", "absent"] = "absent"


class GraphVerdict(BaseModel):
    """What became of the graph model that `--rdl` asked for."""

    model: str
    weight: float = 0
    """Its part of the blend. With 0, the run neither holds it nor needs PyTorch."""
    reason: str = ""
    val: float | None = None
    """Its score alone, on validation rows that it had not seen."""
    features_val: float | None
    features_test: float | None = None
    """The scores without it."""
    centre: list[float] = []
    """Its mean raw prediction, from which explanations measure its push."""


class Rule(BaseModel):
    """A model so simple that it needs no search."""

    kind: RuleKind
    description: str
    recipe: Recipe


class RuleVerdict(Rule):
    """How a run compares with its simple rule."""

    used: bool
    """Whether the rule won, and is the run's model."""
    searched_val: float | None
    """The validation score of the model of the search's features."""
    gain: float | None
    """The run's gain over the rule on the test rows."""
    gain_error: float | None
    """Its standard error."""


class Result(BaseModel):
    """How a run ended. It is written last, so a folder that has it is complete."""

    format_version: int = FORMAT_VERSION
    alarms: list[str] = []
    """Reasons not to trust the run."""
    type: TaskType
    metric: Metric
    val: float | None
    test: float | None
    """None where the metric is undefined, as AUROC is on one class."""
    test_interval: tuple[float | None, float | None]
    simple_val: float | None = None
    simple_test: float | None = None
    simple_rule: RuleVerdict | None = None
    """None in a run from before there were simple rules."""
    fold_scores: list[float | None]
    """The features' final design on each fold within the training rows, and then on the validation rows."""
    baseline_val: float | None
    baseline_test: float | None
    """LightGBM on the entity's own table."""
    round_scores: list[float]
    stopped: str
    blend: dict[str, float]
    graph: GraphVerdict | None = None
    rows: dict[str, int]
    features: int
    feature_values: int
    seconds: Seconds
    llm: Usage
    notices: list[str]
    left_out: dict[str, str]


def write_text(path: Path, text: str) -> None:
    """The file appears whole or not at all."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write(path: Path, record: BaseModel) -> None:
    write_text(path, record.model_dump_json(indent=1) + "\n")


class _Versioned(BaseModel):
    format_version: int = FORMAT_VERSION


def read(path: Path, kind: type[Record]) -> Record:
    try:
        content = path.read_bytes()
        version = _Versioned.model_validate_json(content).format_version
        if version <= FORMAT_VERSION:
            return kind.model_validate_json(content)
    except (OSError, ValueError) as error:
        raise damaged(path) from error
    raise InputError(f"{path} has format {version}, from a newer Relforge. Upgrade to open it.")


def damaged(path: Path) -> InputError:
    remedy = "start again with another --out" if path.name == MANIFEST else "repeat the run with --resume"
    return InputError(f"{path} is missing or damaged. Restore it from a copy, or {remedy}.")
