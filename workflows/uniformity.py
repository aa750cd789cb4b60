"""How far from uniform a sample of probabilities can stray by chance."""

import numpy as np

from bayesaudit.data.arrays import Matrix, Vector


def chance_band(count: int, grid: Vector) -> Matrix:
    """Shape (2, grid): simultaneous 99% limits on the ECDF of ``count`` values, less uniform.

    The grid runs from 0 to 1. ArviZ finds the limits by simulation.
    """
    from arviz_stats.ecdf_utils import get_pointwise_confidence_band, simulate_confidence_bands

    inside = grid[1:-1]
    level = simulate_confidence_bands(count, 1, inside, 0.99, 500, np.random.default_rng(0))
    band = np.array(get_pointwise_confidence_band(level, count, inside)) - inside
    return np.pad(band, ((0, 0), (1, 1)))
