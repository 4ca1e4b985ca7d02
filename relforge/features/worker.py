"""Run untrusted SQL in a process that can be killed, under caps on time and memory.

DuckDB's own memory limit and interrupt do not reach inside a scalar function, so the system enforces them.
"""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from typing import Any, BinaryIO, cast

import duckdb
import pandas as pd
import pyarrow as pa

from relforge.database.engine import Engine
from relforge.database.sql import literal
from relforge.database.visibility import NEVER, Timeline
from relforge.errors import QueryError, QueryRefused
from relforge.features.compute import Computer, Outcome
from relforge.features.feature import Feature
from relforge.features.rewrite import apply_visibility, parse

# What the interpreter and its libraries take, besides the query.
OVERHEAD_GB = 1.5
_GONE = (EOFError, OSError, ValueError, pickle.UnpicklingError)


class Worker:
    """Starts at the first query, and again after one that had to be killed. Queries must have passed the guard."""

    def __init__(self, timeline: Timeline, rows: pd.DataFrame, seconds: float, gigabytes: float) -> None:
        self._setup = (timeline.engine.database, timeline.visibility, rows, gigabytes)
        self._seconds = seconds
        self._process: subprocess.Popen[bytes] | None = None
        self._scratch = ""
        self._lock = threading.Lock()

    def compute(self, feature: Feature, deadline: float = float("inf")) -> Outcome:
        return cast(Outcome, self._ask(feature, deadline))

    def query(self, sql: str, as_of: Any, limit: int, deadline: float = float("inf")) -> pa.Table | QueryError:
        """Up to `limit` rows of a query on the database as it stood at `as_of`."""
        return self._ask((sql, literal(as_of) if as_of else NEVER, limit), deadline)

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            # A signal handler can get here in the middle of a read from the same pipe.
            with suppress(OSError, RuntimeError, ValueError):
                process.communicate()
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _start(self) -> subprocess.Popen[bytes]:
        """In a session of its own: dying of the terminal's Ctrl-C would look like a fault of the query."""
        self._scratch = tempfile.mkdtemp(prefix="relforge-")
        command = [sys.executable, "-P", "-m", __name__, self._scratch, str(os.getpid())]
        environment = {k: v for k, v in os.environ.items() if not k.endswith("_API_KEY")}
        pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
        self._process = process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=quiet, env=environment, start_new_session=True
        )
        try:
            _exchange(process, self._setup)
        except _GONE:
            self.close()
            raise OSError(None, "The process for queries did not start. Memory or disk may be full") from None
        return process

    def _ask(self, request: object, deadline: float) -> Any:
        with self._lock:
            process = self._process or self._start()
            seconds = max(0.0, min(self._seconds, deadline - time.monotonic()))
            ends = time.monotonic() + seconds
            timer = threading.Timer(seconds, process.kill)
            timer.start()
            try:
                return _exchange(process, request)
            except _GONE:
                is_late = time.monotonic() >= ends
                self.close()
                return out_of_time() if is_late else _out_of_memory()
            except BaseException:
                self.close()
                raise
            finally:
                timer.cancel()


def visible_rows(timeline: Timeline, sql: str, moment: str, limit: int) -> str:
    return f"SELECT * FROM ({apply_visibility(parse(sql), timeline, moment, moment, context=None)}) LIMIT {limit}"


def _exchange(process: subprocess.Popen[bytes], request: object) -> Any:
    assert process.stdin and process.stdout
    pickle.dump(request, process.stdin)
    process.stdin.flush()
    return pickle.load(process.stdout)


# These name no limit: a resumed run may have other limits, and must still repeat its requests to a model.
def out_of_time() -> QueryRefused:
    return QueryRefused("The query ran too long and was stopped. Tie each table to the entity, and narrow its window.")


def _out_of_memory() -> QueryRefused:
    return QueryRefused("The query needs too much memory. Aggregate before joining.")


def _serve(requests: BinaryIO, replies: BinaryIO) -> None:
    database, visibility, rows, gigabytes = pickle.load(requests)
    timeline = Timeline(Engine(database, f"{0.8 * gigabytes}GB"), visibility)
    computer = Computer(timeline, rows) if visibility.entity else None  # without a task there are only queries
    if sys.platform == "linux":
        import resource

        # Each thread's stack counts as data too.
        cap = int((gigabytes + OVERHEAD_GB + 0.05 * (os.cpu_count() or 1)) * 2**30)
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    reply: Any = None
    while True:
        pickle.dump(reply, replies)
        replies.flush()
        request = pickle.load(requests)
        try:
            if computer and isinstance(request, Feature):
                reply = computer.compute([request])[request.id]
            else:
                reply = timeline.engine.arrow(visible_rows(timeline, *request))
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            reply = QueryError(str(error))
        if isinstance(reply, QueryError) and str(reply).startswith("Out of Memory"):
            return  # what it took is not all given back, so the next query would fail too


def _die_with(parent: int, scratch: str) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    tempfile.tempdir = sys.argv[1]  # what a killed query spilled there is its parent's to remove
    threading.Thread(target=_die_with, args=(int(sys.argv[2]), sys.argv[1]), daemon=True).start()
    try:
        _serve(sys.stdin.buffer, sys.stdout.buffer)
    finally:
        shutil.rmtree(sys.argv[1], ignore_errors=True)
