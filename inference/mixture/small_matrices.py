"""Compiled algebra on one covariance block, where a call to LAPACK costs more than the work."""

import math

import numpy as np

from bayesaudit.inference.mixture.accumulate import inner
from bayesaudit.models.priors.noise import log_sd_density
from bayesaudit.numerics.arrays import Matrix, Vector

_log_sd_density = inner(log_sd_density)


@inner
def factorise(matrix: Matrix) -> None:
    """Overwrite the lower triangle with its Cholesky factor."""
    for a in range(len(matrix)):
        for b in range(a + 1):
            rest = matrix[a, b]
            for c in range(b):
                rest -= matrix[a, c] * matrix[b, c]
            # Rounding can wipe out a pivot that is tiny beside its diagonal entry.
            least = 1e-16 * matrix[a, a]
            matrix[a, b] = rest / matrix[b, b] if b < a else math.sqrt(max(rest, least))


@inner
def divide(row: Vector, root: Matrix, length: int) -> None:
    """Overwrite a row vector, which is zero beyond ``length``, with row · root⁻¹."""
    for a in range(length - 1, -1, -1):
        row[a] /= root[a, a]
        for b in range(a):
            row[b] -= row[a] * root[a, b]


@inner
def covariance_of(whitener: Matrix) -> Matrix:
    """(WᵀW)⁻¹."""
    root, covariance = np.zeros(whitener.shape), np.zeros(whitener.shape)
    for a in range(len(root)):
        root[a, a] = 1.0
        divide(root[a], whitener, a + 1)
        for b in range(a + 1):
            for c in range(b + 1):
                covariance[a, b] += root[a, c] * root[b, c]
            covariance[b, a] = covariance[a, b]
    return covariance


@inner
def log_wishart_kernel(whitener: Matrix, power: float, scatter: Matrix) -> float:
    """ln of |Σ|^(−power/2) exp(−tr(scatter Σ⁻¹)/2)."""
    value = 0.0
    for a in range(len(whitener)):
        value += power * math.log(whitener[a, a])
        for b in range(a + 1):
            for c in range(a + 1):
                value -= 0.5 * whitener[a, b] * scatter[b, c] * whitener[a, c]
    return value


@inner
def log_sd_prior(covariance: Matrix, forms: Matrix) -> tuple[float, Vector]:
    """A block's log density under `MixturePrior.forms`, and its derivative in each variance."""
    value, slopes = 0.0, np.empty(len(forms))
    for a in range(len(forms)):
        part, slope = _log_sd_density(forms[a], math.log(covariance[a, a]) / 2)
        value, slopes[a] = value + part, slope / (2 * covariance[a, a])
    return value, slopes
