"""A regression as the gradient-based engines see it."""

import math
from dataclasses import dataclass

import numpy as np

from bayesaudit.inference.target import Target
from bayesaudit.models.layout import Draws
from bayesaudit.models.linear.noise_posterior import rough_variance
from bayesaudit.models.linear.parameters import Parameters
from bayesaudit.models.linear.spectrum import Spectrum
from bayesaudit.models.priors.default import ONE_WIDTH, Widths
from bayesaudit.models.priors.noise import InverseGamma, NoisePrior, log_sd_density
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.compilation import jit
from bayesaudit.numerics.logspace import LOG_2PI
from bayesaudit.numerics.native import kernel, packed, part
from bayesaudit.numerics.quadrature import NEGLIGIBLE

compiled_sd_density = jit(log_sd_density)


@jit
def over_widths(squares: float, heights: Vector, precisions: Vector) -> tuple[float, float]:
    """ln Σ exp(height − precision · squares / 2), and the mean precision under those terms."""
    top, mass, moment = -math.inf, 0.0, 0.0
    for k in range(len(heights)):
        top = max(top, heights[k] - precisions[k] * squares / 2)
    for k in range(len(heights)):
        gap = heights[k] - precisions[k] * squares / 2 - top
        if gap > -NEGLIGIBLE:
            mass += math.exp(gap)
            moment += math.exp(gap) * precisions[k]
    return (top + math.log(mass), moment / mass) if mass else (-math.inf, 0.0)


@kernel
def _log_density(point: Vector, gradient: Vector, data: Vector) -> float:
    """A gradient costs nothing in n, and little in k. See `CompressedTarget` for u and s."""
    n_flat, scales_with_noise, follows_scales, count, residual, value = part(data, 0)
    anchor_u, anchor_s, u_scale, s_scale = part(data, 1)
    gains, signals, level_form = part(data, 2).reshape(3, -1)
    heights, precisions = part(data, 3).reshape(2, -1)
    size = len(gains)
    u = anchor_u + u_scale * point[size] if u_scale else anchor_u
    s = anchor_s + s_scale * point[-1] if s_scale else anchor_s
    log_prior_sd, variance = u + scales_with_noise * s, math.exp(2 * s)
    if follows_scales:
        anchor_u, anchor_s = u, s
    anchor_sd = math.exp(anchor_s)
    penalty = math.exp(2 * ((1 - scales_with_noise) * anchor_s - anchor_u))

    # The priors on the level and on the width tie all of z together, so its sums come first.
    level, squares = 0.0, 0.0
    for j in range(size):
        inverse = 1 / (gains[j] ** 2 + penalty * (j >= n_flat))
        z = gains[j] * signals[j] * inverse + anchor_sd * math.sqrt(inverse) * point[j]
        level, squares = level + level_form[j] * z, squares + z * z * (j >= n_flat)
        gradient[j] = inverse  # kept for the second pass
    precision = math.exp(-2 * log_prior_sd)
    log_mixture, mean_precision = over_widths(precision * squares, heights, precisions)
    precision *= mean_precision
    value += log_mixture - (size - n_flat) * log_prior_sd - count * s
    value -= (residual / variance + level * level) / 2
    by_u = precision * squares - (size - n_flat)
    by_s = residual / variance - count + scales_with_noise * by_u

    for j in range(size):
        inverse = gradient[j]
        centre, sd = gains[j] * signals[j] * inverse, anchor_sd * math.sqrt(inverse)
        step, shrinkage = sd * point[j], penalty * (j >= n_flat) * inverse
        error = signals[j] * shrinkage - gains[j] * step
        value -= error * error / variance / 2
        by_s += error * error / variance
        by_z = gains[j] * error / variance - level * level_form[j]
        by_z -= precision * (centre + step) * (j >= n_flat)
        gradient[j] = sd * by_z
        if follows_scales:  # Then z moves with u and s while the point stays.
            value += math.log(sd)
            drift = shrinkage * (1 + by_z * (2 * centre + step))
            by_u += drift
            by_s += 1 + by_z * step - (1 - scales_with_noise) * drift

    if u_scale:
        log_prior, by_prior = compiled_sd_density(part(data, 4), np.float64(u))
        value, gradient[size] = value + log_prior, u_scale * (by_u + by_prior)
    if s_scale:
        log_prior, by_prior = compiled_sd_density(part(data, 5), np.float64(s))
        value, gradient[-1] = value + log_prior, s_scale * (by_s + by_prior)
    return value


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """What `Hierarchical` adds to a spectrum in which the level is flat."""

    prior: InverseGamma
    """On the square of the slopes' width, 1/α."""
    level_sd: float
    level_basis: Vector
    """The level, less its prior mean, is level_basis·z."""


