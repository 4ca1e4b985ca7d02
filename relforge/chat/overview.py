"""An open database as it stands today, before and apart from any task."""

from functools import cached_property

import pandas as pd

from relforge.database.database import Database
from relforge.database.engine import Engine
from relforge.database.profile import profile
from relforge.database.visibility import Timeline, Visibility
from relforge.features.worker import Worker
from relforge.settings import Settings
from relforge.tools.sharing import Sharing
from relforge.tools.workbench import WORKER_GB


class Overview:
    def __init__(self, database: Database, settings: Settings) -> None:
        self.database, self._settings = database, settings
        self.timeline = Timeline(Engine(database), Visibility(entity=""))
        self.profiles = profile(self.timeline)
        self.sharing = Sharing(settings.share, self.timeline, self.profiles)

    @cached_property
    def worker(self) -> Worker:
        gigabytes = min(WORKER_GB, self._settings.memory_limit or WORKER_GB)
        return Worker(self.timeline, pd.DataFrame(), self._settings.query_timeout, gigabytes)

    @property
    def columns(self) -> list[tuple[str, str]]:
        return [(table, column) for table in self.timeline.tables for column in self.timeline.columns(table)]

    def close(self) -> None:
        self.worker.close()
        self.timeline.engine.close()
