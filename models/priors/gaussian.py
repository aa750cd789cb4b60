"""Gaussian and flat priors on coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesaudit.errors import check_positive
from bayesaudit.models.priors.arguments import ByLabel, check_size, covariance_root
from bayesaudit.models.priors.noise import InverseGamma, NoisePrior, check_noise
from bayesaudit.numerics.arrays import Matrix, Vector


@dataclass(frozen=True, eq=False)
class _Gaussian(ByLabel):
    mean: Any
    cov: Any

    def __post_init__(self) -> None:
        self._freeze("mean", 1)
        self._freeze("cov", 2)
        covariance_root(f"{type(self).__name__}'s cov", self.cov)

    def sized(self, names: Sequence[str]) -> tuple[Vector, Matrix]:
        """The mean, shape (k,), and lower Cholesky factor of ``cov``, for k named parameters."""
        size, own = len(names), self.in_order(names)
        check_size("mean", own.mean, names, "coefficients")
        check_size("cov", own.cov, names, "coefficients")
        root = covariance_root("cov", own.cov)
        return np.full(size, own.mean), root if root.ndim == 2 else np.diag(np.full(size, root))


@dataclass(frozen=True, eq=False)
class Normal(_Gaussian):
    """The coefficients are N(mean, cov), independent of the noise.

    ``mean`` is a number or a vector; ``cov`` is a number, a vector of variances, or a matrix. They
    apply to the coefficients as written, ``Intercept`` first; a dict, Series or DataFrame is
    matched to them by label. ``noise`` is the prior on the noise, which a known ``noise_sd`` or a
    classifier does not need.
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
