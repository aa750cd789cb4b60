"""Draws under a conjugate prior, with a predictive density that is right far into the tails."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np

from bayesaudit.data.arrays import Vector
from bayesaudit.data.rows import Rows
from bayesaudit.models.logspace import log_sum_exp
from bayesaudit.models.mixture import scoring
from bayesaudit.models.mixture.belief import Belief
from bayesaudit.models.mixture.components import Components
from bayesaudit.models.mixture.proposal import Proposal
from bayesaudit.models.predictive import Predictive
from bayesaudit.models.sampled import SampledPosterior

if TYPE_CHECKING:
    from bayesaudit.models.mixture.problem import MixtureProblem


@dataclass(frozen=True, eq=False)
class LabelledPosterior(SampledPosterior):
    """Given the labels a new row is a mixture of Student-ts.

    An average of Gaussians over the draws would fall off far too fast at an outlier.
    """

    problem: MixtureProblem
    beliefs: Belief = field(kw_only=True)
    """The posterior given each of some draws of the labels."""

    @classmethod
    def of(
        cls,
        problem: MixtureProblem,
        draws: Components,
        chains: int | None,
        rng: np.random.Generator,
    ) -> Self:
        """From relabelled draws."""
        some = draws[:: -(-2 * len(draws) // problem.draws_for_predicting)]
        beliefs = Proposal.around(problem, some, rng).members
        return cls(problem, problem.frame.draws(draws), chains, beliefs=beliefs)

    def predictive(self, rows: Rows) -> Predictive:
        memberships = super().predictive(rows)
        assert isinstance(memberships, scoring.Memberships)
        joint = partial(scoring.student_log_joint, self.problem.frame, self.beliefs)
        return replace(memberships, joint=joint)

    def log_density(self, rows: Rows) -> Vector:
        frame = self.problem.frame
        return log_sum_exp(scoring.student_log_joint(frame, self.beliefs, rows.observed), 0)
