"""Numerical derivatives, by complex steps or by central differences."""

from collections.abc import Callable

import numpy as np

from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.cholesky import mirrored
from bayesaudit.numerics.optimise import BatchObjective

STEP = 1e-4
"""For central differences, in coordinates whose scale is about 1."""


def with_jacobian(function: Callable[[Array], Array], points: Array) -> tuple[Array, Array]:
    """An analytic map of the last axis, and its derivatives (inputs, outputs), by complex steps."""
    size = points.shape[-1]
    found = function(points[..., None, :] + 1e-30j * np.eye(size + 1, size, -1))
    return found[..., 0, :].real, found[..., 1:, :].imag * 1e30


def with_differences(function: Callable[[Matrix], Vector], points: Matrix) -> tuple[Vector, Matrix]:
    """A function of each row, and its gradient by central differences."""
    count, size = points.shape
    steps = STEP * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
    found = function((points[:, None] + steps).reshape(count * len(steps), size)).reshape(count, -1)
    return found[:, 0], (found[:, 1 : size + 1] - found[:, size + 1 :]) / (2 * STEP)


def curvature_products(
    objective: BatchObjective, point: Vector, directions: Matrix, step: float = STEP
) -> Matrix:
    """Minus the Hessian times each row, by central differences of the gradient."""
    ahead, behind = np.split(objective(mirrored(point, step * directions))[1], 2)
    return (behind - ahead) / (2 * step)
