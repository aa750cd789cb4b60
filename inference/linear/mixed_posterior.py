"""A regression's posterior as a weighted sum of exact ones, at nodes of the prior's widths."""

from __future__ import annotations

import math
from abc import abstractmethod

import numpy as np

from bayesaudit.formula.rows import Rows
from bayesaudit.inference.linear.exact import ExactPosterior
from bayesaudit.inference.linear.leave_one_out import refitted
from bayesaudit.inference.solution import LeaveOneOut, Marginals, Posterior
from bayesaudit.models.distributions.scale_mixture import ScaleMixture
from bayesaudit.models.layout import Draws
from bayesaudit.models.linear.noise_posterior import UnknownNoise
from bayesaudit.models.linear.parameters import Parameters
from bayesaudit.numerics.arrays import Mask, Matrix, Vector
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.logspace import log_sum_exp
from bayesaudit.numerics.quadrature import lattice, scale_marginal


class MixedPosterior(Posterior):
    """Subclasses are dataclasses with a ``statistics`` field, so that a row can be refitted."""

    parameters: Parameters
    method = "quadrature"

    @property
    @abstractmethod
    def parts(self) -> list[ExactPosterior]:
        """The posterior at each node."""

    @property
    @abstractmethod
    def weights(self) -> Vector:
        """The posterior probability of each node. None is zero."""

    @property
    @abstractmethod
    def has_heavy_tails(self) -> bool:
        """Whether a direction that the rows do not see has no variance."""

    @abstractmethod
    def is_far(self, shares: Matrix) -> Mask:
        """Which rows, left out, give these weights (nodes, rows) that the nodes don't suit."""

    def marginals(self, interval: float) -> Marginals:
        mixture = self._mixed([part.coefficient_marginals(slice(None)) for part in self.parts])
        table = mixture.statistics(interval)
        if self.has_heavy_tails:
            spectrum = self.parts[self.weights.argmax()].spectrum
            sizes = np.abs(spectrum.coefficients.basis)
            table[sizes[:, spectrum.rank :].sum(axis=1) > 1e-9 * sizes.sum(axis=1), 1] = np.inf
        if self.parameters.known_noise is None:
            table = np.vstack([table, self._noise_marginal(interval)])
        return Marginals(*table.T)

    def marginal_density(self, position: int, values: Vector) -> Vector:
        return self.weights @ [part.marginal_density(position, values) for part in self.parts]

    def sample(self, rng: np.random.Generator, size: int) -> Draws:
        counts = rng.multinomial(size, self.weights / self.weights.sum())
        parts = [
            part.sample(rng, count) for part, count in zip(self.parts, counts, strict=True) if count
        ]
        order = rng.permutation(size)
        return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}

    def predictive(self, rows: Rows) -> ScaleMixture:
        return self._mixed([part.predictive(rows) for part in self.parts])

    def combinations(self, weights: Matrix) -> ScaleMixture:
        return self._mixed([part.combinations(weights) for part in self.parts])

    def log_density(self, rows: Rows) -> Vector:
        result = np.empty(len(rows))
        for block in row_blocks(len(rows), len(self.parts)):
            some = rows.take(block)
            each = np.transpose([part.log_density(some) for part in self.parts])
            result[block] = self._summed(each + np.log(self.weights), some)
        return result

    def _summed(self, log_joint: Matrix, rows: Rows) -> Vector:
        """The rows' log densities, from those jointly with each node, shaped (rows, nodes)."""
        return log_sum_exp(log_joint)

    def leave_one_out(self, rows: Rows) -> LeaveOneOut:
        """1/p(yᵢ | rest) is the posterior mean of 1/p(yᵢ | rest, node)."""
        inverses, fitted = np.empty((len(self.parts), len(rows))), np.full(len(rows), -np.inf)
        for own, part, weight in zip(inverses, self.parts, np.log(self.weights), strict=True):
            scores = part.leave_one_out(rows)
            own[:] = weight - scores.log_density
            fitted = np.logaddexp(fitted, weight + scores.fitted_log_density)
        held_out = -log_sum_exp(inverses, 0)
        inverses += held_out
        # Without a gross outlier, the widths may lie beyond these nodes. Such rows are few.
        if (is_far := self.is_far(np.exp(inverses, out=inverses))).any():
            held_out[is_far] = refitted(self, rows, is_far)
        return LeaveOneOut(held_out, fitted)

    def _mixed(self, mixtures: list[ScaleMixture]) -> ScaleMixture:
        first, weights = mixtures[0], zip(self.weights, mixtures, strict=True)
        shares = np.maximum(np.concatenate([w * each.weights for w, each in weights]), 1e-200)

        def components(block: slice) -> tuple[Matrix, Matrix]:
            locations, scales = zip(*(each.components(block) for each in mixtures), strict=True)
            return np.hstack(locations), np.hstack(scales)

        return ScaleMixture(first.size, components, shares, first.df, first.has_variance)

    def _noise_marginal(self, interval: float) -> Vector:
        noises = [part.noise for part in self.parts if isinstance(part.noise, UnknownNoise)]

        def log_density(log_sds: Vector) -> Vector:
            each = np.transpose([noise.log_density(log_sds) for noise in noises])
            return log_sum_exp(each + np.log(self.weights))

        exists = np.isfinite(noises[0].marginal(interval))
        powers = [0, exists[:2].sum()]
        peaks = [math.log(noise.variances[np.argmax(noise.weights)]) / 2 for noise in noises]
        grid = lattice(lambda at: log_density(at) + np.outer(powers, at), min(peaks), max(peaks))
        return np.where(exists, scale_marginal(log_density, grid, interval), np.inf)
