"""RelBench's entity tasks as Relforge tasks, and Relforge's predictions in RelBench's terms."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from relforge.database.repositories.relbench import load_dataset, package
from relforge.database.sources.source import require
from relforge.errors import InputError
from relforge.tasks.examples import CUTOFF
from relforge.tasks.splits import PARTS
from relforge.tasks.task import Task

__all__ = ["as_task", "can_freeze", "entity_tasks", "evaluate", "leaderboard", "load", "load_dataset", "split_name"]

TYPES = {"binary_classification": "binary", "multiclass_classification": "multiclass", "regression": "regression"}


def split_name(name: str) -> tuple[str, str | None]:
    """The dataset and any task in DATASET, DATASET/TASK or DATASET/tasks/TASK.

    DATASET is a folder, a short name or a hub address. The last has slashes of its own, so it needs `/tasks/`.
    """
    path = Path(name).expanduser()
    if path.parent.name == "tasks":
        return str(path.parent.parent), path.name
    if (path / "manifest.yaml").is_file():
        return str(path), None
    if (path.parent / "manifest.yaml").is_file() or (len(path.parts) == 2 and not path.is_absolute()):
        return str(path.parent), path.name
    return name, None


def leaderboard() -> list[str]:
    return [name for family in ("classification", "regression") for name in package().submit.LEADERBOARD_TASKS[family]]


@cache
def load(folder: str, name: str) -> Any:
    return load_dataset(folder).load_task(name)


def entity_tasks(dataset: Any, wanted: str | None) -> list[Any]:
    """The named task, or all those that predict a class or a number."""
    names = dataset.get_task_names()
    if wanted is None:
        return [task for task in map(dataset.load_task, names) if _is_supported(task)]
    task = dataset.load_task(require(wanted, names, f"{dataset.manifest.name} has no task"))
    if not _is_supported(task):
        raise InputError(f"{wanted} is not scored as one class or number for each entity. Choose another task.")
    return [task]


def can_freeze(task: Any) -> bool:
    """An autocomplete task asks about rows that come after the test timestamp, so it has to see them."""
    return task.kind != "autocomplete" and bool(task.time_col)


def as_task(task: Any, frozen: bool) -> Task:
    parts = []
    for part in PARTS:
        table = task.get_table(part, mask_input_cols=False).df
        parts.append(_rows(task, table).assign(label=table[task.target_col], split=part))
    return Task(
        description=f"Predict {task.target_col} for each row of {task.entity_table} (RelBench's {task.name}).",
        entity=task.entity_table,
        type=TYPES[task.task_type.value],
        labels=pd.concat(parts, ignore_index=True),
        hide=[f"{table}.{column}" for table, column in task.hidden_columns()],
        horizon=task.timedelta if can_freeze(task) else None,
        freeze=task.dataset.test_timestamp if frozen else None,
    )


def evaluate(task: Any, rows: pd.DataFrame, predictions: np.ndarray, submission: Path) -> dict[str, float]:
    """RelBench's own scores, if it has any for this type of task, with a file for its leaderboard."""
    if not task.metrics:
        return {}
    theirs = _rows(task, task.get_table("test").df)
    aligned = theirs.merge(rows.assign(_prediction=predictions), how="left")["_prediction"].to_numpy()
    # Relforge drops a row whose entity the database lacks, but the leaderboard wants a prediction for each.
    aligned = np.nan_to_num(aligned, nan=float(np.median(predictions)))
    package().submit.write_prediction_table(
        task, aligned, submission / f"{task.dataset.manifest.name}__{task.name}.csv"
    )
    return {name: float(value) for name, value in task.evaluate(aligned).items()}


def _is_supported(task: Any) -> bool:
    return task.task_type.value in TYPES and not getattr(task, "evaluator", None)


def _rows(task: Any, table: pd.DataFrame) -> pd.DataFrame:
    key = task.dataset.manifest.tables[task.entity_table].pkey or task.entity_col
    return pd.DataFrame({key: table[task.entity_col]} | ({CUTOFF: table[task.time_col]} if task.time_col else {}))
