"""The penalised fit of `Ridge`, `Lasso` and `Lq`, and its path over the penalty."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError, check_count, check_positive
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.linear.lq import PenalisedSquares
from bayesaudit.inference.sampled import PointEstimate
from bayesaudit.inference.solution import Solution
from bayesaudit.models.distributions.predictive import Predictive
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws
from bayesaudit.models.linear.centred import Centred
from bayesaudit.models.linear.penalised import Penalised
from bayesaudit.models.priors.arguments import frozen_numbers
from bayesaudit.models.priors.penalties import Penalty
from bayesaudit.numerics.arrays import Array, Vector

_PATH_POINTS = 60
# A lasso that leaves fewer rows than this has chosen its columns to pass through the noise.
_MIN_RESIDUAL_DF = 8


@dataclass(frozen=True, eq=False)
class PenalisedEstimate(PointEstimate, kind="penalised estimate"):
    """A penalised fit. It predicts with the error to expect on new rows, not with the noise."""

    forecast: Draws = field(kw_only=True)
    """The same draw, with that error as its ``noise_sd``."""

    def predictive(self, rows: Rows) -> Predictive:
        return self.problem.predictive(self.forecast, rows)

    def log_density(self, rows: Rows) -> Vector:
        return self.problem.log_likelihood(self.forecast, rows)[0]


def forecast_variance(squares: Any, residual_df: Any, count: Any, total: Any) -> Array:
    """A new row's mean squared error, by generalised cross-validation (Golub et al. 1979).

    ``squares`` is the sum of squared residuals, and ``residual_df`` is n less the effective
    parameters. A fit that leaves no row to judge it by is given the error of no slopes, whose sum
    is ``total``.
    """
    estimate = count * squares / np.maximum(residual_df, 1e-6) ** 2
    return np.where(residual_df > 1e-6, estimate, total / np.maximum(count - 1, 1))


@dataclass(frozen=True, eq=False)
class PenalisedFit:
    """Least squares under a penalty on the slopes. ``names`` are those of all the coefficients."""

    centred: Centred
    penalty: Penalty
    names: tuple[str, ...]

    @cached_property
    def squares(self) -> PenalisedSquares:
        return PenalisedSquares(self.centred.factor, self.centred.rotated)

    @cached_property
    def slopes(self) -> Vector:
        """The slopes of the penalised fit."""
        return self.squares.solve(self.penalty.lam, self.penalty.q)[0]

    def size_of(self, slopes: Vector) -> float:
        """Σ|w|^q: least squares under this bound gives the same fit as the penalty."""
        return float((np.abs(slopes) ** self.penalty.q).sum())

    def path(self, lams: Any = None) -> pd.DataFrame:
        """The penalised fit at each ``lam``: its coefficients, and the ``constraint`` Σ|w|^q.

        By default the penalties run from one that leaves almost nothing to one that hardly acts.
        """
        lams = self._path_penalties() if lams is None else frozen_numbers("lams", lams, 1)
        if np.min(lams) < 0:
            raise InputError(f"lams must be zero or above, not {np.min(lams):g}.")
        index, rows = pd.Index(np.atleast_1d(lams), name="lam"), []
        for lam in index:
            slopes = self.squares.solve(lam, self.penalty.q)[0]
            rows.append([*self.centred.coefficients(slopes), self.size_of(slopes)])
        return pd.DataFrame(rows, index, [*self.names, "constraint"])

    def _path_penalties(self) -> Vector:
        """About the penalties at which each slope, were it alone, would be halved."""
        q, lengths = self.penalty.q, self.squares.lengths
        alone = np.abs(self.centred.rotated @ self.centred.factor) / lengths**2
        matters = alone * lengths > 0.05 * (alone * lengths).max()
        halving = 2 / q * lengths[matters] ** 2 * (alone[matters] / 2) ** (2 - q)
        if not matters.any():
            halving = np.ones(1)
        top = 2.5 if q <= 1 else 50 ** min(q - 1, 3) * 2.5
        return np.geomspace(top * halving.max(), 1e-4 * halving.min(), _PATH_POINTS)


def penalised_estimate(
    problem: Penalised, fit: PenalisedFit, max_iter: int, tol: float
) -> Solution:
    """The ``map`` method under a penalty."""
    check_count("max_iter", max_iter)
    check_positive("tol", tol)
    if problem.n_rows == 1 and problem.parameters.known_noise is None:
        raise InputError("Under a penalty, one row says nothing of the noise. Give noise_sd.")
    prior = problem.model.prior
    slopes, converged = fit.squares.solve(prior.lam, prior.q, max_iter, tol)
    constraint = fit.size_of(slopes)
    centred, count = fit.centred, problem.n_rows
    squares = centred.squares(slopes)
    determined = fit.squares.determined(slopes, prior.lam, prior.q)
    misfit, rows = squares + prior.lam * constraint, count - problem.design.has_intercept
    # The mode of σ with the coefficients integrated out: exactly so for a ridge. Their joint mode
    # would count every slope as a further 2/q rows with no residual.
    noise = misfit / (rows + 1 + determined * (2 / prior.q - 1))
    residual_df = rows - determined
    if prior.q <= 1 and len(slopes) >= rows and residual_df < _MIN_RESIDUAL_DF:
        residual_df = 0.0
    error = forecast_variance(squares, residual_df, count, centred.squares(0 * slopes))
    # A constant response keeps a trace of noise, so that densities stay finite.
    draws, forecast = (
        problem.point(centred.coefficients(slopes)[None], np.full((1, 1), max(each**0.5, 1e-150)))
        for each in (noise, float(error))
    )

    findings = [Finding("trust", f"The penalty amounts to Σ|w|^{prior.q:g} ≤ {constraint:.6g}.")]
    if not converged:
        reason = f"It stopped after {max_iter} iterations, before converging. Raise max_iter."
        findings.append(Finding("reject", reason))
    if prior.q < 1:
        reason = "With q below 1 the objective is not convex, so this is a local optimum."
        findings.append(Finding("caution", reason))
    if not misfit and problem.parameters.known_noise is None:
        findings.append(Finding("reject", "The response is constant, so its noise is unknown."))
    details = {"constraint": constraint, "effective_parameters": determined}
    posterior = PenalisedEstimate(problem, draws, forecast=forecast)
    return Solution(posterior, "A point estimate has no evidence.", tuple(findings), details)
