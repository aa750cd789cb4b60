"""`Ridge`, `Lasso` and `Lq`: the penalised fit, its path, and the posterior whose mode it is."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError, check_count, check_positive
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.linear.centred import Centred
from bayesaudit.inference.linear.lq import MAX_ITER, TOLERANCE, PenalisedSquares
from bayesaudit.inference.methods import Solver
from bayesaudit.inference.sampled import PointEstimate
from bayesaudit.inference.solution import Posterior, Solution
from bayesaudit.models.distributions.predictive import Predictive
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws
from bayesaudit.models.linear.prior import check_independent
from bayesaudit.models.linear.problem import LinearProblem
from bayesaudit.models.linear.single import SingleOutput
from bayesaudit.models.priors.arguments import frozen_numbers
from bayesaudit.numerics.arrays import Array, Vector

if TYPE_CHECKING:
    import pymc as pm

    from bayesaudit.inference.linear.lq_target import LqTarget

_PATH_POINTS = 60
# A lasso that leaves fewer rows than this has chosen its columns to pass through the noise.
_MIN_SPARE_ROWS = 8


@dataclass(frozen=True, eq=False)
class PenalisedEstimate(PointEstimate, kind="penalised estimate"):
    """A penalised fit. It predicts with the error to expect on new rows, not with the noise."""

    forecast: Draws = field(kw_only=True)
    """The same draw, with that error as its ``noise_sd``."""

    def predictive(self, rows: Rows) -> Predictive:
        return self.problem.predictive(self.forecast, rows)

    def log_density(self, rows: Rows) -> Vector:
        return self.problem.log_likelihood(self.forecast, rows)[0]


def forecast_variance(squares: Any, spare: Any, count: Any, total: Any) -> Array:
    """A new row's mean squared error, by generalised cross-validation (Golub et al. 1979).

    ``squares`` is the sum of squared residuals, and ``spare`` is n less the effective parameters.
    A fit that leaves no row to judge it by is given the error of no slopes, whose sum is ``total``.
    """
    estimate = count * squares / np.maximum(spare, 1e-6) ** 2
    return np.where(spare > 1e-6, estimate, total / np.maximum(count - 1, 1))


@dataclass(frozen=True, eq=False)
class Penalised(SingleOutput):
    """What every penalty offers, whether or not its posterior has a closed form."""

    @cached_property
    def centred(self) -> Centred:
        return Centred.of(self.summary, self.design.has_intercept)

    @cached_property
    def squares(self) -> PenalisedSquares:
        return PenalisedSquares(self.centred.factor, self.centred.rotated)

    @cached_property
    def slopes(self) -> Vector:
        """The slopes of the penalised fit."""
        return self.squares.solve(self.model.prior.lam, self.model.prior.q)[0]

    @property
    def noise_exponent(self) -> float:
        """The likelihood and the slopes' prior together hold σ to minus this power."""
        return self.n_rows + 2 * len(self.design.columns) / self.model.prior.q

    def solvers(self) -> Mapping[str, Solver]:
        return {"map": _solve_penalised, **super().solvers()}

    def draw_prior(self, rng: np.random.Generator, size: int) -> Draws:
        raise self.no_prior_draws()

    def members(self, posterior: Posterior) -> Mapping[str, Any]:
        return {"constraint": self.size_of(self.slopes), "path": self.path}

    def size_of(self, slopes: Vector) -> float:
        """Σ|w|^q: least squares under this bound gives the same fit as the penalty."""
        return float((np.abs(slopes) ** self.model.prior.q).sum())

    def path(self, lams: Any = None) -> pd.DataFrame:
        """The penalised fit at each ``lam``: its coefficients, and the ``constraint`` Σ|w|^q.

        By default the penalties run from one that leaves almost nothing to one that hardly acts.
        """
        lams = self._path_penalties() if lams is None else frozen_numbers("lams", lams, 1)
        if np.min(lams) < 0:
            raise InputError(f"lams must be zero or above, not {np.min(lams):g}.")
        index, rows = pd.Index(np.atleast_1d(lams), name="lam"), []
        for lam in index:
            slopes = self.squares.solve(lam, self.model.prior.q)[0]
            rows.append([*self.centred.coefficients(slopes), self.size_of(slopes)])
        return pd.DataFrame(rows, index, [*self.parameters.names, "constraint"])

    def _path_penalties(self) -> Vector:
        """About the penalties at which each slope, were it alone, would be halved."""
        q, lengths = self.model.prior.q, self.squares.lengths
        alone = np.abs(self.centred.rotated @ self.centred.factor) / lengths**2
        matters = alone * lengths > 0.05 * (alone * lengths).max()
        halving = 2 / q * lengths[matters] ** 2 * (alone[matters] / 2) ** (2 - q)
        if not matters.any():
            halving = np.ones(1)
        top = 2.5 if q <= 1 else 50 ** min(q - 1, 3) * 2.5
        return np.geomspace(top * halving.max(), 1e-4 * halving.min(), _PATH_POINTS)


