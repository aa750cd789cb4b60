"""The predictive distribution of a GLM's numeric response: its family, mixed over the draws."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesaudit.models.distributions.conditional import mixed_moments
from bayesaudit.models.distributions.predictive import MixturePredictive, probit
from bayesaudit.models.glm.families import Family
from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector
from bayesaudit.numerics.blocks import for_each_block, row_blocks

_STRATA, _MAX_SCORE = 200, 3.5
"""A row's draws are sorted by η, and cut at so many evenly spaced normal scores."""
_BLOCK_CELLS = 1 << 20


@dataclass(frozen=True, eq=False)
class FamilyMixture(MixturePredictive):
    """Nothing is simulated: a quantile inverts the mean of the family's own CDFs."""

    family: Family
    eta: Callable[[slice], Matrix]
    """Of a block of the rows, shaped (draws, rows)."""
    shapes: Matrix
    sizes: Vector
    density: Callable[[Matrix], Vector]

    def log_density(self, response: Matrix) -> Vector:
        return self.density(response)

    def cdf(self, values: Matrix) -> Matrix:
        def below(block: slice) -> Matrix:
            cdf = self._cdf(self.eta(block), self.sizes[block])
            return cdf(values[block, 0], np.arange(len(values[block])))[:, None]

        return self._by_block(below, 1)

    def _by_block(self, work: Callable[[slice], Matrix], width: int) -> Matrix:
        result = np.empty((len(self.sizes), width))

        def fill(block: slice) -> None:
            result[block] = work(block)

        for_each_block(fill, row_blocks(len(result), len(self.shapes), _BLOCK_CELLS))
        return result

    def described(self, probabilities: list[float]) -> Matrix:
        def describe(block: slice) -> Matrix:
            eta, sizes = self.eta(block), self.sizes[block]
            means = self.family.mean(eta, self.shapes, sizes)
            variances = self.family.variance(eta, self.shapes, sizes)
            mean, sd = mixed_moments(means, variances)
            if not probabilities:
                return np.column_stack([mean, sd])
            cdf, limits = self._cdf(eta, sizes), []
            for each in probabilities:
                if self.family.is_discrete:
                    limits.append(_whole_quantile(cdf, each, mean, sd))
                else:
                    limits.append(self._quantile(cdf, each, eta))
            return np.column_stack([mean, sd, *limits])

        return self._by_block(describe, 2 + len(probabilities))

    def _cdf(self, eta: Matrix, sizes: Vector) -> Callable[[Vector, Positions], Vector]:
        """Of some of the rows. One draw of each stratum stands for it, the tails' most finely."""
        from scipy.special import ndtr

        edges = np.arange(len(eta) + 1)
        if len(eta) > 2 * _STRATA:
            inner = len(eta) * ndtr(np.linspace(-_MAX_SCORE, _MAX_SCORE, 2 * _STRATA))
            edges = np.unique([0, *np.rint(inner).astype(np.intp), len(eta)])
        chosen = np.argsort(np.ascontiguousarray(eta.T), axis=1).T[(edges[1:] + edges[:-1]) // 2]
        weights, eta = np.diff(edges) / len(eta), np.take_along_axis(eta, chosen, axis=0)
        shapes = self.shapes[chosen]
        return lambda y, at: weights @ self.family.cdf(y, eta[:, at], shapes[:, at], sizes[at])

    def _quantile(self, cdf: Callable[..., Vector], probability: float, eta: Matrix) -> Vector:
        """Searched for on the link's scale, where it has no bounds."""
        from scipy.optimize.elementwise import bracket_root, find_root

        centre, rows = eta.mean(axis=0), (np.arange(eta.shape[1]),)
        noise = np.median(self.shapes[:, 0]) if self.family.link == "identity" else 0.5
        unit, score = np.hypot(noise, eta.std(axis=0)), probit(np.array(probability))

        def value(z: Array, at: Positions) -> Array:
            return self.family.inverse_link(centre[at] + unit[at] * z)

        def excess(z: Array, at: Positions) -> Array:
            return probit(cdf(value(z, at), at)) - score

        bracket = bracket_root(excess, score - 1, score + 1, args=rows, maxiter=100).bracket
        return value(find_root(excess, bracket, args=rows, tolerances={"fatol": 1e-7}).x, *rows)


def _whole_quantile(
    cdf: Callable[..., Vector], probability: float, mean: Vector, sd: Vector
) -> Vector:
    """The least count whose CDF reaches the probability, by bisection from Cantelli's bounds."""
    odds = np.sqrt(probability / (1 - probability))
    low = np.maximum(np.ceil(mean - sd / odds) - 1, -1)
    high = np.minimum(np.ceil(mean + sd * odds), 2.0**52)
    while len(rows := np.flatnonzero(high - low > 1)):
        middle = np.floor((low[rows] + high[rows]) / 2)
        is_reached = cdf(middle, rows) >= probability
        high[rows[is_reached]], low[rows[~is_reached]] = middle[is_reached], middle[~is_reached]
    return high
