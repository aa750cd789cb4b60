"""`kernels.condition` for many points side by side, several times faster for each.

A rotation waits on a division, and in a sparse factor it has only a few entries to work on. But
every point takes the same rotations, so here the innermost loop is over the points, which keeps
the vector registers full. Arrays have one column for each point.
"""

import math

import numpy as np

from bayesaudit.data.arrays import Matrix, Positions, Vector
from bayesaudit.models.accelerate import kernels
from bayesaudit.models.accelerate.instructions import compiled
from bayesaudit.models.accelerate.kernels import floats, integers, run_tape

FEWEST_LANES = 8
_MOST_LANES, _MOST_CELLS = 64, 1 << 21


def lanes_for(cells: int) -> int:
    """How many points to take at once, when each needs this many numbers."""
    return min(_MOST_LANES, _MOST_CELLS // cells)


@compiled
def _rotate_in(
    starts: Positions, columns: Positions, factor: Matrix, row: Matrix, k: int, spare: Matrix
) -> None:
    """As `sparse_qr.rotate_in`."""
    lanes, weight, kept, taken, new = row.shape[1], spare[0], spare[1], spare[2], spare[3]
    for j in range(lanes):
        weight[j] = 1.0
    while True:
        start, stop, unabsorbed = starts[k], starts[k + 1], 0
        for j in range(lanes):
            held, entry = factor[start, j], row[k, j]
            total = factor[start, j] = held + weight[j] * entry * entry
            kept[j] = held / total if total != 0 else 1.0
            taken[j] = weight[j] * entry / total if total != 0 else 0.0
            weight[j] *= kept[j]
            new[j], row[k, j] = entry, 0.0
            unabsorbed += weight[j] != 0
        for at in range(start + 1, stop):
            column = columns[at]
            for j in range(lanes):
                above, below = factor[at, j], row[column, j]
                factor[at, j] = kept[j] * above + taken[j] * below
                row[column, j] = below - new[j] * above if unabsorbed else 0.0
        if stop - start == 1 or not unabsorbed:
            return
        k = columns[start + 1]


@compiled
def condition(points: Matrix, data: Vector, normals: Matrix) -> tuple[Vector, Vector]:
    """As `kernels.condition`."""
    rows, slots = integers(data, kernels.ROWS), integers(data, kernels.SLOTS)
    starts, columns = integers(data, kernels.STARTS), integers(data, kernels.COLUMNS)
    noise, places = integers(data, kernels.NOISE), integers(data, kernels.PLACES)
    weights, sizes = floats(data, kernels.WEIGHTS), integers(data, kernels.SIZES)
    p, lanes = len(starts) - 2, len(points)
    values = np.empty((sizes[kernels.N_SLOTS], lanes))
    for j in range(lanes):
        for slot, value in enumerate(run_tape(points[j], data)[0]):
            values[slot, j] = value
    factor, row = np.zeros((len(columns), lanes)), np.zeros((p + 1, lanes))
    scale, spare = np.empty(lanes), np.empty((4, lanes))
    for i in range(len(noise)):
        leading, sd = p, noise[i]
        for j in range(lanes):
            scale[j] = 1 / values[sd, j]
        for at in range(rows[i], rows[i + 1]):
            slot, weight, place = slots[at], weights[at], places[slots[at]]
            for j in range(lanes):
                row[place, j] += weight * values[slot, j] * scale[j]
            leading = min(leading, place)
        _rotate_in(starts, columns, factor, row, leading, spare)
    totals, log_roots = np.empty(lanes), np.zeros(lanes)
    for j in range(lanes):
        for k in range(p):
            log_roots[j] += 0.5 * math.log(factor[starts[k], j])
        total = values[sizes[kernels.REST], j] - 0.5 * factor[-1, j]
        total += 0.5 * p * math.log(2 * math.pi) - log_roots[j]
        totals[j], row[p, j] = total if math.isfinite(total) else -math.inf, 1.0
    for k in range(normals.shape[1] - 1, -1, -1):
        start = starts[k]
        for j in range(lanes):
            row[k, j] = normals[j, k] / math.sqrt(factor[start, j])
        for at in range(start + 1, starts[k + 1]):
            column = columns[at]
            for j in range(lanes):
                row[k, j] -= factor[at, j] * row[column, j]
        for j in range(lanes):
            normals[j, k] = row[k, j]
    return totals, log_roots
