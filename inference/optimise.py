"""The mode of a log density and the curvature there, by damped Newton steps."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesaudit.data.arrays import Matrix, Vector
from bayesaudit.errors import InputError
from bayesaudit.models.solution import Finding
from bayesaudit.models.target import Target

type Objective = Callable[[Matrix], tuple[Vector, Matrix]]

MAX_ITERATIONS = 200
# Newton's step, measured in posterior sds, at which to stop; and the same once rounding stalls it.
_TOLERANCE = 1e-7
_STALLED_TOLERANCE = 1e-3
_DIFFERENCE_STEP = 1e-4
# Beyond this many dimensions a Hessian is dear, so L-BFGS does the long approach.
_FEW_DIMENSIONS = 40


@dataclass(frozen=True, eq=False)
class Mode:
    """Where the climb ended."""

    point: Vector
    log_density: float
    root: Matrix
    """W such that W·Wᵀ is the inverse of minus the Hessian. Meaningless unless converged."""
    converged: bool
    path: Vector

    @property
    def finding(self) -> Finding:
        """Whether the optimiser reached a peak."""
        if self.converged:
            return Finding("trust", "The optimiser converged.")
        return Finding(
            "reject",
            "The optimiser found no peak. The density may have none, as when a scale can shrink "
            "to zero. Use a sampler.",
        )


def find_mode(target: Target, *, jacobian: bool = True, max_iter: int = MAX_ITERATIONS) -> Mode:
    """Climb from the target's start. ``jacobian=False`` climbs the declared density, for MAP."""

    def objective(points: Matrix) -> tuple[Vector, Matrix]:
        values, gradients = target.evaluate(points)
        if jacobian:
            return values, gradients
        log_jacobian, its_gradient = target.log_jacobian(points)
        return values - log_jacobian, gradients - its_gradient

    with np.errstate(all="ignore"):
        return _climb(objective, target, jacobian, max_iter)


def minimise(
    loss: Callable[[Vector], tuple[float, Vector]], start: Vector, max_iter: int, tol: float
) -> tuple[Vector, Vector]:
    """L-BFGS until no slope exceeds ``tol``. Returns the last point and the loss at each step."""
    from scipy.optimize import minimize

    path = [loss(start)[0]]

    def guarded(point: Vector) -> tuple[float, Vector]:
        value, gradient = loss(point)
        if np.isfinite(value) and np.isfinite(gradient).all():
            return value, gradient
        # The line search can back away from a high value, but not from infinity.
        return path[-1] + abs(path[-1]) + 1e3, np.zeros_like(point)

    result = minimize(
        guarded,
        start,
        jac=True,
        method="L-BFGS-B",
        callback=lambda intermediate_result: path.append(intermediate_result.fun),
        options={"maxiter": max_iter, "maxfun": 20 * max_iter, "gtol": tol, "ftol": 0.0},
    )
    return result.x, np.array(path)


def _climb(objective: Objective, target: Target, jacobian: bool, max_iter: int) -> Mode:
    def at(point: Vector) -> tuple[float, Vector]:
        values, gradients = objective(point[None])
        return float(values[0]), gradients[0]

    def loss(point: Vector) -> tuple[float, Vector]:
        value, gradient = at(point)
        return -value, -gradient

    point = np.array(target.start, dtype=np.float64)
    value, gradient = at(point)
    if not np.isfinite(value):
        raise InputError("The log density is not finite at the start. Check the prior and data.")
    if len(point) > _FEW_DIMENSIONS:
        point, _ = minimise(loss, point, 10 * max_iter, 1e-7)
        value, gradient = at(point)
    root, path, converged = np.eye(len(point)), [value], False
    for _ in range(max_iter):
        # Each Hessian is taken in the last one's coordinates, so bad scaling costs no digits.
        known = target.curvature(point) if jacobian else None
        curvature = _differenced(objective, point, root) if known is None else root.T @ known @ root
        if not np.isfinite(curvature).all():
            break
        factor, is_peaked = _inverse_root(curvature)
        root = root @ factor
        slope = root.T @ gradient
        length = float(np.linalg.norm(slope))
        is_settled = is_peaked and bool(np.abs(np.log(np.diagonal(curvature))).max() < 7)
        if is_settled and length < _TOLERANCE:
            converged = True
            break
        moved = _line_search(at, point, value, root @ slope, length)
        if moved is not None:
            point, value, gradient = moved
            path.append(value)
        if (moved is None or path[-1] <= path[-2]) and (is_settled or not is_peaked):
            converged = is_settled and length < _STALLED_TOLERANCE
            break
    return Mode(point, value, root, converged, np.array(path))


def _differenced(objective: Objective, point: Vector, root: Matrix) -> Matrix:
    """Minus the Hessian along the columns of ``root``, by central differences of the gradient."""
    steps = _DIFFERENCE_STEP * root.T
    ahead, behind = np.split(objective(np.vstack([point + steps, point - steps]))[1], 2)
    curvature = (behind - ahead) @ root / (2 * _DIFFERENCE_STEP)
    return (curvature + curvature.T) / 2


def _inverse_root(curvature: Matrix) -> tuple[Matrix, bool]:
    """A root of the inverse, with any upward curvature turned over; and whether there was none."""
    try:
        return np.linalg.inv(np.linalg.cholesky(curvature, upper=True)), True
    except np.linalg.LinAlgError:
        eigenvalues, vectors = np.linalg.eigh(curvature)
        return vectors / np.sqrt(np.maximum(np.abs(eigenvalues), 1e-2)), False


def _line_search(
    at: Callable[[Vector], tuple[float, Vector]],
    point: Vector,
    value: float,
    step: Vector,
    length: float,
) -> tuple[Vector, float, Vector] | None:
    rounding = 1e-14 * abs(value)
    for size in 0.5 ** np.arange(50):
        new_value, gradient = at(point + size * step)
        is_finite = np.isfinite(new_value) and np.isfinite(gradient).all()
        if is_finite and new_value >= value + 1e-4 * size * length**2 - rounding:
            return point + size * step, new_value, gradient
    return None
