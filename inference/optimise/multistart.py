"""L-BFGS from many starts at once, so that each step is one call of the compiled density."""

from collections import deque
from collections.abc import Callable

import numpy as np

from bayesaudit.inference.optimise.newton import Objective
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Vector
from bayesaudit.numerics.cholesky import pulled_back, unwhitened

MAX_STEPS = 120
_MEMORY = 6
_MIN_GAIN = 1e-4
"""In nats: what a full step must promise for the ascent to go on."""


def ascend(
    objective: Objective, starts: Matrix, root: Array, is_known: Callable[[Matrix], Mask]
) -> tuple[Matrix, Vector, Mask]:
    """Where each ascent ends, its value there, and whether it had stopped rising.

    ``root`` preconditions the steps. An ascent that reaches a point that ``is_known`` is dropped.
    """

    def at(points: Matrix) -> tuple[Vector, Matrix]:
        values, gradients = objective(points)
        slopes = pulled_back(gradients, root)
        return np.where(np.isfinite(values + np.vecdot(slopes, slopes)), values, -np.inf), slopes

    points, (values, slopes) = starts.copy(), at(starts)
    is_kept = values > -np.inf
    is_active = is_kept & slopes.any(axis=1)
    scales, lengths = 1 / np.maximum(np.linalg.norm(slopes, axis=1), 1), np.ones(len(points))
    history: deque[tuple[Matrix, Matrix, Vector]] = deque(maxlen=_MEMORY)
    for count in range(MAX_STEPS):
        if not len(rows := np.flatnonzero(is_active)):
            break
        steps = lengths[rows, None] * _directions(slopes[rows], scales[rows], history, rows)
        promised = np.vecdot(steps, slopes[rows])
        tried = points[rows] + unwhitened(steps, root)
        new_values, new_slopes = at(tried)
        rose = new_values > values[rows] + 1e-4 * np.abs(promised)
        changes = slopes[rows] - new_slopes
        curvatures = np.vecdot(steps, changes)
        is_curved = rose & (curvatures > 1e-8 * np.abs(promised))
        moved, curved = rows[rose], rows[is_curved]
        pair = np.zeros_like(points), np.zeros_like(points), np.zeros(len(points))
        pair[0][curved], pair[1][curved] = steps[is_curved], changes[is_curved]
        pair[2][curved] = 1 / curvatures[is_curved]
        history.append(pair)
        scales[curved] = (curvatures / np.vecdot(changes, changes))[is_curved]
        # Where the density is convex there is no curvature to go by, so the steps grow.
        lengths[rows] = np.where(is_curved, 1.0, lengths[rows] * np.where(rose, 4, 0.2))
        points[moved], values[moved], slopes[moved] = (
            tried[rose],
            new_values[rose],
            new_slopes[rose],
        )
        is_active[rows] = (promised > _MIN_GAIN) | (rose & ~is_curved) | (count < 3)
        if count % 3 == 2:
            is_kept[rows] = ~is_known(points[rows])
            is_active &= is_kept
    return points[is_kept], values[is_kept], ~is_active[is_kept]


def _directions(
    slopes: Matrix, scales: Vector, history: deque[tuple[Matrix, Matrix, Vector]], rows: Array
) -> Matrix:
    """The two-loop recursion. A step that taught nothing is a pair of zeros."""
    pairs = [(step[rows], change[rows], inverse[rows]) for step, change, inverse in history]
    shares = []
    for step, change, inverse in reversed(pairs):
        shares.append(inverse * np.vecdot(step, slopes))
        slopes = slopes - shares[-1][:, None] * change
    directions = scales[:, None] * slopes
    for (step, change, inverse), share in zip(pairs, reversed(shares), strict=True):
        directions += (share - inverse * np.vecdot(change, directions))[:, None] * step
    return directions
