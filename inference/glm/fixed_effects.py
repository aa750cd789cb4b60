"""The likelihood without effects, as sums over blocks of rows: in memory, in a file or on Dask."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.glm.shapes import ShapeCoordinates
from bayesaudit.models.glm.likelihood import RowLikelihood
from bayesaudit.models.glm.predictor import LinearPredictor
from bayesaudit.models.glm.problem import GLMProblem
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.blocks import CELLS_IN_CACHE, map_shares, row_blocks
from bayesaudit.numerics.cholesky import inverse_root
from bayesaudit.numerics.derivatives import STEP, with_jacobian
from bayesaudit.numerics.optimise import Mode, newton

type Derivatives = tuple[float, Vector, Matrix]
"""A value, its gradient, and minus its Hessian."""

# Eigenvalues of a curvature that has a unit diagonal are rounding errors below this.
_MIN_EIGENVALUE = 1e-15


@dataclass(frozen=True, eq=False)
class RowBlock:
    """Some rows."""

    likelihood: RowLikelihood
    predictor: LinearPredictor


class RowBlocks:
    """A problem's rows. Those in memory are prepared once, and the others for each pass."""

    def __init__(self, problem: GLMProblem) -> None:
        assert problem.dataset is not None
        self._dataset = problem.dataset
        self._split = functools.partial(_split, replace(problem, dataset=None, template=None))
        self._held = self._split(problem.rows) if not self._dataset.is_out_of_core else None

    def reduce[T](
        self, work: Callable[[RowBlock], T], merge: Callable[[T, T], T] = operator.add
    ) -> T:
        """One pass. Neither function may refer to this object, as Dask sends them to workers."""

        def over(blocks: Sequence[RowBlock]) -> T:
            return functools.reduce(merge, map(work, blocks))

        if self._held is not None:
            return functools.reduce(merge, map_shares(over, self._held))
        split = self._split
        return self._dataset.reduce(lambda rows: over(split(rows)), merge)

    def least_squares(self) -> SufficientStatistics:
        """Of X, then the response on the link's scale less the offset, then the response."""
        return self.reduce(_working_statistics, SufficientStatistics.merged)


def _split(problem: GLMProblem, rows: Rows) -> list[RowBlock]:
    likelihood, predictor = problem.likelihood(rows), replace(problem.predictor(rows), terms=())
    width = max(predictor.fixed.shape[1], 16)
    blocks = row_blocks(len(rows), width, max(4 * CELLS_IN_CACHE, 2048 * width))
    return [RowBlock(likelihood.take(block), predictor.take(block)) for block in blocks]


def _working_statistics(block: RowBlock) -> SufficientStatistics:
    rows, y = block.likelihood, block.likelihood.response
    if rows.family == "binomial":
        working = np.log((y + 0.5) / (rows.sizes - y + 0.5)) * (1 if rows.link == "logit" else 0.5)
    elif rows.family == "beta":
        working = np.log(y / (1 - y))
    elif rows.link == "log":
        working = np.log(y + 0.5 * (rows.family != "gamma"))
    else:
        working = y * (rows.link == "identity")
    weights = rows.frequencies * (rows.sizes**2 if rows.link == "identity" else 1)
    responses = np.column_stack([working - block.predictor.offset, y])
    with np.errstate(divide="ignore"):
        return SufficientStatistics.of(block.predictor.fixed, responses, weights=weights)


