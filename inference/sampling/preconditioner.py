"""A posterior's scales and its few long or narrow directions, learned from a short run.

Draws show the wide directions and gradients the narrow ones. The covariance that best fits both
is their geometric mean, which is the criterion of nutpie's own warm-up.
"""

from dataclasses import dataclass

import numpy as np

from bayesaudit.numerics.arrays import Matrix, Vector

_CANDIDATES = 20
_MIN_STRETCH = 1.5


@dataclass(frozen=True, eq=False)
class Stretch:
    """Lengthens orthonormal ``axes``, shaped (r, d), by ``factors``, at a cost of r·d."""

    axes: Matrix
    factors: Vector

    @classmethod
    def none(cls, size: int) -> "Stretch":
        """The identity."""
        return cls(np.empty((0, size)), np.empty(0))

    def __call__(self, rows: Matrix, power: int = 1) -> Matrix:
        if not len(self.factors):
            return rows
        return rows + (rows @ self.axes.T * (self.factors**power - 1)) @ self.axes


def learned_shape(points: Matrix, gradients: Matrix) -> tuple[Vector, Vector, Stretch] | None:
    """A centre, scales and a stretch that make the posterior round; None if the run never moved."""
    centre, spreads, of_gradients = points.mean(axis=0), points.std(axis=0), gradients.std(axis=0)
    if not (np.isfinite(spreads + of_gradients).all() and spreads.all()):
        return None
    scales = np.sqrt(spreads / np.maximum(of_gradients, 0.01 / spreads))
    sides = ((points - centre) / scales, (gradients - gradients.mean(axis=0)) * scales)
    leading = [np.linalg.svd(side, full_matrices=False)[2][:_CANDIDATES] for side in sides]
    basis = np.linalg.qr(np.vstack(leading).T)[0]
    # The ridge leaves alone any direction that the run did not explore.
    ridge = 1e-5 * np.eye(basis.shape[1])
    wide, narrow = (np.atleast_2d(np.cov((side @ basis).T)) + ridge for side in sides)
    variances, axes = np.linalg.eigh(matched_covariance(wide, narrow))
    factors = np.sqrt(np.maximum(variances, 1e-12))
    kept = np.abs(np.log(factors)) > np.log(_MIN_STRETCH)
    return centre, scales, Stretch((basis @ axes[:, kept]).T, factors[kept])


def matched_covariance(of_points: Matrix, of_gradients: Matrix) -> Matrix:
    """The geometric mean of the first covariance and the inverse of the second."""
    half, inverse_half = _power(of_gradients, 0.5), _power(of_gradients, -0.5)
    return inverse_half @ _power(half @ of_points @ half, 0.5) @ inverse_half


def _power(matrix: Matrix, power: float) -> Matrix:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.maximum(values, 1e-12) ** power @ vectors.T
