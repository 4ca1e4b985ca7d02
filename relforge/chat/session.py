"""What the actions work on: a database, a task and its search, each opened when it is first needed."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import duckdb

from relforge.budget import Budget
from relforge.chat.answer import Answer
from relforge.chat.faults import Mistake, Overwrite, Question
from relforge.chat.job import Job
from relforge.chat.overview import Overview, View
from relforge.chat.saved import FILE, HIDDEN, Origin, Saved, memory_folder
from relforge.database.connect import connect
from relforge.database.database import Database
from relforge.database.sources.cache import forget_outdated
from relforge.errors import InputError
from relforge.graph.state import Event
from relforge.runs import records, steering
from relforge.runs.finish import finish
from relforge.runs.run import Run, load
from relforge.runs.search import Search
from relforge.tasks.names import listed_columns
from relforge.tasks.task import Task
from relforge.tools.sharing import Level, Sharing

STEERED_AFTER_TEST = "The search went on after its test score had been shown, so that score may be optimistic."


class Session:
    """`origin` holds any password, and `saved` none."""

    def __init__(self, folder: Path, saved: Saved, origin: Origin | None = None) -> None:
        self.folder, self.saved, self.settings = folder, saved, saved.settings
        self.origin = origin or saved.origin
        self.report: Callable[[Event], None] = lambda event: None
        self.agreed: set[str] = set()
        self.unattended = False
        """Whether a client asks the user before each call. Only replacing a file then still needs consent."""
        self.passwords: dict[str, str] = {}
        """URLs that the user typed, by the masked form that a model was sent."""
        self.opened: Overview | None = None
        self._search: Search | None = None
        self._stopped = False
        self._turn, self._saving = threading.Lock(), threading.Lock()

    def start(self, work: Callable[[], Answer]) -> Job[Answer]:
        """Do `work` once earlier work has ended, and save the session after it."""

        def in_turn() -> Answer:
            with self._turn:
                began = time.monotonic()
                try:
                    self._settle()
                    if self._search:
                        self._search.restart_clock()
                    return work()
                finally:
                    self._settle()
                    self.saved.seconds += time.monotonic() - began
                    self.save()

        return Job(in_turn)

    def stop(self, job: Job[Answer] | None) -> None:
        """End the job, if it is still running. The search stays as its last validated round left it."""
        search, overview = self._search, self.opened
        if job and not job.done():
            self._stopped = True
            if job.stop() and search:
                with suppress(duckdb.Error):  # the job may have closed the engine already
                    search.interrupt()
        # Ctrl-C reaches these processes too.
        if search:
            search.bench.worker.close()
        if overview:
            overview.stop_queries()

    def ask(self, question: Question) -> None:
        if str(question) not in self.agreed and (isinstance(question, Overwrite) or not self.unattended):
            raise question

    def may_write(self, *paths: Path) -> None:
        if folder := next((path for path in paths if path.is_dir()), None):
            raise Mistake(f"{folder} is a folder. Give the name of a file.")
        if taken := [str(path) for path in paths if path.exists() or path.is_symlink()]:
            self.ask(Overwrite(f"Replace the existing {' and '.join(taken)}?"))

    def open(self, origin: Origin) -> Overview:
        """The task stays if this is the database that the session had."""
        source = self.passwords.get(origin.source, origin.source)
        if f":{HIDDEN}@" in source or f"={HIDDEN}" in source:
            raise Mistake(f"Passwords are not saved. Open {source} again, with its password (/open).")
        before = self.saved.origin
        if before and origin.portable.source == before.source:
            origin = Origin(**dict(before) | origin.model_dump(exclude_defaults=True))
        opened = Overview(connect(source, origin.schema_file, tables=origin.tables, allow=origin.allow), self.settings)
        self.close()
        forget_outdated()  # the copies that this session held until now
        if origin.portable != before:
            self.saved.task = None
        # Another schema or choice of tables for the same source does not bring an ignored column back.
        if not before or origin.portable.source != before.source:
            self.saved.ignored = []
        self.origin, self.saved.origin, self.opened = origin, origin.portable, opened
        return opened

    @property
    def overview(self) -> Overview:
        if not self.origin:
            raise Mistake("No database is open. Open a folder, a database file or a URL first (/open).")
        return self.opened or self.open(self.origin)

    @property
    def shared(self) -> View:
        """Today's database as a model may know it: without the columns that the session or its task hides."""
        overview = self.overview
        hide = [*self.saved.ignored, *(self.saved.task or {}).get("hide", ())]
        return overview.without(set(_existing(hide, overview)))

    @property
    def database(self) -> Database:
        return self.overview.database

    @property
    def run_folder(self) -> Path:
        return self.folder / f"run-{self.saved.runs}"

    def set_task(self, task: Task) -> Search:
        """Begin a search in a new folder. If the task is refused, the earlier one stays."""
        number = self.saved.runs + 1
        while (self.folder / f"run-{number}").exists():
            number += 1
        ignored = [name for name in self.saved.ignored if _existing([name], self.overview)]
        task = task.model_copy(update={"hide": list(dict.fromkeys([*task.hide, *ignored]))})
        search = self._open_search(task, self.folder / f"run-{number}")
        self._close_search()
        self._search, self.saved.task = search, search.examples.task.model_dump(mode="json", exclude_defaults=True)
        self.saved.runs, self.saved.seconds, self.saved.test_seen, self.saved.numbered = number, 0, False, []
        return search

    @property
    def has_task(self) -> bool:
        return bool(self.database and self.saved.task)

    @property
    def search(self) -> Search:
        if not self.has_task:
            raise Mistake("There is no task yet. Say what to predict first (/task, or /suggest for ideas).")
        if not self._search:
            try:
                self._search = self._open_search(Task(**self.saved.task or {}), self.run_folder)
            except InputError as error:
                raise InputError(f"{error} In a chat, setting the task again starts a new search.") from None
            # It may have been cut short, in a round or before it removed what the user had dropped.
            steering.drop(self._search, [])
        return self._search

    def sharing(self, level: Level | None = None) -> Sharing:
        """For the search's view of the data."""
        bench = self.search.bench
        return Sharing(level or self.settings.share, bench.timeline, bench.profiles)

    def hide(self, table: str, column: str, undo: bool = False) -> None:
        """From this task, and from the session's later ones."""
        if self.has_task:
            task = (steering.reveal if undo else steering.hide)(self.search, table, column)
            self.saved.task = task.model_dump(mode="json", exclude_defaults=True)
            self._close_search()
        name = f"{table}.{column}"
        self.saved.ignored = [other for other in self.saved.ignored if other != name] + [name] * (not undo)

    def finished(self) -> Run:
        """The model of the features kept so far, fitted now unless they are unchanged since the last time."""
        if self.has_task and (self.run_folder / records.RESULT).exists():
            return load(self.run_folder)
        search = self.search
        search.halt()
        if not search.state["steps"]:
            raise Mistake("There is no model yet. Search for features first (/run).")
        if self.saved.test_seen and STEERED_AFTER_TEST not in search.notices:
            search.notices.append(STEERED_AFTER_TEST)
        search.budget = Budget(None, time.monotonic() - self.saved.seconds)
        return finish(search)

    def save(self) -> None:
        """A session in which nothing has happened leaves no folder, so that `--resume` passes over it."""
        if self.saved.task or self.saved.messages or self.saved.ignored or (self.folder / FILE).exists():
            with self._saving:
                records.write(self.file(FILE), self.saved)

    def file(self, name: str) -> Path:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self.folder / name

    def close(self) -> None:
        self._close_search()
        opened, self.opened = self.opened, None
        if opened:
            opened.close()

    def _settle(self) -> None:
        """A search that was stopped remembers its interrupted queries as failed, so it is opened afresh."""
        if self._stopped:
            self._stopped = False
            self._close_search()

    def _close_search(self) -> None:
        search, self._search = self._search, None
        if search:
            search.__exit__()

    def _open_search(self, task: Task, folder: Path) -> Search:
        database = self.database
        assert self.origin
        task = task.model_copy(update={"allow": list(dict.fromkeys([*task.allow, *self.origin.allow]))})
        memory = self.settings.memory_dir or memory_folder(self.origin)
        settings = self.settings.model_copy(update={"memory_dir": memory})
        steering.adopt_settings(self.file(folder.name), settings)
        return Search(database, task, folder, settings, resume=True, progress=self._progress)

    def _progress(self, event: Event) -> None:
        # Setting a task shows the notices once. A search would repeat them whenever it is opened again.
        if event.agent != "notice" or event.round:
            self.report(event)


def _existing(names: list[str], overview: Overview) -> list[tuple[str, str]]:
    """The columns that these entries of `hide` mean. One that has left the database means none."""
    found = []
    for name in names:
        with suppress(InputError):
            found += listed_columns("hide", [name], overview.timeline.engine.types)
    return found
