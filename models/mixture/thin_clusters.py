"""Thin clusters that touch others, which pilot fits under a far narrower prior show.

The pilots are seeded and have fixed sizes, so the default prior stays the same for every K.
"""

from dataclasses import replace

import numpy as np

from bayesaudit.inference.mixture.em import Runs, climb, maximum_posterior
from bayesaudit.inference.mixture.expectation import over_columns, responsibilities
from bayesaudit.inference.mixture.seeding import seeded
from bayesaudit.models.mixture.belief import Belief
from bayesaudit.models.mixture.islands import distinct_rows
from bayesaudit.numerics.arrays import Matrix

PILOT_COMPONENTS = (2, 6)
"""Many components may cut a thin cluster into pieces, and few may not reach it."""
_RUNS, _MAX_STEPS, _MIN_GAIN = 4, 40, 0.1
_MAX_FEATURES = 100
_MAX_WIDTHS = 100
"""Further rows would leave a pilot's narrow components too few digits."""
_PROBES, _MIN_ROWS = 128, 12
_BY_CHANCE, _MAX_CLUMP = 10.0, 50
"""The nats that a chance clump may gain by being thin, beyond half a nat for each parameter.
Past that many rows, chance explains ever less."""


def thin_clusters(rows: Matrix, wide: Belief, narrow: Belief) -> list[Matrix]:
    """The rows of each component under the prior ``narrow`` that fits worse under ``wide``."""
    shape = wide.shape
    if shape.n_features > _MAX_FEATURES:
        return []
    points = distinct_rows(rows[np.abs(rows).max(axis=1) < _MAX_WIDTHS])
    if len(points) < shape.components * _MIN_ROWS:
        return []
    e_step = over_columns(shape, points.T)
    totals = e_step(seeded(shape, points.T, _RUNS, np.random.default_rng(0)))[1]
    totals[:, 0] += totals[:, -1]
    totals[:, -1] = [shape.features(each.T).sum(axis=1) for each in _densest(points)]
    start = Runs(totals, np.full((_RUNS, *shape.of_blocks), np.eye(shape.size)))
    best = climb(maximum_posterior, start, narrow, e_step, _MAX_STEPS, _MIN_GAIN).take([0])
    moments = shape.moments(best.totals)
    own, widened = (prior.updated(moments, best.precisions) for prior in (narrow, wide))
    # Trial k widens component k alone, and the last widens none.
    is_wide = np.eye(shape.components + 1, shape.components, dtype=bool)[..., None, None, None]
    trials = own[np.zeros(len(is_wide), np.intp)]
    trials = replace(trials, scales=np.where(is_wide, widened.scales, own.scales))
    heights = e_step(trials.typical().terms.coefficients())[0]
    counts = moments.counts[0]
    by_chance = (shape.n_features / 2 + _BY_CHANCE) / np.maximum(counts / _MAX_CLUMP, 1.0) ** 2
    is_thin = heights[-1] - heights[:-1] > by_chance
    is_thin &= counts >= max(_MIN_ROWS, 5 * (shape.size + 1))
    shares = responsibilities(own.typical().terms, points.T)[0]
    # A systematic sample by responsibility. The likeliest rows alone would be too thin.
    found = [points[np.diff(each.cumsum().round(), prepend=0) > 0] for each in shares[is_thin]]
    # Tied values have no width of their own, and the prior must keep them wide.
    return [each for each in found if (each == np.median(each, axis=0)).mean(axis=0).max() < 0.5]


def _densest(points: Matrix) -> list[Matrix]:
    """For each run, ever more rows around a dense spot, where k-means would seldom start."""
    from scipy.spatial.distance import cdist

    distances = cdist(points[:: -(-len(points) // _PROBES)], points)
    radii = np.partition(distances, _MIN_ROWS, axis=1)[:, _MIN_ROWS]
    sizes = np.geomspace(_MIN_ROWS, len(points) / 2, _RUNS).astype(np.intp)
    nearest = distances[np.argsort(radii)[:_RUNS]].argsort(axis=1)
    return [points[order[:size]] for order, size in zip(nearest, sizes, strict=True)]
