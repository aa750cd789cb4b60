"""The exact distribution of one correlation of an inverse-Wishart matrix."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaudit.data.arrays import Vector

_NODES = 2001


@dataclass(frozen=True)
class Correlation:
    """Of a 2 × 2 InverseWishart(df, scale) whose scale has the correlation tanh(centre).

    It is distributed as a sample correlation on ``df`` degrees of freedom, whose density is
    known (Hotelling 1953) and smooth in Fisher's z = artanh(correlation).
    """

    centre: float
    df: float

    def summarised(self, interval: float) -> tuple[float, float, float, float]:
        """The mean, sd and central interval."""
        from scipy.interpolate import CubicSpline

        steps, z, density = self._grid
        weights = density / density.sum()
        mean = weights @ np.tanh(z)
        sd = math.sqrt(weights @ (np.tanh(z) - mean) ** 2)
        cdf = CubicSpline(steps, density / self._mass).antiderivative()
        tails = np.array([1 - interval, 1 + interval]) / 2
        ends = np.interp(tails, cdf(steps), steps)
        for _ in range(3):
            ends -= (cdf(ends) - tails) / cdf(ends, 1)
        lower, upper = np.tanh(self._z(ends))
        return float(mean), sd, float(lower), float(upper)

    def density(self, values: Vector) -> Vector:
        """At values of the correlation."""
        inside = np.abs(values) < 1
        z = np.arctanh(np.where(inside, values, 0.0))
        return inside * self._unnormalised(z) * np.cosh(z) ** 2 / self._mass

    def _z(self, steps: Vector) -> Vector:
        """Even steps give nodes that are dense at the peak and sparse in the long tails."""
        return self.centre + np.sinh(steps) / math.sqrt(self.df)

    @cached_property
    def _grid(self) -> tuple[Vector, Vector, Vector]:
        reach = math.asinh(12 + 40 * math.sqrt(self.df) / (self.df - 1))
        steps = np.linspace(-reach, reach, _NODES)
        z = self._z(steps)
        return steps, z, self._unnormalised(z) * np.cosh(steps) / math.sqrt(self.df)

    @property
    def _mass(self) -> float:
        steps, _, density = self._grid
        return float(np.trapezoid(density, steps))

    def _unnormalised(self, z: Vector) -> Vector:
        from scipy.special import hyp2f1

        argument, third = (1 + math.tanh(self.centre) * np.tanh(z)) / 2, self.df + 0.5
        if self.df < 40:
            series = hyp2f1(0.5, 0.5, third, argument)
        else:  # SciPy overflows for a large third argument, where a few terms are enough.
            terms = np.arange(20)
            ratios = (terms + 0.5) ** 2 / ((terms + third) * (terms + 1))
            series = np.polynomial.polynomial.polyval(argument, np.cumprod([1, *ratios]))
        log_density = (_log_cosh(z) - _log_cosh(self.centre)) / 2
        return series * np.exp(log_density - (self.df - 0.5) * _log_cosh(z - self.centre))


def _log_cosh(values: Vector | float) -> Vector:
    size = np.abs(values)
    near = np.log1p(2 * np.sinh(np.minimum(size, 20) / 2) ** 2)
    return near + np.maximum(size - 20, 0)
