"""Gaussian and flat priors on coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesaudit.data.arrays import Matrix, Vector
from bayesaudit.errors import check_positive
from bayesaudit.models.priors.arguments import check_size, covariance_root, frozen_numbers
from bayesaudit.models.priors.noise import InverseGamma, NoisePrior, check_noise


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
        check_size("mean", self.mean, names, "coefficients")
        check_size("cov", self.cov, names, "coefficients")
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
