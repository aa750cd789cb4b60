"""Mean-field ADVI, factorised over the model's own parameters so that it shows what that costs."""

import numpy as np

from bayesaudit.data.arrays import Array, Matrix, Vector
from bayesaudit.inference.roots import pulled_back, whitened
from bayesaudit.inference.variational import engine
from bayesaudit.models.target import Target


class MeanField:
    """One log sd for each of the model's parameters."""

    def __init__(self, target: Target, whitening: Array) -> None:
        self.size = len(whitening)
        # Matching the draws' covariance needs more pairs than parameters: worth it while few.
        self.pairs = max(256, self.size + 64) if self.size <= 1000 else 128
        # Each axis starts at the width of the posterior along it.
        if (axes := target.own_axes()) is not None:
            self.axes = axes / np.linalg.norm(whitened(axes.T, whitening), axis=1)
        elif whitening.ndim == 2:
            self.axes = 1 / np.linalg.norm(np.linalg.inv(whitening), axis=0)
        else:
            self.axes = whitening

    def root(self, free: Vector) -> Array:
        return self.axes * np.exp(free)

    def log_determinant(self, free: Vector) -> float:
        return float(free.sum())

    def slope(self, free: Vector, gradients: Matrix, normals: Matrix) -> Vector:
        return (pulled_back(gradients, self.axes) * normals).mean(axis=0) * np.exp(free) + 1


run = engine("advi", MeanField)
