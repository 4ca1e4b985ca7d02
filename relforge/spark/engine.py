"""The engine interface, with the database's tables on Spark."""

import threading
import time
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import duckdb
import pandas as pd
import pyarrow as pa
import sqlglot
from sqlglot import exp

from relforge.database.engine import Engine, working_type
from relforge.database.sources.source import find
from relforge.database.sql import quote
from relforge.errors import InputError, QueryError
from relforge.features.export.dialects import SPARK
from relforge.features.export.expressions import Inexpressible
from relforge.features.export.translate import portable_name, relation_name
from relforge.features.rewrite import base_tables
from relforge.features.worker import out_of_time
from relforge.spark.loader import by_position
from relforge.spark.session import SparkFailure, job_tags, reported
from relforge.spark.translate import QUANTILE_ACCURACY, SparkTranslator

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from relforge.spark.source import SparkDatabase

Relation = tuple[str, str]
"""A namespace (`raw`, `timeline`, or none for a stored table) and a name."""
SPARK_TYPES = {"VARCHAR": "STRING", "TIMESTAMP": "TIMESTAMP_NTZ", "VARCHAR[]": "ARRAY<STRING>"}
WATCH_SECONDS = 0.5


class SparkEngine(Engine):
    """Takes the same SQL as DuckDB, and gives results of the same types.

    An empty copy of the database in DuckDB binds and types each query, and holds what is stored. A query that reads
    the database's tables is translated and run on Spark. Statements that would copy those tables are refused.
    """

    most_labels = 1_000_000

    def __init__(self, database: "SparkDatabase") -> None:
        self.database, self.types = database, database.types
        self.session = next(iter(database.frames.values())).sparkSession
        self._frames, self._copy = database.frames, Engine.empty(database.schema, database.types)
        self._translator = SparkTranslator(SPARK, self._describe)
        self._definitions: dict[Relation, exp.Query] = {}
        self._views: dict[Relation, str] = {}
        self._published: set[str] = set()
        self._deadlines: dict[str, float] = {}
        self._lock = threading.RLock()

    def execute(self, sql: str) -> duckdb.DuckDBPyConnection:
        return self._copy.execute(self._fetched(sql, float("inf")))

    def arrow(self, sql: str, given: pa.Table | None = None, deadline: float = float("inf")) -> pa.Table:
        return self._copy.arrow(self._fetched(sql, deadline), given)

    def quantiles(self, select: str, levels: list[float]) -> list[Any]:
        """Exact, though Spark's estimates are not: only the values near an estimate have to be sorted."""
        margins = [min(1, max(0, level + side / QUANTILE_ACCURACY)) for level in levels for side in (-3, 3)]
        bounds, highest = self.rows(f"SELECT quantile_disc(v, {margins}), max(v) FROM ({select})")[0]
        if highest is None:
            return []
        *bounds, highest = (f"CAST({v} AS DOUBLE)" if isinstance(v, float) else v for v in (*bounds, highest))
        brackets = zip(bounds[::2], bounds[1::2], strict=True)
        rounded_up = " ".join(f"WHEN v <= {low} THEN {low} WHEN v <= {high} THEN v" for low, high in brackets)
        coarse = f"SELECT CASE {rounded_up} ELSE {highest} END AS v FROM ({select}) WHERE v IS NOT NULL"
        counts = f"SELECT v, count(*) AS n FROM ({coarse}) GROUP BY v"
        ranks = f"SELECT v, sum(n) OVER (ORDER BY v) AS place, sum(n) OVER () AS total FROM ({counts})"
        found = ", ".join(f"min(CASE WHEN place >= total * {level} THEN v END)" for level in levels)
        return list(self.rows(f"SELECT {found} FROM ({ranks})")[0])

    def store(self, name: str, data: pd.DataFrame | pa.Table) -> None:
        self._copy.store(name, data)
        self._forget(("", name))

    def replace_columns(self, table: str, values: dict[str, str]) -> None:
        listed = ", ".join(f"{values.get(name, quote(name))} AS {quote(name)}" for name in self.types[table])
        self._frames = {**self._frames, table: self.dataframe(f"SELECT {listed} FROM raw.{quote(table)}")}
        del self._views["raw", table]  # it stays published, since the new frame reads it

    def interrupt(self) -> None:
        for tag in list(self._deadlines):
            self._deadlines[tag] = 0

    def close(self) -> None:
        """The session stays, since it may be the user's and is slow to start."""
        self.drop(*self._published)
        self._copy.close()

    def dataframe(self, query: str | exp.Query) -> "DataFrame":
        """A query in DuckDB's SQL, not yet run."""
        try:
            tree = self._translator.tree(query if isinstance(query, str) else query.sql("duckdb"))
        except Inexpressible as reason:
            raise Inexpressible(f"Spark cannot run the query, as {reason}. Write it without that.") from None
        return self.select(self._translator.render(tree, False), tree.meta["reads"])

    def select(self, sql: str, reads: Iterable[Relation], views: Mapping[Relation, str] | None = None) -> "DataFrame":
        """A translated query. `views` stand in for some of the relations that it reads, and name others."""
        named = {relation: self._view(relation) for relation in set(reads) - set(views or ())} | dict(views or {})
        tables = ", ".join(f"{SPARK.quote(relation_name(*r))} AS (SELECT * FROM {view})" for r, view in named.items())
        own_tables = sql.startswith("WITH ")
        with reported():
            return self.session.sql(f"WITH {tables}, {sql[5:]}" if own_tables else f"WITH {tables} {sql}")

    def collect(self, frame: "DataFrame", deadline: float = float("inf")) -> pa.Table:
        """Bring a result into this process, unless `deadline` or `interrupt` comes first."""
        tag, done = f"relforge-{uuid.uuid4().hex}", threading.Event()
        self._deadlines[tag] = deadline
        add, remove, cancel = job_tags(self.session)

        def watch() -> None:
            # A query is many jobs, and a request to stop reaches only the one that is running.
            while not done.wait(WATCH_SECONDS):
                if time.monotonic() > self._deadlines.get(tag, float("inf")):
                    cancel(tag)

        threading.Thread(target=watch, daemon=True).start()
        try:
            with reported():
                add(tag)
                try:
                    return frame.toArrow()
                finally:
                    remove(tag)
        except (QueryError, SparkFailure):
            if time.monotonic() > self._deadlines[tag]:
                raise out_of_time() from None
            raise
        finally:
            done.set()
            del self._deadlines[tag]

    def upload(self, data: pd.DataFrame | pa.Table) -> "DataFrame":
        """Rows of this process on Spark, in engine types, and with no time zone whatever the session's."""
        with self._lock:
            self._copy.store("_rf_outgoing", data)
            types = {name: working_type(kind) for name, kind in self._describe("", "_rf_outgoing").items()}
            listed = ", ".join(f"CAST({quote(name)} AS {kind}) AS c{i}" for i, (name, kind) in enumerate(types.items()))
            table = self._copy.arrow(f"SELECT {listed} FROM _rf_outgoing")
            self._copy.execute("DROP TABLE _rf_outgoing")
        schema = ", ".join(f"c{i} {SPARK_TYPES.get(kind, kind)}" for i, kind in enumerate(types.values()))
        with reported():
            return self.session.createDataFrame(table, schema).toDF(*map(portable_name, types))

    def publish(self, frame: "DataFrame") -> str:
        """The name of a temporary view, which no other engine in the session shares."""
        name = f"_rf_{uuid.uuid4().hex}"
        with reported():
            frame.createTempView(name)
        self._published.add(name)
        return name

    def drop(self, *views: str) -> None:
        self._published.difference_update(views)
        # Tidying up must not hide the failure that came before it.
        with suppress(SparkFailure), reported():
            for name in views:
                self.session.catalog.dropTempView(name)

    def _fetched(self, sql: str, deadline: float) -> str:
        """Do Spark's part of a statement, and return what is left for the copy to run on this thread."""
        statement = self._parse(sql)
        if isinstance(statement, exp.Query) and _reads_database(statement):
            columns = self._copy.rows(f"DESCRIBE {sql}")
            self._copy._cursor.register("_rf_result", self.collect(by_position(self.dataframe(statement)), deadline))
            typed = (f"CAST(c{i} AS {kind}) AS {quote(name)}" for i, (name, kind, *_) in enumerate(columns))
            return f"SELECT {', '.join(typed)} FROM _rf_result"
        if isinstance(statement, exp.Create) and statement.kind == "VIEW":
            self._definitions[relation := (statement.this.db, statement.this.name)] = statement.expression
            self._forget(relation)
        elif statement and not isinstance(statement, exp.Describe) and _reads_database(statement):
            raise InputError("This step would copy tables out of Spark. Run it on DuckDB, on a sample of the data.")
        return sql

    def _parse(self, sql: str) -> exp.Expr | None:
        """The statement, with every table of the database under its full name. None for a setting."""
        if sql.startswith(("SET ", "RESET ")):
            return None
        try:
            statement = sqlglot.parse_one(sql, dialect="duckdb")
        except sqlglot.errors.SqlglotError as error:
            raise QueryError(f"Spark cannot run the query: {str(error).splitlines()[0]}") from None
        for table in base_tables(statement):
            if table.db in ("", "raw") and (name := find(table.name, self.types)):
                table.set("alias", table.args.get("alias") or exp.TableAlias(this=table.this.copy()))
                table.set("db", exp.to_identifier("raw"))
                table.set("this", exp.to_identifier(name, quoted=True))
        return statement

    def _describe(self, namespace: str, table: str) -> dict[str, str]:
        relation = ".".join(map(quote, filter(None, (namespace, table))))
        return {name: kind for name, kind, *_ in self._copy.rows(f"DESCRIBE {relation}")}

    def _view(self, relation: Relation) -> str:
        with self._lock:
            if relation not in self._views:
                namespace, name = relation
                if namespace == "raw":
                    frame = self._frames[name].toDF(*map(portable_name, self.types[name]))
                elif relation in self._definitions:
                    frame = self.dataframe(self._definitions[relation])
                else:
                    frame = self.upload(self._copy.arrow(f"FROM {quote(name)}"))
                self._views[relation] = self.publish(frame)
            return self._views[relation]

    def _forget(self, relation: Relation) -> None:
        with self._lock:
            if relation in self._views:
                self.drop(self._views.pop(relation))


def _reads_database(statement: exp.Expr) -> bool:
    return any(table.db and table.name for table in statement.find_all(exp.Table))
