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


def inverse_root(
    curvature: Array, min_diagonal: float, min_eigenvalue: float
) -> tuple[Array, float]:
    """W for the inverse of a symmetric matrix, in which a negative eigenvalue counts by its size.

    Then the least eigenvalue, or 0. Eigenvalues are those of the matrix scaled to a unit diagonal.
    """
    scales = 1 / np.sqrt(np.maximum(np.abs(curvature.diagonal()), min_diagonal))
    values, axes = np.linalg.eigh(curvature * np.outer(scales, scales))
    factor = scales[:, None] * axes / np.sqrt(np.maximum(np.abs(values), min_eigenvalue))
    return factor, float(values.min(initial=0.0))


def mirrored(centre: Array, offsets: Array) -> Array:
    """Antithetic pairs: the rows centre + offsets, and below them centre − offsets."""
    return np.vstack([centre + offsets, centre - offsets])
