"""Coordinates for sampling a posterior that separation, or a far outlier, cuts off on one side.

Along a separating direction the density drops sharply one way, and is half of the wide prior the
other. Steps short enough for the drop take hundreds of turns to cross the rest, so such an axis is
warped, as a positive parameter is by its logarithm.
"""

import numpy as np

from bayesaudit.inference.logistic.kernel import warped, warped_log_density, with_warps
from bayesaudit.inference.target import Target
from bayesaudit.models.layout import Draws
from bayesaudit.numerics.arrays import Matrix, Vector

# An axis is warped if, two sds out, the log density has fallen so many times further on one side.
_MIN_SKEW = 10
_DISTANCES = np.geomspace(1 / 64, 64, 49)


def reparameterised(target: Target) -> Target:
    """The same density with its one-sided axes warped, for a target whitened at its start."""
    size = len(target.start)
    top = target.log_density(target.start[None])[0]
    ahead, behind = (top - target.log_density(side * 2 * np.eye(size)) for side in (1, -1))
    warps = []
    for axis in np.flatnonzero(np.maximum(ahead, behind) > _MIN_SKEW * np.minimum(ahead, behind)):
        away = 1.0 if ahead[axis] < behind[axis] else -1.0
        line = np.outer(away * _DISTANCES, np.arange(size) == axis)
        falls = (top - target.log_density(side * line) for side in (1, -1))
        # Where a Gaussian would be one sd and two sds out, on the long side and on the short.
        (_, reach), (near, far) = (np.interp([0.5, 2.0], fall, _DISTANCES) for fall in falls)
        # Steps are as short as the drop is sharp, and grow to cross the long side in a few.
        # Any warp gives the same posterior, so these factors bear only on speed.
        short = far - near + _DISTANCES[0] / 10
        warps.append([axis, away * (2 * short - near), away * short, away * reach / 2.5])
    return _WarpedTarget(target, np.array(warps)) if warps else target


class _WarpedTarget(Target):
    """``warps`` has a row for each warped axis, as `warped` reads them."""

    kernel = warped_log_density

    def __init__(self, target: Target, warps: Matrix) -> None:
        self._target, self._warps, self.start = target, warps, target.start
        self.data = with_warps(target.data, warps)

    def constrain(self, points: Matrix) -> Draws:
        return self._target.constrain(warped(points, self._warps)[0])

    def log_jacobian(self, points: Matrix) -> tuple[Vector, Matrix]:
        moved, derivatives, gradients = warped(points, self._warps)
        own = np.log(np.abs(derivatives)).sum(axis=1)
        return self._target.log_jacobian(moved)[0] + own, gradients
