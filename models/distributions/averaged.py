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
)
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.logspace import log_sum_exp

_MAX_STEPS = 200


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
        """By secants on the probit scale, where the CDF is nearly a line, within a bracket."""
        from scipy.special import ndtri

        (mean, sd), score = self._moments, ndtri(probability)
        low, high = self._bracket(probability)
        run = np.where(np.isfinite(sd), sd, high - low)
        value = np.clip(mean + score * run, low, high)
        earlier: tuple[Matrix, Matrix] | None = None
        is_open = np.ones(value.shape, dtype=bool)
        for step in range(_MAX_STEPS):
            miss = ndtri(np.clip(self.cdf(value), 1e-300, 1 - 1e-16)) - score
            low, high = np.where(miss < 0, value, low), np.where(miss > 0, value, high)
            with np.errstate(divide="ignore", invalid="ignore"):
                run = run if earlier is None else (value - earlier[0]) / (miss - earlier[1])
                guess = value - miss * run
            # Secants can crawl across the gap between two modes, so late steps take turns.
            is_usable = (low <= guess) & (guess <= high) & (step < 8 or step % 2 == 1)
            is_close = (np.abs(miss) < 1e-8) | (high - low <= 4 * np.spacing(np.abs(value)))
            fallback = np.where(is_close, value, (low + high) / 2)
            earlier = value, miss
            value = np.where(is_open, np.where(is_usable, guess, fallback), value)
            is_open &= ~is_close
            if not is_open.any():
                break
        return value

    def _bracket(self, probability: float) -> tuple[Matrix, Matrix]:
        """Cantelli's bounds, or without a variance the parts' own quantiles, which cost more."""
        mean, sd = self._moments
        if np.isfinite(sd).all():
            odds = np.sqrt(probability / (1 - probability))
            return mean - sd / odds, mean + sd * odds
        own = np.stack([part.quantile(probability) for part in self.parts])
        return own.min(axis=0), own.max(axis=0)
