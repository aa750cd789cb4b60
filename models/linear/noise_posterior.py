"""The posterior of σ and of the prior's width. σ is known, inverse-gamma, or on a lattice."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.models.distributions.inverse_gamma import inverse_gamma_marginal
from bayesaudit.models.linear.spectrum import Spectrum
from bayesaudit.models.priors.default import Widths
from bayesaudit.models.priors.noise import InverseGamma, Jeffreys, NoisePrior, log_sd_density
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Positions, Vector
from bayesaudit.numerics.logspace import LOG_2PI, log_sum_exp
from bayesaudit.numerics.quadrature import NEGLIGIBLE, Lattice, gauss_rule, lattice, scale_marginal

# A moment this near to being infinite is called so: its integrand dies away too slowly to follow.
_TAIL_MARGIN = 0.15
# An error below this share of σ is taken for rounding.
_EXACT_FIT = 1e-9
# A node counts if it may hold this share of a variance, as a wide one can with little weight.
_MIN_LOG_SHARE = math.log(1e-12)


class NoisePosterior(ABC):
    """Anything Gaussian at a node is a mixture over the nodes, of Student-t's with ``df``.

    Each width has at least its likeliest node, however unlikely: one row can make that matter.
    """

    spectrum: Spectrum
    variances: Vector
    widths: Vector = np.ones(1)
    log_weights: Vector = np.zeros(1)
    df: float = math.inf
    has_variance: bool = True
    reaches_zero: bool = False
    """Whether σ has a density above zero at zero, as it can where the fit meets every row.

    Given a small σ, each of those rows has a density like 1/σ, whose mean is then infinite.
    """
    log_evidence: float

    @cached_property
    def weights(self) -> Vector:
        """Each node's probability. None is zero, so each has a logarithm."""
        return np.maximum(np.exp(self.log_weights), 1e-300)

    @property
    def likeliest_width(self) -> float:
        return float(self.widths[np.argmax(self.log_weights)])

    @cached_property
    def determined(self) -> Vector:
        """For each z, the share of its precision that the rows give."""
        squares = self.spectrum.gains[:, None] ** 2
        penalties = self.spectrum.penalties(self.variances, self.widths)
        return squares / (squares + penalties) @ self.weights

    @property
    def effective_parameters(self) -> float:
        """γ: how many of the coefficients with a proper prior the data determine, not the prior."""
        return float(self.determined[self.spectrum.n_flat :].sum())

    @cached_property
    def is_relevant(self) -> Mask:
        """Which nodes the posterior itself needs, as opposed to a new row."""
        return _is_relevant(self.log_weights, self.variances, self.widths)

    @cached_property
    def _likely(self) -> Spectrum:
        """The spectrum, with only the widths that count."""
        prior = self.spectrum.widths
        if len(prior) == 1:
            return self.spectrum
        kept = np.isin(prior.values, self.widths[self.is_relevant])
        return replace(self.spectrum, widths=Widths(prior.values[kept], prior.log_weights[kept]))

    def few_nodes(self, count: int) -> tuple[Vector, Vector, Vector]:
        """Variances, widths and weights: at most ``count`` nodes for each width that counts."""
        kept = self.is_relevant
        return self.variances[kept], self.widths[kept], self.weights[kept]

    def sample_widths(self, rng: np.random.Generator, sds: Vector) -> Vector | float:
        """A draw of the width given each σ."""
        values = self._likely.widths.values
        if len(values) == 1:
            return float(values[0])
        odds = self._likely.by_width(sds**2)
        return values[np.argmax(odds + rng.gumbel(size=odds.shape), axis=0)]

    @abstractmethod
    def sample(self, rng: np.random.Generator, size: int) -> Vector:
        """Independent draws of σ."""

    @abstractmethod
    def marginal(self, interval: float) -> tuple[float, float, float, float]:
        """The mean, sd and central interval of σ."""


class KnownNoise(NoisePosterior):
    def __init__(self, spectrum: Spectrum, sd: float) -> None:
        self.spectrum, self.widths = spectrum, spectrum.widths.values
        self.variances = np.full(len(self.widths), sd**2)
        joint = spectrum.by_width(self.variances[:1])[:, 0]
        self.log_evidence = float(log_sum_exp(joint))
        self.log_weights = joint - self.log_evidence

    def sample(self, rng: np.random.Generator, size: int) -> Vector:
        return np.full(size, math.sqrt(self.variances[0]))

    def marginal(self, interval: float) -> tuple[float, float, float, float]:
        sd = math.sqrt(self.variances[0])
        return sd, 0.0, sd, sd


