"""A generalised linear or multilevel model on its data."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesaudit.data.dataset import Dataset
from bayesaudit.errors import InputError
from bayesaudit.formula.design import Design
from bayesaudit.formula.encoding import Encoded
from bayesaudit.formula.multilevel import RandomEffects
from bayesaudit.formula.rows import Rows, copies_of
from bayesaudit.models.distributions.predictive import LabelPredictive, Predictive
from bayesaudit.models.distributions.scale_mixture import ScaleMixture
from bayesaudit.models.findings import Finding
from bayesaudit.models.glm.declaration import declare
from bayesaudit.models.glm.families import Family
from bayesaudit.models.glm.likelihood import RowLikelihood
from bayesaudit.models.glm.named_prior import prior_marginals
from bayesaudit.models.glm.parameters import Parameters
from bayesaudit.models.glm.predictive import FamilyMixture
from bayesaudit.models.glm.predictor import (
    EffectTerm,
    GroupTerm,
    LatentValues,
    LinearPredictor,
    SmoothTerm,
)
from bayesaudit.models.glm.prior import GLMPrior
from bayesaudit.models.glm.series import Series, Spacing, carried
from bayesaudit.models.glm.totals import check_response
from bayesaudit.models.layout import Draws, Layout, count_draws
from bayesaudit.models.priors.marginals import Marginal
from bayesaudit.models.problem import Problem
from bayesaudit.models.state import State, fields_of
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Vector
from bayesaudit.numerics.blocks import for_each_block, row_blocks
from bayesaudit.numerics.logspace import LOG_2PI

if TYPE_CHECKING:
    import pymc as pm

_MIN_NEW_EFFECTS = 4000
"""A new level's effect is integrated out over at least so many values."""
_MAX_REPEATED_ROWS = 100_000
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True, eq=False)
class GLMProblem(Problem):
    """η = offset + Xβ + Σ Zu, and each row's response follows the family given its η.

    Its draws hold each term's effects u, and not the declaration's standard normals.
    """

    model: Any
    design: Design
    dataset: Dataset | None
    family: Family
    prior: GLMPrior
    row_count: int
    spacing: Spacing | None = None
    """Of ``ar1``."""
    doubts: tuple[str, ...] = ()
    """What is wrong with the design, in plain words."""
    is_separable: bool = False
    """Whether the likelihood keeps rising as some coefficients grow."""
    template: GLMProblem | None = None
    """A problem that differs only in its responses, and whose graphs can serve this one."""

    def __getstate__(self) -> State:
        """Without what is cached, which holds graphs."""
        return fields_of(self) | {"template": None}

    def state(self) -> tuple[State, GLMPrior]:
        names = ("family", "row_count", "spacing", "doubts", "is_separable")
        return {name: getattr(self, name) for name in names}, self.prior

    @classmethod
    def restored(cls, model: Any, design: Design, facts: State, prior: State) -> GLMProblem:
        """The reverse of `state`."""
        facts["family"] = Family(**facts["family"])
        facts["spacing"] = facts["spacing"] and Spacing(**facts["spacing"])
        return cls(model, design, None, prior=GLMPrior.restored(prior), **facts)

    @property
    def title(self) -> str:
        family, classes = self.family, self.design.classes
        which = f" (the chance of '{classes[1]}')" if family.name == "bernoulli" else ""
        return f"GLM, {family.name} with {family.link} link: {self.model.formula}{which}"

    @property
    def n_rows(self) -> int:
        return self.row_count

    @cached_property
    def parameters(self) -> Parameters:
        design, prior = self.design, self.prior
        return Parameters(
            design.columns if prior.cuts else design.coefficients,
            design.random_effects,
            tuple(prior.shapes),
            {name: each.arguments[0] for name, each in prior.shapes.items() if each.is_known},
            prior.cuts.count if prior.cuts else 0,
            prior.ar1 is not None,
        )

    @property
    def layout(self) -> Layout:
        return self.parameters.layout

    def to_pymc(self) -> pm.Model:
        rows, series = self.declared_rows, self.series if self.spacing else None
        model = self.design.responses[0], self.family, self.parameters, self.prior
        return declare(*model, rows, self.predictor(rows), self.likelihood(rows), series)

    @property
    def declared_rows(self) -> Rows:
        """Those that occur. A few Gaussian rows are repeated, which keeps their closed forms."""
        rows = self.rows
        if rows.frequencies is None:
            return rows
        if self.family.name != "gaussian" or rows.frequencies.sum() > _MAX_REPEATED_ROWS:
            return rows.take(rows.frequencies > 0)
        return replace(rows.take(copies_of(rows.frequencies)), frequencies=None)

    def findings(self) -> tuple[Finding, ...]:
        return tuple(Finding("caution", reason) for reason in self.doubts)

    # The rows and the parameters as arrays

    def encode(self, data: Any, *, response: bool) -> Encoded:
        encoded = super().encode(data, response=response)
        if response:
            check_response(self.family, self.design, encoded.rows)
        return encoded

    def likelihood(self, rows: Rows) -> RowLikelihood:
        """Of rows that have a response. Under ``ar1`` it is not the whole likelihood."""
        frequencies = np.ones(len(rows)) if rows.frequencies is None else rows.frequencies
        family, response = self.family, np.ascontiguousarray(rows.observed[:, 0])
        return RowLikelihood(family.kernel_name, family.link, response, sizes_of(rows), frequencies)

    def predictor(self, rows: Rows) -> LinearPredictor:
        """A level that training never saw is numbered from ``n_levels`` up."""
        ones = len(self.parameters.coefficients) - len(self.design.columns)
        fixed = np.hstack([np.ones((len(rows), ones)), rows.predictors])
        terms = tuple(_term(term, rows) for term in self.parameters.terms)
        offset = np.zeros(len(rows)) if rows.offset is None else rows.offset
        return LinearPredictor(offset, fixed, terms)

    def from_free(self, free: Draws) -> Draws:
        """From the draws of the declaration's free variables, to its own."""
        return self.prior.from_free(self.parameters, free)

    def eta(self, draws: Draws, rows: Rows, rng: np.random.Generator | None = None) -> Matrix:
        """Shape (draws, n). A new level's effects are spread evenly over their population, row by
        row, and are zero for a single draw; or with ``rng`` they are drawn, once for each level.
        """
        eta, variance = self._eta_moments(draws, rows, rng)
        if variance is None:
            return eta
        return eta + np.sqrt(variance) * _even_scores(len(eta))[:, None]

    def expected(self, draws: Draws, rows: Rows) -> Matrix:
        """The response's mean, shaped (draws, n): of two classes, the second's probability; of
        ordered ones, the mean of their numbers, or else of their ranks from 1.
        """
        eta, shapes = self.eta(draws, rows), self.parameters.shapes_in(draws)
        if self.family.name != "ordinal":
            return self.family.mean(eta, shapes, sizes_of(rows))
        classes = self.design.classes
        is_text = any(isinstance(label, str) for label in classes)
        scores = np.arange(1.0, len(classes) + 1) if is_text else np.array(classes, float)
        above = self.family.inverse_link(eta[..., None] - shapes[:, None])
        return scores[0] + above @ np.diff(scores)

    def _eta_moments(
        self, draws: Draws, rows: Rows, rng: np.random.Generator | None = None
    ) -> tuple[Matrix, Matrix | None]:
        """η without the effects of new levels, and their variance, if there are any."""
        predictor, parameters, variance = self.predictor(rows), self.parameters, None
        effects = [draws[f"{key}_effects"] for key in parameters.keys]
        values = LatentValues(parameters.beta(draws), np.empty((0, 0)), effects=effects)
        eta = values.eta(replace(predictor, terms=tuple(map(_known_levels, predictor.terms))))
        for key, term in zip(parameters.keys, predictor.terms, strict=True):
            if isinstance(term, SmoothTerm) or not (is_new := term.levels >= term.n_levels).any():
                continue
            spread = term.covariates[is_new] @ parameters.loading(draws, key)
            if rng is None:
                variance = np.zeros_like(eta) if variance is None else variance
                variance[:, is_new] += np.vecdot(spread, spread)
            else:
                distinct, which = np.unique(term.levels[is_new], return_inverse=True)
                z = rng.standard_normal((len(eta), len(distinct), term.width))
                eta[:, is_new] += np.vecdot(spread, z[:, which])
        return eta, variance

    # Scoring, prediction and simulation

    def log_likelihood(self, draws: Draws, rows: Rows) -> Matrix:
        """A row counts once, whatever its frequency. Under ``ar1`` it is given the training rows
        at all other times.
        """
        if self.family.name == "gaussian":
            return _normal_scores(rows, *self._normal(draws, rows))
        shapes = self.parameters.shapes_in(draws)
        return self.likelihood(rows).evaluate(self.eta(draws, rows), shapes)[0]

    def log_density(self, draws: Draws, rows: Rows) -> Vector:
        return super().log_density(self._enough(draws, rows), rows)

    def total_log_likelihood(self, draws: Draws) -> Vector:
        total, rows = np.zeros(count_draws(draws)), self.rows
        before, steps = self.series.predecessors() if self.spacing else (None, None)
        for block in row_blocks(len(rows), len(total)):
            some = rows.take(block)
            if before is None or steps is None:
                scores = self.log_likelihood(draws, some)
            else:
                kept = carried(draws["ar1"], steps[block])
                mean = self.eta(draws, some) + kept * self._errors(draws, rows.take(before[block]))
                sds = self.parameters.shapes_in(draws) * np.sqrt(1 - kept**2)
                scores = _normal_scores(some, mean, sds)
            total += scores.sum(axis=1) if some.frequencies is None else scores @ some.frequencies
        return total

    def predictive(self, draws: Draws, rows: Rows) -> Predictive:
        draws = self._enough(draws, rows)
        count, shapes = count_draws(draws), self.parameters.shapes_in(draws)

        def components(block: slice) -> tuple[Matrix, Matrix]:
            means, sds = self._normal(draws, rows.take(block))
            return means.T, sds.T

        if self.family.name == "gaussian":
            return ScaleMixture(len(rows), components, np.full(count, 1 / count))
        if self.design.classes:
            return self._labels(draws, rows)
        return FamilyMixture(
            self.family,
            lambda block: self.eta(draws, rows.take(block)),
            shapes,
            sizes_of(rows),
            lambda response: self.log_density(draws, replace(rows, response=response)),
        )

    def replicate(self, draws: Draws, rows: Rows, rng: np.random.Generator) -> Array:
        eta, shapes = self.eta(draws, rows, rng), self.parameters.shapes_in(draws)
        if self.spacing is None:
            return self.family.draw(rng, eta, shapes, sizes_of(rows))[..., None]
        if self.series.overlaps(rows):
            errors = Series(self.design, self.spacing, rows).draw(draws["ar1"], rng)
            return (eta + shapes * errors)[..., None]
        # Other times continue the training series: draw both, then condition on its own errors.
        both = Rows.joined(
            [replace(rows, response=np.zeros((len(rows), 1)), log_jacobian=None), self.rows]
        )
        errors = shapes * Series(self.design, self.spacing, both).draw(draws["ar1"], rng)
        eta += errors[:, : len(rows)]
        for near, weights in self.series.interpolation(draws["ar1"], rows)[0]:
            observed = self._errors(draws, self.rows.take(near))
            eta += weights * (observed - errors[:, len(rows) + near])
        return eta[..., None]

    def is_representable(self, rows: Rows) -> bool:
        support = self.family.distribution.support
        low, high = support.representable if support else (-np.inf, np.inf)
        return bool(low <= rows.observed.min() and rows.observed.max() <= high)

    def _normal(self, draws: Draws, rows: Rows) -> tuple[Matrix, Matrix]:
        """The means of Gaussian rows, and sds that broadcast to them."""
        means, variance = self._eta_moments(draws, rows)
        sds = self.parameters.shapes_in(draws)
        sds = sds if rows.weights is None else sds / sizes_of(rows)
        if self.spacing:
            neighbours, share = self.series.interpolation(draws["ar1"], rows)
            sds = sds * np.sqrt(share)
            for near, weights in neighbours:
                means += weights * self._errors(draws, self.rows.take(near))
        return means, sds if variance is None else np.sqrt(sds**2 + variance)

    def _errors(self, draws: Draws, rows: Rows) -> Matrix:
        return rows.observed[:, 0] - self.eta(draws, rows)

    def _labels(self, draws: Draws, rows: Rows) -> LabelPredictive:
        classes = self.design.classes
        scores = np.empty((len(rows), len(classes)))
        cuts = self.parameters.shapes_in(draws).T[:, :, None]

        def average(block: slice) -> None:
            eta = self.eta(draws, rows.take(block))
            if self.family.link == "cloglog":
                rate = np.exp(np.minimum(eta, 300))
                scores[block] = np.mean([np.exp(-rate), -np.expm1(-rate)], axis=1).T
                return
            # Each class is a difference of the nearer tails, so that a rare one keeps its digits.
            gaps = cuts - eta if len(cuts) else -eta[None]
            tails = self.family.inverse_link(-np.abs(gaps))
            below = np.where(gaps < 0, tails, 1 - tails).mean(axis=1).T
            above = np.where(gaps < 0, 1 - tails, tails).mean(axis=1).T
            rising = np.diff(below, prepend=0.0, append=1.0)
            falling = -np.diff(above, prepend=1.0, append=0.0)
            scores[block] = np.where(np.cumsum(rising, axis=1) < 0.5, rising, falling)

        for_each_block(average, row_blocks(len(rows), count_draws(draws) * len(classes)))
        return LabelPredictive(classes, np.log(np.maximum(scores, 1e-300)))

    def _enough(self, draws: Draws, rows: Rows) -> Draws:
        """Few draws are repeated, so that each copy can give a new level another effect."""
        copies = _MIN_NEW_EFFECTS // count_draws(draws)
        if copies < 2 or rows.groups is None or self.family.name == "gaussian":
            return draws
        if (rows.groups < [len(each) for each in self.design.group_levels.values()]).all():
            return draws
        if copies == _MIN_NEW_EFFECTS:  # A point estimate's effects take no memory to repeat.
            return {name: np.broadcast_to(v, (copies, *v.shape[1:])) for name, v in draws.items()}
        return {name: values.repeat(copies, axis=0) for name, values in draws.items()}

    @cached_property
    def series(self) -> Series:
        """The training rows in time."""
        assert self.spacing is not None
        if self.dataset is None:
            raise InputError(
                "With ar1(), a row is predicted from the training rows next to it in time, and "
                "this fit does not hold them. Save it with rows=True."
            )
        return Series(self.design, self.spacing, self.rows)

    @property
    def has_scales(self) -> bool:
        """Whether it has group terms, splines or ``ar1``, which tie its rows together."""
        return bool(self.parameters.terms or self.spacing)

    @property
    def has_dependent_rows(self) -> bool:
        return self.spacing is not None

    def atoms(self) -> Mask:
        return np.full(self.n_rows, self.family.is_discrete)

    # The prior

    def check_posterior(self) -> None:
        """Refuse a flat prior where the rows leave some coefficients free."""
        if self.prior.coefficients.is_flat and self.doubts:
            raise InputError(
                f"Under a flat prior there is no posterior. {self.doubts[0]} Or use the default."
            )

    def check_evidence(self) -> None:
        if not self.prior.is_proper:
            raise InputError(
                "The prior is improper, so the evidence holds an arbitrary constant. Use the "
                "default prior or ba.priors.Normal, or compare by loo()."
            )

    def draw_prior(self, rng: np.random.Generator, size: int) -> Draws:
        if not self.prior.is_proper:
            raise InputError("An improper prior can't be drawn from. Use the default or a Normal.")
        return self.from_free(self.prior.draw_free(self.parameters, rng, size))

    def prior_marginals(self) -> list[Marginal]:
        return prior_marginals(self.prior, self.parameters)

    def log_prior_given_scales(self, weights: Vector, value: float, draws: Draws) -> Vector | None:
        own = self.prior.coefficients
        if weights[len(own.mean) :].any():
            return None
        along = weights[: len(own.mean)]
        sd = np.linalg.norm(along @ own.factor)
        return np.full(
            count_draws(draws), -(((value - along @ own.mean) / sd) ** 2 + LOG_2PI) / 2 - np.log(sd)
        )

    def log_top_prior(self, draws: Draws) -> Vector:
        return self.prior.log_density(self.parameters.values(draws))

    def log_prior(self, draws: Draws) -> Vector:
        """With the declaration's standard normals for the effects."""
        total, free = self.log_top_prior(draws), self.prior.to_free(self.parameters, draws)
        for key in self.parameters.keys:
            total -= (free[f"{key}_z"] ** 2 + LOG_2PI).sum(axis=(1, 2)) / 2
        return total

    def widened(self, factor: float) -> GLMProblem:
        return replace(self, prior=self.prior.widened(factor), template=None)

    # Other rows

    def with_rows(self, rows: Rows) -> GLMProblem:
        own = None if self.dataset is None or self.spacing else vars(self.rows)
        is_alike = own and all(own[k] is v for k, v in vars(rows).items() if k != "response")
        return replace(
            self,
            dataset=Dataset.of(self.design, rows),
            row_count=len(rows),
            template=(self.template or self) if is_alike else None,
        )


