"""Factors of covariances: a matrix W with covariance W·Wᵀ, such as Cholesky's, or a vector of sds.

The vector lets thousands of parameters cost no more than their number. Points are rows.
"""

import numpy as np

from bayesaudit.numerics.arrays import Array


def unwhitened(white: Array, factor: Array) -> Array:
    """W·z: from standard normal rows to rows with this covariance."""
    return white @ factor.T if factor.ndim == 2 else white * factor


def whitened(offsets: Array, factor: Array) -> Array:
    """The inverse of `unwhitened`."""
    return np.linalg.solve(factor, offsets.T).T if factor.ndim == 2 else offsets / factor


def inverted(factor: Array) -> Array:
    """W⁻¹, for whitening many times over."""
    return np.linalg.inv(factor) if factor.ndim == 2 else 1 / factor


def whitened_gradient(gradients: Array, factor: Array) -> Array:
    """Gradients with respect to z, from those with respect to W·z."""
    return gradients @ factor if factor.ndim == 2 else gradients * factor


def half_log_determinant(factor: Array) -> float:
    """Of the covariance: ln|W|."""
    return float(np.linalg.slogdet(factor)[1] if factor.ndim == 2 else np.log(factor).sum())


def mirrored(centre: Array, offsets: Array) -> Array:
    """Antithetic pairs: the rows centre + offsets, and below them centre − offsets."""
    return np.vstack([centre + offsets, centre - offsets])
