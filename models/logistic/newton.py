"""The mode by Newton's method, with L-BFGS steps between the Hessians where those are dear."""

from __future__ import annotations

import contextlib
import functools
import math
from dataclasses import dataclass

import numpy as np

from bayesaudit.data.arrays import Matrix, Vector
from bayesaudit.models.factors import column_norms, triangular_inverse
from bayesaudit.models.logistic.likelihood import Likelihood
from bayesaudit.models.sparse import MaybeSparse, dense

MAX_ITERATIONS = 1000
# On the squared length of a step, in posterior sds. The step that passes it is still taken, and
# gains less if its Hessian is an old one.
_TOLERANCE, _STALE_TOLERANCE = 1e-10, 1e-14
# On the sum of the variance inflation factors, by which a Hessian's rounding errors grow.
_MOST_INFLATION = 1e6
_FLOORS = (1e-30, 1e-15, 1e-14, 1e-13, 1e-10)


@dataclass(frozen=True, eq=False)
class Objective:
    """The log likelihood less ½‖root · point − shift‖², which is the prior up to a constant."""

    likelihood: Likelihood
    root: MaybeSparse
    shift: Vector

    @classmethod
    def unpenalised(cls, likelihood: Likelihood) -> Objective:
        """For maximum likelihood."""
        return cls(likelihood, np.zeros((0, likelihood.size)), np.zeros(0))

    def slope(self, point: Vector) -> tuple[float, Vector]:
        """The value and its gradient."""
        both, excess = self.likelihood.slope(point), self.root @ point - self.shift
        return float(both[0] - excess @ excess / 2), both[1:] - excess @ self.root

    def curvature(self, point: Vector) -> Matrix:
        """Minus the Hessian."""
        likelihood = self.likelihood
        total = likelihood.curvature(point) if point.any() else likelihood.even_curvature()
        if len(self.shift):
            total += self._precision
        return total

    def whitener(self, point: Vector) -> Matrix:
        """The lower triangular W whose WᵀW is the inverse of the curvature."""
        curvature = self.curvature(point)
        # The curvature rounds to zero, or just below, where all logits are far out.
        for floor in _FLOORS:
            curvature.flat[:: len(curvature) + 1] += floor * self.scales
            with contextlib.suppress(np.linalg.LinAlgError):
                return triangular_inverse(np.linalg.cholesky(curvature))
        return np.diag(self.scales**-0.5)

    @functools.cached_property
    def even_whitener(self) -> Matrix:
        """The same at a point of zeros."""
        return self.whitener(np.zeros(self.likelihood.size))

    @functools.cached_property
    def scales(self) -> Vector:
        """The most that each coordinate's curvature can be, within a factor of the classes."""
        own = self._precision.diagonal() if len(self.shift) else np.zeros(self.likelihood.size)
        most = own.reshape(self.likelihood.contrasts, -1) + self.likelihood.gram.diagonal() / 4
        return np.maximum(most.ravel(), 1e-250)

    @property
    def is_well_conditioned(self) -> bool:
        """Whether Hessians in these coordinates keep enough digits."""
        return bool(column_norms(self.even_whitener) ** 2 @ self.scales < _MOST_INFLATION)

    @functools.cached_property
    def _precision(self) -> Matrix:
        return self.root.T @ dense(self.root)


class Ascent:
    """A climb in progress."""

    def __init__(self, objective: Objective, point: Vector, max_iter: int = MAX_ITERATIONS) -> None:
        self.objective, self.point, self.max_iter = objective, point, max_iter
        value, self.gradient = objective.slope(point)
        self.path, self.converged = [value], False
        size = objective.likelihood.size
        self.patience = 1 if len(objective.likelihood) * size**2 < 2e5 else math.isqrt(size)
        """About how many steps cost as much as a Hessian."""

    def advance(self, whitener: Matrix, tolerance: float = _STALE_TOLERANCE) -> None:
        """A Newton step, then L-BFGS steps until the peak, or until a new Hessian would pay."""
        slope = whitener @ self.gradient
        lengths: list[float] = []
        memory: list[tuple[Vector, Vector, float]] = []
        while len(self.path) <= self.max_iter:
            direction = _quasi_newton(slope, memory)
            length, step = float(direction @ slope), direction @ whitener
            # Where a vague prior meets separable rows, the whole objective is smaller than 1e-10.
            limit = (tolerance if lengths else _TOLERANCE) * min(1.0, max(-self.path[-1], 1e-5))
            if length <= limit:
                self.converged, self.point = True, self.point + step
                return
            # At the recent rate of progress, would the steps left cost more than a Hessian?
            if len(lengths) >= self.patience and length / lengths[-self.patience] > limit / length:
                return
            lengths.append(length)
            direction = direction * self.move(step)
            change = slope - (slope := whitener @ self.gradient)
            if (bend := float(change @ direction)) > 0:
                memory.append((direction, change, bend))

    def move(self, step: Vector) -> float:
        """Take as much of the step as gains, by halving it. Returns that share."""
        share, value, promise = 1.0, self.path[-1], 1e-4 * float(self.gradient @ step)
        for _ in range(200):
            point = self.point + share * step
            new_value, gradient = self.objective.slope(point)
            # By concavity, a slope that still points forward proves a gain that rounding may hide.
            if new_value >= value + share * promise + 1e-13 * value or gradient @ step >= 0:
                break
            share /= 2
        self.point, self.gradient = point, gradient
        self.path.append(new_value)
        return share


def _quasi_newton(slope: Vector, memory: list[tuple[Vector, Vector, float]]) -> Vector:
    """The two-loop recursion (Nocedal 1980), over past steps and their changes of slope."""
    if not memory:
        return slope
    direction, weights = slope.copy(), []
    for step, change, bend in reversed(memory):
        weights.append(step @ direction / bend)
        direction -= weights[-1] * change
    _, change, bend = memory[-1]
    direction *= bend / (change @ change)
    for step, change, bend in memory:
        direction += (weights.pop() - change @ direction / bend) * step
    return direction


@dataclass(frozen=True, eq=False)
class Peak:
    """Where the climb ended."""

    point: Vector
    basis: Matrix
    converged: bool
    path: Vector


def climb(objective: Objective, max_iter: int = MAX_ITERATIONS) -> Peak:
    """Maximise the objective, from even odds."""
    ascent = Ascent(objective, np.zeros(objective.likelihood.size), max_iter)
    ascent.advance(objective.even_whitener)
    while not ascent.converged and len(ascent.path) <= max_iter:
        ascent.advance(objective.whitener(ascent.point))
    return Peak(ascent.point, objective.likelihood.basis, ascent.converged, np.array(ascent.path))
