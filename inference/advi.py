"""Mean-field ADVI, factorised over the model's own parameters so that it shows what that costs."""

import numpy as np

from bayesaudit.data.arrays import Matrix, Vector
from bayesaudit.inference.variational import engine
from bayesaudit.models.target import Target


class MeanField:
    """One log sd for each of the model's parameters."""

    def __init__(self, target: Target, whitening: Matrix) -> None:
        axes = target.own_axes()
        axes = np.eye(len(whitening)) if axes is None else axes
        # Each axis starts at the width of the posterior along it.
        self.axes = axes / np.linalg.norm(np.linalg.solve(whitening, axes), axis=0)
        self.size = len(whitening)
        self.pairs = max(256, self.size + 64)

    def root(self, free: Vector) -> Matrix:
        return self.axes * np.exp(free)

    def log_determinant(self, free: Vector) -> float:
        return float(free.sum())

    def slope(self, free: Vector, gradients: Matrix, normals: Matrix) -> Vector:
        return (gradients @ self.axes * normals).mean(axis=0) * np.exp(free) + 1


run = engine(MeanField)
