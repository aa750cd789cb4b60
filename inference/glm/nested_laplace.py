"""``method="nested_laplace"``, after INLA (Rue, Martino and Chopin 2009).

Given the shapes and scales, the coefficients and effects are Gaussian about their mode, with a
mean that allows for skewness. The shapes and scales are integrated by adaptive importance sampling
on Sobol points, which for one of them is a grid.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bayesaudit.errors import InputError, check_count
from bayesaudit.inference.diagnostics.importance import systematic
from bayesaudit.inference.glm.fixed_posterior import FixedPosterior, shape_log_prior
from bayesaudit.inference.glm.laplace_error import (
    coefficient_findings,
    log_errors,
    scale_findings,
)
from bayesaudit.inference.glm.marginal import Conditional, MarginalLikelihood, serial_errors
from bayesaudit.inference.glm.search import MarginalSearch
from bayesaudit.inference.glm.variance_components import term_coordinates
from bayesaudit.inference.optimise.local import MAX_ITERATIONS
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.solution import Evidence, Solution
from bayesaudit.models.findings import Finding
from bayesaudit.models.glm.predictor import LatentValues, LinearPredictor, SmoothTerm
from bayesaudit.models.glm.problem import GLMProblem
from bayesaudit.models.layout import Draws
from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector
from bayesaudit.numerics.derivatives import with_differences
from bayesaudit.numerics.logspace import log_sum_exp
from bayesaudit.numerics.optimise import Mode

_BATCH, _DF = 128, 5
# The effective points wanted and the most batches; and the same where each takes `_COSTLY` ns.
_EFFORT, _COSTLY_EFFORT, _COSTLY = (400, 24), (100, 6), 3e6
_MIN_EFFECTIVE = (100, 30)
"""Trusted from the first, and rejected below the second."""
# A prior so many times wider than the default stands in for a flat one.
_FLAT_WIDTH = 1e4
_MANY_EFFECTS = 5000
_MAX_FALL = 20.0
"""In nats: a lower mode is left out."""


class ScalePosterior(MarginalSearch):
    """The scales are the logarithms or log odds of the prior's own scalars. β is one more term."""

    def __init__(self, problem: GLMProblem) -> None:
        rows, prior, plain = problem.rows, problem.prior, FixedPosterior(problem)
        likelihood, predictor = problem.likelihood(rows), problem.predictor(rows)
        fixed, own = plain.coordinates, prior.coefficients
        b, shapes = np.split(plain.mode().point, [fixed.rank])
        centred = replace(predictor, fixed=predictor.fixed - fixed.centre)
        self._problem, self._centre, self._n_rows = problem, fixed.centre, len(rows)
        self.predictor = centred
        self._terms = term_coordinates(likelihood, centred, fixed.basis @ b, fixed.shapes(shapes))
        # A rotation leaves the prior as it is, and orthogonal columns keep H's digits.
        axes = np.linalg.svd(np.linalg.qr(centred.fixed, mode="r") @ own.factor)[2].T
        self.basis = own.factor @ axes * (_FLAT_WIDTH if own.is_flat else 1.0)
        """β less its prior mean, from the last entries of z."""
        terms = (*predictor.terms, SmoothTerm(centred.fixed @ self.basis))
        offset = predictor.offset + centred.fixed @ own.mean
        latent = LinearPredictor(offset, np.empty((len(rows), 0)), terms)

        scalars = [each for term in prior.terms for each in term.scalars("").values()]
        self._priors = scalars + ([prior.ar1] if prior.ar1 else [])
        self._is_share = np.array([each.name == "Beta" for each in self._priors], bool)
        self._bounds = np.cumsum([len(term.scalars("")) for term in prior.terms], dtype=int)
        starts: list[Array] = [np.empty(0)]
        for term, guess in zip(prior.terms, self._terms, strict=True):
            starts += term.scalars_at(guess(guess.start).reshape(1, *term.basis.shape))
        start = np.concatenate([*starts, [0.5] * bool(prior.ar1)])
        start = np.log(np.where(self._is_share, 1.0, np.minimum(start, self._ceilings())))
        marginal = MarginalLikelihood(likelihood, latent, serial_errors(problem))
        super().__init__(marginal, 0, fixed.shapes, np.append(shapes, start))

    def _ceilings(self) -> Vector:
        """An sd that the rows say nothing of must not start far out in its prior's tail."""
        proper = (each.scipy() for each in self._priors)
        return np.array([law.ppf(0.999, *arguments) for law, arguments in proper])

    def _scalars(self, scales: Array) -> Array:
        return np.exp(scales) / (1 + self._is_share * np.exp(scales))

    def flat(self, points: Array) -> Array:
        prior, batch = self._problem.prior, np.atleast_2d(points)
        shapes, scales = np.hsplit(batch, [self.shapes.size])
        *own, share = np.split(self._scalars(scales).T, self._bounds)
        loadings = (term.loading(list(part)) for term, part in zip(prior.terms, own, strict=True))
        parts = [*(each.reshape(len(batch), -1) for each in loadings), np.ones((len(batch), 1))]
        parts += [self.shapes(shapes), prior.lowest_ar1 + (1 - prior.lowest_ar1) * share.T]
        return np.hstack(parts).reshape(*points.shape[:-1], -1)

    def log_prior(self, points: Matrix) -> Vector:
        """With the Jacobian."""
        shapes, scales = np.hsplit(points, [self.shapes.size])
        total = shape_log_prior(self._problem, self.shapes, shapes)
        for prior, values in zip(self._priors, self._scalars(scales).T, strict=True):
            total += prior.log_density(values)
        return total + (scales - 2 * self._is_share * np.logaddexp(0, scales)).sum(axis=1)

    def objective(self, point: Vector) -> tuple[float, Vector]:
        value, gradient = super().objective(point)
        with np.errstate(all="ignore"):
            log_prior, its_gradient = with_differences(self.log_prior, point[None])
        return value + log_prior[0], gradient + its_gradient[0]

    def information(self, scales: Vector) -> Vector:
        found = np.full(len(scales), self._n_rows / 4)
        loadings = self.found.hyper.loadings
        for term, loading, end in zip(self._terms, loadings, self._bounds, strict=False):
            ratio = np.square(np.linalg.solve(term.unit, loading)).sum() / len(loading)
            found[end - len(term.start) : end] = 2 * term.n_levels * (ratio / (1 + ratio)) ** 2
        return 1 + found / (1 + 3 * self._is_share)

    def widened(self, start: Vector, logs: Vector) -> Vector:
        moves = np.pad(logs.repeat(np.diff(self._bounds, prepend=0)), (0, len(self._priors)))
        moves = moves[: len(self._priors)] * ~self._is_share
        return start + np.pad(moves, (self.shapes.size, 0))

    def given(self, point: Vector, start: Vector) -> Conditional | None:
        """At any point, however far."""
        with np.errstate(all="ignore"):
            return self.marginal.given(np.empty(0), self.marginal.split(self.flat(point)), start)

    def draws(self, found: Conditional, count: int, rng: np.random.Generator) -> Draws:
        """Given the shapes and scales of ``found``."""
        normals, hyper = rng.standard_normal((len(found.mode), count)), found.hyper
        z = found.mode + found.shift + found.factor.substituted(normals, transposed=True).T
        *effects, own = self.marginal.effects(hyper, z)
        beta = self._problem.prior.coefficients.mean + own[:, 0] @ self.basis.T
        shapes = hyper.shapes + (beta @ self._centre)[:, None]
        loadings = [np.tile(each, (count, 1, 1)) for each in hyper.loadings[:-1]]
        ar1 = np.full(count, hyper.autocorrelation)
        return self._problem.parameters.draws_of(LatentValues(beta, shapes, loadings, effects, ar1))


