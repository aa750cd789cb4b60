"""Predictive distributions of n rows: of numbers, or of labels."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Vector

_MAX_STEPS = 200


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


class MixturePredictive(NumericPredictive):
    """Of one number a row. Its components are costly, so all that is asked is found together."""

    @abstractmethod
    def described(self, probabilities: list[float]) -> Matrix:
        """Shape (n, 2 + probabilities): the mean, the sd and these quantiles."""

    def moments(self) -> tuple[Matrix, Matrix]:
        both = self.described([])
        return both[:, :1], both[:, 1:]

    def quantile(self, probability: float) -> Matrix:
        return self.described([probability])[:, 2:]

    def statistics(self, interval: float) -> Matrix:
        return self.described([(1 - interval) / 2, (1 + interval) / 2])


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


def probit(probabilities: Array) -> Array:
    """The normal score of each probability. On that scale, a mixture's CDF is nearly a line."""
    from scipy.special import ndtri

    return ndtri(np.clip(probabilities, 1e-300, 1 - 1e-16))


def inverted_cdf(
    step: Callable[[Matrix], tuple[Matrix, Matrix, Mask]], start: Matrix, low: Matrix, high: Matrix
) -> Matrix:
    """Quantiles that lie between ``low`` and ``high``, by quick steps that bisection safeguards.

    ``step(values)`` gives their error on the `probit` scale, the next values, and which of those
    are final.
    """
    value, is_open = start.clip(low, high), np.ones(start.shape, dtype=bool)
    for count in range(_MAX_STEPS):
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            error, stepped, is_final = step(value)
        low, high = np.where(error < 0, value, low), np.where(error > 0, value, high)
        is_root = (np.abs(error) < 1e-11) | (high - low <= 4 * np.spacing(np.abs(value)))
        # Steps can crawl across a gap or go to and fro, so late ones take turns with halving.
        is_taken = (low <= stepped) & (stepped <= high) & (is_final | (count < 8 or count % 2 == 1))
        stepped = np.where(is_taken, stepped, np.where(is_root, value, (low + high) / 2))
        value = np.where(is_open, stepped, value)
        is_open &= ~(is_root | (is_taken & is_final))
        if not is_open.any():
            break
    return value
