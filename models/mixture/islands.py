"""Groups of rows that lie apart from all others, which bound the default prior's scale.

No single column need show them, so the columns' widths alone can be far too wide.
"""

import numpy as np

from bayesaudit.numerics.arrays import Matrix
from bayesaudit.numerics.blocks import CELLS_IN_CACHE, row_blocks

MAX_ISLAND_ROWS = 1024
_NEIGHBOURS, _REACH = 8, 4.0
"""Two rows are joined if each lies within 4 times the volume that holds the other's 8 nearest.
Chance alone then hardly ever cuts off a clump, even in one column."""
_SHARE = 0.05
"""Of an island's scatter: the most that the prior may add to it."""
_TIED = 1e-5
"""An island with less of the prior's variance is tied values, which the prior must keep wide."""


def narrowed(scale: Matrix, groups: list[Matrix], least_rows: float) -> Matrix:
    """``scale``, shrunk in each direction in which it would visibly widen a group of rows.

    It may always hold the scatter of ``least_rows`` of the group's rows.
    """
    for group in groups:
        (count, size), gaps = group.shape, group - group.mean(axis=0)
        gaps *= np.sqrt(max(_SHARE, least_rows / count))
        if count < 3 * (size + 1):
            # So few rows are thin in some direction by chance, so only the columns count.
            factors = _factors(np.square(gaps).sum(axis=0) / np.diag(scale))
            scale = scale * np.outer(factors, factors)
        else:
            root = np.linalg.cholesky(scale)
            white = np.linalg.solve(root, gaps.T)
            ratios, axes = np.linalg.eigh(white @ white.T)
            root = root @ axes * _factors(ratios)
            scale = root @ root.T
    return scale


def distinct_rows(rows: Matrix) -> Matrix:
    """Those among at most `MAX_ISLAND_ROWS`, evenly spaced."""
    return np.unique(rows[:: max(-(-len(rows) // MAX_ISLAND_ROWS), 1)], axis=0)


def islands(rows: Matrix) -> list[Matrix]:
    """The connected parts of the distinct rows' neighbour graph, with their nearest strays."""
    points = distinct_rows(rows)
    if len(points) <= _NEIGHBOURS:
        return []
    norms, ones = np.square(points).sum(axis=1), np.ones(len(points))
    # The product of these holds the squared distances.
    left, right = np.column_stack([points, norms, ones]), np.vstack([-2 * points.T, ones, norms])
    radii, is_near = np.empty(len(points)), np.empty((len(points), len(points)), dtype=bool)
    blocks = row_blocks(len(points), len(points), CELLS_IN_CACHE)
    for block in blocks:
        (squares := left[block] @ right).partition(_NEIGHBOURS)
        radii[block] = squares[:, _NEIGHBOURS]
    # The margin keeps rounded values, whose distances tie, from being judged by rounding error.
    radii *= 1.001 * _REACH ** (2 / points.shape[1])
    for block in blocks:
        squares = left[block] @ right
        is_near[block] = (squares <= radii) & (squares <= radii[block, None])
    labels = np.full(len(points), -1)
    while (labels < 0).any():
        edge = np.arange(len(points)) == (first := labels.argmin())
        while edge.any():
            labels[edge] = first
            edge = is_near[edge].any(axis=0) & (labels < 0)
    is_stray = np.bincount(labels)[labels] <= _NEIGHBOURS
    if is_stray.all():
        return [points]
    labels[is_stray] = labels[np.where(is_stray, np.inf, left[is_stray] @ right).argmin(axis=1)]
    return [points[labels == label] for label in np.unique(labels)]


def _factors(ratios: Matrix) -> Matrix:
    return np.sqrt(np.where(ratios > _TIED, np.minimum(ratios, 1.0), 1.0))
