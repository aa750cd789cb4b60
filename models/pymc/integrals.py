"""The integral of a density of one number, by adaptive quadrature. Many are done side by side."""

from collections.abc import Callable

import numpy as np

from bayesaudit.numerics.arrays import Matrix, Vector

_OFFSETS = np.exp(np.arange(-12.0, 31.0))
_ROUNDS, _SPLITS = 36, 44


def integrals(
    log_density: Callable[[Matrix], Matrix],
    inside: Vector,
    limits: tuple[float, float],
    *,
    is_discrete: bool,
) -> Vector:
    """Each column's integral between the limits, or its sum over the whole numbers there.

    ``log_density`` maps values shaped (points, columns) to the same shape, and is finite at
    ``inside``. Each round halves the intervals that are least certain, so it closes in on a distant
    peak or on the edge of a support.
    """

    def evaluated(points: Matrix) -> Matrix:
        logs = log_density(points)
        return np.where(np.isfinite(logs), logs, -np.inf)

    snap = np.floor if is_discrete else np.asarray
    offsets = np.concatenate([-_OFFSETS[::-1], [0.0], _OFFSETS])
    points = np.clip(snap(inside + offsets[:, None]), *limits)
    logs = evaluated(points)
    for _ in range(_ROUNDS):
        heights, widths = np.exp(logs - logs.max(axis=0)), np.diff(points, axis=0)
        doubt = np.abs(np.diff(heights, axis=0)) + (heights[1:] + heights[:-1]) / 10
        worst = np.argsort(doubt * (widths - is_discrete), axis=0)[-_SPLITS:]
        middles = snap(np.take_along_axis(points[:-1] + widths / 2, worst, axis=0))
        points, logs = np.vstack([points, middles]), np.vstack([logs, evaluated(middles)])
        order = np.argsort(points, axis=0)
        points, logs = (np.take_along_axis(each, order, axis=0) for each in (points, logs))
    heights = np.exp(logs)
    return np.trapezoid(heights, points, axis=0) + is_discrete * (heights[0] + heights[-1]) / 2
