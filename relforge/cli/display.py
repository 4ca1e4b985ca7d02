"""Show a search as it goes, and a run once it has ended."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.table import Table
from rich.text import Text

from relforge.cli.console import err, out, plain
from relforge.runs.report.scores import printed, verdict

if TYPE_CHECKING:
    from relforge.graph.state import Event
    from relforge.runs.run import Run

TOP_FEATURES = 10


@contextmanager
def live_progress() -> Iterator[Callable[["Event"], None]]:
    def show(event: "Event") -> None:
        if event.agent == "notice":
            err.print(Text(plain(event.text), "yellow"), soft_wrap=True)
            return
        place = f"round {event.round}" if event.round else ""
        score = "" if event.score is None else f"  score {event.score:.4f}"
        err.print(
            Text.assemble((f"{place:<9}{event.agent:<13}", "dim"), plain(event.text), (score, "bold")), soft_wrap=True
        )

    with err.status("working"):
        yield show


def show_run(run: "Run") -> None:
    result = run.result
    out.print(Text(plain(run.manifest.task.sentence), "bold"), soft_wrap=True)
    for alarm in result.alarms:
        out.print(Text.assemble(("Alarm: ", "bold red"), plain(alarm)), soft_wrap=True)
    out.print(Text(plain(verdict(run))), soft_wrap=True)
    scores = _table(result.metric, "validation", "test", "95% interval")
    for row in printed(run, number):
        scores.add_row(*(Text(plain(cell)) for cell in row))
    top = _table(f"top features of {result.features}", "share")
    for column in run.kept.columns[:TOP_FEATURES]:
        top.add_row(Text(plain(column.meaning)), f"{column.importance:.1%}")
    out.print("", scores, "", top, "", sep="\n")
    usage = result.llm
    tokens = f", {usage.calls} model calls, {usage.input_tokens + usage.output_tokens:,} tokens" if usage.model else ""
    out.print(f"Finished in {result.seconds.total:.1f} s{tokens}.")
    out.print(plain(f"In {run.folder}: report.html, features.sql, predictions.parquet, result.json"), soft_wrap=True)


def number(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.4f}" if abs(value) < 100 else f"{value:,.1f}"


def _table(first: str, *others: str) -> Table:
    table = Table(first, box=None, pad_edge=False)
    for head in others:
        table.add_column(head, justify="right")
    return table
