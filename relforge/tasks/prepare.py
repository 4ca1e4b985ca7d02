"""Turn a task into examples."""

import numpy as np
import pandas as pd

from relforge.database.engine import Engine
from relforge.database.sql import equal, quote
from relforge.database.visibility import Visibility, find_bare_dates
from relforge.tasks.examples import CUTOFF, Examples
from relforge.tasks.task import Task


def prepare(engine: Engine, task: Task, seed: int = 0) -> Examples:
    table = engine.database.schema.tables[task.entity]
    frame = pd.read_parquet(task.labels)
    timed = CUTOFF in frame
    rows = frame[table.primary_key + [CUTOFF] * timed]
    hidden: dict[str, list[str]] = {}
    for name in task.hide:
        hidden.setdefault(name.partition(".")[0], []).append(name.partition(".")[2])
    own_time = False
    if timed and table.time:
        engine.store("_rf_labels", rows)
        on = equal("l", table.primary_key, "e", table.primary_key)
        own_time = engine.value(
            f"SELECT bool_and(l.cutoff = e.{quote(table.time)}) FROM _rf_labels l JOIN raw.{quote(task.entity)} e ON {on}"
        )
    classes, labels = [], frame["label"].to_numpy()
    if task.type != "regression":
        values, labels = np.unique(labels, return_inverse=True)
        classes = values.tolist()
    horizon = pd.Timedelta(task.horizon).to_pytimedelta() if task.horizon else None
    visibility = Visibility(
        entity=task.entity,
        timed=timed,
        own_time=own_time,
        freeze=task.freeze,
        hidden=hidden,
        bare_dates=find_bare_dates(engine),
        horizon=horizon,
    )
    metric = task.metric or {"binary": "auroc", "multiclass": "macro_f1", "regression": "mae"}[task.type]
    return Examples(task, task.type, metric, rows, labels, frame[task.split].to_numpy(str), classes, horizon, visibility)
