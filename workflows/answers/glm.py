"""The expected response of a GLM."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError
from bayesaudit.formula.evaluation import Scope, Use, uses
from bayesaudit.formula.expressions import Column, Node
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.io.columns import DataTable
from bayesaudit.models.layout import count_draws
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Vector
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.workflows.answers.estimates import of_draws, of_mixture
from bayesaudit.workflows.answers.regressions import Regression, expit, linear_slope
from bayesaudit.workflows.answers.responses import on_scale

if TYPE_CHECKING:
    from bayesaudit.models.glm.problem import GLMProblem

_REACH, _MAX_STEEPNESS = 6.0, 30.0


class Generalised(Regression):
    """Its inputs are η; the variance of the effects that are integrated out, if any; its shapes.

    Its `coefficients` go on past the design's: with each term's effects, and a 1 for the offset.
    """

    @property
    def problem(self) -> GLMProblem:
        return cast("GLMProblem", self.fit.problem)

    @property
    def columns(self) -> tuple[str, ...]:
        formula = self.design.formula
        series = formula.autoregression
        nodes = [*formula.extra_nodes, *formula.slope_factors.values()]
        nodes += [group.grouping for group in formula.group_terms]
        others = (name for node in nodes if node is not series for name in node.variables)
        return tuple(dict.fromkeys([*self.design.variables, *others]))

    @property
    def is_ordinal(self) -> bool:
        return self.problem.family.name == "ordinal"

    @property
    def outputs(self) -> tuple[Any, ...]:
        return self.design.responses if self.is_ordinal else super().outputs

    @property
    def name(self) -> str:
        if trials := self.design.formula.trials:
            return f"P({trials.operands[0].text})"
        return self.design.responses[0] if self.is_ordinal else super().name

    @property
    def is_probability(self) -> bool:
        return self.problem.family.name in ("bernoulli", "binomial", "beta")

    @property
    def is_linear(self) -> bool:
        return self.problem.family.link == "identity"

    @cached_property
    def statistics(self) -> SufficientStatistics | None:
        if not self.problem.doubts or self.problem.dataset is None:
            return None
        return self.problem.dataset.reduce(_of_predictors, SufficientStatistics.merged)

    @property
    def n_weights(self) -> int:
        terms = self.problem.parameters.terms
        return self.width + sum(len(term.effects) * term.n_levels for term in terms) + 1

    @cached_property
    def coefficients(self) -> Array:
        values, count = self.problem.parameters.values(self.draws), count_draws(self.draws)
        cut_origin = np.zeros((count, self.width - values.beta.shape[1]))
        effects = (each.reshape(count, -1) for each in values.effects)
        return np.hstack([cut_origin, values.beta, *effects, np.ones((count, 1))]).T.copy()[None]

    @cached_property
    def shapes(self) -> Matrix:
        shapes = self.problem.parameters.shapes_in(self.draws).T
        matter = self.is_ordinal or self.problem.family.name == "zero_inflated_poisson"
        return shapes if matter else shapes[:0]

    def of_rows(self, rows: Rows) -> Array:
        return self.problem.expected(self.draws, rows).T[None]

    def predicted(self, rows: Rows, interval: float) -> Array:
        if isinstance(self.fit.posterior, SampledPosterior) or not self.is_linear:
            return super().predicted(rows, interval)
        # A closed form is exact for the rows whose levels it has seen.
        counts = [len(levels) for levels in self.design.group_levels.values()]
        is_new = (
            np.zeros(len(rows), bool) if rows.groups is None else (rows.groups >= counts).any(1)
        )
        table, known = np.empty((len(rows), 1, 4)), np.flatnonzero(~is_new)
        table[is_new] = super().predicted(rows.take(is_new), interval)
        for block in row_blocks(len(known), self.n_weights):
            own = self.problem.predictor(rows.take(known[block]))
            effects = (term.matrix().toarray() for term in own.terms)
            weights = np.column_stack([own.fixed, *effects, own.offset])
            table[known[block]] = self.linear(weights, interval)[..., :4]
        return table

    def linear(self, weights: Matrix, interval: float) -> Array:
        if (exact := self.fit.posterior.combinations(weights[:, :-1])) is None:
            return of_draws(weights @ self.coefficients[0], interval)[:, None]
        return of_mixture(exact, interval, weights[:, -1])[:, None]

    def expected(self, inputs: Array, scale: str) -> Array:
        own, shapes = np.split(inputs, [len(inputs) - len(self.shapes)])
        eta, link = own[0], self.problem.family.link
        if len(own) == 1 or link == "identity":
            return self._mean(eta, shapes, scale)[None]
        variance = own[1].clip(min=0)
        if link == "log":
            return self._mean(eta + variance / 2 * (scale == "difference"), shapes, scale)[None]
        sd = np.sqrt(variance)
        nodes, weights = _normal_rule(float(sd.max()) * (0.6 if link == "logit" else 1.3))
        terms = (
            w * self._mean(eta + sd * z, shapes, scale) for z, w in zip(nodes, weights, strict=True)
        )
        return sum(terms, np.zeros_like(eta))[None]

    def slope(self, inputs: Array, change: Array, scale: str) -> Array:
        if self.is_linear:
            return linear_slope(inputs[:1], change[:1], scale)
        return super().slope(inputs, change, scale)

    def count_uses(self, table: DataTable) -> list[Use]:
        return list(uses(self._count_nodes(table), ()))

    def counts(self, table: DataTable, kept: Mask | None) -> Vector:
        counts, scope = super().counts(table, kept), Scope(table, kept, self.design.state)
        for node in self._count_nodes(table):
            if ((own := scope.modelled(node)) < 0).any():
                row = scope.row_name(int(own.argmin()))
                raise InputError(f"'{node.text}' is a count, but is negative in {row}. Correct it.")
            counts = counts * own
        return counts

    def _count_nodes(self, table: DataTable) -> list[Node]:
        """The frequencies and the trials, where these rows have them."""
        frequencies, trials = self.design.frequencies, self.design.formula.trials
        nodes = [Column(frequencies) if frequencies else None, trials and trials.total]
        return [node for node in nodes if node and all(name in table for name in node.variables)]

    def _mean(self, eta: Matrix, shapes: Array, scale: str) -> Matrix:
        family = self.problem.family
        if self.is_ordinal:
            if scale == "odds_ratio":
                return self._log_odds(eta - shapes).mean(axis=0)
            scores = rating_scores(self.design.classes)
            above = np.tensordot(np.diff(scores), self._inverse_link(eta - shapes), 1)
            return on_scale(scores[0] + above, scale)
        if scale == "odds_ratio" and self.is_probability:
            return self._log_odds(eta)
        if scale == "ratio" and family.link == "log":
            return eta + np.log1p(-shapes).sum(axis=0)
        return on_scale(self._inverse_link(eta) * (1 - shapes).prod(axis=0), scale)

    def _inverse_link(self, eta: Array) -> Array:
        family = self.problem.family
        return expit(eta) if family.link == "logit" else family.inverse_link(eta)

    def _log_odds(self, eta: Array) -> Array:
        from scipy.special import log_ndtr

        link = self.problem.family.link
        if link == "cloglog":
            rate = np.exp(eta.clip(-700, 300))
            return rate + np.log(-np.expm1(-rate))
        return eta if link == "logit" else log_ndtr(eta) - log_ndtr(-eta)


def rating_scores(classes: tuple[Any, ...]) -> Vector:
    """What ordered classes count for in a mean: their own numbers, or else 1, 2, …"""
    is_text = any(isinstance(label, str) for label in classes)
    return np.arange(1.0, len(classes) + 1) if is_text else np.array(classes, float)


def _of_predictors(rows: Rows) -> SufficientStatistics:
    return SufficientStatistics.of(rows.predictors)


def _normal_rule(steepness: float) -> tuple[Vector, Vector]:
    """The trapezoid rule for a standard normal, for a function that rises over 1 / steepness."""
    count = math.ceil(_REACH * math.hypot(1, min(steepness, _MAX_STEEPNESS)) / 0.9)
    nodes = np.linspace(-_REACH, _REACH, 2 * count + 1)
    weights = np.exp(-(nodes**2) / 2)
    return nodes, weights / weights.sum()