@dataclass(frozen=True, eq=False)
class FixedCoordinates:
    """A point is b, with β = basis·b, and then the shapes' coordinates."""

    basis: Matrix
    centre: Vector
    """Taken from X where cut points stand in for the intercept, and so measured from centre·β."""
    shapes: ShapeCoordinates

    @classmethod
    def of(cls, problem: GLMProblem, basis: Matrix, shapes: ShapeCoordinates) -> FixedCoordinates:
        cuts = problem.prior.cuts
        return cls(basis, cuts.centre if cuts else np.zeros(len(basis)), shapes)

    def design(self, statistics: SufficientStatistics) -> Matrix:
        """A few rows with the cross-product of the features, from `RowBlocks.least_squares`."""
        return statistics.factor_about(np.append(self.centre, [0.0, 0.0]))[:, 1:-2] @ self.basis

    @property
    def rank(self) -> int:
        """The length of b."""
        return self.basis.shape[1]

    def features(self, fixed: Matrix) -> Matrix:
        """What multiplies b."""
        return (fixed - self.centre if self.centre.any() else fixed) @ self.basis

    def values(self, points: Array) -> tuple[Array, Array]:
        """β and the shapes, for points on the last axis."""
        beta = points[..., : self.rank] @ self.basis.T
        return beta, self.shapes(points[..., self.rank :]) + (beta @ self.centre)[..., None]

    def start(self, statistics: SufficientStatistics) -> Vector:
        """From `RowBlocks.least_squares`."""
        factor = statistics.factor_about(np.zeros(len(statistics.origin)))
        features, working = self.design(statistics), factor[:, -2]
        b = np.linalg.lstsq(features, working, rcond=1e-6)[0]
        scatter = np.linalg.norm(working - features @ b) + 1e-15 * np.linalg.norm(working)
        return np.append(b, self.shapes.start(max(scatter / factor[0, 0], 1e-150)))

    def along(self, blocks: RowBlocks, point: Vector, step: Vector) -> float:
        """The log likelihood after a step, which may be vast, and is straight in the shapes."""
        b = (point + step)[: self.rank]
        shapes, jacobian = with_jacobian(self.shapes, point[self.rank :])
        shapes = shapes + step[self.rank :] @ jacobian

        @np.errstate(all="ignore")
        def of_block(block: RowBlock) -> float:
            eta = block.predictor.offset + self.features(block.predictor.fixed) @ b
            return float(block.likelihood.frequencies @ block.likelihood.evaluate(eta, shapes)[0])

        return blocks.reduce(of_block)

    def derivatives(self, blocks: RowBlocks, point: Vector) -> Derivatives:
        """Of the log likelihood, in one pass."""

        @np.errstate(all="ignore")
        def of_block(block: RowBlock) -> Vector:
            features = self.features(block.predictor.fixed)
            eta = block.predictor.offset + features @ point[: self.rank]
            (value, gradient, curvature), _ = row_derivatives(
                block.likelihood, features, eta, self.shapes, point[self.rank :]
            )
            return np.concatenate([[value], gradient, curvature.ravel()])

        total, size = blocks.reduce(of_block), len(point)
        return float(total[0]), total[1 : size + 1], total[size + 1 :].reshape(size, size)


def row_derivatives(
    likelihood: RowLikelihood, features: Matrix, eta: Vector, shapes: ShapeCoordinates, at: Vector
) -> tuple[Derivatives, Matrix]:
    """In the features' coefficients and the shapes' coordinates, which are ``at``.

    Then minus the mixed derivatives in each η and each of those, shaped (n, ·).
    """

    def evaluate(point: Vector) -> tuple[Vector, Vector, Vector]:
        values, jacobian = with_jacobian(shapes, point)
        each, scores, by_shapes = likelihood.evaluate(eta, values)
        return each, scores, jacobian @ by_shapes

    (each, scores, by_shapes), rank = evaluate(at), features.shape[1]
    mixed = np.empty((len(eta), rank + len(at)))
    curvature = np.empty((rank + len(at),) * 2)
    mixed[:, :rank] = features * likelihood.curvatures(eta, shapes(at))[0][:, None]
    for column, step in enumerate(STEP * np.eye(len(at)), rank):
        below, above = evaluate(at - step), evaluate(at + step)
        mixed[:, column] = (below[1] - above[1]) / (2 * STEP)
        curvature[column, rank:] = (below[2] - above[2]) / (2 * STEP)
    curvature[:rank] = features.T @ mixed
    curvature[rank:, :rank] = curvature[:rank, rank:].T
    gradient = np.append(scores @ features, by_shapes)
    return (float(likelihood.frequencies @ each), gradient, curvature), mixed


def covariance_factor(curvature: Matrix) -> tuple[Matrix, bool] | None:
    """As `optimise.Factoriser` returns it. A negative curvature counts by its size."""
    if not np.isfinite(curvature).all():
        return None
    factor, least = inverse_root(curvature, 1e-200, _MIN_EIGENVALUE)
    return factor, least > -1e-6


def maximise(
    derivatives: Callable[[Vector], Derivatives],
    start: Vector,
    shapes: ShapeCoordinates,
    max_iter: int,
    tolerance: float,
) -> Mode:
    """Newton's method, with one call of ``derivatives``, and so one pass, for each point."""
    at = functools.lru_cache(1)(lambda key: derivatives(np.frombuffer(key)))
    is_shape = np.arange(len(start)) >= len(start) - shapes.size
    is_shape &= shapes.family != "ordinal"  # The likelihood is concave in the cut points.

    def factorise(point: Vector, last: Matrix) -> tuple[Matrix, bool] | None:
        _, gradient, curvature = at(point.tobytes())
        # Far from the mode a shape has little curvature. This keeps its steps to about two.
        return covariance_factor(curvature + np.diag(is_shape * np.abs(gradient) / 2))

    def objective(point: Vector) -> tuple[float, Vector]:
        return at(point.tobytes())[:2]

    return newton(objective, factorise, start, np.eye(len(start)), max_iter, tolerance=tolerance)
