"""The slopes' prior variances and the noise that maximise the evidence of the centred data."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from bayesaudit.data.arrays import Matrix, Positions, Vector
from bayesaudit.errors import InputError
from bayesaudit.models.dependence import Dependence
from bayesaudit.models.factors import triangular, triangular_inverse
from bayesaudit.models.linear.centred import Centred
from bayesaudit.models.linear.spectrum import singular

MAX_ITER = 5000
TOLERANCE = 1e-9
_ROWS_FOR_THE_NOISE = 8
_MOST_AT_FIRST = 300


@dataclass(frozen=True, eq=False)
class Maximum:
    """Where the search ended."""

    variances: Vector
    """Each slope's prior variance, 1/α. Zero for a pruned slope."""
    noise_variance: float
    iterations: int
    converged: bool
    holds_noise: bool = False
    """True where the evidence has no peak in σ, so that σ was set first."""


def shared_maximum(data: Centred, noise_sd: float | None, max_iter: int, tol: float) -> Maximum:
    """One variance for all slopes. With σ at its best, the evidence depends only on λ = α σ².

    A scan over ln λ finds every peak, and the highest is refined.
    """
    count, width = data.summary.count, data.factor.shape[1]
    rank = Dependence.of(data.summary, width, data.has_intercept).rank - data.has_intercept
    gains, signals, floor = np.zeros(0), np.zeros(0), data.squares(np.zeros(width))
    if rank:
        left, values, _ = singular(data.factor, rank)
        rotated = (left.T @ data.rotated) ** 2
        gains, signals, floor = (
            values[:rank] ** 2,
            rotated[:rank],
            data.floor + rotated[rank:].sum(),
        )
    if noise_sd is None:
        floor = _noise_floor(data, floor, rank)

    def profile(log_penalties: Vector) -> tuple[Vector, Vector, Vector]:
        """The log evidence up to a constant, its slope in ln λ, and σ²."""
        ratios = gains * np.exp(-log_penalties[:, None])
        shrinkage = 1 / (1 + ratios)
        squares = floor + shrinkage @ signals
        variance = squares / count if noise_sd is None else np.full(len(squares), noise_sd**2)
        value = -np.log1p(ratios).sum(axis=1) - squares / variance - count * np.log(variance)
        slope = (ratios * shrinkage * (1 - signals * shrinkage / variance[:, None])).sum(axis=1)
        return value / 2, slope / 2, variance

    log_penalty, iterations, converged = math.inf, 0, True
    if rank:
        grid = np.arange(math.log(gains[-1]) - 80, math.log(gains[0]) + 25, 0.5)
        values, slopes, _ = profile(grid)
        peaks = np.flatnonzero((slopes > 0) & (np.append(slopes[1:], 0.0) <= 0))
        if noise_sd is None and rank >= (rows := count - data.has_intercept):
            # Where the columns can fit every row, a peak that leaves few rows has fitted the noise.
            determined = (gains / (gains + np.exp(grid[peaks, None]))).sum(axis=1)
            peaks = peaks[rows - determined >= min(rows / 2, _ROWS_FOR_THE_NOISE)]
        if not len(peaks):
            held = _mean_noise(gains, signals, np.exp(-grid))
            return replace(shared_maximum(data, held, max_iter, tol), holds_noise=True)
        if (best := peaks[np.argmax(values[peaks])]) < len(grid) - 1:
            from scipy.optimize import brentq

            log_penalty, outcome = brentq(
                lambda at: profile(np.array([at]))[1][0],
                *grid[best : best + 2],
                xtol=tol * 1e-3,
                maxiter=max_iter,
                full_output=True,
                disp=False,
            )
            iterations, converged = outcome.iterations, outcome.converged
    variance = float(profile(np.array([log_penalty]))[2][0])
    variances = np.full(width, variance * math.exp(-log_penalty))
    return Maximum(variances, variance, iterations, converged)


def _mean_noise(gains: Vector, signals: Vector, ratios: Vector) -> float:
    """E[σ] under its default prior, with the slopes at their best variance for each σ.

    For columns that fit every row: there is then a squared gain and signal for each centred row.
    """
    scale = math.sqrt(signals.mean())
    sds = scale * np.linspace(0.01, 5, 250)
    spreads = 1 + np.outer(ratios, gains)
    misfits = np.outer((signals / spreads).sum(axis=1), sds**-2.0)
    best = (misfits + np.log(spreads).sum(axis=1, keepdims=True)).min(axis=0)
    log_weights = -best / 2 - len(gains) * np.log(sds) - sds / scale
    return float(np.average(sds, weights=np.exp(log_weights - log_weights.max())))


