"""Priors on the noise. All share one form in ln σ, so quadrature and kernels need only that."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from bayesaudit.errors import InputError, check_positive
from bayesaudit.models.priors.marginals import Marginal, root_of_inverse_gamma
from bayesaudit.numerics.arrays import Array, Vector

FORM_SIZE = 6


def log_sd_density(form: Vector, log_sd: Any) -> tuple[Any, Any]:
    """The log density of ln σ, and its derivative. Numba can compile this as it stands.

    With t = ln σ − centre it is constant + slope·t − rate·exp(power·t) − cauchy·ln(1 + exp(2t)),
    and ``form`` holds those six numbers in the order constant, slope, rate, power, cauchy, centre.
    """
    t = log_sd - form[5]
    decay = form[2] * np.exp(form[3] * t)
    value, gradient = form[0] + form[1] * t - decay, form[1] - form[3] * decay
    if form[4]:
        return value - form[4] * np.logaddexp(0.0, 2 * t), gradient - form[4] * (1 + np.tanh(t))
    return value, gradient


@dataclass(frozen=True)
class NoisePrior(ABC):
    """A prior on the sd of Gaussian noise."""

    def __post_init__(self) -> None:
        for field in fields(self):
            check_positive(f"{type(self).__name__}'s {field.name}", getattr(self, field.name))

    @property
    @abstractmethod
    def form(self) -> Vector:
        """The six numbers that `log_sd_density` takes."""

    @property
    @abstractmethod
    def marginal(self) -> Marginal:
        """Of σ."""

    @property
    def declared_power(self) -> int:
        """The PyMC declaration's random variable is σ to this power."""
        return 1

    def log_density(self, log_sds: Array) -> Array:
        """That of the declaration's random variable, given ln σ."""
        power = self.declared_power
        return log_sd_density(self.form, log_sds)[0] - math.log(power) - power * log_sds

    @abstractmethod
    def declare(self, name: str = "noise", **shape: Any) -> Any:
        """Inside a `pm.Model`: declare and return ``{name}_sd``."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, size: int | tuple[int, ...]) -> Array:
        """Draws of σ."""


@dataclass(frozen=True)
class InverseGamma(NoisePrior):
    """A prior on the noise: σ² is inverse-gamma.

    Parameters
    ----------
    shape, scale : float
        Each above zero. 1/σ² is Gamma(shape, rate=scale).

    Examples
    --------
    >>> prior = ba.priors.Flat(noise=ba.priors.InverseGamma(shape=3, scale=2))
    >>> fit = ba.fit(ba.GaussianMean(prior=prior), [4.1, 5.3, 3.8, 4.9, 5.6])
    >>> print(fit.summary().loc["noise_sd", "mean"].round(2))
    0.87
    """

    shape: float
    scale: float

    @property
    def form(self) -> Vector:
        constant = math.log(2) - math.lgamma(self.shape)
        return np.array([constant, -2 * self.shape, 1, -2, 0, math.log(self.scale) / 2])

    @property
    def marginal(self) -> Marginal:
        return root_of_inverse_gamma(self.shape, self.scale)

    @property
    def log_constant(self) -> float:
        """The factor that makes the density of σ², or of its reciprocal, integrate to one."""
        return self.shape * math.log(self.scale) - math.lgamma(self.shape)

    @property
    def declared_power(self) -> int:
        return 2

    def declare(self, name: str = "noise", **shape: Any) -> Any:
        import pymc as pm

        variance = pm.InverseGamma(
            f"{name}_variance", np.float64(self.shape), np.float64(self.scale), **shape
        )
        return pm.Deterministic(f"{name}_sd", variance**0.5, dims=shape.get("dims"))

    def sample(self, rng: np.random.Generator, size: int | tuple[int, ...]) -> Array:
        return np.sqrt(self.scale / rng.gamma(self.shape, size=size))


@dataclass(frozen=True)
class HalfNormal(NoisePrior):
    """A prior on the noise: σ is the size of a N(0, sd²) number.

    Parameters
    ----------
    sd : float
        Above zero, in the response's units.

    Examples
    --------
    >>> prior = ba.priors.Flat(noise=ba.priors.HalfNormal(sd=1))
    >>> fit = ba.fit(ba.GaussianMean(prior=prior), [4.1, 5.3, 3.8, 4.9, 5.6])
    >>> print(fit.summary().loc["noise_sd", "mean"].round(2))
    0.91
    """

    sd: float

    @property
    def form(self) -> Vector:
        return np.array([math.log(2 / math.pi) / 2, 1, 0.5, 2, 0, math.log(self.sd)])

    @property
    def marginal(self) -> Marginal:
        mean, sd = self.sd * math.sqrt(2 / math.pi), self.sd * math.sqrt(1 - 2 / math.pi)
        return Marginal(f"HalfNormal(sd={self.sd:.4g})", mean, sd)

    def declare(self, name: str = "noise", **shape: Any) -> Any:
        import pymc as pm

        return pm.HalfNormal(f"{name}_sd", np.float64(self.sd), **shape)

    def sample(self, rng: np.random.Generator, size: int | tuple[int, ...]) -> Array:
        return np.abs(rng.normal(0, self.sd, size))


@dataclass(frozen=True)
class HalfCauchy(NoisePrior):
    """A prior on the noise: σ is the size of a Cauchy(0, scale) number.

    Parameters
    ----------
    scale : float
        The prior's median, above zero, in the response's units.

    Examples
    --------
    >>> prior = ba.priors.Flat(noise=ba.priors.HalfCauchy(scale=1))
    >>> fit = ba.fit(ba.GaussianMean(prior=prior), [4.1, 5.3, 3.8, 4.9, 5.6])
    >>> print(fit.summary().loc["noise_sd", "mean"].round(2))
    0.95
    """

    scale: float

    @property
    def form(self) -> Vector:
        return np.array([math.log(2 / math.pi), 1, 0, 0, 1, math.log(self.scale)])

    @property
    def marginal(self) -> Marginal:
        return Marginal(f"HalfCauchy(scale={self.scale:.4g})", math.inf)

    def declare(self, name: str = "noise", **shape: Any) -> Any:
        import pymc as pm

        return pm.HalfCauchy(f"{name}_sd", np.float64(self.scale), **shape)

    def sample(self, rng: np.random.Generator, size: int | tuple[int, ...]) -> Array:
        return self.scale * np.abs(rng.standard_cauchy(size))


@dataclass(frozen=True)
class Exponential(NoisePrior):
    """A prior on the noise: σ is exponential.

    Parameters
    ----------
    rate : float
        One over the prior's mean, above zero.

    Examples
    --------
    >>> prior = ba.priors.Flat(noise=ba.priors.Exponential(rate=1))
    >>> fit = ba.fit(ba.GaussianMean(prior=prior), [4.1, 5.3, 3.8, 4.9, 5.6])
    >>> print(fit.summary().loc["noise_sd", "mean"].round(2))
    0.93
    """

    rate: float

    @property
    def form(self) -> Vector:
        return np.array([0, 1, 1, 1, 0, -math.log(self.rate)])

    @property
    def marginal(self) -> Marginal:
        return Marginal(f"Exponential(rate={self.rate:.4g})", 1 / self.rate, 1 / self.rate)

    def declare(self, name: str = "noise", **shape: Any) -> Any:
        import pymc as pm

        return pm.Exponential(f"{name}_sd", scale=np.float64(1 / self.rate), **shape)

    def sample(self, rng: np.random.Generator, size: int | tuple[int, ...]) -> Array:
        return rng.exponential(1 / self.rate, size)


@dataclass(frozen=True)
class Jeffreys(NoisePrior):
    """The improper p(σ) ∝ 1/σ."""

    @property
    def form(self) -> Vector:
        return np.zeros(FORM_SIZE)

    @property
    def marginal(self) -> Marginal:
        return Marginal("proportional to 1/σ (improper)")

    def declare(self, name: str = "noise", **shape: Any) -> Any:
        import pymc as pm

        sd = pm.HalfFlat(f"{name}_sd", **shape)
        pm.Potential(f"{name}_prior", -pm.math.log(sd).sum())
        return sd

    def sample(self, rng: np.random.Generator, size: int | tuple[int, ...]) -> Array:
        raise InputError("p(σ) ∝ 1/σ is improper, so it has no draws. Use a proper prior.")


def check_noise(noise: object) -> None:
    """Refuse a ``noise`` argument that is neither None nor a noise prior."""
    if noise is not None and not isinstance(noise, NoisePrior):
        raise InputError(
            f"noise must be InverseGamma, HalfNormal, HalfCauchy or Exponential, not {noise!r}. "
            "For a known noise level, give the model noise_sd instead."
        )
