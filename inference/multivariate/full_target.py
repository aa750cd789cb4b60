"""A full noise covariance as the engines see it."""

import math

import numpy as np

from bayesaudit.inference.multivariate.full_posterior import FullPosterior
from bayesaudit.inference.target import Target
from bayesaudit.models.distributions.inverse_wishart import log_determinant
from bayesaudit.models.layout import Draws
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.linear_algebra import triangular_inverse
from bayesaudit.numerics.native import kernel


@kernel
def _log_density(point: Vector, gradient: Vector, data: Vector) -> float:
    size, outputs = int(data[0]), int(data[1])
    constant, exponent, root_df, step = data[2], data[3], data[4], data[5]
    base = data[6:].reshape(outputs, outputs)
    coefficients = size * outputs

    # L, and M = C⁻¹L, in whose terms the squares are tr(M⁻¹ (df·I + UᵀU) M⁻ᵀ).
    root = np.zeros((outputs, outputs))
    relative = np.zeros((outputs, outputs))
    total, at = constant, coefficients
    for i in range(outputs):
        for j in range(i + 1):
            if j < i:
                root[i, j] = base[i, j] + base[i, i] * step * point[at]
            else:
                root[i, i] = base[i, i] * np.exp(step * point[at])
                total += (outputs + 1 - i - exponent) * step * point[at]
            left = root[i, j]
            for k in range(j, i):
                left -= base[i, k] * relative[k, j]
            relative[i, j] = left / base[i, i]
            at += 1

    by_relative = np.zeros((outputs, outputs))
    whitened, back = np.empty(outputs), np.empty(outputs)
    for row in range(size + outputs):
        for i in range(outputs):
            left = point[row * outputs + i] if row < size else root_df * (row - size == i)
            for k in range(i):
                left -= relative[i, k] * whitened[k]
            whitened[i] = left / relative[i, i]
            total -= whitened[i] ** 2 / 2
        for i in range(outputs - 1, -1, -1):
            left = whitened[i]
            for k in range(i + 1, outputs):
                left -= relative[k, i] * back[k]
            back[i] = left / relative[i, i]
            if row < size:
                gradient[row * outputs + i] = -back[i]
            for j in range(i + 1):
                by_relative[i, j] += back[i] * whitened[j]

    # The gradient in L is C⁻ᵀ times that in M, found in place from the last row up.
    for i in range(outputs - 1, -1, -1):
        for j in range(i + 1):
            for k in range(i + 1, outputs):
                by_relative[i, j] -= base[k, i] * by_relative[k, j]
            by_relative[i, j] /= base[i, i]
            slope = by_relative[i, j] * base[i, i]
            if j == i:
                slope = by_relative[i, i] * root[i, i] + outputs + 1 - i - exponent
            gradient[coefficients + i * (i + 1) // 2 + j] = step * slope
    return total


class FullTarget(Target):
    """Whitened coefficients U, then the rows of Σ's Cholesky factor L, with a log diagonal.

    Both are shifted and scaled by C, the factor of the pooled covariance of residuals and prior.
    """

    kernel = _log_density

    def __init__(self, posterior: FullPosterior) -> None:
        self.outputs, self.pooled = posterior.outputs, posterior.conjugate
        pooled, (outputs, size) = self.pooled, self.outputs.shape
        self.base, self.step = pooled.scale_root / math.sqrt(pooled.df), 1 / math.sqrt(pooled.df)
        self.count, self.lower = outputs * size, np.tril_indices(outputs)
        log_diagonal, order = np.log(np.diagonal(self.base)), np.arange(outputs)
        self.powers = outputs + 1.0 - order
        self.log_volume = float(
            outputs * (math.log(2) + log_determinant(pooled.spread) / 2)
            + len(self.lower[0]) * math.log(self.step)
            + (size + order + self.powers) @ log_diagonal
        )
        exponent = pooled.df + outputs + size + 1
        constant = posterior.log_evidence - pooled.log_normaliser
        constant += self.log_volume - exponent * log_diagonal.sum()
        numbers = [size, outputs, constant, exponent, math.sqrt(pooled.df), self.step]
        self.data = np.concatenate([numbers, self.base.ravel()])
        self.start = np.zeros(self.count + len(self.lower[0]))

    def constrain(self, points: Matrix) -> Draws:
        pooled, (outputs, size) = self.pooled, self.outputs.shape
        whitened = points[:, : self.count].reshape(-1, size, outputs)
        coefficients = pooled.as_written(pooled.centre + pooled.spread @ whitened @ self.base.T)
        steps, diagonal = self._steps(points), np.arange(outputs)
        steps[:, diagonal, diagonal] = np.exp(steps[:, diagonal, diagonal])
        roots = np.tril(self.base, -1) + np.diagonal(self.base)[:, None] * steps
        return self.outputs.full_draws(coefficients.mT, roots)

    def log_jacobian(self, points: Matrix) -> tuple[Vector, Matrix]:
        slopes = np.concatenate(
            [np.zeros(self.count), self.step * np.diag(self.powers)[self.lower]]
        )
        return self.log_volume + points @ slopes, np.tile(slopes, (len(points), 1))

    def own_axes(self) -> Matrix:
        pooled, axes = self.pooled, np.eye(len(self.start))
        whitening = pooled.rows[:, : pooled.size] @ pooled.as_shifted(np.eye(pooled.size))
        axes[: self.count, : self.count] = np.kron(whitening, triangular_inverse(self.base))
        return axes

    def _steps(self, points: Matrix) -> Array:
        steps = np.zeros((len(points), *self.base.shape))
        steps[:, *self.lower] = self.step * points[:, self.count :]
        return steps
