"""Estimates of the evidence that count every mirror mode."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from bayesaudit.inference.evidence.optimal_bridge import optimal_bridge
from bayesaudit.inference.mixture.proposal import MAX_COMPONENTS, Proposal, log_ratios
from bayesaudit.inference.mixture.sweeps import sweep_seconds
from bayesaudit.inference.mixture.target import MixtureTarget
from bayesaudit.inference.solution import Evidence
from bayesaudit.models.findings import Finding, overall_verdict
from bayesaudit.models.mixture.components import Components
from bayesaudit.models.mixture.problem import MixtureProblem

METHOD = "symmetrised bridge sampling"
_MEMBERS = (50, 250, 1000)
"""Sizes of the proposal, tried in turn until the error is good."""
_GOOD_ERROR, _MAX_ERROR = 0.035, 0.5
_MIN_DRAWS = 100
_SCORED, _SECONDS = (1000, 16_000), 0.4
"""Each draw that is scored costs a pass over the rows, so with many rows fewer are."""
_MAX_SCORES = 2e8
_UNSEEN_DRAWS = 16
"""A small mode that is due one visit of this many draws may get none, and leaves no trace."""


def bridged(
    problem: MixtureProblem, draws: Components, chains: int, modes: tuple[Finding, ...], seed: int
) -> Evidence:
    """Bridge between the draws and a `Proposal`. Both are symmetric, so labels play no part.

    One half of each chain builds the proposal and the other is scored, and then they swap.
    ``modes`` is what is known of chains that sit apart.
    """
    count, length = problem.shape.components, len(draws) // chains
    if count > MAX_COMPONENTS:
        failure = f"it takes at most {MAX_COMPONENTS} components; method='vb' gives a bound"
        return Evidence(math.nan, math.inf, METHOD, failure=failure)
    if len(draws) < _MIN_DRAWS:
        failure = f"{len(draws)} draws are too few; take at least {_MIN_DRAWS}"
        return Evidence(math.nan, math.inf, METHOD, failure=failure)
    rng, target = np.random.default_rng(seed), MixtureTarget(problem)
    positions = np.arange(chains * length).reshape(chains, length)
    max_scored = int(np.clip(_SECONDS / sweep_seconds(problem.shape, problem.n_rows), *_SCORED))
    stride = -(-len(draws) // max_scored)
    halves = [draws[half[:, ::stride].ravel()] for half in np.array_split(positions, 2, axis=1)]
    log_joints = [target.log_joint(half) for half in halves]

    def estimate(scored: int, wanted: int) -> tuple[float, float]:
        building, size = halves[1 - scored], len(halves[scored])
        proposal = Proposal.around(problem, building[rng.permutation(len(building))[:wanted]], rng)
        offers = proposal.sample(rng, size)
        at_draws = log_ratios(log_joints[scored], proposal.log_density(halves[scored]))
        at_offers = log_ratios(target.log_joint(offers), proposal.log_density(offers))
        return optimal_bridge(at_draws.reshape(chains, -1), at_offers)

    affordable = max(int(_MAX_SCORES / (4 * len(halves[0]) * count**2)), _MEMBERS[0])
    for wanted in dict.fromkeys(min(members, affordable) for members in _MEMBERS):
        (first, first_se), (second, second_se) = estimate(0, wanted), estimate(1, wanted)
        # The two share their draws, so their errors are not taken to cancel.
        value, se = (first + second) / 2, max(first_se + second_se, abs(first - second)) / 2
        if se <= _GOOD_ERROR:
            break
    se = math.hypot(se, _UNSEEN_DRAWS / len(draws))
    found = Evidence(value, se, METHOD, is_sampled=True)
    if overall_verdict(modes) == "reject":
        return replace(found, failure="the chains sit in different modes")
    if not se <= _MAX_ERROR:
        return replace(found, failure="its error is too large; take more draws")
    return found
