"""Full-rank ADVI: any Gaussian on the unconstrained scale."""

import numpy as np

from bayesaudit.inference.approximation.variational import engine
from bayesaudit.inference.target import Target
from bayesaudit.numerics.arrays import Array, Matrix, Vector


class FullRank:
    """A lower triangle in whitened coordinates: its log diagonal, then the entries below."""

    def __init__(self, target: Target, whitening: Array) -> None:
        self.whitening = whitening if whitening.ndim == 2 else np.diag(whitening)
        self.width = len(whitening)
        self.below = np.tril_indices(self.width, -1)
        self.size = self.width * (self.width + 1) // 2
        self.pairs = max(512, min(8 * self.width, self.width + 1000))

    def factor(self, free: Vector) -> Matrix:
        triangle = np.diag(np.exp(free[: self.width]))
        triangle[self.below] = free[self.width :]
        return self.whitening @ triangle

    def entropy_gain(self, free: Vector) -> float:
        return float(free[: self.width].sum())

    def gradient(self, free: Vector, gradients: Matrix, normals: Matrix) -> Vector:
        of_triangle = self.whitening.T @ (gradients.T @ normals) / len(normals)
        diagonal = np.diagonal(of_triangle) * np.exp(free[: self.width]) + 1
        return np.concatenate([diagonal, of_triangle[self.below]])


run = engine("fullrank_advi", FullRank, max_parameters=2500)
