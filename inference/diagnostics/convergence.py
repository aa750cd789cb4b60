"""Convergence of Markov chains, after Vehtari et al. (2021).

These give ArviZ's numbers, for all parameters at once and without the second that importing it
takes. Values are shaped (chains, draws, parameters); a parameter that is constant, or
not finite in some draw, gets NaN.
"""

import functools
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from bayesaudit.models.layout import over_parameters
from bayesaudit.numerics.arrays import Array, Vector

MAX_SD_ERROR = 0.06
"""The Monte Carlo standard error, as a share of an sd, up to which it counts as settled."""


@dataclass(frozen=True, eq=False)
class ChainDiagnostics:
    """One value for each parameter."""

    r_hat: Vector
    """The larger of the rank-normalised and the folded split R-hat."""
    ess_bulk: Vector
    """The effective number of draws, of the ranks."""

    @classmethod
    def of(cls, values: Array) -> "ChainDiagnostics":
        """Both diagnostics, from one ranking."""
        return cls(*over_parameters(_both, values))


def ess_mean(values: Array) -> Vector:
    """The effective number of draws for estimating the mean."""
    return over_parameters(lambda block: _effective_size(_halves(block)), values)


def sd_errors(values: Array) -> Vector:
    """The Monte Carlo standard error of the log of each sd."""
    squares = (values - values.mean(axis=(0, 1))) ** 2
    with np.errstate(divide="ignore", invalid="ignore"):
        spreads = squares.std(axis=(0, 1)) / squares.mean(axis=(0, 1))
    return spreads / 2 / np.sqrt(ess_mean(squares))


def _both(block: Array) -> tuple[Vector, Vector]:
    block[~np.isfinite(block).all(axis=(1, 2))] = 0.0
    halves = _halves(block)
    scores, median = _normal_scores(halves)
    folded = np.abs(halves - median[:, None, None])
    return np.fmax(_r_hat(scores), _r_hat(_normal_scores(folded)[0])), _effective_size(scores)


def _halves(block: Array) -> Array:
    """Each chain cut in two: (parameters, chains, draws) to (parameters, 2·chains, draws // 2)."""
    half = block.shape[2] // 2
    return np.concatenate([block[..., :half], block[..., block.shape[2] - half :]], axis=1)


@functools.lru_cache(maxsize=4)
def _score_table(size: int) -> Vector:
    """Blom's normal scores of the ranks 1, 1.5, 2, … size. Ties make the halves."""
    shares = (np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4)
    return np.array(list(map(NormalDist().inv_cdf, shares.tolist())))


def _normal_scores(halves: Array) -> tuple[Array, Vector]:
    """The scores of each parameter's ranks, and its median."""
    size = halves.shape[1] * halves.shape[2]
    order = np.argsort(halves.reshape(-1, size), axis=1)
    order += np.arange(0, halves.size, size)[:, None]  # positions in the flattened block
    ordered, table = halves.take(order), _score_table(size)
    ranked = np.tile(table[::2], len(halves))
    # Each run of ties shares the score of its middle rank.
    ties_next = np.zeros(ordered.shape, dtype=bool)
    np.equal(ordered[:, :-1], ordered[:, 1:], out=ties_next[:, :-1])
    first, last = np.flatnonzero(np.diff(ties_next.ravel(), prepend=False)).reshape(-1, 2).T
    is_tied = ties_next.ravel()
    is_tied[last] = True
    ranked[is_tied] = np.repeat(table[first % size + last % size], last - first + 1)
    scores = np.empty(halves.size)
    scores[order.ravel()] = ranked
    return scores.reshape(halves.shape), (ordered[:, size // 2 - 1] + ordered[:, size // 2]) / 2


def _r_hat(halves: Array) -> Vector:
    length = halves.shape[2]
    within = halves.var(axis=2, ddof=1).mean(axis=1)
    between = halves.mean(axis=2).var(axis=1, ddof=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sqrt(between / within + (length - 1) / length)


def _effective_size(halves: Array) -> Vector:
    """Geyer's initial monotone sequence estimate."""
    _, chains, length = halves.shape
    means = halves.mean(axis=2, keepdims=True)
    spectrum = np.fft.rfft(halves - means, n=2 * length)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    autocovariance = np.fft.irfft(power)[:, :length] / length
    within = autocovariance[:, :1] * length / (length - 1)
    total = autocovariance[:, :1] + means.var(axis=1, ddof=1)
    is_constant = halves.min(axis=(1, 2)) == halves.max(axis=(1, 2))
    total[is_constant] = np.nan
    correlation = 1 - (within - autocovariance) / total
    correlation[:, 0] = 1

    n_pairs = max((length - 1) // 2, 1)
    even = correlation[:, : 2 * n_pairs : 2]
    pairs = even + correlation[:, 1 : 2 * n_pairs : 2]
    is_summed = np.logical_and.accumulate(pairs > 0, axis=1)
    is_summed[:, -1] = False
    monotone = np.where(is_summed, np.minimum.accumulate(pairs, axis=1), 0)
    closing = np.take_along_axis(even, is_summed.sum(axis=1, keepdims=True), axis=1)[:, 0]
    time = 2 * monotone.sum(axis=1) - 1 + np.maximum(closing, 0)
    size = chains * length / np.maximum(time, 1 / np.log10(chains * length))
    return np.where(is_constant, np.nan, size)
