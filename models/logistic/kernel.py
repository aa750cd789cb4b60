"""The compiled pass over the rows, which is nearly all that a sampler's time goes on.

The features lie in tiles of `TILE` rows, each feature contiguous, so that a tile stays in the
first-level cache between its two uses and every loop runs on vectors. Importing this loads Numba.
"""

import math

import numba
import numpy as np

from bayesaudit.data.arrays import Array, Matrix, Vector
from bayesaudit.models.native import kernel

TILE = 128
# A product of this many sums, each at most the number of classes, can't overflow.
_FACTORS = 64
_compiled = numba.njit(
    cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz", "arcp"}
)


@_compiled
def _decay(gap: float) -> float:
    """exp(−gap) for gap ≥ 0, within 1e-14, as a polynomial's 64th power. libm's won't vectorise."""
    x = (gap if gap < 45.0 else 45.0) * (-1 / 64)
    high = 1 / 120 + x * (1 / 720 + x * (1 / 5040 + x * (1 / 40320 + x * (1 / 362880))))
    y = 1.0 + x * (1.0 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * high))))
    for _ in range(6):
        y *= y
    return y


@_compiled
def log_normalisers(tiles: Array, weights: Array, slopes: Array, with_slopes: bool) -> Vector:
    """Σ ln(1 + Σ exp(logit)) over the rows, for each of the weights shaped (draws, C, r).

    The gradients are added to ``slopes``, which has the shape of ``weights``.
    """
    draws, contrasts, width = weights.shape
    values = np.zeros(draws)
    logits, peak, total = np.empty((contrasts, TILE)), np.empty(TILE), np.empty(TILE)
    whole = width - width % 4
    for tile in range(len(tiles)):
        for draw in range(draws):
            for row in range(TILE):
                peak[row] = 0.0
            for c in range(contrasts):
                for row in range(TILE):
                    logits[c, row] = 0.0
                # Four features at a time, to load and store the logits a quarter as often.
                for j in range(0, whole, 4):
                    w0, w1 = weights[draw, c, j], weights[draw, c, j + 1]
                    w2, w3 = weights[draw, c, j + 2], weights[draw, c, j + 3]
                    for row in range(TILE):
                        first = w0 * tiles[tile, j, row] + w1 * tiles[tile, j + 1, row]
                        second = w2 * tiles[tile, j + 2, row] + w3 * tiles[tile, j + 3, row]
                        logits[c, row] += first + second
                for j in range(whole, width):
                    w0 = weights[draw, c, j]
                    for row in range(TILE):
                        logits[c, row] += w0 * tiles[tile, j, row]
                for row in range(TILE):
                    peak[row] = logits[c, row] if logits[c, row] > peak[row] else peak[row]
            value = 0.0
            for row in range(TILE):
                total[row] = _decay(peak[row])
                value += peak[row]
            for c in range(contrasts):
                for row in range(TILE):
                    logits[c, row] = _decay(peak[row] - logits[c, row])
                    total[row] += logits[c, row]
            for part in range(TILE // _FACTORS):
                product = 1.0
                for row in range(_FACTORS):
                    product *= total[part * _FACTORS + row]
                value += math.log(product)
            values[draw] += value
            for c in range(contrasts if with_slopes else 0):
                for row in range(TILE):
                    logits[c, row] /= total[row]
                for j in range(width):
                    slope = 0.0
                    for row in range(TILE):
                        slope += logits[c, row] * tiles[tile, j, row]
                    slopes[draw, c, j] += slope
    return values


def pack(
    contrasts: int,
    constant: float,
    linear: Vector,
    quadratic: Matrix,
    centre: Vector,
    spread: Matrix,
    n_tiles: int,
) -> tuple[Vector, Array]:
    """The kernel's data, and the view of it that the caller fills with the tiles.

    The log density at u is constant + linear·u − ½ uᵀ·quadratic·u, less the `log_normalisers`
    of the weights centre + spread·u.
    """
    width = len(centre) // contrasts
    head = np.concatenate(
        [[contrasts, constant], linear, centre, quadratic.ravel(), spread.ravel()]
    )
    cells = n_tiles * width * TILE
    # A vector load that straddles two cache lines takes twice as long.
    buffer = np.zeros(len(head) + cells + 8)
    skip = -(buffer.ctypes.data // 8 + len(head)) % 8
    data = buffer[skip : skip + len(head) + cells]
    data[: len(head)] = head
    return data, data[len(head) :].reshape(n_tiles, width, TILE)


@kernel
def log_density(point: Vector, gradient: Vector, data: Vector) -> float:
    size, contrasts, value = len(point), int(data[0]), data[1]
    width, start = size // contrasts, 2 + 2 * size
    matrices = data[start : start + 2 * size * size].reshape(2, size, size)
    cells = data[start + 2 * size * size :]
    weights, slopes = np.empty(size), np.zeros(size)
    for i in range(size):
        pull, weight = 0.0, data[2 + size + i]
        for j in range(size):
            pull += matrices[0, i, j] * point[j]
            weight += matrices[1, i, j] * point[j]
        weights[i], gradient[i] = weight, data[2 + i] - pull
        value += (data[2 + i] - pull / 2) * point[i]
    tiles, shape = cells.reshape(len(cells) // (width * TILE), width, TILE), (1, contrasts, width)
    value -= log_normalisers(tiles, weights.reshape(shape), slopes.reshape(shape), True)[0]
    for i in range(size):
        for j in range(size):
            gradient[j] -= slopes[i] * matrices[1, i, j]
    return value
