"""The evidence of a sampler's draws, by bridging to a proposal that treats all labellings alike.

The proposal (Frühwirth-Schnatter 2004) is an even mixture of the posteriors given several sets of
labels, each in all K! orders, so its density is a sum of matrix permanents. Gibbs jumps by it too.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from bayesaudit.inference.evidence.optimal_bridge import optimal_bridge
from bayesaudit.inference.mixture.kernels import Triple, accumulate_statistics, compiled
from bayesaudit.inference.mixture.permanents import log_sum_of_permanents
from bayesaudit.inference.mixture.sweeps import sweep_seconds
from bayesaudit.inference.mixture.target import MixtureTarget
from bayesaudit.inference.solution import Evidence
from bayesaudit.models.findings import Finding, overall_verdict
from bayesaudit.models.mixture.components import Components
from bayesaudit.models.mixture.conjugate import DirichletNIW
from bayesaudit.models.mixture.problem import MixtureProblem
from bayesaudit.models.mixture.shape import Moments, per_block
from bayesaudit.models.state import fields_of
from bayesaudit.numerics.arrays import Matrix, Positions, Vector
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.vectors import copy

_METHOD = "symmetrised bridge sampling"
_MEMBERS = (50, 250, 1000)
"""Sizes of the proposal, tried in turn until the error is good."""
_GOOD_ERROR, _MAX_ERROR = 0.035, 0.5
_MIN_DRAWS = 100
_SCORED, _SECONDS = (1000, 16_000), 0.4
"""Each draw that is scored costs a pass over the rows, so with many rows fewer are."""
_MAX_SCORES = 2e8
_UNSEEN_DRAWS = 16
"""A small mode that is due one visit of this many draws may get none, and leaves no trace."""

MAX_COMPONENTS = 63
"""The sum over labellings holds a set of components in one integer."""


def bridged(
    problem: MixtureProblem,
    draws: Components,
    chains: int,
    modes: tuple[Finding, ...],
    seed: int,
    good_error: float = _GOOD_ERROR,
) -> Evidence:
    """Bridge between the draws and a `Proposal`. Both are symmetric, so labels play no part.

    One half of each chain builds the proposal and the other is scored, and then they swap.
    ``modes`` is what is known of chains that sit apart.
    """
    count, length = problem.shape.components, len(draws) // chains
    if count > MAX_COMPONENTS:
        failure = f"it takes at most {MAX_COMPONENTS} components; method='vb' gives a bound"
        return Evidence(math.nan, math.inf, _METHOD, failure=failure)
    if len(draws) < _MIN_DRAWS:
        failure = f"{len(draws)} draws are too few; take at least {_MIN_DRAWS}"
        return Evidence(math.nan, math.inf, _METHOD, failure=failure)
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
        if se <= good_error:
            break
    se = math.hypot(se, _UNSEEN_DRAWS / len(draws))
    found = Evidence(value, se, _METHOD, is_sampled=True)
    if overall_verdict(modes) == "reject":
        return replace(found, failure="the chains sit in different modes")
    if not se <= _MAX_ERROR:
        return replace(found, failure="its error is too large; take more draws")
    return found


@dataclass(frozen=True, eq=False)
class Proposal:
    """``members`` is a batch of distributions, each with its ``n_occupied`` components first."""

    members: DirichletNIW
    n_occupied: Positions

    @classmethod
    def around(
        cls, problem: MixtureProblem, states: Components, rng: np.random.Generator
    ) -> Proposal:
        """One member for each state: the posterior given labels drawn from it.

        The largest component comes first. It is approximate unless the prior is conjugate.
        """
        prior, shape = problem.prior.distribution, problem.shape
        moments = labelled_moments(
            problem, states, (rng.random(problem.n_rows) for _ in states.means)
        )
        member, order = np.arange(len(states))[:, None], np.argsort(-moments.counts, axis=1)
        moments = Moments(*(part[member, order] for part in fields_of(moments).values()))
        states = states.reordered(order)
        if not problem.prior.is_closed:
            is_used = per_block(shape.pooled_counts(moments.counts) > 0)
            near = np.where(is_used, per_block(prior.df) * states.covariances, prior.scales)
            prior = replace(prior, scales=near)
        return cls(
            prior.updated(moments, states.terms.precisions), (moments.counts > 0).sum(axis=1)
        )

    def sample(self, rng: np.random.Generator, size: int) -> Components:
        """Draws in their members' own order, which a symmetric function can't tell from others."""
        return self.members[rng.integers(len(self.n_occupied), size=size)].sample(rng, 1)[0]

    def log_density(self, components: Components) -> Vector:
        """At each of a batch of components."""
        n_members, count, width = self.members.natural.shape
        natural = self.members.natural.reshape(-1, width).T
        # With these the Dirichlet is a product of gammas, each peaked at its own place's weight.
        tilts = -self.members.concentrations[0].sum() * np.exp(components.log_weights, order="C")
        sums = np.empty(len(components))
        for block in row_blocks(len(components), count * (n_members * count + width)):
            terms = components[block].terms.flat(conjugate=self.members.is_conjugate)
            scores = (terms.reshape(-1, width) @ natural).reshape(-1, count, n_members, count)
            sums[block] = log_sum_of_permanents(scores, tilts[block], self.n_occupied)
        return sums - math.log(n_members) - math.lgamma(count + 1)


def labelled_moments(
    problem: MixtureProblem, states: Components, uniforms: Iterable[Vector]
) -> Moments:
    """Of each component's rows, once each state has drawn their labels with its uniforms."""
    uniforms, parts = iter(uniforms), []
    for block in row_blocks(len(states), problem.n_rows, least=1):
        some = states[block].copied()
        own = np.array(list(itertools.islice(uniforms, len(some))))
        parts.append(_statistics_of_each(problem.columns, some.arrays, own))
    counts, sums, squares = map(np.concatenate, zip(*parts, strict=True))
    origins = np.where(counts[..., None] > 0, states.means, problem.prior.distribution.centres)
    return problem.shape.moments_about(origins, counts, sums, squares)


@compiled
def _statistics_of_each(columns: Matrix, states: Triple, uniforms: Matrix) -> Triple:
    log_weights, means, whiteners = states
    (n_states, count, dimension), size = means.shape, whiteners.shape[-1]
    counts, sums = np.empty(log_weights.shape), np.empty(means.shape)
    squares = np.empty((n_states, count, dimension // size, size, size))
    for at in range(n_states):
        state = log_weights[at], means[at], whiteners[at]
        found = accumulate_statistics(columns, state, uniforms[at])[1]
        copy(counts[at], found[0])
        copy(sums[at].ravel(), found[1].ravel())
        copy(squares[at].ravel(), found[2].ravel())
    return counts, sums, squares


def log_ratios(log_joint: Vector, log_proposal: Vector) -> Vector:
    """ln p − ln q, and −∞ wherever p is zero."""
    return log_joint - np.where(np.isfinite(log_joint), log_proposal, 0.0)
