"""Starts for EM, from greedy k-means++ (Arthur and Vassilvitskii 2007)."""

import math

import numpy as np

from bayesaudit.models.mixture.shape import Shape
from bayesaudit.numerics.arrays import Array, Matrix, Positions
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.linear_algebra import triangular_inverse

_MAX_LLOYD_STEPS, _MIN_MOVED = 8, 0.02


def kmeans_starts(shape: Shape, columns: Matrix, runs: int, rng: np.random.Generator) -> Array:
    """Each cluster's sums of features, shaped (runs, K, features), for rows shaped (d, n).

    The runs take turns at distances by the columns' widths, by their sds and by their covariance,
    since each hides some clusters. Half are refined by Lloyd's steps, which favour round ones.
    """
    covariance = np.atleast_2d(np.cov(columns, bias=True))
    variances = np.maximum(np.diag(covariance), 1e-100)
    whitener = triangular_inverse(np.linalg.cholesky(covariance + 1e-3 * np.diag(variances)))
    scaled = columns, columns / np.sqrt(variances)[:, None], whitener @ columns
    labels = np.empty((runs, 1, columns.shape[1]), dtype=np.intp)
    for run in range(runs):
        points, is_refined = scaled[run % len(scaled)], run % 2 == 0
        trials = 2 + int(2 * math.log(shape.components)) if is_refined else 2
        centres = _plus_plus(points, shape.components, trials, rng)
        labels[run] = _lloyd(points, centres, _MAX_LLOYD_STEPS if is_refined else 0)
    clusters, totals = np.arange(shape.components)[:, None], 0.0
    for block in row_blocks(columns.shape[1], shape.n_features + runs * shape.components):
        members = (labels[..., block] == clusters).astype(np.float64)
        totals += members @ shape.features(columns[:, block]).T
    return np.asarray(totals)


def _plus_plus(points: Matrix, count: int, trials: int, rng: np.random.Generator) -> Matrix:
    """Centres (K, d). Each is the best of some points that lie far from the others."""
    chosen, norms = [rng.integers(points.shape[1])], np.square(points).sum(axis=0)
    nearest = _distances(points, points.T[chosen])[0]
    for _ in range(count - 1):
        cumulative = np.maximum(nearest + norms, 1e-100).cumsum()
        candidates = cumulative.searchsorted(cumulative[-1] * rng.random(trials))
        options = np.minimum(_distances(points, points.T[candidates]), nearest)
        best = options.sum(axis=1).argmin()
        chosen.append(candidates[best])
        nearest = options[best]
    return points.T[chosen]


def _lloyd(points: Matrix, centres: Matrix, steps: int) -> Positions:
    """Each point's cluster, after these steps or once hardly any point moves."""
    labels = _distances(points, centres).argmin(axis=0)
    for _ in range(steps):
        members = labels == np.arange(len(centres))[:, None]
        counts = members.sum(axis=1, keepdims=True)
        centres = np.where(counts, members @ points.T / np.maximum(counts, 1), centres)
        before, labels = labels, _distances(points, centres).argmin(axis=0)
        if (labels != before).sum() <= _MIN_MOVED * counts.mean():
            break
    return labels


def _distances(points: Matrix, centres: Matrix) -> Matrix:
    """Squared, from each centre to each point, less the point's own squared length."""
    return -2 * centres @ points + np.square(centres).sum(axis=1, keepdims=True)
