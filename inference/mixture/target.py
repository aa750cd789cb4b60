"""A mixture on unconstrained coordinates, for the engines.

A point is the log weights less the last, the means in standard units, and the lower triangle of
each block's whitener with the logarithm of its diagonal.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bayesaudit.inference.mixture.kernel import log_density
from bayesaudit.inference.target import Target
from bayesaudit.models.distributions.inverse_wishart import log_determinant, log_normaliser
from bayesaudit.models.layout import Draws
from bayesaudit.models.mixture.components import Components
from bayesaudit.models.mixture.prior import Prior
from bayesaudit.models.mixture.shape import diagonals
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.logspace import log_sum_exp

if TYPE_CHECKING:
    from bayesaudit.models.mixture.problem import MixtureProblem


@dataclass(eq=False)
class MixtureTarget(Target):
    """The posterior with the labels summed out. It has K! mirror modes, and starts at one."""

    kernel = log_density

    problem: MixtureProblem
    with_rows: bool = True
    """False for the prior alone."""

    def __post_init__(self) -> None:
        problem = self.problem
        columns = problem.columns if self.with_rows else np.empty((problem.shape.dimension, 0))
        self.data = _kernel_data(problem.prior, columns)

    @cached_property
    def start(self) -> Vector:  # type: ignore[override]
        """The best of seeded EM restarts, and so never the point where components coincide."""
        from bayesaudit.inference.mixture.restarts import best_mode

        return self.points(best_mode(self.problem))[0]

    def chain_starts(self, rng: np.random.Generator, chains: int) -> Matrix:
        """The ends of short Gibbs chains, labelled as `start` is."""
        from bayesaudit.inference.mixture.chains import Chains
        from bayesaudit.inference.mixture.relabelling import matching

        ends = Chains.warmed_up(self.problem, rng, chains, tune=60).states
        return self.points(ends.reordered(matching(ends, self.components(self.start[None]))))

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
        return self.problem.frame.draws(self.components(points))

    def log_joint(self, components: Components) -> Vector:
        """ln p(parameters, rows), as a density of weights, means and covariance entries."""
        return self.log_density(self.points(components)) - _log_volume(components)

    def log_jacobian(self, points: Matrix) -> tuple[Vector, Matrix]:
        prior, components = self.problem.prior, self.components(points)
        frame, shape = prior.frame, components.shape
        value = _log_volume(components) + frame.log_volume_of_parameters
        by_logit = 1 - shape.components * np.exp(components.log_weights[:, :-1])
        by_entry = np.zeros_like(components.whiteners) + np.diag(_powers(shape.size))
        if prior.noise is not None:
            # Here the declaration has correlations and sds, or variances, in place of entries.
            declared = prior.noise.declared_power
            power, covariances = declared - 1 - shape.size, components.covariances
            log_sds = np.log(diagonals(covariances)) / 2 + np.log(frame.block_scale)
            value += (power * log_sds + math.log(declared / 2)).sum(axis=(1, 2, 3))
            slopes = power * components.roots.mT @ (covariances / diagonals(covariances)[..., None])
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


def _kernel_data(prior: Prior, columns: Matrix) -> Vector:
    shape, belief, n_rows = prior.frame.shape, prior.belief, columns.shape[1]
    (concentration, kappa, df, mean, scales), precision, forms = prior.arrays
    constant = shape.groups * shape.blocks * shape.size * math.log(2)
    constant -= belief.log_normalisers().sum() + n_rows * prior.frame.log_volume
    if not prior.is_closed:
        log_dets = log_determinant(np.linalg.cholesky(belief.scales))
        constant += log_normaliser(df, log_dets, shape.size).sum()
    sizes = [shape.components, shape.dimension, *shape.of_blocks[:3], n_rows, not prior.is_closed]
    numbers = [*sizes, concentration, kappa, df, constant]
    parts = numbers, mean, precision, scales, forms, columns
    return np.concatenate([np.ravel(part) for part in parts if part is not None])
