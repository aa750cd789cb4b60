"""The predictive distribution of a weighted average of models."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaudit.data.arrays import Matrix, Vector
from bayesaudit.models.logspace import log_sum_exp
from bayesaudit.models.predictive import LabelPredictive, NumericPredictive

_MOST_STEPS = 100


def averaged_labels(parts: Sequence[LabelPredictive], weights: Vector) -> LabelPredictive:
    """The weighted mean of class probabilities, matched by label."""
    labels = parts[0].labels
    ordered = [part.log_probabilities[:, list(map(part.labels.index, labels))] for part in parts]
    log_probabilities = log_sum_exp(np.stack(ordered, axis=-1) + np.log(weights))
    return LabelPredictive(labels, log_probabilities, all(part.is_calibrated for part in parts))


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
        """By the Illinois method on the probit scale, where the CDF is nearly a line."""
        from scipy.special import ndtri

        def excess(values: Matrix) -> Matrix:
            return ndtri(np.clip(self.cdf(values), 1e-300, 1 - 1e-16)) - ndtri(probability)

        far, near = self._bracket(probability)
        far_excess, near_excess = excess(far), excess(near)
        for _ in range(_MOST_STEPS):
            is_open = (far_excess * near_excess < 0) & (np.abs(near_excess) > 1e-11)
            is_open &= np.abs(near - far) > 4 * np.spacing(np.abs(near))
            if not is_open.any():
                break
            share = near_excess / np.where(is_open, near_excess - far_excess, np.inf)
            step = near + share * (far - near)
            step_excess = excess(step)
            crossed = step_excess * near_excess < 0
            far = np.where(crossed, near, far)
            far_excess = np.where(crossed, near_excess, far_excess / (1 + is_open))
            near, near_excess = step, step_excess
        return near

    def _bracket(self, probability: float) -> tuple[Matrix, Matrix]:
        """Cantelli's bounds, or without a variance the parts' own quantiles, which cost more."""
        mean, sd = self._moments
        if np.isfinite(sd).all():
            odds = np.sqrt(probability / (1 - probability))
            return mean - sd / odds, mean + sd * odds
        own = np.stack([part.quantile(probability) for part in self.parts])
        margin = (own.max(axis=0) - own.min(axis=0)) / 100
        return own.min(axis=0) - margin, own.max(axis=0) + margin
