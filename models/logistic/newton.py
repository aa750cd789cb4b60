"""The mode by Newton's method, and the test of whether the likelihood has one."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from bayesaudit.data.arrays import Matrix, Vector
from bayesaudit.models.logistic.likelihood import Likelihood

MAX_ITERATIONS = 200
# On the squared length of a step, in posterior sds. The step that passes it is still taken.
_TOLERANCE = 1e-10
# With this many rows for each coefficient, a sample's curvature is within a tenth of the whole's.
_PILOT_ROWS = 600


@dataclass(frozen=True, eq=False)
class Penalty:
    """Minus the log prior, up to a constant: ½‖root · point − shift‖²."""

    root: Matrix
    shift: Vector

    @classmethod
    def none(cls, size: int) -> Penalty:
        """No penalty, for maximum likelihood."""
        return cls(np.zeros((0, size)), np.zeros(0))


@dataclass(frozen=True, eq=False)
class Peak:
    """Where the climb ended."""

    point: Vector
    converged: bool
    path: Vector


def climb(likelihood: Likelihood, penalty: Penalty, max_iter: int = MAX_ITERATIONS) -> Peak:
    """Maximise the penalised likelihood.

    On many rows a Hessian costs ten gradients. So a sample gives the start and the curvature,
    BFGS corrects that, and all rows are asked for theirs only when progress is slow.
    """
    start, count = np.zeros(likelihood.size), max(10_000, _PILOT_ROWS * likelihood.size)
    pilot = likelihood.thinned(count)
    if pilot is likelihood:
        return _newton(likelihood, penalty, start, None, max_iter)
    # The basis gives all rows a curvature of about 1, so this ridge is a hundredth of one row's.
    # It keeps the mode of a separable sample finite.
    ridge = np.eye(likelihood.size) / (10 * math.sqrt(len(likelihood)))
    curvature = None
    for sample in (pilot.thinned(count // 8), pilot):
        share = len(sample) / len(likelihood)
        root = np.vstack([penalty.root * math.sqrt(share), ridge])
        shift = np.concatenate([penalty.shift * math.sqrt(share), np.zeros(likelihood.size)])
        guess = None if curvature is None else curvature * share
        start = _newton(sample, Penalty(root, shift), start, guess, MAX_ITERATIONS, 0.1).point
        curvature = (sample.curvature(start) + root.T @ root) / share
    return _newton(likelihood, penalty, start, curvature, max_iter)


def _newton(
    likelihood: Likelihood,
    penalty: Penalty,
    point: Vector,
    curvature: Matrix | None,
    max_iter: int,
    tolerance: float = _TOLERANCE,
) -> Peak:
    """Exact Newton steps, or quasi-Newton ones if a ``curvature`` is given."""
    precision, is_lazy = penalty.root.T @ penalty.root, curvature is not None
    value, gradient = _objective(likelihood, penalty, point)
    path, last_length = [value], math.inf
    for _ in range(max_iter):
        step = None if curvature is None else _solve(curvature, gradient)
        if curvature is None or step is None or step @ gradient > last_length / 4:
            curvature = likelihood.curvature(point) + precision
            step = _solve(curvature, gradient)
        last_length = float(step @ gradient)
        # Where a vague prior meets separable rows, the whole objective is smaller than 1e-10.
        if last_length <= tolerance * min(1.0, max(-value, 1e-5)):
            return Peak(point + step, True, np.array(path))
        step, value, new_gradient = _backtrack(likelihood, penalty, point, step, value, gradient)
        change, pushed = gradient - new_gradient, curvature @ step
        if is_lazy and change @ step > 0:
            curvature = curvature + np.outer(change, change / (change @ step))
            curvature -= np.outer(pushed, pushed / (pushed @ step))
        else:
            curvature = None
        point, gradient = point + step, new_gradient
        path.append(value)
    return Peak(point, False, np.array(path))


def _solve(curvature: Matrix, gradient: Vector) -> Vector:
    """Newton's step. The curvature is floored, as it rounds to zero if all logits are far out."""
    floor = max(1e-15 * curvature.diagonal().max(), 1e-30)
    return np.linalg.solve(curvature + floor * np.eye(len(gradient)), gradient)


def _objective(likelihood: Likelihood, penalty: Penalty, point: Vector) -> tuple[float, Vector]:
    value, gradient = likelihood.slope(point)
    excess = penalty.root @ point - penalty.shift
    return value - float(excess @ excess) / 2, gradient - excess @ penalty.root


def _backtrack(
    likelihood: Likelihood,
    penalty: Penalty,
    point: Vector,
    step: Vector,
    value: float,
    gradient: Vector,
) -> tuple[Vector, float, Vector]:
    """Halve the step until it gains. Returns it, with the value and gradient at its end."""
    for _ in range(200):
        new_value, new_gradient = _objective(likelihood, penalty, point + step)
        # By concavity, a slope that still points forward proves a gain that rounding may hide.
        if new_gradient @ step >= 0 or new_value >= value + 1e-4 * gradient @ step + 1e-13 * value:
            break
        step = step / 2
    return step, new_value, new_gradient


def is_separable(likelihood: Likelihood) -> bool:
    """Whether some direction raises the likelihood for ever, so that it has no maximum.

    The features must have full rank. Classes that overlap in a sample overlap in the whole.
    """
    count = max(2000, 40 * likelihood.size)
    while (sample := likelihood.thinned(count)) is not likelihood:
        if _overlaps(sample):
            return False
        count *= 8
    return not _overlaps(likelihood)


def _overlaps(likelihood: Likelihood) -> bool:
    """Take Newton steps until one of them proves the matter either way.

    A maximum exists exactly when strictly positive weights make the rows' margins cancel
    (Stiemke's lemma). A Newton step that moves no margin by ½ supplies such weights: the fitted
    probabilities of the wrong classes, to first order. A step that lowers no margin is itself a
    separating direction.
    """
    if not likelihood.size:
        return True
    point, free = np.zeros(likelihood.size), Penalty.none(likelihood.size)
    value, gradient = likelihood.slope(point)
    for _ in range(MAX_ITERATIONS):
        curvature = likelihood.curvature(point)
        eigenvalues = np.linalg.eigvalsh(curvature)
        # Above ln ½, every row is already on its own side.
        if value > -math.log(2) / 2 or eigenvalues[0] <= 1e-14 * eigenvalues[-1]:
            return False
        step = np.linalg.solve(curvature, gradient)
        least, most = likelihood.margin_range(step)
        if most - least < 0.5:
            return True
        if least >= -1e-9 * most:
            return False
        step, value, gradient = _backtrack(likelihood, free, point, step, value, gradient)
        point = point + step
    return False
