"""The linear model on similarities to training rows. On few rows, its smooth boundaries are what trees lack."""

import numpy as np

from relforge.ml.learners.linear import Linear

LANDMARKS = 500
GAIN = 10
"""Puts similarities on the scale that the linear model's penalties are made for."""
PATH_POINTS = 8


class Kernel(Linear):
    def contributions(self, x: np.ndarray) -> np.ndarray:
        """Aumann-Shapley values: the gradient, summed along the line from the typical row to this one."""
        z, landmarks, width = super()._expand(x), self.state["landmarks"], self.state["width_of_kernel"]
        parts = []
        for weights in self.state["weights"] @ self.state["whitening"].T:
            gradient = np.zeros(z.shape)
            for position, share in zip(*np.polynomial.legendre.leggauss(PATH_POINTS), strict=True):
                point = z * (position + 1) / 2
                pulls = self._similarities(point) * weights * share / 2
                gradient += 2 * width * (pulls @ landmarks - pulls.sum(axis=1, keepdims=True) * point)
            parts.append(z * gradient)
        return self._by_column(parts, x.shape[1])

    def _learn_scales(self, x: np.ndarray) -> None:
        super()._learn_scales(x)
        z = super()._expand(x)
        self.state["landmarks"] = landmarks = np.random.default_rng(self.recipe.seed).permutation(z)[:LANDMARKS]
        self.state["width_of_kernel"] = np.array(0.5 / (z.var(axis=0).sum() or 1))
        values, vectors = np.linalg.eigh(self._similarities(landmarks))
        self.state["whitening"] = GAIN * vectors / np.sqrt(np.maximum(values, 1e-4))

    def _expand(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(self._similarities(super()._expand(x)) @ self.state["whitening"])

    def _similarities(self, z: np.ndarray) -> np.ndarray:
        z, landmarks = z.astype(float), self.state["landmarks"].astype(float)
        distances = (z**2).sum(axis=1)[:, None] + (landmarks**2).sum(axis=1) - 2 * z @ landmarks.T
        return np.asarray(np.exp(-self.state["width_of_kernel"] * distances))