def sizes_of(rows: Rows) -> Vector:
    """See `RowLikelihood.sizes`."""
    if rows.trials is not None:
        return rows.trials
    return np.ones(len(rows)) if rows.weights is None else np.sqrt(rows.weights)


def _term(term: RandomEffects, rows: Rows) -> EffectTerm:
    assert rows.covariates is not None
    columns = rows.covariates[:, term.covariates]
    if term.group is None or rows.groups is None:
        return SmoothTerm(columns)
    levels = np.ascontiguousarray(rows.groups[:, term.group])
    if not term.is_smooth:
        ones = np.ones((len(rows), int(term.has_intercept)))
        return GroupTerm(levels, np.hstack([ones, columns]), term.n_levels)
    basis = np.zeros((len(rows), len(term.levels), columns.shape[1]))
    basis[np.arange(len(rows)), levels] = columns
    return SmoothTerm(basis.reshape(len(rows), term.n_levels))


def _known_levels(term: EffectTerm) -> EffectTerm:
    """The term, in which a level that training never saw has no effect."""
    if isinstance(term, SmoothTerm):
        return term
    is_known = term.levels < term.n_levels
    return GroupTerm(term.levels * is_known, term.covariates * is_known[:, None], term.n_levels)


def _normal_scores(rows: Rows, means: Matrix, sds: Matrix) -> Matrix:
    return -0.5 * ((rows.observed[:, 0] - means) / sds) ** 2 - (np.log(sds) + LOG_2PI / 2)


def _even_scores(count: int) -> Vector:
    """The normal's quantiles, in an order that puts neighbours far apart."""
    from scipy.special import ndtri

    return ndtri((np.argsort(np.argsort(np.arange(count) * _GOLDEN_RATIO % 1)) + 0.5) / count)
