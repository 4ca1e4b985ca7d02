"""`relforge demo`: a whole run on a small real database, with no key and no network."""

import shlex
from argparse import Namespace
from itertools import chain, count
from pathlib import Path
from typing import Any

FOLDER = "relforge-demo"
ROUNDS = 2


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("demo", help="predict flight delays from the sample data, with no key or network")
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        help=f"a folder for the run (default: {FOLDER}); if it holds anything, a new folder is made in it",
    )
    parser.set_defaults(handler=_demo)


def _demo(args: Namespace) -> None:
    from relforge.cli.console import err, out, plain
    from relforge.cli.display import live_progress, show_run
    from relforge.demo import DATABASE, TASK
    from relforge.runs.start import run

    err.print("Six weeks of flights from New York in 2013, in five tables (nycflights13, CC0).", soft_wrap=True)
    with live_progress() as progress:
        finished = run(
            DATABASE, TASK, unused_folder(args.out), progress=progress, began=args.began, llm=None, rounds=ROUNDS
        )
    show_run(finished)
    out.print("\nSee what Relforge reads from this database, then try the same on your own:", soft_wrap=True)
    out.print(plain(f"  {shlex.join(['relforge', 'inspect', str(DATABASE)])}"), soft_wrap=True)


def unused_folder(chosen: Path | None) -> Path:
    base = chosen.expanduser() if chosen else Path()
    if chosen and not (base.is_dir() and any(base.iterdir())):
        return base
    names = chain([FOLDER], (f"{FOLDER}-{number}" for number in count(2)))
    return next(base / name for name in names if not (base / name).exists())
