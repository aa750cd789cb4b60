"""Predictions of several fits, averaged."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.data import tables
from bayesaudit.errors import InputError
from bayesaudit.formula.design import Design
from bayesaudit.formula.encoding import Encoded
from bayesaudit.formula.evaluation import Scope, inverted
from bayesaudit.models.distributions.averaged import Averaged, averaged_labels, labelled
from bayesaudit.models.distributions.predictive import (
    LabelPredictive,
    NumericPredictive,
    Predictive,
)
from bayesaudit.models.problem import Problem
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Vector
from bayesaudit.numerics.logspace import log_sum_exp
from bayesaudit.workflows.predictions import predict, predict_proba, probability_table, tabulate
from bayesaudit.workflows.results import Result

_SCORES = np.linspace(-5.0, 5.0, 81)
"""Normal scores of the quantiles that stand for a distribution on another scale."""


@dataclass(frozen=True, eq=False)
class Average:
    """Fits, the best first, and their weights. A row needs the predictors of all that have any."""

    fits: Sequence[Result]
    weights: Vector

    def predict(self, data: Any, interval: float) -> Any:
        """See `Comparison.predict`."""
        if self._labels_components:
            return predict(self.fits[0], data, interval)
        return tabulate(self._problem, *self._predictive(data), interval)

    def predict_proba(self, data: Any) -> pd.DataFrame:
        """See `Comparison.predict_proba`."""
        if self._labels_components:
            return predict_proba(self.fits[0], data)
        return probability_table(self._problem, *self._predictive(data))

    def log_density(self, data: Any) -> pd.Series:
        """See `Comparison.log_density`."""
        common, each = self._encoded(data, response=True)
        columns = []
        for fit, rows in zip(self._weighted, each, strict=True):
            is_moved = self._has_several_scales and rows.log_jacobian is not None
            columns.append(fit.posterior.log_density(rows) + (rows.log_jacobian if is_moved else 0))
        values = log_sum_exp(np.column_stack(columns) + np.log(self.weights[self.weights > 0]))
        return pd.Series(common.spread(values), common.index, name="log_density")

    @cached_property
    def _weighted(self) -> list[Result]:
        return [fit for fit, weight in zip(self.fits, self.weights, strict=True) if weight]

    @property
    def _problem(self) -> Problem:
        """The one that names the predictions: a classifier, where a proportion stands beside it."""
        return max((fit.problem for fit in self.fits), key=lambda each: bool(each.design.classes))

    @property
    def _labels_components(self) -> bool:
        """The components of different mixtures do not correspond, so they can't be averaged."""
        return any(fit.problem.predicts_from_response for fit in self.fits)

    @property
    def _has_several_scales(self) -> bool:
        designs = [fit.problem.design for fit in self.fits]
        has_one_column = len({frozenset(design.response_columns) for design in designs}) == 1
        return has_one_column and len({frozenset(design.responses) for design in designs}) > 1

    def _encoded(self, data: Any, *, response: bool) -> tuple[Encoded, list[Any]]:
        each = [fit.problem.encode(data, response=response) for fit in self._weighted]
        if len({encoded.outputs for encoded in each if encoded.outputs}) > 1:
            raise InputError("To average several outputs, give every model the same predictors.")
        kept = np.logical_and.reduce([encoded.kept for encoded in each])
        rows = [e.rows if kept.all() else e.rows.take(kept[e.kept]) for e in each]
        return replace(each[0], rows=rows[0], kept=kept), rows

    def _predictive(self, data: Any) -> tuple[Encoded, Predictive]:
        common, each = self._encoded(data, response=False)
        designs = [fit.problem.design for fit in self._weighted]
        weights, first = self.weights[self.weights > 0], self._problem.design
        parts: list[Any] = [
            fit.posterior.predictive(rows) for fit, rows in zip(self._weighted, each, strict=True)
        ]
        if first.classes:
            parts = [labelled(part, first.classes) for part in parts]
        if all(isinstance(part, LabelPredictive) for part in parts):
            return common, averaged_labels(parts, weights)
        if len(first.responses) > 1 and any(d.responses != first.responses for d in designs):
            raise InputError("To average several outputs, write them alike in every formula.")
        if self._has_several_scales:
            parts = [
                part if design.is_untransformed else _on_raw_scale(part, design, data, common.kept)
                for part, design in zip(parts, designs, strict=True)
            ]
        return common, parts[0] if len(parts) == 1 else Averaged(parts, weights)


def _on_raw_scale(part: NumericPredictive, design: Design, data: Any, kept: Mask) -> _Tabulated:
    scope = Scope(design.table(tables.load(data)), None if kept.all() else kept, design.state)
    levels = [
        [
            inverted(scope, node, column, values, strict=False)
            for node, column, values in zip(
                design.response_nodes, design.response_columns, quantile.T, strict=True
            )
        ]
        for quantile in (part.quantile(NormalDist().cdf(score)) for score in _SCORES)
    ]
    quantiles, middle = np.transpose(levels, (0, 2, 1)), len(_SCORES) // 2
    # A value that the transform can't take, as a negative root, counts as the last that it can.
    for level in [*range(middle + 1, len(_SCORES)), *range(middle - 1, -1, -1)]:
        inner = quantiles[level - np.sign(level - middle)]
        np.copyto(quantiles[level], inner, where=np.isnan(quantiles[level]))
    return _Tabulated(np.sort(quantiles, axis=0))


@dataclass(frozen=True, eq=False)
class _Tabulated(NumericPredictive):
    """Distributions known by their quantiles at `_SCORES`. The moments leave out what is beyond."""

    quantiles: Array
    """Shape (scores, n, m)."""

    def moments(self) -> tuple[Matrix, Matrix]:
        weights = np.exp(-(_SCORES**2) / 2)
        mean = np.average(self.quantiles, axis=0, weights=weights)
        return mean, np.sqrt(np.average((self.quantiles - mean) ** 2, axis=0, weights=weights))

    def quantile(self, probability: float) -> Matrix:
        place = float(np.interp(NormalDist().inv_cdf(probability), _SCORES, range(len(_SCORES))))
        below = min(int(place), len(_SCORES) - 2)
        low, high = self.quantiles[below : below + 2]
        return low + (place - below) * (high - low)

    def cdf(self, values: Matrix) -> Matrix:
        from scipy.special import ndtr

        above = np.clip((self.quantiles <= values).sum(axis=0), 1, len(_SCORES) - 1)
        low, high = (
            np.take_along_axis(self.quantiles, at[None], 0)[0] for at in (above - 1, above)
        )
        share = np.clip((values - low) / np.where(high > low, high - low, 1.0), 0, 1)
        return ndtr(_SCORES[above - 1] + share * (_SCORES[1] - _SCORES[0]))

    def log_density(self, response: Matrix) -> Vector:
        raise InputError("Quantiles give no exact density. Use the comparison's log_density.")
