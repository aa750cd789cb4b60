"""A prior's means and covariances: checked when given, and sized once the data are known."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayesaudit.errors import InputError, quoted


def frozen_numbers(name: str, value: ArrayLike, most_dimensions: int) -> Any:
    """A float, or a read-only copy of an array, checked to be finite."""
    kinds = ("a number", "a number or a vector", "a number, a vector or a matrix")
    try:
        numbers = np.array(value, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be {kinds[most_dimensions]}, not {value!r}.") from None
    if numbers.ndim > most_dimensions or not numbers.size:
        raise InputError(f"{name} must be {kinds[most_dimensions]}, not of shape {numbers.shape}.")
    if not np.isfinite(numbers).all():
        raise InputError(f"{name} must be finite, but it holds NaN or infinity.")
    numbers.flags.writeable = False
    return float(numbers) if numbers.ndim == 0 else numbers


def covariance_root(name: str, cov: Any) -> Any:
    """The sds of a number or vector of variances, or the Cholesky factor of a matrix."""
    if np.ndim(cov) < 2:
        if np.min(cov) <= 0:
            raise InputError(f"{name} is not positive definite: variances must be above zero.")
        return np.sqrt(cov)
    if cov.shape[0] != cov.shape[1]:
        raise InputError(f"{name} must be a square matrix, not of shape {cov.shape}.")
    size = np.sqrt(np.abs(np.diag(cov)))
    if (np.abs(cov - cov.T) > 1e-8 * np.outer(size, size)).any():
        raise InputError(f"{name} is not symmetric, so it is not a positive definite covariance.")
    try:
        return np.linalg.cholesky(cov)
    except np.linalg.LinAlgError:
        raise InputError(
            f"{name} is not positive definite. Check that no correlation reaches ±1."
        ) from None


def check_size(name: str, value: Any, labels: Sequence[str], kind: str) -> None:
    """Refuse a vector or matrix without one entry for each label. A number serves for all."""
    if np.ndim(value) and len(value) != len(labels):
        raise InputError(
            f"The prior's {name} has size {len(value)}, but the model has {len(labels)} "
            f"{kind}: {quoted(labels)}. Give one entry for each, in that order."
        )
