"""A penalised regression as the gradient-based engines see it."""

from __future__ import annotations

import math

import numpy as np

from bayesaudit.inference.linear.penalised import PenalisedFit
from bayesaudit.inference.target import Target
from bayesaudit.models.layout import Draws
from bayesaudit.models.linear.penalised import LqProblem
from bayesaudit.models.linear.prior import flat_intercept
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.linear_algebra import triangular, triangular_inverse
from bayesaudit.numerics.logspace import LOG_2PI
from bayesaudit.numerics.native import kernel, packed, part


@kernel
def _log_density(point: Vector, gradient: Vector, data: Vector) -> float:
    has_level, lam, q, exponent, floor, log_sd, log_sd_scale, constant = part(data, 0)
    first, width = int(has_level), int(math.sqrt(len(part(data, 1))))
    # Each slope's misfit and its value are affine in the point: a constant, then a gradient.
    misfits = part(data, 1).reshape(width, width + 1)
    slopes = part(data, 2).reshape(width, width + 1)
    level_scale = math.exp(log_sd)
    is_known = len(point) == first + width
    if not is_known:
        log_sd += log_sd_scale * point[-1]
    variance = math.exp(2 * log_sd)

    gradient[:] = 0.0
    squares = floor
    if first:
        squares += (level_scale * point[0]) ** 2
        gradient[0] = -(level_scale**2) * point[0] / variance
    for row in range(width):
        misfit, slope = misfits[row, 0], slopes[row, 0]
        for j in range(row, width):
            misfit += misfits[row, j + 1] * point[first + j]
            slope += slopes[row, j + 1] * point[first + j]
        penalty = lam * abs(slope) ** q
        squares += misfit * misfit + penalty
        by_slope = q * penalty / (2 * slope) if slope != 0 else 0.0
        for j in range(row, width):
            change = misfit * misfits[row, j + 1] + by_slope * slopes[row, j + 1]
            gradient[first + j] -= change / variance
    if not is_known:
        gradient[-1] = log_sd_scale * (squares / variance - exponent)
    return constant - exponent * log_sd - squares / (2 * variance)


class LqTarget(Target):
    """The mean level, the slopes and ln σ, whitened by the Gaussian that mimics the penalty."""

    kernel = _log_density

    def __init__(self, problem: LqProblem, fit: PenalisedFit) -> None:
        self.parameters, data, prior = problem.parameters, fit.centred, problem.model.prior
        statistics, first, width = problem.statistics, int(data.has_intercept), len(fit.slopes)
        self.coefficients = flat_intercept(first, statistics, np.ones(width))
        slopes, root, sd = _gaussian_fit(problem, fit)
        self.log_sd, self.log_sd_scale = math.log(sd), 1 / math.sqrt(2 * statistics.count)
        self.is_known = self.parameters.known_noise is not None
        is_held = np.abs(fit.slopes) < 0.1 * np.linalg.norm(root, axis=1)
        self.has_corner = prior.q < 1 or (prior.q < 2 and bool(is_held.any()))
        self.centre = np.concatenate([np.zeros(first), slopes])
        self.root = np.eye(first + width) * sd / math.sqrt(statistics.total_weight)
        self.root[first:, first:] = root

        self.log_volume = float(np.log(np.diagonal(self.root)).sum())
        self.log_volume += 0.0 if self.is_known else math.log(self.log_sd_scale)
        constant = self.log_volume + (statistics.log_weight - statistics.count * LOG_2PI) / 2
        misfits = np.column_stack([data.factor @ slopes - data.rotated, data.factor @ root])
        penalty = prior.lam, prior.q, problem.noise_exponent
        self.data = packed(
            [first, *penalty, data.floor, self.log_sd, self.log_sd_scale, constant],
            np.pad(misfits, ((0, width - len(misfits)), (0, 0))),
            np.column_stack([slopes, root]),
        )
        self.start = np.zeros(first + width + (not self.is_known))

    def constrain(self, points: Matrix) -> Draws:
        values = self.coefficients.at(self.centre + points[:, : len(self.root)] @ self.root.T)
        return self.parameters.draws(values, np.exp(self._log_sds(points)))

    def log_jacobian(self, points: Matrix) -> tuple[Vector, Matrix]:
        gradients = np.zeros_like(points)
        if self.is_known:
            return np.full(len(points), self.log_volume), gradients
        gradients[:, -1] = self.log_sd_scale
        return self.log_volume + self._log_sds(points), gradients

    def curvature(self, point: Vector) -> Matrix | None:
        """Differences across a corner would be huge, and say nothing of the posterior's width."""
        return np.eye(len(self.start)) if self.has_corner else None

    def own_axes(self) -> Matrix:
        axes, size = np.eye(len(self.start)), len(self.root)
        axes[:size, :size] = triangular_inverse(self.root.T).T @ self.coefficients.inverse[0]
        return axes

    def _log_sds(self, points: Matrix) -> Vector:
        return self.log_sd + self.log_sd_scale * points[:, -1] * (not self.is_known)


def _gaussian_fit(problem: LqProblem, fit: PenalisedFit) -> tuple[Vector, Matrix, float]:
    """Rough means of the slopes, a triangular root of their covariance, and σ.

    Each slope gets the ridge penalty that pulls as hard as |w|^q does at its typical size. The
    mode would not serve: under a sparse penalty it lies in a spike that holds little of the mass.
    """
    data, prior, known = fit.centred, problem.model.prior, problem.parameters.known_noise
    lam, q, width = prior.lam, prior.q, len(fit.slopes)
    both = np.column_stack([data.factor, data.rotated])
    misfit = data.squares(fit.slopes) + lam * fit.size_of(fit.slopes)
    sd = known or math.sqrt(misfit / problem.n_rows)
    sizes = fit.slopes**2 + (sd / fit.squares.lengths) ** 2
    for _ in range(25):
        penalties = lam * q / 2 * sizes ** (q / 2 - 1)
        factor = triangular(both, np.sqrt(penalties)[:, None] * np.eye(width, width + 1))[:width]
        spread = triangular_inverse(factor[:, :-1].T).T
        slopes = spread @ factor[:, -1]
        misfit = data.squares(slopes) + penalties @ slopes**2
        sd = known or math.sqrt(misfit / max(problem.n_rows - data.has_intercept, 1))
        wanted = slopes**2 + sd**2 * (spread**2).sum(axis=1)
        sizes *= (wanted / sizes) ** min(1.0, 2 / q)
    return slopes, sd * spread, sd
