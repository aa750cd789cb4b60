"""Mixtures of normals, or one Student-t: the marginals and predictive of a Gaussian likelihood."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from bayesaudit.models.distributions.predictive import NumericPredictive
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.blocks import CELLS_IN_CACHE, for_each_block, row_blocks
from bayesaudit.numerics.logspace import LOG_2PI, log_sum_exp
from bayesaudit.numerics.standard_normal import normal_cdf, normal_quantile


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
        both = self._described([])
        return both[:, :1], both[:, 1:]

    def quantile(self, probability: float) -> Matrix:
        return self._described([probability])[:, 2:]

    def statistics(self, interval: float) -> Matrix:
        return self._described([(1 - interval) / 2, (1 + interval) / 2])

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

    def _described(self, probabilities: list[float]) -> Matrix:
        """The mean, the sd and these quantiles, with each block's components made only once."""
        scores = normal_quantile(probabilities)
        if math.isfinite(self.df) and probabilities:
            from scipy.special import stdtrit

            scores = stdtrit(self.df, probabilities)
        # Far nodes are there for the moments. Together they hold under 1e-12 of any tail.
        tail = min((min(each, 1 - each) for each in probabilities), default=1.0)
        is_near = self.weights > 1e-12 * tail / len(self.weights)
        near = slice(None) if is_near.all() else is_near

        def describe(_: slice, location: Matrix, scale: Matrix) -> Matrix:
            scale = np.broadcast_to(scale, location.shape)
            if len(self.weights) == 1:
                return np.hstack([location, scale, location + scores * scale])
            table = np.empty((len(location), 2 + len(scores)))
            # With thousands of draws, only a few rows at a time stay in the cache.
            step = max(1, CELLS_IN_CACHE // 2 // len(self.weights))
            # NumPy is quickest along a long last axis, which a few components would not give.
            order: Literal["C", "F"] = "C" if len(self.weights) < step else "F"
            for part in (slice(at, at + step) for at in range(0, len(location), step)):
                anchor = location[part, np.argmax(self.weights)]
                offsets = np.subtract(location[part].T, anchor, order=order)
                scales = np.asarray(scale[part].T, order=order)
                limits = _quantiles(offsets[near], scales[near], self.weights[near], scores)
                shift, sd = _moments(offsets, scales, self.weights)
                table[part] = np.column_stack([anchor + shift, sd, *(anchor + limits)])
            return table

        table = self._by_block(describe, width=2 + len(scores))
        if self.df <= 2 or not self.has_variance:
            table[:, 1] = np.inf
        elif math.isfinite(self.df):
            table[:, 1] *= math.sqrt(self.df / (self.df - 2))
        return table


def _moments(offsets: Matrix, scales: Matrix, weights: Vector) -> tuple[Vector, Vector]:
    """Of mixtures whose components are shaped (G, rows)."""
    mean = weights @ offsets
    deviations = offsets - mean
    return mean, np.sqrt(weights @ np.square(deviations, out=deviations) + weights @ scales**2)


def _quantiles(offsets: Matrix, scales: Matrix, weights: Vector, scores: Vector) -> Matrix:
    """Where each mixture's CDF is the standard normal's at each score: shape (scores, rows)."""
    mean, sd = _moments(offsets, scales, weights)
    # All at once, and each in the lower tail, where the CDF keeps its digits.
    signs = np.where(scores > 0, -1.0, 1.0)[:, None]
    lower = signs * scores[:, None]
    mirrored = offsets * signs[..., None]
    return signs * _solve(mirrored, scales, weights, lower, signs * mean + lower * sd)


def _solve(offsets: Array, scales: Matrix, weights: Vector, score: Matrix, start: Matrix) -> Matrix:
    """Halley's method on the normal score of the CDF, where a mixture is nearly a line.

    From the normal of the same mean and sd, one step is usually enough.
    """
    own = offsets + score[..., None] * scales
    low, high = own.min(axis=1), own.max(axis=1)
    value, inverse = start.clip(low, high), 1 / scales
    for step in range(200):
        scores = np.subtract(value[:, None], offsets, out=own)
        scores *= inverse
        reached = normal_quantile((weights @ normal_cdf(scores)).clip(1e-300, 1 - 1e-16))
        miss, stretch = reached - score, np.exp(0.5 * reached**2)
        densities = np.square(scores)
        np.exp(np.multiply(densities, -0.5, out=densities), out=densities)
        densities *= inverse
        scores *= densities
        scores *= inverse
        low, high = np.where(miss < 0, value, low), np.where(miss > 0, value, high)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            slope = weights @ densities * stretch
            bend = miss * (reached - weights @ scores * stretch / slope**2) / 2
            stepped = value - miss / slope / (1 - bend.clip(-0.5, 0.5))
        is_inside = (low <= stepped) & (stepped <= high)
        # Halley's error is of the third order, so from this near the step itself is the answer.
        is_settled = is_inside & (np.abs(miss) < 5e-4) & (np.abs(bend) < 1e-5)
        if is_settled.all():
            return stepped
        is_root = (np.abs(miss) < 1e-11) | (high - low <= 4 * np.spacing(np.abs(value)))
        # Steps can go to and fro across a narrow component, so late ones take turns with halving.
        is_taken = is_settled | (is_inside & (step < 8 or step % 2 == 1))
        value = np.where(is_taken, stepped, np.where(is_root, value, (low + high) / 2))
        if (is_settled | is_root).all():
            break
    return value
