"""The command line: argument parsing and printing. Each command imports what it needs only when it runs."""

import os
import shutil
import sys
import time
from argparse import ArgumentParser
from contextlib import nullcontext
from importlib import import_module

from relforge.errors import InputError, ProviderError
from relforge.interrupts import on_ctrl_c, scratch_folders

COMMANDS = ("demo", "inspect", "run", "chat", "mcp", "score", "export", "refit", "bench")


def main(argv: list[str] | None = None) -> int:
    # By default OpenMP's threads spin for long while they wait, which makes LightGBM crawl on a busy machine.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    parser = ArgumentParser(
        prog="relforge",
        description="Turn a relational database into a model, and SQL features that cannot see the future.",
    )
    parser.set_defaults(began=time.monotonic(), outlives_ctrl_c=False)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        import_module(f"relforge.cli.{name}").add_parser(commands)
    args = parser.parse_args(argv)
    again = "repeat the command" + " with --resume" * hasattr(args, "resume")
    interrupted = f"Interrupted. To go on, {again}." if hasattr(args, "resume") else "Interrupted."
    try:
        with nullcontext() if args.outlives_ctrl_c else on_ctrl_c(last_resort=lambda: _leave_now(interrupted)):
            args.handler(args)
    except InputError as error:
        return _fail(error, 2)
    except ProviderError as error:
        return _fail(error, 1)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # the reader has gone, as after `| head`
    except OSError as error:
        return _fail(f"{error.filename or 'A file'}: {error.strerror or error}. Fix that, then {again}.", 1)
    except KeyboardInterrupt:
        return _fail(interrupted, 130)
    return 0


def _leave_now(message: str) -> None:
    """For work that cannot be stopped, such as planning a query. A run's files are safe from a kill at any moment."""
    try:
        show_cursor = "\x1b[?25h\n" if os.isatty(2) else ""  # a spinner may have hidden it
        os.write(2, f"{show_cursor}relforge: {message}\n".encode())
        for folder in list(scratch_folders):
            shutil.rmtree(folder, ignore_errors=True)
    finally:
        os._exit(130)


def _fail(message: object, status: int) -> int:
    from relforge.cli.console import plain

    print(f"relforge: {plain(message)}", file=sys.stderr)
    return status
