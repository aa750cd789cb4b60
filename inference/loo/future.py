"""Leave-future-out scores of a time series, one step ahead (Bürkner, Gabry and Vehtari 2020).

A fit to the first rows is reweighted by each row that follows, and is made again once the weights
fail.
"""

from collections.abc import Iterator

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.loo.psis import reliable_k, smoothed_rows
from bayesaudit.inference.loo.scores import PRECISE_SCORE, most_refits, refitted_scores
from bayesaudit.inference.solution import LeaveOneOut, Posterior
from bayesaudit.inference.solve import solve
from bayesaudit.models.layout import count_draws
from bayesaudit.models.problem import Problem
from bayesaudit.numerics.arrays import Mask, Matrix
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.logspace import log_sum_exp

MIN_OBSERVATIONS, UNSCORED_SHARE = 10, 0.2
"""The first rows are only learned from: forecasts from fewer would be a test of the prior."""
_DRAWS = 4000
_REMEDY = "Compare with by='evidence', or cross-validate on folds that run forward in time."


def leave_future_out(
    problem: Problem, posterior: Posterior, rng: np.random.Generator
) -> LeaveOneOut:
    """Score each of the later rows under the posterior of those before it."""
    problem.check_leave_one_out()
    rows = problem.rows
    times = np.arange(len(rows))
    first = max(MIN_OBSERVATIONS, int(UNSCORED_SHARE * len(rows)), problem.lags)
    if len(rows) < first + 2:
        raise InputError(
            f"Leave-future-out scores learn from the first {first} steps and need two more, but "
            f"the series has {len(rows)}. Compare with by='evidence'."
        )
    scores, k, left_out = np.zeros((3, len(rows)))
    now, past = first, _posterior_before(problem, first, rng)
    while now < len(rows):
        if np.count_nonzero(left_out) >= most_refits(len(rows)):
            raise InputError(
                f"Leave-future-out scores would need over {most_refits(len(rows))} refits: each "
                f"step moves the posterior too far to be reached by reweighting. {_REMEDY}"
            )
        start, left_out[now] = now, len(rows) - now
        for score, own_k in _reweighted(problem, past, rows.take(times >= start), rng):
            scores[now], k[now], now = score, own_k, now + 1
        if now == len(rows):
            break
        past = _posterior_before(problem, max(now, start + 1), rng)
        if now == start:  # An outlier, which even a fresh fit's draws seldom come near.
            scores[now], now = _outlier_score(problem, now, past, rng), now + 1
    fitted = posterior.log_density(rows.take(times >= first))
    return LeaveOneOut(scores[first:], fitted, k[first:], left_out[first:], first)


def _posterior_before(problem: Problem, time: int, rng: np.random.Generator) -> Posterior:
    _, solution = solve(problem.without(np.arange(problem.n_rows) >= time), "auto", rng)
    if reasons := [each.reason for each in solution.findings if each.verdict == "reject"]:
        raise InputError(
            f"Leave-future-out scores need a fit to the first {time} steps, and it is rejected. "
            f"{reasons[0]} {_REMEDY}"
        )
    return solution.posterior


def _reweighted(
    problem: Problem, past: Posterior, future: Rows, rng: np.random.Generator
) -> Iterator[tuple[float, float]]:
    """The score and k̂ of one row after another, for as long as both can be relied on."""
    draws = past.all_draws(rng, _DRAWS)
    n_draws = count_draws(draws)
    log_likelihood, so_far = problem.scorer(draws), np.zeros((1, n_draws))
    for block in row_blocks(len(future), n_draws):
        values = np.nan_to_num(log_likelihood(future.take(block)).T, nan=-np.inf, neginf=-np.inf)
        totals = np.cumsum(np.vstack([so_far, values]), axis=0)
        (weights, k), so_far = smoothed_rows(totals[:-1]), totals[-1:]
        for score, error, own_k in zip(*_weighted_means(values, weights), k, strict=True):
            if not (own_k <= reliable_k(n_draws) and error <= PRECISE_SCORE):
                return
            yield score, own_k


@np.errstate(divide="ignore", invalid="ignore")
def _weighted_means(log_values: Matrix, weights: Matrix) -> Matrix:
    """Shape (2, rows): the log of each row's weighted mean, and its Monte Carlo error."""
    terms = log_values + np.log(weights)
    means = log_sum_exp(terms, 1)
    return np.array([means, np.linalg.norm(np.exp(terms - means[:, None]) - weights, axis=1)])


def _outlier_score(
    problem: Problem, time: int, after: Posterior, rng: np.random.Generator
) -> float:
    """It is the last of the rows so far, so to leave it out is to leave out its future."""

    def without(left_out: Mask) -> Problem:
        return problem.without(left_out | (np.arange(problem.n_rows) > time))

    score = refitted_scores(without, problem.rows, np.array([time]), rng, after)[0, 0]
    if not np.isfinite(score):
        raise InputError(
            f"Step {time} lies so far from its forecast that its leave-future-out score can't be "
            "estimated. Check its value, or use a likelihood with heavier tails."
        )
    return float(score)
