"""A logistic regression on its data."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayesaudit.data.collinearity import collinearity_notes
from bayesaudit.data.dataset import Dataset
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError
from bayesaudit.formula.rows import Rows
from bayesaudit.models.classes import ClassifierProblem, class_codes, contrast_layout, draw_classes
from bayesaudit.models.distributions.predictive import LabelPredictive
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws, Layout, count_draws
from bayesaudit.models.linear.coefficients import with_ones
from bayesaudit.models.linear.level_scales import many_levels
from bayesaudit.models.logistic.coordinates import Coordinates
from bayesaudit.models.logistic.default_prior import level_scales, without_separating_tails
from bayesaudit.models.logistic.likelihood import SAFE_LOGIT, log_normaliser, with_reference
from bayesaudit.models.logistic.log_posterior import LogPosterior
from bayesaudit.models.logistic.prior import CoefficientPrior
from bayesaudit.models.logistic.separation import separating_direction
from bayesaudit.models.priors.gaussian import Normal
from bayesaudit.models.priors.marginals import Marginal
from bayesaudit.models.state import State, fields_of
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.blocks import for_each_block, row_blocks
from bayesaudit.numerics.linear_algebra import triangular
from bayesaudit.numerics.logspace import log_sum_exp
from bayesaudit.numerics.optimise import Mode

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True, eq=False)
class LogisticProblem(ClassifierProblem):
    """The log odds of each class against the first are linear in the design's columns."""

    prior: CoefficientPrior
    summary: SufficientStatistics
    """Of the predictors."""
    is_separable: bool = False

    def examined(self, rows: Rows | Dataset, *, adapts_prior: bool = False) -> LogisticProblem:
        """The same problem, knowing its mode and, from that, whether its classes are separable.

        The default prior depends on both, and is completed here if ``adapts_prior``. The caller
        hands over the ``rows``, because each reading checks that the user's array is unchanged.
        """
        prior, coordinates = self.prior, Coordinates(self.design, rows, self.summary, self.prior)
        log_posterior = self.narrow_log_posterior(coordinates)
        mode, basis = log_posterior.maximise(), log_posterior.likelihood.basis
        direction, its_basis = separating_direction(coordinates, log_posterior, mode)
        if adapts_prior and direction.any():
            prior = without_separating_tails(
                coordinates,
                prior.coefficients(mode.point[None], basis),
                prior.coefficients(direction[None], its_basis),
            )
        if adapts_prior and many_levels(self.design):
            scales = level_scales(self.design, log_posterior, mode.point)
            prior = dataclasses.replace(prior, basis=prior.basis * scales)
            scaled = log_posterior.scaled(np.tile(scales, prior.contrasts))
            mode = scaled.maximise(mode.point)
        problem = dataclasses.replace(self, prior=prior, is_separable=bool(direction.any()))
        vars(problem)["narrow_mode"] = mode, basis  # fills the cached property
        return problem

    @property
    def title(self) -> str:
        reference, *others = self.design.classes
        which = f"'{others[0]}'" if len(others) == 1 else "each class"
        return f"{self.titled('Logistic regression')} (log odds of {which} against '{reference}')"

    @functools.cached_property
    def layout(self) -> Layout:
        return contrast_layout(self.design.classes, self.design.coefficients)

    @property
    def n_rows(self) -> int:
        return self.summary.count

    @property
    def predictor_statistics(self) -> SufficientStatistics:
        return self.summary

    def to_pymc(self) -> pm.Model:
        import pymc as pm
        import pytensor.tensor as pt

        rows, prior, contrasts = self.rows, self.prior, len(self.design.classes) - 1
        columns = with_ones(rows.predictors, self.design.has_intercept)
        with pm.Model(coords={**self.layout.coords, "row": np.arange(len(rows))}) as model:
            if prior.mixture is not None:
                mean, factor = prior.moments()
                values = mean + pt.dot(prior.mixture.declare(), factor)
                weights = pm.Deterministic("coefficients", values, dims="coefficient")
            elif prior.is_proper:
                mean, factor = prior.moments()
                cholesky = triangular(factor).T
                weights = pm.MvNormal("coefficients", mean, chol=cholesky, dims="coefficient")
            else:
                weights = pm.Flat("coefficients", dims="coefficient")
                if not prior.is_flat:
                    squares = (pt.dot(prior.precision_factor, weights) ** 2).sum()
                    pm.Potential("penalty", -squares / 2)
            classes = class_codes(rows)
            if contrasts == 1:
                logits = pt.dot(columns, weights)
                pm.Bernoulli("class", logit_p=logits, observed=classes, dims="row")
            else:
                logits = pt.dot(columns, weights.reshape((contrasts, -1)).T)
                logits = pt.concatenate([pt.zeros((len(rows), 1)), logits], axis=1)
                pm.Categorical("class", logit_p=logits, observed=classes, dims="row")
        return model

    def findings(self) -> tuple[Finding, ...]:
        design, reasons = self.design, []
        if self.is_separable:
            reasons.append(
                f"The predictors separate the classes of '{design.responses[0]}', wholly or in "
                "part, so the data put no upper limit on some slopes: the prior sets their size. "
                "Read their signs rather than their sizes, or give a prior that you believe."
            )
        reasons += collinearity_notes(design, self.summary)
        return tuple(Finding("caution", reason) for reason in reasons)

    def check_evidence(self) -> None:
        if not self.prior.is_proper:
            raise InputError(
                "The prior is improper, so the evidence holds an arbitrary constant. Use the "
                "default prior or ba.priors.Normal, or compare by loo()."
            )

    @property
    def coordinates(self) -> Coordinates:
        """The training rows and the prior, which make the log posterior."""
        rows = self.dataset if self.dataset and self.dataset.is_out_of_core else self.rows
        return Coordinates(self.design, rows, self.summary, self.prior)

    def narrow_log_posterior(self, coordinates: Coordinates) -> LogPosterior:
        """That at a width of 1, in the fewest coordinates that hold its mode."""
        given, design = self.model.prior, self.design
        has_matrix = (
            given.arrays[1].ndim if isinstance(given, Normal) else isinstance(given, Mapping)
        )
        is_wide = 2 * (self.n_rows + len(design.classes)) < len(design.columns)
        if is_wide and not (self.prior.is_flat or has_matrix or many_levels(design)):
            return coordinates.in_row_space()
        return coordinates.log_posterior()

    @functools.cached_property
    def narrow_mode(self) -> tuple[Mode, Matrix]:
        """The mode at a width of 1, and the basis that it stands on."""
        log_posterior = self.narrow_log_posterior(self.coordinates)
        return log_posterior.maximise(), log_posterior.likelihood.basis

    def log_likelihood(self, draws: Draws, rows: Rows) -> Matrix:
        def score(some: Rows) -> Matrix:
            logits, codes = self._logits(weights, some.predictors), class_codes(some)
            if len(logits) == 1:  # Taking the own class as the reference halves the work.
                logits *= 1.0 - 2.0 * codes
                return -log_normaliser(logits)
            own = np.take_along_axis(logits, np.maximum(codes - 1, 0)[None, None], axis=0)[0]
            return own * (codes > 0) - log_normaliser(logits)

        weights = self._weights(draws)
        return self.blockwise(score, draws, rows)

    def predictive(self, draws: Draws, rows: Rows) -> LabelPredictive:
        held, weights, classes = count_draws(draws), self._weights(draws), self.design.classes
        log_shares = np.empty((len(classes), len(rows)))

        def average(block: slice) -> None:
            logits = self._logits(weights, rows.predictors[block])
            # One exponential a logit is enough while none can overflow or lose a class.
            if logits.min() > -SAFE_LOGIT and logits.max() < SAFE_LOGIT:
                odds = np.exp(logits)
                reference = 1 / (1 + odds.sum(axis=0))
                totals = np.vstack([reference.sum(0), np.einsum("cdn,dn->cn", odds, reference)])
                log_shares[:, block] = np.log(totals / held)
            else:
                each = with_reference(logits) - log_normaliser(logits)
                log_shares[:, block] = log_sum_exp(each, 1) - np.log(held)

        width = held * len(classes) + len(self.design.columns)
        for_each_block(average, row_blocks(len(rows), width))
        return LabelPredictive(classes, log_shares.T)

    def replicate(self, draws: Draws, rows: Rows, rng: np.random.Generator) -> Array:
        def draw(some: Rows) -> Matrix:
            logits = self._logits(weights, some.predictors)
            return draw_classes(with_reference(logits) - log_normaliser(logits), rng)

        weights = self._weights(draws)
        return self.blockwise(draw, draws, rows)[..., None]

    def draw_prior(self, rng: np.random.Generator, size: int) -> Draws:
        if not self.prior.is_proper:
            raise InputError("An improper prior can't be drawn from. Use the default or a Normal.")
        mean, factor = self.prior.moments()
        points = rng.standard_normal((size, len(mean)))
        if self.prior.mixture is not None:
            points *= self.prior.mixture.draw_widths(rng, size)
        return {"coefficients": mean + points @ factor}

    def prior_marginals(self) -> list[Marginal]:
        return self.prior.marginals()

    def log_prior(self, draws: Draws) -> Vector:
        return self.prior.log_density(draws["coefficients"])

    def widened(self, factor: float) -> LogisticProblem:
        prior = dataclasses.replace(
            self.prior, precision_factor=self.prior.precision_factor / factor
        )
        return dataclasses.replace(self, prior=prior)

    def with_rows(self, rows: Rows) -> LogisticProblem:
        dataset, summary = Dataset.of(self.design, rows), SufficientStatistics.of(rows.predictors)
        return dataclasses.replace(self, dataset=dataset, dropped=0, summary=summary).examined(rows)

    def _weights(self, draws: Draws) -> Array:
        """Shape (C, draws, coefficients of one class)."""
        flat = draws["coefficients"]
        by_class = flat.reshape(len(flat), len(self.design.classes) - 1, -1)
        return np.ascontiguousarray(by_class.swapaxes(0, 1))

    def _logits(self, weights: Array, predictors: Matrix) -> Array:
        """Shape (C, draws, n)."""
        logits = weights[..., int(self.design.has_intercept) :] @ predictors.T
        if self.design.has_intercept:
            logits += weights[..., :1]
        return logits

    def state(self) -> tuple[State, CoefficientPrior]:
        return fields_of(self.summary) | {"is_separable": self.is_separable}, self.prior