class UnknownNoise(NoisePosterior):
    prior: NoisePrior

    def log_density(self, log_sds: Vector) -> Vector:
        """The posterior density of ln σ."""
        log_prior = log_sd_density(self.prior.form, log_sds)[0]
        return self._likely.log_likelihood(np.exp(2 * log_sds)) + log_prior - self.log_evidence


class ConjugateNoise(UnknownNoise):
    """σ² is InverseGamma(shape, scale)."""

    def __init__(self, spectrum: Spectrum, prior: InverseGamma | Jeffreys) -> None:
        self.spectrum, self.prior = spectrum, prior
        shape, scale = (prior.shape, prior.scale) if isinstance(prior, InverseGamma) else (0.0, 0.0)
        self.widths = spectrum.widths.values  # There is only one.
        spreads = 1 + (self.widths * spectrum.gains[spectrum.n_flat :]) ** 2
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
        is_mixture = len(spectrum.widths) > 1

        def integrands(log_sds: Vector) -> Matrix:
            joint = self._log_joint(log_sds)
            total = log_sum_exp(joint, 0) if is_mixture else joint[0]
            return np.vstack([total, total + power * log_sds, *[joint] * is_mixture])

        self.grid = self._lattice(integrands)
        if not self.grid.is_resolved:
            raise InputError(
                "The posterior of the noise can't be resolved. Check the prior's scale."
            )
        self.log_evidence = float(self.grid.log_integrals[0])
        table = self.grid.log_values[2:] if is_mixture else self.grid.log_values[:1]
        table = table - table.max()
        self._table = table = table - math.log(np.exp(table).sum())
        nodes = np.broadcast_arrays(np.exp(2 * self.grid.nodes), spectrum.widths.values[:, None])
        self._is_node = np.ones(table.shape, dtype=bool)
        if is_mixture:
            is_likeliest = table == table.max(axis=1, keepdims=True)
            self._is_node = is_likeliest | _is_relevant(table, *nodes)
        self.variances, self.widths = (each[self._is_node] for each in nodes)
        self.log_weights = table[self._is_node]
        if spectrum.count == spectrum.rank:
            # The density of σ far below the lattice, in units of a typical σ.
            low = self.grid.nodes[:1] - NEGLIGIBLE
            height = self.log_density(low) - low + self.grid.weights @ self.grid.nodes
            self.reaches_zero = bool(height[0] > -NEGLIGIBLE)

    def diverges(self, log_densities: Callable[[Vector], Matrix]) -> Mask:
        """Which rows' densities, given G values of σ² as (rows, G), rise like 1/σ without end."""
        sds = math.sqrt(self.weights @ self.variances) * _EXACT_FIT * np.array([1, math.e])
        at_smaller, at_larger = log_densities(sds**2).T
        return at_smaller > at_larger + 0.5

    def lattice_for(self, log_factors: Callable[[Vector, float], Matrix]) -> Lattice:
        """For p(y, ln σ) times each of m factors: logs shaped (m, G), given σ² and one width."""

        def integrands(log_sds: Vector) -> Matrix:
            each = zip(self._log_joint(log_sds), self.spectrum.widths.values, strict=True)
            variances = np.exp(2 * log_sds)
            return reduce(np.logaddexp, (own + log_factors(variances, at) for own, at in each))

        return self._lattice(integrands)

    def _log_joint(self, log_sds: Vector) -> Matrix:
        """ln p(y, width, ln σ), shaped (W, G)."""
        log_prior = log_sd_density(self.prior.form, log_sds)[0]
        return self.spectrum.by_width(np.exp(2 * log_sds)) + log_prior

    def _lattice(self, integrands: Callable[[Vector], Matrix]) -> Lattice:
        spectrum = self.spectrum
        sums = [spectrum.residual, spectrum.residual + float(spectrum.signals @ spectrum.signals)]
        hints = [math.log(total / spectrum.count) / 2 for total in sums if total > 0]
        hints.append(self.prior.form[-1])
        return lattice(integrands, min(hints), max(hints))

    def few_nodes(self, count: int) -> tuple[Vector, Vector, Vector]:
        """By Gauss's rule in ln σ, one width after another. An unlikely width needs fewer."""
        rules = []
        for width in self._likely.widths.values:
            row = self._table[np.searchsorted(self.spectrum.widths.values, width)]
            log_mass = float(log_sum_exp(row))
            size = int(np.clip(math.ceil(count * (1 + log_mass / NEGLIGIBLE)), 1, count))
            log_sds, weights = gauss_rule(self.grid.nodes, np.exp(row - log_mass), size)
            rules.append([np.exp(2 * log_sds), np.full(size, width), weights * math.exp(log_mass)])
        variances, widths, weights = np.hstack(rules)
        return variances, widths, weights

    def is_unsafe(self, shares: Matrix) -> Mask:
        """Which rows of integrand values at the nodes this lattice can't integrate accurately."""
        total, edge, gap = (shares @ self._probes).T
        # As in `lattice`: the error is the gap squared, or its fourth power at a Gaussian peak.
        allowed_gap = 5e-3 if self.grid.step < 0.01 else 1e-5
        return ~((edge < 1e-11 * total) & (np.abs(gap) < allowed_gap * total) & (total < np.inf))

    @cached_property
    def _probes(self) -> Matrix:
        """Sums over all the nodes, over those beside a gap or an end, and with alternate signs."""
        rows, columns = self._is_node.nonzero()
        ticks, probes = np.rint(self.grid.nodes[columns] / self.grid.step), np.ones((len(rows), 3))
        probes[1:-1, 1] = (ticks[2:] - ticks[:-2] > 2) | (rows[2:] != rows[:-2])
        probes[:, 2] = 1 - 2 * (ticks % 2)
        return probes

    def marginal(self, interval: float) -> tuple[float, float, float, float]:
        mean, sd, lower, upper = scale_marginal(self.log_density, self.grid, interval)
        mean, sd = mean if self.has_mean else math.inf, sd if self.has_variance else math.inf
        return mean, sd, lower, upper

    def sample(self, rng: np.random.Generator, size: int) -> Vector:
        """By inverting the CDF on cells so fine that the density is level across each."""
        parts = 64
        width = self.grid.step / parts
        nodes = self.grid.nodes[self.grid.weights > 1e-30]
        cells = np.add.outer(nodes, width * (np.arange(parts) - parts / 2)).ravel()
        masses = np.exp(self.log_density(cells))
        chosen = rng.choice(cells, size, p=masses / masses.sum())
        return np.exp(chosen + width * rng.uniform(-0.5, 0.5, size))


