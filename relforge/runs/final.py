"""From the search's kept features to the final model. Nothing here reads a test label."""

import time
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import pandas as pd

from relforge.engines import open_computer, open_worker
from relforge.features.compute import require
from relforge.features.edit import narrow, output_names
from relforge.features.feature import Feature
from relforge.features.library.drafting import slug
from relforge.features.rewrite import reads_labels
from relforge.features.values import Column, Values
from relforge.ml import training
from relforge.ml.encoding import Code, matrix
from relforge.ml.learners import Recipe
from relforge.ml.model import Model
from relforge.ml.training import Design
from relforge.runs.records import KeptColumn, KeptFeatures
from relforge.tools.workbench import LEAST_ROWS, WORKER_GB, Steps, Workbench

# The shares of a time budget by which each stage ends.
PRUNING_ENDS, DESIGN_ENDS, COMPUTING_ENDS, FITTING_ENDS = 0.58, 0.68, 0.78, 0.9
SAMPLE_ROWS = 2000
MATRIX_MEMORY_SHARE = 0.15
RANKING_METRICS = ("auroc", "average_precision")


@dataclass(frozen=True)
class Final:
    features: KeptFeatures
    design: Design
    model: Model
    training_labels: pd.DataFrame | None
    """What the features read as `training_labels`, if any does."""
    test_matrix: np.ndarray
    sample_matrix: np.ndarray
    """Some of the encoded training rows."""
    sample_rows: pd.DataFrame
    """Their keys and cutoffs."""

    @property
    def val_predictions(self) -> np.ndarray:
        """From before the model was refitted on the validation rows."""
        return self.model.card.target.predictions(self.design.evaluation.raw[-1])


def fit_final(
    bench: Workbench, steps: Steps, test_rows: pd.DataFrame, recipe: Recipe | None = None, prune: bool = True
) -> Final:
    """Prune, choose the blend and refit on train and validation. With a `recipe`, fit that alone on every column."""
    if recipe or bench.settings.preset == "paper":
        everything = bench.columns([feature for step in steps for feature in step])
        plan = training.single(bench.validator, bench.study.validation, everything, recipe or bench.recipe)
    else:
        plan = _design(bench, steps, prune)
    return fit_design(bench, steps, plan, test_rows)


def fit_design(bench: Workbench, steps: Steps, plan: Design, test_rows: pd.DataFrame, all_rows: bool = True) -> Final:
    """Fit on train and validation. Without `all_rows`, the search's sample of a very large task is enough."""
    study, codes = bench.study, bench.validator.codes(plan.names)
    kept, names = _name(bench, steps, [code.name for code in codes], plan.evaluation.shares)
    public = [code.model_copy(update={"name": names[code.name]}) for code in codes]
    others = study.other_rows.iloc[: _affordable_rows(bench, steps, codes, len(test_rows)) if all_rows else 0]
    labels = np.concatenate([study.labels, study.other_labels[: len(others)]])
    known, searched, tested = None, bench.validator.columns, bench.test_columns
    if labelled := {feature.id for step in steps for feature in step if reads_labels(feature)}.intersection(
        code.name.partition(":")[0] for code in codes
    ):
        # These features now read the validation labels too, so every row's values change.
        known = bench.training_labels(pd.concat([study.rows, others]), labels)
        searched, tested = (
            {n: c for n, c in at.items() if n.partition(":")[0] not in labelled} for at in (searched, tested)
        )
    x, done = np.empty((len(labels) + len(test_rows), sum(code.width for code in codes)), np.float32), 0
    for rows, computed in ((study.rows, searched), (others, {}), (test_rows, tested)):
        ready = {names[code.name]: computed[code.name] for code in codes if code.name in computed}
        _fill(x[done : done + len(rows)], bench, kept.queries, public, rows, ready, known)
        done += len(rows)
    model = training.refit(plan, public, x[: len(labels)], labels, bench.budget.at(FITTING_ENDS))
    if study.is_by_time and study.target.metric in RANKING_METRICS and bench.settings.preset != "paper":
        latest = study.validation.holdout
        model = training.at_latest_rate(model, x[latest], labels[latest])
    sample = np.unique(np.linspace(0, len(labels) - 1, SAMPLE_ROWS).astype(int))
    return Final(kept, plan, model, known, x[len(labels) :], x[sample], pd.concat([study.rows, others]).iloc[sample])


