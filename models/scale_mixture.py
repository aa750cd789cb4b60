"""Mixtures of normals, or one Student-t: the marginals and predictive of a Gaussian likelihood."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesaudit.data.arrays import Array, Matrix, Vector
from bayesaudit.models.blocks import CELLS_IN_CACHE, for_each_block, row_blocks
from bayesaudit.models.logspace import LOG_2PI, log_sum_exp
from bayesaudit.models.predictive import NumericPredictive
from bayesaudit.models.standard_normal import normal_cdf, normal_quantile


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
class ScaleMixture(NumericPredictive):
    """n distributions, each of G weighted components, made a block at a time to bound memory."""

    size: int
    components: Callable[[slice], tuple[Matrix, Matrix]]
    """Locations, shape (rows, G), and scales that broadcast to them."""
    weights: Vector
    df: float = math.inf
    """Finite only for a single component."""
    has_variance: bool = True

    def moments(self) -> tuple[Matrix, Matrix]:
        both = self._by_block(lambda _, *parts: np.column_stack(self._moments(*parts)), width=2)
        if self.df <= 2 or not self.has_variance:
            both[:, 1] = np.inf
        elif math.isfinite(self.df):
            both[:, 1] *= math.sqrt(self.df / (self.df - 2))
        return both[:, :1], both[:, 1:]

    def quantile(self, probability: float) -> Matrix:
        score = float(normal_quantile(probability))
        if math.isfinite(self.df):
            from scipy.special import stdtrit

            score = stdtrit(self.df, probability)
        if len(self.weights) == 1:
            return self._by_block(lambda _, location, scale: location + score * scale)
        # Far nodes are there for the moments. Together they hold under 1e-12 of this tail.
        kept = self.weights > 1e-12 * min(probability, 1 - probability) / len(self.weights)

        def solve(_: slice, location: Matrix, scale: Matrix) -> Matrix:
            scale = np.broadcast_to(scale, location.shape)[:, kept]
            return _solve(location[:, kept], scale, self.weights[kept], score)[:, None]

        return self._by_block(solve)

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

    def _moments(self, location: Matrix, scale: Matrix) -> tuple[Vector, Vector]:
        anchor = location[:, np.argmax(self.weights)]
        offsets = location - anchor[:, None]
        shift = offsets @ self.weights
        return anchor + shift, np.sqrt(((offsets - shift[:, None]) ** 2 + scale**2) @ self.weights)


def _solve(location: Matrix, scale: Matrix, weights: Vector, score: float) -> Vector:
    """Newton's method on the normal score of the CDF, where a mixture is nearly a line."""
    anchor = location[:, np.argmax(weights)]
    offsets = location - anchor[:, None]
    # Work in the lower tail, where the CDF keeps its digits.
    side = -1.0 if score > 0 else 1.0
    offsets, score = side * offsets, side * score
    own = offsets + score * scale
    low, high = own.min(axis=1), own.max(axis=1)
    value = own[:, np.argmax(weights)]
    for _ in range(200):
        scores = (value[:, None] - offsets) / scale
        reached = normal_quantile(np.clip(normal_cdf(scores) @ weights, 1e-300, 1 - 1e-16))
        miss = reached - score
        slope = np.exp(-0.5 * scores**2) / scale @ weights * np.exp(0.5 * reached**2)
        low, high = np.where(miss < 0, value, low), np.where(miss > 0, value, high)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            value = value - miss / slope
        is_inside = (low <= value) & (value <= high)
        value = np.where(is_inside, value, (low + high) / 2)
        if (np.abs(miss) < np.where(is_inside, 1e-5, 1e-11)).all():
            break
    return anchor + side * value
