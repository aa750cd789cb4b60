"""Means, sds and intervals of mixtures over the nodes of a grid. Results are shaped (4, values)."""

from collections.abc import Callable

import numpy as np
from scipy import special

from bayesaudit.inference.collapse.quadrature import Grid
from bayesaudit.models.distributions.scale_mixture import ScaleMixture
from bayesaudit.numerics.arrays import Mask, Matrix, Positions, Vector

_NEGLIGIBLE_WEIGHT = 1e-10
_TAIL_SHARE = 0.01


def of_normals(grid: Grid, means: Matrix, variances: Matrix, tail: float) -> Matrix:
    """Parameters are shaped (nodes, values); ``tail`` is the probability beyond each end."""
    matters = grid.weights > _NEGLIGIBLE_WEIGHT
    centres, sds = means[matters].T, np.sqrt(np.maximum(variances[matters].T, 1e-300))
    mixture = ScaleMixture(len(centres), lambda at: (centres[at], sds[at]), grid.weights[matters])
    ends = mixture.statistics(1 - 2 * tail)[:, 2:].T
    return np.vstack([*_moments(grid, means, variances), *ends])


def of_pairs(grid: Grid, a: Matrix, b: Matrix, tail: float, *, is_gamma: bool) -> Matrix:
    """Likewise, of betas, or of gammas with shape ``a`` and rate ``b``."""
    from scipy.optimize.elementwise import find_root

    means = a / b if is_gamma else a / (a + b)
    variances = means / b if is_gamma else means * b / (a + b) / (a + b + 1)
    mean, sd = _moments(grid, means, variances)
    matters = grid.weights > _NEGLIGIBLE_WEIGHT
    weights, a, b = grid.weights[matters], a[matters], b[matters]

    def excess(x: Vector, at: Positions, level: Vector) -> Vector:
        if is_gamma:
            return weights @ special.gammainc(a[:, at], np.maximum(x, 0) * b[:, at]) - level
        return weights @ special.betainc(a[:, at], b[:, at], np.clip(x, 0, 1)) - level

    # Chebyshev's inequality brackets both ends, even once the far tails are left out.
    reach = np.sqrt(weights @ ((means - mean) ** 2 + variances)[matters] / tail) * 1.01
    bracket, tolerances = (mean - reach, mean + reach), {"fatol": 1e-8 * tail}
    ends = [
        find_root(excess, bracket, args=(np.arange(len(mean)), level), tolerances=tolerances).x
        for level in (tail, 1 - tail)
    ]
    return np.vstack([mean, sd, np.where(np.isfinite(ends), ends, mean)])


def of_functions(
    grid: Grid, function: Callable[[Matrix], Matrix], along: Mask, tail: float
) -> Matrix:
    """Of values that the grid's coordinates ``along`` some axes settle."""
    values = function(grid.nodes)
    mean, sd = _moments(grid, values, np.zeros_like(values))
    mean[_diverges(grid, np.abs(values - values[grid.weights.argmax()]))] *= np.inf
    points, probabilities = grid.refined(along)
    ends = []
    for column in function(points).T:
        levels, positions = np.unique(column, return_inverse=True)
        masses = np.bincount(positions, probabilities)
        # A level that holds far more than a cell can, as under a comparison, is a true atom.
        half = np.where(masses > 0.05, 0.0, masses / 2)
        knots = np.column_stack([np.cumsum(masses) - masses + half, np.cumsum(masses) - half])
        ends.append(np.interp([tail, 1 - tail], knots.ravel(), np.repeat(levels, 2)))
    return np.vstack([mean, sd, np.transpose(ends)])


def _moments(grid: Grid, means: Matrix, variances: Matrix) -> tuple[Vector, Vector]:
    origin = means[grid.weights.argmax()]
    mean = origin + grid.weights @ (means - origin)
    squares = (means - origin) ** 2 + variances
    sd = np.sqrt(grid.weights @ ((means - mean) ** 2 + variances))
    return mean, np.where(_diverges(grid, squares), np.inf, sd)


def _diverges(grid: Grid, values: Matrix) -> Mask:
    return (grid.weights * grid.in_far_tail) @ values > _TAIL_SHARE * (grid.weights @ values)
