"""A mixture on unconstrained coordinates: its log density and gradient, for the engines.

A point is the log weights less the last, the means in standard units, and the lower triangle of
each block's whitener with the logarithm of its diagonal. One kernel serves every type and prior.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaudit.inference.mixture.kernels import (
    accumulate_statistics,
    covariance_of,
    log_sd_prior,
    log_wishart_kernel,
)
from bayesaudit.inference.mixture.optimisers import best_mode
from bayesaudit.inference.target import Target
from bayesaudit.models.distributions.inverse_wishart import log_determinant, log_normaliser
from bayesaudit.models.layout import Draws
from bayesaudit.models.mixture.components import Components
from bayesaudit.models.mixture.prior import MixturePrior
from bayesaudit.models.mixture.problem import MixtureProblem
from bayesaudit.models.mixture.shape import diagonals
from bayesaudit.models.priors.noise import FORM_SIZE
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.logspace import log_sum_exp
from bayesaudit.numerics.native import kernel, packed, part


@kernel
def _log_density(point: Vector, gradient: Vector, data: Vector) -> float:
    """ln p(parameters, rows) + ln|Jacobian|."""
    # A κ of 0 means independent means, and forms mean sds that are not inverse-gamma.
    sizes = part(data, 0)
    count, groups, blocks, size = int(sizes[0]), int(sizes[1]), int(sizes[2]), int(sizes[3])
    concentration, kappa, df, value = part(data, 1)
    prior_mean, precision, dimension = part(data, 2), part(data, 3), len(part(data, 2))
    scales, forms = part(data, 4).reshape(-1, size, size), part(data, 5).reshape(-1, FORM_SIZE)
    columns, has_forms = part(data, 6).reshape(dimension, -1), len(forms) > 0

    # The point.
    log_weights, log_total = np.zeros(count), 0.0
    for k in range(count - 1):
        log_weights[k], log_total = point[k], np.logaddexp(log_total, point[k])
    for k in range(count):
        log_weights[k] -= log_total
        value += concentration * log_weights[k]
    at_whiteners = count - 1 + count * dimension
    means = point[count - 1 : at_whiteners].reshape((count, dimension))
    whiteners, position = np.zeros((groups, blocks, size, size)), at_whiteners
    for block in range(groups * blocks):
        for a in range(size):
            for b in range(a + 1):
                entry = math.exp(point[position]) if a == b else point[position]
                whiteners[block // blocks, block % blocks, a, b] = entry
                position += 1

    # The likelihood, and the gradient in the weights.
    log_likelihood, moments = accumulate_statistics(
        columns, (log_weights, means, whiteners), np.empty(0)
    )
    counts, sums, squares = moments
    value += log_likelihood
    for k in range(count - 1):
        expected = math.exp(log_weights[k]) * (columns.shape[1] + count * concentration)
        gradient[k] = counts[k] + concentration - expected

    # The means. A conjugate prior acts on one as κ more rows at the prior's mean would.
    from_rows, from_prior = np.zeros(whiteners.shape), np.zeros(whiteners.shape)
    pooled_counts, gaps = np.zeros((groups, blocks)), np.empty(dimension)
    for k in range(count):
        by_mean = gradient[count - 1 + k * dimension :]
        for a in range(dimension):
            gaps[a], by_mean[a] = prior_mean[a] - means[k, a], 0.0
        if not kappa:
            for a, b in np.ndindex(dimension, dimension):
                term = precision[a * dimension + b] * gaps[b]
                by_mean[a], value = by_mean[a] + term, value - 0.5 * gaps[a] * term
        for span in range(dimension // size):
            group, block, first = k % groups, span % blocks, span * size
            pooled_counts[group, block] += counts[k]
            for a in range(size):
                whitened = 0.0
                for b in range(size):
                    from_rows[group, block, a, b] += squares[k, span, a, b]
                    from_prior[group, block, a, b] += kappa * gaps[first + a] * gaps[first + b]
                    total = sums[k, first + b] + kappa * gaps[first + b]
                    whitened += whiteners[group, block, a, b] * total
                for b in range(size):
                    by_mean[first + b] += whiteners[group, block, a, b] * whitened

    # The covariances, a block at a time.
    sharing = count * dimension // (size * groups * blocks)
    power = (0.0 if has_forms else df + size + 1) + (sharing if kappa else 0)
    position = at_whiteners
    for each in range(groups * blocks):
        group, block = each // blocks, each % blocks
        whitener, scatter = whiteners[group, block], from_prior[group, block]
        if not has_forms:
            for a, b in np.ndindex(size, size):
                scatter[a, b] += scales[block, a, b]
        value += log_wishart_kernel(whitener, power, scatter)
        for a, b in np.ndindex(size, size):
            scatter[a, b] += from_rows[group, block, a, b]
        if has_forms:
            covariance = covariance_of(whitener)
            log_prior, by_variance = log_sd_prior(covariance, forms[block * size :][:size])
            value += log_prior
            for a, b, c in np.ndindex(size, size, size):
                scatter[a, b] += 2 * covariance[a, c] * by_variance[c] * covariance[c, b]
        for a in range(size):
            for b in range(a + 1):
                descent = 0.0
                for c in range(a + 1):
                    descent += whitener[a, c] * scatter[c, b]
                gradient[position + b] = -descent
            position += a
            jacobian = a - 2 * size
            value += jacobian * point[position]
            counted = pooled_counts[group, block] + power + jacobian
            gradient[position] = counted + gradient[position] * whitener[a, a]
            position += 1
    return value if math.isfinite(value) else -math.inf


@dataclass(eq=False)
class MixtureTarget(Target):
    """The posterior with the labels summed out. It has K! mirror modes, and starts at one."""

    kernel = _log_density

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
            shares = covariances / diagonals(covariances)[..., None]
            by_sds = power * components.cholesky_factors.mT @ shares
            by_entry -= by_sds * np.where(np.eye(shape.size), components.whiteners, 1.0)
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
    sizes, numbers = [shape.components, *shape.of_blocks[:3]], [concentration, kappa, df, constant]
    parts = sizes, numbers, mean, precision, scales, forms, columns
    return packed(*(() if each is None else each for each in parts))
