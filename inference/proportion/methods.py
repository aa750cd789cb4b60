"""A proportion's closed form and point estimates."""

from collections.abc import Mapping

import numpy as np

from bayesaudit.inference.methods import Methods, Solver
from bayesaudit.inference.proportion.posterior import BetaPosterior
from bayesaudit.inference.proportion.target import ProportionTarget
from bayesaudit.inference.sampled import PointEstimate
from bayesaudit.inference.solution import Solution
from bayesaudit.models.findings import Finding
from bayesaudit.models.proportion.problem import ProportionProblem


class ProportionMethods(Methods[ProportionProblem], of=ProportionProblem):
    def solvers(self) -> Mapping[str, Solver]:
        return {"exact": _exact, "map": _maximum_posterior, "ml": _maximum_likelihood}

    def target(self) -> ProportionTarget:
        return ProportionTarget(self.problem.prior, self.problem.successes, self.problem.failures)


def _exact(problem: ProportionProblem, rng: np.random.Generator) -> Solution:
    posterior = problem.prior.updated(problem.successes, problem.failures)
    exact = BetaPosterior(posterior, problem.design.responses[0], problem.prior)
    log_evidence = posterior.log_normaliser - problem.prior.log_normaliser
    return Solution.exact(exact, log_evidence, "closed form")


def _maximum_posterior(problem: ProportionProblem, rng: np.random.Generator) -> Solution:
    posterior = problem.prior.updated(problem.successes, problem.failures)
    return _point(problem, max(posterior.a - 1, 0.0), max(posterior.b - 1, 0.0))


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
