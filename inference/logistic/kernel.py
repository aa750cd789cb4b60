"""The compiled pass over the rows, which is nearly all that a sampler's time goes on.

The features lie in tiles of `TILE` rows, each feature contiguous, so that a tile stays in the
first-level cache between its two uses and every loop runs on vectors. Features that are mostly
zero are listed instead, as entries (row, feature, value).
"""

import math

import numpy as np

from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector
from bayesaudit.numerics.compilation import jit
from bayesaudit.numerics.elementary import exp_minus
from bayesaudit.numerics.native import aligned, kernel, packed, part

TILE = 256
_SCALARS, _SUMS, _MODE, _WHITENER, _SHIFT, _PENALTY, _SPANS = range(7)
_GROUPS, _PRECISIONS, _CONSTANTS, _TILED, _LISTED, _STARTS, _TILES = range(7, 14)
# The draws that meet each tile in turn hold about this many weights, so that they stay in cache.
_HELD_WEIGHTS = 1 << 12
_compiled = jit(nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz", "arcp"})


@_compiled
def _exponentiate(logits: Matrix, largest: Vector, total: Vector) -> None:
    """Replace a tile's logits by exp(logit − largest), and sum those over all K classes."""
    for row in range(TILE):
        largest[row] = 0.0
    for c in range(len(logits)):
        for row in range(TILE):
            largest[row] = max(logits[c, row], largest[row])
    for row in range(TILE):
        total[row] = exp_minus(largest[row])
    for c in range(len(logits)):
        for row in range(TILE):
            logits[c, row] = exp_minus(largest[row] - logits[c, row])
            total[row] += logits[c, row]


@_compiled
def _log_sum(largest: Vector, total: Vector, contrasts: int) -> float:
    """Σ (largest + ln total), with one logarithm for as many totals as can't overflow a product."""
    # A total is at most K, and both 15²⁵⁶ and 1000⁶⁴ are finite.
    value, factors = 0.0, TILE if contrasts < 15 else 64
    for row in range(TILE):
        value += largest[row]
    for first in range(0, TILE, factors):
        product, some = 1.0, total[first:]
        for row in range(factors):
            product *= some[row]
        value += math.log(product)
    return value


@_compiled
def log_normalisers(
    tiles: Array,
    tiled: Positions,
    listed: Matrix,
    starts: Positions,
    weights: Array,
    gradients: Array,
    with_gradients: bool,
) -> Vector:
    """Σ ln(1 + Σ exp(logit)) over the rows, for each of the weights shaped (draws, C, r).

    ``tiled`` names the features in the tiles, and ``starts`` is where each tile's entries begin in
    ``listed``. The gradients are added to ``gradients``, shaped like ``weights``. Indices are
    unsigned, which spares Numba its check for negative ones.
    """
    draws, contrasts, _ = weights.shape
    values = np.zeros(draws)
    work = aligned((contrasts + 2) * TILE, 0).reshape(contrasts + 2, TILE)
    logits, largest, total = work[2:], work[0], work[1]
    group = max(16, _HELD_WEIGHTS // weights[0].size)
    for first in range(0, draws, group):
        for tile in range(len(tiles)):
            entries = range(np.uintp(starts[tile]), np.uintp(starts[tile + 1]))
            for draw in range(first, min(first + group, draws)):
                for c in range(contrasts):
                    for row in range(TILE):
                        logits[c, row] = 0.0
                    for j in range(len(tiled)):
                        weight = weights[draw, c, tiled[j]]
                        for row in range(TILE):
                            logits[c, row] += weight * tiles[tile, j, row]
                    for at in entries:
                        place, name = np.uintp(listed[at, 0]), np.uintp(listed[at, 1])
                        logits[c, place] += listed[at, 2] * weights[draw, c, name]
                _exponentiate(logits, largest, total)
                values[draw] += _log_sum(largest, total, contrasts)
                for c in range(contrasts if with_gradients else 0):
                    for row in range(TILE):
                        logits[c, row] /= total[row]
                    for j in range(len(tiled)):
                        derivative = 0.0
                        for row in range(TILE):
                            derivative += logits[c, row] * tiles[tile, j, row]
                        gradients[draw, c, tiled[j]] += derivative
                    for at in entries:
                        place, name = np.uintp(listed[at, 0]), np.uintp(listed[at, 1])
                        gradients[draw, c, name] += listed[at, 2] * logits[c, place]
    return values


def pack(parts: list[Array], tiled: Positions, listed: Matrix, n_rows: int) -> Vector:
    """The kernel's data: the parts `packed`, and then the tiles, which are left as zeros.

    ``parts`` are those from `_SCALARS` to `_CONSTANTS`. The whitener is its lower triangle by rows.
    The penalty is each row's span, from the first entry that is not zero to the last; the spans'
    limits follow. The last three are a `WidthMixture`'s groups, 1/width², and log constants group
    by group; they are empty for a Gaussian prior.
    """
    n_tiles = -(-n_rows // TILE)
    starts = np.searchsorted(listed[:, 0], TILE * np.arange(n_tiles + 1))
    listed = np.column_stack([listed[:, 0] % TILE, listed[:, 1:]])
    head = packed(*parts, tiled.view(float), listed, starts.view(float))
    data = aligned(len(head) + n_tiles * len(tiled) * TILE, len(head))
    data[: len(head)] = head
    return data


@_compiled
def unpacked(data: Vector) -> tuple[Array, Positions, Matrix, Positions]:
    """The first arguments of `log_normalisers`, as views of the kernel's data."""
    tiled, starts = part(data, _TILED).view(np.intp), part(data, _STARTS).view(np.intp)
    tiles = data[int(data[_TILES]) :].reshape(len(starts) - 1, len(tiled), TILE)
    return tiles, tiled, part(data, _LISTED).reshape(starts[-1], 3), starts


@_compiled
def _log_prior(z: Vector, data: Vector) -> float:
    """`LogPosterior.log_prior` of standardised values. It leaves minus their gradient in ``z``."""
    groups, precisions = part(data, _GROUPS), part(data, _PRECISIONS)
    if not len(groups):
        return -(z * z).sum() / 2
    constants = part(data, _CONSTANTS).reshape(-1, len(precisions))
    value, by_group = 0.0, np.zeros(len(constants))
    for i in range(len(groups)):
        by_group[np.uintp(groups[i])] += z[i] * z[i] / 2
    for group in range(len(constants)):
        largest, total, mean = -1e300, 0.0, 0.0
        for k in range(len(precisions)):
            largest = max(largest, constants[group, k] - by_group[group] * precisions[k])
        for k in range(len(precisions)):
            gap = largest - (constants[group, k] - by_group[group] * precisions[k])
            if gap < 40.0:
                share = math.exp(-gap)
                total += share
                mean += share * precisions[k]
        value += largest + math.log(total)
        by_group[group] = mean / total
    for i in range(len(groups)):
        z[i] *= by_group[np.uintp(groups[i])]
    return value


@_compiled
def _evaluate(point: Vector, gradient: Vector, data: Vector) -> float:
    contrasts, value = part(data, _SCALARS)
    sums, weights, whitener = part(data, _SUMS), part(data, _MODE).copy(), part(data, _WHITENER)
    z, penalty, size = -part(data, _SHIFT), part(data, _PENALTY), len(point)
    spans = part(data, _SPANS).view(np.intp).reshape(len(z), 3)
    for i in range(size):
        row = whitener[i * (i + 1) // 2 :]
        for j in range(i + 1):
            weights[j] += point[i] * row[j]
    of_weights, shape = -sums, (1, int(contrasts), size // int(contrasts))
    for i in range(len(z)):
        row, own, total = penalty[spans[i, 0] :], weights[spans[i, 1] : spans[i, 2]], 0.0
        for j in range(len(own)):
            total += row[j] * own[j]
        z[i] += total
    value += (sums * weights).sum() + _log_prior(z, data)
    for i in range(len(z)):
        row, own, factor = penalty[spans[i, 0] :], of_weights[spans[i, 1] : spans[i, 2]], z[i]
        for j in range(len(own)):
            own[j] += row[j] * factor
    tiles, tiled, listed, starts = unpacked(data)
    value -= log_normalisers(
        tiles, tiled, listed, starts, weights.reshape(shape), of_weights.reshape(shape), True
    )[0]
    for i in range(size):
        row, derivative = whitener[i * (i + 1) // 2 :], 0.0
        for j in range(i + 1):
            derivative += row[j] * of_weights[j]
        gradient[i] = -derivative
    return value


@kernel
def log_density(point: Vector, gradient: Vector, data: Vector) -> float:
    return _evaluate(point, gradient, data)


@_compiled
def warped(points: Matrix, warps: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    """The points with some axes warped; each axis's derivative; and that of its logarithm.

    A warp (axis, shift, a, b) takes v to shift + a·v + b·softplus(2v + 1)/2.
    """
    moved, derivatives, of_logs = points.copy(), np.ones(points.shape), np.zeros(points.shape)
    for row in range(len(points)):
        for axis, shift, a, b in warps:
            at = row, int(axis)
            softplus = np.logaddexp(0.0, 2 * points[at] + 1)
            sigmoid = -math.expm1(-softplus)
            moved[at] = shift + a * points[at] + b * softplus / 2
            derivatives[at] = a + b * sigmoid
            of_logs[at] = 2 * b * sigmoid * (1 - sigmoid) / derivatives[at]
    return moved, derivatives, of_logs


def with_warps(data: Vector, warps: Matrix) -> Vector:
    """The data of `log_density`, then the warps, then how many numbers those are."""
    longer = aligned(len(data) + warps.size + 1, int(data[_TILES]))
    return np.concatenate([data, warps.ravel(), [warps.size]], out=longer)


@kernel
def warped_log_density(point: Vector, gradient: Vector, data: Vector) -> float:
    end = len(data) - 1 - int(data[-1])
    moved, derivatives, of_logs = warped(point.reshape(1, -1), data[end:-1].reshape(-1, 4))
    value = _evaluate(moved[0], gradient, data[:end])
    gradient[:] = gradient * derivatives[0] + of_logs[0]
    return value + np.log(np.abs(derivatives)).sum()
