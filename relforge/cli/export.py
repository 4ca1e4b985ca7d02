"""`relforge export`: write a run's features as SQL for another engine."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from relforge.errors import InputError

DIALECTS = ("duckdb", "postgres", "mysql", "spark")


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("export", help="write a run's features as SQL that runs where the data lives")
    parser.add_argument("run", metavar="DIR", type=Path, help="the run's folder")
    parser.add_argument("--dialect", choices=DIALECTS, required=True, help="mysql also serves MariaDB")
    parser.add_argument("--out", metavar="FOLDER", type=Path, help="write a file for each query (default: print all)")
    parser.add_argument(
        "--rows-table", metavar="NAME", default="task_rows", help="the table of keys and cutoffs (default: task_rows)"
    )
    parser.add_argument("--namespace", metavar="NAME", help="the schema or database that holds the run's tables")
    parser.add_argument("--dbt", action="store_true", help="write dbt models into the project in --out")
    parser.set_defaults(handler=_export)


def _export(args: Namespace) -> None:
    from relforge.cli.console import err, out, plain
    from relforge.runs.run import load

    if args.dbt and not args.out:
        raise InputError("--dbt writes several files. Give --out the folder of the dbt project.")
    exported = load(args.run).export(args.dialect, rows_table=args.rows_table, namespace=args.namespace, dbt=args.dbt)
    if args.out:
        for path in exported.write(args.out):
            out.print(plain(f"Wrote {path}."), soft_wrap=True)
    elif sys.stdout.isatty():
        sys.stdout.write(plain(exported))
    else:
        sys.stdout.buffer.write(str(exported).encode())
    for fault in exported.uncleaned:
        said = f"In training, {fault}. Clean that in the table or a view, or the SQL will differ from the run."
        err.print(plain(said), style="yellow", soft_wrap=True)
    if exported.left_out:
        lines = [
            f"These features are left out. To avoid that, search with `relforge run --target-dialect {args.dialect}`.",
            *(f"  {name}: {reason}" for name, reason in exported.left_out.items()),
        ]
        err.print(plain("\n".join(lines)), style="yellow", soft_wrap=True)
