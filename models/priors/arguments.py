"""A prior's means and covariances: checked when given, and sized once the data are known."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesaudit.data.arrays import Array, Matrix, Vector
from bayesaudit.errors import InputError, quoted

type Mean = float | tuple[float, ...]
type Covariance = float | tuple[float, ...] | tuple[tuple[float, ...], ...]


def checked_mean(name: str, value: object) -> Mean:
    """A number or a vector, as an immutable value."""
    return _frozen(_finite_array(name, value, 1, "a number or a vector"))


def checked_covariance(name: str, value: object) -> Covariance:
    """A variance, a vector of them, or a positive definite matrix, as an immutable value."""
    array = _finite_array(name, value, 2, "a number, a vector of variances or a matrix")
    if array.ndim == 2 and array.shape[0] != array.shape[1]:
        raise InputError(f"{name} must be a square matrix, not one of shape {array.shape}.")
    variances = np.diag(array) if array.ndim == 2 else array
    if (variances <= 0).any():
        raise InputError(
            f"{name} must be positive definite, but it holds the variance {variances.min():g}. "
            "Give variances above zero."
        )
    if array.ndim < 2:
        return _frozen(array)
    # Judged as a correlation matrix, so that units play no part.
    correlation = array / np.outer(np.sqrt(variances), np.sqrt(variances))
    if np.abs(correlation - correlation.T).max() > 1e-8:
        raise InputError(f"{name} must be a symmetric, positive definite matrix; it is asymmetric.")
    if np.linalg.eigvalsh(correlation)[0] <= len(array) * np.finfo(float).eps:
        raise InputError(f"{name} is not positive definite. Check its off-diagonal entries.")
    return _frozen((array + array.T) / 2)


def mean_vector(name: str, value: Mean, labels: Sequence[str]) -> Vector:
    """A checked mean, with one entry for each label."""
    return np.broadcast_to(_sized(name, value, labels), len(labels)).copy()


def covariance_matrix(name: str, value: Covariance, labels: Sequence[str]) -> Matrix:
    """A checked covariance, with one row and column for each label."""
    array = _sized(name, value, labels)
    return array if array.ndim == 2 else array * np.eye(len(labels))


def _sized(name: str, value: Covariance, labels: Sequence[str]) -> Array:
    array = np.array(value, dtype=np.float64)
    if array.ndim and len(array) != len(labels):
        raise InputError(
            f"The prior's {name} has size {len(array)}, but needs size {len(labels)}: "
            f"one entry for each of {quoted(labels)}. A single number serves for all."
        )
    return array


def _finite_array(name: str, value: object, most_axes: int, expected: str) -> Array:
    try:
        array = np.array(value, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be {expected}, not {value!r}.") from None
    if array.ndim > most_axes or not array.size:
        raise InputError(f"{name} must be {expected}, not an array of shape {array.shape}.")
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be {expected}, with no missing or infinite value.")
    return array


def _frozen(array: Array) -> Any:
    return tuple(_frozen(part) for part in array) if array.ndim else float(array)
