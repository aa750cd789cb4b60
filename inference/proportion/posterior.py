"""The exact posterior of a proportion, and its predictive."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.solution import LeaveOneOut, Marginals, Posterior
from bayesaudit.models.distributions.predictive import LabelPredictive, NumericPredictive
from bayesaudit.models.layout import Draws
from bayesaudit.models.priors.beta import Beta
from bayesaudit.numerics.arrays import Mask, Matrix, Vector


def successes_in(rows: Rows, column: str) -> Mask:
    """Which rows are successes. Anything but 0 and 1 is refused."""
    values = rows.observed[:, 0]
    for row in np.flatnonzero((values != 0) & (values != 1))[:1]:
        raise InputError(
            f"Column '{column}' must hold 0 and 1, or booleans, but row {rows.index[row]} "
            f"has {values[row]:g}. Give one row for each trial, with 1 for a success. For "
            "shares or counts, use a pm.Model with a Binomial likelihood, or LinearRegression."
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


@dataclass(frozen=True, eq=False)
class BetaPosterior(Posterior):
    """The prior's counts, plus the rows'."""

    belief: Beta
    column: str

    def marginals(self, interval: float) -> Marginals:
        from scipy.special import betaincinv

        a, b = self.belief.a, self.belief.b
        sd = math.sqrt(a * b / (a + b + 1)) / (a + b)
        limits = betaincinv(a, b, [(1 - interval) / 2, (1 + interval) / 2])
        return Marginals(*np.array([self.belief.mean, sd, *limits])[:, None])

    def sample(self, rng: np.random.Generator, size: int) -> Draws:
        return {"p": rng.beta(self.belief.a, self.belief.b, size)}

    def predictive(self, rows: Rows) -> Bernoulli:
        a, b = self.belief.a, self.belief.b
        return Bernoulli.of(b / (a + b), a / (a + b), len(rows))

    def log_density(self, rows: Rows) -> Vector:
        return np.log(self._own_counts(rows) / (self.belief.a + self.belief.b))

    def leave_one_out(self, rows: Rows) -> LeaveOneOut:
        scores = np.log((self._own_counts(rows) - 1) / (self.belief.a + self.belief.b - 1))
        return LeaveOneOut(scores, self.log_density(rows))

    def marginal_density(self, position: int, values: Vector) -> Vector:
        is_inside = (values > 0) & (values < 1)
        return np.exp(self.belief.log_density(np.where(is_inside, values, 0.5))) * is_inside

    def _own_counts(self, rows: Rows) -> Vector:
        return np.where(successes_in(rows, self.column), self.belief.a, self.belief.b)
