"""The likelihood with Gaussian effects integrated out by Laplace's method, and its gradient.

Each term's effects are u = Λz for standard normal z, so η = offset + Xβ + Az, and a singular Λ is
nothing special. With ẑ the mode, W minus the rows' second derivatives there and H = I + AᵀWA,
the logarithm is ℓ(ẑ) − ½‖ẑ‖² − ½ ln|H|. For Gaussian rows that is exact.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesaudit.inference.glm.cholesky import CholeskyFactor, Pattern, SparseDesign
from bayesaudit.models.glm.likelihood import RowLikelihood
from bayesaudit.models.glm.predictor import GroupTerm, LinearPredictor
from bayesaudit.models.glm.problem import GLMProblem
from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector
from bayesaudit.numerics.derivatives import STEP, with_jacobian
from bayesaudit.numerics.optimise import line_search

_MAX_STEPS = 100
# The squared length of Newton's step, in sds, at which to stop; and once rounding stalls it.
_TOLERANCE, _STALLED_TOLERANCE = 1e-15, 1e-9


@dataclass(frozen=True, eq=False)
class Hyperparameters:
    """All but β that the effects' distribution depends on."""

    loadings: Sequence[Matrix]
    shapes: Vector
    autocorrelation: float = 0.0


class SerialErrors(NamedTuple):
    """A row's error has a correlation of ρ^gap with that of the row before it in its series."""

    previous: Positions
    gaps: Vector
    """Infinite in a series' first row."""


def serial_errors(problem: GLMProblem) -> SerialErrors | None:
    """Those of its ``ar1``, if it has that."""
    if problem.spacing is None:
        return None
    previous, gaps = problem.series.predecessors()
    # A row of another series, though it has no weight, would link their levels in the factor.
    return SerialErrors(np.where(np.isinf(gaps), np.arange(len(gaps)), previous), gaps)


@dataclass(frozen=True, eq=False)
class _Columns:
    """Independent rows."""

    likelihood: RowLikelihood
    offset: Vector
    fixed: Matrix
    covariates: list[Array]
    """For each term, shaped (n, ·, r): for each level or basis function that the row takes."""


class _Curvature(NamedTuple):
    weights: Vector
    slopes: Vector
    factor: CholeskyFactor


