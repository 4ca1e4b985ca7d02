"""The learners that a model can blend."""

from relforge.ml.learners.base import Learner, Recipe
from relforge.ml.learners.extreme import XGBoost
from relforge.ml.learners.kernel import Kernel
from relforge.ml.learners.light import LightGBM
from relforge.ml.learners.linear import Linear
from relforge.ml.learners.multiple import Multiple

LEARNERS: dict[str, type[Learner]] = {
    "lightgbm": LightGBM,
    "xgboost": XGBoost,
    "linear": Linear,
    "kernel": Kernel,
    "multiple": Multiple,
}

__all__ = ["LEARNERS", "Learner", "Recipe"]
