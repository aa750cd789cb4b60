"""Mixtures of Student-t's that share their degrees of freedom."""

import math
from typing import override

import numpy as np

from bayesaudit.models.distributions.predictive import inverted_cdf, probit
from bayesaudit.models.distributions.scale_mixture import ScaleMixture, standard_log_density
from bayesaudit.numerics.arrays import Mask, Matrix


class StudentScaleMixture(ScaleMixture):
    """A `ScaleMixture` whose ``df`` is finite, with any number of components."""

    @override
    def described(self, probabilities: list[float]) -> Matrix:
        def describe(_: slice, location: Matrix, scale: Matrix) -> Matrix:
            anchor = location[:, [np.argmax(self.weights)]]  # A large offset then costs no digits.
            offsets, column = location - anchor, self.weights[:, None]
            mean = offsets @ column
            inflation = self.df / (self.df - 2) if self.df > 2 and self.has_variance else math.inf
            sd = np.sqrt((offsets - mean) ** 2 @ column + inflation * (scale**2 @ column))
            limits = [anchor + self._quantile(offsets, scale, each) for each in probabilities]
            return np.hstack([anchor + mean, sd, *limits])

        return self._by_block(describe, width=2 + len(probabilities))

    def _quantile(self, locations: Matrix, scales: Matrix, probability: float) -> Matrix:
        from scipy.special import stdtr, stdtrit

        if probability > 0.5:  # The CDF keeps its digits in the lower tail.
            return -self._quantile(-locations, scales, 1 - probability)
        column, score = self.weights[:, None], probit(np.array(probability))

        def newton(value: Matrix) -> tuple[Matrix, Matrix, Mask]:
            scores = (value - locations) / scales
            reached = probit(stdtr(self.df, scores) @ column)
            density = np.exp(standard_log_density(scores, self.df)) / scales @ column
            gradient = density / np.exp(standard_log_density(reached, math.inf))
            error = reached - score
            return error, value - error / gradient, np.abs(error) < 1e-5

        own = locations + stdtrit(self.df, probability) * scales
        return inverted_cdf(newton, own @ column, own.min(1)[:, None], own.max(1)[:, None])
