"""The point estimates of a logistic regression."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from bayesaudit.errors import check_count
from bayesaudit.inference.logistic.newton import MAX_ITERATIONS, Peak, climb
from bayesaudit.inference.sampled import MaximumLikelihood, PointEstimate
from bayesaudit.inference.solution import Solution
from bayesaudit.models.findings import Finding

if TYPE_CHECKING:
    from bayesaudit.models.logistic.problem import LogisticProblem


def maximum_likelihood(
    problem: LogisticProblem, rng: np.random.Generator, *, max_iter: int = MAX_ITERATIONS
) -> Solution:
    """Where columns repeat one another, the least coefficients on the standardised scale."""
    check_count("max_iter", max_iter)
    problem.check_maximum()
    objective = problem.features.unpenalised()
    peak = climb(objective, max_iter)
    points = np.vstack([peak.point, objective.whitener(peak.point)])
    values = problem.prior.coefficients(points, peak.basis)
    errors = np.linalg.norm(values[1:], axis=0)
    return _solution(
        MaximumLikelihood(problem, {"coefficients": values[:1]}, standard_errors=errors), peak
    )


def maximum_posterior(
    problem: LogisticProblem, rng: np.random.Generator, *, max_iter: int = MAX_ITERATIONS
) -> Solution:
    """The posterior's mode."""
    check_count("max_iter", max_iter)
    peak = problem.mode(max_iter)
    values = problem.prior.coefficients(peak.point[None], peak.basis)
    return _solution(PointEstimate(problem, {"coefficients": values}), peak)


def _solution(estimate: PointEstimate, peak: Peak) -> Solution:
    if peak.converged:
        finding = Finding("trust", f"Newton's method converged in {len(peak.path)} iterations.")
    else:
        finding = Finding("reject", "Newton's method stopped before the peak. Raise max_iter.")
    evidence = "A point estimate has no evidence. Use method='nuts' or 'laplace'."
    return Solution(estimate, evidence, (finding,), objective_path=peak.path)
