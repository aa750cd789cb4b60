"""Whether draws that were made elsewhere belong to a target at all.

R-hat passes draws of an approximation, or of the same model under other data. But a Metropolis
step leaves true draws distributed as they were, and moves any others towards the target.
"""

import math

import numpy as np

from bayesaudit.inference.diagnostics.convergence import ess_mean
from bayesaudit.inference.target import Target
from bayesaudit.numerics.arrays import Array

_DRAWS = 2000
_MAX_COORDINATES = 20
_MAX_SCORE = 6.0


def are_stationary(target: Target, points: Array, rng: np.random.Generator) -> bool:
    """False if one step shifts a moment of the points, shaped (chains, draws, d), beyond doubt."""
    chains, length, size = points.shape
    flat = points[:, :: max(chains * length // _DRAWS, 1)].reshape(-1, size)
    before = target.log_density(flat)
    if not np.isfinite(before).all():
        return False
    centred = flat - flat.mean(axis=0)
    if len(flat) < max(100, 8 * chains) or not np.ptp(flat, axis=0).all():
        return True
    # The difference of two draws is a symmetric proposal with the posterior's own shape.
    steps = (rng.permutation(centred) - rng.permutation(centred)) * min(1.2 / math.sqrt(size), 0.7)
    with np.errstate(all="ignore"):
        rise = np.nan_to_num(target.log_density(flat + steps) - before, nan=-1e3).clip(-1e3, 1e3)
    scale = centred.std(axis=0)
    change = _features((centred + steps) / scale) - _features(centred / scale)
    drift = np.column_stack([rise, change]) * np.exp(np.minimum(rise, 0.0))[:, None]
    effective = np.fmin(ess_mean(drift.reshape(chains, -1, drift.shape[1])), len(flat))
    bound = _MAX_SCORE * drift.std(axis=0) / np.sqrt(effective)
    return bool((np.abs(drift.mean(axis=0)) <= bound).all())


def _features(standard: Array) -> Array:
    """Bounded versions of the coordinates, and of the products of the first few."""
    bounded = np.tanh(standard / 2)
    first, second = np.triu_indices(min(standard.shape[1], _MAX_COORDINATES))
    return np.hstack([bounded, bounded[:, first] * bounded[:, second]])
