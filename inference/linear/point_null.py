"""The evidence of a regression in which one combination of the coefficients is known.

Given σ and the width, it is the evidence times the Savage-Dickey ratio of two normal densities.
σ and the width are then integrated under their own priors, wherever the null takes them.
"""

from dataclasses import replace

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.models.linear.coefficients import Coefficients
from bayesaudit.models.linear.noise_posterior import LatticeNoise
from bayesaudit.models.linear.spectrum import Spectrum
from bayesaudit.models.priors.default import ONE_WIDTH
from bayesaudit.models.priors.noise import NoisePrior
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.logspace import log_sum_exp


def flat_prior_error() -> InputError:
    return InputError(
        "This parameter's prior is flat, so a Bayes factor against one value of it would be "
        "arbitrary. Give it a proper prior. For a mean, use GaussianMean."
    )


def proper_loadings(coefficients: Coefficients, n_flat: int, weights: Vector) -> Vector:
    """Those of weights·coefficients on z; `InputError` if a flat z has one."""
    loadings, flat = weights @ coefficients.basis, np.abs(coefficients.basis[:, :n_flat])
    if (np.abs(loadings[:n_flat]) > 1e-12 * np.abs(weights) @ flat).any():
        raise flat_prior_error()
    return loadings


def log_null_evidence(
    spectrum: Spectrum, noise: NoisePrior | float, weights: Vector, value: float
) -> float:
    """ln p(y | weights·coefficients = value)."""
    coefficients, flat = spectrum.coefficients, spectrum.n_flat
    loadings = proper_loadings(coefficients, flat, weights)
    gap = value - weights @ coefficients.centre
    if not (spread := loadings[flat:] ** 2 @ spectrum.prior_variances[flat:]):
        raise InputError("The prior fixes this parameter, so an equality has no Bayes factor.")
    if len(weights) == 2 and coefficients.has_intercept and not weights[0]:
        spectrum = replace(spectrum, widths=ONE_WIDTH)  # as the default has for an intercept alone

    def log_ratios(variances: Vector, width: float) -> Matrix:
        means, after = spectrum.moments(loadings[None], variances, width)
        before = spread * width**2 * (variances if spectrum.scales_with_noise else 1.0)
        return (np.log(before / after) + gap**2 / before - (gap - means) ** 2 / after) / 2

    if isinstance(noise, NoisePrior):
        return float(LatticeNoise(spectrum, noise).lattice_for(log_ratios).log_integrals[0])
    variance = np.array([noise**2])
    ratios = [log_ratios(variance, width).item() for width in spectrum.widths.values]
    return float(log_sum_exp(spectrum.by_width(variance)[:, 0] + ratios))
