"""The maximum of the declared density. Like PyMC's `find_MAP`, it leaves out the Jacobian."""

import numpy as np

from bayesaudit.errors import check_count
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.optimise.local import MAX_ITERATIONS, convergence, find_mode
from bayesaudit.inference.optimise.search import find_modes
from bayesaudit.inference.sampled import PointEstimate
from bayesaudit.inference.solution import Solution
from bayesaudit.models.findings import Finding
from bayesaudit.models.problem import Problem

MAX_STARTS = 8
_LIGHT = Finding(
    "reject",
    "The posterior has separate modes, and the highest holds almost none of its mass. Fit with "
    "method='auto'.",
)


def run(problem: Problem, rng: np.random.Generator, *, max_iter: int = MAX_ITERATIONS) -> Solution:
    """One point, found to convergence."""
    check_count("max_iter", max_iter)
    target, better = methods_for(problem).mode_target(), methods_for(problem).posterior_method
    starts = [target.start]
    missed: tuple[Finding, ...] = ()
    if target.may_hide_modes:
        modes = find_modes(problem, target, rng)
        highest = sorted(modes.major + modes.minor, key=lambda mode: -mode.log_density)
        starts += [mode.point for mode in highest[:MAX_STARTS] if modes.has_others]
        missed = modes.findings
    ends = [find_mode(target, start, jacobian=False, max_iter=max_iter) for start in starts]
    mode = max(ends, key=lambda end: end.log_density)
    if target.may_hide_modes and not missed and not modes.holds(mode.point[None])[0]:
        missed = (_LIGHT,)
    return Solution(
        PointEstimate(problem, target.constrain(mode.point[None])),
        f"A point estimate has no evidence. Use method='{better}' or 'laplace'.",
        (*missed, convergence(mode)),
        objective_path=mode.path,
    )
