"""Whether a sample of probabilities strays further from uniform than chance allows."""

import functools
from dataclasses import dataclass

import numpy as np

from bayesaudit.numerics.arrays import Matrix, Vector

GRID = np.linspace(0, 1, 101)
_SIMULATIONS = 1000


@dataclass(frozen=True, eq=False)
class EcdfDifference:
    """A sample's ECDF less the uniform one, at each point of `GRID`, and its `chance_band`."""

    values: Vector
    band: Matrix

    @classmethod
    def of(cls, probabilities: Vector) -> "EcdfDifference":
        """Of PIT values or fractional ranks."""
        below = np.searchsorted(np.sort(probabilities), GRID[1:-1], side="right")
        count = len(probabilities)
        return cls(np.pad(below / count - GRID[1:-1], 1), chance_band(count))

    @property
    def leaves_band(self) -> bool:
        """Whether it does so anywhere, by more than rounding."""
        lower, upper = self.band
        return bool(((self.values < lower - 1e-9) | (self.values > upper + 1e-9)).any())


@functools.lru_cache(maxsize=1)
def chance_band(count: int) -> Matrix:
    """Shape (2, grid): simultaneous 99% limits on the ECDF of ``count`` values, less uniform.

    The band is simulated on the arcsine scale, where the ECDF's variance is the same everywhere.
    """
    counts = np.random.default_rng(0).multinomial(count, np.diff(GRID), _SIMULATIONS)
    angles = np.arcsin(np.sqrt(GRID[1:]))
    strays = np.abs(np.arcsin(np.sqrt(counts.cumsum(axis=1) / count)) - angles).max(axis=1)
    reach = np.quantile(strays, 0.99) * np.array([[-1], [1]])
    limits = np.sin((angles[:-1] + reach).clip(0, np.pi / 2)) ** 2
    return np.pad(limits - GRID[1:-1], ((0, 0), (1, 1)))
