"""A density close to the posterior that treats all labellings alike (Frühwirth-Schnatter 2004).

It is an even mixture of the posteriors given several sets of labels, each in all K! orders.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from bayesaudit.inference.mixture.accumulate import accumulate_statistics
from bayesaudit.inference.mixture.permanents import log_sum_of_permanents
from bayesaudit.models.mixture.components import Components
from bayesaudit.models.mixture.conjugate import DirichletNIW
from bayesaudit.models.mixture.problem import MixtureProblem
from bayesaudit.models.mixture.shape import per_block
from bayesaudit.numerics.arrays import Positions, Vector
from bayesaudit.numerics.blocks import row_blocks

MAX_COMPONENTS = 63
"""The sum over labellings holds a set of components in one integer."""


@dataclass(frozen=True, eq=False)
class Proposal:
    """``members`` is a batch of conditionals, each with its ``n_occupied`` components first."""

    members: DirichletNIW
    n_occupied: Positions

    @classmethod
    def around(
        cls, problem: MixtureProblem, states: Components, rng: np.random.Generator
    ) -> Proposal:
        """One member for each state: the posterior given labels drawn from it.

        The largest component comes first. It is approximate unless the prior is conjugate.
        """
        prior, shape = problem.prior, problem.shape
        each = (states[position].copied().arrays for position in range(len(states)))
        gathered = [
            accumulate_statistics(problem.columns, state, rng.random(problem.n_rows))[1]
            for state in each
        ]
        counts, sums, squares = map(np.array, zip(*gathered, strict=True))
        member, order = np.arange(len(states))[:, None], np.argsort(-counts, axis=1)
        counts, sums, squares = (part[member, order] for part in (counts, sums, squares))
        states, distribution = states.reordered(order), prior.distribution
        origins = np.where(counts[..., None] > 0, states.means, distribution.centres)
        if not prior.is_closed:
            is_used = per_block(shape.pooled_counts(counts) > 0)
            near = np.where(
                is_used, per_block(distribution.df) * states.covariances, distribution.scales
            )
            distribution = replace(distribution, scales=near)
        moments = shape.moments_about(origins, counts, sums, squares)
        return cls(distribution.updated(moments, states.terms.precisions), (counts > 0).sum(axis=1))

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
