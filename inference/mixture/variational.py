"""A posterior in closed form: the variational one, or the exact one of a single component."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.closed_marginals import dirichlet_marginals, student_marginals
from bayesaudit.inference.mixture.em import Runs, run_em, variational
from bayesaudit.inference.mixture.linear_response import LinearResponse, Scores
from bayesaudit.inference.solution import LeaveOneOut, Marginals, Posterior
from bayesaudit.models.distributions.inverse_gamma import inverse_gamma_marginal
from bayesaudit.models.distributions.predictive import Predictive
from bayesaudit.models.layout import Draws
from bayesaudit.models.mixture.components import Components
from bayesaudit.models.mixture.conjugate import DirichletNIW
from bayesaudit.models.mixture.likelihood import (
    Expectations,
    Joint,
    Memberships,
    by_blocks,
    expect,
    log_joint,
    responsibilities,
    student_log_joint,
)
from bayesaudit.models.mixture.problem import MixtureProblem
from bayesaudit.models.mixture.shape import diagonals, per_block
from bayesaudit.models.state import State
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.logspace import log_sum_exp

_MAX_DRAWS, _MIN_DRAWS, _MAX_NUMBERS = 4000, 400, 4_000_000
_MAX_REFITS, _MIN_ROWS_FOR_FIRST_ORDER = 20, 2000
_MAX_STEP = 0.5
"""In nats: the most of one row's LOO score that a first-order term may account for."""


