"""Leave-one-out scores: exact where a posterior has them, else by PSIS with a few refits."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError, quoted, warn
from bayesaudit.formula.rows import Rows, copies_of
from bayesaudit.inference.evidence.optimal_bridge import optimal_bridge
from bayesaudit.inference.loo.psis import reliable_k, smoothed_tails, tail_length
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.solution import LeaveOneOut, Posterior, Solution
from bayesaudit.inference.solve import solve
from bayesaudit.models.findings import overall_verdict
from bayesaudit.models.layout import count_draws, thinned
from bayesaudit.models.passes import Block, training_blocks
from bayesaudit.models.problem import Problem
from bayesaudit.numerics.arrays import Mask, Matrix, Positions, Vector
from bayesaudit.numerics.blocks import for_each_block, row_blocks
from bayesaudit.numerics.logspace import log_sum_exp
from bayesaudit.progress import timer_shown

_REFITS, _REFITTED_ROWS = 20, 10_000
# Where over this share of the rows are doubtful, the limit on k̂ falls to that of a finite variance.
_COMMON, _FINITE_VARIANCE_K = 0.25, 0.5
MAX_UNRELIABLE_ROWS = 4
"""With k̂ under 1, so few rows are not likely to move the total by what a comparison can tell."""
MAX_SCORE_ERROR = 0.3
"""Beyond this a dozen draws carry a refitted row's score, and its error can't be estimated."""
PRECISE_SCORE = 0.1
"""A score with a larger error is worth two evidences. A bridge is cheap, and is tried at half."""
_INTEGRATED_CELLS = 1 << 22
"""Draws × rows at a time. Each block repeats the work on the draws, so blocks are large."""
_MANY_ROWS, _FEW_DRAWS = 500, 1000
_DRAWS = 4000
"""How many stand for a closed form that has no exact scores."""


def draws_behind(posterior: Posterior) -> int:
    """How many draws its scores rest on, which sets the k̂ that can be trusted."""
    return count_draws(posterior.draws) if isinstance(posterior, SampledPosterior) else _DRAWS


@timer_shown("LOO")
def score_training_rows(
    problem: Problem, posterior: Posterior, rng: np.random.Generator
) -> tuple[LeaveOneOut, pd.Index]:
    """`leave_one_out` in one pass over the data, and the labels of the rows.

    A row with a frequency is scored without one of its copies, and appears once for each.
    """
    problem.check_leave_one_out()
    parts, labels, frequencies = [], [], []
    for rows in training_blocks(problem):
        # Every block is scored by the same draws.
        parts.append(vars(leave_one_out(problem, posterior, rows, copy.deepcopy(rng))))
        labels.append(rows.index)
        frequencies += [] if rows.frequencies is None else [rows.frequencies]
    held = [name for name, values in parts[0].items() if values is not None]
    scores: dict[str, Any] = {name: np.concatenate([part[name] for part in parts]) for name in held}
    found, index = LeaveOneOut(**scores), labels[0].append(labels[1:])
    if (k := found.pareto_k) is not None:
        failed = k > reliable_k(draws_behind(posterior))
        if np.count_nonzero(failed) > MAX_UNRELIABLE_ROWS or (k > 1).any():
            raise InputError(
                f"Row {quoted(index[failed], 5)} can't be left out by reweighting (Pareto k up to "
                f"{k.max():.2f}), and no reliable refit could be made without it. Use "
                "ba.cross_validate, or compare with by='cv'."
            )
    if not frequencies:
        return found, index
    copies = copies_of(np.concatenate(frequencies))
    return LeaveOneOut(**{name: each[copies] for name, each in scores.items()}), index[copies]


def leave_one_out(
    problem: Problem, posterior: Posterior, rows: Rows, rng: np.random.Generator
) -> LeaveOneOut:
    """Score each training row under the posterior of the others.

    Rows with a high k̂ are tried again by `Methods.integrated_scores`. Those still too high go to
    `refitted_scores`, and their k̂ is then 0. If a refit fails, they keep it for the caller.
    """
    if (exact := methods_for(problem).leave_one_out(posterior, rows)) is not None:
        return exact
    if len(rows) < 2 and not isinstance(rows, Block):
        raise InputError(
            "Leaving one out needs at least two rows, and this model has one. A multivariate "
            "observation of this kind can't be taken apart: compare by the evidence."
        )
    draws = posterior.all_draws(rng, _DRAWS)
    n_draws, log_likelihood = count_draws(draws), problem.scorer(draws)

    held_out, fitted, k, broken = scores = np.empty((4, len(rows)))

    def fill(block: slice) -> None:
        scores[:, block] = _scores(log_likelihood(rows.take(block)))

    for_each_block(fill, row_blocks(len(rows), n_draws))
    if rows.frequencies is not None:
        scores[2:, rows.frequencies == 0] = 0.0  # Such a row is no part of the data.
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
    good = min(_FINITE_VARIANCE_K, limit)
    # Integrating is costly and its weights are steady, so many rows first try with fewer draws.
    is_many = np.count_nonzero(k > good) > _MANY_ROWS and n_draws > _FEW_DRAWS
    for used, most in [(thinned(draws, _FEW_DRAWS), good)] * bool(is_many) + [(draws, limit)]:
        doubtful = np.flatnonzero(k > (limit if methods_for(problem).switches_labels else good))
        for block in row_blocks(len(doubtful), count_draws(used), _INTEGRATED_CELLS):
            some = doubtful[block]
            if (integrated := methods_for(problem).integrated_scores(used, rows, some)) is not None:
                score, _, own_k, _ = _scores(integrated)
                passes = own_k <= most
                held_out[some[passes]], k[some[passes]] = score[passes], own_k[passes]
    if np.mean(k > limit) > _COMMON:
        # As with an effect for each row: the others then pass by luck, and score too well.
        limit = good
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
    often share an effect, go to different ones, and an outlier then gets one to itself. A score
    that can't be found reliably is NaN. ``whole`` is the posterior of all the rows, under the same
    prior.
    """
    found, count = np.full((2, len(wanted)), np.nan), most_refits(len(rows))

    def refit(left_out: Mask) -> tuple[Problem, Solution] | None:
        try:
            options = methods_for(problem := without(left_out)).refit_options(whole)
            _, solution = solve(problem, "auto", rng, **options)
        except InputError:
            return None
        return None if overall_verdict(solution.findings) == "reject" else (problem, solution)

    @functools.cache
    def whole_evidence() -> float:
        fitted = refit(np.zeros(len(rows), dtype=bool))
        return _log_evidence(*fitted) if fitted else np.nan

    folds = [np.arange(first, len(wanted), count) for first in range(min(count, len(wanted)))]
    most_folds = len(folds) + _REFITS
    while folds:
        fold, most_folds = folds.pop(0), most_folds - 1
        left_out = np.isin(np.arange(len(rows)), wanted[fold])
        if not (fitted := refit(left_out)):
            continue
        others, held = fitted[1].posterior, rows.take(left_out)
        scores, errors = others.log_density(held), _sampling_errors(others, held)
        if len(fold) == 1 and errors[0] > PRECISE_SCORE / 2:
            scores[0], errors[0] = _bridged(others, whole, held, (scores[0], errors[0]))
            # The density is also the ratio of two evidences, which need no draws in common.
            if errors[0] > PRECISE_SCORE and np.isfinite(
                ratio := whole_evidence() - _log_evidence(*fitted)
            ):
                scores[0], errors[0] = ratio, PRECISE_SCORE
        is_reliable = errors <= MAX_SCORE_ERROR
        found[0, fold[is_reliable]], found[1, fold] = scores[is_reliable], len(fold)
        if len(fold) > 1:
            folds += list(fold[~is_reliable, None][: most_folds - len(folds)])
    return found


