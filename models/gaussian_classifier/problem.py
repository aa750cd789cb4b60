"""A generative classifier on its data."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesaudit.data.collinearity import Dependence
from bayesaudit.data.dataset import Dataset
from bayesaudit.errors import InputError, quoted
from bayesaudit.formula import coding
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Rows
from bayesaudit.models.classes import ClassStatistics, GenerativeProblem, class_codes, draw_classes
from bayesaudit.models.distributions.inverse_wishart import log_determinant
from bayesaudit.models.distributions.predictive import LabelPredictive
from bayesaudit.models.findings import Finding
from bayesaudit.models.gaussian_classifier import parameters
from bayesaudit.models.gaussian_classifier.conjugate import ClassConjugate
from bayesaudit.models.gaussian_classifier.prior import definite_prior
from bayesaudit.models.layout import Draws, Layout
from bayesaudit.models.priors import marginals
from bayesaudit.models.priors.marginals import Marginal
from bayesaudit.models.state import State, fields_of
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Vector
from bayesaudit.numerics.blocks import for_each_block, row_blocks
from bayesaudit.numerics.logspace import log_sum_exp

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True, eq=False)
class GaussianClassifierProblem(GenerativeProblem):
    """Its evidence is of the classes and the predictors; its scores are of p(class | x)."""

    prior: ClassConjugate
    used: Mask
    """The columns that p(class | x) depends on; the others are integrated out."""
    class_priors: Vector | None = None
    """Shares for prediction, in place of those that the training rows suggest."""

    @property
    def covariance(self) -> str:
        """``"full"``, ``"diagonal"`` or ``"shared"``."""
        return self.model.covariance

    @property
    def title(self) -> str:
        return self.titled(f"Gaussian classifier, {self.covariance} covariance")

    @functools.cached_property
    def layout(self) -> Layout:
        return parameters.layout_of(self.design, self.covariance)

    def to_pymc(self) -> pm.Model:
        return parameters.declare(self.prior, self.covariance, self.layout, self.rows)

    @property
    def evidence_outcome(self) -> tuple[str, ...]:
        return (*self.outcome, *sorted(self.design.columns))

    @property
    def evidence_convention(self) -> str | None:
        """The default's scale and weight are tuned on the rows, and the evidence pays nothing."""
        is_tuned = self.model.prior is None
        return "the Gaussian classifier's default prior, which the rows tune" if is_tuned else None

    def findings(self) -> tuple[Finding, ...]:
        columns = self.design.columns
        if self.n_rows > len(columns):
            # The indicators of all a category's levels sum to one, by design.
            kept = _unimplied_columns(self.design)
            own = self.predictor_statistics.selected(kept)
            dependent = tuple(kept[at] for at in Dependence.of(own, len(kept), True).columns)
        elif self.covariance == "diagonal":  # so few rows make all columns collinear, harmlessly
            dependent = tuple(np.flatnonzero(self.predictor_statistics.sizes(True) == 0))
        else:
            reason = (
                f"{self.n_rows:,} rows can't determine the covariance of {len(columns):,} columns, "
                "so the prior does. Use covariance='diagonal', or fewer columns."
            )
            return (Finding("caution", reason),)
        if not dependent:
            return ()
        reason = (
            f"Constant or collinear columns: {quoted(columns[at] for at in dependent)}. They "
            "distort the evidence, and collinear ones the probabilities too. Drop some."
        )
        return (Finding("caution", reason),)

    def log_likelihood(self, draws: Draws, rows: Rows) -> Matrix:
        return self.scorer(draws)(rows)

    def scorer(self, draws: Draws) -> Callable[[Rows], Matrix]:
        # Though the posterior is of the joint model, 1 / E[1 / p(class | x, θ)] is exactly the
        # left-out p(class | x), so importance sampling takes these as it takes any other scores.
        def score(rows: Rows) -> Matrix:
            joint, codes = log_joint(rows.predictors), class_codes(rows)[None, None]
            return np.take_along_axis(joint, codes, axis=0)[0] - log_sum_exp(joint, 0)

        log_joint = self._log_joint(draws)
        return functools.partial(self.blockwise, score, draws)

    def predictive(self, draws: Draws, rows: Rows) -> LabelPredictive:
        joint, log_joint = np.empty((len(self.statistics), len(rows))), self._log_joint(draws)

        def average(block: slice) -> None:
            joint[:, block] = log_sum_exp(log_joint(rows.predictors[block]), 1)

        for_each_block(average, row_blocks(len(rows), draws["mean"].size, 1 << 22))
        return class_probabilities(self.design.classes, joint)

    def replicate(self, draws: Draws, rows: Rows, rng: np.random.Generator) -> Array:
        def draw(some: Rows) -> Matrix:
            joint = log_joint(some.predictors)
            return draw_classes(joint - log_sum_exp(joint, 0), rng)

        log_joint = self._log_joint(draws)
        return self.blockwise(draw, draws, rows)[..., None]

    def draw_prior(self, rng: np.random.Generator, size: int) -> Draws:
        return parameters.as_draws(self.covariance, *self.prior.sample(rng, size))

    def prior_marginals(self) -> list[Marginal]:
        prior = self.prior
        df = prior.df[0] - prior.block_shape[1] + 1
        sizes = np.linalg.norm(prior.scale_root[0], axis=-1).ravel()
        each = zip(
            prior.origin[0] + prior.offset[0], sizes / (df * prior.kappa[0]) ** 0.5, strict=True
        )
        means = [marginals.student_t(df, *own) for own in each]
        sds = [marginals.root_of_inverse_gamma(df / 2, size**2 / 2) for size in sizes]
        shares = marginals.dirichlet(prior.concentration)
        return shares + means * len(shares) + sds * len(prior.df)

    def log_prior(self, draws: Draws) -> Vector:
        return self.prior.log_density(*parameters.from_draws(draws))

    def log_top_prior(self, draws: Draws) -> Vector:
        """The prior's imagined rows alone. Its other powers of |Σ| are volume, not belief."""
        parts = parameters.from_draws(draws)
        power = self.prior.block_shape[1] + 1 + self.prior.sharing
        return self.prior.log_density(*parts) + power * log_determinant(parts[2]).sum((1, 2)) / 2

    def total_log_likelihood(self, draws: Draws) -> Vector:
        """Of the classes and the predictors: the posterior times the evidence, over the prior."""
        posterior = self.prior.updated(self.statistics)
        log_posterior = posterior.log_density(*parameters.from_draws(draws))
        return log_posterior + posterior.log_evidence(self.prior) - self.log_prior(draws)

    def widened(self, factor: float) -> GaussianClassifierProblem:
        prior = dataclasses.replace(self.prior, kappa=self.prior.kappa / factor**2)
        return dataclasses.replace(self, prior=prior)

    def simulated(self, draws: Draws, rng: np.random.Generator) -> Rows:
        """New predictors as well as new classes."""
        shares, means, roots = (part[0] for part in parameters.from_draws(draws))
        codes = rng.choice(len(shares), self.n_rows, p=shares)
        predictors = means[codes]
        for k, group in enumerate(self.prior.group):
            normals = rng.standard_normal((*self.prior.block_shape, np.count_nonzero(codes == k)))
            predictors[codes == k] += np.concatenate(roots[group] @ normals).T
        response = codes[:, None].astype(np.float64)
        return dataclasses.replace(self.rows, predictors=predictors, response=response)

    def updated(self, data: Any) -> GaussianClassifierProblem:
        return self._carried_to(super().updated(data))

    def refitted(self, dataset: Dataset) -> GaussianClassifierProblem:
        return self._carried_to(self.model.bind(dataset))

    def _carried_to(self, grown: GaussianClassifierProblem) -> GaussianClassifierProblem:
        if self.class_priors is not None and grown.design.classes != self.design.classes:
            raise InputError(
                f"The new rows make the classes {quoted(grown.design.classes)}, and the class "
                "priors cover fewer. Update the original fit, then call with_class_priors again."
            )
        model = self.model
        prior, used = definite_prior(
            model.prior, model.covariance, model.concentration, grown.design, grown.statistics
        )
        return dataclasses.replace(grown, prior=prior, used=used, class_priors=self.class_priors)

    def _log_joint(self, draws: Draws) -> Callable[[Matrix], Array]:
        """From predictors to an array shaped (K, draws, n)."""
        shares = draws["weight"] if self.class_priors is None else self.class_priors[None]
        with np.errstate(divide="ignore"):
            log_shares = np.log(shares).T[..., None]
        log_densities = parameters.log_densities(draws, self.used)
        return lambda predictors: log_densities(predictors) + log_shares

    def state(self) -> tuple[ClassStatistics, State]:
        use = {"used": self.used, "class_priors": self.class_priors}
        return self.statistics, fields_of(self.prior) | use


def class_probabilities(labels: tuple[Any, ...], log_joint: Matrix) -> LabelPredictive:
    """p(class | x), from ln p(class, x) shaped (K, n)."""
    # The largest is taken out first, or a row far from every class would lose the digits of 1.
    relative = log_joint - log_joint.max(axis=0)
    relative -= np.log(np.exp(relative).sum(axis=0))
    return LabelPredictive(labels, relative.T)


def _unimplied_columns(design: Design) -> list[int]:
    """The positions of all columns but a baseline's, where every level has an indicator."""
    if design.coding != "indicators":
        return list(range(len(design.columns)))
    flags = [
        any(choice)
        for term in design.blocks
        for block in term
        for choice in coding.combinations(
            [
                [at == one.baseline for at in one.positions(reduced)]
                for one, reduced in block.items()
            ]
        )
    ]
    return [at for at, is_baseline in enumerate(flags) if not is_baseline]
