"""Gaussian and flat priors on coefficients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bayesaudit.errors import InputError, check_positive
from bayesaudit.models.priors.arguments import (
    ByLabel,
    Entries,
    check_size,
    covariance_root,
    frozen_numbers,
    split_labels,
)
from bayesaudit.models.priors.noise import InverseGamma, NoisePrior, check_noise
from bayesaudit.numerics.arrays import Array, Matrix, Vector


@dataclass(frozen=True, eq=False)
class _Gaussian(ByLabel):
    mean: Entries
    cov: Entries

    def __post_init__(self) -> None:
        self._freeze("mean", 1)
        self._freeze("cov", 2)
        covariance_root(f"{type(self).__name__}'s cov", self.cov)

    @property
    def arrays(self) -> tuple[Array, Array]:
        """``mean`` and ``cov`` in the shapes that were given, without their labels."""
        return np.asarray(self.mean), np.asarray(self.cov)

    def sized(self, names: Sequence[str]) -> tuple[Vector, Matrix]:
        """The mean, shape (k,), and lower Cholesky factor of ``cov``, for k named parameters."""
        size, (mean, cov) = len(names), self.in_order(names).arrays
        check_size("mean", mean, names, "coefficients")
        check_size("cov", cov, names, "coefficients")
        root = covariance_root("cov", cov)
        return np.full(size, mean), root if root.ndim == 2 else np.diag(np.full(size, root))


@dataclass(frozen=True, eq=False, init=False)
class Normal(_Gaussian):
    """The coefficients are N(mean, cov), independent of the noise.

    Parameters
    ----------
    mean : float, array_like, dict or Series
        One number for all coefficients, or one each, as written and with ``Intercept`` first. A
        dict or Series is matched to them by label.
    cov : float, array_like, dict, Series or DataFrame, optional
        One variance for all, a variance each, or a covariance matrix. Labels work as in ``mean``.
    noise : InverseGamma, HalfNormal, HalfCauchy or Exponential, optional
        The prior on the noise, which a known ``noise_sd``, a classifier or a prior by name does not
        need.
    sd : float, array_like, dict or Series, optional
        In place of ``cov``: one sd for all, or an sd each.

    Examples
    --------
    >>> penguins = ba.example("penguins").dropna()
    >>> prior = ba.priors.Normal(0, sd=[1e4, 100], noise=ba.priors.HalfNormal(500))
    >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ flipper_length_mm", prior=prior), penguins)
    >>> print(fit.summary().loc["flipper_length_mm", "mean"].round(1))
    50.1
    """

    noise: NoisePrior | None = None

    def __init__(
        self,
        mean: Entries,
        cov: Entries | None = None,
        noise: NoisePrior | None = None,
        *,
        sd: Entries | None = None,
        labels: Mapping[str, tuple[str, ...]] | None = None,
    ) -> None:
        if (cov is None) == (sd is None):
            raise InputError(
                "Normal takes either sd or cov, as in Normal(0, sd=2) or Normal(0, 4)."
            )
        if sd is not None:
            sds, names = split_labels("Normal's sd", sd)
            if np.min(sds := frozen_numbers("Normal's sd", sds, 1)) <= 0:
                raise InputError(f"Normal's sd must be above zero, not {sd!r}.")
            cov = dict(zip(names, sds**2, strict=True)) if names else np.square(sds)
        check_noise(noise)
        vars(self).update(mean=mean, cov=cov, noise=noise, labels=labels or {})
        self.__post_init__()

    @property
    def sd(self) -> float | Array:
        """The sd of all the coefficients, or of each."""
        cov = self.arrays[1]
        return np.sqrt(cov.diagonal() if cov.ndim == 2 else cov)


@dataclass(frozen=True, eq=False)
class NormalInverseGamma(_Gaussian):
    """The conjugate prior: w given σ² is N(mean, σ² cov), and σ² is InverseGamma(shape, scale).

    Parameters
    ----------
    mean : float, array_like, dict or Series
        One number for all coefficients, or one each, as written and with ``Intercept`` first. A
        dict or Series is matched to them by label.
    cov : float, array_like, dict, Series or DataFrame
        One variance for all, a variance each, or a covariance matrix. Labels work as in ``mean``.
    shape, scale : float
        Of the prior on σ², each above zero.

    Examples
    --------
    >>> penguins = ba.example("penguins").dropna()
    >>> prior = ba.priors.NormalInverseGamma(0, 1000, shape=2, scale=400**2)
    >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ flipper_length_mm", prior=prior), penguins)
    >>> print(fit.summary().loc["flipper_length_mm", "mean"].round(1))
    50.1
    """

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
    """Zellner's g-prior: centred slopes are N(0, g σ² (XᵀX)⁻¹).

    The intercept is flat and p(σ) ∝ 1/σ, so the evidence compares only with other g-priors.

    Parameters
    ----------
    g : float, optional
        The prior is worth 1/g of the data. The default is the number of rows.

    Examples
    --------
    >>> penguins = ba.example("penguins").dropna()
    >>> prior = ba.priors.ZellnerG(g=10)
    >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ flipper_length_mm", prior=prior), penguins)
    >>> print(fit.summary().loc["flipper_length_mm", "mean"].round(1))
    45.6
    """

    g: float | None = None

    def __post_init__(self) -> None:
        if self.g is not None:
            check_positive("ZellnerG's g", self.g)


@dataclass(frozen=True)
class Flat:
    """An improper prior that is flat on the coefficients. It has no evidence.

    Parameters
    ----------
    noise : InverseGamma, HalfNormal, HalfCauchy or Exponential, optional
        The prior on the noise. The default is p(σ) ∝ 1/σ, which gives the classical intervals.

    Examples
    --------
    >>> penguins = ba.example("penguins").dropna()
    >>> prior = ba.priors.Flat()
    >>> fit = ba.fit(ba.LinearRegression("body_mass_g ~ flipper_length_mm", prior=prior), penguins)
    >>> print(fit.summary().loc["flipper_length_mm", "mean"].round(1))
    50.2
    """

    noise: NoisePrior | None = None

    def __post_init__(self) -> None:
        check_noise(self.noise)
