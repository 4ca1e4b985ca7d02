"""What a results folder holds: a folder for each job, whose outcome.json is written last."""

import hashlib
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from relforge.runs.records import Usage
from relforge.tasks.task import Metric

JOBS = "jobs"
OUTCOME = "outcome.json"
PREDICTIONS = "predictions.parquet"
LOG = "log.txt"
EXIT_STATUS = "exit-status"
CHARACTERISTICS = "characteristics.json"


class Outcome(BaseModel):
    """A line of the long table. A job starts as a failure, and is filled in when it has been scored."""

    task: str
    method: str
    split: str | None
    seed: int
    family: str
    memory: Literal["fresh", "warm"]
    fingerprints: dict[str, str]
    """Of the task and of each setting that can change the result."""
    caveats: list[str] = []
    status: Literal["ok", "failed", "out of time", "out of memory"] = "failed"
    error: str | None = None
    setting: Literal["static", "frozen", "per-row"] | None = None
    metric: Metric | None = None
    val: float | None = None
    test: float | None = None
    test_rows: int | None = None
    relbench: dict[str, float] = {}
    seconds: float | None = None
    round_scores: list[float | None] = []
    instances: int | None = None
    llm: Usage = Usage()

    @property
    def title(self) -> str:
        return " ".join(filter(None, [self.method, self.split, f"seed {self.seed}"]))

    @property
    def settings(self) -> str:
        """Those that differ from the defaults."""
        return ", ".join(f"{name}={value}" for name, value in self.fingerprints.items() if name != "task")

    def folder(self, results: Path) -> Path:
        run = f"{self.split}-" * bool(self.split) + f"seed-{self.seed}"
        return results / JOBS / folder_name(self.task) / folder_name(self.method) / folder_name(run)


def folder_name(name: str) -> str:
    """A name that is safe on any file system, and differs wherever the original does."""
    plain = re.sub(r"[^a-z0-9_-]+", "-", name.lower()).strip("-")[-80:]
    return name if plain == name else f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def read_outcome(folder: Path) -> Outcome | None:
    """None if the job has not ended, or if its files are no longer whole, so that it runs again."""
    with suppress(OSError, ValueError):
        outcome = Outcome.model_validate_json((folder / OUTCOME).read_bytes())
        return outcome if outcome.status != "ok" or (folder / PREDICTIONS).exists() else None
    return None


def read_outcomes(results: Path) -> list[Outcome]:
    found = filter(None, map(read_outcome, results.glob(f"{JOBS}/*/*/*/")))
    return sorted(found, key=lambda outcome: (outcome.task, outcome.method, outcome.split or "", outcome.seed))
