"""Columns that give the target away: copies of it, and columns that are written together with it."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from relforge.database.dependence import delays, follows, groupings
from relforge.database.engine import Engine
from relforge.database.schema import Relationship
from relforge.database.sql import equal, literal, quote
from relforge.database.visibility import NEVER, TIME, Timeline
from relforge.tasks.examples import CUTOFF, Examples

SAMPLE_ROWS = 2000
MIN_ROWS = 20
CERTAIN = 0.98
MAX_STARTS = 4


def find_target_leaks(engine: Engine, examples: Examples) -> dict[tuple[str, str], str]:
    """The reason against each suspect (table, column), from what a sample of the training rows may see.

    Any task is checked for copies, in the entity's table and its neighbours. When an existing column is predicted, or
    a row at its own time, the other columns of its table are also checked for having been written with the outcome.
    """
    timeline, rule = Timeline(engine, examples.visibility), examples.visibility
    entity = rule.entity
    if entity not in timeline.tables or not set(timeline.entity_key) <= set(timeline.columns(entity)):
        return {}
    labels = store_sample(timeline, examples)
    numeric = examples.type == "regression"
    found = {}
    for table, cells in _neighbours(timeline):
        own = table == entity and (rule.target is not None or rule.own_time)
        unlabelled = _unlabelled(timeline, examples, list(cells)) if own else None
        target = labels[cells.index]
        for column in cells:
            values = cells[column]
            if _is_copy(values, target, numeric):
                found[table, column] = "it copies the target"
            elif (table == entity or timeline.own_items(table)) and not numeric and _names_the_class(values, target):
                found[table, column] = "the target can be read from it"
            elif unlabelled is not None and (reason := _written_with(values, target, numeric, unlabelled[column])):
                found[table, column] = reason
        if table == entity and rule.own_time:
            for column in _rest_together(cells, target):
                found.setdefault((table, column), "it is one of the columns that stay blank unless the target is met")
            for column in _dates_that_decide(timeline, cells, target):
                found.setdefault((table, column), "the target can be worked out from the time until it")
    return found


def decides(date: pd.Series, starts: dict[str, pd.Series], cells: pd.DataFrame, target: np.ndarray) -> bool:
    """Whether the target follows from the time between one of `starts` and `date`, perhaps with one of `cells`."""
    labels, groups = pd.Series(target, date.index), groupings(cells)
    return any(follows(labels, delay, groups) for delay in delays(date, starts))


def store_sample(timeline: Timeline, examples: Examples) -> np.ndarray:
    """Store training rows, one an entity, with their position and the moment that they see. Return their labels."""
    train = np.flatnonzero(examples.split == "train")
    chosen = np.random.default_rng(0).choice(train, min(len(train), 2 * SAMPLE_ROWS), replace=False)
    chosen = chosen[~examples.rows.iloc[chosen].duplicated(timeline.entity_key).to_numpy()][:SAMPLE_ROWS]
    rows = examples.rows.iloc[chosen]
    sample = rows[timeline.entity_key].assign(_rf_row=np.arange(len(rows)))
    if examples.visibility.timed:
        sample["_rf_as_of"] = rows[CUTOFF].clip(upper=examples.visibility.freeze)
    timeline.engine.store("_rf_suspects", sample)
    return examples.labels[chosen].astype(float)


def _neighbours(timeline: Timeline) -> Iterator[tuple[str, pd.DataFrame]]:
    """The visible cells of the entity's table, then of one row of each table next to it, by sample position."""
    entity, key = timeline.visibility.entity, tuple(timeline.entity_key)
    as_of = "s._rf_as_of" if timeline.visibility.timed else NEVER
    steps = [Relationship(entity, key, entity, key)]
    steps += [link for link in timeline.relationships if link.child == entity != link.parent]
    steps += [
        Relationship(entity, link.key, link.child, link.columns)
        for link in timeline.relationships
        if link.parent == entity != link.child
    ]
    for step in steps:
        table = step.parent
        if not (columns := _candidates(timeline, table, step.key)):
            continue
        cells = ", ".join(f"{timeline.cell(table, c, 't', as_of)} AS {quote(c)}" for c in columns)
        frame = timeline.engine.frame(
            f"SELECT s._rf_row, {cells} FROM _rf_suspects AS s "
            f"JOIN {timeline.view(entity)} AS e ON {equal('s', key, 'e', key)} "
            f"JOIN {timeline.view(table)} AS t ON {equal('e', step.columns, 't', step.key)} "
            f"WHERE {timeline.row_test(table, 't', as_of, 'e')} "
            f"QUALIFY row_number() OVER (PARTITION BY s._rf_row ORDER BY {_shuffled(columns)}) = 1"
        )
        if len(frame) >= MIN_ROWS:
            yield table, frame.set_index("_rf_row")


