"""The compiled density of a `System`, with its coefficients integrated out, and its gradient.

Given the other parameters, each row is a standard normal residual m·(w, 1). With R the triangular
factor of the p + 1 columns, ∫ exp(−½ Σ residual²) dw = (2π)^(p/2) exp(−½ R_pp²) / Π_{k<p} R_kk.
The first factor is part of the rest. With no coefficients, p is 0 and this is the plain density.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesaudit.inference.collapse.instructions import STEP_WIDTH, run_backward, run_forward
from bayesaudit.inference.collapse.sparse_qr import add_to, dot, rotate_in
from bayesaudit.inference.collapse.tape import ONE
from bayesaudit.numerics.arrays import Array, Positions, Vector
from bayesaudit.numerics.compilation import compiled
from bayesaudit.numerics.native import kernel

N_SLOTS, N_INPUTS, REST = range(3)


def pack(integers: Sequence[Array], floats: Sequence[Vector]) -> Vector:
    """One vector for a kernel's data: where each array begins and ends, then the arrays.

    Positions are held unsigned, which spares every look-up the test for negative ones.
    """
    head = len(integers) + len(floats) + 2
    ends = np.cumsum([head, *map(len, integers)])
    float_ends = np.cumsum([ends[-1] // 2 + 1, *map(len, floats)])
    data = np.zeros(float_ends[-1])
    data.view(np.uint32)[: ends[-1]] = np.concatenate([ends, float_ends, *integers])
    data[float_ends[0] :] = np.concatenate(floats)
    return data


@compiled
def unpack(data: Vector) -> tuple[Any, Any, Any, Any]:
    """What `System` has packed, in four groups.

    They are (the tape's size, its inputs, the slot of the rest of the density); the tape's (free
    inputs, steps, terms, weights); the rows' (starts, slots, weights, noise); and (each slot's
    place among the columns, R's starts, R's columns).
    """
    whole = data.view(np.uint32)

    def part(at: int) -> Array:
        return whole[whole[at] : whole[at + 1]]

    first, second, end = whole[whole[0] - 3 : whole[0]]
    tape = part(1), part(2), part(3), data[first:second]
    rows = part(4), part(5), data[second:end], part(6)
    return part(0), tape, rows, (part(7), part(8), part(9))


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
    """The gradient in a row's entries is −residual·(mean, 1) − (RᵀR)⁻¹m, found along its path."""
    sizes, tape, gaussian, (places, starts, columns) = unpack(data)
    (free, steps, terms, term_weights), (rows, slots, weights, noise) = tape, gaussian
    p, values = len(starts) - 2, np.ones(sizes[N_SLOTS])
    partials = np.empty((len(steps) // STEP_WIDTH, 2))
    for at in range(len(free)):
        values[1 + free[at]] = point[at]
    run_forward(steps, terms, term_weights, values, partials)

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
        for at in range(rows[i], rows[i + 1]):
            row[places[slots[at]]] = 0.0
    run_backward(steps, terms, term_weights, partials, adjoints)
    for at in range(len(free)):
        gradient[at] = adjoints[1 + free[at]]
    return total if math.isfinite(total) else -math.inf
