"""From a pool of columns to a model: prune, choose a blend on the folds, and refit."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from threadpoolctl import threadpool_limits

from relforge.ml import metrics
from relforge.ml.blend import Blend, fit_blend
from relforge.ml.encoding import Code
from relforge.ml.folds import Fold, thin_common_class
from relforge.ml.learners import LEARNERS, Learner, Recipe
from relforge.ml.learners.trees import Trees
from relforge.ml.model import Model, ModelCard
from relforge.ml.outliers import find_outliers
from relforge.ml.target import Target
from relforge.ml.validation import CORES, Evaluation, Validator, threads_each

SIZES = (160, 64, 24, 8)
USUAL_STEPS = 4
FREE = 0.002
"""A shorter list costs nothing if its loss is within this share of the best."""
FEW_ROWS, MANY_ROWS = 3000, 8000
# The final fit of a binary task reads this many rows for each of the rare class, or this many in all.
ROWS_A_RARE_ROW, LEAST_THINNED = 12, 50_000


@dataclass(frozen=True)
class Design:
    """What the folds say about the final model. `evaluation` is the blend's; its last fold is the validation split."""

    names: list[str]
    steps: dict[Recipe, int]
    trained_on: float
    blend: Blend
    evaluation: Evaluation
    members: dict[str, Evaluation]

    @property
    def fold_scores(self) -> list[float]:
        target, folds = self.evaluation.target, zip(self.evaluation.labels, self.evaluation.raw, strict=True)
        return [metrics.score(target.metric, y, self.blend.decisions(target.predictions(raw))) for y, raw in folds]


def single(validator: Validator, fold: Fold, names: list[str], recipe: Recipe) -> Design:
    """One learner on all of `names`, stopped early on one fold."""
    evaluation = validator.evaluate(recipe, [fold], [names])
    blend = Blend(weights={str(recipe): 1})
    return Design(names, {recipe: evaluation.steps}, len(fold.train), blend, evaluation, {str(recipe): evaluation})


def prune(
    validator: Validator, folds: list[Fold], ranking: Evaluation, recipe: Recipe, deadline: float, rows: int
) -> Evaluation:
    """Cut the list while that costs nothing. `ranking` has the importance for each fold.

    `rows` will fit the final model. Where they are far more than a fold's, they find use for weaker columns too.
    """
    least = SIZES[0] if rows > 4 * len(folds[-1].train) else SIZES[1] if rows > 1.5 * len(folds[-1].train) else 0
    available = max(map(len, ranking.best(SIZES[0])))
    best = chosen = validator.evaluate(recipe, folds, ranking.best(SIZES[0]), deadline)
    for size in (size for size in SIZES if least <= size < 0.8 * available):
        if time.monotonic() > deadline:
            break
        shorter = validator.evaluate(recipe, folds, chosen.best(size), deadline)
        cost = shorter.losses - best.losses
        # On few rows a shorter list often wins by luck, so doubt counts against it.
        if time.monotonic() > deadline or cost.mean() + cost.std() / np.sqrt(len(cost)) / 2 > FREE * best.losses.mean():
            break
        chosen, best = shorter, min(best, shorter, key=lambda evaluation: evaluation.losses.mean())
    return chosen


def quick_recipe(target: Target, labels: np.ndarray, seed: int) -> Recipe:
    """What judges features. Unless it scales as the final model will, it favours those that only imitate scaling."""
    return Recipe(variant="quick", scaled=target.type == "regression" and _is_skewed(labels), seed=seed)


def _is_skewed(labels: np.ndarray) -> bool:
    return bool((labels >= 0).mean() > 0.9 and labels.std() > 0.8 * abs(labels.mean()))


def recipes_for(target: Target, labels: np.ndarray, seed: int) -> list[Recipe]:
    """The candidates for the blend, most promising first."""
    scaled = quick_recipe(target, labels, seed).scaled
    recipes = [Recipe(scaled=True, seed=seed)] * scaled + [Recipe(seed=seed)]
    if target.metric == "rmse" and _is_skewed(labels) and labels.min() >= 0:
        recipes.append(Recipe(variant="counts", seed=seed))
    recipes += [Recipe(learner="linear", seed=seed), Recipe(variant="random", scaled=scaled, seed=seed)]
    recipes += [Recipe(learner="kernel", seed=seed)] * (len(labels) < FEW_ROWS and target.type != "multiclass")
    # A second booster adds least where it costs most.
    return recipes + [Recipe(learner="xgboost", seed=seed)] * (len(labels) * max(1, target.classes - 2) < MANY_ROWS)


def design(
    validator: Validator, folds: list[Fold], pruned: Evaluation, recipes: list[Recipe], deadline: float
) -> Design:
    names = [list(fold) for fold in pruned.importance]
    members: dict[Recipe, Evaluation] = {}
    for recipe in recipes:
        if time.monotonic() < deadline and not (member := validator.evaluate(recipe, folds, names, deadline)).is_cut:
            members[recipe] = member
    if not members:  # out of time: the learner that pruned takes long strides, and is measured already
        members = {recipes[0].model_copy(update={"variant": "quick"}): pruned}
    final = list(pruned.shares)[: max(map(len, names))]
    steps = {recipe: max(member.steps, USUAL_STEPS * member.is_cut) for recipe, member in members.items()}
    return _blended(validator, folds, final, steps, pruned, members)