def _design(bench: Workbench, steps: Steps, prune: bool) -> Design:
    study, deadline = bench.study, bench.budget.at(DESIGN_ENDS)
    folds = study.final_folds
    if prune:
        searched, rows = bench.evaluate(steps), len(study.rows) + len(study.other_rows)
        # The validation fold ranks columns by what the other folds found, all of which lie in its training rows.
        ranking = replace(searched, importance=[*searched.importance[: len(folds) - 1], searched.shares])
        chosen = training.prune(bench.validator, folds, ranking, bench.recipe, bench.budget.at(PRUNING_ENDS), rows)
    else:
        names = bench.columns([feature for step in steps for feature in step])
        chosen = bench.validator.evaluate(bench.recipe, folds, [names] * len(folds), deadline)
    recipes = training.recipes_for(study.target, study.labels, bench.settings.seed)
    return training.design(bench.validator, folds, chosen, recipes, deadline)


def _name(
    bench: Workbench, steps: Steps, ids: list[str], shares: dict[str, float]
) -> tuple[KeptFeatures, dict[str, str]]:
    """The queries cut down to the kept columns, under distinct names; and those names by column id."""
    features = {feature.id: feature for step in steps for feature in step}
    taken = {name.lower() for name in (*bench.timeline.entity_key, "cutoff", "prediction")}
    names, columns = {}, []
    renamed: dict[str, dict[str, str]] = {}
    for name in sorted(ids, key=lambda name: -shares.get(name, 0)):
        key, _, column = name.partition(":")
        feature = features[key]
        options = (slug(f"{column} {i}" if i > 1 else column) for i in count(1))
        names[name] = next(option for option in options if option not in taken)
        taken.add(names[name])
        renamed.setdefault(key, {})[column] = names[name]
        meaning = feature.meanings.get(column) or column.replace("_", " ")
        columns.append(KeptColumn(name=names[name], meaning=meaning, importance=shares.get(name, 0)))
    return KeptFeatures(
        queries=[narrow(features[key], mapping) for key, mapping in renamed.items()], columns=columns
    ), names


def _affordable_rows(bench: Workbench, steps: Steps, codes: list[Code], test_rows: int) -> int:
    """How many rows beyond the search's sample fit in the time budget and the memory limit."""
    used = {code.name.partition(":")[0] for code in codes}
    seconds_a_row = sum(bench.computer.seconds.get(key, 0) for key in used) / len(bench.study.rows)
    rows = bench.budget.left_until(COMPUTING_ENDS) / (0.4 * seconds_a_row + 5e-6)
    if bench.settings.memory_limit:
        cells = MATRIX_MEMORY_SHARE * bench.settings.memory_limit * 2**30 / 4
        rows = min(rows, cells / max(1, sum(code.width for code in codes)) - len(bench.study.rows))
    return int(np.clip(rows - test_rows, 0, len(bench.study.other_rows)))


def _fill(
    x: np.ndarray,
    bench: Workbench,
    queries: list[Feature],
    codes: list[Code],
    rows: pd.DataFrame,
    ready: Values,
    labels: pd.DataFrame | None,
) -> None:
    """Encode the features of `rows` into `x`, computing those that are not `ready`."""
    missing = [query for query in queries if not set(output_names(query)) <= set(ready)]
    order = np.arange(len(rows))
    if missing:  # rows of one entity go together, so that each batch reads its own part of the events
        order = rows.reset_index(drop=True).sort_values(bench.timeline.entity_key, kind="stable").index.to_numpy()
    at_once = max(len(bench.study.rows), LEAST_ROWS)
    for batch in np.array_split(order, -(-len(rows) // at_once)) if codes and len(rows) else ():
        columns = {name: column[batch] for name, column in ready.items()}
        if missing:
            began = time.monotonic()
            columns |= _compute(bench, missing, rows.iloc[batch], labels)
            bench.feature_seconds += time.monotonic() - began
            bench.feature_values += len(batch) * (len(codes) - len(ready)) * (rows is not bench.study.rows)
        x[batch] = matrix(codes, columns, np.arange(len(batch)))


def _compute(
    bench: Workbench, queries: list[Feature], rows: pd.DataFrame, labels: pd.DataFrame | None
) -> dict[str, Column]:
    with open_computer(bench.timeline, rows, labels) as computer:
        outcomes = computer.compute(feature for feature in queries if feature.origin == "library")
    growth = 4 * max(1, len(rows) / len(bench.study.rows))
    gigabytes = bench.settings.memory_limit or 2 * WORKER_GB
    with closing(open_worker(bench.timeline, rows, growth * bench.settings.query_timeout, gigabytes)) as worker:
        outcomes |= {feature.id: worker.compute(feature) for feature in queries if feature.origin != "library"}
    return require(queries, outcomes)
