"""`relforge bench`: compare methods on tasks."""

import os
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relforge.cli.run import add_model_arguments, chosen_settings
from relforge.cli.sources import comma_list
from relforge.errors import InputError

if TYPE_CHECKING:
    from relforge.evals.bench.cases import Setting
    from relforge.evals.bench.outcomes import Outcome

SETTINGS: dict[str, list["Setting"]] = {"frozen": ["frozen"], "per-row": ["per-row"], "both": ["frozen", "per-row"]}


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("bench", help="run methods on many tasks, and compare them")
    parser.add_argument(
        "tasks", metavar="TASK", nargs="*", help="a task or suite file, a RelBench folder, relbench:NAME or ctu:NAME"
    )
    parser.add_argument("--methods", metavar="A,B", type=comma_list, help="see --list methods")
    parser.add_argument(
        "--out", metavar="DIR", type=Path, help="results folder; what it already holds is not run again"
    )
    parser.add_argument("--seeds", metavar="N", type=_positive(int), default=1, help="run seeds 0 to N-1 (default: 1)")
    parser.add_argument("--split", metavar="COLUMN", help="of a task's columns split_0, split_1..., run only this")
    parser.add_argument("--source", help="the database of task files that name none (default: ../db from each)")
    parser.add_argument(
        "--setting", choices=SETTINGS, default="frozen", help="what RelBench's test rows see (default: frozen)"
    )
    parser.add_argument(
        "--list", nargs="?", const="all", choices=("all", "methods", "ctu", "relbench"), help="show what can be named"
    )
    _add_job_arguments(parser)
    add_model_arguments(parser)
    parser.set_defaults(handler=_bench)


def _add_job_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("jobs")
    group.add_argument("--jobs", metavar="N", type=_positive(int), default=1, help="side by side (default: 1)")
    group.add_argument("--threads", metavar="N", type=_positive(int), help="for each (default: the cores, shared)")
    group.add_argument("--time-limit", metavar="S", type=_positive(float), help="kill a job after this many seconds")
    group = parser.add_argument_group("methods", argument_default=SUPPRESS)
    group.add_argument("--time-budget", metavar="S", type=float, help="ask each method to finish within this")
    group.add_argument("--memory-limit", metavar="GB", type=float, help="ask for this too, and kill a job above it")
    group.add_argument("--memory-dir", metavar="DIR", type=Path, help="warm memory: share feedback between jobs")
    group.add_argument("--replay", metavar="DIR", type=Path, help="answer from that batch's recorded replies")


def _positive(kind: type) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        if not (value := kind(text)) > 0:
            raise ArgumentTypeError(f"{text} must be more than 0")
        return value

    return number


def _bench(args: Namespace) -> None:
    if args.list:
        return _list(args.list)
    if not args.out or bool(args.tasks) != bool(args.methods):
        raise InputError("Give tasks, --methods and --out; or --out alone to write its report again; or --list.")
    from relforge.cli.console import err, plain
    from relforge.evals.bench.batch import claimed, plan, unfinished
    from relforge.evals.bench.cases import Finder
    from relforge.evals.bench.outcomes import read_outcomes
    from relforge.evals.bench.pool import Limits, run_jobs
    from relforge.evals.bench.report import as_markdown, write_report
    from relforge.evals.bench.results import Results
    from relforge.settings import Settings

    folder, jobs = args.out.expanduser(), []
    settings = Settings(**{"llm": os.environ.get("RELFORGE_LLM") or None} | chosen_settings(args))
    if args.tasks:
        cases = Finder(args.source, SETTINGS[args.setting], args.split).find(args.tasks)
        jobs = plan(cases, args.methods, args.seeds, settings, folder)
    elif not read_outcomes(folder):
        raise InputError(f"{folder} holds no results. Give tasks and --methods.")
    with claimed(folder):
        left = unfinished(jobs, folder)
        err.print(f"{len(left)} jobs to run, and {len(jobs) - len(left)} already done.")
        limits = Limits(args.jobs, args.threads, args.time_limit, settings.memory_limit)
        for done, outcome in enumerate(run_jobs(left, limits), 1):
            err.print(plain(f"[{done}/{len(left)}] {_line(outcome)}"), soft_wrap=True)
        results = Results(folder)
        tables = write_report(results)
    shown = [table for table in tables if table.title in ("Scores", "Rank and cost", "Jobs without a score")]
    print(plain("\n\n".join([*map(as_markdown, shown), f"The whole report: {folder / 'report.html'}"])))
    if not any(outcome.status == "ok" for outcome in results.outcomes):
        raise SystemExit(1)


def _line(outcome: "Outcome") -> str:
    job = f"{outcome.task} {outcome.title}"
    if outcome.status != "ok":
        return f"{job}: {outcome.status}. {outcome.error}"
    score = "undefined" if outcome.test is None else f"{outcome.test:.4g}"
    return f"{job}: {outcome.metric} {score} in {outcome.seconds:.1f} s"


def _list(topic: str) -> None:
    from importlib.util import find_spec

    from relforge.evals.bench.listing import listing
    from relforge.evals.bench.report import as_markdown

    topics = ["methods", "ctu", *["relbench"] * bool(find_spec("relbench"))] if topic == "all" else [topic]
    print("\n\n".join(as_markdown(listing(topic)) for topic in topics))
