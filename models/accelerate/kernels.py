"""The compiled density of a `System`, with its coefficients integrated out, and their Gaussian.

Given the other parameters, each row is a standard normal residual m·(w, 1). With R the triangular
factor of the p + 1 columns, ∫ exp(−½ Σ residual²) dw = (2π)^(p/2) exp(−½ R_pp²) / Π_{k<p} R_kk.
With no coefficients, p is 0 and this is the plain density.
"""

import math

import numpy as np

from bayesaudit.data.arrays import Array, Matrix, Positions, Vector
from bayesaudit.models.accelerate.instructions import compiled, run_backward, run_forward
from bayesaudit.models.accelerate.sparse_qr import rotate_in, solve_back, solve_forward, take_roots
from bayesaudit.models.native import kernel

# The arrays that `pack` lays end to end, in order.
SIZES, FREE, STEPS, TERMS, TERM_WEIGHTS, ROWS, SLOTS, WEIGHTS, NOISE, PLACES, STARTS, COLUMNS = (
    range(12)
)
# Within SIZES: how many slots and inputs there are, and the slot of the rest of the log density.
N_SLOTS, N_INPUTS, REST = range(3)


def pack(*parts: Array) -> Vector:
    """One vector for a kernel's data: where each part begins, then the parts."""
    bounds = np.cumsum([len(parts) + 1, *map(len, parts)])
    cells = [
        np.ascontiguousarray(part, dtype=np.float64 if part.dtype.kind == "f" else np.int64)
        for part in (bounds, *parts)
    ]
    return np.concatenate([part.view(np.int64) for part in cells]).view(np.float64)


@compiled
def floats(data: Vector, part: int) -> Vector:
    """One of the packed arrays."""
    bounds = data.view(np.int64)
    return data[bounds[part] : bounds[part + 1]]


@compiled
def integers(data: Vector, part: int) -> Positions:
    """Likewise."""
    bounds = data.view(np.int64)
    return bounds[bounds[part] : bounds[part + 1]]


@compiled
def run_tape(point: Vector, data: Vector) -> tuple[Vector, Array]:
    """Every slot's value with the coefficients at 1, and each step's slopes."""
    sizes, free = integers(data, SIZES), integers(data, FREE)
    values = np.empty(sizes[N_SLOTS])
    for slot in range(1 + sizes[N_INPUTS]):
        values[slot] = 1.0
    for at in range(len(free)):
        values[1 + free[at]] = point[at]
    steps, terms = integers(data, STEPS), integers(data, TERMS)
    return values, run_forward(steps, terms, floats(data, TERM_WEIGHTS), values)


@compiled
def _condition(values: Vector, data: Vector) -> tuple[float, float, Vector, Vector]:
    """The log density, ln|R|, the factor R, and (the coefficients' mean, 1)."""
    rows, slots, noise = integers(data, ROWS), integers(data, SLOTS), integers(data, NOISE)
    starts, columns = integers(data, STARTS), integers(data, COLUMNS)
    weights, places = floats(data, WEIGHTS), integers(data, PLACES)
    p = len(starts) - 2
    factor, row = np.zeros(len(columns)), np.zeros(p + 1)
    for i in range(len(noise)):
        leading, scale = p, 1 / values[noise[i]]
        for at in range(rows[i], rows[i + 1]):
            place = places[slots[at]]
            row[place] += weights[at] * values[slots[at]] * scale
            leading = min(leading, place)
        rotate_in(starts, columns, factor, row, leading)
    total = values[integers(data, SIZES)[REST]] - 0.5 * factor[-1]
    take_roots(starts, factor)
    row[p], log_root = 1.0, 0.0
    for k in range(p - 1, -1, -1):
        log_root += math.log(factor[starts[k]])
        solve_back(starts, columns, factor, row, k)
    total += 0.5 * p * math.log(2 * math.pi) - log_root
    return total if math.isfinite(total) else -math.inf, log_root, factor, row


