"""The outcomes of trials, and their distribution."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.formula.rows import Rows
from bayesaudit.models.distributions.predictive import LabelPredictive, NumericPredictive
from bayesaudit.numerics.arrays import Mask, Matrix


def successes_in(rows: Rows, column: str) -> Mask:
    """Which rows are successes. Anything but 0 and 1 is refused."""
    values = rows.observed[:, 0]
    for row in np.flatnonzero((values != 0) & (values != 1))[:1]:
        raise InputError(
            f"Column '{column}' must hold 0 and 1, or booleans, but row {rows.index[row]} "
            f"has {values[row]:g}. Give one row for each trial, with 1 for a success. For "
            "shares or counts, use ba.GLM with family='beta', 'binomial' or 'poisson'."
        )
    return values == 1


@dataclass(frozen=True, eq=False)
class Bernoulli(LabelPredictive, NumericPredictive):
    """A trial's outcome is a number, with a mean, and also one of the two labels 0 and 1."""

    @classmethod
    def of(cls, failure: float, success: float, n_rows: int) -> Bernoulli:
        """The same two probabilities for every row."""
        with np.errstate(divide="ignore"):
            return cls((0, 1), np.tile(np.log([failure, success]), (n_rows, 1)))

    def moments(self) -> tuple[Matrix, Matrix]:
        failure, success = np.hsplit(np.exp(self.log_probabilities), 2)
        return success, np.sqrt(failure * success)

    def quantile(self, probability: float) -> Matrix:
        return (np.exp(self.log_probabilities[:, :1]) < probability).astype(np.float64)

    def cdf(self, values: Matrix) -> Matrix:
        return np.where(values >= 1, 1.0, np.exp(self.log_probabilities[:, :1]) * (values >= 0))