@dataclass(frozen=True, eq=False)
class _Points:
    """Of the shapes and scales."""

    points: Matrix
    log_ratios: Vector
    modes: list[Vector]

    @property
    def weights(self) -> Vector:
        return np.exp(self.log_ratios - log_sum_exp(self.log_ratios))

    @property
    def n_effective(self) -> float:
        return 1 / float(self.weights @ self.weights)


def run(problem: GLMProblem, rng: np.random.Generator, *, draws: int | None = None) -> Solution:
    """``draws`` is 4,000, or 1,000 where the effects are very many."""
    posterior = ScalePosterior(problem)
    count = (
        draws if draws is not None else 4000 if len(posterior.found.mode) < _MANY_EFFECTS else 1000
    )
    check_count("draws", count, least=10)
    sample = _integrated(posterior, rng)
    chosen = systematic(sample.weights, count, rng)
    values = _drawn(posterior, sample, chosen, rng)

    findings, log_error = _integration_findings(sample), 0.0
    if problem.family.name != "gaussian":
        errors = log_errors(sample.points, chosen, lambda at: _conditional(posterior, sample, at))
        findings += scale_findings(problem, values, errors)
        findings += coefficient_findings(problem, posterior.found, posterior.basis)
        log_error = float(log_sum_exp(errors) - np.log(count))
    how = "is exact for Gaussian rows"
    if problem.family.name != "gaussian":
        how = "moves no mean or sd much from where quadrature over each effect would put it"
    passed = f"Laplace's approximation {how}."
    noise = np.sqrt(max(1 / sample.n_effective - 1 / len(sample.points), 0.0))
    evidence = Evidence(
        float(log_sum_exp(sample.log_ratios) - np.log(len(sample.points))),
        float(np.hypot(noise, log_error)),
        "nested Laplace",
        is_sampled=True,
    )
    findings = findings or (Finding("trust", passed),)
    return Solution(SampledPosterior(problem, values), evidence, findings)