@kernel
def density_kernel(point: Vector, gradient: Vector, data: Vector) -> float:
    """The slope in a row's entries is −residual·(mean, 1) − (RᵀR)⁻¹m, found along its path."""
    rows, slots, noise = integers(data, ROWS), integers(data, SLOTS), integers(data, NOISE)
    starts, columns = integers(data, STARTS), integers(data, COLUMNS)
    weights, places = floats(data, WEIGHTS), integers(data, PLACES)
    values, slopes = run_tape(point, data)
    total, _, factor, mean = _condition(values, data)
    p = len(mean) - 1
    adjoints, solved, path = np.zeros(len(values)), np.zeros(p + 1), np.empty(p, dtype=np.int64)
    adjoints[integers(data, SIZES)[REST]] = 1.0
    for i in range(len(noise)):
        k, scale, residual, leverage, length = p, 1 / values[noise[i]], 0.0, 0.0, 0
        for at in range(rows[i], rows[i + 1]):
            place, entry = places[slots[at]], weights[at] * values[slots[at]] * scale
            solved[place] += entry
            residual += entry * mean[place]
            k = min(k, place)
        while k < p:
            leverage += solve_forward(starts, columns, factor, solved, k) ** 2
            path[length], length, k = k, length + 1, columns[starts[k] + 1]
        solved[p] = 0.0
        for step in range(length - 1, -1, -1):
            solve_back(starts, columns, factor, solved, path[step])
        for at in range(rows[i], rows[i + 1]):
            place = places[slots[at]]
            adjoints[slots[at]] -= (residual * mean[place] + solved[place]) * weights[at] * scale
        adjoints[noise[i]] += (residual * residual + leverage) * scale
        for step in range(length):
            solved[path[step]] = 0.0
    steps, terms, free = integers(data, STEPS), integers(data, TERMS), integers(data, FREE)
    run_backward(steps, terms, floats(data, TERM_WEIGHTS), slopes, adjoints)
    for at in range(len(free)):
        gradient[at] = adjoints[1 + free[at]]
    return total


@compiled
def slot_values(points: Matrix, data: Vector, slots: Positions) -> Matrix:
    """Shape (points, slots), with every coefficient at 1."""
    found = np.empty((len(points), len(slots)))
    for i in range(len(points)):
        values = run_tape(points[i], data)[0]
        for at in range(len(slots)):
            found[i, at] = values[slots[at]]
    return found


@compiled
def condition(points: Matrix, data: Vector, normals: Matrix) -> tuple[Vector, Vector]:
    """Each point's log density and ln|R|. Rows of ``normals`` become draws of the coefficients."""
    starts, columns = integers(data, STARTS), integers(data, COLUMNS)
    p = len(starts) - 2
    totals, log_roots, drawn = np.empty(len(points)), np.empty(len(points)), np.zeros(p + 1)
    total, log_root, factor, mean = 0.0, 0.0, drawn, drawn
    for i in range(len(points)):
        if i == 0 or points.shape[1]:
            total, log_root, factor, mean = _condition(run_tape(points[i], data)[0], data)
        totals[i], log_roots[i] = total, log_root
        for k in range(normals.shape[1] - 1, -1, -1):
            drawn[k] = normals[i, k]
            solve_back(starts, columns, factor, drawn, k)
            normals[i, k] = mean[k] + drawn[k]
    return totals, log_roots


@compiled
def moments(
    points: Matrix, data: Vector, rows: Positions, slots: Positions, weights: Vector
) -> tuple[Matrix, Matrix]:
    """Means and variances, shaped (points, rows), of forms that are affine in the coefficients."""
    starts, columns = integers(data, STARTS), integers(data, COLUMNS)
    places = integers(data, PLACES)
    p = len(starts) - 2
    means, variances = (
        np.zeros((len(points), len(rows) - 1)),
        np.zeros((len(points), len(rows) - 1)),
    )
    solved, is_reached = np.zeros(p + 1), np.zeros(p + 1, dtype=np.bool_)
    order = np.empty(p, dtype=np.int64)
    is_reached[p] = True
    for i in range(len(points)):
        values = run_tape(points[i], data)[0]
        _, _, factor, mean = _condition(values, data)
        for j in range(len(rows) - 1):
            top, centre, spread = p, 0.0, 0.0
            for at in range(rows[j], rows[j + 1]):
                k, entry, length = places[slots[at]], weights[at] * values[slots[at]], 0
                solved[k] += entry
                centre += entry * mean[k]
                # Each new stretch of path goes before those that it leads into.
                while not is_reached[k]:
                    is_reached[k], order[length] = True, k
                    length, k = length + 1, columns[starts[k] + 1]
                for step in range(length - 1, -1, -1):
                    top -= 1
                    order[top] = order[step]
            for step in range(top, p):
                k = order[step]
                spread += solve_forward(starts, columns, factor, solved, k) ** 2
                solved[k], is_reached[k] = 0.0, False
            means[i, j], variances[i, j] = centre, spread
    return means, variances
