"""An open database as it stands today, before and apart from any task."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import pandas as pd

from relforge.database.database import Database
from relforge.database.engine import Engine
from relforge.database.profile import TableProfile, profile
from relforge.database.visibility import Timeline, Visibility
from relforge.features.worker import Worker
from relforge.settings import Settings
from relforge.tools.hidden import Column
from relforge.tools.sharing import Sharing
from relforge.tools.workbench import WORKER_GB


class View:
    """The database without the columns `hidden`. A model's view comes from `Session.shared`."""

    def __init__(
        self, database: Database, settings: Settings, hidden: Iterable[Column], whole: dict[str, TableProfile] | None
    ) -> None:
        self.database, self.hidden, self._settings = database, set(hidden), settings
        by_table = {table: sorted(c for t, c in self.hidden if t == table) for table, _ in self.hidden}
        self.timeline = Timeline(Engine(database), Visibility(entity="", hidden=by_table))
        whole = whole or profile(self.timeline)
        self.profiles = {
            table: replace(whole[table], columns={c: whole[table].columns[c] for c in self.timeline.columns(table)})
            for table in self.timeline.tables
        }
        self.sharing = Sharing(settings.share, self.timeline, self.profiles)

    @cached_property
    def worker(self) -> Worker:
        gigabytes = min(WORKER_GB, self._settings.memory_limit or WORKER_GB)
        return Worker(self.timeline, pd.DataFrame(), self._settings.query_timeout, gigabytes)

    def stop_queries(self) -> None:
        self.worker.close()

    def close(self) -> None:
        self.worker.close()
        self.timeline.engine.close()


class Overview(View):
    """The user's view, which has every column."""

    def __init__(self, database: Database, settings: Settings) -> None:
        super().__init__(database, settings, (), None)
        self._narrower: View | None = None

    @property
    def columns(self) -> list[Column]:
        return [(table, column) for table in self.timeline.tables for column in self.timeline.columns(table)]

    def without(self, hidden: set[Column]) -> View:
        if not hidden:
            return self
        if not self._narrower or self._narrower.hidden != hidden:
            if self._narrower:
                self._narrower.close()
            self._narrower = View(self.database, self._settings, hidden, self.profiles)
        return self._narrower

    def stop_queries(self) -> None:
        super().stop_queries()
        if self._narrower:
            self._narrower.stop_queries()

    def close(self) -> None:
        super().close()
        if self._narrower:
            self._narrower.close()
