"""The evidence of a regression with each subset of some of its terms left out."""

import math
from collections.abc import Sequence

import numpy as np

from bayesaudit.inference.linear.subsets.noise_grid import NoiseGrid
from bayesaudit.inference.linear.subsets.walk import score_subsets, sums_over_subsets
from bayesaudit.models.linear.noise_posterior import log_conjugate_mean
from bayesaudit.models.linear.problem import LinearProblem
from bayesaudit.models.priors.default import level_column
from bayesaudit.models.priors.gaussian import ZellnerG
from bayesaudit.models.priors.noise import Exponential, NoisePrior, log_sd_density
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Positions, Vector, split_by_sizes
from bayesaudit.numerics.linear_algebra import triangular
from bayesaudit.numerics.logspace import LOG_2PI

# A width is passed over for a subset if it can't add this share to its evidence.
_MIN_LOG_SHARE = math.log(1e-10)


def subset_evidences(problem: LinearProblem, terms: Sequence[Sequence[int]]) -> Vector:
    """Log evidences by subset number: bit t is set where the columns ``terms[t]`` are kept.

    The prior of every other coefficient must be the same with and without those columns.
    """
    first = int(problem.design.has_intercept)
    free = [first + column for term in terms for column in term]
    fixed = sorted(set(range(len(problem.parameters.names))) - set(free))
    sizes = [len(term) for term in terms]
    if isinstance(problem.model.prior, ZellnerG):
        return _under_g_prior(problem, fixed + free, sizes)
    at_one, widths = _under_gaussian_prior(problem, fixed, free, sizes), problem.prior.widths
    if len(widths) == 1:
        return at_one
    ranks = (len(fixed) + sums_over_subsets(sizes)).astype(np.intp)
    ceilings = _ceilings(problem, fixed + free, sizes, ranks)
    totals = at_one + widths.log_weights[0]
    for width, log_weight in zip(widths.values[1:], widths.log_weights[1:], strict=True):
        wanted = ceilings - ranks * math.log(width) + log_weight > totals + _MIN_LOG_SHARE
        if not wanted.any():
            break
        own = _under_gaussian_prior(problem, fixed, free, sizes, width, wanted)
        totals = np.logaddexp(totals, own + log_weight)
    # An intercept alone has one width.
    return np.where(ranks > (level_column(problem.design) is not None), totals, at_one)


def _ceilings(
    problem: LinearProblem, order: list[int], sizes: list[int], ranks: Positions
) -> Vector:
    """Upper bounds on the log evidence at a width w, plus rank · ln w. Infinite where collinear.

    They come from least squares, with each prior's density raised everywhere to its peak.
    """
    noise, count = problem.prior.noise, problem.n_rows
    matrix, response = problem.prior.coefficients.regression(problem.statistics)
    # A ridge far below rounding keeps the rotations of collinear columns defined.
    factor = triangular(
        np.column_stack([matrix[:, order], response]), 1e-100 * np.eye(len(order) + 1)
    )
    residual_df = count - np.arange(len(order) + 1)
    log_gammas = np.array(
        [math.lgamma((each - 1) / 2) if each > 1 else np.inf for each in residual_df]
    )

    def score(subsets: Positions, log_det: Matrix, residual: Matrix) -> Vector:
        left, halves = residual_df[ranks[subsets]], residual[:, 0] / 2
        if isinstance(noise, Exponential):
            fit = (
                math.log(noise.rate / 2)
                + log_gammas[ranks[subsets]]
                - (left - 1) / 2 * np.log(halves)
            )
        else:
            assert not isinstance(noise, NoisePrior)
            fit = -left * math.log(noise) - halves / noise**2
        return fit - log_det[:, 0]

    constant = (problem.statistics.log_weight - count * LOG_2PI) / 2
    return constant + score_subsets(factor[None], len(order) - sum(sizes), sizes, score)


