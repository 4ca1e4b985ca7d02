"""`relforge features` and `relforge predict`: use a finished run on new rows."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from relforge.cli.sources import add_source_arguments


def add_parser(commands: Any) -> None:
    for name, said in {
        "features": "compute a run's features for some rows",
        "predict": "score rows with a run's model",
    }.items():
        parser = commands.add_parser(name, help=said)
        parser.add_argument("run", metavar="DIR", type=Path, help="the run's folder")
        add_source_arguments(parser)
        rows = parser.add_mutually_exclusive_group(required=True)
        rows.add_argument("--rows", metavar="FILE", type=Path, help="the entity's key columns and, with time, cutoff")
        rows.add_argument("--at", metavar="TIME", help="everyone eligible at this time, or now")
        parser.add_argument("--out", metavar="FILE", type=Path, required=True, help="a .csv or .parquet file")
        parser.set_defaults(handler=_score, command=name)


def _score(args: Namespace) -> None:
    from relforge.cli.console import out, plain
    from relforge.database.sources.files import write_table
    from relforge.runs.run import load

    table = getattr(load(args.run), args.command)(args.source, args.rows, at=args.at)
    write_table(table, args.out)
    out.print(plain(f"Wrote {len(table):,} rows to {args.out}."), soft_wrap=True)
