"""The exact posterior of a generative classifier."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesaudit.formula.rows import Rows
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.solution import LeaveOneOut, Marginals, Posterior
from bayesaudit.models.classes import class_codes
from bayesaudit.models.distributions.predictive import LabelPredictive
from bayesaudit.models.gaussian_classifier.parameters import as_draws
from bayesaudit.models.layout import Draws
from bayesaudit.numerics.arrays import Mask, Matrix, Vector
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.logspace import log_sum_exp

if TYPE_CHECKING:
    from bayesaudit.models.gaussian_classifier.problem import GaussianClassifierProblem


def normalised(labels: tuple[Any, ...], log_joint: Matrix) -> LabelPredictive:
    """p(class | x), from ln p(class, x) shaped (K, n), which it overwrites."""
    log_joint -= log_joint.max(axis=0)
    log_joint -= np.log(np.exp(log_joint).sum(axis=0))
    return LabelPredictive(labels, log_joint.T)


@dataclass(frozen=True, eq=False)
class ExactPosterior(Posterior):
    """Beta shares, Student-t means and inverse-gamma variances."""

    problem: GaussianClassifierProblem

    def marginals(self, interval: float) -> Marginals:
        from scipy import special

        from bayesaudit.models.linear.noise_posterior import inverse_gamma_marginal

        belief, tails = self.problem.belief, np.array([[1 - interval], [1 + interval]]) / 2
        own, total = belief.concentration, belief.concentration.sum()
        share = own / total
        share_sd = np.sqrt(share * (total - own) / total / (total + 1))
        shares = [share, share_sd, *special.betaincinv(own, total - own, tails)]

        # Each variance is InverseGamma(freedom / 2, size² / 2).
        size = np.linalg.norm(belief.root, axis=-1).reshape(len(belief.df), -1)
        freedom = belief.df - belief.block_shape[1] + 1
        units = np.array([inverse_gamma_marginal(one / 2, 0.5, interval) for one in freedom])
        sds = (units.T[..., None] * size).reshape(4, -1)

        # Each mean is Student-t.
        freedom = freedom[belief.group, None]
        spread = size[belief.group] / np.sqrt(belief.kappa)[:, None]
        centre = belief.origin + belief.offset
        sd = np.where(freedom > 2, spread / np.sqrt(np.maximum(freedom - 2, 1e-300)), np.inf)
        limits = centre + spread / np.sqrt(freedom) * special.stdtrit(freedom, tails[..., None])
        means = np.reshape([centre, sd, *limits], (4, -1))
        return Marginals(*np.hstack([shares, means, sds]))

    def sample(self, rng: np.random.Generator, size: int) -> Draws:
        return as_draws(self.problem.covariance, *self.problem.belief.sample(rng, size))

    def predictive(self, rows: Rows) -> LabelPredictive:
        joint = self.log_joint(rows.predictors, self.problem.used)
        return normalised(self.problem.design.classes, joint)

    def log_joint(self, predictors: Matrix, columns: Mask) -> Matrix:
        """Shape (K, n): ln p(class, these columns of x)."""
        chosen = predictors if columns.all() else predictors[:, columns]
        densities = self.problem.belief.marginal(columns).log_densities(chosen)
        densities += np.log(self.shares)[:, None]
        return densities

    def log_joint_of_present(self, predictors: Matrix) -> Matrix:
        """The same with each row's NaN columns integrated out, one pattern of gaps at a time."""
        present = ~np.isnan(predictors) & self.problem.used
        packed = np.ascontiguousarray(np.packbits(present, axis=1))
        patterns = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True)[1]
        order, joint = np.argsort(patterns), np.tile(np.log(self.shares)[:, None], len(predictors))
        for rows in np.split(order, np.flatnonzero(np.diff(patterns[order])) + 1):
            if len(rows) and present[rows[0]].any():
                joint[:, rows] = self.log_joint(predictors[rows], present[rows[0]])
        return joint

    @property
    def shares(self) -> Vector:
        """The probability of each class before x is seen."""
        if self.problem.class_priors is not None:
            return self.problem.class_priors
        return self.problem.belief.concentration / self.problem.belief.concentration.sum()

    def leave_one_out(self, rows: Rows) -> LeaveOneOut:
        used, codes, scores = self.problem.used, class_codes(rows), np.empty(len(rows))
        belief = self.problem.belief.marginal(used)
        for own in range(len(belief.kappa)):
            members, weights = np.flatnonzero(codes == own), self.problem.class_priors
            if weights is None:
                weights = belief.concentration - (np.arange(len(belief.kappa)) == own)
            for block in row_blocks(len(members), rows.predictors.shape[1] + len(weights)):
                joint = belief.log_densities_without(rows.predictors[members[block]][:, used], own)
                joint += np.log(weights)[:, None]
                scores[members[block]] = joint[own] - log_sum_exp(joint, 0)
        return LeaveOneOut(scores, self.log_density(rows))


@dataclass(frozen=True, eq=False)
class GenerativeDraws(SampledPosterior, kind="draws of a generative classifier"):
    """Draws whose p(class | x) is a ratio of averages: a new x also bears on the parameters."""

    def log_density(self, rows: Rows) -> Vector:
        return self.predictive(rows).log_density(rows.observed)
