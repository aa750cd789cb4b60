"""The exact posterior of a model that has no continuous variable to sample."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaudit.formula.rows import Rows
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.solution import Marginals, Posterior
from bayesaudit.models.distributions.predictive import Predictive
from bayesaudit.models.layout import Draws
from bayesaudit.models.pymc.problem import PyMCProblem
from bayesaudit.numerics.arrays import Array, Vector
from bayesaudit.numerics.logspace import log_sum_exp

_MIN_DRAWS, _MAX_DRAWS, _CELLS = 4000, 100_000, 10_000_000


@dataclass(frozen=True, eq=False)
class EnumeratedPosterior(Posterior):
    """What follows from the summed variables is summarised from exact draws."""

    problem: PyMCProblem

    def log_evidence(self) -> float:
        """`InputError` if no state gives the data any probability."""
        return float(self.problem.evaluate(np.empty((1, 0)))[0][0])

    def sample(self, rng: np.random.Generator, size: int) -> Draws:
        return self.problem.constrain(np.empty((size, 0)), rng)

    @cached_property
    def balanced_draws(self) -> Draws:
        draws = self._drawn(_MIN_DRAWS).draws
        return {name: draws[name] for name in self.problem.names} or draws

    def predictive(self, rows: Rows) -> Predictive:
        return self.problem.predictive(self.balanced_draws, rows)

    def log_density(self, rows: Rows) -> Vector:
        return self.problem.log_density(self.balanced_draws, rows)

    def marginals(self, interval: float) -> Marginals:
        found, summation = self._many.marginals(interval), self.problem.graphs.summation
        if summation is None:
            return found
        values = summation.states.reshape(-1, len(summation.groups))
        weights = self._probabilities[..., summation.groups].reshape(values.shape)
        mean = (weights * values).sum(axis=0)
        sd = np.sqrt((weights * (values - mean) ** 2).sum(axis=0))
        levels = [(1 - interval) / 2, (1 + interval) / 2]
        ends = np.quantile(values, levels, axis=0, weights=weights, method="inverted_cdf")
        owners = np.array(self.problem.layout.owners)
        for variable, own in summation.split(np.vstack([mean, sd, ends])).items():
            for column, exact in zip(vars(found).values(), own, strict=False):
                column[owners == variable.name] = np.ravel(exact)
        return found

    @cached_property
    def _probabilities(self) -> Array:
        """Of each outer state together with each state of each group."""
        (table,) = self.problem.state_tables([each[None] for each in self.problem.graphs.first])
        sums = log_sum_exp(table, 1)[:, None]
        outer = sums.sum(axis=2, keepdims=True)
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(np.exp(table - sums + outer - log_sum_exp(outer, 0)))

    @cached_property
    def _many(self) -> SampledPosterior:
        summation = self.problem.graphs.summation
        width = len(self.problem.layout.labels) + (np.prod(summation.shape) if summation else 0)
        return self._drawn(int(np.clip(_CELLS // width, _MIN_DRAWS, _MAX_DRAWS)))

    def _drawn(self, size: int) -> SampledPosterior:
        return SampledPosterior(self.problem, self.sample(np.random.default_rng(0), size))
