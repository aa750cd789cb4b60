"""Maximum likelihood: least squares with classical standard errors. The prior plays no part."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaudit.data.collinearity import Dependence
from bayesaudit.errors import quoted
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.sampled import MaximumLikelihood
from bayesaudit.inference.solution import Solution
from bayesaudit.models.findings import Finding
from bayesaudit.models.linear.base import GaussianProblem
from bayesaudit.models.multivariate.problem import known_sds
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.linear_algebra import (
    column_norms,
    least_norm,
    triangular,
    triangular_inverse,
)

# Up to this many operations, a pass over the rows in extended precision takes milliseconds.
_MAX_EXTENDED_WORK = 2e6


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """The problem in whitened coordinates u, shape (rank, m), whose optimum is `optimum`."""

    problem: GaussianProblem
    factor: Array
    """Triangular, of [1, X − origin, Y − origin], or of [X, Y] without an intercept."""

    @classmethod
    def of(cls, problem: GaussianProblem) -> LeastSquares:
        """A small problem regains from its rows any digits that squaring lost."""
        statistics, dataset = problem.statistics, problem.dataset
        factor = statistics.factor if problem.design.has_intercept else statistics.of_columns(False)
        squares = cls(problem, factor)
        is_small = statistics.count * (len(statistics.origin) + 1) ** 2 <= _MAX_EXTENDED_WORK
        if not (is_small and dataset and dataset.in_memory) or squares.dependence.columns:
            return squares
        return cls(problem, _gram_schmidt(_columns(problem, dataset.rows())))

    @property
    def size(self) -> int:
        """P, the number of coefficients of one output."""
        return len(self.problem.design.columns) + self.problem.design.has_intercept

    @cached_property
    def dependence(self) -> Dependence:
        design = self.problem.design
        return Dependence.of(self.problem.statistics, len(design.columns), design.has_intercept)

    @cached_property
    def _axes(self) -> tuple[Array, Matrix]:
        """Steps in the coefficients about the origin: whitened ones, and those that fit alike.

        With more columns than rows, the second kind are too many to list, and are left out.
        """
        design, first = self.factor[: self.size, : self.size], self.problem.design.has_intercept
        if not self.dependence.columns:
            return triangular_inverse(design.T).T, np.zeros((self.size, 0))
        sizes = self.problem.statistics.sizes(first)[: self.size - first]
        sizes = np.where(sizes, sizes, 1.0)
        values, right = map(np.copy, self.dependence.axes)
        rank = self.dependence.rank - first
        right[rank:][np.abs(right[rank:]) < 1e-10] = 0.0
        right[:rank] /= values[:rank, None]
        axes = np.zeros((self.size, first + len(right)))
        axes[first:, first:] = (right / sizes).T
        if first:
            axes[0] = (np.eye(1, axes.shape[1])[0] - design[0] @ axes) / design[0, 0]
        return axes[:, : rank + first], axes[:, rank + first :]

    @property
    def whitening(self) -> Array:
        """W, shape (P, rank): the coefficients about the origin are W·u, and ΦW is orthonormal."""
        return self._axes[0]

    @cached_property
    def optimum(self) -> Array:
        """The u with the least squared residuals."""
        signal = self.factor[: self.size, self.size :]
        if not self.dependence.columns:
            return signal
        return (self.factor[: self.size, : self.size] @ self.whitening).T @ signal

    def residuals(self, whitened: Array) -> Matrix:
        """A few rows with the same cross-product as the n residuals at u."""
        if self.dependence.columns:
            whitened = self.factor[:, : self.size] @ self.whitening @ whitened
        residuals = self.factor[:, self.size :].copy()
        residuals[: len(whitened)] -= whitened
        return residuals.astype(np.float64)

    def solution(
        self, whitened: Array, findings: tuple[Finding, ...] = (), path: Vector | None = None
    ) -> Solution:
        """The fit at u, with its standard errors."""
        problem, residuals = self.problem, self.residuals(whitened)
        outputs, residual_df = residuals.shape[1], problem.n_rows - self.dependence.rank
        sizes = column_norms(residuals)
        residual_sd = sizes / math.sqrt(residual_df) if residual_df else np.full(outputs, np.nan)
        known = known_sds(problem.model.noise_sd, problem.design)
        noise_sd = residual_sd if known is None else known
        if known is None and problem.model.noise == "isotropic":
            noise_sd = np.sqrt(np.mean(residual_sd**2))
        written = self._written(np.hstack([self.whitening @ whitened, self.whitening]), outputs)
        errors = np.outer(np.ones(outputs) * noise_sd, column_norms(written[:, outputs:].T)).ravel()

        # A perfect fit keeps the noise of rounding, so that its densities stay finite.
        rounding = 1e-17 * column_norms(self.factor[:, self.size :]).astype(np.float64)
        root = triangular(residuals, np.diag(rounding + 1e-150)).T / math.sqrt(problem.n_rows)
        if not residual_df:
            root *= np.nan
        df = residual_df if known is None else math.inf
        draws = problem.point(written[:, :outputs].T.copy(), root)
        better = methods_for(problem).posterior_method
        details: dict[str, object] = {"residual_sd": residual_sd, "rank": self.dependence.rank}
        if outputs == 1:
            details["residual_sd"] = float(residual_sd[0])
            details["log_likelihood"] = float(problem.total_log_likelihood(draws)[0])
        return Solution(
            MaximumLikelihood(problem, draws, standard_errors=errors, df=df),
            f"A point estimate has no evidence. Use method='{better}'.",
            findings + self._findings(residual_df, bool((sizes <= 1e3 * rounding).any())),
            details,
            objective_path=path,
        )

    def _written(self, written: Array, outputs: int) -> Matrix:
        """Coefficients for the columns as given: of all that fit alike, those of least norm.

        ``written`` is used up. It holds each output's coefficients about the origin, then steps.
        """
        origin, width = self.problem.statistics.origin, len(self.problem.design.columns)
        idle = self._axes[1].copy()
        if self.problem.design.has_intercept:
            shifts = -origin[:width] @ written[1:]
            shifts[:outputs] += origin[width:]
            written[0] += shifts
            idle[0] -= origin[:width] @ idle[1:]
        if len(self.factor) < self.size:
            # The fit fixes these combinations of the coefficients, and nothing else.
            design = self.factor[:, : self.size]
            first = int(self.problem.design.has_intercept)
            fixed = (design[first:] @ self.whitening).T @ design[first:]
            if first:
                fixed[0] = np.append(1.0, self.problem.statistics.mean[:width])
            return least_norm(fixed, fixed @ written) if len(fixed) else written
        if idle.size:
            written -= idle @ np.linalg.lstsq(idle, written, rcond=0)[0]
        return written.astype(np.float64)

    def _findings(self, residual_df: int, is_perfect: bool) -> tuple[Finding, ...]:
        found = []
        if self.dependence.columns:
            names = quoted(self.problem.design.columns[at] for at in self.dependence.columns)
            reason = (
                f"The design is rank-deficient (rank {self.dependence.rank} of {self.size}), so "
                f"this is the minimum-norm solution; it is arbitrary for {names}."
            )
            found.append(Finding("caution", reason))
        if self.problem.model.noise_sd is None and not residual_df:
            reason = "The fit passes through every row, so the noise is unknown. Use a prior."
            found.append(Finding("reject", reason))
        elif self.problem.model.noise_sd is None and is_perfect:
            reason = "The response is fitted perfectly: its noise is only rounding error."
            found.append(Finding("caution", reason))
        return tuple(found)


def solve_least_squares(problem: GaussianProblem, rng: np.random.Generator) -> Solution:
    """The ``ml`` method. ``noise_sd`` is √(RSS/n), and ``residual_sd`` is √(RSS/(n − rank))."""
    squares = LeastSquares.of(problem)
    return squares.solution(squares.optimum)


def _columns(problem: GaussianProblem, rows: Rows) -> Array:
    """The transpose of the weighted matrix whose factor is `LeastSquares.factor`."""
    columns: Array = np.empty((1 + len(problem.statistics.origin), len(rows)), np.longdouble)
    np.concatenate([np.ones((1, len(rows))), rows.predictors.T, rows.observed.T], out=columns)
    if problem.design.has_intercept:
        columns[1:] -= problem.statistics.origin[:, None]
    if rows.weights is not None:
        columns *= np.sqrt(rows.weights.astype(np.longdouble))
    return columns if problem.design.has_intercept else columns[1:]


def _gram_schmidt(columns: Array) -> Array:
    """The modified method, whose R is as accurate as Householder's. LAPACK has no long doubles."""
    factor = np.zeros((len(columns), len(columns)), columns.dtype)
    for at, column in enumerate(columns):
        if length := np.sqrt(column @ column):
            unit = column / length
            factor[at, at:] = columns[at:] @ unit
            columns[at + 1 :] -= np.outer(factor[at, at + 1 :], unit)
    return factor
