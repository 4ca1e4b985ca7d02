"""Write the planted databases, or judge a run with a language model against a built-in run on one of them."""

import argparse
import sys
from pathlib import Path

from relforge.errors import InputError
from relforge.evals.planted.development import DEVELOPMENT
from relforge.evals.planted.held_out import HELD_OUT
from relforge.evals.planted.judge import judge

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m relforge.evals.planted", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("write", help="write each database as FOLDER/NAME").add_argument("folder", type=Path)
    judging = commands.add_parser("judge", help="'found' if the model closes half of the gap to the ceiling")
    for argument in ("task_folder", "builtin_run", "model_run"):
        judging.add_argument(argument, type=Path)
    args = parser.parse_args()
    if args.command == "write":
        for group, databases in {"development": DEVELOPMENT, "held out": HELD_OUT}.items():
            for planted in databases:
                planted.write(args.folder / planted.name)
                sys.stdout.write(f"{args.folder / planted.name} ({group})\n")
    else:
        try:
            sys.stdout.write(f"{judge(args.task_folder, args.builtin_run, args.model_run)}\n")
        except InputError as error:
            parser.exit(2, f"{error}\n")
