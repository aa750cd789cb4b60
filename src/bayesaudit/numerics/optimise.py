"""Local maximisation of a log density, by Newton's method and L-BFGS.

A ``cov_factor`` is as in `numerics.cholesky`: W such that W·Wᵀ is the inverse of minus the Hessian.
Steps are measured in its coordinates, and so in posterior sds.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaudit.numerics.arrays import Array, Mask, Matrix, Vector
from bayesaudit.numerics.cholesky import (
    half_log_determinant,
    inverted,
    unwhitened,
    whitened_gradient,
)

type Objective = Callable[[Vector], tuple[float, Vector]]
"""The value and the gradient at a point."""
type BatchObjective = Callable[[Matrix], tuple[Vector, Matrix]]
"""The same at each row."""
type Factoriser = Callable[[Vector, Matrix], tuple[Matrix, bool] | None]
"""From a point and the last ``cov_factor``: the new one, and whether it is that of a Hessian that
is accurate and negative definite. None if the Hessian is not finite."""
type _Secant = tuple[Array, Array, Array]
"""A step s, the fall y of the gradient over it, and 1/(s·y)."""

TOLERANCE = 1e-7
"""The length of Newton's step at which to stop."""
STALLED_TOLERANCE = 1e-3
"""The same once rounding stalls the progress."""
_MAX_IDLE_STEPS = 3
_MAX_HALVINGS = 200
_ARMIJO = 1e-4
# For many starts: the steps, the secants kept, and the nats that a step must promise.
_MAX_BATCH_STEPS, _MAX_BATCH_SECANTS, _MIN_BATCH_GAIN = 120, 6, 1e-4


@dataclass(frozen=True, eq=False)
class Mode:
    """Where an optimiser stopped, with a Gaussian around that point."""

    point: Vector
    log_density: float
    cov_factor: Array
    """That of the last Hessian; rough scales, if none was formed. Meaningless unless converged."""
    converged: bool
    path: Vector
    """The log density at each iteration."""

    @cached_property
    def log_mass(self) -> float:
        """That of the Gaussian, less d·ln(2π)/2."""
        return self.log_density + half_log_determinant(self.cov_factor)

    @cached_property
    def sds(self) -> Vector:
        """The Gaussian's sd along each axis."""
        factor = self.cov_factor
        return np.linalg.norm(factor, axis=1) if factor.ndim == 2 else factor

    def distances(self, points: Matrix) -> Vector:
        """Mahalanobis distances from it."""
        return np.linalg.norm(unwhitened(points - self.point, self._inverse), axis=1)

    @cached_property
    def _inverse(self) -> Array:
        return inverted(self.cov_factor)


def newton(
    objective: Objective,
    factorise: Factoriser,
    start: Vector,
    cov_factor: Matrix,
    max_iter: int,
    steps_per_hessian: int = 0,
    tolerance: float = TOLERANCE,
) -> Mode:
    """Damped Newton steps. ``cov_factor`` is the first that ``factorise`` is shown.

    Where a Hessian costs as much as ``steps_per_hessian`` gradients, it serves as the
    preconditioner of L-BFGS steps until a new one would pay. ``max_iter`` counts both kinds.
    """
    point, (value, gradient) = start, objective(start)
    path, highest, least, idle = [value], -np.inf, np.inf, 0
    decrements: list[float] = []  # The steps' squared lengths, since the last Hessian.
    while len(path) <= max_iter:
        if not decrements:
            if (found := factorise(point, cov_factor)) is None:
                break
            cov_factor, is_definite = found
            secants, scale, white = list[_Secant](), 1.0, gradient @ cov_factor
        direction = _two_loop(white, secants, scale)
        step, decrement = cov_factor @ direction, float(direction @ white)
        # Where a vague prior meets separable classes, the whole objective is below the tolerance.
        limit = tolerance**2 * min(1.0, max(abs(value), 1e-5))
        if is_definite and decrement <= limit:
            return Mode(point + step, value, cov_factor, True, np.array(path))
        if not decrements:
            idle = 0 if value > highest or decrement < least else idle + 1
            highest, least = max(highest, value), min(least, decrement)
        # At the recent rate of progress, would the steps left cost more than a Hessian?
        elif len(decrements) >= steps_per_hessian and (
            decrement**2 > limit * decrements[-steps_per_hessian]
        ):
            decrements = []
            continue
        moved = line_search(objective, point, value, gradient, step)
        if moved is None or idle >= _MAX_IDLE_STEPS:
            converged = is_definite and decrement < STALLED_TOLERANCE**2
            return Mode(point, value, cov_factor, converged, np.array(path))
        share, value, gradient = moved
        point = point + share * step
        path.append(value)
        if steps_per_hessian:
            decrements.append(decrement)
            before, white = white, gradient @ cov_factor
            fall = before - white
            if (curvature := share * float(direction @ fall)) > 0:
                secants.append((share * direction, fall, np.array(1 / curvature)))
                scale = curvature / float(fall @ fall)
    return Mode(point, value, cov_factor, False, np.array(path))


