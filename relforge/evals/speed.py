"""Time whole runs with cold caches: beside a peer, against time budgets, or on generated databases of growing size.

python -m relforge.evals.speed peer TASK... --command "python peer.py {db} {task}"
python -m relforge.evals.speed budgets TASK... --seconds 10 20
python -m relforge.evals.speed scaling --events 2000000 20000000 --memory-limit 6

A task's database is `../db` from its folder. The peer's command ends by printing one line of JSON, with `score`,
`total_seconds`, `rows`, `features`, and the `transform_seconds` in which it computed those features for those rows.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from relforge.evals.synthetic import shop
from relforge.evals.timing import command_line, timed
from relforge.runs.run import load

Record = dict[str, Any]
EVENTS_A_LABEL = 20
TIMEOUT = 3600


def run(task: Path, *options: object) -> Record:
    """Rates are in millions of feature values a second."""
    with tempfile.TemporaryDirectory() as scratch:
        out, database = Path(scratch, "run"), task.parents[1] / "db"
        record = timed(command_line("run", database, "--task", task, "--out", out, *options), TIMEOUT)
        if failure := record.pop("failure"):
            return record | {"failure": failure}
        result = load(out).result
        record |= {"score": result.test, "rate": result.feature_values / result.seconds.features / 1e6}
        if not options and (labels := load(out).manifest.task.labels):
            rows = Path(str(labels))
            line = command_line("features", out, database, "--rows", rows, "--out", Path(scratch, "features.parquet"))
            values = sum(result.rows.values()) * result.features
            record["features_command_rate"] = values / timed(line, TIMEOUT)["seconds"] / 1e6
        return record


def beside_peer(args: argparse.Namespace) -> Iterator[Record]:
    for task in args.tasks:
        line = [word.format(db=task.parents[1] / "db", task=task) for word in shlex.split(args.command)]
        peer = json.loads(subprocess.run(line, capture_output=True, text=True, check=True).stdout.splitlines()[-1])
        rate, seconds = peer["rows"] * peer["features"] / peer["transform_seconds"] / 1e6, peer["total_seconds"]
        yield {"task": task.stem, "run": "peer", "seconds": seconds, "score": peer["score"], "rate": rate}
        yield {"task": task.stem, "run": "default"} | run(task)
        yield {"task": task.stem, "run": "half the peer's time"} | run(task, "--time-budget", seconds / 2)


def budgets(args: argparse.Namespace) -> Iterator[Record]:
    for task in args.tasks:
        for seconds in args.seconds:
            yield {"task": task.stem, "budget": seconds} | run(task, "--time-budget", seconds)


def scaling(args: argparse.Namespace) -> Iterator[Record]:
    for per_row in (False, True):
        for events in args.events:
            with tempfile.TemporaryDirectory() as folder:
                task = shop(Path(folder), events, events // EVENTS_A_LABEL, per_row)
                size = {"events": events, "rows": events // EVENTS_A_LABEL, "cutoffs": "per row" if per_row else "five"}
                yield size | run(task, "--memory-limit", args.memory_limit)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    peer, budgeted, scaled = (commands.add_parser(name) for name in ("peer", "budgets", "scaling"))
    for command, measure in ((peer, beside_peer), (budgeted, budgets), (scaled, scaling)):
        command.set_defaults(measure=measure)
    for command in (peer, budgeted):
        command.add_argument("tasks", type=lambda path: Path(path).absolute(), nargs="+")
    peer.add_argument("--command", required=True, help="with {db} and {task} in it")
    budgeted.add_argument("--seconds", type=float, nargs="+", default=[10, 20])
    scaled.add_argument("--events", type=int, nargs="+", default=[200_000, 2_000_000])
    scaled.add_argument("--memory-limit", type=float, default=6, help="gigabytes")
    arguments = parser.parse_args()
    for found in arguments.measure(arguments):
        sys.stdout.write(json.dumps({k: round(v, 4) if isinstance(v, float) else v for k, v in found.items()}) + "\n")
        sys.stdout.flush()
