"""How the mixtures of a comparison by evidence are fitted."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np

from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.mixture.gibbs import SHORT
from bayesaudit.inference.mixture.optimisers import MANY_ROWS
from bayesaudit.models.findings import overall_verdict
from bayesaudit.models.mixture.likelihood import expect
from bayesaudit.models.mixture.model import GaussianMixture
from bayesaudit.models.mixture.problem import MixtureProblem
from bayesaudit.models.problem import Problem
from bayesaudit.progress import with_progress
from bayesaudit.workflows.fitting import problem_of
from bayesaudit.workflows.results import Result, usable_evidence

_CLOSE = 3.0
"""In nats: a mixture this near the best holds enough probability for VB's error to matter."""
_ERRORS = 3.0
"""The same for a short run, in its standard errors."""
_STATES = 12
"""Draws of one fit from which the next larger starts."""


type Fitter = Callable[..., Result]
"""From a problem, a method and that method's options."""


def bound_mixtures(entries: Mapping[Hashable, Any], data: Any) -> dict[Hashable, Problem]:
    """The mixtures among the entries. Those that differ only in their count share a prior."""
    problems, first = {}, dict[GaussianMixture, MixtureProblem]()
    for name, model in entries.items():
        if isinstance(model, GaussianMixture):
            like = first.get(kind := replace(model, components=1))
            problem = problem_of(model, data) if like is None else model.bind(like.held, like)
            problems[name] = problem
            first.setdefault(kind, cast(MixtureProblem, problem))
    return problems


def fitted_for_evidence(
    problems: Mapping[Hashable, Problem], fitted: Fitter
) -> dict[Hashable, Result]:
    """The mixtures among these, each by the quickest method that settles its place.

    With many rows, VB's corrected bound is close to the evidence, and a spare component costs more
    than its error. With few, short chains give the evidence. Full Gibbs runs are kept for the
    leaders and for what VB can't fit. Where Gibbs fails, VB stands in.
    """
    own = {name: each for name, each in problems.items() if isinstance(each, MixtureProblem)}
    fits, smaller = {}, dict[Any, Result]()
    ascending = sorted(own, key=lambda name: own[name].shape.components)
    for name in with_progress(ascending, len(own), "Mixtures"):
        kind = replace(own[name].model, components=1)  # type: ignore[type-var]
        own[name] = _started_from(smaller.get(kind), own[name])
        fits[name] = smaller[kind] = _quickly_fitted(own[name], fitted)
    untried = [name for name in own if methods_for(own[name]).default_method == "gibbs"]
    while wanted := [name for name in untried if _is_open(fits[name], fits.values())]:
        for name in with_progress(wanted, len(wanted), "Leading mixtures"):
            untried.remove(name)
            sampled = fitted(own[name], "gibbs")
            fits[name] = sampled if _log_evidence(sampled) > -np.inf else fits[name]
    return fits


def _started_from(smaller: Result | None, problem: MixtureProblem) -> MixtureProblem:
    """Every mode of fewer components is a mode of more, which restarts could miss."""
    if smaller is None:
        return problem
    source = cast(MixtureProblem, smaller.problem)
    count = _STATES if smaller.method == "gibbs" else 1
    states = source.units.components(smaller.posterior.sample(np.random.default_rng(0), count))
    totals = expect(source.shape, source.sample_columns, states.terms.coefficients())[1]
    started = replace(problem, nested=totals)
    vars(started).update(vars(problem) | {"nested": totals})  # With the rows that it has read.
    return started


def _quickly_fitted(problem: MixtureProblem, fitted: Fitter) -> Result:
    methods = methods_for(problem)
    if methods.default_method != "gibbs":
        return fitted(problem, "auto")
    if problem.n_rows >= MANY_ROWS and not methods.obstacle("vb"):
        return fitted(problem, "vb")
    fit = fitted(problem, "gibbs", **SHORT)
    return fit if _log_evidence(fit) > -np.inf or methods.obstacle("vb") else fitted(problem, "vb")


def _is_open(fit: Result, every: Iterable[Result]) -> bool:
    """Whether a full run is needed: for a winner that is doubted, or to settle who wins."""
    value, values = _log_evidence(fit), sorted(map(_log_evidence, every), reverse=True)
    verdict = overall_verdict(fit.solution.findings)
    if verdict == "reject" or value == -np.inf or (value == values[0] and verdict != "trust"):
        return True
    assert fit.evidence is not None
    gap = values[0] - value if value < values[0] else value - max(values[1:], default=-np.inf)
    return gap < (_CLOSE if fit.method == "vb" else _ERRORS * fit.evidence.se)


def _log_evidence(fit: Result) -> float:
    return evidence.corrected().value if (evidence := usable_evidence(fit)) else -np.inf
