"""The mode by Newton's method, with L-BFGS steps between the Hessians where those are dear."""

from __future__ import annotations

import contextlib
import functools
import math
from dataclasses import dataclass

import numpy as np

from bayesaudit.models.logistic.likelihood import Likelihood
from bayesaudit.models.logistic.widths import WidthMixture
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.linear_algebra import column_norms, triangular_inverse
from bayesaudit.numerics.sparse import MaybeSparse, dense, thrifty

MAX_ITERATIONS = 1000
# On the squared length of a step, in posterior sds. The step that passes it is still taken.
_TOLERANCE = 1e-14
# A Newton step squares the error, so it may stop sooner, if it hardly changes the curvature.
_NEWTON_TOLERANCE = 1e-10
# Below this many operations, a Hessian costs no more than the overhead of a step.
_CHEAP_HESSIAN = 2e5
# On the sum of the variance inflation factors, by which a Hessian's rounding errors grow.
_MAX_INFLATION = 1e6
# Shares of `Objective.scales` to add to a curvature, in turn, until it is positive definite.
_FLOORS = (1e-30, 1e-15, 1e-14, 1e-13, 1e-10)


@dataclass(frozen=True, eq=False)
class Objective:
    """The log likelihood less ½‖root · point − shift‖², which is the prior up to a constant."""

    likelihood: Likelihood
    root: MaybeSparse
    shift: Vector
    mixture: WidthMixture | None = None
    """If given, its log density of root · point − shift takes the place of the squares."""

    @classmethod
    def unpenalised(cls, likelihood: Likelihood) -> Objective:
        """For maximum likelihood."""
        return cls(likelihood, np.zeros((0, likelihood.size)), np.zeros(0))

    def slope(self, point: Vector) -> tuple[float, Vector]:
        """The value and its gradient."""
        both, excess = self.likelihood.slope(point), self.root @ point - self.shift
        log_prior, pull = self.log_prior(excess)
        return float(both[0] + log_prior), both[1:] - pull @ self.root

    def log_prior(self, excess: Array) -> tuple[Array, Array]:
        """Of root · point − shift on the last axis, up to a constant; and minus its gradient."""
        if self.mixture is None:
            return -np.vecdot(excess, excess) / 2, excess
        value, precisions, _ = self.mixture.evaluate(excess)
        return value, excess * precisions[..., self.mixture.groups]

    def precisions(self, point: Vector) -> Vector:
        """Each of the mixture's groups' expected 1/width², given the point."""
        assert self.mixture is not None
        return self.mixture.evaluate(self.root @ point - self.shift)[1]

    def given(self, precisions: Vector) -> Objective:
        """The concave objective in which each of the mixture's groups has this 1/width²."""
        assert self.mixture is not None
        scales = np.sqrt(precisions)[self.mixture.groups]
        return Objective(self.likelihood, self.root * scales[:, None], self.shift * scales)

    def curvature(self, point: Vector) -> Matrix:
        """Minus the Hessian."""
        if self.mixture is not None:
            return self.given(self.precisions(point)).curvature(point) - self._convexity(point)
        likelihood = self.likelihood
        total = likelihood.curvature(point) if point.any() else likelihood.even_curvature()
        if len(self.shift):
            total += self._precision
        return total

    def whitener(self, point: Vector) -> Matrix:
        """The lower triangular W whose WᵀW is the inverse of the curvature.

        Where a mixture makes the objective convex, its widths are held fixed, as in EM.
        """
        if self.mixture is not None:
            given = self.given(self.precisions(point))
            curvature = given.curvature(point)
            with contextlib.suppress(np.linalg.LinAlgError):
                return triangular_inverse(np.linalg.cholesky(curvature - self._convexity(point)))
            return given.whitener(point)
        curvature = self.curvature(point)
        # The curvature rounds to zero, or just below, where all logits are far out.
        for floor in _FLOORS:
            curvature.flat[:: len(curvature) + 1] += floor * self.scales
            with contextlib.suppress(np.linalg.LinAlgError):
                return triangular_inverse(np.linalg.cholesky(curvature))
        return np.diag(self.scales**-0.5)

    def rough_whitener(self, point: Vector) -> Matrix | None:
        """A concave objective's from a sample of the rows; None if that would save little."""
        if (share := (count := self.likelihood.sample_size) / len(self.likelihood)) > 1 / 4:
            return None
        sample = Objective(self.likelihood.thinned(count), self.root * share**0.5, self.shift)
        return sample.whitener(point) * share**0.5

    @functools.cached_property
    def even_whitener(self) -> Matrix:
        """The same at a point of zeros."""
        return self.whitener(np.zeros(self.likelihood.size))

    @functools.cached_property
    def scales(self) -> Vector:
        """The most that each coordinate's curvature can be, within a factor of the classes."""
        most = np.concatenate([self.likelihood.gram.diagonal() / 4] * self.likelihood.contrasts)
        return np.maximum(most + (self._precision.diagonal() if len(self.shift) else 0), 1e-250)

    @property
    def is_well_conditioned(self) -> bool:
        """Whether Hessians in these coordinates keep enough digits."""
        return bool(column_norms(self.even_whitener) ** 2 @ self.scales < _MAX_INFLATION)

    @functools.cached_property
    def _precision(self) -> Matrix:
        return self.root.T @ dense(self.root)

    def _convexity(self, point: Vector) -> Matrix:
        """What the doubt about the mixture's widths takes from the curvature."""
        assert self.mixture is not None
        excess, groups = self.root @ point - self.shift, self.mixture.groups
        sds = np.sqrt(np.maximum(self.mixture.evaluate(excess)[2], 0.0))
        members = np.zeros((len(sds), len(groups)))
        members[groups, np.arange(len(groups))] = excess * sds[groups]
        steps = thrifty(members) @ self.root
        return dense(steps.T @ steps)


