"""A hierarchical regression as the engines see it."""

import math

import numpy as np

from bayesaudit.inference.linear.hierarchical_posterior import HierarchicalPosterior
from bayesaudit.inference.linear.target import compiled_sd_density
from bayesaudit.inference.target import Target
from bayesaudit.models.layout import Draws
from bayesaudit.models.linear.noise_posterior import rough_variance
from bayesaudit.models.priors.noise import FORM_SIZE, NoisePrior
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.logspace import LOG_2PI
from bayesaudit.numerics.native import kernel


@kernel
def _log_density(point: Vector, gradient: Vector, data: Vector) -> float:
    first, size, follows, count, residual = int(data[0]), int(data[1]), data[2], data[3], data[4]
    anchor_u, u_scale, anchor_s, s_scale, value = data[5], data[6], data[7], data[8], data[9]
    hyper_form, noise_form = data[10 : 10 + 2 * FORM_SIZE].reshape(2, FORM_SIZE)
    gains, signals, level_form = data[10 + 2 * FORM_SIZE :].reshape(3, size)
    is_known = len(point) == size + 1
    u = anchor_u + u_scale * point[size]
    s = anchor_s if is_known else anchor_s + s_scale * point[size + 1]
    precision, variance = math.exp(-2 * u), math.exp(2 * s)
    if follows:
        anchor_u, anchor_s = u, s
    anchor_sd, anchor_penalty = math.exp(anchor_s), math.exp(2 * (anchor_s - anchor_u))

    # The first round finds the level, whose prior ties all of z together.
    level, by_u, by_s = 0.0, 0.0, residual / variance - count
    for is_second in (False, True):
        for j in range(size):
            penalty = anchor_penalty if j >= first else 0.0
            total = gains[j] ** 2 + penalty
            centre, width = gains[j] * signals[j] / total, anchor_sd / math.sqrt(total)
            z = centre + width * point[j]
            if not is_second:
                level += level_form[j] * z
                continue
            shrinkage = penalty / total
            error = signals[j] * shrinkage - gains[j] * width * point[j]
            value += math.log(width) - error * error / variance / 2
            by_s += error * error / variance
            by_z = gains[j] * error / variance - level * level_form[j]
            if j >= first:
                value -= u + precision * z * z / 2
                by_u += precision * z * z - 1
                by_z -= precision * z
            gradient[j] = width * by_z
            if follows:
                drift = shrinkage * (1 + by_z * (2 * centre + width * point[j]))
                by_u += drift
                by_s += 1 + by_z * width * point[j] - drift

    log_prior, its_slope = compiled_sd_density(hyper_form, np.float64(u))
    value += log_prior - count * s - (residual / variance + level * level) / 2
    gradient[size] = u_scale * (by_u + its_slope)
    if not is_known:
        log_prior, its_slope = compiled_sd_density(noise_form, np.float64(s))
        value += log_prior
        gradient[size + 1] = s_scale * (by_s + its_slope)
    return value


class HierarchicalTarget(Target):
    """The spectrum's z, then u = −½ ln α, then s = ln σ. A ridge fit shifts and scales z.

    With ``follows_scales`` that fit moves with u and s, which takes out the funnels in both. It is
    then no longer affine, so it is for samplers only.
    """

    kernel = _log_density

    def __init__(self, model: HierarchicalPosterior, *, follows_scales: bool) -> None:
        spectrum, noise = model.unit_spectrum, model.unit.noise
        self.parameters, self.spectrum, self.follows = model.parameters, spectrum, follows_scales
        first, size = spectrum.n_flat, len(spectrum.gains)
        variance = rough_variance(spectrum, noise)
        self.anchors = np.array([model.peak_given(variance), math.log(variance) / 2])
        spare = spectrum.count - spectrum.rank
        self.scales = 1 / np.sqrt([4 * model.hyper_prior.shape + 2 * size, 2 * spare + 1])
        self.free = 1 + isinstance(noise, NoisePrior)

        level_form = np.zeros(size)
        constant = spectrum.log_constant + np.log(self.scales[: self.free]).sum()
        constant -= (spectrum.count + size) * LOG_2PI / 2 + first * math.log(model.level_sd)
        if first:
            own, unit = spectrum.coefficients, model.unit.coefficients
            level_form = (own.level_basis - unit.level_basis[1:] @ own.basis[1:]) / model.level_sd
        self.data = np.concatenate(
            [
                [first, size, follows_scales, spectrum.count, spectrum.residual],
                np.column_stack([self.anchors, self.scales]).ravel(),
                [constant],
                model.hyper_prior.form,
                noise.form if isinstance(noise, NoisePrior) else np.zeros(FORM_SIZE),
                *(spectrum.gains, spectrum.signals, level_form),
            ]
        )
        self.start = np.zeros(size + self.free)

    def constrain(self, points: Matrix) -> Draws:
        logs = self._log_scales(points)
        centres, widths = self._ridge_fit(logs if self.follows else self.anchors[None])
        values = self.spectrum.coefficients.at(centres + widths * points[:, : -self.free])
        draws = self.parameters.draws(values, np.exp(logs[:, 1]))
        return {**draws, "precision": np.exp(-2 * logs[:, 0])}

    def log_jacobian(self, points: Matrix) -> tuple[Vector, Matrix]:
        assert not self.follows
        powers, scales = np.array([-2.0, 1.0])[: self.free], self.scales[: self.free]
        constant = np.log(self._ridge_fit(self.anchors[None])[1]).sum() + np.log(scales).sum()
        constant += self.spectrum.coefficients.inverse[1] + math.log(2)
        gradients = np.zeros_like(points)
        gradients[:, -self.free :] = powers * scales
        return constant + self._log_scales(points)[:, : self.free] @ powers, gradients

    def own_axes(self) -> Matrix:
        axes, widths = np.eye(len(self.start)), self._ridge_fit(self.anchors[None])[1]
        axes[: -self.free, : -self.free] = self.spectrum.coefficients.inverse[0] / widths.T
        return axes

    def _log_scales(self, points: Matrix) -> Matrix:
        """u and s, shaped (draws, 2)."""
        steps = np.pad(points[:, -self.free :], ((0, 0), (0, 2 - self.free)))
        return self.anchors + self.scales * steps

    def _ridge_fit(self, logs: Matrix) -> tuple[Matrix, Matrix]:
        """The means and sds of z given each u and s, were the level flat."""
        means, variances = self.spectrum.given(np.exp(2 * (logs[:, 1] - logs[:, 0])))
        return means.T, np.sqrt(variances.T) * np.exp(logs[:, :1])
