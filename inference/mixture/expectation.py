"""The E-step: two matrix products on each cache-sized block of the rows' quadratic features."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from bayesaudit.models.mixture.components import Terms
from bayesaudit.models.mixture.shape import Shape
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.blocks import CELLS_IN_CACHE, map_shares, row_blocks

type Expectations = tuple[Vector, Array]
"""Each run's log likelihood (runs,), and its weighted sums of features (runs, K, features)."""
type EStep = Callable[[Array], Expectations]
"""From `Terms.coefficients`, shaped (runs, K, features)."""

_NEGLIGIBLE = -100.0
"""Smaller log responsibilities change nothing, and their subnormal products are slow."""
_MAX_FEATURES_KEPT = 1 << 23
"""64 MB. Beyond it, each step makes the features afresh."""
_MIN_ROWS = 384


def over_columns(shape: Shape, columns: Matrix) -> EStep:
    """For rows in memory, shaped (d, n)."""
    if columns.shape[1] * shape.n_features > _MAX_FEATURES_KEPT:
        return partial(expect, shape.features, columns)
    return partial(expect, np.asarray, shape.features(columns))


def responsibilities(terms: Terms, columns: Matrix) -> Array:
    """Each component's share of each row, shaped (..., K, n), for rows shaped (d, n)."""
    shape, coefficients = terms.shape, terms.coefficients()
    blocks = row_blocks(columns.shape[1], shape.n_features)
    scores = [coefficients @ shape.features(columns[:, each]) for each in blocks]
    shares = np.concatenate(scores, axis=-1)
    normalise(shares, -2)
    return shares


def normalise(scores: Array, axis: int) -> Array:
    """Turn log scores into probabilities along an axis, in place. Returns the log normalisers."""
    peak = scores.max(axis=axis, keepdims=True)
    scores -= peak
    np.exp(scores.clip(_NEGLIGIBLE, 0.0, out=scores), out=scores)
    total = scores.sum(axis=axis, keepdims=True)
    scores *= 1 / total
    return (np.log(total) + peak).squeeze(axis)


def expect(
    features_of: Callable[[Matrix], Matrix], columns: Matrix, coefficients: Array
) -> Expectations:
    """The E-step on rows shaped (d, n)."""
    runs, count, width = coefficients.shape
    stacked = coefficients.reshape(-1, width)

    def work(blocks: Sequence[slice]) -> Expectations:
        log_likelihood, totals = np.zeros(runs), np.zeros(stacked.shape)
        for block in blocks:
            features = features_of(columns[:, block])
            scores = stacked @ features
            log_likelihood += normalise(scores.reshape(runs, count, -1), 1).sum(axis=1)
            totals += scores @ features.T
        return log_likelihood, totals.reshape(coefficients.shape)

    # NumPy's loops run along the rows, and short ones cost more than leaving the cache does.
    cost = min(len(stacked) + width // 4, CELLS_IN_CACHE // _MIN_ROWS + width // 16)
    return reduce(added, map_shares(work, row_blocks(columns.shape[1], cost, CELLS_IN_CACHE)))


def added(first: Expectations, second: Expectations) -> Expectations:
    """Those of two sets of rows together."""
    return first[0] + second[0], first[1] + second[1]
