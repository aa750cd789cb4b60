"""The answer that an audit holds every method against."""

import numpy as np

from bayesaudit.inference.solution import Solution, overall_verdict
from bayesaudit.inference.solve import sampled, solve
from bayesaudit.models.labelled import Labelled
from bayesaudit.models.problem import Problem


def reference_solution(problem: Problem, rng: np.random.Generator) -> tuple[str, Solution]:
    """The method and result to use as truth. If its verdict is ``reject``, there is no truth.

    Without a closed form it is the sampler that ``auto`` would use, at first with twice the draws.
    """
    if isinstance(problem, Labelled):
        return problem.reference(rng)
    if problem.has_closed_form:
        return solve(problem, "exact", rng)
    method, solution = sampled(problem, rng, draws=2000)
    if overall_verdict(solution.findings) != "trust":
        method, solution = sampled(problem, rng)
    return method, solution
