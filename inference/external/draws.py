"""Draws of a problem's PyMC declaration, from any source, as a solution of that problem."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayesaudit.errors import InputError, quoted
from bayesaudit.inference.evidence.bridge import bridge_evidence
from bayesaudit.inference.external import reading
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.pymc.target import GraphTarget
from bayesaudit.inference.sampled import PointEstimate, SampledPosterior
from bayesaudit.inference.solution import Evidence, Solution
from bayesaudit.models.layout import Draws, count_draws
from bayesaudit.models.problem import Problem
from bayesaudit.models.pymc.distributions import missing_constant
from bayesaudit.models.pymc.problem import PyMCProblem
from bayesaudit.numerics.logspace import log_mean_exp
from bayesaudit.numerics.seeds import draw_seed

_NO_FREE_VARIABLES = "The evidence of draws needs the declaration's continuous free variables."


def solution_of(
    problem: Problem,
    declared: PyMCProblem,
    idata: Any,
    rng: np.random.Generator,
    approximation: tuple[str, Evidence | str] | None = None,
) -> Solution:
    """The draws are taken for Markov chains, and a single one for a point estimate.

    ``approximation`` marks them as independent. It holds the name of the engine that is most like
    their source, and that source's own evidence, or why it has none.
    """
    posterior, layout = reading.posterior_of(idata), problem.layout
    chains, is_point = posterior.sizes["chain"], posterior.sizes["draw"] == 1
    if not (is_point and chains == 1):
        reading.check_length(posterior)
    evidence: Any = _NO_FREE_VARIABLES
    has_summary = all(each.name in posterior for each in layout.variables)
    lacks_free = declared is not problem and not set(declared.names) <= set(posterior)
    if not declared.names or (has_summary and lacks_free):
        draws = reading.draws_of(posterior, layout)
    else:
        free = reading.free_draws(declared, posterior)
        draws = summarised(problem, declared, free)
        if declared.graphs.conditional:
            draws = _with_their_own(declared, draws, posterior)
        evidence = partial(_bridged, declared, free, chains, draw_seed(rng))
    methods = methods_for(problem)
    if is_point:
        solution = Solution(PointEstimate(problem, draws), "A point estimate has no evidence.")
        return methods.adjusted("map", solution, rng)
    engine, own = approximation or ("nuts", _tempered_evidence(idata))
    if own is not None:
        evidence = own if isinstance(own, str) else partial(_normalised, declared, own)
    solution = Solution(
        SampledPosterior(problem, draws, None if approximation else chains),
        evidence,
        sample_stats=reading.statistics_of(idata, posterior),
    )
    solution = methods.adjusted(engine, solution, rng)
    # A mixture would put an estimate of its own in place of the one that is under audit.
    return replace(solution, evidence=evidence) if own and methods.switches_labels else solution


def summarised(problem: Problem, declared: PyMCProblem, free: Draws) -> Draws:
    """The problem's own variables, which its declaration has as free ones or as deterministics."""
    if declared is problem:
        return declared.completed(free)
    graphs, names = declared.graphs, [each.name for each in problem.layout.variables]
    found = dict(free)
    if derived := [name for name in names if name not in free]:
        evaluate = graphs.batch([graphs.deterministics[name] for name in derived])
        values = evaluate(count_draws(free), list(free.values()), declared.fixed)
        found.update(zip(derived, values, strict=True))
    return {name: found[name] for name in names}


def _with_their_own(declared: PyMCProblem, draws: Draws, posterior: xr.Dataset) -> Draws:
    """What we would sum out and draw exactly is under audit too, with all that follows from it."""
    variables = tuple(
        each
        for each in declared.layout.variables
        if each.name in posterior
        and each.name not in declared.names
        and np.isfinite(posterior[each.name]).all()
    )
    own = reading.draws_of(posterior, replace(declared.layout, variables=variables))
    return {**draws, **{name: values.astype(draws[name].dtype) for name, values in own.items()}}


def _bridged(declared: PyMCProblem, free: Draws, chains: int, seed: int) -> Evidence:
    if not len(declared.start):
        raise InputError("Draws of discrete variables alone give no evidence. Use method='exact'.")
    points = declared.unconstrain(free)
    return bridge_evidence(GraphTarget(declared), points.reshape(chains, -1, points.shape[1]), seed)


def _tempered_evidence(idata: Any) -> Evidence | None:
    """What `pm.sample_smc` found. Each chain's stages are NaN, but for its last."""
    held = getattr(getattr(idata, "sample_stats", None), "log_marginal_likelihood", None)
    if held is None:
        return None
    values = np.hstack([np.ravel(each) for each in np.ravel(held.values)]).astype(np.float64)
    if not len(values := values[np.isfinite(values)]):
        return None
    error = values.std(ddof=1) / math.sqrt(len(values)) if len(values) > 1 else 0.0
    value = log_mean_exp(values, 0)
    return Evidence(float(value), float(error), "PyMC's SMC", is_sampled=True)


def _normalised(declared: PyMCProblem, evidence: Evidence) -> Evidence:
    """PyMC's estimate is of the integral of its own density, whose prior may be cut."""
    if names := [rv.name for rv in declared.graphs.variables if missing_constant(rv) is not None]:
        raise InputError(
            f"PyMC's density of {quoted(names)} leaves out a constant, so its fitters give no "
            "evidence. Use method='nuts'."
        )
    return replace(evidence, value=evidence.value + declared.log_normaliser)