def _shuffled(columns: list[str]) -> str:
    """An order that is arbitrary, yet the same wherever the rows lie in the file."""
    return f"hash({', '.join(f't.{quote(column)}' for column in columns)})"


def _candidates(timeline: Timeline, table: str, joined: tuple[str, ...]) -> list[str]:
    spec, rule = timeline.schema.tables[table], timeline.visibility
    kept = {*joined, *spec.primary_key, timeline.clock(table), spec.time, rule.target if table == rule.entity else None}
    return [name for name, kind in timeline.columns(table).items() if name not in kept and kind != "VARCHAR[]"]


def _unlabelled(timeline: Timeline, examples: Examples, columns: list[str]) -> pd.DataFrame:
    """Rows of the training period in which the target column is empty."""
    rule = examples.visibility
    table = timeline.schema.tables[rule.entity]
    if rule.target is None:
        return pd.DataFrame(columns=columns)
    empty = f"SELECT * FROM {timeline.rows(rule.entity)} AS e WHERE {quote(rule.target)} IS NULL"
    period = "TRUE"
    if timeline.is_timed(rule.entity):
        period = f"t.{TIME} <= {literal(examples.rows[CUTOFF][examples.split == 'train'].max().to_pydatetime())}"
    return timeline.engine.frame(
        f"SELECT {', '.join(f't.{quote(c)}' for c in columns)} FROM {timeline.view(rule.entity)} AS t "
        f"SEMI JOIN ({empty}) AS u ON {equal('t', table.primary_key, 'u', table.primary_key)} "
        f"WHERE {period} ORDER BY {_shuffled(columns)} LIMIT {SAMPLE_ROWS}"
    )


def _dates_that_decide(timeline: Timeline, cells: pd.DataFrame, target: np.ndarray) -> list[str]:
    """Dates that were taken for plans, and turn out to be the outcome."""
    dates = {name: cells[name] for name in cells.select_dtypes("datetime") if cells[name].count()}
    if not dates:
        return []
    cutoffs = timeline.engine.frame("SELECT _rf_row, _rf_as_of FROM _rf_suspects").set_index("_rf_row")["_rf_as_of"]
    starts, found = {CUTOFF: cutoffs[cells.index]}, []
    for name in sorted(dates, key=lambda name: likeness_to_a_plan(dates[name], starts[CUTOFF]), reverse=True):
        if decides(dates[name], starts, cells, target):
            found.append(name)
        elif len(starts) <= MAX_STARTS:
            starts[name] = dates[name]
    return found


def likeness_to_a_plan(date: pd.Series, cutoffs: pd.Series) -> tuple[bool, int]:
    """Higher for a date that is rounder, and lies ahead by fewer different numbers of days."""
    days = date.dt.normalize()
    return bool((date == days).mean() > 0.9), -(days - cutoffs.dt.normalize()).nunique()


def _rest_together(cells: pd.DataFrame, target: np.ndarray) -> list[str]:
    """Like a player's figures, which are all 0 if he did not play. Alone, a rare one of them would pass any test."""
    outcomes = pd.Series(target).value_counts(normalize=True).head(3)
    for outcome in outcomes.index[outcomes.between(0.05, 0.95)]:
        inside, resting, any_active = target == outcome, [], np.zeros(len(target), bool)
        for column in cells:
            codes = pd.factorize(cells[column])[0]
            usual = np.bincount(codes[inside] + 1)[1:]
            active = (codes >= 0) & (codes != (usual.argmax() if len(usual) else -1))
            if active[inside].mean() <= (1 - CERTAIN) * active[~inside].mean():
                resting.append(column)
                any_active |= active
        if len(resting) > 1 and any_active[~inside].mean() >= 0.9:
            return [column for column in resting if cells[column].count()]
    return []


def _is_copy(values: pd.Series, target: np.ndarray, numeric: bool) -> bool:
    codes = _codes(values)
    if _determines(codes, _codes(target)) >= CERTAIN and _determines(_codes(target), codes) >= CERTAIN:
        return True
    return numeric and abs(_rank_correlation(values, target)) >= 0.999


