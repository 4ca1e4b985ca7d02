"""The rows that a random split must keep on one side: those of one subject, and copies."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from relforge.database.engine import Engine
from relforge.database.infer.names import is_id
from relforge.database.sql import equal, quote
from relforge.errors import InputError
from relforge.tasks.copies import comparable, disagreement, find_copies, is_clearly_less
from relforge.tasks.examples import CUTOFF, GROUP
from relforge.tasks.labelled import LABEL, SPLIT, Labelled
from relforge.tasks.names import column_name
from relforge.tasks.task import Task

LEAST_SUBJECTS = 30
MANY_SUBJECTS, FEW_ROWS = 100, 20
LEAST_REPEATS = 1.5
LARGEST_GROUP = 0.1
"""As a share of the rows. A larger one is a category, or a placeholder such as `unknown`."""


def add_groups(engine: Engine, labelled: Labelled, task: Task, classes: bool) -> set[tuple[str, str]]:
    """Fill the GROUP column if any rows belong together. Returns the columns that only name a row's subject.

    `hide` plays no part, so that hiding a column in the middle of a search leaves the split as it is.
    """
    frame = labelled.frame
    if labelled.visibility.timed and frame[CUTOFF].nunique() > 1:
        if task.group:
            raise InputError("`group` goes with a random split, and this task is split by time. Remove it.")
        return set()
    if task.group is False:
        return set()
    table = engine.database.schema.tables[task.entity]
    keys = {*table.primary_key, *(column for link in table.foreign_keys for column in link.columns)}
    cells = _cells(engine, labelled)
    labels = comparable(frame[LABEL], classes)
    if task.group:
        stated = column_name(task.group, task.entity, engine.types[task.entity])
        if stated not in cells:
            raise InputError(f"`group` names {stated}, which holds lists or the label. Name a column of ids.")
        subjects = {stated: _pairs(cells[stated])}
    else:
        subjects = dict(_subjects(cells, keys, engine.types[task.entity], labels, classes))
    measures = [column for column in engine.types[task.entity] if column in cells and _is_measure(cells[column])]
    absent = {*table.primary_key, *table.ignore, *subjects}
    # Given labels are often a column of the table too.
    absent |= {column for column in measures if np.array_equal(comparable(cells[column], classes), labels)}
    copies = find_copies(cells[[column for column in measures if column not in absent]], labels, classes)

    kept, named = np.zeros((2, 0), int), set()
    for column, pairs in [*subjects.items(), (None, copies)]:
        joined = np.hstack([kept, pairs])
        before, groups = _connect(kept, len(frame)), _connect(joined, len(frame))
        is_stated = bool(task.group and column)
        if not is_stated and (not pairs.size or not _suits_split(frame, groups, pairs)):
            continue
        if column in engine.types[task.entity] and column not in keys:
            named.add((task.entity, str(column)))
        if groups.max() < before.max():
            kept, frame[GROUP] = joined, groups
            labelled.notices.append(_notice(column, len(np.unique(pairs)), SPLIT in frame))
    return named


def _cells(engine: Engine, labelled: Labelled) -> pd.DataFrame:
    """For each labelled row, the entity's columns and its parents' foreign keys, but not what the label is made of."""
    entity, schema = labelled.visibility.entity, engine.database.schema
    key = schema.tables[entity].primary_key
    absent = {labelled.visibility.target, *(column for _, column in labelled.hidden)}
    types = engine.types[entity]
    selected = {name: f"e.{quote(name)}" for name in types if name not in absent and types[name] != "VARCHAR[]"}
    source = f"_rf_grouped AS r LEFT JOIN raw.{quote(entity)} AS e ON {equal('r', key, 'e', key)}"
    for number, link in enumerate(link for link in schema.relationships if link.child == entity):
        onward = [other.columns[0] for other in schema.tables[link.parent].foreign_keys if len(other.columns) == 1]
        if onward and not absent & set(link.columns):
            alias = f"p{number}"
            source += f" LEFT JOIN raw.{quote(link.parent)} AS {alias} ON {equal('e', link.columns, alias, link.key)}"
            selected |= {f"{link.parent}.{column}": f"{alias}.{quote(column)}" for column in onward}
    engine.store("_rf_grouped", labelled.frame[key].assign(_rf_row=range(len(labelled.frame))))
    listed = ", ".join(f"{sql} AS {quote(name)}" for name, sql in selected.items())
    cells = engine.frame(f"SELECT {listed} FROM {source} ORDER BY r._rf_row")
    engine.execute("DROP TABLE _rf_grouped")
    return cells


def _is_measure(values: pd.Series) -> bool:
    """Copies of a row may each have their own id, or time of loading."""
    return pd.api.types.is_float_dtype(values) or not values.is_unique


def _subjects(
    cells: pd.DataFrame, keys: set[str], types: dict[str, str], labels: np.ndarray, classes: bool
) -> Iterator[tuple[str, np.ndarray]]:
    """The columns whose values make many small groups that share their label, with the fewest groups first."""
    chance = 1 - ((np.bincount(labels) / len(labels)) ** 2).sum() if classes else 2 * labels.var()
    least = max(LEAST_SUBJECTS, 3 * (labels.max() + 1)) if classes else LEAST_SUBJECTS
    counts = cells.nunique().sort_values(kind="stable")
    for column in counts.index[counts >= least]:
        is_key = column in keys or column not in types
        if not is_key and types[column] not in ("BIGINT", "VARCHAR"):
            continue
        values = cells[column]
        values = values.mask(values.map(values.value_counts()) > LARGEST_GROUP * len(values))
        size = values.count() / counts[column]
        if size <= 1 or size > counts[column]:
            continue
        pairs = _pairs(values)
        # Larger groups, or fewer, could be towns or plans, unless they all but fix the label.
        share = 0.7 if counts[column] >= MANY_SUBJECTS and size <= FEW_ROWS else 0.2
        within = disagreement(labels[pairs[0]], labels[pairs[1]], classes)
        if not pairs.size or not is_clearly_less(within, chance, share, classes):
            continue
        if not is_key and types[column] == "BIGINT" and not is_id(column):
            if size < LEAST_REPEATS:  # Any amount repeats now and then.
                continue
            # Unlike two ids, two ages that follow each other are alike.
            firsts = labels[values.dropna().drop_duplicates().sort_values().index]
            if disagreement(firsts[1:], firsts[:-1], classes).mean() < (1 + share) / 2 * chance:
                continue
        yield column, pairs


def _pairs(values: pd.Series) -> np.ndarray:
    """Pairs of positions, as two rows, that chain the rows of each value together in a random order."""
    shuffled = values.dropna().sample(frac=1, random_state=0)
    previous = shuffled.index.to_series().groupby(shuffled).shift().dropna()
    return np.stack([previous.index.to_numpy(int), previous.to_numpy(int)])


def _connect(pairs: np.ndarray, rows: int) -> np.ndarray:
    graph = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(rows, rows))
    return connected_components(graph, directed=False)[1]


def _suits_split(frame: pd.DataFrame, groups: np.ndarray, pairs: np.ndarray) -> bool:
    """Folds imitate the split, so they keep together only what a given split does."""
    if np.bincount(groups).max() > LARGEST_GROUP * len(frame):
        return False
    if SPLIT not in frame:
        return True
    first, second = pd.factorize(frame[SPLIT])[0][pairs]
    return bool((first != second).mean() < 0.05)


def _notice(column: str | None, rows: int, given: bool) -> str:
    what = f"Rows with the same {column} ({rows:,} in all)" if column else f"{rows:,} rows have copies, which"
    where = "in one fold" if given else "on one side of the split"
    return f"{what} stay {where}, so scores are for ones not seen before. Set `group` to a column, or to `false`."
