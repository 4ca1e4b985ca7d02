"""Task rows inside the engine, and the general plan, which runs any query for each of them."""

import threading
from dataclasses import dataclass
from itertools import count

import numpy as np
import pandas as pd
import pyarrow as pa
from sqlglot import exp

from relforge.database.engine import Engine
from relforge.database.sql import equal, literal, quote
from relforge.database.visibility import NEVER, Timeline
from relforge.features.rewrite import AS_OF, CONTEXT, CUTOFF, LABEL_TABLE, ROW, apply_visibility
from relforge.tasks.examples import CUTOFF as CUTOFF_COLUMN
from relforge.tasks.examples import GROUP

SNAPSHOT = "_rf_snapshot"
"""An optional column of task rows: see the database as of this earlier moment."""
KEY = "_rf_key"
LABEL_FOLDS = 10
FEW_CUTOFFS = 16
_numbers = count()


class Scratch:
    """Temporary tables, each made once."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._tables: dict[str, str] = {}
        self._making = threading.Lock()

    def table(self, select: str) -> str:
        with self._making:
            if select not in self._tables:
                name = f"_rf_scratch_{next(_numbers)}"
                self._engine.execute(f"CREATE TABLE {name} AS {select}")
                self._tables[select] = name
            return self._tables[select]

    def store(self, data: pa.Table | pd.DataFrame) -> str:
        self._engine.store(name := f"_rf_scratch_{next(_numbers)}", data)
        self._tables[name] = name
        return name

    def drop(self) -> None:
        if self._tables:
            self._engine.execute("; ".join(f"DROP TABLE {name}" for name in self._tables.values()))
        self._tables.clear()


def with_folds(timeline: Timeline, labels: pd.DataFrame) -> pd.DataFrame:
    """Training labels (key columns and `label`), each with its entity's fold. An entity sees only the other folds'."""
    entity = labels.groupby(GROUP if GROUP in labels else timeline.entity_key, sort=True).ngroup().to_numpy()
    labels = labels.drop(columns=GROUP, errors="ignore")
    folds = np.random.default_rng(0).permutation(entity.max() + 1) % LABEL_FOLDS
    return labels.assign(_rf_fold=folds[entity])


@dataclass(frozen=True)
class Anchored:
    """Task rows by the key under which they look for events."""

    keys: str
    """A table of the distinct keys and their numbers."""
    rows: str
    """The task rows with the number of their key."""
    order: np.ndarray
    """Their positions, by key and then by time."""
    sorted_keys: np.ndarray
    """In that order; -1 for a key with NULL in it."""


class TaskRows:
    """`table` has each row's position, cutoff, snapshot and fold, and what is visible of its entity."""

    def __init__(self, timeline: Timeline, rows: pd.DataFrame, labels: pd.DataFrame | None = None) -> None:
        self.timeline, self.engine, self.size = timeline, timeline.engine, len(rows)
        self.scratch = Scratch(self.engine)
        self._labels = None if labels is None else self.scratch.store(with_folds(timeline, labels))
        given = f"_rf_given_{next(_numbers)}"
        self.engine.store(given, rows.assign(**{ROW: np.arange(len(rows))}))
        entities = self._with_entities(given, SNAPSHOT in rows, labels is not None)
        self.table = self.scratch.table(self.with_labels(entities))
        self.engine.execute(f"DROP TABLE {given}")
        self._moments = self.scratch.table(f"SELECT DISTINCT _rf_cutoff, _rf_as_of FROM {self.table}")
        self._few = self.engine.rows(f"FROM {self._moments} LIMIT {FEW_CUTOFFS + 1}")
        self.has_few_cutoffs = 0 < len(self._few) <= FEW_CUTOFFS
        self.latest = literal(self.engine.value(f"SELECT max(_rf_as_of) FROM {self._moments}"))
        self._anchored: dict[tuple[str, ...], Anchored] = {}
        self._times: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def with_labels(self, select: str) -> str:
        """The SELECT, in which LABEL_TABLE means the labels from which these rows took their folds.

        The engine has no table of that name. If rows shared one, new labels would put a row's own in another fold.
        """
        if not self._labels:
            return select
        return f"WITH {LABEL_TABLE} AS NOT MATERIALIZED (FROM {self._labels}) {select}"

    def anchored(self, context: str, anchors: tuple[str, ...]) -> Anchored:
        if (context, *anchors) not in self._anchored:
            listed = "".join(f", {sql} AS _rf_k{i}" for i, sql in enumerate(anchors))
            distinct = f"SELECT DISTINCT 1 AS _rf_one{listed} FROM {context} AS {CONTEXT}"
            keys = self.scratch.table(f"SELECT *, row_number() OVER () AS {KEY} FROM ({distinct})")
            same = " AND ".join(f"{sql} = _rf_keys._rf_k{i}" for i, sql in enumerate(anchors)) or "TRUE"
            rows = f"(SELECT {CONTEXT}.*, {KEY} FROM {context} AS {CONTEXT} LEFT JOIN {keys} AS _rf_keys ON {same})"
            order = self.engine.arrow(f"SELECT {ROW}, coalesce({KEY}, -1) FROM {rows} ORDER BY 2, _rf_as_of")
            self._anchored[context, *anchors] = Anchored(keys, rows, order[0].to_numpy(), order[1].to_numpy())
        return self._anchored[context, *anchors]

    def moments(self, sql: str) -> tuple[np.ndarray, np.ndarray]:
        """The distinct values of a time that depends on the cutoff alone, in microseconds, and which each row has."""
        if sql not in self._times:
            found = self.engine.arrow(f"SELECT {ROW}, epoch_us({sql}) FROM {self.table} AS {CONTEXT}")
            times = np.empty(self.size, np.int64)
            times[found[0].to_numpy()] = found[1].to_numpy()
            self._times[sql] = np.unique(times, return_inverse=True)
        return self._times[sql]

    def per_row(self, query: exp.Query) -> str:
        """A SELECT of each task row's position and the rows that `query` gives for it."""
        return self.with_labels(self._for_each(self.table, f"{CONTEXT}.{ROW}", query))

    def per_moment(self, query: exp.Query) -> str:
        """The same for a query that depends on the cutoff alone, with the cutoff and snapshot for the position."""
        return self._for_each(self._moments, f"{CUTOFF}, {AS_OF}", query)

    def _for_each(self, table: str, identity: str, query: exp.Query) -> str:
        select = f"SELECT {identity}, _rf_q.* FROM {table} AS {CONTEXT}, LATERAL ({{}}) AS _rf_q".partition("{}")
        if not self.has_few_cutoffs:
            return select[0] + apply_visibility(query, self.timeline) + select[2]
        # A constant cutoff turns the visibility test from a join into a filter on the scan.
        moments = [(literal(cutoff), literal(as_of)) for cutoff, as_of in self._few]
        return " UNION ALL ".join(
            f"{select[0]}{apply_visibility(query, self.timeline, cutoff, as_of)}{select[2]} "
            f"WHERE {CUTOFF} = {cutoff} AND {AS_OF} = {as_of}"
            for cutoff, as_of in moments
        )

    def _with_entities(self, given: str, stale: bool, with_labels: bool) -> str:
        timeline, rule, key = self.timeline, self.timeline.visibility, self.timeline.entity_key
        cutoff = f"CAST(r.{CUTOFF_COLUMN} AS TIMESTAMP)" if rule.timed else NEVER
        limits = [cutoff] + [literal(rule.freeze)] * bool(rule.freeze) + [f"CAST(r.{SNAPSHOT} AS TIMESTAMP)"] * stale
        as_of = f"least({', '.join(limits)})"
        types = self.engine.types[rule.entity]
        cells = {name: timeline.cell(rule.entity, name, "e", as_of) for name in timeline.columns(rule.entity)}
        cells |= {name: f"CAST(r.{quote(name)} AS {types[name]})" for name in key}
        columns = ", ".join(f"{sql} AS {quote(name)}" for name, sql in cells.items())
        source = f"{given} AS r"
        if set(cells) != set(key):
            # The entity's own row is visible from its own time when that is the cutoff.
            clock = "_rf_time" if rule.own_time else "_rf_visible"
            visible = f" AND e.{clock} <= {as_of}" if timeline.is_timed(rule.entity) else ""
            source += f" LEFT JOIN {timeline.view(rule.entity)} AS e ON {equal('r', key, 'e', key)}{visible}"
        if with_labels:
            folds = f"SELECT DISTINCT {', '.join(map(quote, key))}, _rf_fold FROM {LABEL_TABLE}"
            source += f" LEFT JOIN ({folds}) AS f ON {equal('r', key, 'f', key)}"
        fold = "coalesce(f._rf_fold, -1)" if with_labels else "-1"
        return (
            f"SELECT r.{ROW}, {cutoff} AS _rf_cutoff, {as_of} AS _rf_as_of, {fold} AS _rf_fold, {columns} FROM {source}"
        )
