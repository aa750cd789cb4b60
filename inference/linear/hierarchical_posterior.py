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
from bayesaudit.inference.linear.leave_one_out import refitted
from bayesaudit.inference.linear.target import CompressedTarget, Hierarchy
from bayesaudit.inference.solution import Evidence, LeaveOneOut, Marginals, Posterior
from bayesaudit.inference.target import Target
from bayesaudit.models.distributions.scale_mixture import ScaleMixture
from bayesaudit.models.layout import Draws
from bayesaudit.models.linear.hierarchical import HierarchicalProblem
from bayesaudit.models.linear.noise_posterior import UnknownNoise, rough_variance
from bayesaudit.models.linear.parameters import Parameters
from bayesaudit.models.linear.prior import RegressionPrior
from bayesaudit.models.linear.spectrum import Spectrum
from bayesaudit.models.priors.noise import InverseGamma, log_sd_density
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.logspace import log_sum_exp
from bayesaudit.numerics.quadrature import Lattice, lattice, scale_marginal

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
        (statistics, spectrum), first, unit = (
            self.shared,
            self.prior.n_flat,
            self.prior.coefficients,
        )
        is_centred = not first or np.array_equal(unit.level_basis[1:], -statistics.offset[:-1])
        if statistics is not self.statistics or not is_centred:
            return Spectrum.of(
                RegressionPrior(unit.scaled(self.sds), self.prior.noise), self.statistics
            )
        # The level is then independent of the slopes, and one SVD serves every node.
        sds = self.sds.copy()
        sds[:first] /= np.abs(spectrum.coefficients.level_basis[:first])
        constant = statistics.log_weight / 2
        return dataclasses.replace(spectrum, prior_sds=sds, n_flat=0, log_constant=constant)


@dataclass(frozen=True, eq=False)
class HierarchicalPosterior(Posterior):
    """Throughout, u is the log of the slopes' prior sd: α = exp(−2u)."""

    parameters: Parameters
    unit: RegressionPrior
    """The prior with α = 1 and a flat intercept. Its first z is the level at the columns' means."""
    level_sd: float
    hyper_prior: InverseGamma
    """On 1/α."""
    statistics: SufficientStatistics
    method = "quadrature"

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

    def marginals(self, interval: float) -> Marginals:
        mixture = self._mixed([part.coefficient_marginals(slice(None)) for part in self.parts])
        table = mixture.statistics(interval)
        if self._tail <= 2:
            unseen = self.unit_spectrum.coefficients.basis[:, self.unit_spectrum.rank :]
            table[np.abs(unseen).sum(axis=1) > 1e-9, 1] = np.inf
        if self.parameters.known_noise is None:
            table = np.vstack([table, self._noise_marginal(interval)])
        return Marginals(*table.T)

    def marginal_density(self, position: int, values: Vector) -> Vector:
        return self.weights @ [part.marginal_density(position, values) for part in self.parts]

    def log_null_ratio(self, weights: Vector, value: float) -> Evidence | None:
        if weights[len(self.parameters.names) :].any():
            return None
        null = self._lattice(
            lambda u: np.array([self.given(u).log_null_ratio(weights, value)], float)
        )
        return Evidence(float(null.log_integrals[0]) - self.log_evidence, 0.0, "exact")

    def sample(self, rng: np.random.Generator, size: int) -> Draws:
        """The coefficients and σ come from the mixture over the nodes, and α given the slopes."""
        counts = rng.multinomial(size, self.weights / self.weights.sum())
        parts = [
            part.sample(rng, count) for part, count in zip(self.parts, counts, strict=True) if count
        ]
        order = rng.permutation(size)
        draws = {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}
        slopes = self.parameters.split(draws)[0][:, self.unit.n_flat :]
        shape = self.hyper_prior.shape + slopes.shape[1] / 2
        rate = self.hyper_prior.scale + (slopes**2).sum(axis=1) / 2
        return draws | {"precision": rng.gamma(shape, 1 / rate)}

    def predictive(self, rows: Rows) -> ScaleMixture:
        return self._mixed([part.predictive(rows) for part in self.parts])

    def combinations(self, weights: Matrix) -> ScaleMixture:
        return self._mixed([part.combinations(weights) for part in self.parts])

    def log_density(self, rows: Rows) -> Vector:
        result = np.empty(len(rows))
        for block in row_blocks(len(rows), 8):
            result[block] = self._log_density(rows.take(block))
        return result

    def leave_one_out(self, rows: Rows) -> LeaveOneOut:
        """1/p(yᵢ | rest) is the posterior mean of 1/p(yᵢ | rest, u)."""
        totals, fitted = np.full(len(rows), -np.inf), np.full(len(rows), -np.inf)
        edges = []
        for place, (part, weight) in enumerate(zip(self.parts, np.log(self.weights), strict=True)):
            scores = part.leave_one_out(rows)
            totals = np.logaddexp(totals, weight - scores.log_density)
            fitted = np.logaddexp(fitted, weight + scores.fitted_log_density)
            if place in (0, len(self.parts) - 1):
                edges.append(weight - scores.log_density)
        held_out = -totals
        # Without a gross outlier, u may lie beyond these nodes. So few rows can be refitted.
        if (is_far := np.max(edges, axis=0) - totals > _LOG_EDGE_SHARE).any():
            held_out[is_far] = refitted(self, rows, is_far)
        return LeaveOneOut(held_out, fitted)

    def _log_density(self, rows: Rows) -> Vector:
        each = np.transpose([part.log_density(rows) for part in self.parts]) + np.log(self.weights)
        result = log_sum_exp(each)
        # An outlier may be explained by larger slopes than the posterior's own nodes reach.
        if (is_far := each[:, [0, -1]].max(axis=1) > result + _LOG_EDGE_SHARE).any():
            far = rows.take(is_far)
            wider = self._lattice(lambda u: self.given(u).log_density(far))
            result[is_far] = wider.log_integrals - self.log_evidence
        return result

    def _mixed(self, mixtures: list[ScaleMixture]) -> ScaleMixture:
        weights = np.concatenate(
            [w * each.weights for w, each in zip(self.weights, mixtures, strict=True)]
        )

        def components(block: slice) -> tuple[Matrix, Matrix]:
            locations, scales = zip(*(each.components(block) for each in mixtures), strict=True)
            return np.hstack(locations), np.hstack(scales)

        return ScaleMixture(mixtures[0].size, components, np.maximum(weights, 1e-200))

    def _noise_marginal(self, interval: float) -> tuple[float, float, float, float]:
        noises = [part.noise for part in self.parts if isinstance(part.noise, UnknownNoise)]

        def log_density(log_sds: Vector) -> Vector:
            each = np.transpose([noise.log_density(log_sds) for noise in noises])
            return log_sum_exp(each + np.log(self.weights))

        peaks = [math.log(noise.variances[np.argmax(noise.weights)]) / 2 for noise in noises]
        grid = lattice(lambda at: log_density(at) + np.outer([0, 2], at), min(peaks), max(peaks))
        return scale_marginal(log_density, grid, interval)
