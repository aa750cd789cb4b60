"""The slopes' prior variances and the noise that maximise the evidence of the centred data."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from bayesaudit.data.collinearity import ROUNDING, rank_of
from bayesaudit.errors import InputError
from bayesaudit.models.findings import Finding
from bayesaudit.models.linear.centred import Centred
from bayesaudit.models.linear.spectrum import Spectrum
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.linear_algebra import column_norms, triangular, triangular_inverse

MAX_ITER = 5000
TOLERANCE = 1e-9
_MIN_RESIDUAL_DF = 8
_MAX_STARTING_COLUMNS = 300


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

    def findings(self) -> tuple[Finding, ...]:
        """A rejection, if it stopped too soon."""
        reason = (
            f"Maximum evidence stopped after {self.iterations} iterations, before it converged. "
            "The posterior is exact for the precisions that it had reached. Raise max_iter."
        )
        return () if self.converged else (Finding("reject", reason),)


def shared_maximum(unit: Spectrum, noise_sd: float | None, max_iter: int, tol: float) -> Maximum:
    """One variance for all slopes, from the spectrum in which that variance is 1.

    With σ at its best, the evidence depends only on λ = α σ². A scan over ln λ finds every peak,
    and the highest is refined.
    """
    count, rank, seen = unit.count, unit.rank - unit.n_flat, slice(unit.n_flat, unit.rank)
    gains, signals, floor = unit.gains[seen] ** 2, unit.signals[seen] ** 2, unit.residual
    if noise_sd is None:
        _check_noise(floor, floor + signals.sum(), count == unit.rank)

    def profile(log_penalties: Vector) -> tuple[Vector, Vector, Vector]:
        """The log evidence up to a constant, its gradient in ln λ, and σ²."""
        ratios = gains * np.exp(-log_penalties[:, None])
        shrinkage = 1 / (1 + ratios)
        squares = floor + shrinkage @ signals
        variance = squares / count if noise_sd is None else np.full(len(squares), noise_sd**2)
        value = -np.log1p(ratios).sum(axis=1) - squares / variance - count * np.log(variance)
        gradient = (ratios * shrinkage * (1 - signals * shrinkage / variance[:, None])).sum(axis=1)
        return value / 2, gradient / 2, variance

    log_penalty, iterations, converged = math.inf, 0, True
    if rank:
        # From a penalty that even a nearly perfect fit can't feel, to one that leaves no slopes.
        grid = np.arange(math.log(gains.min()) - 80, math.log(gains.max()) + 25, 0.5)
        values, gradients, _ = profile(grid)
        peaks = np.flatnonzero((gradients > 0) & (np.append(gradients[1:], 0.0) <= 0))
        if noise_sd is None and rank >= (rows := count - unit.n_flat):
            # Where the columns can fit every row, a peak that leaves few rows has fitted the noise.
            determined = (gains / (gains + np.exp(grid[peaks, None]))).sum(axis=1)
            peaks = peaks[rows - determined >= min(rows / 2, _MIN_RESIDUAL_DF)]
        if not len(peaks):
            held = _mean_noise(gains, signals, np.exp(-grid))
            return replace(shared_maximum(unit, held, max_iter, tol), holds_noise=True)
        if (best := peaks[np.argmax(values[peaks])]) < len(grid) - 1:
            from scipy.optimize import brentq

            log_penalty, search = brentq(
                lambda at: profile(np.array([at]))[1][0],
                *grid[best : best + 2],
                xtol=tol,
                maxiter=max_iter,
                full_output=True,
                disp=False,
            )
            iterations, converged = search.iterations, search.converged
    variance = float(profile(np.array([log_penalty]))[2][0])
    variances = np.full(len(unit.gains) - unit.n_flat, variance * math.exp(-log_penalty))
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
    count, width = data.statistics.count, data.factor.shape[1]
    rank = rank_of(data.statistics, width, data.has_intercept) - data.has_intercept
    lengths = data.statistics.sizes(data.has_intercept)[:width]
    columns = data.factor / np.where(lengths > 0, lengths, 1.0)
    if noise_sd is None:
        least = data.floor
        if rank < len(columns):
            fitted = np.linalg.lstsq(columns, data.rotated, rcond=ROUNDING)[0]
            least += np.sum((data.rotated - columns @ fitted) ** 2)
        _check_noise(least, data.squares(np.zeros(width)), count <= rank + data.has_intercept)
    variance = data.squares(np.zeros(width)) / count if noise_sd is None else noise_sd**2
    # Each slope's prior variance over σ², starting where it alone could explain the response.
    ratios = np.where(lengths > 0, float(count), 0.0)
    # Of very many columns only the likeliest begin, as a sweep costs the cube of their number.
    ratios[np.argsort(-np.abs(data.rotated @ columns))[max(count, _MAX_STARTING_COLUMNS) :]] = 0.0
    rows, total = count - data.has_intercept, data.rotated @ data.rotated

    iterations, change, determined = 0, math.inf, np.zeros(width)
    factor = _penalised_factor(columns, data.rotated[:, None], ratios)
    while iterations < max_iter and change > tol:
        iterations += 1
        before, (determined, slopes) = determined, _sweep(factor, ratios, variance)
        change = np.abs(determined - before).max(initial=0.0)
        if noise_sd is None:  # MacKay's update, with the slopes' own variances held
            misfit, spent = data.rotated - columns @ slopes, float(determined.sum())
            last, variance = variance, (data.floor + float(misfit @ misfit)) / (count - spent)
            is_spent = rank >= rows and spent > 0.9 * rows and iterations > 50
            if is_spent or variance * count < 1e-29 * total:
                raise _no_noise(data)
            change = max(change, abs(math.log(variance / last)) / 100)
            ratios *= last / variance
        others = np.column_stack([columns[:, ratios == 0], data.rotated])
        factor = _penalised_factor(columns, others, ratios)
        if gain := _readmit(factor, ratios, variance, tol):
            change, factor = max(change, gain), _penalised_factor(columns, others[:, -1:], ratios)
    # Free to choose among columns that can fit every row, it soon fits the noise.
    if noise_sd is None and min(rank, 2 * determined.sum()) >= rows:
        raise _no_noise(data)
    variances = variance * ratios / np.where(lengths > 0, lengths, 1.0) ** 2
    return Maximum(variances, variance, iterations, bool(change <= tol))


def _penalised_factor(columns: Matrix, others: Matrix, ratios: Vector) -> Matrix:
    """The factor of the ridge regression of ``others`` on the columns that are kept."""
    height, kept = len(columns), ratios.nonzero()[0]
    rows = np.zeros((height + len(kept), len(kept) + others.shape[1]))
    rows[:height, : len(kept)], rows[:height, len(kept) :] = columns[:, kept], others
    np.fill_diagonal(rows[height:], ratios[kept] ** -0.5)
    return triangular(rows)


def _sweep(factor: Matrix, ratios: Vector, variance: float) -> Matrix:
    """Update ``ratios`` in place. Returns how well each slope is determined, and its mean."""
    kept = ratios.nonzero()[0]
    # A root of the kept slopes' covariance over σ², with their means beside it.
    both = np.empty((len(kept), len(kept) + 1))
    root, mean = both[:, :-1], both[:, -1]
    root[:] = triangular_inverse(factor[: len(kept), : len(kept)].T).T
    mean[:] = root @ factor[: len(kept), -1]
    for at, (slope, ratio) in enumerate(zip(kept.tolist(), ratios[kept].tolist(), strict=True)):
        covariances = root @ root[at]
        own, own_mean = covariances.item(at), mean.item(at)
        # The precision and score that the data give this slope, were it left free.
        precision, score = 1 / own - 1 / ratio, own_mean / own
        is_seen = precision > 1e-12 / own
        ratios[slope] = ratio = _best_ratio(precision, score, variance) if is_seen else 0.0
        # A rank-one change of the root and the means takes in the new prior variance.
        shrink = ratio / (1 + ratio * precision) / own
        step = both[at] * ((1 - math.sqrt(shrink)) / own)
        step[-1] = (1 - shrink) * score
        both -= covariances[:, None] * step
    found, is_live = np.zeros((2, len(ratios))), ratios[kept] > 0
    found[0, kept[is_live]] = 1 - np.vecdot(root, root)[is_live] / ratios[kept[is_live]]
    found[1, kept] = mean
    return found


def _readmit(factor: Matrix, ratios: Vector, variance: float, tol: float) -> float:
    """Bring back the pruned slope that would gain most. Returns how well it is determined."""
    if not len(pruned := (ratios == 0).nonzero()[0]):
        return 0.0
    inside = len(ratios) - len(pruned)
    left = factor[inside:, inside:]
    precisions, scores = column_norms(left[:, :-1]) ** 2, left[:, -1] @ left[:, :-1]
    strengths = scores**2 / np.maximum(precisions, 1e-300) / variance
    if strengths.max() <= 1 + tol:
        return 0.0
    best = np.argmax(strengths)
    ratios[pruned[best]] = _best_ratio(precisions[best], scores[best], variance)
    return float(1 - 1 / strengths[best])


def _best_ratio(precision: float, score: float, variance: float) -> float:
    return max(score**2 / variance - precision, 0.0) / precision**2


def _check_noise(least_squares: float, total: float, is_saturated: bool) -> None:
    """Refuse a least sum of squares that leaves no noise, where rows are left to show it."""
    if not total or (least_squares <= 1e-27 * total and not is_saturated):
        raise InputError(
            "The response is constant or fitted perfectly, so the evidence rises without limit as "
            "the noise shrinks. Check that no predictor is a copy of it, or give noise_sd."
        )


def _no_noise(data: Centred) -> InputError:
    return InputError(
        f"{data.factor.shape[1]} columns can pass through all {data.statistics.count} rows, and "
        "maximum evidence can't derive the noise's scale: it would come out far too small. Give "
        "noise_sd, or use Hierarchical(shape, rate) or the default prior."
    )
