"""Which whitening of a Gaussian posterior costs least: dense, diagonal, or that and a few axes."""

import numpy as np

from bayesaudit.inference.sampling.preconditioner import Stretch
from bayesaudit.numerics.arrays import Array

_STEP_COST = 20
"""The sampler's own multiplications in a step, for each parameter."""


def cheapest_whitening(root: Array, gradient_cost: float) -> tuple[Array, Stretch]:
    """A root and a stretch in place of this root of the covariance, for the least work a draw.

    A trajectory's steps grow as the root of the condition number that is left. A dense root leaves
    none, at 2d² multiplications a step; each axis of a stretch takes 4d.
    """
    size = len(root)
    if root.ndim == 1:
        return root, Stretch.none(size)
    scales = np.linalg.norm(root, axis=1)
    axes, lengths, _ = np.linalg.svd(root / scales[:, None])
    typical = np.median(lengths)
    with np.errstate(all="ignore"):
        logs = np.log(lengths / typical)
        order = np.argsort(np.abs(logs))
        spreads = np.maximum.accumulate(logs[order]) - np.minimum.accumulate(logs[order])
        step_cost = gradient_cost + _STEP_COST * size
        costs = (step_cost + 4 * size * np.arange(size)[::-1]) * np.exp(spreads)
    if not costs.min() < step_cost + 2 * size**2:
        return root, Stretch.none(size)
    stretched = order[costs.argmin() + 1 :]
    return scales * typical, Stretch(axes.T[stretched], lengths[stretched] / typical)
