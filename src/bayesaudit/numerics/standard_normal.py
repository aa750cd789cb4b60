"""The standard normal CDF and its inverse.

A small array is done by the standard library, since importing SciPy's functions takes longer than
the whole of a small fit. The choice depends on the size alone, so results are reproducible.
"""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from bayesaudit.numerics.arrays import Array

_SMALL = 2048
# Quantiles are asked for a block of rows at a time, and a block may have only a few hundred.
_FEW_QUANTILES = 256


def normal_cdf(scores: Array) -> Array:
    """The probability below each score."""
    if scores.size > _SMALL:
        from scipy.special import ndtr

        return ndtr(scores)
    tails = map(math.erfc, (scores / -math.sqrt(2)).ravel().tolist())
    return np.fromiter(tails, np.float64, scores.size).reshape(scores.shape) / 2


def normal_quantile(probabilities: ArrayLike) -> Array:
    """The score below which each probability lies."""
    values = np.asarray(probabilities, dtype=np.float64)
    if values.size > _FEW_QUANTILES or not ((values > 0) & (values < 1)).all():
        from scipy.special import ndtri

        return ndtri(values)
    return np.reshape([*map(NormalDist().inv_cdf, values.ravel().tolist())], values.shape)
