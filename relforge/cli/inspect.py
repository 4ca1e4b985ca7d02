"""`relforge inspect`: show what Relforge understands of a database."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relforge.cli.sources import add_source_arguments, open_source
from relforge.errors import InputError

if TYPE_CHECKING:
    from relforge.database.links import LinkFacts
    from relforge.runs.inspection import ColumnFacts, Inspection, TableFacts


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("inspect", help="show a database's tables, keys, times and characteristics")
    add_source_arguments(parser)
    parser.add_argument("--task", metavar="FILE", help="also describe this task and the graph around its rows")
    parser.add_argument("--json", action="store_true", help="print the same as JSON")
    parser.add_argument("--write-schema", type=Path, metavar="FILE", help="save keys and times to edit, in a new file")
    parser.set_defaults(handler=_inspect)


def _inspect(args: Namespace) -> None:
    from relforge.cli.console import err, plain
    from relforge.database.schema_file import write_schema
    from relforge.runs.inspection import inspect
    from relforge.tasks.task import Task

    if args.write_schema and args.write_schema.exists():
        raise InputError(f"{args.write_schema} already exists. Give --write-schema a new name, or remove that file.")
    task = Task.load(args.task) if args.task else None
    database = open_source(args, task)
    # Written first: when the task does not fit the inferred schema, this file is how the user corrects it.
    if args.write_schema:
        try:
            args.write_schema.parent.mkdir(parents=True, exist_ok=True)
            write_schema(database.schema, args.write_schema)
        except OSError as error:
            raise InputError(f"Cannot write {args.write_schema}: {error.strerror}. Choose another place.") from error
        err.print(plain(f"Wrote {args.write_schema}. Edit it, then pass it with --schema."), soft_wrap=True)
    found = inspect(database, task)
    if args.json:
        sys.stdout.write(json.dumps(found.model_dump(mode="json"), indent=2) + "\n")
    else:
        _show(found)


def _show(found: "Inspection") -> None:
    for table in found.tables:
        heads = ("column", "type", "stored as", "missing", "distinct", "note")
        _table(f"Columns of {table.name}", heads, (_column_row(table, column) for column in table.columns))
    _table("Tables", ("table", "rows", "primary key", "kind", "visible", "from", "to"), map(_table_row, found.tables))
    heads = ("foreign key", "kind", "links", "orphans", "NULL", "before parent")
    _table("Relationships", heads, map(_link_row, found.relationships))
    _lines("Evidence", found.evidence)
    groups = {"Database": found.database, "Schema": found.structure, "Task": found.task, "Graph": found.graph}
    _lines("Characteristics", [f"{name}: {_text(group.model_dump())}" for name, group in groups.items() if group])
    verdict = found.verdict
    _lines("Verdict", [f"The database is {verdict.shape}. That favours {verdict.favours}: {verdict.reason}."])
    _lines("Notices", found.notices)


def _column_row(table: "TableFacts", column: "ColumnFacts") -> Sequence[object]:
    notes = {
        "primary key": column.name in table.primary_key,
        "row time": column.name == table.time,
        f"known at {column.known_at}": column.known_at,
        "left out": column.left_out,
    }
    note = ", ".join(text for text, applies in notes.items() if applies)
    return column.name, column.kind, column.sql_type, column.missing, column.distinct, note


def _table_row(table: "TableFacts") -> Sequence[object]:
    ends = (moment.date() if moment else "" for moment in (table.first, table.last))
    return table.name, table.rows, " + ".join(table.primary_key) or "none", table.kind, table.account, *ends


def _link_row(link: "LinkFacts") -> Sequence[object]:
    kind = {0: "unused", 1: "1:1"}.get(link.most_children, "n:1")
    early = "" if link.before_parent is None else f"{link.before_parent:.1%}"
    return link.name, kind, link.links, link.orphans, link.empty, early


def _table(title: str, heads: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.table import Table
    from rich.text import Text

    from relforge.cli.console import out, plain

    if not (cells := list(rows)):
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    for head, example in zip(heads, cells[0], strict=True):
        table.add_column(head, justify="right" if isinstance(example, int) else "left", overflow="fold")
    for row in cells:
        table.add_row(*(Text(plain(_text(cell))) for cell in row))
    out.print(plain(title), style="bold")
    out.print(table)
    out.print()


def _lines(title: str, lines: Sequence[str]) -> None:
    from relforge.cli.console import out, plain

    if lines:
        out.print(title, style="bold")
        out.print("".join(f"  {plain(line)}\n" for line in lines), soft_wrap=True)


def _text(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(
            f"{name.replace('_', ' ')} " + (f"({_text(part)})" if isinstance(part, dict) else _text(part))
            for name, part in value.items()
        )
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
