"""The maximum of the marginal likelihood, over β, the terms' covariances and the shapes.

Λ is a lower triangle whose entries are c·sinh(x), where c is the sampling sd of a level's effect.
The information in x is then about twice the number of levels, however large the sd. And x has
either sign, so that an sd of 0 or a correlation of ±1 is an ordinary maximum.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bayesaudit.inference.glm.fixed_effects import FixedCoordinates, covariance_factor
from bayesaudit.inference.glm.marginal import MarginalLikelihood, serial_errors
from bayesaudit.inference.glm.search import MarginalSearch
from bayesaudit.models.glm.likelihood import RowLikelihood
from bayesaudit.models.glm.predictor import EffectTerm, GroupTerm, LinearPredictor
from bayesaudit.models.glm.problem import GLMProblem
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.optimise import Mode

# The length of Newton's step at which to stop, in standard errors.
_TOLERANCE = 1e-4
# An x that is nearer to zero than this is on the boundary.
_ZERO = 1e-4
# The least time in which a correlation falls by a factor of e, before ρ underflows.
_MIN_TIME = 1 / 700


@dataclass(frozen=True, eq=False)
class TermCoordinates:
    """A term's Λ is unit·sinh(a lower triangle)."""

    unit: Matrix
    start: Vector
    n_levels: int

    @classmethod
    def of(cls, term: EffectTerm, scores: Vector, weights: Vector, most: float) -> TermCoordinates:
        """From the rows' derivatives in a fit without effects. No sd starts above ``most``."""
        whitening, design = np.eye(term.width), term
        if isinstance(term, GroupTerm):
            # A slope on a year must be no harder to fit than one on the years since the first.
            root = np.linalg.qr(term.covariates / np.sqrt(len(scores)), mode="r")
            sizes = np.linalg.norm(root, axis=0)
            is_idle = np.abs(root.diagonal()) <= 1e-10 * sizes
            whitening = np.linalg.inv(root + np.diag(is_idle * np.where(sizes, sizes, 1.0)))
            design = replace(term, covariates=term.covariates @ whitening)
        matrix = design.matrix()
        information = ((matrix**2).T @ weights).reshape(term.width, -1) + 1e-12 * weights.sum()
        squares = (matrix.T @ scores).reshape(term.width, -1) ** 2 / information
        sds = information.mean(axis=1) ** -0.5
        ratios = np.sqrt(np.maximum(squares.mean(axis=1) - 1, 0.5))
        if isinstance(term, GroupTerm):
            ratios = np.minimum(ratios, most / sds)
        start = np.diag(np.arcsinh(ratios))[np.tril_indices(term.width)]
        return cls(whitening * sds, start, term.n_levels)

    def __call__(self, points: Array) -> Array:
        """Λ row by row, for points on the last axis."""
        width = len(self.unit)
        triangle = np.zeros((*points.shape[:-1], width, width), points.dtype)
        triangle[(..., *np.tril_indices(width))] = np.sinh(points)
        return (self.unit @ triangle).reshape(*points.shape[:-1], -1)


def term_coordinates(
    likelihood: RowLikelihood, predictor: LinearPredictor, beta: Vector, shapes: Vector
) -> list[TermCoordinates]:
    """Each term's, from an estimate that leaves the terms out."""
    eta = predictor.offset + predictor.fixed @ beta
    scores = likelihood.evaluate(eta, shapes)[1]
    weights = np.abs(likelihood.curvatures(eta, shapes)[0])
    most = np.inf if likelihood.link == "identity" else 1.5
    return [TermCoordinates.of(term, scores, weights, most) for term in predictor.terms]


def _as_lme4(rows: RowLikelihood) -> Callable[[Array], Array] | None:
    """lme4's determinant has the expected information, which for the logit is the observed."""
    if rows.family != "binomial" or rows.link == "logit":
        return None
    ones = np.ones(len(rows))
    successes, failures = (
        RowLikelihood("binomial", rows.link, y, ones, ones) for y in (ones, 0 * ones)
    )

    def information(eta: Array) -> Array:
        """p′²/(p(1 − p)) is minus the product of a success's score and a failure's."""
        up, down = (each.evaluate(eta, np.empty(0))[1] for each in (successes, failures))
        return -rows.frequencies * rows.sizes * up * down

    return information


