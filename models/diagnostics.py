"""Convergence of Markov chains, after Vehtari et al. (2021).

These give ArviZ's numbers, for all parameters at once and without the second that importing it
takes. Values are shaped (chains, draws, parameters); a constant parameter gets NaN.
"""

import functools
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from bayesaudit.data.arrays import Array, Vector


@dataclass(frozen=True, eq=False)
class ChainDiagnostics:
    """One value for each parameter."""

    r_hat: Vector
    ess_bulk: Vector

    @classmethod
    def of(cls, values: Array) -> "ChainDiagnostics":
        """Both diagnostics, from one ranking."""
        halves = _halves(values)
        scores = _normal_scores(halves)
        folded = np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True))
        worst = np.fmax(_r_hat(scores), _r_hat(_normal_scores(folded)))
        return cls(worst, _effective_size(scores))


def r_hat(values: Array) -> Vector:
    """The larger of the rank-normalised and the folded split R-hat."""
    return ChainDiagnostics.of(values).r_hat


def ess_bulk(values: Array) -> Vector:
    """The effective number of draws, of the ranks."""
    return _effective_size(_normal_scores(_halves(values)))


def ess_mean(values: Array) -> Vector:
    """The effective number of draws for estimating the mean."""
    return _effective_size(_halves(values))


def _halves(values: Array) -> Array:
    """Each chain cut in two, shaped (parameters, 2·chains, draws // 2)."""
    half = values.shape[1] // 2
    split = np.concatenate([values[:, :half], values[:, values.shape[1] - half :]])
    return np.ascontiguousarray(split.transpose(2, 0, 1), dtype=np.float64)


@functools.lru_cache(maxsize=4)
def _score_table(size: int) -> Vector:
    """Blom's normal scores of the ranks 1, 1.5, 2, … size. Ties make the halves."""
    shares = (np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4)
    return np.array(list(map(NormalDist().inv_cdf, shares.tolist())))


def _normal_scores(halves: Array) -> Array:
    flat = halves.reshape(len(halves), -1)
    size = flat.shape[1]
    order = np.argsort(flat, axis=1)
    ordered = np.take_along_axis(flat, order, axis=1)
    opens_run = np.ones(flat.shape, dtype=bool)
    opens_run[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    starts = np.flatnonzero(opens_run)
    lengths = np.diff(starts, append=flat.size)
    run_scores = _score_table(size)[2 * (starts % size) + lengths - 1]
    scores = np.empty_like(flat)
    np.put_along_axis(scores, order, np.repeat(run_scores, lengths).reshape(flat.shape), axis=1)
    return scores.reshape(halves.shape)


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
