"""The answer that an audit holds every method against."""

import numpy as np

from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.solution import Solution
from bayesaudit.inference.solve import sampled, solve
from bayesaudit.models.findings import overall_verdict
from bayesaudit.models.problem import Problem


def reference_solution(problem: Problem, rng: np.random.Generator) -> tuple[str, Solution]:
    """The method and result to use as truth. If its verdict is ``reject``, there is no truth.

    Without a closed form it is the sampler that ``auto`` would use, at first with twice the draws.
    """
    if own := methods_for(problem).reference(rng):
        return own
    if methods_for(problem).has_closed_form:
        return solve(problem, "exact", rng)
    method, solution = sampled(problem, rng, draws=2000)
    if overall_verdict(solution.findings) != "trust":
        method, solution = sampled(problem, rng)
    return method, solution
