"""Check that a run's exported SQL, run by each engine's own client, gives what `relforge features` gives.

python -m relforge.evals.export_agreement RUN SOURCE --postgres URL --mysql URL --spark

It copies the needed tables into a new database on each server, and drops that afterwards.
"""

import json
import sys
import tempfile
import time
from argparse import ArgumentParser
from collections.abc import Callable, Collection, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from relforge.database.connect import connect
from relforge.database.engine import Engine
from relforge.database.sql import quote
from relforge.evals.sql_clients import Client, DuckDB, MariaDB, Psql, Spark
from relforge.features.export.script import BAGS_FILE, VALUES_FILE
from relforge.features.values import Bag, Values
from relforge.runs.needs import needed_columns
from relforge.runs.run import Run, load
from relforge.tasks.prepare import prepare

TOLERANCE = 1e-4
ROWS_TABLE = "task_rows"


@dataclass(frozen=True)
class Agreement:
    """`worst` is the largest difference, relative to the value where that is above 1. `wrong` has an example each."""

    compared: int
    worst: float
    wrong: dict[str, str]


def load_tables(client: Client, engine: Engine, columns: Mapping[str, Collection[str]] | None = None) -> None:
    """The engine's tables, or these columns of them, with indexes on their keys."""
    for name, wanted in (columns or engine.types).items():
        table, spec = engine.arrow(f"FROM raw.{quote(name)}"), engine.database.schema.tables[name]
        keys = [spec.primary_key, *(link.columns for link in spec.foreign_keys)]
        kept = [column for column in table.column_names if column in wanted]
        client.load(name, table.select(kept), [key for key in keys if key and set(key) <= set(kept)])


def load_rows(client: Client, rows: pd.DataFrame) -> None:
    times = dict.fromkeys(rows.select_dtypes("datetime"), "datetime64[us]")
    client.load(ROWS_TABLE, pa.Table.from_pandas(rows.astype(times), preserve_index=False))


def agreement(client: Client, files: Mapping[str, str], rows: pd.DataFrame, expected: Values) -> Agreement:
    """Run the files of an export, and compare every value. `rows` must be distinct."""
    results = {name: client.run(script) for name, script in files.items()}
    known = pd.MultiIndex.from_frame(rows)

    def positions(result: pd.DataFrame) -> np.ndarray:
        return known.get_indexer(pd.MultiIndex.from_frame(result[list(rows)].astype(rows.dtypes)))

    order = positions(results[VALUES_FILE])
    if sorted(order) != list(range(len(rows))):
        return Agreement(0, np.inf, {"the rows": f"{len(order)} came back for {len(rows)}"})
    values, compared, worst, wrong = results[VALUES_FILE].iloc[np.argsort(order)], 0, 0.0, {}
    for name, column in expected.items():
        if isinstance(column, Bag):
            long, cells = results[BAGS_FILE], column.amounts.tocoo()
            ours = pd.Series(cells.data, [cells.row, column.items[cells.col]], float)
            theirs = ours[:0]
            if len(long) and len(long := long[long.iloc[:, -3] == name]):
                places = pd.MultiIndex.from_arrays([positions(long), long.iloc[:, -2].to_list()])
                theirs = pd.Series(long.iloc[:, -1].astype(float).array, places)
            ours, theirs = (side.fillna(0) for side in ours.align(theirs))
        else:
            ours, theirs = pd.Series(column), values[name].reset_index(drop=True)
        if isinstance(column, pd.Categorical):
            errors = (ours.astype(object) != theirs.astype(object)).astype(float)
        else:
            errors = (ours - theirs.astype(float)).abs() / np.maximum(1, ours.abs())
        errors = errors.fillna(np.inf).mask(ours.isna() & theirs.isna(), 0)
        compared, worst = compared + len(errors), max(worst, np.max(errors.to_numpy(), initial=0))
        if (errors > TOLERANCE).any():
            at = errors.idxmax()
            wrong[name] = f"{(errors > TOLERANCE).sum()} differ; at {at}, {theirs[at]!r} should be {ours[at]!r}"
    return Agreement(compared, float(worst), wrong)


def measure(run: Run, source: str, clients: list[Callable[[], Client]], size: int) -> bool:
    """Print a line of JSON for each engine, and say whether all of them agree."""
    database, agreed = connect(source, run.manifest.database), True
    with closing(Engine(database)) as engine:
        rows = prepare(engine, run.manifest.task, run.manifest.settings.seed).rows.drop_duplicates()
        rows = rows.sample(min(size, len(rows)), random_state=0).reset_index(drop=True)
        (batch,) = run.batches(database, rows)
        for opened in clients:
            with opened() as client:
                load_tables(client, engine, needed_columns(run.manifest, run.kept.queries, with_where=False))
                load_rows(client, rows)
                exported, began = run.export(client.dialect.name, rows_table=ROWS_TABLE), time.monotonic()
                expected = {name: column for name, column in batch.columns.items() if name not in exported.left_out}
                found = agreement(client, exported.files, rows, expected)
            facts = {"dialect": exported.dialect, "rows": len(rows), "features": len(expected), **vars(found)}
            facts |= {"left_out": exported.left_out, "seconds": round(time.monotonic() - began, 1)}
            sys.stdout.write(json.dumps(facts) + "\n")
            sys.stdout.flush()
            agreed &= not (found.wrong or exported.left_out)
    return agreed


def main() -> int:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("source")
    parser.add_argument("--rows", type=int, default=2000, help="how many of the task's rows to sample")
    parser.add_argument("--postgres", metavar="URL")
    parser.add_argument("--mysql", metavar="URL")
    parser.add_argument("--spark", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        others = {Psql: args.postgres, MariaDB: args.mysql, Spark: args.spark and Path(folder)}
        clients: list[Callable[[], Client]] = [partial(client, place) for client, place in others.items() if place]
        return 0 if measure(load(args.run), args.source, [DuckDB, *clients], args.rows) else 1


if __name__ == "__main__":
    sys.exit(main())
