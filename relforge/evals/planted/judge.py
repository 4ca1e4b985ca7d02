"""Did a run with a language model find the planted signal?"""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import yaml

from relforge.errors import InputError
from relforge.evals.planted.world import TRUTH
from relforge.ml.metrics import score
from relforge.runs import records


@dataclass(frozen=True)
class Verdict:
    """Test AUROCs."""

    builtin: float
    model: float
    ceiling: float

    def __str__(self) -> str:
        scores = f"built-in {self.builtin:.3f}, model {self.model:.3f}, ceiling {self.ceiling:.3f}"
        if self.builtin >= self.ceiling:
            return f"{scores}: no gap to close"
        closed = (self.model - self.builtin) / (self.ceiling - self.builtin)
        return f"{scores}: {'found' if closed >= 0.5 else 'missed'} ({closed:.0%} of the gap closed)"


def ceiling(folder: Path) -> float:
    """The test AUROC of the true probabilities."""
    if not (folder / TRUTH).exists():
        raise InputError(f"{folder} has no {TRUTH}. Give one of the folders that `write` made, as FOLDER/NAME.")
    test = pd.read_parquet(folder / TRUTH).query("split == 'test'")
    return score("auroc", test["label"].to_numpy(), test["probability"].to_numpy())


def judge(folder: Path, builtin_run: Path, model_run: Path) -> Verdict:
    best = ceiling(folder)
    return Verdict(_test_auroc(builtin_run, folder), _test_auroc(model_run, folder), best)


def _test_auroc(run: Path, folder: Path) -> float:
    if not (run / records.RESULT).exists():
        raise InputError(f"{run} has no {records.RESULT}. Give the --out of a finished `relforge run`.")
    result, task = records.read(run / records.RESULT, records.Result), folder / "tasks" / "task.yaml"
    entity = records.read(run / records.MANIFEST, records.Manifest).task.entity
    if entity != yaml.safe_load(task.read_text())["entity"] or result.metric != "auroc" or result.test is None:
        raise InputError(f"{run} has no test AUROC for {task}. Give a run of that task, with its default metric.")
    return result.test
