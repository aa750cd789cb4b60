"""Starts near an optimum."""

import numpy as np

from bayesaudit.models.mixture.screening import MAX_PILOT_ROWS
from bayesaudit.models.mixture.shape import Shape
from bayesaudit.numerics.arrays import Matrix

_TRIES = 4
"""How many components are tried for emptying, and for splitting."""
_POWER_STEPS, _MAX_REFINEMENTS = 5, 8


def emptied(totals: Matrix) -> list[Matrix]:
    """An optimum's sums of features without each of its smallest components in turn.

    VB empties a spare component by itself only if it has no few rows to cling to.
    """
    used = np.flatnonzero(totals[:, 0] >= 0.5)
    smallest = used[np.argsort(totals[used, 0])[: min(_TRIES, len(used) - 1)]]
    return [totals * (np.arange(len(totals)) != k)[:, None] for k in smallest]


def replaced(shape: Shape, totals: Matrix, clusters: list[Matrix]) -> list[Matrix]:
    """An optimum's sums with each cluster of rows (d, m) in place of each smallest component."""
    places = np.argsort(totals[:, 0])[:_TRIES, None] == np.arange(len(totals))
    stride = max(totals[:, 0].sum() / MAX_PILOT_ROWS, 1.0)  # The clusters are from so many rows.
    sums = [stride * shape.features(cluster).sum(axis=1) for cluster in clusters]
    return [np.where(place[:, None], each, totals) for each in sums for place in places]


def resplit(
    shape: Shape, totals: Matrix, columns: Matrix, shares: Matrix, rng: np.random.Generator
) -> list[Matrix]:
    """An optimum's sums, after a component that is little missed takes half of one that seems two.

    Steps uphill never mend a fit that splits one cluster and joins two others (Ueda et al. 2000).
    ``shares`` are the responsibilities (K, n) for the rows in ``columns``, shaped (d, n).
    """
    counts, centres = shares.sum(axis=1) + 1e-6, shape.moments(totals).centres
    # The log likelihood that is lost if the others take over a component's rows and weight.
    losses = -np.log(1 + 1e-9 - shares).sum(axis=1) - counts

    def pulled(weights: Matrix) -> Matrix:
        return weights @ columns.T - weights.sum(axis=1, keepdims=True) * centres

    # Each component's rows along a long axis, by a few steps of the power method.
    along = rng.standard_normal(shares.shape)
    for _ in range(_POWER_STEPS):
        axes = pulled(shares * along)
        along = axes @ columns - (axes * centres).sum(axis=1, keepdims=True)
        along /= np.sqrt((shares * along**2).sum(axis=1) / counts + 1e-100)[:, None]
    # One Gaussian's mean distance from its centre is √(2/π) sds.
    surprises = np.abs((shares * np.abs(along)).sum(axis=1) / counts - np.sqrt(2 / np.pi))
    # The two halves lie a step to either side of the centre.
    steps = (pulled(shares * np.sign(along)) / counts[:, None]).T
    tilts = (shape.features(centres.T + steps) - shape.features(centres.T - steps)).T
    trials, spares = [], np.argsort(losses)[:_TRIES] if counts.min() > 0.5 else [counts.argmin()]
    for split in np.argsort(-surprises * np.sqrt(counts))[:_TRIES]:
        tilt = totals[split, 0] / 2 * tilts[split]
        for spare in spares:
            if spare != split:
                trials.append(trial := totals.copy())
                trial[[split, spare]] = (totals[split] + [tilt, -tilt]) / 2
    return trials
