"""The exact posterior of a regression: a sum of Gaussians over nodes of σ and the width."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.linear.leave_one_out import leverage_scores, refitted
from bayesaudit.inference.linear.point_null import log_null_evidence
from bayesaudit.inference.linear.predictive import RegressionPredictive
from bayesaudit.inference.linear.target import CompressedTarget
from bayesaudit.inference.solution import Evidence, LeaveOneOut, Marginals, Posterior
from bayesaudit.inference.target import Target
from bayesaudit.models.distributions.scale_mixture import ScaleMixture, standard_log_density
from bayesaudit.models.layout import Draws
from bayesaudit.models.linear.noise_posterior import (
    LatticeNoise,
    NoisePosterior,
    UnknownNoise,
    in_groups,
    noise_posterior,
)
from bayesaudit.models.linear.parameters import Parameters
from bayesaudit.models.linear.prior import RegressionPrior
from bayesaudit.models.linear.problem import LinearProblem
from bayesaudit.models.linear.spectrum import Spectrum
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.blocks import CELLS_IN_CACHE, for_each_block, row_blocks
from bayesaudit.numerics.sparse import sparse_if_faster

# A lattice that spans less than this in ln σ knows σ to 1%. A few nodes then stand for all of it.
_MAX_NARROW_SPAN = 0.17
_GAUSS_NODES = 6


@dataclass(frozen=True, eq=False)
class ExactPosterior(Posterior):
    """Everything follows from the sufficient statistics, whatever the number of rows."""

    parameters: Parameters
    prior: RegressionPrior
    statistics: SufficientStatistics

    @classmethod
    def of(cls, problem: LinearProblem) -> ExactPosterior:
        """`InputError` if there is none. It shares the work that the problem has done."""
        posterior = cls(problem.parameters, problem.prior, problem.statistics)
        vars(posterior).update(spectrum=problem.spectrum, noise=problem.noise_posterior)
        return posterior

    @cached_property
    def spectrum(self) -> Spectrum:
        return Spectrum.of(self.prior, self.statistics)

    @cached_property
    def noise(self) -> NoisePosterior:
        return noise_posterior(self.spectrum, self.prior.noise)

    @property
    def log_evidence(self) -> float:
        return self.noise.log_evidence

    @property
    def method(self) -> str:
        return "quadrature" if isinstance(self.noise, LatticeNoise) else "closed form"

    def target(self, *, follows_noise: bool = False) -> Target:
        """The same density, for the engines."""
        noise, width = self.prior.noise, self.noise.likeliest_width
        return CompressedTarget(self.parameters, self.spectrum, noise, follows_noise, width)

    def marginals(self, interval: float) -> Marginals:
        mixture = self.coefficient_marginals(slice(None))
        table = mixture.statistics(interval)
        if self.parameters.known_noise is None:
            table = np.vstack([table, self.noise.marginal(interval)])
        return Marginals(*table.T)

    def marginal_density(self, position: int, values: Vector) -> Vector | None:
        varies = self.spectrum.coefficients.varies
        if not np.append(varies, isinstance(self.noise, UnknownNoise))[position]:
            return None
        if position < len(varies):
            mixture = self.coefficient_marginals(np.full(len(values), position))
            return np.exp(mixture.log_density(values[:, None]))
        assert isinstance(self.noise, UnknownNoise)
        density, sds = np.zeros(len(values)), values[values > 0]
        density[values > 0] = np.exp(self.noise.log_density(np.log(sds))) / sds
        return density

    def log_null_ratio(self, weights: Vector, value: float) -> Evidence | None:
        size = len(self.parameters.names)
        if weights[size:].any():
            return None
        null = log_null_evidence(self.spectrum, self.prior.noise, weights[:size], value)
        return Evidence(null - self.log_evidence, 0.0, "exact")

    def sample(self, rng: np.random.Generator, size: int) -> Draws:
        sds = self.noise.sample(rng, size)
        normals = rng.standard_normal((len(self.spectrum.gains), size))
        widths = self.noise.sample_widths(rng, sds)
        return self.parameters.draws(self.spectrum.drawn(sds, normals.T, widths), sds)

    def predictive(self, rows: Rows, nodes: int | None = None) -> ScaleMixture:
        """``nodes`` values of σ stand for its whole lattice, if that is given."""
        tails = self.noise.df, self.noise.has_variance
        return RegressionPredictive.of(self.spectrum, rows, self._nodes(nodes), *tails)

    def _nodes(self, count: int | None = None) -> tuple[Vector, Vector, Vector]:
        """Variances, widths and weights: ``count`` for each width, or else as few as suffice."""
        noise = self.noise
        if count or np.ptp(np.log(noise.variances[noise.is_relevant])) / 2 < _MAX_NARROW_SPAN:
            return noise.few_nodes(count or _GAUSS_NODES)
        return noise.variances, noise.widths, noise.weights

    def combinations(self, weights: Matrix) -> ScaleMixture:
        coefficients, noise = self.spectrum.coefficients, self.noise
        variances, widths, shares = self._nodes()

        def components(block: slice) -> tuple[Matrix, Matrix]:
            own = sparse_if_faster(weights[block])
            means, spreads = self.spectrum.moments(own @ coefficients.basis, variances, widths)
            return (own @ coefficients.centre)[:, None] + means, np.sqrt(spreads)

        has_variance = noise.has_variance or not self.spectrum.n_flat
        return ScaleMixture(len(weights), components, shares, noise.df, has_variance)

    def log_density(self, rows: Rows) -> Vector:
        noise = self.noise
        nodes = noise.variances, noise.widths, noise.weights
        if not noise.has_variance or noise.reaches_zero:
            return self._over_all_nodes(rows)
        result = RegressionPredictive.of(self.spectrum, rows, nodes).interpolated_log_density()
        if (is_left := np.isnan(result)).all():
            return self._over_all_nodes(rows)
        result[is_left] = self._over_all_nodes(rows.take(np.flatnonzero(is_left)))
        return result

    def _over_all_nodes(self, rows: Rows, width: int = 32) -> Vector:
        """``width`` is how many numbers a row takes in `_log_densities`, if more than the nodes."""
        noise, result = self.noise, np.empty(len(rows))
        is_far = np.zeros(len(rows), dtype=bool)

        def fill(block: slice) -> None:
            given = partial(self._log_densities, rows.take(block))
            each = given(noise.variances, noise.widths) + noise.log_weights
            peak = each.max(axis=1)
            shares = np.exp(each - peak[:, None])
            result[block] = peak + np.log(shares.sum(axis=1))
            if isinstance(noise, LatticeNoise):
                is_far[block] = noise.is_unsafe(shares)
                if noise.reaches_zero:
                    result[block][noise.diverges(given)] = np.inf

        for_each_block(fill, row_blocks(len(rows), max(len(noise.weights), width), CELLS_IN_CACHE))
        # An outlier is explained by a larger σ than the posterior's own lattice reaches.
        far = np.flatnonzero(is_far & (result != np.inf))
        for group in in_groups(far[np.argsort(result[far])]):
            result[group] = self._far_log_density(rows.take(group))
        return result

    def leave_one_out(self, rows: Rows) -> LeaveOneOut:
        held_out, fitted = leverage_scores(self.noise, self.statistics, rows)
        if (is_missing := np.isnan(fitted)).any():
            fitted[is_missing] = self.log_density(rows.take(is_missing))
        if (is_fragile := np.isnan(held_out)).any():
            held_out[is_fragile] = refitted(self, rows, is_fragile)
        return LeaveOneOut(held_out, fitted)

    def coefficient_marginals(self, which: slice | Vector) -> ScaleMixture:
        """The distributions of some of the coefficients as written."""
        coefficients, noise = self.spectrum.coefficients, self.noise
        basis, centre = coefficients.basis[which], coefficients.centre[which]  # type: ignore[index]

        def components(block: slice) -> tuple[Matrix, Matrix]:
            means, variances = self.spectrum.moments(basis[block], noise.variances, noise.widths)
            return centre[block, None] + means, np.sqrt(variances)

        has_variance = noise.has_variance or not self.spectrum.n_flat
        return ScaleMixture(len(centre), components, noise.weights, noise.df, has_variance)

    def _log_densities(self, rows: Rows, variances: Vector, widths: Vector | float = 1.0) -> Matrix:
        """Of each row's response at each node, shaped (n, G)."""
        means, spreads = self.spectrum.predicted(rows, variances, widths)
        errors = (rows.observed - self.spectrum.coefficients.origin[-1]) - means
        return standard_log_density(errors / np.sqrt(spreads), self.noise.df) - np.log(spreads) / 2

    def _far_log_density(self, rows: Rows) -> Vector:
        assert isinstance(self.noise, LatticeNoise)
        grid = self.noise.lattice_for(partial(self._log_densities, rows))
        return grid.log_integrals - self.noise.log_evidence
