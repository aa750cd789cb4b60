"""Gaussian and flat priors on coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayesaudit.data.arrays import Matrix, Vector
from bayesaudit.errors import InputError, check_positive, quoted
from bayesaudit.models.priors.noise import InverseGamma, NoisePrior, check_noise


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


@dataclass(frozen=True, eq=False)
class _Gaussian:
    mean: Any
    cov: Any

    def __post_init__(self) -> None:
        owner = type(self).__name__
        object.__setattr__(self, "mean", frozen_numbers(f"{owner}'s mean", self.mean, 1))
        object.__setattr__(self, "cov", frozen_numbers(f"{owner}'s cov", self.cov, 2))
        covariance_root(f"{owner}'s cov", self.cov)

    def sized(self, names: Sequence[str]) -> tuple[Vector, Matrix]:
        """The mean, shape (k,), and lower Cholesky factor of ``cov``, for k named parameters."""
        size = len(names)
        for part, value in (("mean", self.mean), ("cov", self.cov)):
            if np.ndim(value) and len(value) != size:
                raise InputError(
                    f"The prior's {part} has size {len(value)}, but the model has {size} "
                    f"coefficients: {quoted(names)}. Give one entry for each, in that order."
                )
        root = covariance_root("cov", self.cov)
        return np.full(size, self.mean), root if root.ndim == 2 else np.diag(np.full(size, root))


@dataclass(frozen=True, eq=False)
class Normal(_Gaussian):
    """The coefficients are N(mean, cov), independent of the noise.

    ``mean`` is a number or a vector; ``cov`` is a number, a vector of variances, or a matrix. They
    apply to the coefficients as written, ``Intercept`` first. ``noise`` is the prior on the noise,
    which a known ``noise_sd`` or a classifier does not need.
    """

    noise: NoisePrior | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_noise(self.noise)


@dataclass(frozen=True, eq=False)
class NormalInverseGamma(_Gaussian):
    """The conjugate prior: w given σ² is N(mean, σ² cov), and σ² is InverseGamma(shape, scale)."""

    shape: float
    scale: float

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive("NormalInverseGamma's shape", self.shape)
        check_positive("NormalInverseGamma's scale", self.scale)

    @property
    def noise(self) -> InverseGamma:
        """The prior on σ²."""
        return InverseGamma(self.shape, self.scale)


@dataclass(frozen=True)
class ZellnerG:
    """Centred slopes are N(0, g σ² (XᵀX)⁻¹), with g = n by default.

    The intercept is flat and p(σ) ∝ 1/σ, so the evidence compares only with other g-priors.
    """

    g: float | None = None

    def __post_init__(self) -> None:
        if self.g is not None:
            check_positive("ZellnerG's g", self.g)


@dataclass(frozen=True)
class Flat:
    """Improper: flat on the coefficients, and p(σ) ∝ 1/σ unless ``noise`` is given."""

    noise: NoisePrior | None = None

    def __post_init__(self) -> None:
        check_noise(self.noise)
