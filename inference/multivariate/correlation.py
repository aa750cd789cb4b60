"""The exact distribution of each correlation of an inverse-Wishart matrix."""

import math
from dataclasses import dataclass

import numpy as np

from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.blocks import CELLS_IN_CACHE, row_blocks

# From here on the density is close to a normal one in Fisher's z.
_MANY_DF = 40


@dataclass(frozen=True, eq=False)
class Correlations:
    """Of 2 × 2 InverseWishart(df, scale) matrices whose scales have correlations tanh(centres).

    Each is distributed as a sample correlation on ``df`` degrees of freedom, whose density is
    known (Hotelling 1953) and smooth in Fisher's z = artanh(correlation).
    """

    centres: Vector
    df: float

    def summarised(self, interval: float) -> Matrix:
        """Shape (pairs, 4): the mean, sd and central interval."""
        tails = np.array([1 - interval, 1 + interval]) / 2
        blocks = row_blocks(len(self.centres), len(self._steps), CELLS_IN_CACHE // 4)
        return np.vstack([self._summarised(self.centres[block, None], tails) for block in blocks])

    def density(self, pair: int, values: Vector) -> Vector:
        """At values of one correlation."""
        inside, centre, steps = np.abs(values) < 1, self.centres[pair], self._steps
        z = np.arctanh(np.where(inside, values, 0.0))
        mass = self._heights(centre).sum() * (steps[1] - steps[0]) / math.sqrt(self.df)
        return inside * self._unnormalised(centre, z - centre) * np.cosh(z) ** 2 / mass

    def _summarised(self, centres: Matrix, tails: Vector) -> Matrix:
        steps, weights = self._steps, self._heights(centres)
        weights /= weights.sum(axis=1, keepdims=True)
        values = np.tanh(centres + self._offsets(steps))
        mean = np.vecdot(weights, values)
        sd = np.sqrt(np.vecdot(weights, (values - mean[:, None]) ** 2))
        ends = steps[0] + (steps[1] - steps[0]) * _quantile_places(weights, tails)
        return np.column_stack([mean, sd, np.tanh(centres + self._offsets(ends))])

    @property
    def _steps(self) -> Vector:
        # Twelve sds of a normal, and more for the exponential tails that a small df gives.
        reach = math.asinh(12 + 40 * math.sqrt(self.df) / (self.df - 1))
        return np.linspace(-reach, reach, 1024 if self.df < _MANY_DF else 128)

    def _offsets(self, steps: Array) -> Array:
        """Of z from its centre. Even steps are dense at the peak and sparse in the long tails."""
        return np.sinh(steps) / math.sqrt(self.df)

    def _heights(self, centres: Array) -> Array:
        return self._unnormalised(centres, self._offsets(self._steps)) * np.cosh(self._steps)

    def _unnormalised(self, centres: Array, offsets: Vector) -> Array:
        z, third = centres + offsets, self.df + 0.5
        argument = (1 + np.tanh(centres) * np.tanh(z)) / 2
        if self.df < _MANY_DF:
            from scipy.special import hyp2f1

            series = hyp2f1(0.5, 0.5, third, argument)
        else:  # SciPy overflows for a large third argument, where a few terms are enough.
            terms = np.arange(20)
            factors = np.cumprod([1, *(terms + 0.5) ** 2 / ((terms + third) * (terms + 1))])
            series = np.polyval(factors[factors > 1e-17][::-1], argument)
        log_density = (_log_cosh(z) - _log_cosh(centres)) / 2
        return series * np.exp(log_density - (self.df - 0.5) * _log_cosh(offsets))


def _quantile_places(weights: Matrix, probabilities: Vector) -> Matrix:
    """Where, counting nodes, each row's smooth density reaches each probability.

    It dies away at both ends, so its Fourier series gives its integral to rounding error.
    """
    count = weights.shape[1]
    waves = np.fft.rfft(weights)[:, 1:-1, None] * (2 / count)
    rates = 2j * np.pi / count * np.arange(1, count // 2)
    integrals = waves / rates[:, None]
    nearest = (weights.cumsum(axis=1)[:, None] < probabilities[:, None]).sum(axis=2)
    places = nearest.astype(np.float64)
    for _ in range(4):  # Newton's method
        turns = np.exp(rates[0] * places)[..., None].repeat(len(rates), axis=2).cumprod(axis=2)
        reached = places / count + ((turns - 1) @ integrals)[..., 0].real
        heights = np.maximum(1 / count + (turns @ waves)[..., 0].real, 1e-17)
        places = np.clip(places + (probabilities - reached) / heights, nearest - 1, nearest + 1)
    return places


def _log_cosh(values: Array) -> Array:
    size = np.abs(values)
    near = np.log1p(2 * np.sinh(np.minimum(size, 20) / 2) ** 2)
    return near + np.maximum(size - 20, 0)