def _sampling_errors(others: Posterior, rows: Rows) -> Vector:
    """Of the rows' log densities. One that rests on a single draw has an error near 1."""
    errors = np.zeros(len(rows))
    # A posterior with a density of its own has the right tails.
    if isinstance(others, SampledPosterior) and (
        type(others).log_density is SampledPosterior.log_density
    ):
        score, n_draws = others.problem.scorer(others.draws), count_draws(others.draws)
        for block in row_blocks(len(rows), n_draws):
            values = score(rows.take(block))
            with np.errstate(invalid="ignore"):
                shares = np.exp(values - log_sum_exp(values, 0))
            errors[block] = np.sqrt(n_draws) * shares.std(axis=0)
    return np.nan_to_num(errors, nan=np.inf)


def _bridged(
    others: Posterior, whole: Posterior | None, row: Rows, plain: tuple[float, float]
) -> tuple[float, float]:
    """A row's log density and its error by bridge sampling, or ``plain`` if that is no worse.

    A refit's draws seldom come near an outlier, whose density they would put far too low.
    """
    # An approximation's draws would bias the bridge.
    if not (isinstance(whole, SampledPosterior) and whole.chains):
        return plain
    assert isinstance(others, SampledPosterior)
    without, within = (
        each.problem.log_likelihood(each.draws, row)[:, 0] for each in (others, whole)
    )
    if not np.isfinite(within).all() or within.min() > without.max():
        return plain
    score, error = optimal_bridge(within.reshape(whole.chains, -1), without)
    return (score, error) if error < plain[1] else plain


def _log_evidence(problem: Problem, solution: Solution) -> float:
    """Of the outcome alone, up to the prior's constant; NaN where there is no precise one."""
    try:
        found = solution.evidence() if callable(solution.evidence) else solution.evidence
    except InputError:
        return np.nan
    if isinstance(found, str) or set(problem.evidence_outcome) != set(problem.outcome):
        return np.nan
    return np.nan if found.failure or found.is_bound or found.se > PRECISE_SCORE else found.value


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
