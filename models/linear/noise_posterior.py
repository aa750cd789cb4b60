"""The posterior of σ: a known value, an inverse-gamma, or a density on a lattice."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from bayesaudit.data.arrays import Mask, Matrix, Positions, Vector
from bayesaudit.errors import InputError
from bayesaudit.models.linear.spectrum import Spectrum
from bayesaudit.models.logspace import LOG_2PI
from bayesaudit.models.priors.noise import (
    HalfCauchy,
    InverseGamma,
    Jeffreys,
    NoisePrior,
    log_sd_density,
)
from bayesaudit.models.quadrature import NEGLIGIBLE, Lattice, gauss_rule, lattice, scale_marginal
from bayesaudit.models.scale_mixture import log_gamma_step

# A moment this near to being infinite is called so: its integrand dies away too slowly to follow.
_TAIL_MARGIN = 0.15
# An error below this share of σ is taken for rounding.
_EXACT_FIT = 1e-9


class NoisePosterior(ABC):
    """Anything Gaussian given σ² is a mixture over ``variances``, of Student-t's with ``df``."""

    variances: Vector
    weights: Vector = np.ones(1)
    df: float = math.inf
    has_variance: bool = True
    reaches_zero: bool = False
    """Whether σ has a density above zero at zero, as it can where the fit meets every row.

    Given a small σ, each of those rows has a density like 1/σ, whose mean is then infinite.
    """
    log_evidence: float

    @abstractmethod
    def sample(self, rng: np.random.Generator, size: int) -> Vector:
        """Independent draws of σ."""

    @abstractmethod
    def marginal(self, interval: float) -> tuple[float, float, float, float]:
        """The mean, sd and central interval of σ."""


class KnownNoise(NoisePosterior):
    def __init__(self, spectrum: Spectrum, sd: float) -> None:
        self.variances = np.array([sd**2])
        self.log_evidence = float(spectrum.log_likelihood(self.variances)[0])

    def sample(self, rng: np.random.Generator, size: int) -> Vector:
        return np.full(size, math.sqrt(self.variances[0]))

    def marginal(self, interval: float) -> tuple[float, float, float, float]:
        sd = math.sqrt(self.variances[0])
        return sd, 0.0, sd, sd


class UnknownNoise(NoisePosterior):
    spectrum: Spectrum
    prior: NoisePrior

    def log_joint(self, log_sds: Vector) -> Vector:
        """ln p(y, ln σ)."""
        log_prior = log_sd_density(self.prior.form, log_sds)[0]
        return self.spectrum.log_likelihood(np.exp(2 * log_sds)) + log_prior

    def log_density(self, log_sds: Vector) -> Vector:
        """The posterior density of ln σ."""
        return self.log_joint(log_sds) - self.log_evidence


class ConjugateNoise(UnknownNoise):
    """σ² is InverseGamma(shape, scale)."""

    def __init__(self, spectrum: Spectrum, prior: InverseGamma | Jeffreys) -> None:
        self.spectrum, self.prior = spectrum, prior
        shape, scale = (prior.shape, prior.scale) if isinstance(prior, InverseGamma) else (0.0, 0.0)
        spreads = 1 + spectrum.gains[spectrum.n_flat :] ** 2
        misfit = spectrum.residual + (spectrum.signals[spectrum.n_flat :] ** 2 / spreads).sum()
        count = spectrum.count - spectrum.n_flat
        self.shape, self.scale = shape + count / 2, float(scale + misfit / 2)
        if self.shape <= 0 or self.scale <= 0:
            raise InputError(
                f"Under this improper prior, {spectrum.count} rows for {len(spectrum.gains)} "
                "coefficients say nothing of the noise. Use a proper prior, or give noise_sd."
            )
        self.variances, self.df = np.array([self.scale / self.shape]), 2 * self.shape
        constant = spectrum.log_constant - (count * LOG_2PI + np.log(spreads).sum()) / 2
        self.log_evidence = float(constant + log_conjugate_mean(prior, count, misfit))

    def marginal(self, interval: float) -> tuple[float, float, float, float]:
        return inverse_gamma_marginal(self.shape, self.scale, interval)

    def sample(self, rng: np.random.Generator, size: int) -> Vector:
        return InverseGamma(self.shape, self.scale).sample(rng, size)


