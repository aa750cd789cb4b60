"""The compiled pass over the rows, which the log density and the Gibbs sampler share.

Importing it loads Numba, so import it late. Arrays are laid out as `shape` describes.
"""

import math

import numba
import numpy as np

from bayesaudit.data.arrays import Array, Matrix, Vector
from bayesaudit.models.logspace import LOG_2PI

type Triple = tuple[Array, Array, Array]

compiled = numba.njit(cache=True, nogil=True, error_model="numpy")
_vectorised = numba.njit(
    cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"}
)
_BLOCK = 256
_TAYLOR = tuple(1 / math.factorial(power) for power in range(14, -1, -1))


@_vectorised
def gather(columns: Matrix, state: Triple, uniforms: Vector) -> tuple[float, Triple]:
    """The log likelihood, and each component's count, sum and products about its mean.

    Rows are shared out by their responsibilities, or given labels drawn with ``uniforms``.
    """
    log_weights, means, whiteners = state
    (count, dimension), (groups, blocks, size, _) = means.shape, whiteners.shape
    counts, sums = np.zeros(count), np.zeros((count, dimension))
    squares = np.zeros((count, dimension // size, size, size))
    constants = log_weights - dimension * LOG_2PI / 2
    for k in range(count):
        for a in range(dimension):
            constants[k] += math.log(whiteners[k % groups, a // size % blocks, a % size, a % size])
    shares, gaps = np.empty((count, _BLOCK)), np.empty((count, dimension, _BLOCK))
    work, peak, total = np.empty(_BLOCK), np.empty(_BLOCK), np.empty(_BLOCK)
    log_likelihood, product = 0.0, 1.0
    for start in range(0, columns.shape[1], _BLOCK):
        rows = min(_BLOCK, columns.shape[1] - start)
        for i in range(rows):
            peak[i], total[i] = -np.inf, 0.0
        for k in range(count):
            for i in range(rows):
                shares[k, i] = constants[k]
            for a in range(dimension):
                column, first, mean = columns[a, start:], a - a % size, means[k, a]
                for i in range(rows):
                    gaps[k, a, i], work[i] = column[i] - mean, 0.0
                for b in range(first, a + 1):
                    entry = whiteners[k % groups, a // size % blocks, a - first, b - first]
                    for i in range(rows):
                        work[i] += entry * gaps[k, b, i]
                for i in range(rows):
                    shares[k, i] -= 0.5 * work[i] * work[i]
            for i in range(rows):
                peak[i] = max(peak[i], shares[k, i])
        for k in range(count):
            for i in range(rows):
                shares[k, i] = _exp(shares[k, i] - peak[i])
                total[i] += shares[k, i]
        if len(uniforms):
            drawn = uniforms[start:]
            for i in range(rows):
                work[i] = drawn[i] * total[i]
            for k in range(count):
                for i in range(rows):
                    left = work[i] - shares[k, i]
                    shares[k, i], work[i] = (work[i] >= 0) & (left < 0), left
        else:
            for i in range(rows):
                log_likelihood += peak[i]
                product *= total[i]
                if product > 1e200:
                    log_likelihood, product = log_likelihood + math.log(product), 1.0
            for k in range(count):
                for i in range(rows):
                    shares[k, i] /= total[i]
        for k in range(count):
            part = 0.0
            for i in range(rows):
                part += shares[k, i]
            counts[k] += part
            for a in range(dimension if part > 0 else 0):
                first, part = a - a % size, 0.0
                for i in range(rows):
                    work[i] = shares[k, i] * gaps[k, a, i]
                    part += work[i]
                sums[k, a] += part
                for b in range(first, a + 1):
                    part = 0.0
                    for i in range(rows):
                        part += work[i] * gaps[k, b, i]
                    block = squares[k, a // size]
                    block[a - first, b - first] += part
                    block[b - first, a - first] = block[a - first, b - first]
    return log_likelihood + math.log(product), (counts, sums, squares)


@_vectorised
def _exp(x: float) -> float:
    """For x ≤ 0, in plain arithmetic, which the compiler can do for eight rows at once."""
    small, value = max(x, -40.0) / 64, 0.0
    for coefficient in _TAYLOR:
        value = value * small + coefficient
    for _ in range(6):
        value *= value
    return value if x > -40.0 else 0.0
