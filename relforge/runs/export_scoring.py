"""Compute a run's features inside its source database, in one transaction that only reads."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from relforge.database.engine import Engine, arrow_kind
from relforge.database.sources.catalog import Catalog
from relforge.database.sources.locate import open_source
from relforge.database.sources.selection import source_table
from relforge.database.sources.source import Rows as StoredRows
from relforge.database.sources.source import find
from relforge.database.visibility import Timeline
from relforge.errors import InputError, QueryError
from relforge.features.export.compiler import Compiled, Compiler, Types
from relforge.features.export.dialects import DIALECTS, MYSQL
from relforge.features.export.script import Script
from relforge.features.export.statement import Statements
from relforge.features.feature import Feature
from relforge.features.values import Values, to_values
from relforge.runs.checks.source import OVERRIDE, SourceChecks
from relforge.runs.checks.spellings import find_respellings, respell
from relforge.runs.checks.tally import EPOCH, Tally
from relforge.runs.export import open_compiler
from relforge.runs.needs import Columns, check_present, needed_columns, trained_types
from relforge.runs.scorer import Batch, Rows
from relforge.tasks.rows import eligible_rows, read_rows

if TYPE_CHECKING:
    from relforge.runs.run import Run

BATCH_ROWS = 50_000
"""The rows travel in the query's text, which MariaDB limits to 16 MB."""
BATCH_CELLS = 4_000_000
ANY_VALUE = {"BIGINT": 0, "DOUBLE": 0.5, "BOOLEAN": True, "VARCHAR": "", "TIMESTAMP": EPOCH}
INSTEAD = "Without --in-database, Relforge copies the columns that it needs and computes the features itself."


