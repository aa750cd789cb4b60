"""How far from uniform a sample of probabilities can stray by chance."""

import numpy as np

from bayesaudit.numerics.arrays import Matrix, Vector

_SIMULATIONS = 1000


def chance_band(count: int, grid: Vector) -> Matrix:
    """Shape (2, grid): simultaneous 99% limits on the ECDF of ``count`` values, less uniform.

    The grid runs from 0 to 1. The band is simulated on the arcsine scale, where the ECDF's
    variance is the same everywhere.
    """
    counts = np.random.default_rng(0).multinomial(count, np.diff(grid), _SIMULATIONS)
    angles = np.arcsin(np.sqrt(grid[1:]))
    strays = np.abs(np.arcsin(np.sqrt(counts.cumsum(axis=1) / count)) - angles).max(axis=1)
    reach = np.quantile(strays, 0.99) * np.array([[-1], [1]])
    limits = np.sin((angles[:-1] + reach).clip(0, np.pi / 2)) ** 2
    return np.pad(limits - grid[1:-1], ((0, 0), (1, 1)))
