"""Blend a graph model's predictions with those from features."""

import numpy as np

from relforge.ml.target import Target


def mix(target: Target, features: np.ndarray, graph: np.ndarray, weight: float) -> np.ndarray:
    """A weighted mean on the scale on which models add up. `weight` is the graph model's."""
    return target.predictions((1 - weight) * target.raw(features) + weight * target.raw(graph))
