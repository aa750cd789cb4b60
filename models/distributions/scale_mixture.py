"""Mixtures of normals or Student-t's: the marginals and predictive of a Gaussian likelihood."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesaudit.models.distributions.predictive import MixturePredictive, inverted_cdf, probit
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Vector
from bayesaudit.numerics.blocks import CELLS_IN_CACHE, for_each_block, row_blocks
from bayesaudit.numerics.logspace import LOG_2PI, log_sum_exp


def standard_log_density(scores: Array, df: float) -> Array:
    """The standard Student-t log density; the normal one where ``df`` is infinite."""
    if math.isinf(df):
        return -0.5 * (scores**2 + LOG_2PI)
    constant = log_gamma_step(df / 2) - math.log(df * math.pi) / 2
    return constant - (df + 1) / 2 * np.log1p(scores**2 / df)


def log_gamma_step(shape: float) -> float:
    """ln Γ(shape + ½) − ln Γ(shape), which subtraction would get wrong for a large shape."""
    if shape < 300:
        return math.lgamma(shape + 0.5) - math.lgamma(shape)
    return math.log(shape) / 2 - 1 / (8 * shape) + 1 / (192 * shape**3)


@dataclass(frozen=True, eq=False)
class ScaleMixture(MixturePredictive):
    """n distributions, each of G weighted components, made a block at a time to bound memory."""

    size: int
    components: Callable[[slice], tuple[Matrix, Matrix]]
    """Locations, shape (rows, G), and scales that broadcast to them."""
    weights: Vector
    df: float = math.inf
    """Of every component."""
    has_variance: bool = True

    def cdf(self, values: Matrix) -> Matrix:
        from scipy.special import ndtr, stdtr

        def block_cdf(block: slice, location: Matrix, scale: Matrix) -> Matrix:
            scores = (values[block] - location) / scale
            below = ndtr(scores) if math.isinf(self.df) else stdtr(self.df, scores)
            return below @ self.weights[:, None]

        return self._by_block(block_cdf)

    def log_density(self, response: Matrix) -> Vector:
        def block_density(block: slice, location: Matrix, scale: Matrix) -> Matrix:
            each = standard_log_density((response[block] - location) / scale, self.df)
            return log_sum_exp(each + np.log(self.weights / scale))[:, None]

        return self._by_block(block_density)[:, 0]

    def _by_block(self, work: Callable[[slice, Matrix, Matrix], Matrix], width: int = 1) -> Matrix:
        result = np.empty((self.size, width))

        def fill(block: slice) -> None:
            result[block] = work(block, *self.components(block))

        for_each_block(fill, row_blocks(self.size, max(len(self.weights), 32), CELLS_IN_CACHE))
        return result

    def described(self, probabilities: list[float]) -> Matrix:
        from scipy.special import ndtri, stdtrit

        scores = ndtri(probabilities) if math.isinf(self.df) else stdtrit(self.df, probabilities)
        # Far nodes are there for the moments. Together they hold under 1e-12 of any tail.
        tail = min((min(each, 1 - each) for each in probabilities), default=1.0)
        is_near = self.weights > 1e-12 * tail / len(self.weights)
        near = slice(None) if is_near.all() else is_near
        inflation = self.df / (self.df - 2) if 2 < self.df < math.inf else 1.0

        def describe_few(location: Matrix, scale: Matrix) -> Matrix:
            anchor = location[:, [np.argmax(self.weights)]]  # A large offset then costs no digits.
            offsets = location - anchor
            mean, sd = _moments(offsets, scale, self.weights, inflation)
            nearby = offsets[:, near], scale[:, near], self.weights[near]
            if math.isinf(self.df):
                limits = [_normal_quantile(*nearby, score) for score in scores]
            else:
                limits = [_student_quantile(*nearby, self.df, each) for each in probabilities]
            return np.hstack([anchor + mean, sd, *(anchor + limit for limit in limits)])

        def describe(_: slice, location: Matrix, scale: Matrix) -> Matrix:
            scale = np.broadcast_to(scale, location.shape)
            if len(self.weights) == 1:
                return np.hstack(
                    [location, scale * math.sqrt(inflation), location + scores * scale]
                )
            # With thousands of draws, only a few rows at a time stay in the cache.
            count = min(math.ceil(location.size / CELLS_IN_CACHE), len(location))
            parts = np.array_split(location, count), np.array_split(scale, count)
            return np.vstack([*map(describe_few, *parts)])

        table = self._by_block(describe, width=2 + len(scores))
        if self.df <= 2 or not self.has_variance:
            table[:, 1] = np.inf
        return table


def _moments(
    locations: Matrix, scales: Matrix, weights: Vector, inflation: float = 1.0
) -> tuple[Matrix, Matrix]:
    """The mean and sd, each shaped (n, 1), of mixtures whose components are (n, G).

    A component's variance is ``inflation`` times its squared scale.
    """
    mean = locations @ weights[:, None]
    variance = (locations - mean) ** 2 @ weights + inflation * (scales**2 @ weights)
    return mean, np.sqrt(variance)[:, None]


def _normal_quantile(locations: Matrix, scales: Matrix, weights: Vector, score: float) -> Matrix:
    """Where each mixture's CDF is the standard normal's at ``score``, by Halley's method.

    From the normal of the same mean and sd, one step is usually enough.
    """
    from scipy.special import ndtr

    if score > 0:  # The CDF keeps its digits in the lower tail.
        return -_normal_quantile(-locations, scales, weights, -score)
    column, inverse = weights[:, None], 1 / scales

    def halley(value: Matrix) -> tuple[Matrix, Matrix, Mask]:
        scores = (value - locations) * inverse
        reached = probit(ndtr(scores) @ column)
        error, stretch = reached - score, np.exp(0.5 * reached**2)
        densities = np.exp(-0.5 * scores**2) * inverse
        gradient = densities @ column * stretch
        curvature = reached - (scores * densities * inverse) @ column * stretch / gradient**2
        correction = error * curvature / 2
        # Halley's error is of the third order, so from this near the step itself is the answer.
        is_final = (np.abs(error) < 5e-4) & (np.abs(correction) < 1e-5)
        return error, value - error / gradient / (1 - correction.clip(-0.5, 0.5)), is_final

    (mean, sd), own = _moments(locations, scales, weights), locations + score * scales
    return inverted_cdf(halley, mean + score * sd, own.min(1)[:, None], own.max(1)[:, None])


def _student_quantile(
    locations: Matrix, scales: Matrix, weights: Vector, df: float, probability: float
) -> Matrix:
    """The quantile of each mixture of Student-t's, by Newton's method."""
    from scipy.special import stdtr, stdtrit

    if probability > 0.5:
        return -_student_quantile(-locations, scales, weights, df, 1 - probability)
    column, score = weights[:, None], probit(np.array(probability))

    def newton(value: Matrix) -> tuple[Matrix, Matrix, Mask]:
        scores = (value - locations) / scales
        reached = probit(stdtr(df, scores) @ column)
        density = np.exp(standard_log_density(scores, df)) / scales @ column
        gradient = density / np.exp(standard_log_density(reached, math.inf))
        error = reached - score
        return error, value - error / gradient, np.abs(error) < 1e-5

    own = locations + stdtrit(df, probability) * scales
    return inverted_cdf(newton, own @ column, own.min(1)[:, None], own.max(1)[:, None])
