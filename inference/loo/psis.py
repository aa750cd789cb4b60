"""Pareto-smoothed importance weights (Vehtari, Simpson, Gelman, Yao and Gabry 2024).

ArviZ smooths one row at a time. This does a block of rows at once, and is tested against it.
"""

import math

import numpy as np

from bayesaudit.numerics.arrays import Matrix, Vector

_MIN_TAIL = 5
_FLAT = 1e-9
"""A tail whose weights differ by less than this share is rounding error, not a tail."""


def reliable_k(n_draws: int) -> float:
    """The largest k̂ at which this many draws give a usable estimate."""
    return min(1 - 1 / math.log10(max(n_draws, 2)), 0.7)


def tail_length(n_draws: int) -> int:
    """How many of the largest weights are fitted and replaced."""
    return int(min(n_draws / 5, 3 * math.sqrt(n_draws)))


def smoothed_tails(largest: Matrix) -> tuple[Matrix, Vector]:
    """Replace each row's largest weights by the quantiles of a fitted generalised Pareto.

    ``largest`` is shaped (rows, tail + 1): weights in rising order, the last being 1, the first
    being the cut-off. Returns the tails, shaped (rows, tail), and each row's k̂.
    """
    cutoff, tails = largest[:, :1], largest[:, 1:].copy()
    length = tails.shape[1]
    k = np.full(len(tails), np.inf)
    if length < _MIN_TAIL:
        return tails, k
    excess = tails - cutoff
    k[excess[:, -1] < _FLAT] = 0.0
    fitted = (excess[:, -1] >= _FLAT) & (excess[:, -1] < 1e30 * excess[:, _quartile(length)])
    # Ties at the cut-off, as from repeated draws, leave nothing to fit. Close weights are safe.
    k[~fitted & (cutoff[:, 0] > 0.1)] = 0.0
    shape, scale = _fit(excess[fitted])
    log_survival = np.log1p(-np.arange(0.5, length) / length)
    quantiles = np.expm1(-shape[:, None] * log_survival) * (scale / shape)[:, None]
    tails[fitted] = np.minimum(cutoff[fitted] + quantiles, 1.0)
    k[fitted] = shape
    return tails, k


def smoothed_rows(log_ratios: Matrix) -> tuple[Matrix, Vector]:
    """Each row's weights, which sum to one, and its k̂. A ratio that is NaN counts as zero."""
    log_ratios = np.where(np.isnan(log_ratios), -np.inf, log_ratios)
    is_hopeless = ~np.isfinite(log_ratios.max(axis=1))
    log_ratios[is_hopeless] = 0.0
    weights = np.exp(log_ratios - log_ratios.max(axis=1, keepdims=True))
    rows = np.arange(len(weights))[:, None]
    order = np.argsort(weights)[:, -tail_length(weights.shape[1]) - 1 :]
    weights[rows, order[:, 1:]], k = smoothed_tails(weights[rows, order])
    return weights / weights.sum(axis=1, keepdims=True), np.where(is_hopeless, np.inf, k)


def smoothed_weights(log_ratios: Vector) -> tuple[Vector, float]:
    """`smoothed_rows` for one row."""
    weights, k = smoothed_rows(log_ratios[None])
    return weights[0], float(k[0])


def _quartile(length: int) -> int:
    return int(length / 4 + 0.5) - 1


def _fit(excess: Matrix) -> tuple[Vector, Vector]:
    """Each row's shape and scale, by Zhang and Stephens (2009), with the shape drawn towards ½."""
    length = excess.shape[1]
    grid_size = 30 + math.isqrt(length)
    peak = excess[:, -1:]
    relative = excess / peak
    offsets = 1 - np.sqrt(grid_size / (np.arange(grid_size) + 0.5))
    rates = 1 + offsets / (3 * relative[:, _quartile(length), None])
    rates[rates == 0] = 1e-12
    # These logarithms are most of the cost of a LOO, and single precision moves k̂ by under 1e-4.
    terms = -rates.astype(np.float32)[:, :, None] * relative.astype(np.float32)[:, None]
    shapes = np.log1p(terms, out=terms).mean(axis=2).astype(np.float64)
    profile = length * (np.log(-rates / shapes) - shapes - 1)
    weights = np.exp(profile - profile.max(axis=1, keepdims=True))
    rate = (weights * rates).sum(axis=1) / weights.sum(axis=1)
    shape = np.log1p(-rate[:, None] * relative).mean(axis=1)
    return (length * shape + 5) / (length + 10), -shape / rate * peak[:, 0]
