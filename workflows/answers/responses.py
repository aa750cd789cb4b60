"""The expected response of each kind of model, as a function of its linear predictors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesaudit.data.collinearity import Dependence
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError
from bayesaudit.formula.design import Design
from bayesaudit.formula.evaluation import Use
from bayesaudit.io.columns import DataTable
from bayesaudit.models.layout import Draws
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Vector
from bayesaudit.workflows.answers.estimates import (
    check_has_posterior,
    of_draws,
    of_mixture,
    posterior_draws,
)
from bayesaudit.workflows.results import Result


@dataclass(frozen=True, eq=False)
class Response(ABC):
    """K linear predictors η on one design give m expected values."""

    fit: Result
    is_linear = False
    """Whether the expected values are the linear predictors themselves."""
    is_probability = False

    @property
    def design(self) -> Design:
        return self.fit.problem.design

    @property
    @abstractmethod
    def name(self) -> str:
        """What is expected, in words."""

    @property
    @abstractmethod
    def outputs(self) -> tuple[Any, ...]:
        """The m responses or classes."""

    @property
    @abstractmethod
    def statistics(self) -> SufficientStatistics:
        """Of the training rows, starting with the design's columns."""

    @abstractmethod
    def expected(self, eta: Array, scale: str) -> Array:
        """From (K, n, draws) to (m, n, draws); their log for a ratio, or logit for odds."""

    @abstractmethod
    def slope(self, eta: Array, change: Array, scale: str) -> Array:
        """The derivative of `expected`, where that of ``eta`` is ``change``."""

    @property
    def width(self) -> int:
        """P, the number of coefficients of one linear predictor."""
        return self.design.has_intercept + len(self.design.columns)

    @cached_property
    def draws(self) -> Draws:
        return posterior_draws(self.fit)

    @cached_property
    def coefficients(self) -> Array:
        """Shape (K, P, draws)."""
        values = self.draws[self.fit.problem.layout.variables[0].name]
        return np.ascontiguousarray(values.reshape(len(values), -1, self.width).transpose(1, 2, 0))

    def count_uses(self, table: DataTable) -> list[Use]:
        """The columns that `counts` reads."""
        return []

    def counts(self, table: DataTable, kept: Mask | None) -> Vector:
        """How many observations each row stands for. A weight is a precision, and no count."""
        return np.ones(len(table) if kept is None else np.count_nonzero(kept))

    def linear(self, weights: Matrix, interval: float, threshold: float | None = 0.0) -> Array:
        """The summary of each output's ``weights`` times its coefficients, (n, m, columns)."""
        tables, size = [], self.width
        for at in range(count := len(self.outputs)):
            padded = np.pad(weights, ((0, 0), (at * size, (count - at - 1) * size)))
            if (exact := self.fit.posterior.combinations(padded)) is not None:
                tables.append(of_mixture(exact, interval, threshold))
            else:
                tables.append(of_draws(weights @ self.coefficients[at], interval))
        return np.stack(tables, axis=1)

    def undetermined(self, weights: Matrix) -> Mask:
        """Which combinations of the coefficients the training rows say nothing of, in some part."""
        first, width = int(self.design.has_intercept), len(self.design.columns)
        if not self._dependence.columns:
            return np.zeros(len(weights), bool)
        sizes, mean = self.statistics.sizes(bool(first))[:width], self.statistics.mean[:width]
        origin = weights[:, :first].sum(axis=1, keepdims=True) * mean
        scaled = (weights[:, first:] - origin) / np.where(sizes, sizes, 1.0)
        seen = self._dependence.axes[1][: self._dependence.rank - first]
        rounding = 1e-12 * np.linalg.norm(origin / np.where(sizes, sizes, 1.0), axis=1)
        unseen = np.linalg.norm(scaled - scaled @ seen.T @ seen, axis=1)
        return unseen > 1e-6 * np.linalg.norm(scaled, axis=1) + rounding

    @cached_property
    def _dependence(self) -> Dependence:
        return Dependence.of(self.statistics, len(self.design.columns), self.design.has_intercept)


class Gaussian(Response):
    """Of a linear regression or a Gaussian mean."""

    is_linear = True

    @property
    def name(self) -> str:
        return ", ".join(self.outputs)

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.design.responses

    @property
    def statistics(self) -> SufficientStatistics:
        return self.fit.problem.statistics  # type: ignore[attr-defined]

    def expected(self, eta: Array, scale: str) -> Array:
        return on_scale(eta, scale)

    def slope(self, eta: Array, change: Array, scale: str) -> Array:
        return slope_on_scale(eta, change, scale)


