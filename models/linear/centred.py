"""The regression on the slopes alone, once a flat intercept has been taken out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.numerics.arrays import Matrix, Vector


@dataclass(frozen=True, eq=False)
class Centred:
    """The sum of squared residuals at slopes w is ‖rotated − factor·w‖² + floor."""

    statistics: SufficientStatistics
    has_intercept: bool
    factor: Matrix
    rotated: Vector
    floor: float

    @classmethod
    def of(cls, statistics: SufficientStatistics, has_intercept: bool) -> Centred:
        """A constant column is made exactly zero, so that its rounding errors fit nothing."""
        both, sizes = statistics.of_columns(has_intercept), statistics.sizes(has_intercept)
        if not sizes.all():
            both = both * (sizes > 0)
        width = both.shape[1] - 1
        floor = float(both[width:, -1] @ both[width:, -1])
        return cls(statistics, has_intercept, both[:width, :width], both[:width, -1], floor)

    def squares(self, slopes: Vector) -> float:
        """The sum of squared residuals."""
        misfit = self.rotated - self.factor @ slopes
        return float(misfit @ misfit) + self.floor

    def coefficients(self, slopes: Vector) -> Vector:
        """The slopes, after the best intercept if there is one."""
        if not self.has_intercept:
            return slopes
        mean = self.statistics.mean
        return np.concatenate([[mean[-1] - mean[:-1] @ slopes], slopes])
