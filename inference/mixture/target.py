"""A mixture on unconstrained coordinates, for the engines.

A point is the log weights less the last, the means in standard units, and the lower triangle of
each block's whitener with the logarithm of its diagonal.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaudit.inference.mixture.kernel import log_density
from bayesaudit.inference.mixture.restarts import best_mode
from bayesaudit.inference.target import Target
from bayesaudit.models.distributions.inverse_wishart import log_determinant, log_normaliser
from bayesaudit.models.layout import Draws
from bayesaudit.models.mixture.components import Components
from bayesaudit.models.mixture.prior import MixturePrior
from bayesaudit.models.mixture.problem import MixtureProblem
from bayesaudit.models.mixture.shape import diagonals
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.logspace import log_sum_exp


@dataclass(eq=False)
class MixtureTarget(Target):
    """The posterior with the labels summed out. It has K! mirror modes, and starts at one."""

    kernel = log_density

    problem: MixtureProblem

    def __post_init__(self) -> None:
        self.data = _kernel_data(self.problem.prior, self.problem.columns)

    @cached_property
    def start(self) -> Vector:  # type: ignore[override]
        """The best of seeded EM restarts, and so never the point where components coincide."""
        return self.points(best_mode(self.problem))[0]

    def components(self, points: Matrix) -> Components:
        """The parameters at points shaped (draws, d)."""
        shape = self.problem.shape
        count, axis = shape.components, np.arange(shape.size)
        logits, means, triangles = np.hsplit(points, [count - 1, count * (shape.dimension + 1) - 1])
        logits = np.pad(logits, ((0, 0), (0, 1)))
        whiteners = np.zeros((len(points), *shape.of_blocks))
        rows, columns = shape.lower
        whiteners[..., rows, columns] = triangles.reshape(*whiteners.shape[:3], -1)
        whiteners[..., axis, axis] = np.exp(whiteners[..., axis, axis])
        log_weights = logits - log_sum_exp(logits)[:, None]
        return Components(shape, log_weights, means.reshape(len(points), count, -1), whiteners)

    def points(self, components: Components) -> Matrix:
        """The reverse of `components`."""
        logits = components.log_weights[:, :-1] - components.log_weights[:, -1:]
        whiteners, axis = components.whiteners.copy(), np.arange(components.shape.size)
        whiteners[..., axis, axis] = np.log(whiteners[..., axis, axis])
        return self._joined(logits, components.means, whiteners)

    def constrain(self, points: Matrix) -> Draws:
        return self.problem.units.draws(self.components(points))

    def log_joint(self, components: Components) -> Vector:
        """ln p(parameters, rows), as a density of weights, means and covariance entries."""
        return self.log_density(self.points(components)) - _log_volume(components)

    def log_jacobian(self, points: Matrix) -> tuple[Vector, Matrix]:
        prior, components = self.problem.prior, self.components(points)
        units, shape = prior.units, components.shape
        value = _log_volume(components) + units.log_volume_of_parameters
        by_logit = 1 - shape.components * np.exp(components.log_weights[:, :-1])
        by_entry = np.zeros_like(components.whiteners) + np.diag(_powers(shape.size))
        if prior.noise is not None:
            # Here the declaration has correlations and sds, or variances, in place of entries.
            declared = prior.noise.declared_power
            power, covariances = declared - 1 - shape.size, components.covariances
            log_sds = np.log(diagonals(covariances)) / 2 + np.log(units.block_scale)
            value += (power * log_sds + math.log(declared / 2)).sum(axis=(1, 2, 3))
            slopes = (
                power
                * components.cholesky_factors.mT
                @ (covariances / diagonals(covariances)[..., None])
            )
            by_entry -= slopes * np.where(np.eye(shape.size), components.whiteners, 1.0)
        return value, self._joined(by_logit, np.zeros_like(components.means), by_entry)

    def _joined(self, logits: Matrix, means: Array, blocks: Array) -> Matrix:
        parts = means, self.problem.shape.packed(blocks)
        return np.hstack([logits, *(part.reshape(len(means), -1) for part in parts)])


def _log_volume(components: Components) -> Vector:
    """ln|d (weights, means, covariance entries) / d point|, in standard units."""
    blocks = _powers(components.shape.size) * np.log(diagonals(components.whiteners)) + math.log(2)
    return components.log_weights.sum(axis=1) + blocks.sum(axis=(1, 2, 3))


def _powers(size: int) -> Vector:
    return np.arange(-2 * size, -size, dtype=np.float64)


def _kernel_data(prior: MixturePrior, columns: Matrix) -> Vector:
    shape, distribution, n_rows = prior.units.shape, prior.distribution, columns.shape[1]
    (concentration, kappa, df, mean, scales), precision, forms = prior.arrays
    constant = shape.groups * shape.blocks * shape.size * math.log(2)
    constant -= distribution.log_normalisers().sum() + n_rows * prior.units.log_volume
    if not prior.is_closed:
        log_dets = log_determinant(np.linalg.cholesky(distribution.scales))
        constant += log_normaliser(df, log_dets, shape.size).sum()
    sizes = [shape.components, shape.dimension, *shape.of_blocks[:3], n_rows, not prior.is_closed]
    numbers = [*sizes, concentration, kappa, df, constant]
    parts = numbers, mean, precision, scales, forms, columns
    return np.concatenate([np.ravel(part) for part in parts if part is not None])
