"""A small task with a planted signal, and ways to run batches on it."""

import numpy as np
import pandas as pd
import yaml

from relforge.evals.bench.batch import plan
from relforge.evals.bench.cases import Finder
from relforge.evals.bench.job import perform
from relforge.evals.bench.outcomes import read_outcome
from relforge.settings import Settings

SCHEMA = {
    "teams": {"primary_key": ["id"]},
    "people": {"primary_key": ["id"], "foreign_keys": [{"columns": ["team"], "references": "teams"}]},
    "visits": {"primary_key": ["id"], "foreign_keys": [{"columns": ["person"], "references": "people"}]},
}


def write_club(folder):
    """160 people, whose label follows from their team's budget and their visits' minutes. Returns the task file."""
    random = np.random.default_rng(0)
    teams = pd.DataFrame({"id": range(40), "budget": random.normal(size=40)})
    people = pd.DataFrame({"id": range(160), "team": random.integers(40, size=160), "age": random.normal(size=160)})
    keenness = random.normal(size=160)
    visits = pd.DataFrame({"id": range(480), "person": np.tile(range(160), 3), "minutes": np.tile(keenness, 3)})
    visits["minutes"] += random.normal(0, 0.1, 480)
    (folder / "db").mkdir(parents=True)
    (folder / "tasks").mkdir()
    for name, table in {"teams": teams, "people": people, "visits": visits}.items():
        table.to_parquet(folder / "db" / f"{name}.parquet")
    (folder / "db" / "schema.yaml").write_text(yaml.safe_dump({"tables": SCHEMA}))
    parts = np.repeat(["train", "val", "test"], [100, 25, 35])
    labels = people[["id"]].assign(
        label=(teams["budget"].to_numpy()[people["team"]] + keenness > 0).astype(int),
        split_0=parts,
        split_1=parts[::-1],
    )
    labels.to_parquet(folder / "tasks" / "stays.parquet")
    (folder / "tasks" / "stays.yaml").write_text("entity: people\nlabels: stays.parquet\n")
    return folder / "tasks" / "stays.yaml"


def run_here(tasks, methods, out, finder=None, seeds=1, **settings):
    """The jobs of a batch in this process, which saves starting one for each."""
    cases = (finder or Finder(split="split_0")).find([str(task) for task in tasks])
    jobs = plan(cases, methods, seeds, Settings(**settings), out)
    for job in jobs:
        job.folder.mkdir(parents=True)
        perform(job)
    return [read_outcome(job.folder) for job in jobs]
