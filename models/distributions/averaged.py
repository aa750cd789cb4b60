"""The predictive distribution of a weighted average of models."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesaudit.errors import InputError, quoted
from bayesaudit.models.distributions.predictive import (
    LabelPredictive,
    NumericPredictive,
    Predictive,
    inverted_cdf,
    probit,
)
from bayesaudit.numerics.arrays import Mask, Matrix, Vector
from bayesaudit.numerics.logspace import log_sum_exp


def labelled(predictive: Predictive, classes: Sequence[Any]) -> LabelPredictive:
    """Class probabilities, also from a distribution of the whole numbers that stand for classes."""
    if not isinstance(predictive, NumericPredictive):
        assert isinstance(predictive, LabelPredictive)
        return predictive
    zeros = np.zeros_like(predictive.moments()[0])
    below = [predictive.cdf(zeros + code) for code in range(len(classes) - 1)]
    with np.errstate(divide="ignore"):
        return LabelPredictive(
            tuple(classes), np.log(np.diff(np.hstack([zeros, *below, zeros + 1])))
        )


def averaged_labels(parts: Sequence[LabelPredictive], weights: Vector) -> LabelPredictive:
    """The weighted mean of class probabilities, matched by label."""
    labels = parts[0].labels
    for part in parts:
        if set(part.labels) != set(labels):
            raise InputError(
                f"One model calls the classes {quoted(labels)} and another {quoted(part.labels)}. "
                "To average them, give all the same labels."
            )
    ordered = [part.log_probabilities[:, list(map(part.labels.index, labels))] for part in parts]
    log_probabilities = log_sum_exp(np.stack(ordered, axis=-1) + np.log(weights))
    return replace(parts[0], log_probabilities=log_probabilities)


@dataclass(frozen=True, eq=False)
class Averaged(NumericPredictive):
    """A mixture of distributions: its spread includes the disagreement between them."""

    parts: Sequence[NumericPredictive]
    weights: Vector
    """Above zero, and summing to 1."""

    def log_density(self, response: Matrix) -> Vector:
        each = np.column_stack([part.log_density(response) for part in self.parts])
        return log_sum_exp(each + np.log(self.weights))

    def moments(self) -> tuple[Matrix, Matrix]:
        return self._moments

    @cached_property
    def _moments(self) -> tuple[Matrix, Matrix]:
        means, sds = np.stack([part.moments() for part in self.parts], axis=-1)
        mean = means[..., 0] + (means - means[..., :1]) @ self.weights
        return mean, np.sqrt((sds**2 + (means - mean[..., None]) ** 2) @ self.weights)

    def cdf(self, values: Matrix) -> Matrix:
        return np.stack([part.cdf(values) for part in self.parts], axis=-1) @ self.weights

    def quantile(self, probability: float) -> Matrix:
        """By secants, as the parts give no density for one output alone."""
        (mean, sd), score = self._moments, probit(np.array(probability))
        low, high = self._bracket(probability)
        spread = np.where(np.isfinite(sd), sd, high - low)
        last: list[Matrix] = []

        def secant(value: Matrix) -> tuple[Matrix, Matrix, Mask]:
            error = probit(self.cdf(value)) - score
            run = (value - last[0]) / (error - last[1]) if last else spread
            last[:] = value, error
            return error, value - error * run, np.abs(error) < 1e-8

        return inverted_cdf(secant, mean + score * spread, low, high)

    def _bracket(self, probability: float) -> tuple[Matrix, Matrix]:
        """Cantelli's bounds, or without a variance the parts' own quantiles, which cost more."""
        mean, sd = self._moments
        if np.isfinite(sd).all():
            odds = np.sqrt(probability / (1 - probability))
            return mean - sd / odds, mean + sd * odds
        own = np.stack([part.quantile(probability) for part in self.parts])
        return own.min(axis=0), own.max(axis=0)
