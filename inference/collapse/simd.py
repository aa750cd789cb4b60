"""The coefficients' Gaussian at many points side by side, several times faster for each.

A rotation waits on a division, and in a sparse factor it has only a few entries to work on. But
every point takes the same rotations, so here the innermost loop is over the points, which keeps
the vector registers full. Arrays have one column for each point.
"""

import math

import numpy as np

from bayesaudit.inference.collapse.instructions import STEP_WIDTH, run_forward
from bayesaudit.inference.collapse.kernels import N_SLOTS, REST, log_product, unpack
from bayesaudit.numerics.arrays import Matrix, Positions, Vector
from bayesaudit.numerics.compilation import compiled, inner


@compiled
def factorise(points: Matrix, data: Vector) -> tuple[Vector, Matrix, Matrix]:
    """Log densities, the slots' values, and the factors that `sparse_qr.rotate_in` would build."""
    sizes, tape, gaussian, (places, starts, columns) = unpack(data)
    (free, steps, terms, term_weights), (rows, slots, weights, noise) = tape, gaussian
    p, width = len(starts) - 2, len(points)
    own, partials = np.ones(sizes[N_SLOTS]), np.empty((len(steps) // STEP_WIDTH, 2))
    values = np.ones((len(own), width))
    for j in range(width):
        for at in range(len(free)):
            own[1 + free[at]] = values[1 + free[at], j] = points[j, at]
        run_forward(steps, terms, term_weights, own, partials)
        for slot in steps[1::STEP_WIDTH]:
            values[slot, j] = own[slot]

    factor, row = np.zeros((len(columns), width)), np.zeros((p + 1, width))
    scale, weight = np.empty(width), np.empty(width)
    kept, taken, new = np.empty(width), np.empty(width), np.empty(width)
    for i in range(len(noise)):
        k, sd = p, noise[i]
        for j in range(width if i == 0 or sd != noise[i - 1] else 0):
            scale[j] = 1 / values[sd, j]
        for j in range(width):
            weight[j] = 1.0
        for at in range(rows[i], rows[i + 1]):
            slot, known, place = slots[at], weights[at], places[slots[at]]
            for j in range(width):
                row[place, j] += known * values[slot, j] * scale[j]
            k = min(k, place)
        unabsorbed = width
        while k < p and unabsorbed:
            start, unabsorbed = starts[k], 0
            for j in range(width):
                held, entry = factor[start, j], row[k, j]
                total = factor[start, j] = held + weight[j] * entry * entry
                kept[j] = held / total if total != 0 else 1.0
                taken[j] = weight[j] * entry / total if total != 0 else 0.0
                new[j], row[k, j] = entry, 0.0
            for j in range(width):
                weight[j] *= kept[j]
                unabsorbed += weight[j] != 0
            for at in range(start + 1, starts[k + 1]):
                column = columns[at]
                for j in range(width):
                    above, below = factor[at, j], row[column, j]
                    factor[at, j] = kept[j] * above + taken[j] * below
                    row[column, j] = below - new[j] * above if unabsorbed else 0.0
            k = columns[start + 1]
        for j in range(width):
            factor[-1, j] += weight[j] * row[p, j] * row[p, j]
            row[p, j] = 0.0

    totals = np.empty(width)
    for j in range(width):
        total = values[sizes[REST], j] - 0.5 * factor[-1, j]
        total -= log_product(factor[:, j], starts)
        totals[j] = total if math.isfinite(total) else -math.inf
    return totals, values, factor


@compiled
def draw(factor: Matrix, data: Vector, whole: Matrix, positions: Positions) -> Vector:
    """Turn the standard normals at these positions of each row of ``whole`` into coefficients.

    Returns each draw's log density, but for the 2π.
    """
    _, starts, columns = unpack(data)[3]
    p, width = len(positions), len(whole)
    drawn, log_densities = np.ones((p + 1, width)), np.empty(width)
    for j in range(width):
        squares = 0.0
        for k in range(p):
            normal = drawn[k, j] = whole[j, positions[k]]
            squares += normal * normal
        log_densities[j] = log_product(factor[:, j], starts) - 0.5 * squares
    for k in range(p - 1, -1, -1):
        start = starts[k]
        for j in range(width):
            drawn[k, j] /= math.sqrt(factor[start, j])
        _solve_back(starts, columns, factor, drawn, k)
    for j in range(width):
        for k in range(p):
            whole[j, positions[k]] = drawn[k, j]
    return log_densities


@compiled
def moments(
    values: Matrix, factor: Matrix, data: Vector, rows: Positions, slots: Positions, weights: Vector
) -> tuple[Matrix, Matrix]:
    """Means and variances, shaped (rows, points), of forms that are affine in the coefficients."""
    places, starts, columns = unpack(data)[3]
    p, width = len(starts) - 2, values.shape[1]
    mean, solved = np.zeros((p + 1, width)), np.zeros((p + 1, width))
    mean[p] = 1.0
    for k in range(p - 1, -1, -1):
        _solve_back(starts, columns, factor, mean, k)
    means, variances = np.zeros((len(rows) - 1, width)), np.zeros((len(rows) - 1, width))
    order, is_reached = np.empty(p, dtype=np.int64), np.zeros(p + 1, dtype=np.bool_)
    is_reached[p], own = True, np.empty(width)
    for i in range(len(rows) - 1):
        top = p
        for at in range(rows[i], rows[i + 1]):
            slot, known, k, length = slots[at], weights[at], places[slots[at]], 0
            for j in range(width):
                solved[k, j] += known * values[slot, j]
                means[i, j] += known * values[slot, j] * mean[k, j]
            # Each new stretch of path goes before those that it leads into.
            while not is_reached[k]:
                is_reached[k], order[length] = True, k
                length, k = length + 1, columns[starts[k] + 1]
            for step in range(length - 1, -1, -1):
                top -= 1
                order[top] = order[step]
        for step in range(top, p):
            k = order[step]
            start, is_reached[k] = starts[k], False
            for j in range(width):
                own[j], solved[k, j] = solved[k, j], 0.0
                variances[i, j] += own[j] * own[j] / factor[start, j]
            for at in range(start + 1, starts[k + 1] - 1):
                column = columns[at]
                for j in range(width):
                    solved[column, j] -= factor[at, j] * own[j]
    return means, variances


@inner
def _solve_back(starts: Positions, columns: Positions, factor: Matrix, x: Matrix, k: int) -> None:
    """One step of back substitution; every later column of row k must have had its own."""
    for at in range(starts[k] + 1, starts[k + 1]):
        column = columns[at]
        for j in range(x.shape[1]):
            x[k, j] -= factor[at, j] * x[column, j]