@dataclass(frozen=True, eq=False)
class RidgeProblem(Penalised, LinearProblem):
    """The one penalty whose posterior is conjugate."""

    def members(self, posterior: Posterior) -> Mapping[str, Any]:
        determined = self.exact.effective_parameters
        return {**super().members(posterior), "effective_parameters": determined}


@dataclass(frozen=True, eq=False)
class LqProblem(Penalised):
    """Any other penalty. Its posterior is left to the engines."""

    def to_pymc(self) -> pm.Model:
        from bayesaudit.models.linear.declaration import declare_penalised

        return declare_penalised(self.parameters, self.model.prior, self.design, self.rows)

    def log_prior(self, draws: Draws) -> Vector:
        coefficients, sds = self.parameters.split(draws)
        prior, slopes = self.model.prior, coefficients[:, int(self.design.has_intercept) :]
        power = self.noise_exponent - self.n_rows + (self.parameters.known_noise is None)
        penalty = prior.lam * (np.abs(slopes) ** prior.q).sum(axis=1)
        return -power * np.log(sds) - penalty / (2 * sds**2)

    def target(self) -> LqTarget:
        from bayesaudit.inference.linear.lq_target import LqTarget

        if not self.model.prior.lam:
            check_independent("a penalty of zero", self.design, self.summary)
        has_spread = self.centred.squares(self.slopes) > 0 and self.n_rows > 1
        if self.parameters.known_noise is None and not has_spread:
            raise InputError(
                f"'{self.design.responses[0]}' is constant, so under a penalty the noise has no "
                "posterior. Give noise_sd, or a prior with InverseGamma noise."
            )
        return LqTarget(self)

    def adjusted(self, method: str, solution: Solution, rng: np.random.Generator) -> Solution:
        if method == "laplace" and self.target().has_corner:
            raise InputError(
                "Laplace's method needs a smooth peak, but this penalty has a corner at zero, "
                "where it holds some slopes. Use 'nuts'."
            )
        return solution


def _solve_penalised(
    problem: Penalised,
    rng: np.random.Generator,
    *,
    max_iter: int = MAX_ITER,
    tol: float = TOLERANCE,
) -> Solution:
    check_count("max_iter", max_iter)
    check_positive("tol", tol)
    if problem.n_rows == 1 and problem.parameters.known_noise is None:
        raise InputError("Under a penalty, one row says nothing of the noise. Give noise_sd.")
    prior = problem.model.prior
    slopes, converged = problem.squares.solve(prior.lam, prior.q, max_iter, tol)
    constraint = problem.size_of(slopes)
    centred, count = problem.centred, problem.n_rows
    squares = centred.squares(slopes)
    determined = problem.squares.determined(slopes, prior.lam, prior.q)
    misfit, rows = squares + prior.lam * constraint, count - problem.design.has_intercept
    # The mode of σ with the coefficients integrated out: exactly so for a ridge. Their joint mode
    # would count every slope as a further 2/q rows with no residual.
    noise = misfit / (rows + 1 + determined * (2 / prior.q - 1))
    spare = rows - determined
    if prior.q <= 1 and len(slopes) >= rows and spare < _MIN_SPARE_ROWS:
        spare = 0.0
    error = forecast_variance(squares, spare, count, centred.squares(0 * slopes))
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
