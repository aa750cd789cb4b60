"""Running NUTS again, for longer or with smaller steps, before a sound model is doubted.

The budget is counted in gradients and not in seconds, so that a seed gives the same draws anywhere.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesaudit.inference.diagnostics.funnel import sampled_funnel
from bayesaudit.inference.diagnostics.verdicts import HOPELESS_R_HAT, chain_findings
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.solution import Solution
from bayesaudit.models.findings import Finding, overall_verdict
from bayesaudit.models.problem import Problem

ACCEPTANCES = (0.8, 0.95, 0.99, 0.999)
MAX_WORK = 40
"""Gradients in all, as a multiple of the first run's."""
MAX_GROWTH = 16
MAX_VALUES = 50_000_000
"""Draws times parameters."""


@dataclass(frozen=True)
class Attempt:
    """The settings of one run."""

    draws: int
    tune: int
    acceptance: float


def until_converged(
    problem: Problem,
    attempt: Callable[[Attempt], Solution],
    first: Attempt,
    *,
    may_lengthen: bool,
    may_refine: bool,
) -> Solution:
    """The first run that passes its diagnostics, or else the last that the budget allows."""
    settings, solution = first, attempt(first)
    spent = last = _gradients(solution)
    budget, funnel = MAX_WORK * spent, None
    # A mixture's chains can't be judged until they are relabelled.
    is_judged = not methods_for(problem).switches_labels
    steps = [each for each in ACCEPTANCES[: None if is_judged else 2] if each > first.acceptance]
    # No length of run mends a missed mode.
    while not solution.findings:
        posterior = solution.posterior
        assert isinstance(posterior, SampledPosterior)
        has_diverged = bool(solution.sample_stats["diverging"].any())
        if has_diverged:
            funnel = sampled_funnel(problem, posterior.draws) or funnel
        if has_diverged and may_refine and steps and not (funnel and settings != first):
            following = Attempt(settings.draws, settings.tune, steps.pop(0))
        elif not has_diverged and may_lengthen and is_judged and _needs_more(problem, solution):
            following = Attempt(2 * settings.draws, settings.tune * 3 // 2, settings.acceptance)
            is_hopeless = settings.draws > first.draws and _r_hat(posterior) > HOPELESS_R_HAT
            size = 2 * sum(values.size for values in posterior.draws.values())
            if is_hopeless or following.draws > MAX_GROWTH * first.draws or size > MAX_VALUES:
                break
        else:
            break
        if spent + 2 * last > budget:
            break
        settings, solution = following, attempt(following)
        spent += (last := _gradients(solution))
    if funnel is None or solution.findings or _needs_more(problem, solution):
        return solution
    # Small steps can silence the divergences while the chains still stay out of the neck.
    reason = "NUTS passed its diagnostics only with smaller steps, and may still miss the neck."
    return solution.with_findings(Finding("caution", funnel), Finding("caution", reason))


def _needs_more(problem: Problem, solution: Solution) -> bool:
    return overall_verdict(chain_findings(problem, solution)) != "trust"


def _r_hat(posterior: SampledPosterior) -> float:
    return float(np.nan_to_num(posterior.suspects[1].r_hat).max())


def _gradients(solution: Solution) -> int:
    return int(solution.sample_stats["n_steps"].sum())
