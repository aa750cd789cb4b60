"""Fresh starts near an optimum, which differ from it in ways that steps uphill never reach.

Each function takes the optimum's sums of features, shaped (K, features), and returns a batch.
"""

import numpy as np

from bayesaudit.data.arrays import Array, Matrix
from bayesaudit.models.mixture.shape import Shape

_TRIES = 3
_POWER_STEPS = 5


def emptied(totals: Matrix) -> Array:
    """Each without a small component, which VB keeps if it has a few rows to cling to."""
    used = np.flatnonzero(totals[:, 0] >= 0.5)
    smallest = used[np.argsort(totals[used, 0])[: min(_TRIES, len(used) - 1)]]
    return totals * (np.arange(len(totals)) != smallest[:, None])[..., None]


def resplit(
    shape: Shape, totals: Matrix, columns: Matrix, shares: Matrix, rng: np.random.Generator
) -> Array:
    """A component that is little missed takes half of one that seems to be two (Ueda et al. 2000).

    ``shares`` are the responsibilities (K, n) for the rows in ``columns``, shaped (d, n).
    """
    counts, centres = shares.sum(axis=1) + 1e-6, shape.moments(totals).centres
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
    steps = (pulled(shares * np.sign(along)) / counts[:, None]).T
    tilts = (shape.features(centres.T + steps) - shape.features(centres.T - steps)).T
    trials = []
    for split in np.argsort(-surprises * np.sqrt(counts))[:_TRIES]:
        tilt = totals[split, 0] / 2 * tilts[split]
        for spare in np.argsort(losses)[:_TRIES]:
            if spare != split:
                trials.append(trial := totals.copy())
                trial[[split, spare]] = (totals[split] + [tilt, -tilt]) / 2
    return np.array(trials)
