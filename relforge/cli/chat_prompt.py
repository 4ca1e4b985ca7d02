"""Reads the chat's lines, with history and completion in a terminal."""

import re
import sys
from collections.abc import Callable, Iterator

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory

from relforge.chat.saved import home, without_passwords
from relforge.cli.console import out, plain


class History(FileHistory):
    def store_string(self, string: str) -> None:
        super().store_string(without_passwords(string))


class Names(Completer):
    """Commands at the start of a line, and tables and columns anywhere."""

    def __init__(self, names: Callable[[], list[str]]) -> None:
        self._names = names

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        before = document.text_before_cursor
        word = before if re.fullmatch(r"/\w*", before) else re.split(r"[^\w.]", before)[-1]
        # A menu at every word would get in the way of plain language.
        if not (word.startswith("/") or complete_event.completion_requested):
            return
        names = [name for name in self._names() if name.startswith("/") == word.startswith("/")]
        for start in (word, word.rpartition(".")[2]):  # the second serves `entity.` and aliases
            if found := [name for name in names if name.lower().startswith(start.lower())]:
                yield from (Completion(plain(name), -len(start)) for name in found)
                return


class Prompt:
    def __init__(self, names: Callable[[], list[str]]) -> None:
        self._session: PromptSession[str] | None = None
        if sys.stdin.isatty():
            home().mkdir(mode=0o700, parents=True, exist_ok=True)
            self._session = PromptSession(
                [("bold ansicyan", "> ")],
                history=History(home() / "history"),
                completer=Names(names),
                reserve_space_for_menu=4,
            )

    def read(self) -> str | None:
        """The next line that is not blank, or None at the end of input."""
        while True:
            try:
                line = (self._session.prompt() if self._session else input()).strip()
            except KeyboardInterrupt:
                out.print("Ctrl-D or /quit leaves the chat.", style="dim")
                continue
            except EOFError:
                return None
            if line:
                if not self._session:
                    out.print(plain(f"> {without_passwords(line)}"), soft_wrap=True)
                return line
