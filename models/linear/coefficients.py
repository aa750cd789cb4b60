"""Coefficients as an affine function of other coordinates, kept accurate under large offsets."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.numerics.arrays import Mask, Matrix, Vector
from bayesaudit.numerics.sparse import contrasts_if_faster, sparse_difference


def with_ones(predictors: Matrix, has_intercept: bool) -> Matrix:
    """The rows of Φ: the intercept's column, if there is one, and then the predictors."""
    return np.hstack([np.ones((len(predictors), int(has_intercept))), predictors])


@dataclass(frozen=True, eq=False)
class Coefficients:
    """The k coefficients as written are centre + basis·z.

    The fitted value at ``origin`` is carried beside them. Deriving it from the intercept would
    cancel nine digits when a column is offset by 1e9.
    """

    origin: Vector
    """Shape (p + 1,): a typical row of the predictors, then of the response."""
    centre: Vector
    basis: Matrix
    level: float
    """The fitted value at the origin, less the origin's response, is level + level_basis·z."""
    level_basis: Vector

    @classmethod
    def written(cls, origin: Vector, centre: Vector, basis: Matrix) -> Coefficients:
        """From a centre and basis for the coefficients as written."""
        row = origin[:-1] if len(centre) < len(origin) else np.concatenate([[1.0], origin[:-1]])
        return cls(origin, centre, basis, float(row @ centre - origin[-1]), row @ basis)

    @property
    def slopes(self) -> slice:
        """The coefficients other than the intercept."""
        return slice(len(self.centre) - len(self.origin) + 1, None)

    @property
    def has_intercept(self) -> bool:
        return len(self.centre) == len(self.origin)

    @property
    def shifted(self) -> tuple[Vector, Matrix]:
        """The centre and basis with the level at the origin in place of any intercept."""
        centre, basis = self.centre.copy(), self.basis.copy()
        if self.has_intercept:
            centre[0], basis[0] = self.level, self.level_basis
        return centre, basis

    def scaled(self, scales: Vector) -> Coefficients:
        """The same coefficients in coordinates x, where z = scales·x."""
        return replace(self, basis=self.basis * scales, level_basis=self.level_basis * scales)

    @cached_property
    def varies(self) -> Mask:
        """Which coefficients z moves: all but those that were pruned."""
        return self.basis.any(axis=1)

    def at(self, points: Matrix) -> Matrix:
        """The coefficients as written, for each row of ``points``."""
        return self.centre + points @ self.basis.T

    def rotated(self, axes: Matrix) -> Coefficients:
        """The same coefficients in coordinates x, where z = axes·x."""
        return replace(
            self, basis=contrasts_if_faster(self.basis) @ axes, level_basis=self.level_basis @ axes
        )

    def regression(self, statistics: SufficientStatistics) -> tuple[Matrix, Vector]:
        """A and r such that the summarised rows' sum of squared residuals is ‖r − A·z‖²."""
        factor = statistics.factor_about(self.origin)
        predictors, first = factor[:, 1:-1], self.slopes.start
        matrix = predictors @ contrasts_if_faster(self.basis[first:])
        response = factor[:, -1] - predictors @ self.centre[first:]
        # In the factor, the column of ones has only its first entry.
        matrix[0] += factor[0, 0] * self.level_basis
        response[0] -= factor[0, 0] * self.level
        return matrix, response

    def fitted(self, predictors: Matrix, count: int | None = None) -> tuple[Vector, Matrix]:
        """a and B such that the rows' fitted values, less the origin's response, are a + B·z.

        B has only its first ``count`` columns, if that is given.
        """
        if (shifted := sparse_difference(predictors, self.origin[:-1])) is None:
            shifted = predictors - self.origin[:-1]
        loadings = shifted @ self.basis[self.slopes, :count]
        loadings += self.level_basis[:count]
        return shifted @ self.centre[self.slopes] + self.level, loadings

    @cached_property
    def inverse(self) -> tuple[Matrix, float]:
        """The inverse of the rows of ``basis`` that vary, and their log absolute determinant."""
        levelled, lift = self.shifted[1], np.eye(len(self.centre))
        if self.has_intercept:
            lift[0, 1:] = self.origin[:-1]
        levelled, lift = levelled[self.varies], lift[self.varies][:, self.varies]
        sizes = np.linalg.norm(levelled, axis=1, keepdims=True)
        log_determinant = np.linalg.slogdet(levelled / sizes)[1] + np.log(sizes).sum()
        return np.linalg.solve(levelled / sizes, lift / sizes), float(log_determinant)
