"""Draws under a conjugate prior, whose densities integrate the parameters out given the labels."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from bayesaudit.formula.rows import Rows
from bayesaudit.inference.mixture.evidence import Proposal, labelled_moments
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.models.distributions.predictive import Predictive
from bayesaudit.models.mixture.components import Components
from bayesaudit.models.mixture.conjugate import DirichletNIW
from bayesaudit.models.mixture.likelihood import Memberships, responsibilities, student_log_joint
from bayesaudit.models.mixture.problem import MixtureProblem
from bayesaudit.models.state import State
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.logspace import log_sum_exp


@dataclass(frozen=True, eq=False)
class CollapsedPosterior(SampledPosterior, kind="mixture draws"):
    """Given the labels a new row is a mixture of Student-ts.

    An average of Gaussians over the draws would fall off far too fast at an outlier.
    """

    problem: MixtureProblem
    conditionals: DirichletNIW = field(kw_only=True)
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
        conditionals = Proposal.around(problem, some, rng).members
        return cls(problem, problem.units.draws(draws), chains, conditionals=conditionals)

    def predictive(self, rows: Rows) -> Predictive:
        memberships = super().predictive(rows)
        assert isinstance(memberships, Memberships)
        joint = partial(student_log_joint, self.problem.units, self.conditionals)
        return replace(memberships, joint=joint)

    def log_density(self, rows: Rows) -> Vector:
        units = self.problem.units
        return log_sum_exp(student_log_joint(units, self.conditionals, rows.observed), 0)

    def state(self) -> State:
        given_labels = self.conditionals.state()
        return {"draws": self.draws, "chains": self.chains, "given_labels": given_labels}

    @classmethod
    def restored(cls, problem: MixtureProblem, state: State) -> Self:
        conditionals = DirichletNIW(problem.shape, **state.pop("given_labels"))
        return cls(problem, **state, conditionals=conditionals)


def collapsed_scores(problem: MixtureProblem, draws: Components, columns: Matrix) -> Matrix:
    """Some training rows' log densities given the other rows and their labels, (draws, m).

    With the parameters integrated out, no component can owe its place to the row that is scored.
    """
    prior, every, rng = problem.prior.distribution, problem.columns, np.random.default_rng(0)
    places = [(each == every.T).all(axis=1).argmax() for each in columns.T]
    uniforms = np.empty((len(draws), 1, len(places)))

    def drawn(draw: int) -> Vector:
        uniforms[draw] = (of_all := rng.random(problem.n_rows))[places]
        return of_all

    moments = labelled_moments(problem, draws, map(drawn, range(len(draws))))
    conditionals = prior.updated(moments)
    scores, is_alone = np.empty((2, len(draws), len(places)))
    for block in row_blocks(len(draws), prior.centres.size * len(places)):
        # The same uniforms give these rows the labels that they had in the pass.
        passed = responsibilities(draws[block].terms, columns).cumsum(axis=1) >= uniforms[block]
        members = np.diff(passed, axis=1, prepend=False).astype(np.float64)
        scores[block] = conditionals[block].log_density_without(columns, members, prior)
        is_alone[block] = (members * moments.counts[block, :, None]).sum(axis=1) == 1
    # Without its only row, a component would be free to take a whole cluster, as no draw shows.
    return np.where(is_alone.mean(axis=0) > 0.5, np.nan, scores - problem.units.log_volume)
