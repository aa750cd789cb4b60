"""The answer that an audit holds every method against."""

from dataclasses import replace

import numpy as np

from bayesaudit.inference.funnel import describe_funnel
from bayesaudit.inference.methods import solve
from bayesaudit.models.labelled import Labelled
from bayesaudit.models.problem import Problem
from bayesaudit.models.sampled import SampledPosterior
from bayesaudit.models.solution import Finding, Solution, overall_verdict

_ATTEMPTS = (
    {"draws": 2000},
    {"draws": 2500, "tune": 1000, "target_accept": 0.95},
    {"draws": 2500, "tune": 1500, "target_accept": 0.99},
)
_FAILED = Finding(
    "reject", "NUTS did not pass its diagnostics even with small steps, so it is no reference."
)
# Small steps can silence the divergences while the chains still stay out of the neck.
_SILENCED = Finding(
    "caution", "NUTS passed its diagnostics only with smaller steps, and may still miss the neck."
)


def reference_solution(problem: Problem, rng: np.random.Generator) -> tuple[str, Solution]:
    """The method and result to use as truth. If its verdict is ``reject``, there is no truth.

    Without a closed form it is NUTS, retried with smaller steps until it passes its diagnostics.
    """
    if isinstance(problem, Labelled):
        return problem.reference(rng)
    if problem.has_closed_form:
        return solve(problem, "exact", rng)
    funnel = None
    for options in _ATTEMPTS:
        method, solution = solve(problem, "nuts", rng, **options)
        if overall_verdict(solution.findings) == "trust":
            break
        if isinstance(solution.posterior, SampledPosterior):
            funnel = describe_funnel(problem.layout, solution.posterior.draws) or funnel
    has_passed = overall_verdict(solution.findings) == "trust"
    if has_passed and funnel is None:
        return method, solution
    doubt = _SILENCED if has_passed else _FAILED
    named = () if funnel is None else (Finding(doubt.verdict, funnel),)
    others = (finding for finding in solution.findings if finding.reason != funnel)
    return method, replace(solution, findings=(*named, doubt, *others))
