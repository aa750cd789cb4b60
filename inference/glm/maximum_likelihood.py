"""``method="ml"``: the maximum of the likelihood, with any effects integrated out."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError, check_count, quoted
from bayesaudit.inference.glm.fixed_effects import (
    FixedCoordinates,
    RowBlocks,
    covariance_factor,
    maximise,
)
from bayesaudit.inference.glm.shapes import ClosedShapeCoordinates
from bayesaudit.inference.glm.variance_components import VarianceComponents
from bayesaudit.inference.sampled import MaximumLikelihood
from bayesaudit.inference.solution import Solution
from bayesaudit.models.findings import Finding
from bayesaudit.models.glm.predictor import LatentValues
from bayesaudit.models.glm.problem import GLMProblem
from bayesaudit.numerics.arrays import Vector
from bayesaudit.numerics.derivatives import with_jacobian
from bayesaudit.numerics.linear_algebra import column_norms
from bayesaudit.numerics.optimise import Mode

MAX_ITERATIONS = 300
# Directions whose singular values are below this share of the greatest count as collinear.
_RANK_TOLERANCE = 1e-10
# A coordinate of `ClosedShapeCoordinates` that is nearer to zero than this is at its limit.
_AT_LIMIT = 3e-3
# Noise with an sd below this share of the response's size, on the link's scale, is rounding.
_MIN_NOISE = {"gaussian": 1e-14, "student_t": 1e-10, "gamma": 1e-6, "beta": 1e-6}
# Rounding stalls a search some way before that.
_STALLED_NOISE = 1e-9
# From a normal's coordinates to a twentieth of its sd, with one degree of freedom.
_TO_HEAVY_TAILS = (-3.0, 1.87)
_LIMITS = {
    "negative_binomial": "it keeps rising as the shape grows, because '{}' varies no more than "
    "Poisson counts do. Use family='poisson'",
    "student_t": "it keeps rising as df grows, because '{}' has tails no heavier than a normal's. "
    "Use family='gaussian'",
}


def run(
    problem: GLMProblem, rng: np.random.Generator, *, max_iter: int = MAX_ITERATIONS
) -> Solution:
    """Where columns repeat one another, the least coefficients on the standardised scale."""
    check_count("max_iter", max_iter)
    has_scales, blocks = problem.has_scales, RowBlocks(problem)
    statistics = blocks.least_squares()
    fixed = _coordinates(problem, statistics)
    start = fixed.start(statistics)
    _check_noise(problem, fixed, start, statistics)
    mode = _without_effects(
        problem, blocks, fixed, start, MAX_ITERATIONS if has_scales else max_iter
    )
    loadings, effects, ar1 = [], [], None
    if has_scales:
        _check_groups(problem)
        search = VarianceComponents(problem, fixed, mode.point)
        mode = search.maximum(max_iter)
        hyper = search.found.hyper
        loadings, ar1 = [own[None] for own in hyper.loadings], np.array([hyper.autocorrelation])
        effects = search.marginal.effects(hyper, search.found.mode[None])

    point, cov_factor = mode.point[: len(start)], mode.cov_factor[: len(start)]
    _check_noise(problem, fixed, point, statistics, is_stalled=not mode.converged)
    if fixed.shapes.has_limit and abs(point[-1]) < _AT_LIMIT and mode.converged:
        if cause := _LIMITS.get(problem.family.name):
            raise _no_maximum(cause.format(problem.design.responses[0]))
        point = np.append(point[:-1], 0.0)
    beta, shapes = fixed.values(point[None])
    jacobian = with_jacobian(lambda at: np.concatenate(fixed.values(at), axis=-1), point)[1]
    errors = column_norms(cov_factor.T @ jacobian)[: beta.size + problem.parameters.n_cuts]
    draws = problem.parameters.draws_of(LatentValues(beta, shapes, loadings, effects, ar1))
    if mode.converged:
        finding = Finding("trust", f"The optimiser converged in {len(mode.path)} iterations.")
    else:
        reason = "The optimiser stopped short of a maximum. Raise max_iter, or use method='nuts'."
        finding = Finding("reject", reason)
    return Solution(
        MaximumLikelihood(problem, draws, standard_errors=errors),
        "A point estimate has no evidence. Use method='auto'.",
        (finding,),
        {"log_likelihood": float(mode.log_density)},
        objective_path=mode.path,
    )


def _coordinates(problem: GLMProblem, statistics: SufficientStatistics) -> FixedCoordinates:
    """Those directions of β that the rows determine, in which the features are orthonormal."""
    shapes = replace(ClosedShapeCoordinates.of(problem), mean=max(statistics.mean[-1], 0.1))
    sizes = column_norms(statistics.factor_about(np.zeros(len(statistics.origin)))[:, 1:-2])
    scaled = FixedCoordinates.of(problem, np.diag(1 / np.where(sizes, sizes, 1.0)), shapes)
    _, values, axes = np.linalg.svd(scaled.design(statistics), full_matrices=False)
    kept = values > _RANK_TOLERANCE
    return replace(scaled, basis=scaled.basis @ (axes[kept].T / values[kept]))


def _without_effects(
    problem: GLMProblem, blocks: RowBlocks, fixed: FixedCoordinates, start: Vector, max_iter: int
) -> Mode:
    """Coefficients that can grow without limit here can do so whatever the effects are."""
    derivatives = functools.partial(fixed.derivatives, blocks)
    # Newton's steps must stop while a curvature that is vanishing still has digits.
    limit = 1e-11 * max(problem.n_rows, 100)
    mode = maximise(derivatives, start, fixed.shapes, max_iter, limit**0.5)
    if problem.family.name == "student_t" and abs(mode.point[-1]) < _AT_LIMIT:
        # Many outliers can pass for a wide normal. A higher maximum then has heavy tails.
        heavy = mode.point + np.pad(_TO_HEAVY_TAILS, (len(start) - 2, 0))
        other = maximise(derivatives, heavy, fixed.shapes, max_iter, limit**0.5)
        mode = other if other.converged and other.log_density > mode.log_density else mode
    value, gradient, curvature = derivatives(mode.point)
    factor, is_maximum = covariance_factor(curvature) or (mode.cov_factor, False)
    if problem.family.is_discrete and len(mode.path) <= max_iter:
        # One standard error further along Newton's step, a maximum loses about ½.
        size = len(start) if problem.parameters.n_cuts else fixed.rank
        own = (covariance_factor(curvature[:size, :size]) or [factor[:size, :size]])[0]
        if length := np.linalg.norm(white := gradient[:size] @ own):
            step = np.pad(own @ white / length, (0, len(start) - size))
            if fixed.along(blocks, mode.point, step) > value - min(1e3 * limit, 0.02):
                raise _separated(problem, fixed, step)
    return Mode(mode.point, value, factor, mode.converged and is_maximum, mode.path)


def _separated(problem: GLMProblem, fixed: FixedCoordinates, direction: Vector) -> InputError:
    moves = np.abs(fixed.basis @ direction[: fixed.rank])
    moves /= np.maximum(column_norms(fixed.basis.T), 1e-300)
    names = [
        name
        for name, move in zip(problem.parameters.coefficients, moves, strict=True)
        if move > 1e-3 * moves.max()
    ]
    return _no_maximum(
        f"the predictors separate the values of '{problem.design.responses[0]}', wholly or in part "
        f"(as a category of zeros does), so it keeps rising as {quoted(names) or 'the cuts'} "
        "can grow without limit. Merge or leave out such categories"
    )


def _check_noise(
    problem: GLMProblem,
    fixed: FixedCoordinates,
    point: Vector,
    statistics: SufficientStatistics,
    *,
    is_stalled: bool = False,
) -> None:
    """Refuse rows that are fitted exactly."""
    if not (fixed.shapes.size and (least := _MIN_NOISE.get(problem.family.name))):
        return
    if problem.family.link == "identity":
        factor = statistics.factor_about(np.zeros(len(statistics.origin)))
        least = max(least, _STALLED_NOISE * is_stalled)
        least *= float(np.linalg.norm(factor[:, -2])) / np.sqrt(problem.n_rows)
    if not fixed.shapes.noise_scale(point[fixed.rank :])[0] > max(least, 1e-140):
        raise _no_maximum(
            f"the model fits '{problem.design.responses[0]}' exactly, so it keeps rising as the "
            "noise shrinks. Use fewer terms"
        )


def _check_groups(problem: GLMProblem) -> None:
    """Refuse levels that separate the outcomes. Laplace's formula would still have a peak."""
    rows = problem.rows
    if (own := problem.likelihood(rows)).family != "binomial" or rows.groups is None:
        return
    for term in problem.parameters.terms:
        if term.is_smooth or not term.has_intercept:
            continue
        successes, trials = (
            np.bincount(rows.groups[:, term.group], own.frequencies * each)
            for each in (own.response, own.sizes)
        )
        if trials.max() > 1 and np.all((successes == 0) | (successes == trials)):
            raise _no_maximum(
                f"no level of '{term.name}' has both outcomes, so it keeps rising as their sd "
                "grows. Fit one row for each level"
            )


def _no_maximum(cause: str) -> InputError:
    return InputError(
        f"No maximum of the likelihood exists: {cause}, or use the default method, whose prior "
        "keeps every estimate finite."
    )