class Classes(Response):
    """Of a logistic regression: each class's probability, or of two classes the second's."""

    is_probability = True

    @property
    def name(self) -> str:
        which = f" = {self.outputs[0]}" if len(self.outputs) == 1 else ""
        return f"P({self.design.responses[0]}{which})"

    @property
    def outputs(self) -> tuple[Any, ...]:
        classes = self.design.classes
        return classes[1:] if len(classes) == 2 else classes

    @property
    def statistics(self) -> SufficientStatistics:
        return self.fit.problem.predictor_statistics  # type: ignore[attr-defined]

    def expected(self, eta: Array, scale: str) -> Array:
        if len(eta) == 1 and scale != "ratio":
            return eta if scale == "odds_ratio" else _expit(eta)
        logits = _with_reference(eta)
        if scale == "odds_ratio":
            return logits - np.stack([_log_total(rest) for rest in _others(logits)])
        found = logits[-len(self.outputs) :] - _log_total(logits)
        return found if scale == "ratio" else np.exp(found)

    def slope(self, eta: Array, change: Array, scale: str) -> Array:
        if len(eta) == 1:
            if scale == "odds_ratio":
                return change + np.zeros_like(eta)
            complement = _expit(-eta)
            return change * (complement if scale == "ratio" else complement * (1 - complement))
        logits, changes = _with_reference(eta), _with_reference(change)
        if scale == "odds_ratio":
            pairs = zip(_others(logits), _others(changes), strict=True)
            return changes - np.stack([(_softmax(rest) * by).sum(axis=0) for rest, by in pairs])
        shares = _softmax(logits)
        found = changes - (shares * changes).sum(axis=0)
        return found if scale == "ratio" else found * shares


# By name, so that a regression does not pay for importing the other families.
_BY_PROBLEM: dict[str, type[Response]] = {"GaussianProblem": Gaussian, "LogisticProblem": Classes}


def response_of(fit: Result, wanted: str) -> Response:
    """The fit's, if it has a formula and a posterior."""
    for problem in type(fit.problem).__mro__:
        if kind := _BY_PROBLEM.get(problem.__name__):
            check_has_posterior(fit, wanted)
            return kind(fit)
    raise InputError(
        f"{fit.problem.title} has no {wanted}: they are for a LinearRegression, LogisticRegression "
        "or GLM. For a function of this model's parameters, use fit.hypothesis."
    )


def on_scale(means: Array, scale: str) -> Array:
    """The scale on which an effect is a difference: the log for a ratio, the logit for odds."""
    if scale == "difference":
        return means
    _check_range(means, scale)
    return np.log(means) if scale == "ratio" else np.log(means) - np.log1p(-means)


def slope_on_scale(means: Array, change: Array, scale: str) -> Array:
    """The derivative of `on_scale`, where that of the means is ``change``."""
    if scale == "difference":
        return change
    _check_range(means, scale)
    return change / (means if scale == "ratio" else means * (1 - means))


def _check_range(means: Array, scale: str) -> None:
    if means.min() <= 0 or (scale == "odds_ratio" and means.max() >= 1):
        wanted = "above zero" if scale == "ratio" else "between 0 and 1"
        raise InputError(
            f"scale='{scale}' needs expected responses {wanted}, and under this posterior they "
            f"run from {means.min():.3g} to {means.max():.3g}. Use scale='difference', or a model "
            "that keeps them in range, such as one of log(y) or a GLM."
        )


def _expit(eta: Array) -> Array:
    """SciPy's is several times slower."""
    found = np.exp(-eta.clip(min=-700))
    found += 1
    return np.reciprocal(found, out=found)


def _with_reference(eta: Array) -> Array:
    return np.concatenate([np.zeros_like(eta[:1]), eta])


def _others(values: Array) -> list[Array]:
    return [np.delete(values, at, axis=0) for at in range(len(values))]


def _log_total(logits: Array) -> Array:
    peak = logits.max(axis=0)
    return peak + np.log(np.exp(logits - peak).sum(axis=0))


def _softmax(logits: Array) -> Array:
    odds = np.exp(logits - logits.max(axis=0))
    return odds / odds.sum(axis=0)