def batches_in_database(
    run: "Run", source: Any, rows: Rows | None, at: str | datetime | None, with_graph: bool, skip_checks: bool
) -> Iterator[Batch]:
    """At least one batch, in the order of the rows."""
    if with_graph:
        raise InputError(f"This run blends in a graph model, which cannot run inside a database. {INSTEAD}")
    needed = needed_columns(run.manifest, run.kept.queries, with_where=False)
    with open_source(source) as database:
        if not isinstance(database, Catalog) or database.dialect not in DIALECTS:
            raise InputError(f"--in-database needs a PostgreSQL or MySQL URL, or a DuckDB file. {INSTEAD}")
        stored = _Stored(run, database, needed)
        with open_compiler(run, stored.dialect, needed, stored.types, numbered=True) as compiler:
            script, timeline = Script(compiler, run.kept.queries), compiler.timeline
            for fault in script.uncleaned:
                raise InputError(f"In training, {fault}, which cannot be cleaned inside the database. {INSTEAD}")
            for name, reason in script.left_out.items():
                raise InputError(f"{stored.dialect.title} cannot compute the feature {name}: {reason}. {INSTEAD}")
            frame = read_rows(timeline, run.manifest.task, rows) if at is None else _eligible(run, source, at)
            for setting in stored.dialect.session:
                database.query(setting)
            tally = Tally(timeline, partial(_query, compiler, stored))
            checks = SourceChecks(run, tally)
            if not skip_checks:
                checks.require(frame, at)
                _require_known_spellings(run, tally)
            changes = partial(checks.changes, checks.cutoff(frame))
            size = min(BATCH_ROWS, BATCH_CELLS // (1 + sum(code.width for code in run.card.codes)))
            for start in range(0, max(1, len(frame)), size):
                part = frame.iloc[start : start + size]
                yield Batch(run, part, _compute(script, stored, part), source_changes=changes)


class _Stored:
    """The database's own names for the tables and columns that a run needs, checked against their types."""

    def __init__(self, run: "Run", database: Catalog, needed: Columns) -> None:
        self.database, self.dialect = database, DIALECTS[database.dialect]
        self.types: Types = trained_types(run.manifest, needed)
        self.tables: dict[str, str] = {}
        self.columns: dict[tuple[str, str], str] = {}
        for table, trained in self.types.items():
            if run.manifest.database.tables[table].values_of:
                continue
            relation, rows = database.relations[name := source_table(database, table)], database.read(name)
            self.tables[table] = ".".join(map(self.dialect.quote, filter(None, relation[:2])))
            assert isinstance(rows.data, pa.RecordBatchReader)
            with rows.data as unread:
                kinds = {field.name: arrow_kind(field.type) for field in unread.schema}
            found = {column: spelled for column in trained if (spelled := find(column, kinds))}
            check_present({table: needed[table]}, {table: found}, database.name)
            spec = run.manifest.database.tables[table]
            keys = [*spec.primary_key, *(column for link in spec.foreign_keys for column in link.columns)]
            for column, spelled in found.items():
                self.columns[table, column] = spelled
                if column not in spec.cleaned.get("cast", ()):
                    trained[column] = self._type(rows, spelled, kinds[spelled], trained[column], column in keys)

    def _type(self, rows: StoredRows, column: str, plain: str, trained: str, is_key: bool) -> str:
        """The type in which to read a column. As in a copy, whole numbers may have gained fractions."""
        held = "DOUBLE" if column in rows.untyped else rows.hints.get(column, plain)
        if (held, trained) == ("DOUBLE", "BIGINT"):
            return trained if is_key or column in rows.untyped else held
        is_json = self.dialect is MYSQL and (held, trained) == ("VARCHAR", "VARCHAR[]")
        if trained in (held, plain) or is_json or (held == "BIGINT" and trained in ("DOUBLE", "BOOLEAN")):
            return trained
        raise InputError(
            f"{rows.place}: column {column!r} is stored as {held}, and was {trained} when the model was trained. "
            f"Change its type, or read it through a view that casts it. {INSTEAD}"
        )


def _eligible(run: "Run", source: Any, at: str | datetime) -> pd.DataFrame:
    """Copies the entity's keys, and what the task's `where` reads."""
    needed = needed_columns(run.manifest, [], with_where=True)
    with closing(Engine(run.connect(source, needed))) as engine:
        respell(engine, run.categories)
        return eligible_rows(Timeline(engine, run.manifest.visibility), run.manifest.task, at)


def _query(compiler: Compiler, stored: _Stored, select: str) -> Sequence[Sequence[Any]]:
    """Run a SELECT over the `raw` and `timeline` views, written in DuckDB's SQL, in the database."""
    dialect, query = stored.dialect, compiler.translator.tree(select)
    reads = frozenset(("timeline", table) for _, table in query.meta["reads"])
    # A statement always defines the task rows and the labels, though this one reads neither.
    labels = dialect.inline(compiler.label_types, compiler.label_rows()[:1]) if compiler.has_labels else ""
    given = dialect.inline(compiler.given, [tuple(ANY_VALUE[kind] for kind in compiler.given.values())])
    statements = Statements(compiler, given, labels, stored.tables.__getitem__, stored.columns)
    reader = Compiled(Feature(name="", sql=select), "", {}, frozenset(), None, reads)
    try:
        return stored.database.query(
            dialect.prefix + statements.with_tables(compiler.translator.render(query), [reader])
        )
    except QueryError as error:
        raise InputError(f"{stored.database.name} could not check its tables: {error}. {INSTEAD}") from None


def _require_known_spellings(run: "Run", tally: Tally) -> None:
    """The exported SQL compares text exactly."""
    types = {table: tally.timeline.engine.types[table] for table in tally.timeline.tables}
    for table, columns in find_respellings(tally.query, types, run.categories).items():
        for column, changes in columns.items():
            new, known = next(iter(changes.items()))
            raise InputError(
                f"{table}.{column} has {new!r} where training had {known!r}, and the database would take it for "
                f"another value. Leave out --in-database, and Relforge reads it as the known one. {OVERRIDE}"
            )


def _compute(script: Script, stored: _Stored, rows: pd.DataFrame) -> Values:
    compiler, dialect = script.compiler, script.dialect
    numbered = [(*row, number) for number, row in enumerate(rows.astype(object).itertuples(index=False))]
    labels = dialect.inline(compiler.label_types, compiler.label_rows()) if compiler.has_labels and numbered else ""
    given = dialect.inline(compiler.given, numbered)
    statements = Statements(compiler, given, labels, stored.tables.__getitem__, stored.columns)

    def fetch(select: str) -> Sequence[Sequence[Any]]:
        try:
            return stored.database.query(dialect.prefix + select) if numbered else []
        except QueryError as error:
            raise InputError(f"{stored.database.name} could not compute the features: {error}. {INSTEAD}") from None

    columns: Values = {}
    result = fetch(statements.values(script.values))
    positions = {name: i for i, name in enumerate((name for f in script.values for name in f.outputs), 1)}
    for compiled in script.values:
        columns |= _arranged(compiled, result, positions, len(rows))
    for bag in script.bags:
        positions = dict(zip(bag.outputs, (2, 3), strict=True))
        columns |= _arranged(bag, fetch(statements.bags([bag])), positions, len(rows))
    return columns


def _arranged(compiled: Compiled, result: Sequence[Sequence[Any]], positions: Mapping[str, int], size: int) -> Values:
    arrays = [pa.array([row[0] for row in result], pa.int64())]
    for name in compiled.outputs:
        kind, arrow = (str, pa.string()) if name in compiled.texts else (float, pa.float64())
        cells = (row[positions[name]] for row in result)
        arrays.append(pa.array([None if cell is None else kind(cell) for cell in cells], arrow))
    return to_values(compiled.feature, pa.table(arrays, ["", *compiled.outputs]), size)
