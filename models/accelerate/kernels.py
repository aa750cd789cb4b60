"""The compiled density of a `System`, with its coefficients integrated out, and its gradient.

Given the other parameters, each row is a standard normal residual m·(w, 1). With R the triangular
factor of the p + 1 columns, ∫ exp(−½ Σ residual²) dw = (2π)^(p/2) exp(−½ R_pp²) / Π_{k<p} R_kk.
The first factor is part of the rest. With no coefficients, p is 0 and this is the plain density.
"""

import math

import numpy as np

from bayesaudit.data.arrays import Array, Positions, Vector
from bayesaudit.models.accelerate.instructions import STEP_WIDTH, run_backward, run_forward
from bayesaudit.models.accelerate.loops import add_to, compiled, dot
from bayesaudit.models.accelerate.sparse_qr import rotate_in
from bayesaudit.models.accelerate.tape import ONE
from bayesaudit.models.native import kernel

# The arrays that `pack` lays end to end, in order.
SIZES, FREE, STEPS, TERMS, TERM_WEIGHTS, ROWS, SLOTS, WEIGHTS, NOISE, PLACES, STARTS, COLUMNS = (
    range(12)
)
# Within SIZES: how many slots and inputs there are, and the slot of the rest of the log density.
N_SLOTS, N_INPUTS, REST = range(3)


def pack(*parts: Array) -> Vector:
    """One vector for a kernel's data: each part's start and length, then the parts.

    Positions are held unsigned, which spares every look-up the test for negative ones.
    """
    kinds = [np.float64 if part.dtype.kind == "f" else np.uint32 for part in parts]
    sizes = [-(-len(part) * kind().itemsize // 8) for part, kind in zip(parts, kinds, strict=True)]
    starts = np.cumsum([2 * len(parts), *sizes])
    data = np.zeros(starts[-1])
    data[: starts[0]] = np.ravel([starts[:-1], list(map(len, parts))], order="F")
    for part, kind, start in zip(parts, kinds, starts, strict=False):
        data[start:].view(kind)[: len(part)] = part
    return data


@compiled
def floats(data: Vector, part: int) -> Vector:
    """One of the packed arrays."""
    return data[int(data[2 * part]) :][: int(data[2 * part + 1])]


@compiled
def integers(data: Vector, part: int) -> Positions:
    """Likewise."""
    return data[int(data[2 * part]) :].view(np.uint32)[: int(data[2 * part + 1])]


@compiled
def log_product(factor: Vector, starts: Positions) -> float:
    """ln Π_{k<p} R_kk. A logarithm is dear, so one is taken only before the product overflows."""
    total, product = 0.0, 1.0
    for start in starts[:-2]:
        if 1e-300 < product * factor[start] < 1e300:
            product *= factor[start]
        else:
            total, product = total + math.log(product), factor[start]
    return 0.5 * (total + math.log(product))


@kernel
def density_kernel(point: Vector, gradient: Vector, data: Vector) -> float:
    """The slope in a row's entries is −residual·(mean, 1) − (RᵀR)⁻¹m, found along its path."""
    sizes, free = integers(data, SIZES), integers(data, FREE)
    steps, terms = integers(data, STEPS), integers(data, TERMS)
    rows, slots, noise = integers(data, ROWS), integers(data, SLOTS), integers(data, NOISE)
    starts, columns = integers(data, STARTS), integers(data, COLUMNS)
    weights, places = floats(data, WEIGHTS), integers(data, PLACES)
    p = len(starts) - 2

    values, slopes = np.ones(sizes[N_SLOTS]), np.empty((len(steps) // STEP_WIDTH, 2))
    for at in range(len(free)):
        values[1 + free[at]] = point[at]
    run_forward(steps, terms, floats(data, TERM_WEIGHTS), values, slopes)

    factor, row = np.zeros(len(columns)), np.zeros(p + 1)
    for i in range(len(noise)):
        leading, scale = p, 1 / values[noise[i]]
        for at in range(rows[i], rows[i + 1]):
            place = places[slots[at]]
            row[place] += weights[at] * values[slots[at]] * scale
            leading = min(leading, place)
        rotate_in(starts, columns, factor, row, leading)
    total = values[sizes[REST]] - 0.5 * factor[-1] - log_product(factor, starts)
    mean, inverse = np.ones(p + 1), np.empty(p)
    for k in range(p - 1, -1, -1):
        mean[k] = -dot(factor, columns, starts[k] + 1, np.intp(starts[k + 1]), mean)
        inverse[k] = 1 / factor[starts[k]]

    adjoints, path = np.zeros(len(values)), np.empty(p, dtype=np.int64)
    adjoints[sizes[REST]] = 1.0
    for i in range(len(noise)):
        k, scale, residual, leverage, length, moves = p, 1 / values[noise[i]], 0.0, 0.0, 0, False
        for at in range(rows[i], rows[i + 1]):
            place, entry = places[slots[at]], weights[at] * values[slots[at]] * scale
            row[place] += entry
            residual += entry * mean[place]
            k = min(k, place)
            moves |= place < p and slots[at] > sizes[N_INPUTS]
        # Each solve is made only if something in the row that needs it varies.
        while k < p and (moves or noise[i] != ONE):
            add_to(factor, columns, starts[k] + 1, np.intp(starts[k + 1]), row, -row[k])
            leverage += row[k] * row[k] * inverse[k]
            row[k] *= inverse[k]
            path[length], length, k = k, length + 1, columns[starts[k] + 1]
        row[p] = 0.0
        for step in range(length - 1 if moves else -1, -1, -1):
            k = path[step]
            row[k] -= dot(factor, columns, starts[k] + 1, np.intp(starts[k + 1]), row)
        for at in range(rows[i], rows[i + 1]):
            place = places[slots[at]]
            adjoints[slots[at]] -= (residual * mean[place] + row[place]) * weights[at] * scale
        adjoints[noise[i]] += (residual * residual + leverage) * scale
        for step in range(length):
            row[path[step]] = 0.0
        for at in range(rows[i], rows[i + 1] if not length else 0):
            row[places[slots[at]]] = 0.0
    run_backward(steps, terms, floats(data, TERM_WEIGHTS), slopes, adjoints)
    for at in range(len(free)):
        gradient[at] = adjoints[1 + free[at]]
    return total if math.isfinite(total) else -math.inf