def _under_gaussian_prior(
    problem: LinearProblem,
    fixed: list[int],
    free: list[int],
    sizes: list[int],
    width: float = 1.0,
    wanted: Mask | None = None,
) -> Vector:
    """With z ~ N(m, I) and R the factor of [A/σ, y/σ; I, m], p(y|σ) follows from R's diagonal."""
    prior, count, noise = problem.prior, problem.n_rows, problem.prior.noise
    coefficients = prior.coefficients.scaled(np.full(len(fixed + free), width))
    matrix, response = coefficients.regression(problem.statistics)
    means = coefficients.centre[free]
    np.divide(means, coefficients.basis[free, free], out=means, where=means != 0)
    shifts = matrix[:, free] * means
    rows = np.column_stack([matrix[:, fixed + free], response + shifts.sum(axis=1)])
    prior_rows = np.column_stack(
        [np.eye(matrix.shape[1]), np.concatenate([np.zeros(len(fixed)), means])]
    )
    # The prior's row for a column that is left out stays behind, as a residual of its mean.
    by_term = [float(part @ part) for part in split_by_sizes(means, sizes)]
    left_behind = sums_over_subsets(by_term)[::-1]

    grid, log_sds = None, np.zeros(1)
    if not prior.scales_with_noise and isinstance(noise, NoisePrior):
        most = (np.linalg.norm(rows[:, -1]) + np.linalg.norm(shifts, axis=0).sum()) ** 2
        spectrum = problem.spectrum
        grid = NoiseGrid.covering(
            noise, count, spectrum.gains * width, spectrum.residual, float(most)
        )
        log_sds = grid.log_sd
        at_nodes = log_sd_density(noise.form, log_sds)[0] - count * log_sds
    elif not prior.scales_with_noise and not isinstance(noise, NoisePrior):
        log_sds = np.log([noise])

    def score(subsets: Positions, log_det: Matrix, residual: Matrix) -> Vector:
        misfit = residual - left_behind[subsets, None]
        if grid is not None:
            return grid.log_integral(at_nodes - log_det - misfit / 2)
        misfit = misfit[:, 0] * math.exp(2 * log_sds[0])
        return log_conjugate_mean(noise, count, misfit) - log_det[:, 0]

    factors = _factors(rows / np.exp(log_sds)[:, None, None], prior_rows)
    constant = (problem.statistics.log_weight - count * LOG_2PI) / 2
    return constant + score_subsets(factors, len(fixed), sizes, score, wanted)


def _factors(rows: Array, prior: Matrix) -> Array:
    """One for each σ. Householder's QR keeps the digits of light rows only if they come last."""
    stacked = np.concatenate([rows, np.broadcast_to(prior, (len(rows), *prior.shape))], axis=1)
    order = np.argsort(-np.abs(stacked).max(axis=2), kind="stable")
    factors = np.linalg.qr(np.take_along_axis(stacked, order[..., None], axis=1), mode="r")
    return factors * np.copysign(1.0, np.diagonal(factors, axis1=1, axis2=2))[..., None]


def _under_g_prior(problem: LinearProblem, order: list[int], sizes: list[int]) -> Vector:
    """A subset's evidence depends on its size and its least-squares residual alone."""
    statistics, has_intercept = problem.statistics, problem.design.has_intercept
    whole = statistics.factor if has_intercept else statistics.of_columns(has_intercept)
    factor = triangular(whole[:, [*order, -1]], np.zeros((1, len(order) + 1)))
    total = np.square(factor[int(has_intercept) :, -1]).sum()
    g, widths = problem.model.prior.g or statistics.count, sums_over_subsets(sizes)

    def score(subsets: Positions, log_det: Matrix, residual: Matrix) -> Vector:
        misfit = (total + g * residual[:, 0]) / (1 + g)
        fit = log_conjugate_mean(problem.prior.noise, statistics.count - has_intercept, misfit)
        return fit - widths[subsets] * math.log1p(g) / 2

    scores = score_subsets(factor[None], len(order) - sum(sizes), sizes, score)
    # The arbitrary constant of the improper prior is the one that a fit reports.
    return scores - scores[-1] + problem.noise_posterior.log_evidence
