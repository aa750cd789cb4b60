"""Leave-one-out scores: exact where a posterior has them, else by PSIS with a few refits."""

import copy
from collections.abc import Callable

import numpy as np
import pandas as pd

from bayesaudit.data.arrays import Mask, Matrix, Positions, Vector
from bayesaudit.data.rows import Rows
from bayesaudit.errors import InputError, quoted, warn
from bayesaudit.inference.methods import solve
from bayesaudit.inference.pareto import reliable_k, smoothed_tails, tail_length
from bayesaudit.models.blocks import for_each_block, row_blocks
from bayesaudit.models.layout import count_draws
from bayesaudit.models.logspace import log_sum_exp
from bayesaudit.models.passes import Block, training_blocks
from bayesaudit.models.problem import Problem
from bayesaudit.models.sampled import SampledPosterior
from bayesaudit.models.solution import LeaveOneOut, Posterior, overall_verdict

_REFITS, _REFITTED_ROWS = 20, 10_000
# Where over this share of the rows are doubtful, the limit on k̂ falls to that of a finite variance.
_COMMON, _FINITE_VARIANCE_K = 0.25, 0.5
MAX_UNRELIABLE_ROWS = 4
"""With k̂ under 1, so few rows are not likely to move the total by what a comparison can tell."""
_INTEGRATED_CELLS = 1 << 22
"""Draws × rows at a time. Each block repeats the work on the draws, so blocks are large."""
_DRAWS = 4000
"""How many stand for a closed form that has no exact scores."""


def draws_behind(posterior: Posterior) -> int:
    """How many draws its scores rest on, which sets the k̂ that can be trusted."""
    return count_draws(posterior.draws) if isinstance(posterior, SampledPosterior) else _DRAWS


def score_training_rows(
    problem: Problem, posterior: Posterior, rng: np.random.Generator
) -> tuple[LeaveOneOut, pd.Index]:
    """`leave_one_out` in one pass over the data, and the labels of the rows."""
    problem.check_leave_one_out()
    parts, labels = [], []
    for rows in training_blocks(problem):
        # Every block is scored by the same draws.
        parts.append(vars(leave_one_out(problem, posterior, rows, copy.deepcopy(rng))))
        labels.append(rows.index)
    held = [name for name, values in parts[0].items() if values is not None]
    scores = {name: np.concatenate([part[name] for part in parts]) for name in held}
    found, index = LeaveOneOut(**scores), labels[0].append(labels[1:])
    if (k := found.pareto_k) is not None:
        failed = k > reliable_k(draws_behind(posterior))
        if np.count_nonzero(failed) > MAX_UNRELIABLE_ROWS or (k > 1).any():
            raise InputError(
                f"Row {quoted(index[failed], 5)} can't be left out by reweighting (Pareto k up to "
                f"{k.max():.2f}), and no reliable refit could be made without it. Use "
                "ba.cross_validate, or compare with by='cv'."
            )
    return found, index


def leave_one_out(
    problem: Problem, posterior: Posterior, rows: Rows, rng: np.random.Generator
) -> LeaveOneOut:
    """Score each training row under the posterior of the others.

    Rows whose k̂ is too high are tried again by `Problem.integrated_scores`. Those left go to
    `refitted_scores`, and their k̂ is then 0. If a refit fails, they keep it for the caller.
    """
    if (exact := problem.leave_one_out(posterior, rows)) is not None:
        return exact
    if len(rows) < 2 and not isinstance(rows, Block):
        raise InputError(
            "Leaving one out needs at least two rows, and this model has one. A time series or a "
            "Gaussian process observed as one vector is one row: compare by the evidence."
        )
    if isinstance(posterior, SampledPosterior):
        draws = posterior.draws
    else:
        draws = posterior.sample(rng, _DRAWS)
    n_draws, log_likelihood = count_draws(draws), problem.scorer(draws)

    held_out, fitted, k, broken = scores = np.empty((4, len(rows)))

    def fill(block: slice) -> None:
        scores[:, block] = _scores(log_likelihood(rows.take(block)))

    for_each_block(fill, row_blocks(len(rows), n_draws))
    if (broken == n_draws).any():
        raise InputError(
            f"The likelihood of row {quoted(rows.index[broken == n_draws])} is zero or undefined "
            "in every draw. Correct the row, or use a likelihood that allows its value."
        )
    if broken.any():
        warn(
            f"The likelihood of row {quoted(rows.index[broken > 0])} is zero or undefined in some "
            "draws, which its score leaves out. Check that the model allows the row's value."
        )
    limit = reliable_k(n_draws)
    if np.mean(k > limit) > _COMMON:
        # As with an effect for each row: the others then pass by luck, and score too well.
        limit = min(_FINITE_VARIANCE_K, limit)
    doubtful = np.flatnonzero(k > limit)
    for block in row_blocks(len(doubtful), n_draws, _INTEGRATED_CELLS):
        some = doubtful[block]
        if (integrated := problem.integrated_scores(draws, rows.take(some))) is not None:
            score, _, own_k, _ = _scores(integrated)
            passes = own_k <= limit
            held_out[some[passes]], k[some[passes]] = score[passes], own_k[passes]
    doubtful = np.flatnonzero(k > limit)
    without = np.zeros(len(rows))
    if not isinstance(rows, Block):  # A refit would need every row in memory.
        again, sizes = refitted_scores(problem.without, rows, doubtful, rng, posterior)
        done = doubtful[is_scored := np.isfinite(again)]
        held_out[done], k[done], without[done] = again[is_scored], 0.0, sizes[is_scored]
    return LeaveOneOut(held_out, fitted, k, without)


