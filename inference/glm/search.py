"""The search for the peak of a marginal likelihood, alone or times a prior."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.inference.glm.fixed_effects import covariance_factor, row_derivatives
from bayesaudit.inference.glm.marginal import Conditional, MarginalLikelihood
from bayesaudit.inference.glm.shapes import ShapeCoordinates
from bayesaudit.inference.multilevel.pooling import rival_spreads, spread
from bayesaudit.models.glm.predictor import LinearPredictor
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.optimise import Mode, newton

_MAX_SCORING_STEPS = 40
# In standard errors, for the Hessian by differences of the gradient.
_STEP = 1e-3
# A longer move in a shape or a scale is not tried: the effects' mode would be slow to find.
_MAX_MOVE = 3.0
# A second search starts from sds so many times those that the slopes within the levels call for.
_OVERSHOOT = 3.0
# In standard errors, from one maximum to what counts as another.
_FAR = 3.0


class MarginalSearch(ABC):
    """A point is the ``rank`` coefficients that are not integrated out, the shapes' coordinates,
    and then those of the scales: the terms' covariances, and any autocorrelation.
    """

    def __init__(
        self, marginal: MarginalLikelihood, rank: int, shapes: ShapeCoordinates, start: Vector
    ) -> None:
        self.marginal, self.rank, self.shapes, self.point = marginal, rank, shapes, start
        hyper = marginal.split(self.flat(start[rank:]))
        found = marginal.given(start[:rank], hyper, np.zeros(marginal.pattern.size))
        if found is None:
            raise InputError(
                "The effects have no mode at the start of the search. Check the response and any "
                "offset for extreme values, or use method='nuts'."
            )
        self.found = found
        """At `point`, which is the last that was tried with success."""

    @abstractmethod
    def flat(self, points: Array) -> Array:
        """From all but the coefficients, to what `MarginalLikelihood.split` takes."""

    @abstractmethod
    def information(self, scales: Vector) -> Vector:
        """Roughly each scale's curvature: that of a balanced term, if it were alone."""

    @abstractmethod
    def widened(self, start: Vector, logs: Vector) -> Vector:
        """The starting point, with each term's sds larger by about the factor of this logarithm."""

    def move(self, point: Vector) -> Conditional | None:
        """Go to a point, unless it is far off or has no likelihood."""
        if np.array_equal(point, self.point):
            return self.found
        if not np.abs(point - self.point)[self.rank :].max(initial=0) < _MAX_MOVE:
            return None
        hyper = self.marginal.split(self.flat(point[self.rank :]))
        if found := self.marginal.given(point[: self.rank], hyper, self.found.mode):
            self.point, self.found = point, found
        return found

    @np.errstate(all="ignore")
    def objective(self, point: Vector) -> tuple[float, Vector]:
        """The log marginal likelihood and its gradient."""
        if (found := self.move(point)) is None:
            return -np.inf, np.zeros_like(point)
        gradients = self.marginal.gradient(found, point[: self.rank], self.flat, point[self.rank :])
        return found.log_likelihood, np.concatenate(gradients)

    def maxima(self, predictor: LinearPredictor, max_iter: int, tolerance: float) -> list[Mode]:
        """The highest first, where it then stays. There may be a second, with larger effects."""
        start = self.point
        ends = [(self._maximise(max_iter, tolerance), found := self.found)]
        spreads = rival_spreads(self.marginal.likelihood, predictor, found.eta, found.hyper.shapes)
        if spreads is not None:
            hyper = self.marginal.split(self.flat(start[self.rank :]))
            sizes = list(map(spread, predictor.terms, hyper.loadings))
            point = self.widened(start, np.log(np.fmax(_OVERSHOOT * spreads[1] / sizes, 1.0)))
            hyper = self.marginal.split(self.flat(point[self.rank :]))
            if other := self.marginal.given(point[: self.rank], hyper, 0 * found.mode):
                self.point, self.found = point, other
                mode = self._maximise(max_iter, tolerance)
                if mode.converged and ends[0][0].distances(mode.point[None])[0] > _FAR:
                    ends.append((mode, self.found))
        ends.sort(key=lambda end: -end[0].log_density)
        self.point, self.found = ends[0][0].point, ends[0][1]
        return [mode for mode, _ in ends]

    def _maximise(self, max_iter: int, tolerance: float) -> Mode:
        """Scoring steps to within a standard error, and then L-BFGS. It stays where it ends."""
        at = functools.lru_cache(1)(lambda key: self.objective(np.frombuffer(key)))
        size, steps = len(self.point), min(max_iter, _MAX_SCORING_STEPS)

        def objective(point: Vector) -> tuple[float, Vector]:
            return at(point.tobytes())

        def factorise(point: Vector, last: Matrix) -> tuple[Matrix, bool] | None:
            return first.pop() if first else self.by_differences(point, last)

        rough = newton(objective, self._by_information, self.point, np.eye(size), steps, 2, 1.0)
        first, left = (
            [self._by_information(self.point, rough.cov_factor)],
            max_iter + 1 - len(rough.path),
        )
        mode = newton(objective, factorise, self.point, np.eye(size), left, size + 4, tolerance)
        self.move(mode.point)
        return replace(mode, point=self.point, path=np.append(rough.path, mode.path[1:]))

    def profile_curvature(self) -> Matrix:
        """In the coefficients and shapes, with the effects at their mode and ln|H| held fixed."""
        found, at = self.found, self.point[self.rank :][: self.shapes.size]
        rows, factor = found.columns, found.observed.factor
        own, mixed = row_derivatives(rows.likelihood, rows.fixed, found.eta, self.shapes, at)
        explained = factor.substituted(factor.design.transposed_times(mixed))
        return own[2] - explained.T @ explained

    def by_differences(self, point: Vector, last: Matrix) -> tuple[Matrix, bool] | None:
        """An `optimise.Factoriser`."""
        steps = np.vstack([last.T * _STEP, np.zeros(len(point))])
        values, gradients = zip(*(self.objective(point + step) for step in steps), strict=True)
        if not np.isfinite(values).all():
            return None
        white = (gradients[-1] - np.array(gradients)[:-1]) @ last / _STEP
        curvatures, axes = np.linalg.eigh((white + white.T) / 2)
        # On the boundary, or with terms that repeat one another, some directions change nothing.
        factor = last @ axes / np.sqrt(np.maximum(np.abs(curvatures), _STEP))
        return factor, bool(curvatures.min(initial=0) > -10 * _STEP)

    def _by_information(self, point: Vector, last: Matrix) -> tuple[Matrix, bool] | None:
        if self.move(point) is None:
            return None
        first = self.rank + self.shapes.size
        curvature = np.diag(np.append(np.zeros(first), self.information(point[first:])))
        curvature[:first, :first] = self.profile_curvature()
        # Where the rows say little of a shape, this keeps its steps short.
        curvature[range(self.rank, first), range(self.rank, first)] += 1.0
        factor = covariance_factor(curvature)
        return factor and (factor[0], True)
