"""The mode of a log density and the curvature there, by damped Newton steps."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.models.findings import Finding
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.cholesky import inverted, log_determinant, mirrored, unwhitened

type Objective = Callable[[Matrix], tuple[Vector, Matrix]]

MAX_ITERATIONS = 200
# Newton's step, measured in posterior sds, at which to stop; and the same once rounding stalls it.
_TOLERANCE = 1e-7
_STALLED_TOLERANCE = 1e-3
_DIFFERENCE_STEP = 1e-4
# Beyond this many dimensions a Hessian is dear, so L-BFGS does the long approach.
_FEW_DIMENSIONS = 40
_POLISHING_STEPS = 12
MAX_DIMENSIONS = 1500
"""Beyond this no Hessian is formed, unless the method can't do without one."""


@dataclass(frozen=True, eq=False)
class Mode:
    """Where the climb ended."""

    point: Vector
    log_density: float
    root: Array
    """W such that W·Wᵀ is the inverse of minus the Hessian; only rough scales, where no
    Hessian was formed. Meaningless unless converged."""
    converged: bool
    path: Vector

    @cached_property
    def log_mass(self) -> float:
        """That of the Gaussian with this height and root, less d·ln(2π)/2."""
        return self.log_density + log_determinant(self.root)

    @cached_property
    def sds(self) -> Vector:
        """That Gaussian's sd along each axis."""
        return np.linalg.norm(self.root, axis=1) if self.root.ndim == 2 else self.root

    @cached_property
    def _inverse(self) -> Array:
        return inverted(self.root)

    def distances(self, points: Matrix) -> Vector:
        """Mahalanobis distances from it."""
        return np.linalg.norm(unwhitened(points - self.point, self._inverse), axis=1)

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


def check_size(method: str, size: int, most: int) -> None:
    """Refuse a method whose cost grows with the square of the parameters, or faster."""
    if size > most:
        raise InputError(
            f"Method '{method}' keeps a full covariance, so it takes at most {most:,} parameters, "
            f"and this model has {size:,}. Use method='nuts' or 'advi'."
        )


def minimise(
    loss: Callable[[Vector], tuple[float, Vector]], start: Vector, max_iter: int, tol: float
) -> tuple[Vector, Vector, float]:
    """L-BFGS until no slope exceeds ``tol``: the last point, each step's loss, the slope left."""
    value, gradient = at_start = loss(start)
    path, slope = [value], float(np.abs(gradient).max()) if np.isfinite(value) else np.inf
    if not np.isfinite(value) or slope <= tol:
        return start, np.array(path), slope
    from scipy.optimize import minimize

    def guarded(point: Vector) -> tuple[float, Vector]:
        value, gradient = at_start if np.array_equal(point, start) else loss(point)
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
    return result.x, np.array(path), float(np.abs(result.jac).max())


def climb(
    objective: Objective,
    curvature_at: Callable[[Vector], Matrix | None],
    start: Vector,
    max_iter: int,
    needs_hessian: bool = False,
) -> Mode:
    """The peak above ``start``. ``curvature_at`` is as `Target.curvature`."""

    def at(point: Vector) -> tuple[float, Vector]:
        values, gradients = objective(point[None])
        return float(values[0]), gradients[0]

    point = np.array(start, dtype=np.float64)
    if not np.isfinite(at(point)[0]):
        raise InputError("The log density is not finite at the start. Check the prior and data.")
    root: Array = np.ones(len(point))
    if len(point) > _FEW_DIMENSIONS:
        approach = _climb_without_hessians(objective, point, 10 * max_iter)
        if len(point) > MAX_DIMENSIONS and not needs_hessian:
            return approach
        point, root, max_iter = approach.point, approach.root, min(max_iter, _POLISHING_STEPS)
    value, gradient = at(point)
    root, path, converged = np.diag(root), [value], False
    for _ in range(max_iter):
        # Each Hessian is taken in the last one's coordinates, so bad scaling costs no digits.
        known = curvature_at(point)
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


def axis_scales(objective: Objective, point: Vector, scales: Vector) -> Vector:
    """Better ``scales``: they even out the rows of the Hessian, judged from a few random steps."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (8, len(point)))
    for _ in range(4):
        steps = _DIFFERENCE_STEP * signs * scales
        ahead, behind = np.split(objective(mirrored(point, steps))[1], 2)
        sizes = np.sqrt(np.square((behind - ahead) * scales / (2 * _DIFFERENCE_STEP)).mean(axis=0))
        scales = scales / np.sqrt(np.where(np.isfinite(sizes), np.maximum(sizes, 1e-2), 1.0))
    return scales


def _climb_without_hessians(objective: Objective, point: Vector, max_iter: int) -> Mode:
    """Rounds of L-BFGS, each on axes scaled afresh."""
    scales, paths = np.ones(len(point)), []

    def loss(white: Vector) -> tuple[float, Vector]:
        values, gradients = objective((point + scales * white)[None])
        return -values[0], -scales * gradients[0]

    origin = np.zeros(len(point))
    scales = axis_scales(objective, point, scales)
    for share in (0.02, 0.08, 0.3, 0.6):
        white, losses, _ = minimise(loss, origin, max(int(share * max_iter), 1), _TOLERANCE)
        point = point + scales * white
        paths.append(-losses)
        scales = axis_scales(objective, point, scales)
        if (slope := np.abs(loss(origin)[1]).max()) < 100 * _TOLERANCE:
            break
    path = np.concatenate(paths)
    return Mode(point, float(path[-1]), scales, bool(slope < _STALLED_TOLERANCE), path)


def _differenced(objective: Objective, point: Vector, root: Matrix) -> Matrix:
    """Minus the Hessian along the columns of ``root``, by central differences of the gradient."""
    steps = _DIFFERENCE_STEP * root.T
    ahead, behind = np.split(objective(mirrored(point, steps))[1], 2)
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
