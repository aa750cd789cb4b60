"""What the general engines cannot know: that labels switch, and that modes have mirror images."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesaudit.inference.mixture import findings
from bayesaudit.inference.mixture.em import variational
from bayesaudit.inference.mixture.evidence import bridged, with_mirror_modes
from bayesaudit.inference.mixture.gibbs import SLOW, fits_in_memory, gibbs
from bayesaudit.inference.mixture.relabelling import relabelling
from bayesaudit.inference.mixture.restarts import ROUGH
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.solution import Evidence, Solution
from bayesaudit.models.findings import Finding
from bayesaudit.numerics.arrays import Array
from bayesaudit.numerics.seeds import draw_seed

if TYPE_CHECKING:
    from bayesaudit.models.mixture.problem import MixtureProblem

_SAMPLERS = ("nuts", "smc")
_SAME_EVIDENCE, _MISSED_MASS = 0.05, 0.1
"""In nats."""


def adjusted(
    problem: MixtureProblem, method: str, solution: Solution, rng: np.random.Generator
) -> Solution:
    """An engine's result with its draws relabelled, its modes checked and its evidence whole."""
    posterior, prior = solution.posterior, problem.prior.belief
    assert isinstance(posterior, SampledPosterior)
    drawn = problem.frame.components(posterior.draws)
    orders = relabelling(drawn)
    components, chains = drawn.reordered(orders), posterior.chains or 1
    modes = tuple(findings.of_separate_modes(problem, components, chains))
    evidence = solution.evidence
    if method in _SAMPLERS:
        evidence = partial(bridged, problem, components, chains, modes, draw_seed(rng))
    elif not isinstance(evidence, str):
        evidence = partial(_mirrored, solution, orders)
    if not modes:
        optima, runs = ROUGH.run(problem, variational, prior, rng)
        modes = tuple(findings.of_rivals(problem, optima.typical(), runs.objectives))
    posterior = replace(posterior, draws=problem.frame.reordered(posterior.draws, orders))
    return replace(solution.with_findings(*modes), posterior=posterior, evidence=evidence)


def cross_checked(
    problem: MixtureProblem, method: str, solution: Solution, rng: np.random.Generator
) -> Solution:
    """Check for a wide prior, and give a general sampler Gibbs's evidence if it missed mass.

    It seldom leaves its mode or empties a component, and neither R-hat nor a bridge can see that.
    """
    few_draws = solution.posterior.sample(rng, 40)
    solution = solution.with_findings(*findings.of_wide_prior(problem, few_draws))
    if method not in _SAMPLERS or not fits_in_memory(problem):
        return solution
    sampled = gibbs(problem, rng)
    if SLOW in sampled.findings or (check := _evaluated(sampled)).failure:
        return solution
    own, found = _evaluated(solution), solution.findings
    gap, noise = check.value - own.value, math.hypot(own.se, check.se)
    if not own.failure and abs(gap) <= min(2 * noise, _SAME_EVIDENCE):
        # It is known to have missed nothing only as well as the check is known.
        return replace(solution, evidence=replace(own, se=max(own.se, math.hypot(check.se, gap))))
    if gap > max(3 * noise, _MISSED_MASS):
        reason = (
            f"These draws miss about {-math.expm1(-gap):.0%} of the posterior, which Gibbs chains "
            "reach: other clusterings, or an empty component. Use method='gibbs'."
        )
        found += (Finding("caution", reason),)
    check = replace(check, method=f"{check.method}, on Gibbs draws, which cover the modes better")
    return replace(solution, evidence=check, findings=found)


def _mirrored(solution: Solution, orders: Array) -> Evidence:
    return with_mirror_modes(_evaluated(solution), orders)


def _evaluated(solution: Solution) -> Evidence:
    evidence = solution.evidence
    assert not isinstance(evidence, str)
    return evidence if isinstance(evidence, Evidence) else evidence()
