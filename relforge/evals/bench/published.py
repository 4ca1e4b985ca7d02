"""Other people's figures for the tasks that a batch ran. They are quoted, never measured here."""

import re
from pathlib import Path

import pandas as pd

COLUMNS = ["task", "metric", "setting", "method", "score", "source"]


def published(tasks: pd.DataFrame) -> pd.DataFrame:
    """The figures for `tasks` (task, metric, setting), leaving out any that is known to have another setting."""
    figures = _figures()
    parts = [pd.DataFrame(columns=COLUMNS)]
    for task, metric, setting in tasks[["task", "metric", "setting"]].drop_duplicates().itertuples(index=False):
        name = re.sub(r"^(ctu|relbench):|-(frozen|per-row)$", "", task)
        named = figures["tasks"].str.split().map(set).map({name}.issubset) & (figures["metric"] == metric)
        parts.append(figures[named & figures["setting"].str.startswith((setting, "not stated"))].assign(task=task))
    return pd.concat(parts)[COLUMNS]


def published_means() -> pd.DataFrame:
    figures = _figures()
    return figures.loc[figures["tasks"] == "", COLUMNS[1:]]


def _figures() -> pd.DataFrame:
    lines = pd.read_csv(Path(__file__).with_suffix(".csv"), keep_default_na=False)
    figures = lines.assign(scores=lines["scores"].str.split("; ")).explode("scores", ignore_index=True)
    parts = figures["scores"].str.partition("=")
    return figures.assign(method=parts[0], score=parts[2].astype(float))