def refitted_scores(
    without: Callable[[Mask], Problem],
    rows: Rows,
    wanted: Positions,
    rng: np.random.Generator,
    whole: Posterior | None = None,
) -> Matrix:
    """Shape (2, wanted): each row's score by a fit without it, and how many rows that fit lacked.

    Past `most_refits`, rows share refits as the folds of a cross-validation do. Neighbours, which
    often share an effect, go to different ones. A refit that fails or is rejected gives NaN.
    ``whole`` is the posterior of all the rows, under the same prior.
    """
    found, count = np.full((2, len(wanted)), np.nan), most_refits(len(rows))
    for first in range(min(count, len(wanted))):
        left_out = np.zeros(len(rows), dtype=bool)
        left_out[wanted[first::count]] = True
        try:
            _, solution = solve(without(left_out), "auto", rng)
        except InputError:
            continue
        if overall_verdict(solution.findings) != "reject":
            found[0, first::count] = _held_out(solution.posterior, whole, rows.take(left_out))
            found[1, first::count] = np.count_nonzero(left_out)
    return found


def _held_out(others: Posterior, whole: Posterior | None, rows: Rows) -> Vector:
    """The rows' log densities under the posterior of the others.

    A refit's draws seldom come near an outlier, whose density they would put far too low. It is
    also the ratio of two evidences, so a lone row's is bridged (Meng and Wong 1996).
    """
    if not (isinstance(others, SampledPosterior) and isinstance(whole, SampledPosterior)):
        return others.log_density(rows)
    if type(others).log_density is not SampledPosterior.log_density:  # It has the right tails.
        return others.log_density(rows)
    if len(rows) > 1 or not whole.chains:  # An approximation's draws would bias the bridge.
        return others.log_density(rows)
    from scipy.optimize import brentq

    without, within = (
        each.problem.log_likelihood(each.draws, rows)[:, 0] for each in (others, whole)
    )
    if not (np.isfinite(within).all() and np.isfinite(without.max())):
        return others.log_density(rows)
    odds = np.log(len(within) / len(without))

    def imbalance(score: float) -> float:
        up, down = -np.logaddexp(0, score - odds - without), -np.logaddexp(0, within + odds - score)
        return float(log_sum_exp(up) - log_sum_exp(down))

    both = np.append(within, without.max())
    return np.array([brentq(imbalance, both.min() - 50, both.max() + 50)])


def most_refits(n_rows: int) -> int:
    """Small data are cheap to refit, and are where single rows matter."""
    return max(_REFITS, _REFITTED_ROWS // n_rows)


def _scores(log_likelihood: Matrix) -> Matrix:
    """Shape (4, rows): the held-out score, the fitted score, k̂, and the draws not finite."""
    values = np.array(log_likelihood.T, dtype=np.float64, order="C")
    scores = np.zeros((4, len(values)))
    if np.isfinite(values).all():
        scores[:3] = _smoothed_scores(values)
        return scores
    for row, finite in enumerate(np.isfinite(values)):
        if finite.any():
            scores[:3, row] = np.ravel(_smoothed_scores(values[row, finite][None]))
        if not finite.all():
            scores[2:, row] = np.inf, np.count_nonzero(~finite)
    return scores


def _smoothed_scores(values: Matrix) -> tuple[Vector, Vector, Vector]:
    """PSIS on finite log likelihoods shaped (rows, draws), which it overwrites."""
    n_draws = values.shape[1]
    tail = tail_length(n_draws)
    values.partition(tail, axis=1)
    worst = np.sort(values[:, : tail + 1], axis=1)[:, ::-1]
    lowest, highest = worst[:, -1:], values.max(axis=1, keepdims=True)
    tails, k = smoothed_tails(np.exp(lowest - worst))
    body = lowest - values[:, tail:]
    total_weight = np.exp(body, out=body).sum(axis=1) + tails.sum(axis=1)
    # A raw weight is 1 / likelihood, so outside the tail each weighted likelihood is the same.
    gains = tails * np.exp(np.minimum(worst[:, 1:] - lowest, 600.0))
    weighted = n_draws - tail + gains.sum(axis=1)
    values -= highest
    fitted = highest[:, 0] + np.log(np.exp(values, out=values).mean(axis=1))
    return lowest[:, 0] + np.log(weighted / total_weight), fitted, k
