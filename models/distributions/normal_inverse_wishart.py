"""The normal-inverse-Wishart algebra of several outputs, the Gaussian classifier and mixtures.

Σ, of side ``size``, is InverseWishart(df, S), and given Σ each row of means or coefficients is
Gaussian with a multiple of Σ. A ``distance`` is eᵀS⁻¹e, for a row's residual e about its mean.
Every argument broadcasts, so each family keeps the array layout that suits it.
"""

import math
import sys

import numpy as np

from bayesaudit.models.distributions import inverse_wishart
from bayesaudit.numerics.arrays import Array
from bayesaudit.numerics.logspace import LOG_2PI

type Numbers = float | Array


def log_mean_normaliser(log_det_precision: Numbers, size: int, rows: int = 1) -> Numbers:
    """What ``rows`` means add to `inverse_wishart.log_normaliser`. One mean's precision is κ."""
    return size * (rows * LOG_2PI - log_det_precision) / 2


def log_kernel(roots: Array, power: Numbers, *deviations: Array) -> Array:
    """ln of |Σ|^(−power/2) exp(−½ Σᵢ xᵢᵀΣ⁻¹xᵢ), for roots of Σ shaped (..., size, size).

    The xᵢ are the rows of the ``deviations``, each shaped (..., rows, size). With a factor of S and
    the scaled deviations of the means, this is the density without its normaliser.
    """
    squares = sum(inverse_wishart.squared_distances(each, roots).sum(-1) for each in deviations)
    return -(power * inverse_wishart.log_determinant(roots) + squares) / 2


def log_predictive(
    distances: Array,
    spread: Numbers,
    df: Numbers,
    log_det_scale: Numbers,
    size: int,
    copies: int = 1,
) -> Array:
    """The Student-t density of a new row whose covariance about the mean is ``spread`` times Σ.

    ``spread`` is 1 + 1/κ for a mean, and 1/weight + leverage in a regression. Where ``copies``
    columns share one variance, as in a spherical covariance, their distances are summed.
    """
    from scipy.special import gammaln

    half, width = (df - size + 1) / 2, size * copies
    constant = gammaln(half + width / 2) - gammaln(half)
    constant = constant - (width * np.log(math.pi * spread) + copies * log_det_scale) / 2
    return constant - (half + width / 2) * np.log1p(distances / spread)


def without_row(
    distances: Array, weight: Numbers, growth: Numbers, least: Numbers = sys.float_info.epsilon
) -> tuple[Array, Array]:
    """A fitted row's distance once it is left out, and the share of |S| that is then kept.

    Its residual grows by ``growth`` = 1/(1 − leverage), which for a mean is κ/(κ − weight), and S
    loses weight·growth·e·eᵀ. Rounding may not take the share below ``least``.
    """
    kept = np.maximum(1 - weight * growth * distances, least)
    return distances * growth**2 / kept, kept