class CompressedTarget(Target):
    """The spectrum's z; u = ln(width) under a `Hierarchy`; and s = ln σ unless σ is known.

    Any other prior on the width is summed out. A ridge fit at ``width`` and a rough σ shifts and
    scales z. With ``follows_scales`` that fit moves with u and s. This takes out the funnels that
    they have when few rows tell of them, but is no longer affine, so it is for samplers only.
    """

    kernel = _log_density

    def __init__(
        self,
        parameters: Parameters,
        spectrum: Spectrum,
        noise: NoisePrior | float,
        follows_scales: bool,
        width: float = 1.0,
        hierarchy: Hierarchy | None = None,
    ) -> None:
        self.parameters, self.spectrum, self.follows_scales = parameters, spectrum, follows_scales
        size, n_flat, count = len(spectrum.gains), spectrum.n_flat, spectrum.count
        variance = rough_variance(spectrum, noise)
        self.anchors = np.log([width, math.sqrt(variance)])
        means, variances = spectrum.given(np.array([variance]), width)
        self.centres, self.sds = means[:, 0], np.sqrt(variances[:, 0])

        # For u and s: the step, zero if it is fixed; and the power of it that PyMC declares.
        self.scales, self.powers = np.zeros((2, 2))
        forms, level_form = [np.zeros(0)] * 2, np.zeros(size)
        constant = spectrum.log_constant - (count + size - n_flat) * LOG_2PI / 2
        widths = Widths(spectrum.widths.values / width, spectrum.widths.log_weights)
        if hierarchy:
            self.scales[0], self.powers[0] = (4 * hierarchy.prior.shape + 2 * size) ** -0.5, -2
            forms[0], widths = hierarchy.prior.form, ONE_WIDTH
            level_form = hierarchy.level_basis / hierarchy.level_sd
            constant -= n_flat * (math.log(hierarchy.level_sd) + LOG_2PI / 2)
        if isinstance(noise, NoisePrior):
            self.scales[1] = (2 * (count - spectrum.rank) + 1) ** -0.5
            forms[1], self.powers[1] = noise.form, noise.declared_power
        self.free = np.flatnonzero(self.scales)
        constant += np.log(self.scales[self.free]).sum()
        constant += 0.0 if follows_scales else np.log(self.sds).sum()
        flags = spectrum.scales_with_noise, follows_scales
        self.data = packed(
            [n_flat, *flags, count, spectrum.residual, constant],
            [self.anchors, self.scales],
            [spectrum.gains, spectrum.signals, level_form],
            [widths.log_joint(0.0, size - n_flat), widths.values**-2],
            *forms,
        )
        self.start = np.zeros(size + len(self.free))

    def constrain(self, points: Matrix) -> Draws:
        (widths, noise_sds), steps = np.exp(self._log_scales(points).T), points[:, : len(self.sds)]
        if self.follows_scales:
            coefficients = self.spectrum.drawn(noise_sds, steps, widths)
        else:
            coefficients = self.spectrum.coefficients.at(self.centres + self.sds * steps)
        draws = self.parameters.draws(coefficients, noise_sds)
        return {**draws, "precision": widths**-2} if self.scales[0] else draws

    def log_jacobian(self, points: Matrix) -> tuple[Vector, Matrix]:
        assert not self.follows_scales
        rates, gradients = (self.powers * self.scales)[self.free], np.zeros_like(points)
        gradients[:, len(self.sds) :] = rates
        constant = np.log(self.sds).sum() + np.log(np.abs(rates)).sum()
        constant += self.spectrum.coefficients.inverse[1]
        return constant + self._log_scales(points) @ self.powers, gradients

    def own_axes(self) -> Matrix:
        size, axes = len(self.sds), np.eye(len(self.start))
        axes[:size, :size] = self.spectrum.coefficients.inverse[0] / self.sds[:, None]
        return axes

    def _log_scales(self, points: Matrix) -> Matrix:
        """u and s, shaped (draws, 2)."""
        return self.anchors + points[:, len(self.sds) :] @ np.diag(self.scales)[self.free]
