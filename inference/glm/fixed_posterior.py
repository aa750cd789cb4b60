"""The posterior of a model without effects, for ``map`` and ``laplace``. It sums over blocks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayesaudit.inference.glm.fixed_effects import (
    Derivatives,
    FixedCoordinates,
    RowBlock,
    RowBlocks,
    covariance_factor,
    maximise,
)
from bayesaudit.inference.glm.shapes import ShapeCoordinates
from bayesaudit.inference.optimise.local import MAX_ITERATIONS
from bayesaudit.inference.target import Target
from bayesaudit.models.glm.predictor import LatentValues
from bayesaudit.models.glm.problem import GLMProblem
from bayesaudit.models.layout import Draws
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.derivatives import with_differences, with_jacobian
from bayesaudit.numerics.linear_algebra import triangular
from bayesaudit.numerics.optimise import Mode


def shape_log_prior(problem: GLMProblem, shapes: ShapeCoordinates, points: Matrix) -> Vector:
    """The density of the shapes' coordinates. Cut points are measured from centre·β."""
    flat = replace(problem.prior.coefficients, is_flat=True)
    prior, beta = replace(problem.prior, coefficients=flat, terms=()), flat.mean[None] * 0.0
    values = LatentValues(beta.repeat(len(points), axis=0), shapes(points))
    return prior.log_density(values) + shapes.log_jacobian(points)


class FixedPosterior:
    """In `FixedCoordinates`. Any effects and autocorrelation are left out."""

    def __init__(self, problem: GLMProblem) -> None:
        problem.check_posterior()
        self.problem, self.blocks, own = problem, RowBlocks(problem), problem.prior.coefficients
        self._statistics = self.blocks.least_squares()
        fixed = FixedCoordinates.of(problem, own.factor, ShapeCoordinates.of(problem))
        design = fixed.design(self._statistics)
        if problem.family.link == "identity":
            design = design / fixed.shapes(fixed.start(self._statistics)[fixed.rank :])[0]
        self._penalty = np.linalg.inv(triangular(design, np.eye(fixed.rank)))
        self.coordinates = replace(fixed, basis=own.factor @ self._penalty)
        self._shift = own.whitener @ own.mean

    def log_prior(self, points: Matrix) -> tuple[Vector, Matrix]:
        """Of β and the shapes' coordinates; and its gradient."""
        fixed, own = self.coordinates, self.problem.prior.coefficients
        b, shapes = np.hsplit(points, [fixed.rank])
        of_shapes = functools.partial(shape_log_prior, self.problem, fixed.shapes)
        values, by_shapes = with_differences(of_shapes, shapes)
        by_b = (self._shift - b @ self._penalty.T) @ self._penalty * (not own.is_flat)
        return values + own.log_density(b @ fixed.basis.T), np.hstack([by_b, by_shapes])

    def derivatives(self, point: Vector) -> Derivatives:
        value, gradient, curvature = self.coordinates.derivatives(self.blocks, point)
        steps, rank = 1e-3 * np.eye(len(point)), self.coordinates.rank
        values, gradients = self.log_prior(np.vstack([point, point + steps, point - steps]))
        ahead, behind = np.split(gradients[1:], 2)
        of_prior = (behind - ahead) / 2e-3
        if not self.problem.prior.coefficients.is_flat:
            of_prior[:rank, :rank] = self._penalty.T @ self._penalty
        return value + values[0], gradient + gradients[0], curvature + of_prior

    def mode(self) -> Mode:
        start = self.coordinates.start(self._statistics)
        return maximise(self.derivatives, start, self.coordinates.shapes, MAX_ITERATIONS, 1e-4)


class FixedTarget(Target):
    """Whitened at the mode. Each batch of points takes a pass over the rows; it has no kernel."""

    def __init__(self, problem: GLMProblem) -> None:
        self._posterior = posterior = FixedPosterior(problem)
        mode = posterior.mode()
        self._mode, self._curvature = mode.point, posterior.derivatives(mode.point)[2]
        self._axes = (covariance_factor(self._curvature) or [mode.cov_factor])[0].T
        self._log_volume = sum(
            np.linalg.slogdet(each)[1] for each in (self._axes, posterior.coordinates.basis)
        )
        self.start = np.zeros(len(mode.point))
        self.is_log_concave = not posterior.coordinates.shapes.size

    def constrain(self, points: Matrix) -> Draws:
        values = self._posterior.coordinates.values(self._mode + points @ self._axes)
        return self._posterior.problem.parameters.draws_of(LatentValues(*values))

    def log_jacobian(self, points: Matrix) -> tuple[Vector, Matrix]:
        problem, fixed = self._posterior.problem, self._posterior.coordinates
        noise = problem.prior.shapes.get("noise_sd")

        def of_declared(shapes: Matrix) -> Vector:
            if problem.prior.cuts:  # It declares uniform shares of the classes.
                return shape_log_prior(problem, fixed.shapes, shapes)
            is_squared = noise is not None and noise.name == "InverseGamma"
            return fixed.shapes.log_jacobian(shapes) + is_squared * shapes[:, :1].sum(axis=1)

        own = (self._mode + points @ self._axes)[:, fixed.rank :]
        values, gradients = with_differences(of_declared, own)
        return values + self._log_volume, gradients @ self._axes[:, fixed.rank :].T

    def evaluate(self, points: Matrix) -> tuple[Vector, Matrix]:
        own, fixed = self._mode + points @ self._axes, self._posterior.coordinates
        total = self._posterior.blocks.reduce(_summed(fixed, own))
        values, gradients = self._posterior.log_prior(own)
        gradients += total[:, 1:]
        return values + total[:, 0] + self._log_volume, gradients @ self._axes.T

    def curvature(self, point: Vector) -> Matrix:
        own = self._curvature
        if np.abs(point).max() > 1e-4:
            own = self._posterior.derivatives(self._mode + point @ self._axes)[2]
        return self._axes @ own @ self._axes.T


def _summed(fixed: FixedCoordinates, points: Matrix) -> Callable[[RowBlock], Matrix]:
    """What gives a block's log likelihood at each point, with its gradient beside it."""
    b, own = np.hsplit(points, [fixed.rank])
    shapes, jacobians = with_jacobian(fixed.shapes, own)

    @np.errstate(all="ignore")
    def of_block(block: RowBlock) -> Matrix:
        rows, features = block.likelihood, fixed.features(block.predictor.fixed)
        found = np.empty((len(points), 1 + points.shape[1]))
        for some in row_blocks(len(points), len(rows)):
            eta = block.predictor.offset + b[some] @ features.T
            each, scores, by_shapes = rows.evaluate(eta, shapes[some])
            by_own = np.vecdot(jacobians[some], by_shapes[:, None])
            found[some] = np.column_stack([each @ rows.frequencies, scores @ features, by_own])
        return found

    return of_block