class Ascent:
    """A climb in progress."""

    def __init__(self, objective: Objective, point: Vector) -> None:
        self.objective, self.point = objective, point
        value, self.gradient = objective.slope(point)
        self.path = [value]

    def advance(self, whitener: Matrix, max_iter: int) -> bool:
        """A Newton step, then L-BFGS steps until a new Hessian would pay. True at the peak."""
        likelihood = self.objective.likelihood
        is_cheap = len(likelihood) * likelihood.size**2 < _CHEAP_HESSIAN
        steps_a_hessian = 1 if is_cheap else math.isqrt(likelihood.size)
        slope = whitener @ self.gradient
        lengths: list[float] = []
        memory: list[tuple[Vector, Vector, float]] = []
        while len(self.path) <= max_iter:
            direction = _quasi_newton(slope, memory)
            length, step = float(direction @ slope), direction @ whitener
            # Where a vague prior meets separable rows, the whole objective is below the tolerance.
            scale = min(1.0, max(-self.path[-1], 1e-5))
            limit = scale * (_TOLERANCE if lengths else _NEWTON_TOLERANCE)
            # A far outlier makes a step look short, though it still moves that row's logit by 1.
            if length <= limit and (length <= _TOLERANCE or likelihood.squared_logits(step) < 0.25):
                self.point = self.point + step
                return True
            # At the recent rate of progress, would the steps left cost more than a Hessian?
            if len(lengths) >= steps_a_hessian and length**2 > limit * lengths[-steps_a_hessian]:
                break
            lengths.append(length)
            direction = direction * self.move(step)
            earlier, slope = slope, whitener @ self.gradient
            if (bend := float((earlier - slope) @ direction)) > 0:
                memory.append((direction, earlier - slope, bend))
        return False

    def move(self, step: Vector) -> float:
        """Take as much of the step as gains (Armijo's rule), by halving it. Returns that share."""
        share, value, promise = 1.0, self.path[-1], 1e-4 * float(self.gradient @ step)
        for _ in range(200):
            point = self.point + share * step
            new_value, gradient = self.objective.slope(point)
            # By concavity, a slope that still points forward proves a gain that rounding may hide.
            is_concave = self.objective.mixture is None or new_value > value - 1e-6
            is_gain = new_value >= value + share * promise + 1e-13 * value
            if is_gain or (is_concave and gradient @ step >= 0):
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


def climb(
    objective: Objective,
    max_iter: int = MAX_ITERATIONS,
    start: Vector | None = None,
    whitener: Matrix | None = None,
) -> Peak:
    """Maximise the objective, from even odds unless there is a ``start``.

    A ``whitener`` takes the place of the first Hessian.
    """
    ascent = Ascent(objective, np.zeros(objective.likelihood.size) if start is None else start)
    whitener = objective.even_whitener if start is None else whitener
    converged = whitener is not None and ascent.advance(whitener, max_iter)
    while not converged and len(ascent.path) <= max_iter:
        converged = ascent.advance(objective.whitener(ascent.point), max_iter)
    return Peak(ascent.point, objective.likelihood.basis, converged, np.array(ascent.path))
