"""A prior's means and covariances: checked when given, and sized once the data are known."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesaudit.errors import InputError, quoted

type Entries = ArrayLike | Mapping[str, Any] | pd.Series | pd.DataFrame
"""A number for all, or a vector or matrix, by position or by label."""


def frozen_numbers(name: str, value: ArrayLike, max_dimensions: int) -> Any:
    """A float, or a read-only copy of an array, checked to be finite."""
    kinds = ("a number", "a number or a vector", "a number, a vector or a matrix")
    try:
        numbers = np.array(value, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be {kinds[max_dimensions]}, not {value!r}.") from None
    if numbers.ndim > max_dimensions or not numbers.size:
        raise InputError(f"{name} must be {kinds[max_dimensions]}, not of shape {numbers.shape}.")
    if not np.isfinite(numbers).all():
        raise InputError(f"{name} must be finite, but it holds NaN or infinity.")
    numbers.flags.writeable = False
    return float(numbers) if numbers.ndim == 0 else numbers


def split_labels(name: str, value: Any) -> tuple[Any, tuple[str, ...]]:
    """The numbers of a dict, Series or DataFrame, and their labels. 0, 1, 2, … are no labels."""
    if isinstance(value, Mapping):
        value = (pd.Series if all(map(np.isscalar, value.values())) else pd.DataFrame)(value)
    if not isinstance(value, pd.Series | pd.DataFrame):
        return value, ()
    axes = [tuple(map(str, axis)) for axis in value.axes if list(axis) != list(range(len(axis)))]
    numbers = value.to_numpy()
    if len(axes) == 2:
        numbers = numbers[:, label_order(f"the columns of {name}", axes[1], axes[0])]
    return numbers, axes[0] if axes else ()


def label_order(name: str, labels: Sequence[str], *namings: Sequence[str]) -> list[int]:
    """Where each name is among the labels, for the first naming that they match."""
    places = {label: at for at, label in enumerate(labels)}
    for names in namings:
        if sorted(names) == sorted(labels):
            return [places[each] for each in names]
    absent = [each for each in namings[0] if each not in places]
    raise InputError(
        f"The labels of {name} are {quoted(labels)}, but must be {quoted(namings[0])}, once each. "
        + (f"Add {quoted(absent)}, or" if absent else "Remove the others, or")
        + " pass an array in that order."
    )


@dataclass(frozen=True, eq=False)
class ByLabel:
    """A prior whose vectors and matrices may name their entries."""

    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict, kw_only=True, repr=False)
    """For each argument that came as a dict, Series or DataFrame."""

    def _freeze(self, argument: str, max_dimensions: int) -> None:
        name = f"{type(self).__name__}'s {argument}"
        value, labels = split_labels(name, getattr(self, argument))
        object.__setattr__(self, argument, frozen_numbers(name, value, max_dimensions))
        if labels:
            object.__setattr__(self, "labels", {**self.labels, argument: labels})

    def in_order(self, *namings: Sequence[str]) -> Self:
        """The same prior by position, given each way in which the model names its parameters."""
        if not self.labels:
            return self
        arrays = {name: part for name, part in vars(self).items() if isinstance(part, np.ndarray)}
        moved = {}
        for argument, labels in self.labels.items():
            order = label_order(f"the prior's {argument}", labels, *namings)
            for name, part in arrays.items():
                if name == argument or (name not in self.labels and len(part) == len(order)):
                    moved[name] = part[np.ix_(*[order] * part.ndim)]
                    if name != argument and not np.array_equal(moved[name], part):
                        raise InputError(
                            f"The prior's {argument} has labels in another order than the model's, "
                            f"and its {name} has none, so it could be in either. Label both."
                        )
        return replace(self, labels={}, **moved)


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
