"""Open what runs SQL for a database: DuckDB, or Spark for one that was connected through `Spark`."""

from typing import cast

import pandas as pd

from relforge.database.database import Database
from relforge.database.engine import Engine
from relforge.database.visibility import Timeline
from relforge.features.compute import Computer
from relforge.features.worker import Worker


def open_engine(database: Database, memory_limit: str | None = None) -> Engine:
    if database.engine == "duckdb":
        return Engine(database, memory_limit)
    from relforge.spark.engine import SparkEngine
    from relforge.spark.source import SparkDatabase

    return SparkEngine(cast(SparkDatabase, database))


def open_computer(timeline: Timeline, rows: pd.DataFrame, labels: pd.DataFrame | None = None) -> Computer:
    if timeline.engine.database.engine == "duckdb":
        return Computer(timeline, rows, labels)
    from relforge.spark.compute import SparkComputer

    return SparkComputer(timeline, rows, labels)


def open_worker(timeline: Timeline, rows: pd.DataFrame, seconds: float, gigabytes: float) -> Worker:
    if timeline.engine.database.engine == "duckdb":
        return Worker(timeline, rows, seconds, gigabytes)
    from relforge.spark.compute import SparkWorker

    return SparkWorker(timeline, rows, seconds)
