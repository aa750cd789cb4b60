"""What the general engines cannot know: that labels switch, and that modes have mirror images."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesaudit.data.arrays import Array
from bayesaudit.models.mixture import findings
from bayesaudit.models.mixture.climbing import variational
from bayesaudit.models.mixture.components import Components
from bayesaudit.models.mixture.evidence import bridged, with_mirror_modes
from bayesaudit.models.mixture.gibbs import gibbs
from bayesaudit.models.mixture.relabelling import relabelling
from bayesaudit.models.mixture.restarts import ROUGH
from bayesaudit.models.sampled import SampledPosterior
from bayesaudit.models.solution import Evidence, Finding, Solution

if TYPE_CHECKING:
    from bayesaudit.models.mixture.problem import MixtureProblem

_SAMPLERS = ("nuts", "smc")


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
        evidence = partial(_checked, problem, components, chains, modes, int(rng.integers(2**62)))
    elif not isinstance(evidence, str):
        evidence = partial(_mirrored, solution, orders)
    if not modes:
        runs = ROUGH.run(problem, variational, prior, rng)
        optima = runs.step(variational, prior)[0].typical()
        modes = tuple(findings.of_rivals(problem, optima, runs.objectives))
    return replace(
        solution,
        posterior=replace(posterior, draws=problem.frame.reordered(posterior.draws, orders)),
        evidence=evidence,
        findings=solution.findings + modes,
    )


def _mirrored(solution: Solution, orders: Array) -> Evidence:
    return with_mirror_modes(_evaluated(solution), orders)


def _checked(
    problem: MixtureProblem, draws: Components, chains: int, modes: tuple[Finding, ...], seed: int
) -> Evidence:
    """The evidence from a sampler's own draws, unless Gibbs chains show that they missed mass.

    A gradient sampler seldom leaves its mode or empties a component, and a bridge can't see that.
    """
    own = bridged(problem, draws, chains, modes, seed)
    check = _evaluated(gibbs(problem, np.random.default_rng(seed)))
    if check.failure:
        return own
    gap = abs(own.value - check.value)
    if not own.failure and gap <= min(2 * math.hypot(own.se, check.se), 0.05):
        # It is known to have missed nothing only as well as the check is known.
        return replace(own, se=max(own.se, math.hypot(check.se, gap)))
    return replace(check, method=f"{check.method}, on Gibbs draws, which cover the modes better")


def _evaluated(solution: Solution) -> Evidence:
    evidence = solution.evidence
    assert not isinstance(evidence, str)
    return evidence if isinstance(evidence, Evidence) else evidence()