class LatticeNoise(UnknownNoise):
    """ln σ by quadrature. It may have two modes, when prior and data conflict."""

    def __init__(self, spectrum: Spectrum, prior: NoisePrior) -> None:
        self.spectrum, self.prior = spectrum, prior
        # The posterior of σ has moments only below this order.
        tail = spectrum.count - spectrum.n_flat + _tail_order(prior) - _TAIL_MARGIN
        self.has_mean, self.has_variance = tail > 1, tail > 2
        power = self.has_mean + self.has_variance
        self.grid = self.lattice_for(lambda log_sds: np.array([[0.0], [power]]) * log_sds)
        if not self.grid.is_resolved:
            raise InputError(
                "The posterior of the noise can't be resolved. Check the prior's scale."
            )
        self.variances, self.weights = np.exp(2 * self.grid.nodes), self.grid.weights
        self.log_evidence = float(self.grid.log_integrals[0])
        if spectrum.count == spectrum.rank:
            # The density of σ far below the lattice, in units of a typical σ.
            low = self.grid.nodes[:1] - NEGLIGIBLE
            height = self.log_density(low) - low + self.weights @ self.grid.nodes
            self.reaches_zero = bool(height[0] > -NEGLIGIBLE)

    def diverges(self, log_densities: Callable[[Vector], Matrix]) -> Mask:
        """Which rows' densities, given G values of σ² as (rows, G), rise like 1/σ without end."""
        sds = math.sqrt(self.weights @ self.variances) * _EXACT_FIT * np.array([1, math.e])
        at_smaller, at_larger = log_densities(sds**2).T
        return at_smaller > at_larger + 0.5

    def lattice_for(self, log_factors: Callable[[Vector], Matrix]) -> Lattice:
        """The lattice for p(y, ln σ) times each of m factors, given as logs shaped (m, G)."""
        spectrum = self.spectrum
        sums = [spectrum.residual, spectrum.residual + float(spectrum.signals @ spectrum.signals)]
        hints = [math.log(total / spectrum.count) / 2 for total in sums if total > 0]
        hints.append(self.prior.form[-1])
        return lattice(lambda u: self.log_joint(u) + log_factors(u), min(hints), max(hints))

    def few_nodes(self, count: int) -> tuple[Vector, Vector]:
        """So many values of σ², and their weights, by Gauss's rule."""
        log_sds, weights = gauss_rule(self.grid.nodes, self.weights, count)
        return np.exp(2 * log_sds), weights

    def is_unsafe(self, shares: Matrix) -> Mask:
        """Which rows of integrand values at the nodes this lattice can't integrate accurately."""
        total, edge, gap = (shares @ self._probes).T
        # As in `lattice`: the error is the gap squared, or its fourth power at a Gaussian peak.
        allowed_gap = 5e-3 if self.grid.step < 0.01 else 1e-5
        return ~((edge < 1e-11 * total) & (np.abs(gap) < allowed_gap * total) & (total < np.inf))

    @cached_property
    def _probes(self) -> Matrix:
        """Sums over all the nodes, over those beside a gap or an end, and with alternate signs."""
        ticks, probes = np.rint(self.grid.nodes / self.grid.step), np.ones((len(self.weights), 3))
        probes[1:-1, 1], probes[:, 2] = ticks[2:] - ticks[:-2] > 2, 1 - 2 * (ticks % 2)
        return probes

    def marginal(self, interval: float) -> tuple[float, float, float, float]:
        mean, sd, lower, upper = scale_marginal(self.log_density, self.grid, interval)
        return (
            mean if self.has_mean else math.inf,
            sd if self.has_variance else math.inf,
            lower,
            upper,
        )

    def sample(self, rng: np.random.Generator, size: int) -> Vector:
        """By inverting the CDF on cells so fine that the density is level across each."""
        parts = 64
        width = self.grid.step / parts
        cells = np.add.outer(self.grid.nodes, width * (np.arange(parts) - parts / 2)).ravel()
        masses = np.exp(self.log_density(cells))
        chosen = rng.choice(cells, size, p=masses / masses.sum())
        return np.exp(chosen + width * rng.uniform(-0.5, 0.5, size))


def in_groups(rows: Positions) -> list[Positions]:
    """Few enough at a time to share a lattice of their own, which must cover all their peaks."""
    return [rows[start : start + 64] for start in range(0, len(rows), 64)]


def noise_posterior(spectrum: Spectrum, noise: NoisePrior | float) -> NoisePosterior:
    """The simplest form that is exact."""
    if not isinstance(noise, NoisePrior):
        return KnownNoise(spectrum, noise)
    is_conjugate = spectrum.scales_with_noise or spectrum.n_flat == len(spectrum.gains)
    if is_conjugate and isinstance(noise, InverseGamma | Jeffreys):
        return ConjugateNoise(spectrum, noise)
    return LatticeNoise(spectrum, noise)


def log_conjugate_mean(noise: NoisePrior | float, count: int, misfit: Any) -> Any:
    """ln E[σ^−count · exp(−misfit / 2σ²)] for a known σ, or an inverse-gamma or 1/σ prior."""
    if not isinstance(noise, NoisePrior):
        return -count * math.log(noise) - misfit / (2 * noise**2)
    shape, scale, constant = count / 2, misfit / 2, -math.log(2)
    if isinstance(noise, InverseGamma):
        shape, scale, constant = shape + noise.shape, scale + noise.scale, noise.log_constant
    return constant + math.lgamma(shape) - shape * np.log(scale)


def inverse_gamma_marginal(
    shape: float, scale: float, interval: float
) -> tuple[float, float, float, float]:
    """The mean, sd and central interval of σ, where σ² is InverseGamma(shape, scale)."""
    from scipy.special import gammaincinv

    limits = gammaincinv(shape, [(1 + interval) / 2, (1 - interval) / 2])
    lower, upper = np.sqrt(scale / limits)
    mean = sd = math.inf
    if shape > 0.5:
        step = log_gamma_step(shape - 0.5)
        mean = math.sqrt(scale) * math.exp(-step)
        if shape > 1:
            sd = mean * math.sqrt(math.expm1(2 * step - math.log(shape - 1)))
    return mean, sd, lower, upper


def _tail_order(prior: NoisePrior) -> float:
    """a, where the prior density of ln σ falls as σ^−a for large σ."""
    if isinstance(prior, InverseGamma):
        return 2 * prior.shape
    return {HalfCauchy: 1.0, Jeffreys: 0.0}.get(type(prior), math.inf)
