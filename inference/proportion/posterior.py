"""The exact posterior of a proportion."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.solution import Evidence, LeaveOneOut, Marginals, Posterior
from bayesaudit.models.layout import Draws
from bayesaudit.models.priors.beta import Beta
from bayesaudit.models.proportion.trials import Bernoulli, successes_in
from bayesaudit.numerics.arrays import Vector


@dataclass(frozen=True, eq=False)
class BetaPosterior(Posterior):
    """The prior's counts, plus the rows'."""

    distribution: Beta
    column: str
    prior: Beta

    def marginals(self, interval: float) -> Marginals:
        from scipy.special import betaincinv

        a, b = self.distribution.a, self.distribution.b
        sd = math.sqrt(a * b / (a + b + 1)) / (a + b)
        limits = betaincinv(a, b, [(1 - interval) / 2, (1 + interval) / 2])
        return Marginals(*np.array([self.distribution.mean, sd, *limits])[:, None])

    def sample(self, rng: np.random.Generator, size: int) -> Draws:
        return {"p": rng.beta(self.distribution.a, self.distribution.b, size)}

    def predictive(self, rows: Rows) -> Bernoulli:
        a, b = self.distribution.a, self.distribution.b
        return Bernoulli.of(b / (a + b), a / (a + b), len(rows))

    def log_density(self, rows: Rows) -> Vector:
        return np.log(self._own_counts(rows) / (self.distribution.a + self.distribution.b))

    def leave_one_out(self, rows: Rows) -> LeaveOneOut:
        scores = np.log(
            (self._own_counts(rows) - 1) / (self.distribution.a + self.distribution.b - 1)
        )
        return LeaveOneOut(scores, self.log_density(rows))

    def marginal_density(self, position: int, values: Vector) -> Vector:
        is_inside = (values > 0) & (values < 1)
        return np.exp(self.distribution.log_density(np.where(is_inside, values, 0.5))) * is_inside

    def log_null_ratio(self, weights: Vector, value: float) -> Evidence:
        from scipy.special import xlog1py, xlogy

        own, prior = self.distribution, self.prior
        if not 0 <= (p := value / weights[0]) <= 1:
            raise InputError(f"A proportion can't be {p:g}, so that has no Bayes factor.")
        log_likelihood = xlogy(own.a - prior.a, p) + xlog1py(own.b - prior.b, -p)
        return Evidence(log_likelihood - own.log_normaliser + prior.log_normaliser, 0.0, "exact")

    def _own_counts(self, rows: Rows) -> Vector:
        return np.where(successes_in(rows, self.column), self.distribution.a, self.distribution.b)
