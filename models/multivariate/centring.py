"""Coefficients of columns less a typical row, so that a large offset costs no digits."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Rows
from bayesaudit.models.linear.coefficients import with_ones
from bayesaudit.numerics.arrays import Array, Matrix, Vector


@dataclass(frozen=True, eq=False)
class Centring:
    """What is taken from the p predictors and the m responses: zero, without an intercept."""

    has_intercept: bool
    predictors: Vector
    responses: Vector

    @classmethod
    def of(cls, design: Design, statistics: SufficientStatistics) -> Centring:
        """About the origin of these statistics."""
        origin = statistics.origin * design.has_intercept
        return cls(design.has_intercept, *np.split(origin, [len(design.columns)]))

    def factor(self, statistics: SufficientStatistics) -> Matrix:
        """A triangular factor of [`features`, centred responses]."""
        origin = np.concatenate([self.predictors, self.responses])
        return statistics.factor_about(origin)[:, int(not self.has_intercept) :]

    def features(self, rows: Rows) -> Matrix:
        """The intercept's column and the centred predictors, shaped (n, P)."""
        return with_ones(rows.predictors - self.predictors, self.has_intercept)

    def as_written(self, centred: Array) -> Array:
        """Coefficients shaped (..., P, m), for the columns as they were given."""
        written = self.steps_as_written(centred)
        written[..., : self.has_intercept, :] += self.responses
        return written

    def steps_as_written(self, centred: Array) -> Array:
        """The same for differences of coefficients, shaped (..., P, ·)."""
        return self._with_origin_moved(centred, -self.predictors)

    def centred_steps(self, written: Array) -> Array:
        """The reverse of `steps_as_written`."""
        return self._with_origin_moved(written, self.predictors)

    def _with_origin_moved(self, steps: Array, shift: Vector) -> Array:
        moved = steps.copy()
        if self.has_intercept:
            moved[..., 0, :] += shift @ steps[..., 1:, :]
        return moved
