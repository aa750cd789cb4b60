"""A few weighted subsets that stand for a million, for averaged predictions."""

import numpy as np

from bayesaudit.numerics.arrays import Positions, Vector

_NEGLIGIBLE = 1e-12
_NEWTON_STEPS = 8


def count_that_matter(probability: Vector) -> int:
    """Of subsets in order of falling probability, how many leave only rounding error beyond."""
    return int(np.count_nonzero(np.cumsum(probability[::-1]) > _NEGLIGIBLE))


def thinned(
    subsets: Positions, probability: Vector, inclusion: Vector, most: int
) -> tuple[Positions, Vector]:
    """From subsets in order of falling probability: all that matter, if ``most`` are enough.

    Otherwise the likeliest keep their own weights, and evenly spaced ones share the rest. Their
    weights are tilted to give the exact inclusion probabilities, which removes most of the
    sampling error, as a prediction is nearly linear in which terms are present.
    """
    count = count_that_matter(probability)
    if count <= most:
        return subsets[:count], probability[:count] / probability[:count].sum()
    kept, beyond = most // 4, np.cumsum(probability[::-1])[::-1]
    marks = beyond[kept] * (np.arange(most - kept) + 0.5) / (most - kept)
    drawn, times = np.unique(np.searchsorted(-beyond, -marks, "right") - 1, return_counts=True)
    chosen = np.concatenate([subsets[:kept], subsets[drawn]])
    has_term = chosen[:, None] >> np.arange(len(inclusion)) & 1
    wanted = (inclusion - probability[:kept] @ has_term[:kept]) / beyond[kept]
    shares = times / times.sum()
    for _ in range(_NEWTON_STEPS):
        reached = shares @ has_term[kept:]
        spread = has_term[kept:] - reached
        tilt = np.linalg.lstsq(spread.T * shares @ spread, wanted - reached, rcond=1e-6)[0]
        shares = shares * np.exp(np.clip(spread @ tilt, -1, 1))
        shares /= shares.sum()
    return chosen, np.concatenate([probability[:kept], beyond[kept] * shares])
