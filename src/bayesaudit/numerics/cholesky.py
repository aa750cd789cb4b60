"""Square roots of covariances: a matrix W with covariance W·Wᵀ, or a vector of sds.

The vector lets thousands of parameters cost no more than their number. Points are rows.
"""

import numpy as np

from bayesaudit.numerics.arrays import Array


def unwhitened(white: Array, root: Array) -> Array:
    """W·z: from standard normal rows to rows with this covariance."""
    return white @ root.T if root.ndim == 2 else white * root


def whitened(offsets: Array, root: Array) -> Array:
    """The inverse of `unwhitened`."""
    return np.linalg.solve(root, offsets.T).T if root.ndim == 2 else offsets / root


def inverted(root: Array) -> Array:
    """W⁻¹, for whitening many times over."""
    return np.linalg.inv(root) if root.ndim == 2 else 1 / root


def pulled_back(gradients: Array, root: Array) -> Array:
    """Gradients with respect to z, from those with respect to W·z."""
    return gradients @ root if root.ndim == 2 else gradients * root


def log_determinant(root: Array) -> float:
    """ln|W|."""
    return float(np.linalg.slogdet(root)[1] if root.ndim == 2 else np.log(root).sum())


def mirrored(centre: Array, offsets: Array) -> Array:
    """The rows centre + offsets, and below them centre − offsets."""
    points = np.empty((2, *offsets.shape))
    np.add(centre, offsets, out=points[0])
    np.subtract(centre, offsets, out=points[1])
    return points.reshape(-1, offsets.shape[1])
