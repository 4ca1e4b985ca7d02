"""Shows a chat in the terminal. Names, cells and a model's words all stay text."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from relforge.chat.answer import Answer, Aside, Code, Grid, Line
from relforge.chat.saved import Origin, Saved, without_passwords
from relforge.cli.console import out, plain

if TYPE_CHECKING:
    from relforge.graph.state import Event

BAR_CELLS = 14
TONES = {"plain": "", "title": "bold", "notice": "yellow", "hint": "dim"}
AFTER = {
    "baseline": "choosing tables",
    "schema": "writing features",
    "generator": "writing and picking features",
    "filter": "computing features and measuring them",
    "validation": "noting what worked",
    "feedback": "working",
    "final": "fitting the final model",
}
"""An event tells of a step that has ended. This is what follows it."""


class Terminal:
    def __init__(self) -> None:
        self._spinner: Spinner | None = None

    def greet(self, saved: Saved, origin: Origin | None) -> None:
        settings, source = saved.settings, without_passwords(origin.source) if origin else ""
        place = (source if "://" in source else "/".join(Path(source).parts[-2:])) or "no database yet: /open SOURCE"
        model = f"{settings.llm}, --share {settings.share}" if settings.llm else "no model: slash commands only"
        out.print(Text.assemble(("Relforge", "bold"), plain(f" · {place} · {model}")), soft_wrap=True)
        if saved.task and origin and saved.origin and origin.portable.source == saved.origin.source:
            self.note(f"Going on with: {saved.task.get('description') or saved.task.get('predict') or 'your task'}")
        elif origin:
            self.note('Ask "what could I predict?"' if settings.llm else "Start with /tables or /suggest.")
        self.note("/help lists commands, Tab completes names, Ctrl-C stops work and Ctrl-D leaves.\n")

    def show(self, answer: Answer) -> None:
        parts = [part for part in answer if not isinstance(part, Aside)]
        for before, part in zip([None, *parts], parts, strict=False):
            if isinstance(before, Grid) or (before and isinstance(part, Grid)):
                out.print()
            if isinstance(part, Line):
                out.print(Text(plain(part.text), TONES[part.tone]))
            elif isinstance(part, Code):
                out.print(Text(plain(part.text), "cyan"), soft_wrap=True)
            elif isinstance(part, Grid):
                out.print(_table(part))
        if parts:
            out.print()

    def note(self, text: str) -> None:
        out.print(Text(plain(text), "dim"))

    def warn(self, text: str) -> None:
        self.show([Line(text, "notice")])

    def speak(self, pieces: Iterator[str]) -> None:
        said = ""
        try:
            with Live(Spinner("dots", Text("thinking", "dim")), console=out, transient=True) as live:
                for piece in pieces:
                    if (said := said + piece).strip():
                        live.update(_prose(said))
        finally:
            if said.strip():
                out.print(_prose(said))
                out.print()

    def confirm(self, question: str) -> bool:
        try:
            agreed = out.input(Text(f"{plain(question)} [y/N] ", "bold")).strip().lower() in ("y", "yes")
        except EOFError:
            agreed = False
        if not out.is_terminal:
            out.print()
        return agreed

    def progress(self, event: "Event") -> None:
        """Scores stay on the screen, and the spinner says what is going on between them."""
        place, text = f"round {event.round}" if event.round else event.agent, plain(event.text)
        if event.score is not None:
            out.print(Text.assemble((f"{place:<10}", "dim"), f"{event.score:.4f}", (f"  {text}", "dim")))
        elif event.agent == "notice":
            out.print(Text(text, "yellow"))
        if spinner := self._spinner:
            spinner.update(text=Text(AFTER.get(event.agent.split()[0], f"{place}: {text}"), "dim"))

    @contextmanager
    def working(self, doing: str) -> Iterator[None]:
        self._spinner = Spinner("dots", Text(doing, "dim"))
        with Live(self._spinner, console=out, transient=True, refresh_per_second=8):
            yield


def _prose(text: str) -> RenderableType:
    from rich.markdown import Markdown

    # Markdown would turn an entity such as &#27; into a control character, and hide anything that looks like a tag.
    return Markdown(re.sub(r"&(?=#?\w+;)|<(?=[\w/!?])", "\\g<0>\u2060", plain(text)), hyperlinks=False)


def _table(grid: Grid) -> Table:
    cells = grid.cells
    table = Table(
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
        header_style="dim",
        border_style="dim",
    )
    for position, head in enumerate(grid.heads):
        is_number = all(re.fullmatch(r"[-+\d,.%e]*", row[position]) for row in cells)
        table.add_column(Text(plain(head)), justify="right" if is_number else "left", overflow="fold")
    if grid.bars:
        table.add_column(min_width=BAR_CELLS, no_wrap=True)
    longest = max(map(abs, grid.bars), default=0) or 1
    for position, row in enumerate(cells):
        bars = [_bar(length / longest) for length in grid.bars[position : position + 1]]
        table.add_row(*(Text(plain(text)) for text in row), *bars)
    return table


def _bar(share: float) -> Text:
    whole, half = divmod(round(2 * BAR_CELLS * abs(share)) if share == share else 0, 2)
    return Text("━" * whole + "╸" * half, "cyan" if share >= 0 else "magenta")