class MarginalLikelihood:
    """Of one set of rows."""

    def __init__(
        self,
        likelihood: RowLikelihood,
        predictor: LinearPredictor,
        serial: SerialErrors | None,
        information: Callable[[Array], Array] | None = None,
    ) -> None:
        """``information`` gives, from η, what is to stand for W in ln|H|."""
        self._information = information
        terms, n = predictor.terms, len(likelihood)
        self.likelihood, self.terms, self._serial = likelihood, terms, serial
        self.grouped = [at for at, term in enumerate(terms) if isinstance(term, GroupTerm)]
        self.smooth = [at for at in range(len(terms)) if at not in self.grouped]
        # The finest term first, and its smallest levels first, so that the factor fills in least.
        self.grouped.sort(key=lambda at: -terms[at].n_levels)
        self.positions: dict[int, Positions] = {}
        """Each term's places in z, shaped (r, J)."""
        size, columns, covariates = 0, [np.empty((n, 0), int)], {}
        for at in self.grouped + self.smooth:
            term, ranks = terms[at], np.arange(terms[at].n_levels)
            if isinstance(term, GroupTerm):
                counts = np.bincount(term.levels, minlength=term.n_levels)
                ranks[np.argsort(counts, kind="stable")] = ranks.copy()
                own = size + term.width * ranks[term.levels, None] + np.arange(term.width)
                columns += [own] if serial is None else [own, own[serial.previous]]
                covariates[at] = term.covariates[:, None]
            else:
                covariates[at] = term.basis[:, :, None]
            self.positions[at] = size + term.width * ranks + np.arange(term.width)[:, None]
            size += term.width * term.n_levels
        n_border = sum(terms[at].n_levels for at in self.smooth)
        self.pattern = Pattern.of(np.hstack(columns, dtype=np.int32), size, n_border)
        in_order = [covariates[at] for at in range(len(terms))]
        self._columns = _Columns(likelihood, predictor.offset, predictor.fixed, in_order)

    @np.errstate(all="ignore")
    def given(self, beta: Vector, hyper: Hyperparameters, start: Vector) -> Conditional | None:
        """By Newton's method from the z ``start``. None where the likelihood is not finite."""
        columns = self._independent(hyper.autocorrelation)
        likelihood, shapes, n = columns.likelihood, hyper.shapes, len(columns.offset)

        def loaded(order: list[int]) -> Matrix:
            parts = (np.tensordot(columns.covariates[at], hyper.loadings[at], 1) for at in order)
            return np.hstack([np.empty((n, 0)), *(part.reshape(n, -1) for part in parts)])

        design = SparseDesign(self.pattern, loaded(self.grouped), loaded(self.smooth))
        known, last = columns.offset + columns.fixed @ beta, list[Vector]()

        def objective(z: Vector) -> tuple[float, Vector]:
            eta = known + design.times(z)
            each, scores, by_shapes = likelihood.evaluate(eta, shapes)
            last[:] = eta, scores, by_shapes
            value = float(likelihood.frequencies @ each - z @ z / 2)
            return value, design.transposed_times(scores) - z

        z, (value, gradient), previous = start, objective(start), np.inf
        factor = None
        for _ in range(_MAX_STEPS):
            if factor is None or likelihood.family != "gaussian":
                weights, slopes = likelihood.curvatures(last[0], shapes)
                factor = design.factor(weights)
            # Heavy tails can curve upwards, away from the mode.
            if not (concave := factor or design.factor(np.abs(weights))) or not np.isfinite(value):
                break
            step = concave.solve(gradient)
            decrement = float(step @ gradient)
            if factor and (decrement < _TOLERANCE or previous / 4 < decrement < _STALLED_TOLERANCE):
                observed = curvature = _Curvature(weights, slopes, factor)
                if self._information:
                    below, own, above = self._information(last[0] + [[-STEP], [0.0], [STEP]])
                    if (factor := design.factor(own)) is None:
                        break
                    curvature = _Curvature(own, (above - below) / (2 * STEP), factor)
                value -= factor.half_log_determinant
                at_mode = z, last[0], last[1], last[2]
                return Conditional(self, columns, hyper, value, *at_mode, *curvature, observed)
            if (moved := line_search(objective, z, value, gradient, step)) is None:
                break
            share, value, gradient = moved
            z, previous = z + share * step, decrement
        return self.given(beta, hyper, np.zeros_like(start)) if start.any() else None

    def _independent(self, autocorrelation: float) -> _Columns:
        """Each row less what the one before foretells of its error."""
        columns, serial = self._columns, self._serial
        if serial is None:
            return columns
        rows, previous = columns.likelihood, serial.previous
        correlations = autocorrelation**serial.gaps
        shares = correlations * rows.sizes[previous] / rows.sizes

        def carried(values: Array) -> Array:
            return -(shares * values[previous].T).T

        def innovations(values: Array) -> Array:
            return values + carried(values)

        sizes = rows.sizes / np.sqrt(1 - correlations**2)
        return _Columns(
            replace(rows, response=innovations(rows.response), sizes=sizes),
            innovations(columns.offset),
            innovations(columns.fixed),
            [
                innovations(own) if at in self.smooth else np.hstack([own, carried(own)])
                for at, own in enumerate(columns.covariates)
            ],
        )

    def effects(self, hyper: Hyperparameters, z: Matrix) -> list[Array]:
        """Each term's u, shaped (draws, r, J), from z shaped (draws, ·)."""
        return [own @ z[:, self.positions[at]] for at, own in enumerate(hyper.loadings)]

    def split(self, flat: Vector) -> Hyperparameters:
        """From each Λ row by row, the shapes, and any autocorrelation, end to end."""
        *parts, rest = np.split(flat, np.cumsum([term.width**2 for term in self.terms], dtype=int))
        loadings = [
            own.reshape(term.width, -1) for own, term in zip(parts, self.terms, strict=True)
        ]
        if self._serial is None:
            return Hyperparameters(loadings, rest)
        return Hyperparameters(loadings, rest[:-1], rest[-1])

    def gradient(
        self, found: Conditional, beta: Vector, flat_of: Callable[[Array], Array], point: Vector
    ) -> tuple[Vector, Vector]:
        """In β, and in the ``point`` that ``flat_of`` maps to what `split` takes."""
        by_beta, by_loadings = found.gradients()
        jacobian, n_shapes = with_jacobian(flat_of, point)[1], len(found.by_shapes)
        direct = np.concatenate([*map(np.ravel, by_loadings), found.by_shapes])
        gradient, steps = jacobian[:, : len(direct)] @ direct, STEP * np.eye(len(point))

        def difference(function: Callable[[Hyperparameters], float], at: np.integer) -> float:
            above, below = (self.split(flat_of(point + step)) for step in (steps[at], -steps[at]))
            return (function(above) - function(below)) / (2 * STEP)

        def at_autocorrelation(hyper: Hyperparameters) -> float:
            moved = self.given(beta, hyper, found.mode)
            return moved.log_likelihood if moved else np.nan

        for at in np.flatnonzero(jacobian[:, len(direct) - n_shapes : len(direct)].any(axis=1)):
            gradient[at] += difference(lambda hyper: found.through_mode(hyper.shapes), at)
        for at in np.flatnonzero(jacobian[:, len(direct) :].any(axis=1)):
            gradient[at] = difference(at_autocorrelation, at)
        return by_beta, gradient