def relevance_maximum(data: Centred, noise_sd: float | None, max_iter: int, tol: float) -> Maximum:
    """A variance for each slope, set in turn to its best value (Tipping and Faul 2003).

    It starts with the slopes in, and works on columns of unit length, so units play no part.
    """
    count, width = data.summary.count, data.factor.shape[1]
    rank = Dependence.of(data.summary, width, data.has_intercept).rank - data.has_intercept
    lengths = np.linalg.norm(data.factor, axis=0)
    columns = data.factor / np.where(lengths > 0, lengths, 1.0)
    if noise_sd is None:
        fitted = np.linalg.lstsq(columns, data.rotated, rcond=1e-13)[0]
        _noise_floor(data, data.floor + np.sum((data.rotated - columns @ fitted) ** 2), rank)
    variance = data.squares(np.zeros(width)) / count if noise_sd is None else noise_sd**2
    # Each slope's prior variance over σ², starting where it alone could explain the response.
    ratios = np.where(lengths > 0, float(count), 0.0)
    # Of very many columns only the likeliest begin, as a sweep costs the cube of their number.
    ratios[np.argsort(-np.abs(data.rotated @ columns))[max(count, _MOST_AT_FIRST) :]] = 0.0
    rows, total = count - data.has_intercept, data.rotated @ data.rotated

    iterations, change, determined = 0, math.inf, np.zeros(width)
    while iterations < max_iter and change > tol:
        iterations += 1
        kept, covariance, mean = _sweep(columns, data.rotated, ratios, variance)
        before, determined = determined, np.zeros(width)
        live = ratios[kept] > 0
        determined[kept[live]] = 1 - np.diagonal(covariance)[live] / ratios[kept[live]]
        change = np.abs(determined - before).max(initial=0.0)
        if noise_sd is None:
            squares = data.floor + np.sum((data.rotated - columns[:, kept] @ mean) ** 2)
            last, variance = variance, float(squares / (count - determined.sum()))
            is_spent = rank >= rows and determined.sum() > 0.9 * rows and iterations > 50
            if is_spent or variance * count < 1e-29 * total:
                raise _no_noise(data)
            change = max(change, abs(math.log(variance / last)) / 100)
            ratios *= last / variance
        change = max(change, _readmit(columns, data.rotated, ratios, variance, tol))
    # Free to choose among columns that can fit every row, it soon fits the noise.
    if noise_sd is None and min(rank, 2 * determined.sum()) >= rows:
        raise _no_noise(data)
    variances = variance * ratios / np.where(lengths > 0, lengths, 1.0) ** 2
    return Maximum(variances, variance, iterations, bool(change <= tol))


def _penalised_factor(columns: Matrix, others: Matrix, ratios: Vector) -> Matrix:
    """The factor of the ridge regression of ``others`` on the columns that are kept."""
    kept = ratios > 0
    prior = np.eye(kept.sum(), kept.sum() + others.shape[1]) / np.sqrt(ratios[kept, None])
    return triangular(np.hstack([columns[:, kept], others]), prior)


def _sweep(
    columns: Matrix, response: Vector, ratios: Vector, variance: float
) -> tuple[Positions, Matrix, Vector]:
    """Update ``ratios`` in place. Returns the slopes that were in, their covariance/σ² and mean."""
    kept = np.flatnonzero(ratios)
    factor = _penalised_factor(columns, response[:, None], ratios)[: len(kept)]
    root = triangular_inverse(factor[:, :-1].T).T
    mean = root @ factor[:, -1]
    for at, slope in enumerate(kept):
        own = root[at] @ root[at]
        # The precision and score that the data give this slope, were it left free.
        precision, score = 1 / own - 1 / ratios[slope], mean[at] / own
        is_seen = precision > 1e-12 / own
        ratios[slope] = _best_ratio(precision, score, variance) if is_seen else 0.0
        shrink = ratios[slope] / (1 + ratios[slope] * precision) / own
        pull = root @ root[at] / own
        mean -= (1 - shrink) * mean[at] * pull
        root -= np.outer((1 - math.sqrt(shrink)) * pull, root[at])
    return kept, root @ root.T, mean


def _readmit(
    columns: Matrix, response: Vector, ratios: Vector, variance: float, tol: float
) -> float:
    """Bring back the pruned slope that would gain most. Returns how well it is determined."""
    pruned = np.flatnonzero(ratios == 0)
    others = np.column_stack([columns[:, pruned], response])
    inside = len(ratios) - len(pruned)
    left = _penalised_factor(columns, others, ratios)[inside:, inside:]
    precisions, scores = (left[:, :-1] ** 2).sum(axis=0), left[:, -1] @ left[:, :-1]
    strengths = scores**2 / np.maximum(precisions, 1e-300) / variance
    if not len(pruned) or strengths.max() <= 1 + tol:
        return 0.0
    best = np.argmax(strengths)
    ratios[pruned[best]] = _best_ratio(precisions[best], scores[best], variance)
    return float(1 - 1 / strengths[best])


def _best_ratio(precision: float, score: float, variance: float) -> float:
    return max(score**2 / variance - precision, 0.0) / precision**2


def _noise_floor(data: Centred, least_squares: float, rank: int) -> float:
    """The least sum of squares, checked to leave some noise where rows are left to show it."""
    total = data.floor + data.rotated @ data.rotated
    is_saturated = data.summary.count <= rank + data.has_intercept
    if not total or (least_squares <= 1e-27 * total and not is_saturated):
        raise InputError(
            "The response is constant or fitted perfectly, so the evidence rises without limit as "
            "the noise shrinks. Check that no predictor is a copy of it, or give noise_sd."
        )
    return 0.0 if is_saturated else float(least_squares)


def _no_noise(data: Centred) -> InputError:
    return InputError(
        f"{data.factor.shape[1]} columns can pass through all {data.summary.count} rows, and "
        "maximum evidence can't derive the noise's scale: it would come out far too small. Give "
        "noise_sd, or use Hierarchical(shape, rate) or the default prior."
    )
