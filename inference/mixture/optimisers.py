"""The methods ``em``, ``ml`` and ``vb``."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.inference.mixture import findings
from bayesaudit.inference.mixture.em import (
    MStep,
    Runs,
    maximum_likelihood,
    maximum_posterior,
    variational,
)
from bayesaudit.inference.mixture.relabelling import relabelling, with_mirror_modes
from bayesaudit.inference.mixture.restarts import Search
from bayesaudit.inference.mixture.variational import ClosedFormPosterior, LinearResponsePosterior
from bayesaudit.inference.sampled import PointEstimate
from bayesaudit.inference.solution import Evidence, Solution
from bayesaudit.models.findings import Finding
from bayesaudit.models.mixture.components import Components
from bayesaudit.models.mixture.problem import MixtureProblem
from bayesaudit.numerics.seeds import draw_seed

_GAIN_THAT_MATTERS = 1e-4
"""In nats a step. Even at EM's slowest, less leaves the estimate within a fraction of an sd."""
_DRAWS_FOR_MIRRORS = 400
_NEARLY_RIGHT = 0.99
MANY_ROWS = 2000
"""From here VB may stand in for a sampler, so its sds are corrected for any overlap."""


def point(
    m_step: MStep[Components],
    problem: MixtureProblem,
    rng: np.random.Generator,
    *,
    restarts: int = Search.restarts,
    max_iter: int = Search.max_iter,
    tol: float = Search.tol,
) -> Solution:
    """The highest point that ``m_step`` climbs to."""
    search, prior, units = (
        Search(restarts, max_iter, tol),
        problem.prior.distribution,
        problem.units,
    )
    modes, runs = search.run(problem, m_step, prior, rng)
    if runs.has_collapsed:
        raise InputError(
            "The likelihood has no maximum: in every restart a component collapsed onto tied or "
            "too few rows. Use fewer components, or method='em', whose prior prevents that."
        )
    estimate, path = units.draws(modes[:1]), runs.paths[0] - problem.n_rows * units.log_volume
    details = {"n_iterations": len(path), "log_likelihood": float(path[-1])}
    if m_step is maximum_likelihood:
        doubts = findings.of_spurious_maximum(problem.shape, runs.totals[0, :, 0])
    else:
        doubts = findings.of_wide_prior(problem, estimate)
        details["log_likelihood"] -= float(prior.expected_log_density(modes[0].terms))
        path -= units.log_volume_of_parameters
    rivals = findings.of_rivals(problem, modes, runs.objectives)
    return Solution(
        PointEstimate(problem, estimate),
        f"A point estimate has no evidence. Use method='{problem.posterior_method}'.",
        (*_stopping(problem, search, runs), *rivals, *doubts),
        details,
        objective_path=path,
    )


em = partial(point, maximum_posterior)
"""The posterior's mode, as a density of the weights, means and covariances."""
ml = partial(point, maximum_likelihood)
"""The highest maximum of the likelihood at which no component has collapsed."""


def vb(
    problem: MixtureProblem,
    rng: np.random.Generator,
    *,
    restarts: int = Search.restarts,
    max_iter: int = Search.max_iter,
    tol: float = Search.tol,
) -> Solution:
    """The best approximation in which the labels are independent of the parameters."""
    search = Search(restarts, max_iter, tol)
    conditionals, runs = search.run(problem, variational, problem.prior.distribution, rng)
    posterior = ClosedFormPosterior(problem, conditionals[0], draw_seed(rng))
    path = runs.paths[0] - problem.n_rows * problem.units.log_volume
    modes, counts = conditionals.typical(), runs.totals[0, :, 0]
    ratio = findings.narrowness(problem, modes[:1], counts)
    is_wanted = problem.n_rows >= MANY_ROWS and ratio < _NEARLY_RIGHT
    if is_corrected := is_wanted and len(path) < max_iter and posterior.response.is_gaussian:
        response = posterior.response
        posterior = LinearResponsePosterior(
            problem, conditionals[0], posterior.seed, response.missing_spread
        )
        vars(posterior)["response"] = response  # Spares a second pass.
    found = (
        *_stopping(problem, search, runs),
        *findings.of_rivals(problem, modes, runs.objectives),
        *findings.of_empty_components(counts),
        findings.of_factorising(problem.shape, counts, None if is_corrected else ratio),
    )
    bound = Evidence(float(path[-1]), 0.0, "ELBO, a lower bound", is_bound=True)
    details = {"n_iterations": len(path), "elbo": bound.value}
    return Solution(posterior, partial(_bound, bound, posterior), found, details, {}, path)


def _bound(bound: Evidence, posterior: ClosedFormPosterior) -> Evidence:
    """With the mirror modes: any components may be the occupied ones, and in any order."""
    shape, used = posterior.distribution.shape, posterior.response.scores.occupied
    choices = math.log(math.comb(shape.components, len(used)))
    bound = replace(bound, value=bound.value + choices, shortfall=posterior.response.shortfall)
    own = replace(
        posterior.distribution.reordered(used), shape=replace(shape, components=len(used))
    )
    draws = own.sample(np.random.default_rng(posterior.seed), _DRAWS_FOR_MIRRORS)
    return with_mirror_modes(bound, relabelling(draws))


def _stopping(problem: MixtureProblem, search: Search, runs: Runs) -> Iterator[Finding]:
    path = runs.paths[0]
    gain = path[-1] - path[-2] if len(path) > 1 else np.inf
    if len(path) == search.max_iter and gain > max(search.tol * problem.n_rows, _GAIN_THAT_MATTERS):
        yield Finding(
            "caution", f"It stopped at max_iter={search.max_iter} while still rising. Raise it."
        )
