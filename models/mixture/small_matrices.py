"""Compiled algebra on one covariance block, where a call to LAPACK costs more than the work."""

import math

import numpy as np

from bayesaudit.data.arrays import Matrix, Vector
from bayesaudit.models.mixture.gathering import inner
from bayesaudit.models.priors.noise import log_sd_density

_log_sd_density = inner(log_sd_density)


@inner
def cholesky(matrix: Matrix) -> Matrix:
    """The lower-triangular root."""
    root = np.zeros(matrix.shape)
    for a in range(len(matrix)):
        for b in range(a + 1):
            rest = matrix[a, b]
            for c in range(b):
                rest -= root[a, c] * root[b, c]
            # Rounding can wipe out a pivot that is tiny beside its diagonal entry.
            root[a, b] = rest / root[b, b] if b < a else math.sqrt(max(rest, 1e-16 * matrix[a, a]))
    return root


@inner
def inverse(root: Matrix) -> Matrix:
    """The inverse of a lower-triangular matrix."""
    result = np.zeros(root.shape)
    for a in range(len(root)):
        result[a, a] = 1 / root[a, a]
        for b in range(a):
            for c in range(b, a):
                result[a, b] -= root[a, c] * result[c, b] * result[a, a]
    return result


@inner
def product(left: Matrix, right: Matrix) -> Matrix:
    """The matrix product."""
    result = np.zeros((len(left), right.shape[1]))
    for a in range(len(left)):
        for c in range(len(right)):
            for b in range(right.shape[1]):
                result[a, b] += left[a, c] * right[c, b]
    return result


@inner
def transposed(matrix: Matrix) -> Matrix:
    """A contiguous transpose, so that its users are compiled for one layout only."""
    result = np.empty((matrix.shape[1], len(matrix)))
    for a in range(len(matrix)):
        for b in range(matrix.shape[1]):
            result[b, a] = matrix[a, b]
    return result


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
    """A block's log density under `Prior.forms`, and its derivative in each variance."""
    value, slopes = 0.0, np.empty(len(forms))
    for a in range(len(forms)):
        part, slope = _log_sd_density(forms[a], math.log(covariance[a, a]) / 2)
        value, slopes[a] = value + part, slope / (2 * covariance[a, a])
    return value, slopes