@dataclass(frozen=True, eq=False)
class Conditional:
    """The Gaussian at the mode of z, given the other parameters."""

    marginal: MarginalLikelihood
    columns: _Columns
    hyper: Hyperparameters
    log_likelihood: float
    mode: Vector
    eta: Vector
    scores: Vector
    """Each row's derivative in its η."""
    by_shapes: Vector
    weights: Vector
    weight_slopes: Vector
    """Their derivatives in η."""
    factor: CholeskyFactor
    observed: _Curvature
    """The last three again, unless the expected information has taken their place."""

    @cached_property
    def _covariances(self) -> tuple[Matrix, Matrix]:
        return self.factor.covariances()

    @cached_property
    def variances(self) -> Vector:
        """Of each η."""
        design, (own, border) = self.factor.design, self._covariances
        return np.einsum("ij,ij->i", own, design.entries) + np.vecdot(border, design.border)

    @cached_property
    def shift(self) -> Vector:
        """The mean of z less its mode, to first order in the rows' skewness."""
        if not self.weight_slopes.any():
            return np.zeros_like(self.mode)
        tilt = self.factor.design.transposed_times(-self.variances * self.weight_slopes / 2)
        return self.observed.factor.solve(tilt)

    @cached_property
    def _eta_shift(self) -> Vector:
        return self.factor.design.times(self.shift)

    def gradients(self) -> tuple[Vector, list[Matrix]]:
        """In β and in each Λ. The mode moves too, which changes ln|H|: `shift` is its adjoint."""
        marginal, columns, pattern = self.marginal, self.columns, self.factor.design.pattern
        by_eta = self.scores - self.variances * self.weight_slopes / 2
        by_eta -= self.observed.weights * self._eta_shift
        places = pattern.columns, np.arange(pattern.size - pattern.n_border, pattern.size)
        by_loadings = {}
        for order, own, covariances in zip(
            (marginal.grouped, marginal.smooth), places, self._covariances, strict=True
        ):
            by_entries = by_eta[:, None] * self.mode[own] + self.scores[:, None] * self.shift[own]
            by_entries -= self.weights[:, None] * covariances
            for at in order:
                covariates = columns.covariates[at]
                part, by_entries = np.hsplit(by_entries, [covariates[0].size])
                by_loadings[at] = np.tensordot(
                    covariates, part.reshape(covariates.shape), ((0, 1), (0, 1))
                )
        return by_eta @ columns.fixed, [by_loadings[at] for at in sorted(by_loadings)]

    def through_mode(self, shapes: Vector) -> float:
        """A function whose derivative in the shapes is that of −½ ln|H|."""
        likelihood = self.columns.likelihood
        scores = likelihood.evaluate(self.eta, shapes)[1]
        weights = likelihood.curvatures(self.eta, shapes)[0]
        return float(self._eta_shift @ scores - self.variances @ weights / 2)
