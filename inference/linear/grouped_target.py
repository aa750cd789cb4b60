"""A regression under a `GroupedPrior` as the engines see it, with the widths integrated out."""

import math

import numpy as np

from bayesaudit.inference.linear.grouped_posterior import GroupedPosterior
from bayesaudit.inference.linear.target import compiled_sd_density, over_widths
from bayesaudit.inference.target import Target
from bayesaudit.models.layout import Draws
from bayesaudit.models.linear.grouped_prior import log_cauchy_constant
from bayesaudit.models.priors.noise import NoisePrior
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.linear_algebra import triangular, triangular_inverse
from bayesaudit.numerics.logspace import LOG_2PI
from bayesaudit.numerics.native import kernel, packed, part


@kernel
def _log_density(point: Vector, gradient: Vector, data: Vector) -> float:
    n_flat, scales_with_noise, count, residual, value, s, s_scale = part(data, 0)
    centre, groups, sizes = part(data, 1), part(data, 2), part(data, 3)
    errors = part(data, 4).copy()
    size, (heights, precisions) = len(centre), part(data, 6).reshape(2, -1)
    root, loadings = part(data, 5).reshape(2, size, size)
    s += s_scale * point[-1] if s_scale else 0.0
    noise_precision, unit = math.exp(-2 * s), math.exp(-2 * s * scales_with_noise)

    # The last of the squares is that of the z whose width is 1.
    z, squares, by_squares = centre.copy(), np.zeros(len(sizes) + 1), np.ones(len(sizes) + 1)
    for i in range(size):
        for j in range(size):
            z[i] += root[i, j] * point[j]
            errors[i] -= loadings[i, j] * point[j]
        squares[int(groups[i])] += unit * z[i] ** 2 * (i >= n_flat)
        residual += errors[i] ** 2
    power = count + scales_with_noise * (size - n_flat)
    value -= power * s + (residual * noise_precision + squares[-1]) / 2
    for group in range(len(sizes)):
        if len(heights):
            own, by_squares[group] = over_widths(squares[group], heights, precisions)
        else:
            own = -(sizes[group] + 1) / 2 * math.log1p(squares[group])
            by_squares[group] = (sizes[group] + 1) / (1 + squares[group])
        value += own

    gradient[:] = 0.0
    for i in range(size):
        by_z = unit * z[i] * by_squares[int(groups[i])] * (i >= n_flat)
        for j in range(size):
            gradient[j] += noise_precision * errors[i] * loadings[i, j] - by_z * root[i, j]
    if s_scale:
        log_prior, by_s = compiled_sd_density(part(data, 7), np.float64(s))
        by_s += residual * noise_precision - power
        by_s += scales_with_noise * (by_squares * squares).sum()
        value, gradient[-1] = value + log_prior, s_scale * by_s
    return value


class GroupedTarget(Target):
    """z, whitened at the likeliest widths; and s = ln σ unless σ is known."""

    kernel = _log_density

    def __init__(self, posterior: GroupedPosterior) -> None:
        prior, statistics, widths = posterior.prior, posterior.statistics, posterior.likeliest[0]
        unit, size, given = prior.unit, len(prior.groups), posterior.given(widths).noise
        self.parameters, self.coefficients = posterior.parameters, unit.coefficients
        sd = math.sqrt(given.variances[given.weights.argmax()])
        whole = prior.factor(statistics)
        penalties = (1.0 if unit.scales_with_noise else sd) / prior.scales(widths)
        ridge = triangular(whole, np.diag(np.append(penalties, 0.0))[unit.n_flat :])
        inverse = triangular_inverse(ridge[:size, :size].T).T
        self.centre, self.root = inverse @ ridge[:size, -1], sd * inverse

        self.log_sd, self.step, self.power, form = math.log(sd), 0.0, 0, np.zeros(0)
        self.log_volume = float(np.log(np.abs(self.root.diagonal())).sum())
        if isinstance(unit.noise, NoisePrior):
            self.step = (2 * max(statistics.count - size, 0) + 1) ** -0.5
            self.power, form = unit.noise.declared_power, unit.noise.form
            self.log_volume += math.log(self.step)
        sizes = prior.members.sum(axis=0).astype(int)
        constant = (statistics.log_weight - (statistics.count + size - unit.n_flat) * LOG_2PI) / 2
        mixture = []
        if prior.widths is None:
            constant += sum(map(log_cauchy_constant, sizes))
        else:
            mixture = [prior.widths.log_joint(0.0, sizes[0]), prior.widths.values**-2]
        counts = unit.n_flat, unit.scales_with_noise, statistics.count
        self.data = packed(
            [*counts, whole[-1, -1] ** 2, constant + self.log_volume, self.log_sd, self.step],
            self.centre,
            prior.groups,
            sizes,
            whole[:size, -1] - whole[:size, :size] @ self.centre,
            [self.root, whole[:size, :size] @ self.root],
            mixture,
            form,
        )
        self.start = np.zeros(size + bool(self.step))

    def constrain(self, points: Matrix) -> Draws:
        z = self.centre + points[:, : len(self.centre)] @ self.root.T
        sds = np.exp(self.log_sd + self.step * points[:, -1])
        return self.parameters.draws(self.coefficients.at(z), sds)

    def log_jacobian(self, points: Matrix) -> tuple[Vector, Matrix]:
        gradients = np.zeros_like(points)
        gradients[:, -1] = self.power * self.step
        constant = self.log_volume + self.coefficients.inverse[1] + math.log(self.power or 1)
        return constant + self.power * (self.log_sd + self.step * points[:, -1]), gradients

    def own_axes(self) -> Matrix:
        size, axes = len(self.centre), np.eye(len(self.start))
        axes[:size, :size] = np.linalg.solve(self.root, self.coefficients.inverse[0])
        return axes