def _names_the_class(values: pd.Series, target: np.ndarray) -> bool:
    """Like a status whose values were grouped to make the label."""
    return pd.api.types.is_string_dtype(values.dropna()) and _determines(_codes(values), _codes(target)) >= CERTAIN


def _written_with(values: pd.Series, target: np.ndarray, numeric: bool, unlabelled: pd.Series) -> str | None:
    codes = _codes(values)
    if numeric:
        if abs(_rank_correlation(values, target)) >= 0.995:
            return "it rises and falls exactly with the target"
        if values.nunique() <= MIN_ROWS and _explained(values, target, numeric) >= 0.995:
            return "the target can be read from it"
    elif max(_determines(groups, _codes(target)) for groups in (codes, _runs(values, target))) >= CERTAIN:
        return "the target can be read from it"
    if _only_set_with_target(values, target):
        return "it is filled in only for some of the target's values"
    if len(unlabelled) >= MIN_ROWS and _explained(values, target, numeric) >= 0.25:
        shared = values.isin(unlabelled.value_counts(dropna=False, normalize=True).loc[lambda s: s >= 0.005].index)
        blank = unlabelled.value_counts(dropna=False, normalize=True).iloc[0] >= CERTAIN
        if (blank and shared.mean() <= 0.8) or (unlabelled.nunique() <= len(unlabelled) / 5 and shared.mean() <= 0.2):
            return "it follows the target, and shows whether the target has been filled in"
    return None


def _only_set_with_target(values: pd.Series, target: np.ndarray) -> bool:
    """Like a reason for leaving, which exists for those who left and for nobody else."""
    filled, classes = values.notna().to_numpy(), _codes(target)
    return bool(classes.max() < MIN_ROWS and _determines(classes, filled.astype(int)) >= CERTAIN)


def _codes(values: pd.Series | np.ndarray) -> np.ndarray:
    return pd.factorize(values, use_na_sentinel=False)[0]


def _determines(groups: np.ndarray, outcome: np.ndarray) -> float:
    """The share of a constant guess's errors that knowing the group removes. A group's first row proves nothing."""
    width = outcome.max() + 1
    pairs, counts = np.unique(groups * width + outcome, return_counts=True)
    best = np.zeros(groups.max() + 1)
    np.maximum.at(best, pairs // width, counts)
    errors = len(outcome) - np.bincount(outcome).max()
    if errors < 5 or len(best) > len(outcome) / 4:
        return 0.0
    # With rare outcomes, rows alone in their group would look explained.
    alone = (np.bincount(groups)[groups] == 1) & (outcome != np.bincount(outcome).argmax())
    return float(1 - (len(outcome) - best.sum() + 0.5 * alone.sum()) / errors)


def _runs(values: pd.Series, target: np.ndarray) -> np.ndarray:
    """Numbers cut into as many ranges as there are classes, sized as if the classes lay in order along them."""
    if not pd.api.types.is_numeric_dtype(values):
        return np.zeros(len(values), int)
    ranks = values.astype(float).rank(na_option="top")
    sizes = ranks.groupby(target).agg(["mean", "size"]).sort_values("mean")["size"]
    return np.searchsorted(sizes.cumsum().to_numpy(), ranks.to_numpy())


def _rank_correlation(values: pd.Series, target: np.ndarray) -> float:
    """Spearman's, for numbers and text that holds them; 0 if fewer than half the rows have one."""
    if (
        not pd.api.types.is_numeric_dtype(values)
        and pd.to_numeric(values.dropna().head(20), errors="coerce").count() < 10
    ):
        return 0.0
    numbers = pd.to_numeric(values, errors="coerce").astype(float).to_numpy()
    known = ~np.isnan(numbers)
    pair = pd.DataFrame({"value": numbers[known], "target": target[known]})
    if known.sum() < max(MIN_ROWS, len(values) / 2) or (pair.nunique() < 3).any():
        return 0.0
    return float(pair.rank().corr().iloc[0, 1])


def _explained(values: pd.Series, target: np.ndarray, numeric: bool) -> float:
    """How much of the target's variation goes with the column, from 0 to 1."""
    ordered = pd.api.types.is_numeric_dtype(values) and values.nunique() > MIN_ROWS
    groups = _codes(values.astype(float).rank(pct=True).round(1) if ordered else values)
    if groups.max() > len(groups) / 10:
        groups = _codes(values.isna())
    if not numeric:
        return _determines(groups, _codes(target))
    ranks = pd.Series(target).rank()
    return float(ranks.groupby(groups).transform("mean").var() / (ranks.var() or 1))
