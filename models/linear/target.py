"""A regression as the gradient-based engines see it."""

import math

import numpy as np

from bayesaudit.data.arrays import Matrix, Vector
from bayesaudit.models.layout import Draws
from bayesaudit.models.linear.kernel import log_density
from bayesaudit.models.linear.parameters import Parameters
from bayesaudit.models.linear.spectrum import Spectrum
from bayesaudit.models.logspace import LOG_2PI
from bayesaudit.models.priors.noise import FORM_SIZE, NoisePrior
from bayesaudit.models.target import Target


class CompressedTarget(Target):
    """The spectrum's z, and then ln σ, each shifted and scaled by a ridge fit at a rough σ.

    With ``follows_noise`` that shift and scale move with σ. This takes out the funnel that σ has
    when few rows are left to estimate it, but is no longer affine, so it is for samplers only.
    """

    kernel = log_density.address

    def __init__(
        self,
        parameters: Parameters,
        spectrum: Spectrum,
        noise: NoisePrior | float,
        *,
        follows_noise: bool = False,
    ) -> None:
        self.parameters, self.spectrum = parameters, spectrum
        self.noise = noise if isinstance(noise, NoisePrior) else None
        self.follows_noise = follows_noise
        size, spare = len(spectrum.gains), spectrum.count - spectrum.rank
        if not isinstance(noise, NoisePrior):
            self.log_sd, self.log_sd_scale = math.log(noise), 1.0
        else:
            is_estimable = spectrum.residual > 0 and spare > 0
            self.log_sd = (
                math.log(spectrum.residual / spare) / 2 if is_estimable else noise.form[-1]
            )
            self.log_sd_scale = 1 / math.sqrt(2 * spare + 1)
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
                self.noise.form if self.noise else np.zeros(FORM_SIZE),
                *(spectrum.gains, spectrum.signals, self.centres, self.widths, misfits),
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
