"""Labels that the user made: a file, a DataFrame or a query."""

import duckdb
import pandas as pd
import pyarrow as pa

from relforge.database.engine import Engine
from relforge.database.sql import equal, quote
from relforge.database.visibility import TIME, Visibility, time_sources
from relforge.errors import InputError
from relforge.tasks.examples import CUTOFF
from relforge.tasks.labelled import LABEL, SPLIT, Labelled
from relforge.tasks.names import find
from relforge.tasks.record import Record
from relforge.tasks.sheet import Sheet
from relforge.tasks.task import Task
from relforge.tasks.times import parse_span


def given_labels(engine: Engine, task: Task, visibility: Visibility) -> Labelled:
    key = engine.database.schema.tables[task.entity].primary_key
    types = {column: engine.types[task.entity][column] for column in key} | {CUTOFF: "TIMESTAMP"}
    if task.sql is not None:
        sheet = Sheet(_run(engine, task.sql), "the result of `sql`", types)
    else:
        sheet = Sheet(task.labels, "the labels DataFrame", types)
    timed = _has_cutoffs(sheet, task, key)
    identity = key + [CUTOFF] * timed
    split = task.split if isinstance(task.split, str) else None
    if task.split is None:
        split = find("split", sheet.columns) or find("split_0", sheet.columns)
    frame = sheet.read(engine, identity, {LABEL: "label"} | ({SPLIT: split} if split else {}))
    horizon = parse_span(task.horizon) if task.horizon and timed else None
    labelled = Labelled(frame, visibility.model_copy(update={"timed": timed}), sheet.name, horizon)
    labelled.drop(frame[LABEL].isna(), f"of {sheet.name} with no label")
    _drop_repeats(labelled, identity)
    _match_entities(engine, labelled, key)
    return labelled


def _run(engine: Engine, sql: str) -> pa.Table:
    try:
        statements = duckdb.extract_statements(sql)
        if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
            raise InputError("`sql` must be a single SELECT that returns the entity's key, `label` and any `cutoff`.")
        engine.execute("SET search_path = 'raw'")
        return engine.arrow(sql)
    except duckdb.Error as error:
        problem = " ".join(str(error).split("\n\nLINE")[0].split())
        raise InputError(f"`sql` failed: {problem} Write it in DuckDB's SQL, over the source's tables.") from None
    finally:
        engine.execute("RESET search_path")


def _has_cutoffs(sheet: Sheet, task: Task, key: list[str]) -> bool:
    """Without cutoffs a row sees the whole database, so any sign that the user meant to give them stops the task."""
    timed = bool(find(CUTOFF, sheet.columns))
    if timed and task.static:
        raise InputError(f"The task is `static`, but {sheet.name} has a `cutoff` column. Remove one of them.")
    if not timed and not task.static:
        times = [column for column in sheet.time_columns if not find(column, key)]
        if times or task.horizon:
            sign = f"has the time column {times[0]!r}" if times else "goes with a `horizon`"
            raise InputError(
                f"{sheet.name} {sign} but has no `cutoff`. Name the column with the time of each prediction `cutoff`, "
                "or set `static: true` to let every row see the whole database."
            )
    return timed


def _drop_repeats(labelled: Labelled, identity: list[str]) -> None:
    if not labelled.frame.duplicated(identity).any():
        return
    labelled.drop(labelled.frame.duplicated(), f"repeated in {labelled.origin}")
    clashing = labelled.frame[labelled.frame.duplicated(identity, keep=False)].sort_values(identity)
    if len(clashing):
        first, second = clashing.iloc[:2].to_dict("records")
        what, column = ("labels", LABEL) if first[LABEL] != second[LABEL] else ("splits", SPLIT)
        row = ", ".join(f"{name} {first[name]}" for name in identity)
        raise InputError(f"{labelled.origin} gives {row} two {what}: {first[column]} and {second[column]}. Keep one.")


def _match_entities(engine: Engine, labelled: Labelled, key: list[str]) -> None:
    """Drop labels of unknown entities, and see whether the cutoffs are the entities' own times."""
    rule, schema, frame = labelled.visibility, engine.database.schema, labelled.frame
    if frame.empty:
        return
    engine.store("_rf_given", frame[key + [CUTOFF] * rule.timed].assign(_rf_row=range(len(frame))))
    on = equal("g", key, "e", key)
    unknown = engine.frame(f"SELECT _rf_row FROM _rf_given AS g ANTI JOIN raw.{quote(rule.entity)} AS e ON {on}")
    if rule.timed and (schema.tables[rule.entity].time or time_sources(schema, rule.entity)):
        source = f"_rf_given AS g JOIN ({Record(engine, rule).definition(rule.entity)}) AS e ON {on}"
        share = engine.value(f"SELECT avg((g.{CUTOFF} = e.{TIME})::INT) FROM {source}")
        labelled.visibility = rule.model_copy(update={"own_time": (share or 0) > 0.5})
    engine.execute("DROP TABLE _rf_given")
    if len(unknown):
        example = ", ".join(f"{name} {frame[name].iloc[unknown['_rf_row'].min()]}" for name in key)
        if 2 * len(unknown) > len(frame):
            raise InputError(
                f"{len(unknown):,} of the {len(frame):,} rows of {labelled.origin} name no row of {rule.entity}, "
                f"such as {example}. Check `entity` and the key column."
            )
        labelled.drop(pd.Series(frame.index.isin(unknown["_rf_row"])), f"that {rule.entity} lacks, such as {example}")
