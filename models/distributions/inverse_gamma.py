"""The distribution of σ, where σ² is InverseGamma(shape, scale)."""

import math

import numpy as np

from bayesaudit.models.distributions.scale_mixture import log_gamma_step


def root_moments(shape: float, scale: float) -> tuple[float, float]:
    """The mean and sd of σ, which may be infinite."""
    if shape <= 0.5:
        return math.inf, math.inf
    step = log_gamma_step(shape - 0.5)
    mean = math.sqrt(scale) * math.exp(-step)
    if shape <= 1:
        return mean, math.inf
    return mean, mean * math.sqrt(max(math.expm1(2 * step - math.log(shape - 1)), 0.0))


def inverse_gamma_marginal(
    shape: float, scale: float, interval: float
) -> tuple[float, float, float, float]:
    """The mean, sd and central interval of σ."""
    from scipy.special import gammaincinv

    lower, upper = np.sqrt(scale / gammaincinv(shape, [(1 + interval) / 2, (1 - interval) / 2]))
    return *root_moments(shape, scale), lower, upper
