"""A regression as the gradient-based engines see it."""

import math

import numpy as np

from bayesaudit.inference.target import Target
from bayesaudit.models.layout import Draws
from bayesaudit.models.linear.noise_posterior import rough_variance
from bayesaudit.models.linear.parameters import Parameters
from bayesaudit.models.linear.spectrum import Spectrum
from bayesaudit.models.priors.noise import FORM_SIZE, NoisePrior, log_sd_density
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.compilation import jit
from bayesaudit.numerics.logspace import LOG_2PI
from bayesaudit.numerics.native import kernel
from bayesaudit.numerics.quadrature import NEGLIGIBLE

compiled_sd_density = jit(log_sd_density)


@jit
def _over_widths(squares: float, heights: Vector, precisions: Vector) -> tuple[float, float]:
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
    """A gradient costs nothing in n, and little in k."""
    size, n_flat, scales_with_noise, follows_noise = int(data[0]), int(data[1]), data[2], data[3]
    count, residual, log_sd, log_sd_scale, value = data[4], data[5], data[6], data[7], data[8]
    anchor, noise_form, rest = data[9], data[10 : 10 + FORM_SIZE], data[10 + FORM_SIZE :]
    gains, signals, centres, widths, misfits = rest[: 5 * size].reshape(5, size)
    heights, precisions = rest[5 * size :].reshape(2, -1)
    is_known = len(point) == size
    if not is_known:
        log_sd += log_sd_scale * point[size]
    variance = math.exp(2 * log_sd)
    prior_variance = variance if scales_with_noise else anchor**2

    value -= count * log_sd + residual / variance / 2
    by_log_sd = residual / variance - count
    squares, drifts, pulls = 0.0, 0.0, np.empty(size)
    for j in range(size):
        prior_precision = 1 / prior_variance if j >= n_flat else 0.0
        centre, width, misfit = centres[j], widths[j], misfits[j]
        drift = 0.0  # how fast z moves with ln σ while the point stays
        if follows_noise:
            penalty = variance * prior_precision
            precision = gains[j] ** 2 + penalty
            centre, width = gains[j] * signals[j] / precision, math.sqrt(variance / precision)
            misfit = signals[j] * penalty / precision
            shrinkage = 0.0 if scales_with_noise else penalty / precision
            drift = (1 - shrinkage) * width * point[j] - 2 * shrinkage * centre
            value += math.log(width)
            by_log_sd += 1 - shrinkage
        z, error = centre + width * point[j], misfit - gains[j] * width * point[j]
        value -= (error * error / variance + prior_precision * z * z) / 2
        by_z = gains[j] * error / variance - prior_precision * z
        gradient[j] = width * by_z
        by_log_sd += error * error / variance + by_z * drift
        squares, drifts, pulls[j] = squares + z * z, drifts + z * drift, z * width
        if scales_with_noise and j >= n_flat:
            value -= log_sd
            by_log_sd += prior_precision * z * z - 1
    if len(heights) > 1:  # Exchange the prior at the anchor for the mixture over widths.
        log_mixture, precision = _over_widths(squares, heights, precisions)
        value += log_mixture + squares / prior_variance / 2
        by_log_sd -= (precision - 1 / prior_variance) * drifts
        for j in range(size):
            gradient[j] -= (precision - 1 / prior_variance) * pulls[j]
    if is_known:
        return value
    log_prior, its_slope = compiled_sd_density(noise_form, np.float64(log_sd))
    gradient[size] = log_sd_scale * (by_log_sd + its_slope)
    return value + log_prior


class CompressedTarget(Target):
    """The spectrum's z, and then ln σ, each shifted and scaled by a ridge fit at a rough σ.

    With ``follows_noise`` that shift and scale move with σ. This takes out the funnel that σ has
    when few rows are left to estimate it, but is no longer affine, so it is for samplers only.
    The prior's width is summed out; the ridge fit is at the width ``anchor``.
    """

    kernel = _log_density

    def __init__(
        self,
        parameters: Parameters,
        spectrum: Spectrum,
        noise: NoisePrior | float,
        follows_noise: bool,
        anchor: float = 1.0,
    ) -> None:
        widths, spectrum = spectrum.widths, spectrum.at_width(anchor)
        self.parameters, self.spectrum = parameters, spectrum
        self.noise = noise if isinstance(noise, NoisePrior) else None
        self.follows_noise = follows_noise
        size, spare = len(spectrum.gains), spectrum.count - spectrum.rank
        self.log_sd = math.log(rough_variance(spectrum, noise)) / 2
        self.log_sd_scale = 1 / math.sqrt(2 * spare + 1) if self.noise else 1.0
        variance = np.exp([2 * self.log_sd])
        means, variances = spectrum.given(variance)
        self.centres, self.widths = means[:, 0], np.sqrt(variances[:, 0])
        penalties = spectrum.penalties(variance)[:, 0]
        misfits = spectrum.signals * penalties / (spectrum.gains**2 + penalties)

        constant = spectrum.log_constant + math.log(self.log_sd_scale)
        constant -= (spectrum.count + size - spectrum.n_flat) * LOG_2PI / 2
        constant += 0.0 if follows_noise else np.log(self.widths).sum()
        self.data = np.concatenate(
            [
                [size, spectrum.n_flat, spectrum.scales_with_noise, follows_noise],
                [spectrum.count, spectrum.residual, self.log_sd, self.log_sd_scale, constant],
                [anchor],
                self.noise.form if self.noise else np.zeros(FORM_SIZE),
                *(spectrum.gains, spectrum.signals, self.centres, self.widths, misfits),
                *(widths.log_joint(0.0, size), widths.values**-2),
            ]
        )
        self.start = np.zeros(size + bool(self.noise))

    def constrain(self, points: Matrix) -> Draws:
        sds, steps = np.exp(self._log_sds(points)), points[:, : len(self.centres)]
        if self.follows_noise:
            return self.parameters.draws(self.spectrum.drawn(sds, steps), sds)
        coefficients = self.spectrum.coefficients.at(self.centres + self.widths * steps)
        return self.parameters.draws(coefficients, sds)

    def log_jacobian(self, points: Matrix) -> tuple[Vector, Matrix]:
        assert not self.follows_noise
        constant = self.spectrum.coefficients.inverse[1] + np.log(self.widths).sum()
        values, gradients = np.full(len(points), constant), np.zeros_like(points)
        if self.noise:
            power = self.noise.declared_power
            values += math.log(power * self.log_sd_scale) + power * self._log_sds(points)
            gradients[:, -1] = power * self.log_sd_scale
        return values, gradients

    def own_axes(self) -> Matrix:
        size, axes = len(self.widths), np.eye(len(self.start))
        axes[:size, :size] = self.spectrum.coefficients.inverse[0] / self.widths[:, None]
        return axes

    def _log_sds(self, points: Matrix) -> Vector:
        offsets = self.log_sd_scale * points[:, -1] if self.noise else np.zeros(len(points))
        return self.log_sd + offsets
