"""`relforge refit`: train a run's features on fresh data."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from relforge.cli.score import add_run_and_source
from relforge.cli.sources import chosen_source


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("refit", help="train a run's features on fresh data, with no model calls")
    add_run_and_source(parser)
    parser.add_argument("--task", metavar="FILE", type=Path, help="a task.yaml with new labels or dates")
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="a new folder for the refitted run")
    parser.set_defaults(handler=_refit)


def _refit(args: Namespace) -> None:
    from relforge.cli.display import live_progress, show_run
    from relforge.runs.refit import refit

    source = chosen_source(args)
    with live_progress() as progress:
        finished = refit(args.run, source, args.out, task=args.task, schema=args.schema, progress=progress)
    show_run(finished)
