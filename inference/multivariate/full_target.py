"""A full noise covariance as the engines see it."""

import math

import numpy as np

from bayesaudit.inference import wishart_kernel
from bayesaudit.inference.multivariate.full_posterior import FullPosterior
from bayesaudit.inference.target import Target
from bayesaudit.models.distributions.inverse_wishart import log_determinant
from bayesaudit.models.layout import Draws
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.linear_algebra import triangular_inverse
from bayesaudit.numerics.native import kernel


@kernel
def _log_density(point: Vector, gradient: Vector, data: Vector) -> float:
    return wishart_kernel.log_density(point, gradient, data)


class FullTarget(Target):
    """One block of `WishartCoordinates`, in which the coefficients are whitened."""

    kernel = _log_density

    def __init__(self, posterior: FullPosterior) -> None:
        self._outputs, self._conjugate = posterior.outputs, posterior.conjugate
        df, root = self._conjugate.df, self._conjugate.scale_root[None]
        self._coordinates = wishart_kernel.WishartCoordinates(
            np.array([df]), root, root / math.sqrt(df), self._conjugate.size
        )
        self.data = self._coordinates.data(posterior.log_evidence)
        self.start = np.zeros(len(self._coordinates))

    def constrain(self, points: Matrix) -> Draws:
        deviations, roots = (each[:, 0] for each in self._coordinates.parameters(points))
        return self._outputs.full_draws(self._conjugate.coefficients(deviations), roots)

    def log_jacobian(self, points: Matrix) -> tuple[Vector, Matrix]:
        conjugate, (values, gradients) = self._conjugate, self._coordinates.log_jacobian(points)
        return values + conjugate.outputs * log_determinant(conjugate.row_root) / 2, gradients

    def own_axes(self) -> Matrix:
        conjugate, axes = self._conjugate, np.eye(len(self.start))
        size, count = conjugate.size, conjugate.size * conjugate.outputs
        whitening = conjugate.rows[:, :size] @ conjugate.centring.centred_steps(np.eye(size))
        axes[:count, :count] = np.kron(whitening, triangular_inverse(self._coordinates.units[0]))
        return axes
