"""A posterior in closed form: the variational one, or the exact one of a single component."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bayesaudit.data.arrays import Array, Matrix
from bayesaudit.data.rows import Rows
from bayesaudit.models.layout import Draws
from bayesaudit.models.mixture import scoring
from bayesaudit.models.mixture.belief import Belief
from bayesaudit.models.mixture.components import Components
from bayesaudit.models.mixture.shape import diagonals, per_block
from bayesaudit.models.predictive import Predictive
from bayesaudit.models.solution import Marginals, Posterior

if TYPE_CHECKING:
    from bayesaudit.models.mixture.problem import MixtureProblem

_MOST_DRAWS, _LEAST_DRAWS, _MOST_NUMBERS = 4000, 400, 4_000_000


@dataclass(frozen=True, eq=False)
class BeliefPosterior(Posterior):
    """Only the correlations, and the predictive under independent priors, need draws."""

    problem: MixtureProblem
    belief: Belief
    seed: int

    @cached_property
    def components(self) -> Components:
        """The draws that stand in where there is no closed form."""
        size = np.clip(_MOST_NUMBERS // self.belief.scales.size, _LEAST_DRAWS, _MOST_DRAWS)
        return self.belief.sample(np.random.default_rng(self.seed), int(size))

    def expectations(self) -> tuple[Array, Array, Array]:
        """The mean weights, means and covariance blocks, in standard units.

        Where a covariance has no mean, the inverse of its mean precision stands in.
        """
        belief = self.belief
        spare = belief.df - belief.shape.size - 1
        blocks = belief.scales / per_block(np.where(spare > 0, spare, belief.df))
        return belief.concentrations / belief.concentrations.sum(), belief.centres, blocks

    def marginals(self, interval: float) -> Marginals:
        frame, tails = self.problem.frame, np.array([1 - interval, 1 + interval]) / 2
        means = self._of_means(tails) * frame.scale
        means[[0, 2, 3]] += frame.origin
        parts = {
            "weight": self._of_weights(tails),
            "mean": means,
            "sd": self._of_sds(tails) * frame.block_scale,
        }
        if frame.shape.size > 1:
            drawn = frame.draws(self.components)["correlation"]
            moments = [drawn.mean(axis=0), drawn.std(axis=0, ddof=1)]
            parts["correlation"] = np.array([*moments, *np.quantile(drawn, tails, axis=0)])
        return Marginals(*self.problem.layout.flatten(parts))

    def sample(self, rng: np.random.Generator, size: int) -> Draws:
        return self.problem.frame.draws(self.belief.sample(rng, size))

    def predictive(self, rows: Rows) -> Predictive:
        return scoring.Memberships.of(self._log_joint, rows.observed)

    def _log_joint(self, values: Matrix) -> Matrix:
        frame, belief = self.problem.frame, self.belief
        if not belief.is_conjugate:
            draws = self.components[: self.problem.draws_for_predicting]
            return scoring.log_joint(frame, draws, values)
        return scoring.student_log_joint(frame, belief[None], values)

    def _of_weights(self, tails: Array) -> Array:
        """Like the next two: the mean, sd and two quantiles along the first axis."""
        from scipy.special import betaincinv

        own, total = self.belief.concentrations, self.belief.concentrations.sum()
        sds = np.sqrt(own * (total - own) / (total + 1)) / total
        return np.array([own / total, sds, *betaincinv(own, total - own, tails[:, None])])

    def _of_means(self, tails: Array) -> Array:
        from scipy.special import ndtri, stdtrit

        belief, shape, tails = self.belief, self.belief.shape, tails[:, None, None]
        if belief.is_conjugate:
            df = (belief.df - shape.size + 1)[:, None]
            spreads = diagonals(shape.spread(belief.scales)).reshape(belief.centres.shape)
            scales = np.sqrt(spreads / (belief.strengths[:, None] * df))
            sds = scales * np.where(df > 2, np.sqrt(df / np.maximum(df - 2, 1e-100)), np.inf)
            steps = stdtrit(df, tails)
        else:
            sds = scales = np.sqrt(diagonals(np.linalg.inv(belief.strengths)))
            steps = ndtri(tails)
        return np.array([belief.centres, sds, *(belief.centres + scales * steps)])

    def _of_sds(self, tails: Array) -> Array:
        """Each variance is inverse-gamma."""
        from scipy.special import gammainccinv, poch

        halves = (self.belief.df - self.belief.shape.size + 1)[:, None, None] / 2
        roots = np.sqrt(diagonals(self.belief.scales) / 2)
        means = np.where(halves > 0.5, poch(halves, -0.5), np.inf)
        # With very many rows the two moments cancel, and the leading term is the more accurate.
        usable = np.clip(halves, 1 + 1e-9, 1e7)
        sds = np.sqrt(1 / (usable - 1) - poch(usable, -0.5) ** 2)
        sds = np.where(halves > 1, np.where(halves > 1e7, 0.5 / halves, sds), np.inf)
        limits = gammainccinv(halves, tails[:, None, None, None]) ** -0.5
        return roots * np.array([means, sds, *limits])
