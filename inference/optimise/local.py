"""The mode of a target nearest one start, and the curvature there."""

import functools

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.inference.target import Target
from bayesaudit.models.findings import Finding
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.derivatives import curvature_products
from bayesaudit.numerics.optimise import (
    STALLED_TOLERANCE,
    TOLERANCE,
    BatchObjective,
    Mode,
    lbfgs,
    newton,
)

MAX_ITERATIONS = 200
MAX_DIMENSIONS = 1500
"""Beyond this no Hessian is formed, unless the method can't do without one."""
# Beyond so many dimensions a Hessian is dear, so L-BFGS leaves Newton's method only a few steps.
_FEW_DIMENSIONS, _POLISHING_STEPS = 40, 12


def find_mode(
    target: Target,
    start: Vector | None = None,
    *,
    jacobian: bool = True,
    max_iter: int = MAX_ITERATIONS,
    needs_hessian: bool = False,
) -> Mode:
    """``jacobian=False`` maximises the declared density, for MAP."""
    objective = target.evaluate if jacobian else functools.partial(_without_jacobian, target)

    def at(point: Vector) -> tuple[float, Vector]:
        values, gradients = objective(point[None])
        return float(values[0]), gradients[0]

    def factorise(point: Vector, last: Matrix) -> tuple[Matrix, bool] | None:
        # Each Hessian is taken in the last one's coordinates, so bad scaling costs no digits.
        known = target.curvature(point) if jacobian else None
        curvature = _differenced(objective, point, last) if known is None else last.T @ known @ last
        if not np.isfinite(curvature).all():
            return None
        factor, is_definite = _inverse_factor(curvature)
        return last @ factor, is_definite and bool(np.abs(np.log(curvature.diagonal())).max() < 7)

    point = np.array(target.start if start is None else start, dtype=np.float64)
    with np.errstate(all="ignore"):
        if not np.isfinite(at(point)[0]):
            raise InputError(
                "The log density is not finite at the start. Check the prior and data."
            )
        if len(point) <= _FEW_DIMENSIONS:
            return newton(at, factorise, point, np.eye(len(point)), max_iter)
        rough = _without_hessians(objective, point, 10 * max_iter)
        if len(point) > MAX_DIMENSIONS and not needs_hessian:
            return rough
        steps = min(max_iter, _POLISHING_STEPS)
        return newton(at, factorise, rough.point, np.diag(rough.sds), steps)


def convergence(mode: Mode) -> Finding:
    """Whether the optimiser reached a maximum."""
    if mode.converged:
        return Finding("trust", "The optimiser converged.")
    return Finding(
        "reject",
        "The optimiser found no peak. The density may have none, as when a scale can shrink "
        "to zero. Use a sampler.",
    )


def axis_scales(objective: BatchObjective, point: Vector, scales: Vector) -> Vector:
    """Better ``scales``: they even out the rows of the Hessian, judged from a few random steps."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (8, len(point)))
    for _ in range(4):
        products = curvature_products(objective, point, signs * scales) * scales
        sizes = np.sqrt(np.square(products).mean(axis=0))
        scales = scales / np.sqrt(np.where(np.isfinite(sizes), np.maximum(sizes, 1e-2), 1.0))
    return scales


def _without_jacobian(target: Target, points: Matrix) -> tuple[Vector, Matrix]:
    values, gradients = target.evaluate(points)
    log_jacobian, its_gradient = target.log_jacobian(points)
    return values - log_jacobian, gradients - its_gradient


def _without_hessians(objective: BatchObjective, point: Vector, max_iter: int) -> Mode:
    """Rounds of L-BFGS, each on axes scaled afresh."""
    scales, paths = axis_scales(objective, point, np.ones(len(point))), []

    def scaled(white: Vector) -> tuple[float, Vector]:
        values, gradients = objective((point + scales * white)[None])
        return values[0], scales * gradients[0]

    origin = np.zeros(len(point))
    for share in (0.02, 0.08, 0.3, 0.6):
        white, values, _ = lbfgs(scaled, origin, max(int(share * max_iter), 1), TOLERANCE)
        point = point + scales * white
        paths.append(values)
        scales = axis_scales(objective, point, scales)
        if (largest := np.abs(scaled(origin)[1]).max()) < 100 * TOLERANCE:
            break
    path = np.concatenate(paths)
    return Mode(point, float(path[-1]), scales, bool(largest < STALLED_TOLERANCE), path)


def _differenced(objective: BatchObjective, point: Vector, axes: Matrix) -> Matrix:
    """Minus the Hessian along the columns of ``axes``."""
    curvature = curvature_products(objective, point, axes.T) @ axes
    return (curvature + curvature.T) / 2


def _inverse_factor(curvature: Matrix) -> tuple[Matrix, bool]:
    """A factor of the inverse, with negative eigenvalues negated; and whether there were none."""
    try:
        return np.linalg.inv(np.linalg.cholesky(curvature, upper=True)), True
    except np.linalg.LinAlgError:
        eigenvalues, vectors = np.linalg.eigh(curvature)
        return vectors / np.sqrt(np.maximum(np.abs(eigenvalues), 1e-2)), False
