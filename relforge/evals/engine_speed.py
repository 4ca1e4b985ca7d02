"""Time whole commands on DuckDB and on Spark, on generated shops of growing size.

python -m relforge.evals.engine_speed FOLDER --events 100000 1000000 10000000 [--master URL] [--commands predict run]
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from relforge.evals.synthetic import CUTOFF_DAYS, moments, shop
from relforge.evals.timing import command_line, timed
from relforge.runs.run import load

ENGINES = ("duckdb", "spark")
TRAINING_EVENTS = 50_000
EVENTS_A_LABEL = 10
MOST_LABELS = 1_000_000


def measure(
    folder: Path, sizes: Sequence[int], commands: Sequence[str], master: str | None, timeout: float
) -> Iterator[dict[str, Any]]:
    """One record for each size, command and engine. `predict` scores every customer with one model, trained once.

    `folder` must be at the same path for the executors. What is generated in it is removed afterwards.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        model = Path(scratch, "model")
        if "predict" in commands:
            task = _generate(Path(scratch, "training"), TRAINING_EVENTS)
            subprocess.run(command_line("run", task.parents[1] / "db", "--task", task, "--out", model), check=True)
        for events in sizes:
            with tempfile.TemporaryDirectory(dir=scratch) as place:
                task, source = _generate(Path(place), events), Path(place, "db")
                size = {"events": events, "parquet_mb": sum(f.stat().st_size for f in source.iterdir()) / 1e6}
                arguments = {
                    "run": [source, "--task", task, "--rounds", 1],
                    "predict": [model, source, "--at", moments(CUTOFF_DAYS)[-1]],
                }
                for command in commands:
                    outs = {e: Path(place, f"{command}-{e}{'.parquet' * (command == 'predict')}") for e in ENGINES}
                    for engine, out in outs.items():
                        where = ["--spark-master", master] if master and engine == "spark" else []
                        line = command_line(command, *arguments[command], "--out", out, "--engine", engine, *where)
                        record = size | {"command": command, "engine": engine} | timed(line, timeout)
                        yield record | (_answer(command, out, outs["duckdb"]) if not record["failure"] else {})


def _generate(folder: Path, events: int) -> Path:
    return shop(folder, events, min(events // EVENTS_A_LABEL, MOST_LABELS))


def _answer(command: str, out: Path, reference: Path) -> dict[str, Any]:
    """What shows that both engines did the same work."""
    if command == "run":
        return {"test_score": load(out).result.test}
    predictions = pd.read_parquet(out)["prediction"]
    answer: dict[str, Any] = {"rows": len(predictions)}
    if reference.exists():
        answer["largest_difference"] = (predictions - pd.read_parquet(reference)["prediction"]).abs().max()
    return answer


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the databases are generated")
    parser.add_argument("--events", type=int, nargs="+", default=[100_000, 1_000_000, 10_000_000])
    parser.add_argument("--commands", nargs="+", choices=("predict", "run"), default=["predict"])
    parser.add_argument("--master", help="a Spark master or Spark Connect URL (default: local)")
    parser.add_argument("--timeout", type=float, default=1800, help="seconds for one command")
    args, found = parser.parse_args(), []
    for found_now in measure(args.folder.absolute(), args.events, args.commands, args.master, args.timeout):
        found.append(found_now)
        sys.stderr.write(f"{found_now}\n")
    sys.stdout.write(pd.DataFrame(found).to_string(index=False, float_format="{:.4g}".format, na_rep="") + "\n")
