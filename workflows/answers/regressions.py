"""Expected responses that are a function of linear predictors: linear and logistic regression."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property

import numpy as np

from bayesaudit.data.collinearity import Dependence
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.models.distributions.predictive import NumericPredictive
from bayesaudit.models.linear.coefficients import with_ones
from bayesaudit.numerics.arrays import Array, Mask, Matrix
from bayesaudit.numerics.logspace import log_sum_exp
from bayesaudit.workflows.answers.estimates import of_draws, of_mixture
from bayesaudit.workflows.answers.responses import Response, on_scale

_STEP = 1e-5


class Regression(Response):
    """Its inputs are K linear predictors on one design, and then whatever else its mean takes."""

    @property
    @abstractmethod
    def statistics(self) -> SufficientStatistics | None:
        """Of the training rows, starting with the design's columns. None if they have full rank."""

    @abstractmethod
    def expected(self, inputs: Array, scale: str) -> Array:
        """From (inputs, n, draws) to (m, n, draws); their log for a ratio, or logit for odds."""

    def slope(self, inputs: Array, change: Array, scale: str) -> Array:
        """The derivative of `expected`, where that of the first inputs is ``change``."""
        step = _STEP / np.maximum(np.abs(change).max(axis=0), 1e-200)
        both = np.concatenate([inputs, inputs], axis=1)
        both[: len(change)] += np.concatenate([step * change, -step * change], axis=1)
        above, below = np.split(self.expected(both, scale), 2, axis=1)
        return (above - below) / (2 * step)

    @property
    def width(self) -> int:
        """P, the number of the design's columns, with the intercept's."""
        return self.design.has_intercept + len(self.design.columns)

    @property
    def n_weights(self) -> int:
        """How many `coefficients` one linear predictor has."""
        return self.width

    @cached_property
    def coefficients(self) -> Array:
        """Shape (K, P, draws)."""
        values = self.draws[self.fit.problem.layout.variables[0].name]
        return np.ascontiguousarray(values.reshape(len(values), -1, self.width).transpose(1, 2, 0))

    @property
    def shapes(self) -> Matrix:
        """The inputs that are the same in every row, shaped (s, draws)."""
        return self.coefficients[0, :0]

    def of_rows(self, rows: Rows) -> Array:
        design = with_ones(rows.predictors, self.design.has_intercept)
        return self.expected(design @ self.coefficients, "difference")

    def linear(self, weights: Matrix, interval: float) -> Array:
        """The summary of each output's ``weights`` times its coefficients, (n, m, columns)."""
        tables, size = [], self.width
        for at in range(count := len(self.outputs)):
            padded = np.pad(weights, ((0, 0), (at * size, (count - at - 1) * size)))
            if (exact := self.fit.posterior.combinations(padded)) is not None:
                tables.append(of_mixture(exact, interval))
            else:
                tables.append(of_draws(weights @ self.coefficients[at], interval))
        return np.stack(tables, axis=1)

    def undetermined_rows(self, rows: Rows) -> Mask:
        if self._dependence is None:
            return super().undetermined_rows(rows)
        return self.undetermined(with_ones(rows.predictors, self.design.has_intercept))

    def undetermined(self, weights: Matrix) -> Mask:
        """Which combinations of the coefficients the training rows say nothing of, in some part."""
        first, width = int(self.design.has_intercept), len(self.design.columns)
        if self._dependence is None or (statistics := self.statistics) is None:
            return np.zeros(len(weights), bool)
        sizes = statistics.sizes(bool(first))[:width]
        sizes = np.where(sizes, sizes, 1.0)
        origin = weights[:, :first].sum(axis=1, keepdims=True) * statistics.mean[:width]
        scaled = (weights[:, first : first + width] - origin) / sizes
        seen = self._dependence.axes[1][: self._dependence.rank - first]
        unseen = np.linalg.norm(scaled - scaled @ seen.T @ seen, axis=1)
        rounding = 1e-12 * np.linalg.norm(origin / sizes, axis=1)
        return unseen > 1e-6 * np.linalg.norm(scaled, axis=1) + rounding

    @cached_property
    def _dependence(self) -> Dependence | None:
        if self.statistics is None:
            return None
        found = Dependence.of(self.statistics, len(self.design.columns), self.design.has_intercept)
        return found if found.columns else None


class Gaussian(Regression):
    """Of a linear regression or a Gaussian mean."""

    @property
    def is_linear(self) -> bool:
        return True

    @property
    def statistics(self) -> SufficientStatistics | None:
        return self.fit.problem.statistics  # type: ignore[attr-defined]

    def expected(self, inputs: Array, scale: str) -> Array:
        return on_scale(inputs, scale)

    def slope(self, inputs: Array, change: Array, scale: str) -> Array:
        return linear_slope(inputs, change, scale)

    def predicted(self, rows: Rows, interval: float) -> Array:
        posterior = self.fit.posterior
        if isinstance(posterior, SampledPosterior):
            return super().predicted(rows, interval)
        # A row of infinite weight has no noise. A row of zeros has no spread at all.
        is_open = np.full(len(rows), True)
        if not self.design.has_intercept:
            is_open = rows.predictors.any(axis=1)
            rows = rows.take(is_open)
        predictive = posterior.predictive(replace(rows, weights=np.full(len(rows), np.inf)))
        assert isinstance(predictive, NumericPredictive)
        found = predictive.statistics(interval).reshape(len(rows), 4, len(self.outputs)).mT
        if is_open.all():
            return found
        table = np.zeros((len(is_open), *found.shape[1:]))
        table[is_open] = found
        return table


class Logistic(Regression):
    """Its linear predictors are the log odds of each class against the first."""

    @property
    def statistics(self) -> SufficientStatistics | None:
        return self.fit.problem.predictor_statistics  # type: ignore[attr-defined]

    def expected(self, inputs: Array, scale: str) -> Array:
        if len(inputs) == 1 and scale != "ratio":
            return inputs if scale == "odds_ratio" else expit(inputs)
        logits = np.concatenate([np.zeros_like(inputs[:1]), inputs])
        if scale == "odds_ratio":
            others = (np.delete(logits, at, axis=0) for at in range(len(logits)))
            return logits - np.stack([log_sum_exp(each, 0) for each in others])
        found = logits[-len(self.outputs) :] - log_sum_exp(logits, 0)
        return found if scale == "ratio" else np.exp(found)

    def slope(self, inputs: Array, change: Array, scale: str) -> Array:
        if len(inputs) > 1:
            return super().slope(inputs, change, scale)
        if scale == "odds_ratio":
            return change.copy()
        complement = expit(-inputs)
        return change * (complement if scale == "ratio" else complement * (1 - complement))


def linear_slope(means: Array, change: Array, scale: str) -> Array:
    """The derivative of `on_scale`, where that of the means is ``change``."""
    if scale == "difference":
        return change.copy()
    on_scale(np.array([means.min(), means.max()]), scale)
    return change / (means if scale == "ratio" else means * (1 - means))


def expit(eta: Array) -> Array:
    """SciPy's is several times slower."""
    found = np.negative(eta)
    with np.errstate(over="ignore"):
        np.exp(found, out=found)
    found += 1
    return np.reciprocal(found, out=found)
