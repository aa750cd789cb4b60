"""A proportion on its data, which come down to two counts."""

from __future__ import annotations

import dataclasses
import functools
import operator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesaudit.data.dataset import Dataset, extend
from bayesaudit.data.updating import joined
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Rows
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws, Layout, Variable
from bayesaudit.models.priors import marginals
from bayesaudit.models.priors.beta import Beta
from bayesaudit.models.priors.marginals import Marginal
from bayesaudit.models.problem import Problem
from bayesaudit.models.proportion.trials import Bernoulli, successes_in
from bayesaudit.models.state import State
from bayesaudit.numerics.arrays import Array, Matrix, Vector

if TYPE_CHECKING:
    import pymc as pm


def count_outcomes(dataset: Dataset) -> tuple[int, int]:
    """The successes and the failures, in one pass over the rows."""
    counts = dataset.reduce(functools.partial(_count, dataset.design.responses[0]), operator.add)
    return int(counts[1]), int(counts[0])


def _count(column: str, rows: Rows) -> Array:
    return np.bincount(successes_in(rows, column), minlength=2)


@dataclass(frozen=True, eq=False)
class ProportionProblem(Problem):
    """Independent trials with one probability of success."""

    model: Any
    design: Design
    dataset: Dataset | None
    dropped: int
    successes: int
    failures: int

    @property
    def prior(self) -> Beta:
        """The model's prior, or else the uniform one."""
        return self.model.prior or Beta(1, 1)

    @property
    def n_dropped(self) -> int:
        return self.dropped

    @property
    def title(self) -> str:
        return f"Proportion: {self.design.responses[0]}"

    @property
    def layout(self) -> Layout:
        return Layout((Variable("p", ("p",)),))

    @property
    def n_rows(self) -> int:
        return self.successes + self.failures

    def to_pymc(self) -> pm.Model:
        import pymc as pm

        outcomes = self.rows.observed[:, 0].astype(np.intp)
        with pm.Model(coords={"row": np.arange(len(outcomes))}) as model:
            p = pm.Beta("p", self.prior.a, self.prior.b)
            pm.Bernoulli("success", p, observed=outcomes, dims="row")
        return model

    def findings(self) -> tuple[Finding, ...]:
        if self.model.success is None or self.successes:
            return ()
        return (Finding("caution", f"No row holds '{self.model.success}'. Check its spelling."),)

    def log_likelihood(self, draws: Draws, rows: Rows) -> Matrix:
        p = draws["p"][:, None]
        with np.errstate(divide="ignore"):
            return np.where(successes_in(rows, self.design.responses[0]), np.log(p), np.log1p(-p))

    def predictive(self, draws: Draws, rows: Rows) -> Bernoulli:
        return Bernoulli.of((1 - draws["p"]).mean(), draws["p"].mean(), len(rows))

    def replicate(self, draws: Draws, rows: Rows, rng: np.random.Generator) -> Array:
        p = draws["p"][:, None, None]
        return (rng.random((len(p), len(rows), 1)) < p).astype(np.float64)

    def draw_prior(self, rng: np.random.Generator, size: int) -> Draws:
        return {"p": rng.beta(self.prior.a, self.prior.b, size)}

    def prior_marginals(self) -> list[Marginal]:
        return [marginals.beta(self.prior.a, self.prior.b)]

    def log_prior(self, draws: Draws) -> Vector:
        return self.prior.log_density(draws["p"])

    def log_top_prior(self, draws: Draws) -> Vector:
        """Its imagined trials, so that a uniform prior is seen to count as two."""
        return self.prior.updated(1, 1).log_density(draws["p"])

    def total_log_likelihood(self, draws: Draws) -> Vector:
        counts = Beta(self.successes + 1, self.failures + 1)
        return counts.log_density(draws["p"]) + counts.log_normaliser

    def widened(self, factor: float) -> ProportionProblem:
        """The prior's counts over factor², which multiplies the log odds' sd by about factor."""
        prior = Beta(self.prior.a / factor**2, self.prior.b / factor**2)
        return dataclasses.replace(self, model=dataclasses.replace(self.model, prior=prior))

    def with_rows(self, rows: Rows) -> ProportionProblem:
        dataset = Dataset.of(self.design, rows)
        successes, failures = count_outcomes(dataset)
        return ProportionProblem(self.model, self.design, dataset, 0, successes, failures)

    def updated(self, data: Any) -> ProportionProblem:
        batch = extend(self.design, data)
        successes, failures = count_outcomes(batch)
        return dataclasses.replace(
            self,
            dataset=joined(self.dataset, batch),
            dropped=self.dropped + batch.n_dropped,
            successes=self.successes + successes,
            failures=self.failures + failures,
        )

    def state(self) -> tuple[State, None]:
        return {"successes": self.successes, "failures": self.failures}, None
