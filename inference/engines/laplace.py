"""Laplace's method: the Gaussian with the mode and curvature of the unconstrained density."""

import numpy as np

from bayesaudit.errors import check_count
from bayesaudit.inference.approximation.gaussian import DRAWS, Gaussian, check_size
from bayesaudit.inference.diagnostics.importance import approximated
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.optimise.local import MAX_ITERATIONS, convergence
from bayesaudit.inference.optimise.search import find_modes
from bayesaudit.inference.solution import Evidence, Solution
from bayesaudit.models.problem import Problem
from bayesaudit.numerics.seeds import draw_seed

MAX_PARAMETERS = 5000


def run(
    problem: Problem,
    rng: np.random.Generator,
    *,
    draws: int = DRAWS,
    max_iter: int = MAX_ITERATIONS,
    resample: bool = False,
) -> Solution:
    """Mode and curvature are of one and the same density, Jacobian included."""
    check_count("draws", draws, least=10)
    check_count("max_iter", max_iter)
    target = methods_for(problem).mode_target()
    check_size("laplace", len(target.start), MAX_PARAMETERS)
    modes = find_modes(problem, target, rng, max_iter=max_iter, needs_hessian=True)
    mode = modes.best
    gaussian = Gaussian(target, mode.point, mode.cov_factor, draw_seed(rng))
    failure = (
        None if mode.converged and not modes.findings else "the optimiser found no single peak."
    )
    return approximated(
        problem,
        gaussian,
        rng,
        evidence=Evidence(mode.log_density + gaussian.log_volume, 0.0, "Laplace", failure=failure),
        findings=(*modes.findings, convergence(mode)),
        path=mode.path,
        draws=draws,
        resample=resample,
    )