def _is_relevant(log_weights: Array, variances: Array, widths: Array) -> Mask:
    """Which nodes hold a share of the mass, or of a variance, that is more than rounding."""
    peak = np.argmax(log_weights)
    heights = log_weights - log_weights.flat[peak]
    growth = np.maximum(variances / variances.flat[peak], (widths / widths.flat[peak]) ** 2)
    return (heights >= -NEGLIGIBLE) | (heights + np.log(growth) >= _MIN_LOG_SHARE)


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


def rough_variance(spectrum: Spectrum, noise: NoisePrior | float) -> float:
    """A σ² to start from."""
    if not isinstance(noise, NoisePrior):
        return noise**2
    df = spectrum.count - spectrum.rank
    return spectrum.residual / df if spectrum.residual else math.exp(2 * noise.form[-1])


def log_conjugate_mean(noise: NoisePrior | float, count: int, misfit: Any) -> Any:
    """ln E[σ^−count · exp(−misfit / 2σ²)] for a known σ, or an inverse-gamma or 1/σ prior."""
    if not isinstance(noise, NoisePrior):
        return -count * math.log(noise) - misfit / (2 * noise**2)
    shape, scale, constant = count / 2, misfit / 2, -math.log(2)
    if isinstance(noise, InverseGamma):
        shape, scale, constant = shape + noise.shape, scale + noise.scale, noise.log_constant
    return constant + math.lgamma(shape) - shape * np.log(scale)


def _tail_order(prior: NoisePrior) -> float:
    """a, where the prior density of ln σ falls as σ^−a for large σ."""
    _, gradient, rate, power, cauchy, _ = prior.form
    return math.inf if rate and power > 0 else float(2 * cauchy - gradient)