class VarianceComponents(MarginalSearch):
    """The scales are each term's x, and then any atanh ρ. On irregular times ρ can't be negative,
    and its coordinate is like an x for the time that the correlation lasts.
    """

    def __init__(self, problem: GLMProblem, fixed: FixedCoordinates, start: Vector) -> None:
        """``start`` is an estimate that leaves out the terms and the autocorrelation."""
        rows, (beta, shapes) = problem.rows, np.split(start, [fixed.rank])
        likelihood, predictor = problem.likelihood(rows), problem.predictor(rows)
        predictor = replace(predictor, fixed=fixed.features(predictor.fixed))
        marginal = MarginalLikelihood(
            likelihood, predictor, serial_errors(problem), _as_lme4(likelihood)
        )
        self._terms = term_coordinates(likelihood, predictor, beta, fixed.shapes(shapes))
        self._noise_scale, self._n_rows = fixed.shapes.noise_scale(shapes), len(rows)
        self._bounds = np.cumsum([len(shapes), *(len(term.start) for term in self._terms)])
        self._is_signed, self._predictor = problem.prior.lowest_ar1 < 0, predictor
        if fixed.shapes.has_limit:  # With effects, the maximum may be well away from the limit.
            shapes = np.append(shapes[:-1], np.clip(abs(shapes[-1]), 0.5, 1.5))
        serial = [0.0 if self._is_signed else 1.0] if problem.spacing else []
        start = np.concatenate([beta, shapes, *(term.start for term in self._terms), serial])
        super().__init__(marginal, fixed.rank, fixed.shapes, start)

    def flat(self, points: Array) -> Array:
        shapes, *own, serial = np.split(points, self._bounds, axis=-1)
        scale = self.shapes.noise_scale(shapes) / self._noise_scale
        loadings = (scale * term(part) for term, part in zip(self._terms, own, strict=True))
        ar1 = (
            np.tanh(serial) if self._is_signed else np.exp(-1 / (np.sinh(serial) ** 2 + _MIN_TIME))
        )
        return np.concatenate([*loadings, self.shapes(shapes), ar1], axis=-1)

    def widened(self, start: Vector, logs: Vector) -> Vector:
        own, point = self.rank + np.arange(self._bounds[0], self._bounds[-1]), start.copy()
        point[own] = np.arcsinh(np.sinh(start[own]) * np.exp(logs).repeat(np.diff(self._bounds)))
        return point

    def information(self, scales: Vector) -> Vector:
        counts = np.repeat([term.n_levels for term in self._terms], np.diff(self._bounds))
        own, serial = np.split(scales, [len(counts)])
        of_serial = self._n_rows / np.cosh(serial) ** 2
        return np.append(counts * (0.5 + 1.5 * np.tanh(own) ** 2), of_serial)

    def maximum(self, max_iter: int) -> Mode:
        """Its ``cov_factor`` gives the standard errors. For Gaussian rows, as in lme4, they are
        those of generalised least squares, which take the scales as known.
        """
        mode, size = self.maxima(self._predictor, max_iter, _TOLERANCE)[0], len(self.point)
        is_scale = np.arange(size) >= self.rank + self.shapes.size
        self.move(np.where(is_scale & (np.abs(self.point) < _ZERO), 0.0, self.point))
        if self.shapes.family == "gaussian":
            found = covariance_factor(self.profile_curvature()[: self.rank, : self.rank])
            found = found and (np.pad(found[0], (0, size - self.rank)), True)
        else:
            found = self.by_differences(self.point, mode.cov_factor)
        factor, is_maximum = found or (np.full((size, size), np.nan), False)
        converged = mode.converged and is_maximum
        return Mode(self.point, self.found.log_likelihood, factor, converged, mode.path)