def small(validator: Validator, folds: list[Fold], names: list[str], recipe: Recipe) -> Design:
    """One learner on a few columns, measured and calibrated as a blend is."""
    member = ranked = validator.evaluate(recipe, folds, [names] * len(folds))
    if len(names) < 2:
        ranked = replace(member, importance=[dict.fromkeys(names, 1.0)] * len(folds))
    elif not member.shares:  # only trees say how much each column matters
        trees = validator.evaluate(Recipe(variant="quick", seed=recipe.seed), folds[-1:], [names])
        ranked = replace(member, importance=trees.importance * len(folds))
    return _blended(validator, folds, names, {recipe: member.steps}, ranked, {recipe: member})


def _blended(
    validator: Validator,
    folds: list[Fold],
    names: list[str],
    steps: dict[Recipe, int],
    ranked: Evaluation,
    members: dict[Recipe, Evaluation],
) -> Design:
    if ranked.target.type == "regression" and validator.labels.min() >= 0:
        ranked = replace(ranked, target=ranked.target.model_copy(update={"non_negative": True}))
    trained_on = float(np.mean([len(fold.train) for fold in folds]))
    named = {str(recipe): evaluation for recipe, evaluation in members.items()}
    return Design(names, steps, trained_on, *blend_members(ranked, named), named)


def blend_members(pruned: Evaluation, members: dict[str, Evaluation]) -> tuple[Blend, Evaluation]:
    pooled = {name: np.concatenate(member.raw) for name, member in members.items()}
    blend = fit_blend(pruned.target, np.concatenate(pruned.labels), pooled)
    raw = [blend.raw({name: member.raw[i] for name, member in members.items()}) for i in range(len(pruned.labels))]
    return blend, replace(pruned, raw=raw)


def at_latest_rate(model: Model, x: np.ndarray, labels: np.ndarray) -> Model:
    """A binary model, shifted towards the rate of the latest rows as far as chance does not explain the gap.

    A rate that has moved is likelier to stay than to return to the average of all history. No ranking changes.
    """
    predicted = model.predict(x)
    variance = float((predicted * (1 - predicted)).sum())
    surplus = float(labels.sum() - predicted.sum())
    if surplus**2 <= variance:
        return model
    rates = np.array([predicted.mean(), predicted.mean() + (surplus - variance / surplus) / len(labels)])
    shift = float(np.diff(model.card.target.raw(rates))[0])
    blend = model.card.blend.model_copy(update={"bias": [model.card.blend.bias[0] + shift]})
    return replace(model, card=model.card.model_copy(update={"blend": blend}))


def refit(plan: Design, codes: list[Code], x: np.ndarray, labels: np.ndarray, deadline: float = np.inf) -> Model:
    """Fit the blend's members on all rows. Each gets an equal part of the time that is left."""
    target, blend = plan.evaluation.target, plan.blend
    recipes = [recipe for recipe in plan.steps if str(recipe) in blend.weights]
    if not codes:
        blend = blend.model_copy(update={"weights": {}, "bias": np.atleast_1d(target.constant(labels)).tolist()})
        return Model(ModelCard(target=target, codes=[], recipes=[], blend=blend), [])
    outliers = find_outliers(codes, x, labels, plan.evaluation) if target.non_negative else None
    if outliers:
        usual = ~outliers.among(x)
        x, labels = x[usual], labels[usual]
    growth = len(labels) / plan.trained_on
    if target.type == "binary":
        size = max(LEAST_THINNED, ROWS_A_RARE_ROW * min(np.bincount(labels, minlength=2)))
        if size < len(labels):
            rows, shift = thin_common_class(
                np.arange(len(labels)), labels, size, np.random.default_rng(recipes[0].seed)
            )
            x, labels, growth = x[rows], labels[rows], size / plan.trained_on
            blend = blend.model_copy(update={"bias": [blend.bias[0] + shift * sum(blend.weights.values())]})
    threads, waves = threads_each(len(recipes), len(labels)), -(-len(recipes) // CORES)
    learners = [LEARNERS[recipe.learner](recipe, target, codes, threads) for recipe in recipes]

    def fit(position: int, learner: Learner) -> None:
        steps = plan.steps[learner.recipe]
        if isinstance(learner, Trees):
            is_paper = learner.recipe.variant == "paper"
            learner.care = 1 if is_paper or len(labels) > FEW_ROWS else 2
            steps = round(steps * growth**0.3)  # more rows bear more trees
        stop = time.monotonic() + (deadline - time.monotonic()) / (waves - position // CORES)
        for _ in islice(learner.steps(x, labels, x[:0]), max(1, steps)):
            if time.monotonic() > stop:
                break

    with ThreadPoolExecutor(CORES) as pool, threadpool_limits(threads, "blas"):
        list(pool.map(fit, range(len(learners)), learners))
    return Model(ModelCard(target=target, codes=codes, recipes=recipes, blend=blend, outliers=outliers), learners)
