"""How the mixtures of a comparison by evidence are fitted."""

from collections.abc import Callable, Hashable, Mapping

import numpy as np

from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.mixture.optimisers import MANY_ROWS
from bayesaudit.models.findings import overall_verdict
from bayesaudit.models.mixture.problem import MixtureProblem
from bayesaudit.models.problem import Problem
from bayesaudit.progress import with_progress
from bayesaudit.workflows.results import Result

_CLOSE = 3.0
"""In nats: a mixture this near the best holds enough probability for VB's error to matter."""


def fitted_for_evidence(
    problems: Mapping[Hashable, Problem], fitted: Callable[[Problem, str], Result]
) -> dict[Hashable, Result]:
    """The mixtures among these, each by the quickest method that settles its place.

    With many rows, VB's corrected bound is close to the evidence, and a spare component costs more
    than its error. Gibbs is then kept for the leaders and for what VB can't fit. Where Gibbs
    fails, VB stands in.
    """
    own = {name: each for name, each in problems.items() if isinstance(each, MixtureProblem)}
    fits = {}
    for name, problem in with_progress(own.items(), len(own), "Mixtures"):
        methods = methods_for(problem)
        has_both = methods.default_method == "gibbs" and not methods.obstacle("vb")
        is_long = problem.n_rows >= MANY_ROWS
        fit = fitted(problem, "vb" if has_both and is_long else "auto")
        if has_both and _log_evidence(fit) == -np.inf:
            fit = fitted(problem, "vb")
        fits[name] = fit
    values = {name: _log_evidence(fit) for name, fit in fits.items()}
    leaders = [name for name in fits if values[name] > max(values.values()) - _CLOSE]
    for name, problem in own.items():
        if methods_for(problem).default_method != "gibbs" or problem.n_rows < MANY_ROWS:
            continue
        verdict = overall_verdict(fits[name].solution.findings)
        is_open = name in leaders and (len(leaders) > 1 or verdict != "trust")
        if fits[name].method == "vb" and (is_open or verdict == "reject"):
            sampled = fitted(problem, "gibbs")
            fits[name] = sampled if _log_evidence(sampled) > -np.inf else fits[name]
    return fits


def _log_evidence(fit: Result) -> float:
    evidence = fit.evidence
    return -np.inf if evidence is None or evidence.failure else evidence.corrected().value
