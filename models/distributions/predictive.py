"""Predictive distributions of n rows: of numbers, or of labels."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.numerics.arrays import Array, Matrix, Vector


class Predictive(ABC):
    """One distribution for each of n rows."""

    @abstractmethod
    def log_density(self, response: Matrix) -> Vector:
        """Shape (n,), for a response shaped (n, m)."""


class NumericPredictive(Predictive):
    """Distributions of m numbers a row, noise included. Every result is shaped (n, m)."""

    @abstractmethod
    def moments(self) -> tuple[Matrix, Matrix]:
        """Means and sds."""

    @abstractmethod
    def quantile(self, probability: float) -> Matrix:
        """Each output's own quantile."""

    @abstractmethod
    def cdf(self, values: Matrix) -> Matrix:
        """The probability that each output is at most its value."""

    def statistics(self, interval: float) -> Matrix:
        """Shape (n, 4m): the m means, then the sds, and the lower and the upper limits."""
        limits = [self.quantile((1 + side * interval) / 2) for side in (-1, 1)]
        return np.hstack([*self.moments(), *limits])


@dataclass(frozen=True, eq=False)
class LabelPredictive(Predictive):
    """Probabilities of K classes or components."""

    labels: tuple[Any, ...]
    log_probabilities: Matrix
    """Shape (n, K), normalised."""
    is_calibrated: bool = True
    """False for scores that rank the labels and are not probabilities."""

    def log_density(self, response: Matrix) -> Vector:
        """The log probability of each row's class."""
        return np.take_along_axis(self.log_probabilities, response.astype(np.intp), axis=1)[:, 0]


@dataclass(frozen=True, eq=False)
class Simulated(NumericPredictive):
    """Distributions known by their draws, shaped (draws, n, m). One draw is a point prediction."""

    draws: Array
    density: Callable[[Matrix], Vector] | None = None
    """The log density of responses, where the likelihood is known."""

    def moments(self) -> tuple[Matrix, Matrix]:
        return self.draws.mean(axis=0), self.draws.std(axis=0)

    def quantile(self, probability: float) -> Matrix:
        return np.quantile(self.draws, probability, axis=0)

    def cdf(self, values: Matrix) -> Matrix:
        return (self.draws <= values).mean(axis=0)

    def log_density(self, response: Matrix) -> Vector:
        if self.density is None:
            raise InputError("Draws give no density. Use the fit's likelihood.")
        return self.density(response)