@dataclass(frozen=True, eq=False)
class ClosedFormPosterior(Posterior, kind="mixture parameters"):
    """Only the correlations, and the predictive under independent priors, need draws."""

    problem: MixtureProblem
    distribution: DirichletNIW
    seed: int

    @cached_property
    def components(self) -> Components:
        """The draws that stand in where there is no closed form."""
        return self.distribution.sample(np.random.default_rng(self.seed), self._draw_count)

    @property
    def _draw_count(self) -> int:
        return min(max(_MAX_NUMBERS // self.distribution.scales.size, _MIN_DRAWS), _MAX_DRAWS)

    def expectations(self) -> tuple[Array, Array, Array]:
        """The mean weights, means and covariance blocks, in standard units.

        Where a covariance has no mean, the inverse of its mean precision stands in.
        """
        distribution = self.distribution
        excess_df = distribution.df - distribution.shape.size - 1
        divisors = np.where(excess_df > 0, excess_df, distribution.df)
        weights = distribution.concentrations / distribution.concentrations.sum()
        return weights, distribution.centres, distribution.scales / per_block(divisors)

    def marginals(self, interval: float) -> Marginals:
        units, tails = self.problem.units, np.array([1 - interval, 1 + interval]) / 2
        means = self._of_means(interval) * units.scale
        means[[0, 2, 3]] += units.origin
        parts = {
            "weight": dirichlet_marginals(self.distribution.concentrations, interval),
            "mean": means,
            "sd": self._of_sds(interval) * units.block_scale,
        }
        if units.shape.size > 1:
            drawn = units.draws(self.components)["correlation"]
            moments = [drawn.mean(axis=0), drawn.std(axis=0, ddof=1)]
            parts["correlation"] = np.array([*moments, *np.quantile(drawn, tails, axis=0)])
        return Marginals(*self.problem.layout.flatten(parts))

    def sample(self, rng: np.random.Generator, size: int) -> Draws:
        # In blocks, whose intermediates stay in the cache.
        blocks, units = row_blocks(size, self.distribution.scales.size), self.problem.units
        parts = [units.draws(self._drawn(rng, each.stop - each.start)) for each in blocks]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _drawn(self, rng: np.random.Generator, size: int) -> Components:
        return self.distribution.sample(rng, size)

    def predictive(self, rows: Rows) -> Predictive:
        return Memberships.of(self._joint, rows.observed)

    def log_density(self, rows: Rows) -> Vector:
        return log_sum_exp(self._joint(rows.observed), 0)

    @cached_property
    def response(self) -> LinearResponse:
        """What the approximation loses where clusters overlap."""
        return LinearResponse.of(self.problem, self.distribution)

    def leave_one_out(self, rows: Rows) -> LeaveOneOut | None:
        """Each row is taken back out of the distribution, and the others' memberships follow it.

        That last step is to first order, so the few rows for which it is long are refitted.
        """
        distribution, units = self.distribution, self.problem.units
        counts = distribution.concentrations - self.problem.prior.distribution.concentrations
        fitted, is_single = self.log_density(rows), len(counts) == 1
        if is_single and distribution.is_conjugate:
            return LeaveOneOut(self._taken_out(rows), fitted)
        columns = units.standard(rows.observed)
        steps = self.response.further_influence(columns)
        may_reweight = self.response.is_small and len(rows) == self.problem.n_rows
        if distribution.is_conjugate and units.shape.groups == len(counts):
            held_out = self._taken_out(rows)
        elif may_reweight and len(rows) < _MIN_ROWS_FOR_FIRST_ORDER:
            return None
        else:
            held_out, steps = fitted, steps + self.response.own_influence(columns)
        far, held_out = np.flatnonzero(steps > _MAX_STEP), held_out - steps
        # Without its only row, a component would be free to take a whole cluster.
        is_local = np.isfinite(held_out).all() and not (counts.round() == 1).any()
        if is_local and len(far) <= _MAX_REFITS:
            held_out[far] = [self._refitted(rows.take(slice(row, row + 1))) for row in far]
            return LeaveOneOut(held_out, fitted)
        if may_reweight:
            return None
        raise InputError(
            "VB's LOO would be too high: the rows hold some component so loosely that leaving one "
            "out moves it. Fit with method='gibbs', or use ba.cross_validate."
        )

    def _refitted(self, row: Rows) -> float:
        """One row's score, after running VB from here on all the others."""
        problem, terms = self.problem, self.distribution[None].expected_terms()
        of_all = problem.e_step
        of_row = partial(expect, problem.shape, problem.units.standard(row.observed))

        def e_step(coefficients: Array) -> Expectations:
            whole, own = of_all(coefficients), of_row(coefficients)
            return whole[0] - own[0], whole[1] - own[1]

        start = Runs(e_step(terms.coefficients())[1], terms.precisions)
        prior = problem.prior.distribution
        runs = run_em(variational, start, prior, e_step, max_iter=200, min_gain=1e-5)
        distribution = runs.step(variational, prior)[0][0]
        return float(ClosedFormPosterior(problem, distribution, self.seed).log_density(row)[0])

    def _taken_out(self, rows: Rows) -> Vector:
        """Each row's score in closed form, while the others keep their memberships."""
        distribution, units = self.distribution, self.problem.units
        terms, prior = distribution.expected_terms(), self.problem.prior.distribution

        def score(columns: Matrix) -> Matrix:
            shares = responsibilities(terms, columns)
            return distribution.log_density_without(columns, shares, prior)

        return by_blocks(units, score, rows.observed, 1, units.shape.n_features)[0]

    @cached_property
    def _joint(self) -> Joint:
        if self.distribution.is_conjugate:
            return partial(student_log_joint, self.problem.units, self.distribution[None])
        draws = self.components[: self.problem.draws_for_predicting]
        return partial(log_joint, self.problem.units, draws)

    def _of_means(self, interval: float) -> Array:
        """Like the next: the mean, sd and two quantiles along the first axis."""
        from scipy.special import ndtri

        distribution, shape = self.distribution, self.distribution.shape
        centres = distribution.centres
        if not distribution.is_conjugate:
            sds = np.sqrt(diagonals(np.linalg.inv(distribution.mean_precisions)))
            reach = sds * ndtri((1 + interval) / 2)
            return np.array([centres, sds, centres - reach, centres + reach])
        df = (distribution.df - shape.size + 1)[:, None]
        spreads = diagonals(shape.spread(distribution.scales)).reshape(centres.shape)
        scales = np.sqrt(spreads / (distribution.mean_precisions[:, None] * df))
        return student_marginals(df, centres, scales, interval)

    def _of_sds(self, interval: float) -> Array:
        """Each variance is inverse-gamma."""
        halves = (self.distribution.df - self.distribution.shape.size + 1) / 2
        standard = np.transpose([inverse_gamma_marginal(half, 0.5, interval) for half in halves])
        return standard[..., None, None] * np.sqrt(diagonals(self.distribution.scales))

    def state(self) -> State:
        state = super().state()
        return {"components": state.pop("distribution").state(), **state}

    @classmethod
    def restored(cls, problem: MixtureProblem, state: State) -> Self:
        return cls(problem, DirichletNIW(problem.shape, **state.pop("components")), **state)


@dataclass(frozen=True, eq=False)
class LinearResponsePosterior(ClosedFormPosterior, kind="mixture parameters with linear response"):
    """VB's, with the spread that it lacks. With so many rows, predictions do not feel that."""

    missing_spread: Matrix
    """See `LinearResponse.missing_spread`."""

    def marginals(self, interval: float) -> Marginals:
        narrow, problem = super().marginals(interval), self.problem
        centre = self.distribution.typical()[None][np.zeros(len(self.missing_spread), np.intp)]
        ends = (self._scores.moved(centre, side * self.missing_spread) for side in (0.5, -0.5))
        upper, lower = (problem.layout.flatten(problem.units.draws(end)) for end in ends)
        ratios = np.sqrt(1 + np.square((upper - lower) / narrow.sd).sum(axis=0))
        more = (ratios - 1) * (narrow.upper - narrow.lower) / 2
        return Marginals(narrow.mean, ratios * narrow.sd, narrow.lower - more, narrow.upper + more)

    @cached_property
    def _scores(self) -> Scores:
        return Scores.of(self.distribution, self.problem.prior.distribution)

    def _drawn(self, rng: np.random.Generator, size: int) -> Components:
        steps = rng.standard_normal((size, len(self.missing_spread))) @ self.missing_spread
        return self._scores.moved(self.distribution.sample(rng, size), steps)