def _integrated(posterior: ScalePosterior, rng: np.random.Generator) -> _Points:
    """Each mode's share of the space is sampled by itself."""
    if not len(posterior.point):
        only = posterior.found
        return _Points(np.empty((1, 0)), np.array([only.log_likelihood]), [only.mode])
    peaks = posterior.maxima(posterior.predictor, MAX_ITERATIONS, 0.02)
    peaks = [each for each in peaks if not each.log_density < peaks[0].log_density - _MAX_FALL]
    parts = [_around(posterior, each, peaks, rng) for each in peaks]
    points = np.vstack([each.points for each in parts])
    log_ratios = [each.log_ratios + np.log(len(points) / len(each.points)) for each in parts]
    return _Points(points, np.concatenate(log_ratios), [z for each in parts for z in each.modes])


def _around(
    posterior: ScalePosterior, mode: Mode, peaks: list[Mode], rng: np.random.Generator
) -> _Points:
    """Each batch is from a t with the weighted moments so far; all count as one mixture's."""
    from scipy import stats

    centre, size = mode.point, len(mode.point)
    if not np.array_equal(centre, posterior.point):
        posterior.point = centre
        posterior.found = posterior.given(centre, posterior.found.mode) or posterior.found
    root = (posterior.by_differences(centre, mode.cov_factor) or [mode.cov_factor])[0]
    wanted, most = _COSTLY_EFFORT if posterior.marginal.pattern.cost > _COSTLY else _EFFORT
    points, heights, modes, proposals = np.empty((0, size)), [], [], []
    for _ in range(most):
        uniform = stats.qmc.Sobol(size, seed=rng).random(_BATCH)
        batch = centre + stats.t.ppf(uniform, _DF) @ root.T
        with np.errstate(all="ignore"):
            log_priors = np.nan_to_num(posterior.log_prior(batch), nan=-np.inf)
        for other in peaks:
            log_priors[
                (batch - (other.point + mode.point) / 2) @ (other.point - mode.point) > 0
            ] = -np.inf
        for point, log_prior in zip(batch, log_priors, strict=True):
            found = posterior.given(point, posterior.found.mode)
            heights.append(found.log_likelihood + log_prior if found else -np.inf)
            modes.append((found or posterior.found).mode)
        points = np.vstack([points, batch])
        proposals.append((centre, root))
        log_proposals = [
            stats.t.logpdf(np.linalg.solve(each, (points - at).T), _DF).sum(axis=0)
            - np.linalg.slogdet(each)[1]
            for at, each in proposals
        ]
        log_mixture = log_sum_exp(np.array(log_proposals), 0) - np.log(len(proposals))
        sample = _Points(points, np.array(heights) - log_mixture, modes)
        if sample.n_effective >= wanted:
            break
        # The last proposal counts as some points, so that a few heavy ones can't collapse it.
        weights, share = sample.weights, sample.n_effective / (sample.n_effective + size + 2)
        centre = weights @ points
        covariance = (points - centre).T * weights @ (points - centre)
        root = np.linalg.cholesky(0.8 * share * covariance + (1 - share) * root @ root.T)
    return sample


def _conditional(posterior: ScalePosterior, sample: _Points, at: int) -> Conditional:
    """It is worked out again, as the factors of all the points would not fit in memory."""
    if (found := posterior.given(sample.points[at], sample.modes[at])) is None:
        raise InputError("The effects have no single mode to expand about. Use method='nuts'.")
    return found


def _drawn(
    posterior: ScalePosterior, sample: _Points, chosen: Positions, rng: np.random.Generator
) -> Draws:
    """A draw at each of the chosen points."""
    values: dict[str, Array] = {}
    for at in np.unique(chosen):
        places = np.flatnonzero(chosen == at)
        found = posterior.draws(_conditional(posterior, sample, at), len(places), rng)
        values = values or {k: np.empty((len(chosen), *v.shape[1:])) for k, v in found.items()}
        for name, own in found.items():
            values[name][places] = own
    return values


def _integration_findings(sample: _Points) -> tuple[Finding, ...]:
    if not sample.points.size or sample.n_effective >= _MIN_EFFECTIVE[0]:
        return ()
    reason = (
        "The posterior of the scales and shapes is too irregular to integrate: "
        f"{len(sample.points)} points count as only {sample.n_effective:.0f}. Use method='nuts'."
    )
    return (Finding("caution" if sample.n_effective >= _MIN_EFFECTIVE[1] else "reject", reason),)
