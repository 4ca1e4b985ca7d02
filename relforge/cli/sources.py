"""The SOURCE argument that most commands share."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from relforge.errors import InputError

if TYPE_CHECKING:
    from relforge.database.database import Database
    from relforge.tasks.task import Task


def comma_list(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def add_source_arguments(parser: ArgumentParser, optional: bool = False) -> None:
    parser.add_argument(
        "source",
        metavar="SOURCE",
        nargs="?" if optional else None,
        help="a folder of Parquet, CSV, TSV or xlsx files, a SQLite or DuckDB file, a database URL, "
        "relbench:NAME or ctu:NAME",
    )
    parser.add_argument("--schema", metavar="FILE", help="keys and times, in place of the source's own and inference")
    parser.add_argument("--tables", type=comma_list, metavar="A,B", help="read only these tables")
    parser.add_argument(
        "--allow",
        type=comma_list,
        action="extend",
        default=[],
        metavar="TABLE.COLUMN",
        help="use a column that was left out as a possible leak",
    )


def add_engine_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--engine",
        choices=("duckdb", "spark"),
        default="duckdb",
        help="with spark, SOURCE is a folder of Parquet tables, its URL, or catalog:NAMESPACE (default: duckdb)",
    )
    parser.add_argument(
        "--spark-master", metavar="URL", help="a master or sc://HOST (default: RELFORGE_SPARK_MASTER, or local)"
    )


def chosen_source(args: Namespace) -> Any:
    """SOURCE, on the engine that was asked for."""
    if getattr(args, "engine", None) == "spark":
        from relforge.spark.source import Spark

        return Spark(args.source, args.spark_master)
    if getattr(args, "spark_master", None):
        raise InputError("--spark-master applies only to Spark. Add --engine spark.")
    return args.source


@contextmanager
def loading_bar() -> Iterator[Callable[[str, int, int | None], None]]:
    from rich.progress import Progress, TextColumn

    from relforge.cli.console import err, plain

    columns = (TextColumn("{task.description}", markup=False), *Progress.get_default_columns()[1:])
    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as bar:
        line = bar.add_task("Opening the database", total=None)
        yield lambda table, done, total: bar.update(
            line, description=f"Reading {plain(table)}: {done:,} rows", completed=done, total=total
        )


def open_source(args: Namespace, task: "Task | None" = None) -> "Database":
    from relforge.database.connect import connect

    with loading_bar() as progress:
        return connect(
            chosen_source(args),
            args.schema,
            tables=args.tables,
            allow=[*args.allow, *(task.allow if task else ())],
            progress=progress,
            mentioned=task.mentioned if task else (),
        )
