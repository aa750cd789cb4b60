"""A proportion on its data, which come down to two counts."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesaudit.data.batches import joined
from bayesaudit.data.dataset import Dataset, extend
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.proportion.posterior import Bernoulli, BetaPosterior, successes_in
from bayesaudit.inference.sampled import PointEstimate
from bayesaudit.inference.solution import Evidence, Finding, Solution
from bayesaudit.inference.target import Target
from bayesaudit.models.layout import Draws, Layout, Variable
from bayesaudit.models.priors.beta import Beta
from bayesaudit.models.problem import Problem, Solver
from bayesaudit.models.state import State
from bayesaudit.numerics.arrays import Array, Matrix, Vector

if TYPE_CHECKING:
    import pymc as pm

    from bayesaudit.models.proportion.model import Proportion


def count_outcomes(dataset: Dataset) -> tuple[int, int]:
    """The successes and the failures, in one pass over the rows."""
    counts = dataset.reduce(functools.partial(_count, dataset.design.responses[0]), operator.add)
    return int(counts[1]), int(counts[0])


def _count(column: str, rows: Rows) -> Array:
    return np.bincount(successes_in(rows, column), minlength=2)


@dataclass(frozen=True, eq=False)
class ProportionProblem(Problem):
    """Independent trials with one probability of success."""

    model: Proportion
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

    def solvers(self) -> Mapping[str, Solver]:
        return {"exact": _exact, "map": _maximum_posterior, "ml": _maximum_likelihood}

    @property
    def has_closed_form(self) -> bool:
        return True

    def target(self) -> Target:
        from bayesaudit.inference.proportion.target import ProportionTarget

        return ProportionTarget(self.prior, self.successes, self.failures)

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


def _exact(problem: ProportionProblem, rng: np.random.Generator) -> Solution:
    belief = problem.prior.updated(problem.successes, problem.failures)
    evidence = Evidence(
        belief.log_normaliser - problem.prior.log_normaliser, 0.0, "exact, closed form"
    )
    findings = (Finding("trust", "The posterior is exact (closed form)."),)
    return Solution(BetaPosterior(belief, problem.design.responses[0]), evidence, findings)


def _maximum_posterior(problem: ProportionProblem, rng: np.random.Generator) -> Solution:
    belief = problem.prior.updated(problem.successes, problem.failures)
    return _point(problem, max(belief.a - 1, 0.0), max(belief.b - 1, 0.0))


def _maximum_likelihood(problem: ProportionProblem, rng: np.random.Generator) -> Solution:
    return _point(problem, problem.successes, problem.failures)


def _point(problem: ProportionProblem, successes: float, failures: float) -> Solution:
    p = successes / (successes + failures)
    reason = (
        f"The estimate p = {p:g} treats {problem.n_rows:,} equal outcomes as a certainty. "
        "Use method='exact', which allows for the other outcome."
    )
    return Solution(
        PointEstimate(problem, {"p": np.array([p])}),
        "A point estimate has no evidence. Use method='exact'.",
        () if successes and failures else (Finding("caution", reason),),
    )
