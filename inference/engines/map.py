"""The maximum of the declared density. Like PyMC's `find_MAP`, it leaves out the Jacobian."""

import numpy as np

from bayesaudit.errors import check_count
from bayesaudit.inference.modes import find_mode
from bayesaudit.inference.optimise import MAX_ITERATIONS
from bayesaudit.models.problem import Problem
from bayesaudit.models.sampled import PointEstimate
from bayesaudit.models.solution import Solution


def run(problem: Problem, rng: np.random.Generator, *, max_iter: int = MAX_ITERATIONS) -> Solution:
    """One point, found to convergence."""
    check_count("max_iter", max_iter)
    target = problem.target()
    mode = find_mode(target, jacobian=False, max_iter=max_iter)
    return Solution(
        PointEstimate(problem, target.constrain(mode.point[None])),
        f"A point estimate has no evidence. Use method='{problem.posterior_method}' or 'laplace'.",
        (mode.finding,),
        objective_path=mode.path,
    )
