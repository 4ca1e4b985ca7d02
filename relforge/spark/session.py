"""Reach Spark, and turn its failures into Relforge's."""

import logging
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import psutil

from relforge.errors import InputError, QueryError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

MASTER_VARIABLE = "RELFORGE_SPARK_MASTER"
DRIVER_MEMORY_SHARE = 0.4
CONNECT_RETRIES = 3
# The classes of SQLSTATE that blame the query: unsupported, wrong cardinality, bad data, bad syntax or names.
QUERY_FAULTS = ("0A", "21", "22", "42")
# Where an error's text gives its cause, best first: an executor's Python, gRPC, Spark's own conditions, and Java.
CAUSES = (
    r"^(?:relforge[\w.]*|[A-Z]\w*Error): (.+)",
    r'^\s+details = "(.+?)"?$',
    r"(\[[A-Z][A-Z_.]+\] .+ SQLSTATE)",
    r"^(?:Caused by)?: (.+)",
)


class SparkFailure(OSError):
    """The cluster failed, not the query."""

    def __init__(self, reason: str) -> None:
        super().__init__(None, reason.removesuffix("."), "Spark")

    def __str__(self) -> str:
        return f"{self.strerror}."


def spark_session(master: str | None = None) -> "SparkSession":
    """The session that this process has already, unchanged, or else a new one.

    `master` is a master's URL or a Spark Connect URL. Without it, Spark's own configuration decides, which is local
    unless it says otherwise.
    """
    if not find_spec("pyspark"):
        raise InputError('Spark is not installed. Run pip install ".[spark]" in the project, and install Java 17.')
    # Only Arrow crosses the border, never pandas.
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    from pyspark.sql import SparkSession

    # PySpark prints each failed query with a stack trace before it raises the error.
    logging.getLogger("SQLQueryContextLogger").disabled = True
    master = master or os.environ.get(MASTER_VARIABLE) or None
    try:
        if master and master.startswith("sc://"):
            return _connected(SparkSession.builder.remote(master).getOrCreate(), master)
        return _running(master) or _started(master)
    except _failures() as error:
        raise InputError(
            f"Cannot start Spark{f' at {_public(master)}' if master else ''}: {_reason(error)} "
            f"Check that Java 17 or later is installed, and the URL in --spark-master or {MASTER_VARIABLE}."
        ) from None


@contextmanager
def reported() -> Iterator[None]:
    """A query at fault fails alone. Any other failure ends the work, since going on would change its result."""
    try:
        yield
    except _failures() as error:
        # Spark wraps some errors in others that have no state, so it is read from the text.
        states = re.findall(r"SQLSTATE: (\w+)", str(error))
        if any(state.startswith(QUERY_FAULTS) for state in states):
            raise QueryError(_reason(error)) from None
        raise SparkFailure(_reason(error)) from None


def job_tags(session: "SparkSession") -> tuple[Callable[[str], Any], ...]:
    """The functions that tag this thread's jobs, stop tagging them, and cancel those with a tag."""
    from pyspark.sql import SparkSession

    if not isinstance(session, SparkSession):  # Spark Connect
        return session.addTag, session.removeTag, session.interruptTag
    # Here the session's own tags do not reach the job that fetches an Arrow result.
    context = session.sparkContext
    return context.addJobTag, context.removeJobTag, context.cancelJobsWithTag


def _running(master: str | None) -> "SparkSession | None":
    from pyspark.errors import PySparkRuntimeError
    from pyspark.sql import SparkSession

    try:
        session = SparkSession.active()
    except PySparkRuntimeError:
        return None
    if master and (current := session.conf.get("spark.master")) != master:
        raise _occupied(str(current), master)
    return session


def _occupied(current: str, asked: str) -> InputError:
    return InputError(
        f"This process already uses Spark on {current}, not {_public(asked)}. Stop it, or name no master."
    )


def _started(master: str | None) -> "SparkSession":
    from pyspark.sql import SparkSession

    # These rank below spark-defaults.conf. Spark's own default of 1 GB is all the memory that a local master has.
    gigabytes = max(1, int(DRIVER_MEMORY_SHARE * psutil.virtual_memory().total / 2**30))
    os.environ.setdefault("SPARK_DRIVER_MEMORY", f"{gigabytes}g")
    builder = SparkSession.builder.appName("relforge").config("spark.ui.showConsoleProgress", "false")
    if is_local := master.startswith("local") if master else not _is_configured():
        # On a cluster the log stays, as only it says that a job is waiting for executors.
        builder = builder.config("spark.log.level", "FATAL")
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    session = (builder.master(master) if master else builder).getOrCreate()
    if is_local and session.conf.get("spark.sql.shuffle.partitions", None) is None:
        session.conf.set("spark.sql.shuffle.partitions", 2 * (os.cpu_count() or 1))
    return session


def _is_configured() -> bool:
    """Whether spark-submit or an installation of Spark may name a master."""
    return any(name in os.environ for name in ("PYSPARK_GATEWAY_PORT", "SPARK_CONF_DIR", "SPARK_HOME", "SPARK_REMOTE"))


def _connected(session: Any, url: str) -> "SparkSession":
    from pyspark.sql.connect.client import DefaultChannelBuilder
    from pyspark.sql.connect.client.retries import DefaultPolicy

    if session.client.host != DefaultChannelBuilder(url).host:
        raise _occupied(session.client.host, url)
    # The client would otherwise try a mistyped URL for ten minutes.
    usual = session.client.get_retry_policies()
    session.client.set_retry_policies([DefaultPolicy(max_retries=CONNECT_RETRIES)])
    session.conf.get("spark.sql.shuffle.partitions")
    session.client.set_retry_policies(usual)
    return session


def _failures() -> tuple[type[Exception], ...]:
    from py4j.protocol import Py4JError
    from pyspark.errors import PySparkException

    return PySparkException, Py4JError


def _reason(error: Exception) -> str:
    """One sentence, without the stack traces of Java and of the executors' Python."""
    text = str(error).partition("JVM stacktrace:")[0]
    causes = (cause for pattern in CAUSES for cause in reversed(re.findall(pattern, text, re.MULTILINE)))
    line = next(causes, None) or next(iter(text.strip().splitlines()), type(error).__name__)
    return _public(line.partition(" SQLSTATE")[0])[:400].rstrip(". ") + "."


def _public(text: str) -> str:
    """A Spark Connect URL may end in a token."""
    return re.sub(r"(sc://[^/;\s]*)\S*", r"\1", text)
