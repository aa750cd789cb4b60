"""The exact posterior of a generative classifier."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaudit.formula.rows import Rows
from bayesaudit.inference.closed_marginals import dirichlet_marginals, student_marginals
from bayesaudit.inference.gaussian_classifier.predictive import ClassDensities
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.solution import LeaveOneOut, Marginals, Posterior
from bayesaudit.models.classes import class_codes
from bayesaudit.models.distributions.inverse_gamma import inverse_gamma_marginal
from bayesaudit.models.distributions.predictive import LabelPredictive
from bayesaudit.models.gaussian_classifier.conjugate import ClassConjugate
from bayesaudit.models.gaussian_classifier.parameters import as_draws
from bayesaudit.models.gaussian_classifier.problem import (
    GaussianClassifierProblem,
    class_probabilities,
)
from bayesaudit.models.layout import Draws
from bayesaudit.numerics.arrays import Mask, Matrix, Vector
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.logspace import log_sum_exp


@dataclass(frozen=True, eq=False)
class ClassifierPosterior(Posterior):
    """Beta shares, Student-t means and inverse-gamma variances."""

    problem: GaussianClassifierProblem

    @cached_property
    def conjugate(self) -> ClassConjugate:
        """The prior, updated."""
        return self.problem.prior.updated(self.problem.statistics)

    @property
    def log_evidence(self) -> float:
        """Of the classes and the predictors."""
        return self.conjugate.log_evidence(self.problem.prior)

    def marginals(self, interval: float) -> Marginals:
        conjugate = self.conjugate
        shares = dirichlet_marginals(conjugate.concentration, interval)

        # Each variance is InverseGamma(freedom / 2, size² / 2).
        size = np.linalg.norm(conjugate.scale_root, axis=-1).reshape(len(conjugate.df), -1)
        freedom = conjugate.df - conjugate.block_shape[1] + 1
        units = np.array([inverse_gamma_marginal(one / 2, 0.5, interval) for one in freedom])
        sds = (units.T[..., None] * size).reshape(4, -1)

        # Each mean is Student-t.
        freedom = freedom[conjugate.group, None]
        scales = size[conjugate.group] / np.sqrt(conjugate.kappa[:, None] * freedom)
        centres = conjugate.origin + conjugate.offset
        means = student_marginals(freedom, centres, scales, interval).reshape(4, -1)
        return Marginals(*np.hstack([shares, means, sds]))

    def sample(self, rng: np.random.Generator, size: int) -> Draws:
        return as_draws(self.problem.covariance, *self.conjugate.sample(rng, size))

    def predictive(self, rows: Rows) -> LabelPredictive:
        joint = self.log_joint(rows.predictors, self.problem.used)
        return class_probabilities(self.problem.design.classes, joint)

    def log_joint(self, predictors: Matrix, columns: Mask) -> Matrix:
        """Shape (K, n): ln p(class, these columns of x)."""
        chosen = predictors if columns.all() else predictors[:, columns]
        densities = ClassDensities(self.conjugate.marginal(columns)).of(chosen)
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
        return self.conjugate.concentration / self.conjugate.concentration.sum()

    def leave_one_out(self, rows: Rows) -> LeaveOneOut:
        used, codes, scores = self.problem.used, class_codes(rows), np.empty(len(rows))
        densities, counts = (
            ClassDensities(self.conjugate.marginal(used)),
            self.conjugate.concentration,
        )
        for own in range(len(counts)):
            members, weights = np.flatnonzero(codes == own), self.problem.class_priors
            if weights is None:
                weights = counts - (np.arange(len(counts)) == own)
            for block in row_blocks(len(members), rows.predictors.shape[1] + len(weights)):
                joint = densities.left_out(rows.predictors[members[block]][:, used], own)
                joint += np.log(weights)[:, None]
                scores[members[block]] = joint[own] - log_sum_exp(joint, 0)
        return LeaveOneOut(scores, self.log_density(rows))


@dataclass(frozen=True, eq=False)
class GenerativeDraws(SampledPosterior, kind="draws of a generative classifier"):
    """Draws whose p(class | x) is a ratio of averages: a new x also bears on the parameters."""

    def log_density(self, rows: Rows) -> Vector:
        return self.predictive(rows).log_density(rows.observed)