def line_search(
    objective: Objective, point: Vector, value: float, gradient: Vector, step: Vector
) -> tuple[float, float, Vector] | None:
    """The share of the step that gains by Armijo's rule, and the value and the gradient there."""
    promise, rounding = _ARMIJO * float(gradient @ step), 1e-14 * abs(value)
    for share in 0.5 ** np.arange(_MAX_HALVINGS):
        new_value, new_gradient = objective(point + share * step)
        if np.isfinite(new_value) and np.isfinite(new_gradient).all():
            gain = new_value - value + rounding
            # A gradient that still points forward shows a gain that rounding may hide.
            if gain >= share * promise or (gain > -1e-6 and new_gradient @ step >= 0):
                return share, new_value, new_gradient
    return None


def lbfgs(
    objective: Objective, start: Vector, max_iter: int, tol: float
) -> tuple[Vector, Vector, float]:
    """SciPy's, until no derivative exceeds ``tol``: the last point, the path, the largest left."""
    value, gradient = at_start = objective(start)
    path, largest = [value], float(np.abs(gradient).max()) if np.isfinite(value) else np.inf
    if not np.isfinite(value) or largest <= tol:
        return start, np.array(path), largest
    from scipy.optimize import minimize

    def loss(point: Vector) -> tuple[float, Vector]:
        value, gradient = at_start if np.array_equal(point, start) else objective(point)
        if np.isfinite(value) and np.isfinite(gradient).all():
            return -value, -gradient
        # The line search can back away from a high loss, but not from infinity.
        return abs(path[-1]) - path[-1] + 1e3, np.zeros_like(point)

    result = minimize(
        loss,
        start,
        jac=True,
        method="L-BFGS-B",
        callback=lambda intermediate_result: path.append(-intermediate_result.fun),
        options={"maxiter": max_iter, "maxfun": 20 * max_iter, "gtol": tol, "ftol": 0.0},
    )
    return result.x, np.array(path), float(np.abs(result.jac).max())


def multistart(
    objective: BatchObjective, starts: Matrix, cov_factor: Array, is_known: Callable[[Matrix], Mask]
) -> tuple[Matrix, Vector, Mask]:
    """Rough L-BFGS from every start: where each ends, its value, and whether it stopped rising.

    One call of the objective serves all starts. A run that reaches a point that ``is_known`` is
    dropped.
    """

    def at(points: Matrix) -> tuple[Vector, Matrix]:
        values, gradients = objective(points)
        white = whitened_gradient(gradients, cov_factor)
        return np.where(np.isfinite(values + np.vecdot(white, white)), values, -np.inf), white

    points, (values, gradients) = starts.copy(), at(starts)
    is_kept = values > -np.inf
    is_active = is_kept & gradients.any(axis=1)
    scales, lengths = 1 / np.maximum(np.linalg.norm(gradients, axis=1), 1), np.ones(len(points))
    history: deque[_Secant] = deque(maxlen=_MAX_BATCH_SECANTS)
    for count in range(_MAX_BATCH_STEPS):
        if not len(rows := np.flatnonzero(is_active)):
            break
        secants = [(step[rows], fall[rows], inverse[rows]) for step, fall, inverse in history]
        steps = lengths[rows, None] * _two_loop(gradients[rows], secants, scales[rows, None])
        promised = np.vecdot(steps, gradients[rows])
        tried = points[rows] + unwhitened(steps, cov_factor)
        new_values, new_gradients = at(tried)
        rose = new_values > values[rows] + _ARMIJO * np.abs(promised)
        falls = gradients[rows] - new_gradients
        curvatures = np.vecdot(steps, falls)
        is_curved = rose & (curvatures > 1e-8 * np.abs(promised))
        moved, curved = rows[rose], rows[is_curved]
        # A step that showed no curvature leaves a secant of zeros.
        step, fall, inverse = np.zeros_like(points), np.zeros_like(points), np.zeros(len(points))
        step[curved], fall[curved] = steps[is_curved], falls[is_curved]
        inverse[curved] = 1 / curvatures[is_curved]
        history.append((step, fall, inverse))
        scales[curved] = (curvatures / np.vecdot(falls, falls))[is_curved]
        # Where the density is convex there is no curvature to go by, so the steps grow.
        lengths[rows] = np.where(is_curved, 1.0, lengths[rows] * np.where(rose, 4, 0.2))
        points[moved], values[moved] = tried[rose], new_values[rose]
        gradients[moved] = new_gradients[rose]
        is_active[rows] = (promised > _MIN_BATCH_GAIN) | (rose & ~is_curved) | (count < 3)
        if count % 3 == 2:
            is_kept[rows] = ~is_known(points[rows])
            is_active &= is_kept
    return points[is_kept], values[is_kept], ~is_active[is_kept]


def _two_loop(gradient: Array, secants: Sequence[_Secant], scale: Array | float) -> Array:
    """L-BFGS's direction (Nocedal 1980), for gradients on the last axis."""
    weights = []
    for step, fall, inverse in reversed(secants):
        weights.append(inverse * np.vecdot(step, gradient))
        gradient = gradient - weights[-1][..., None] * fall
    direction = scale * gradient
    for step, fall, inverse in secants:
        direction += (weights.pop() - inverse * np.vecdot(fall, direction))[..., None] * step
    return direction
