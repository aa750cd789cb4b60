"""The exact posterior under a hyper-prior: a regression at each node of the slopes' sd."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.linear.exact import ExactPosterior
from bayesaudit.inference.linear.mixed_posterior import MixedPosterior
from bayesaudit.inference.linear.target import CompressedTarget, Hierarchy
from bayesaudit.inference.solution import Evidence
from bayesaudit.inference.target import Target
from bayesaudit.models.layout import Draws
from bayesaudit.models.linear.hierarchical import HierarchicalProblem
from bayesaudit.models.linear.noise_posterior import rough_variance
from bayesaudit.models.linear.parameters import Parameters
from bayesaudit.models.linear.prior import RegressionPrior
from bayesaudit.models.linear.spectrum import Spectrum
from bayesaudit.models.priors.noise import InverseGamma, log_sd_density
from bayesaudit.numerics.arrays import Mask, Matrix, Vector
from bayesaudit.numerics.logspace import log_sum_exp
from bayesaudit.numerics.quadrature import Lattice, lattice

# Where an end node holds more than this share of a row's score, the nodes stop too soon for it.
_LOG_EDGE_SHARE = math.log(1e-10)


@dataclass(frozen=True, eq=False)
class _Node(ExactPosterior):
    """The posterior where each z of ``prior`` is N(0, sd²), even those that it calls flat."""

    sds: Vector
    shared: tuple[SufficientStatistics, Spectrum]
    """The spectrum of ``prior`` itself, and the rows that it is of."""

    @cached_property
    def spectrum(self) -> Spectrum:
        statistics, spectrum = self.shared
        first, unit = self.prior.n_flat, self.prior.coefficients
        is_centred = not first or np.array_equal(unit.level_basis[1:], -statistics.offset[:-1])
        if statistics is not self.statistics or not is_centred:
            prior = RegressionPrior(unit.scaled(self.sds), self.prior.noise)
            return Spectrum.of(prior, self.statistics)
        # The level is then independent of the slopes, and one SVD serves every node.
        sds = self.sds.copy()
        sds[:first] /= np.abs(spectrum.coefficients.level_basis[:first])
        constant = statistics.log_weight / 2
        return dataclasses.replace(spectrum, prior_sds=sds, n_flat=0, log_constant=constant)


@dataclass(frozen=True, eq=False)
class HierarchicalPosterior(MixedPosterior):
    """Throughout, u is the log of the slopes' prior sd: α = exp(−2u)."""

    parameters: Parameters
    unit: RegressionPrior
    """The prior with α = 1 and a flat intercept. Its first z is the level at the columns' means."""
    level_sd: float
    hyper_prior: InverseGamma
    """On 1/α."""
    statistics: SufficientStatistics

    @classmethod
    def of(cls, problem: HierarchicalProblem) -> HierarchicalPosterior:
        """`InputError` if there is none."""
        priors = problem.unit, problem.level_sd, problem.hyper_prior
        posterior = cls(problem.parameters, *priors, problem.statistics)
        vars(posterior)["unit_spectrum"] = problem.checked_spectrum(problem.unit)
        return posterior

    @cached_property
    def unit_spectrum(self) -> Spectrum:
        return Spectrum.of(self.unit, self.statistics)

    def given(self, log_sd: float) -> ExactPosterior:
        """The posterior at one u."""
        if log_sd not in self._known:
            sds = np.full(len(self.parameters.names), math.exp(log_sd))
            sds[: self.unit.n_flat] = self.level_sd
            shared = self.statistics, self.unit_spectrum
            self._known[log_sd] = _Node(self.parameters, self.unit, self.statistics, sds, shared)
        return self._known[log_sd]

    @cached_property
    def _known(self) -> dict[float, ExactPosterior]:
        return {}

    def _lattice(self, log_factors: Callable[[float], Vector]) -> Lattice:
        """For p(y, u) times each of some factors."""

        def log_integrands(nodes: Vector) -> Matrix:
            each = [self.given(u).log_evidence + log_factors(u) for u in nodes]
            return np.transpose(each) + log_sd_density(self.hyper_prior.form, nodes)[0]

        return lattice(log_integrands, min(self._hints), max(self._hints))

    @property
    def _hints(self) -> list[float]:
        """Where the hyper-prior and the rows would each put u."""
        spectrum = self.unit_spectrum
        seen = slice(spectrum.n_flat, spectrum.rank)
        signals, gains = np.abs(spectrum.signals[seen]), spectrum.gains[seen]
        sizes = [signals.sum() / gains.sum(), np.median(signals / gains)] if signals.any() else []
        prior_peak = self.hyper_prior.form[-1] - math.log(self.hyper_prior.shape) / 2
        return [prior_peak, *(math.log(size) for size in sizes if size)]

    def target(self, *, follows_noise: bool = False) -> Target:
        """The same density, for the engines."""
        spectrum, noise = self.unit_spectrum, self.unit.noise
        own, slopes = spectrum.coefficients, spectrum.coefficients.slopes
        level = own.level_basis - self.unit.coefficients.level_basis[slopes] @ own.basis[slopes]
        hierarchy = Hierarchy(self.hyper_prior, self.level_sd, level * self.unit.n_flat)
        width = self.rough_width
        return CompressedTarget(self.parameters, spectrum, noise, follows_noise, width, hierarchy)

    @cached_property
    def rough_width(self) -> float:
        """About the slopes' most probable sd at a rough σ: where the approximate methods begin."""
        spectrum, slopes = self.unit_spectrum, slice(self.unit.n_flat, None)
        variance = rough_variance(spectrum, self.unit.noise)
        nodes = np.arange(min(self._hints) - 10, max(self._hints) + 10, 0.05)
        spreads = variance + np.outer(np.exp(2 * nodes), spectrum.gains[slopes] ** 2)
        misfit = (np.log(spreads) + spectrum.signals[slopes] ** 2 / spreads).sum(axis=1) / 2
        return math.exp(nodes[np.argmax(log_sd_density(self.hyper_prior.form, nodes)[0] - misfit)])

    @property
    def _tail(self) -> float:
        """The posterior of the slopes' sd has moments only below this order."""
        return 2 * self.hyper_prior.shape + self.unit_spectrum.rank - self.unit.n_flat

    @cached_property
    def grid(self) -> Lattice:
        """The nodes in u."""
        if self._tail < 0.5:
            raise InputError("Every column is constant, so the data say nothing of the slopes.")
        # A slope that the rows do not see has the prior's variance, which weighs the far tail.
        is_unseen = self.unit_spectrum.rank < len(self.parameters.names)
        powers = np.array([0.0, 2.0 * (is_unseen and self._tail > 2.5)])
        return self._lattice(lambda u: powers * u)

    @property
    def log_evidence(self) -> float:
        return float(self.grid.log_integrals[0])

    @cached_property
    def weights(self) -> Vector:
        """The posterior probability of each node."""
        return np.maximum(self.grid.weights, 1e-150)

    @cached_property
    def parts(self) -> list[ExactPosterior]:
        """The posterior at each node."""
        return [self.given(u) for u in self.grid.nodes]

    @property
    def has_heavy_tails(self) -> bool:
        return self._tail <= 2

    def log_null_ratio(self, weights: Vector, value: float) -> Evidence | None:
        if weights[len(self.parameters.names) :].any():
            return None
        null = self._lattice(
            lambda u: np.array([self.given(u).log_null_ratio(weights, value)], float)
        )
        return Evidence(float(null.log_integrals[0]) - self.log_evidence, 0.0, "exact")

    def sample(self, rng: np.random.Generator, size: int) -> Draws:
        """The coefficients and σ come from the mixture over the nodes, and α given the slopes."""
        draws = super().sample(rng, size)
        slopes = self.parameters.split(draws)[0][:, self.unit.n_flat :]
        shape = self.hyper_prior.shape + slopes.shape[1] / 2
        rate = self.hyper_prior.scale + (slopes**2).sum(axis=1) / 2
        return {**draws, "precision": rng.gamma(shape, 1 / rate)}

    def is_far(self, shares: Matrix) -> Mask:
        return shares[[0, -1]].max(axis=0) > math.exp(_LOG_EDGE_SHARE)

    def _summed(self, log_joint: Matrix, rows: Rows) -> Vector:
        result = log_sum_exp(log_joint)
        # An outlier may be explained by larger slopes than the posterior's own nodes reach.
        if (is_far := log_joint[:, [0, -1]].max(axis=1) > result + _LOG_EDGE_SHARE).any():
            far = rows.take(is_far)
            wider = self._lattice(lambda u: self.given(u).log_density(far))
            result[is_far] = wider.log_integrals - self.log_evidence
        return result
