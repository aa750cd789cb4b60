"""Varied first guesses at the clusters: greedy k-means++ (Arthur and Vassilvitskii 2007)."""

import math

import numpy as np

from bayesaudit.data.arrays import Array, Matrix, Positions
from bayesaudit.models.mixture.shape import Shape


def seeded_totals(shape: Shape, columns: Matrix, runs: int, rng: np.random.Generator) -> Array:
    """Each guess's sums of features, shaped (runs, K, features), for rows shaped (d, n).

    The runs take turns at three measures of distance, none of which depends on units, since
    each hides some clusters. Half are refined by k-means, which favours round ones.
    """
    centred = columns - columns.mean(axis=1, keepdims=True)
    scaled = centred / np.maximum(centred.std(axis=1, keepdims=True), 1e-100)
    spread = scaled @ scaled.T / scaled.shape[1] + 1e-3 * np.eye(len(scaled))
    views = [centred, scaled, np.linalg.inv(np.linalg.cholesky(spread)) @ scaled]
    features, totals = shape.features(columns), []
    for run in range(runs):
        is_refined = run % 2 == 0
        labels = _clusters(views[run % 3], shape.components, is_refined, rng)
        totals.append(_indicators(labels, shape.components) @ features.T)
    return np.array(totals)


def _clusters(points: Matrix, count: int, is_refined: bool, rng: np.random.Generator) -> Positions:
    norms = np.square(points).sum(axis=0)

    def distances(centres: Matrix) -> Matrix:
        return np.square(centres).sum(axis=1, keepdims=True) - 2 * centres @ points + norms

    trials = 2 + int(2 * math.log(count)) if is_refined else 2
    chosen = [rng.integers(len(norms))]
    nearest = distances(points.T[chosen])[0]
    for _ in range(count - 1):
        cumulative = np.cumsum(np.maximum(nearest, 1e-100))
        candidates = np.searchsorted(cumulative, cumulative[-1] * rng.random(trials))
        options = np.minimum(nearest, distances(points.T[candidates]))
        best = options.sum(axis=1).argmin()
        chosen.append(candidates[best])
        nearest = options[best]
    centres = points.T[chosen]
    labels = distances(centres).argmin(axis=0)
    for _ in range(8 * is_refined):
        members = _indicators(labels, count)
        sizes = members.sum(axis=1, keepdims=True)
        centres = np.where(sizes > 0, members @ points.T / np.maximum(sizes, 1), centres)
        labels, before = distances(centres).argmin(axis=0), labels
        if (labels == before).all():
            break
    return labels


def _indicators(labels: Positions, count: int) -> Matrix:
    return (labels == np.arange(count)[:, None]).astype(np.float64)
