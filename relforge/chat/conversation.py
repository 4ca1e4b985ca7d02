"""A chat, apart from the terminal that shows it: each line is a slash command, or a message for the model."""

import re
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import AbstractContextManager, suppress
from typing import Any, Protocol

from relforge.chat.actions import ACTIONS, BY_COMMAND, from_tool, outcome
from relforge.chat.actions.action import Action
from relforge.chat.answer import Answer, Aside, Grid, Line, for_model, notices, withheld
from relforge.chat.assistant import Assistant
from relforge.chat.faults import Mistake, Question
from relforge.chat.job import Job
from relforge.chat.saved import without_passwords
from relforge.chat.session import Session
from relforge.errors import ProviderError, suggest
from relforge.graph.state import Event
from relforge.llm import Client

STOP_SECONDS = 3
"""How long the prompt waits for stopped work to end. Later actions wait for the rest."""
NO_MODEL = "Plain language needs a model: start the chat with --llm PROVIDER:MODEL. Without one, /help lists commands."


class Screen(Protocol):
    def show(self, answer: Answer) -> None: ...

    def warn(self, text: str) -> None: ...

    def speak(self, pieces: Iterator[str]) -> None: ...

    def confirm(self, question: str) -> bool: ...

    def progress(self, event: Event) -> None: ...

    def working(self, doing: str) -> AbstractContextManager[object]: ...


class Conversation:
    def __init__(self, session: Session, screen: Screen, client: Client | None) -> None:
        self.session, self.screen, session.report = session, screen, screen.progress
        self._assistant = client and Assistant(client, session, self._call, screen.speak)
        self._job: Job[Answer] | None = None

    def handle(self, line: str) -> None:
        """Neither a mistake nor Ctrl-C ends the chat."""
        self._job = None
        try:
            if command := re.fullmatch(r"/(\w*)(?:\s+(.*))?", line.strip(), re.DOTALL):
                self._command(command[1].lower(), command[2] or "")
            elif self._assistant:
                self._assistant.answer(self._masked(line))
            else:
                self.screen.warn(NO_MODEL)
        except (Mistake, ProviderError) as error:
            self.screen.warn(str(error))
        except KeyboardInterrupt:
            self.session.stop(self._job)
            with suppress(KeyboardInterrupt):
                wait([self._job] if self._job else [], STOP_SECONDS)
            self.screen.warn("Stopped." + " The best so far is kept: see /status." * bool(self.session.saved.task))

    def open(self) -> Answer:
        """Open the session's database ahead of the first line. Says what is wrong with it, if anything."""
        session, had_task = self.session, self.session.saved.task

        def remarks() -> Answer:
            said = notices(session.database.notices) if session.origin else []
            changed = (
                f"The database or its options differ from before, so the task stays behind in {session.run_folder}."
            )
            return said + notices([changed] if had_task and not session.saved.task else [])

        try:
            return outcome(session.start(remarks), session)[0]
        except Mistake as mistake:
            return [Line(str(mistake), "notice")]

    def names(self) -> list[str]:
        """What to complete."""
        columns = self.session.opened.columns if self.session.opened else []
        names = [*(table for table, _ in columns), *(column for _, column in columns), *map(".".join, columns)]
        return list(dict.fromkeys([*(f"/{command}" for command in [*BY_COMMAND, "help", "quit"]), *names]))

    def _command(self, name: str, text: str) -> None:
        if name in ("help", ""):
            rows = [(action.usage(), action.description().splitlines()[0]) for action in ACTIONS]
            self.screen.show([Grid(("command", "does"), [*rows, ("/quit", "Leave. The session is saved.")])])
        elif name not in BY_COMMAND:
            raise Mistake(f"There is no command /{name}. {suggest(f'/{name}', (f'/{c}' for c in BY_COMMAND))}")
        else:
            result = self._perform(BY_COMMAND[name].read(text))
            if self._assistant:
                # Without the arguments, which the user did not address to the model.
                self._assistant.note(name, result)

    def _call(self, tool: str, arguments: dict[str, Any]) -> str:
        try:
            return self._perform(from_tool(tool, arguments))
        except Mistake as mistake:
            return f"Error: {mistake}"

    def _perform(self, action: Action) -> str:
        """Run the action, with the user's consent where it needs that. Returns what a model may read of it."""
        session, share = self.session, self.session.settings.share
        session.agreed.clear()
        while True:
            self._job = session.start(lambda: action.run(session))
            try:
                with self.screen.working("working"):
                    answer, _ = outcome(self._job, session)
                break
            except Question as question:
                if not self.screen.confirm(str(question)):
                    self.screen.show([Line("Nothing was done.")])
                    return f"Nothing was done. The user said no to: {question}"
                session.agreed.add(str(question))
        self.screen.show(answer)
        if withheld(answer, share):
            answer.append(Aside("(The user's screen shows more of this than you may be sent.)"))
        return for_model(answer, share)

    def _masked(self, line: str) -> str:
        urls = (url.rstrip(".,;!?") for url in re.findall(r"[\w+]+://[^\s'\"]+", line))
        self.session.passwords |= {without_passwords(url): url for url in urls}
        return without_passwords(line)
