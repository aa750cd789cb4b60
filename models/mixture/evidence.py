"""Estimates of the evidence that count every mirror mode."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bayesaudit.data.arrays import Array
from bayesaudit.errors import InputError
from bayesaudit.models.bridging import optimal_bridge
from bayesaudit.models.mixture.chains import log_ratios
from bayesaudit.models.mixture.components import Components
from bayesaudit.models.mixture.proposal import MOST_COMPONENTS, Proposal
from bayesaudit.models.mixture.relabelling import log_mirror_modes
from bayesaudit.models.solution import Evidence, Finding, overall_verdict

if TYPE_CHECKING:
    from bayesaudit.models.mixture.problem import MixtureProblem

METHOD = "symmetrised bridge sampling"
_MEMBERS = (100, 1000)
_GOOD_ERROR, _LARGEST_ERROR = 0.025, 0.5
_LEAST_DRAWS, _MOST_SCORED = 100, 8000
_MOST_SCORES = 2e8


def bridged(
    problem: MixtureProblem, draws: Components, chains: int, modes: tuple[Finding, ...], seed: int
) -> Evidence:
    """Bridge between the draws and a `Proposal`. Both are symmetric, so labels play no part.

    The first half of each chain builds the proposal and the second is scored. ``modes`` is what
    is known of chains that sit apart.
    """
    count, length = problem.shape.components, len(draws) // chains
    if count > MOST_COMPONENTS:
        raise InputError(
            f"The evidence sums over labellings, for at most {MOST_COMPONENTS} components. "
            "method='vb' gives a lower bound for any number."
        )
    if len(draws) < _LEAST_DRAWS:
        failure = f"{len(draws)} draws are too few; take at least {_LEAST_DRAWS}"
        return Evidence(math.nan, math.inf, METHOD, failure=failure)
    rng, target = np.random.default_rng(seed), problem.target()
    positions = np.arange(chains * length).reshape(chains, length)
    building = positions[:, : length // 2].ravel()
    scored = draws[positions[:, length // 2 :: -(-len(draws) // (2 * _MOST_SCORED))].ravel()]
    log_joint = target.log_joint(scored)
    for wanted in _MEMBERS:
        affordable = max(int(_MOST_SCORES / (2 * len(scored) * count**2)), _MEMBERS[0])
        members = rng.permutation(building)[: min(wanted, affordable)]
        proposal = Proposal.around(problem, draws[members], rng)
        offers = proposal.sample(rng, len(scored))
        value, se = optimal_bridge(
            log_ratios(log_joint, proposal.log_density(scored)).reshape(chains, -1),
            log_ratios(target.log_joint(offers), proposal.log_density(offers)),
        )
        if se <= _GOOD_ERROR:
            break
    if overall_verdict(modes) == "reject":
        return Evidence(value, se, METHOD, failure="the chains sit in different modes")
    if not se <= _LARGEST_ERROR:
        return Evidence(value, se, METHOD, failure="its error is too large; take more draws")
    return Evidence(value, se, METHOD)


def with_mirror_modes(evidence: Evidence, orders: Array) -> Evidence:
    """An estimate made at one mode, raised by up to ln K! for the images of that mode.

    ``orders`` is the relabelling of the approximation's draws.
    """
    if orders.shape[1] == 1:
        return evidence
    value = evidence.value + log_mirror_modes(orders)
    return replace(evidence, value=value, method=f"{evidence.method}, with mirror modes")
