"""Coordinates for sampling separable classes.

Along a separating direction the data are a wall, and beyond it lies half of the wide prior. Steps
short enough for the wall take hundreds of turns to cross the rest, so such an axis is bent, as a
positive parameter is by its logarithm.
"""

import numpy as np

from bayesaudit.inference.logistic.kernel import bent, bent_log_density, with_bends
from bayesaudit.inference.target import Target
from bayesaudit.models.layout import Draws
from bayesaudit.numerics.arrays import Matrix, Vector

# An axis has a wall if, two sds out, the density has fallen this many times further on one side.
_LOPSIDED = 10
_DISTANCES = np.geomspace(1 / 64, 64, 49)


def softened(target: Target) -> Target:
    """The same density with its walls eased, for a target that is whitened at its start."""
    size = len(target.start)
    top = target.log_density(target.start[None])[0]
    ahead, behind = (top - target.log_density(side * 2 * np.eye(size)) for side in (1, -1))
    bends = []
    for axis in np.flatnonzero(np.maximum(ahead, behind) > _LOPSIDED * np.minimum(ahead, behind)):
        away = 1.0 if ahead[axis] < behind[axis] else -1.0
        line = np.outer(away * _DISTANCES, np.arange(size) == axis)
        falls = (top - target.log_density(side * line) for side in (1, -1))
        # Where a Gaussian would be one sd and two sds out, on the open side and at the wall.
        (_, reach), (near, far) = (np.interp([0.5, 2.0], fall, _DISTANCES) for fall in falls)
        # Steps at the wall are as short as it is thick, and grow to cross the open side in a few.
        # Any bend gives the same posterior, so these factors bear only on speed.
        steep = far - near + _DISTANCES[0] / 10
        bends.append([axis, away * (2 * steep - near), away * steep, away * reach / 2.5])
    return _Bent(target, np.array(bends)) if bends else target


class _Bent(Target):
    """``bends`` has a row for each bent axis, as `bent` reads them."""

    kernel = bent_log_density

    def __init__(self, target: Target, bends: Matrix) -> None:
        self._target, self._bends, self.start = target, bends, target.start
        self.data = with_bends(target.data, bends)

    def constrain(self, points: Matrix) -> Draws:
        return self._target.constrain(bent(points, self._bends)[0])

    def log_jacobian(self, points: Matrix) -> tuple[Vector, Matrix]:
        moved, slopes, growth = bent(points, self._bends)
        return self._target.log_jacobian(moved)[0] + np.log(np.abs(slopes)).sum(axis=1), growth
