"""The pass over the rows: from coefficients and effects to the log likelihood and its gradient.

Rows come in blocks that stay in the cache between the product with the design and its transpose.
"""

import numpy as np

from bayesaudit.models.glm.likelihood import RowLikelihood
from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector
from bayesaudit.numerics.compilation import jit, vectorised
from bayesaudit.numerics.native import call_kernel, count_parts, packed, part, unsigned
from bayesaudit.numerics.vectors import add, add_dots, add_rows, copy

BLOCK_ROWS = 2048
_MAX_SPARSE_SHARE = 0.08
"""A column with no more of its entries nonzero is quicker as a list of them."""


def scattered(count: int) -> Positions:
    """An order in which neighbours seldom add to the same sum, which would make each wait."""
    return np.random.default_rng(0).permutation(count)


def packed_entries(rows: Positions, columns: Positions, values: Vector) -> Vector:
    """A sparse matrix, for `add_sparse`."""
    order = scattered(len(values))
    return packed(values[order], unsigned(rows[order]), unsigned(columns[order]))


@jit(error_model="numpy", fastmath={"contract"})
def add_sparse(y: Vector, entries: Vector, x: Vector, is_transposed: bool) -> None:
    """y += A·x, or Aᵀ·x."""
    values = part(entries, 0)
    targets = part(entries, 1 + is_transposed).view(np.uint32)
    sources = part(entries, 2 - is_transposed).view(np.uint32)
    for at in range(len(values)):
        y[targets[at]] += values[at] * x[sources[at]]


def packed_rows(
    likelihood: RowLikelihood,
    offset: Vector,
    columns: Matrix,
    places: Positions,
    lookups: list[tuple[Positions, Vector]],
) -> Vector:
    """For `row_pass`. Each of the ``columns`` multiplies the table's entry at its place.

    A lookup gives each row a place of its own, and a multiplier.
    """
    n = len(offset)
    is_dense = np.count_nonzero(columns, axis=0) > _MAX_SPARSE_SHARE * n
    varying = [(at, None if (times == 1).all() else times) for at, times in lookups]
    blocks = []
    for rows in np.array_split(scattered(n), -(-n // BLOCK_ROWS)):
        dense, sparse = columns[rows][:, is_dense], columns[rows][:, ~is_dense]
        row, column = np.nonzero(sparse)
        entries = packed_entries(row, places[~is_dense][column], sparse[row, column])
        own: list[Array] = []
        for at, times in varying:
            own += [unsigned(at[rows]), np.empty(0) if times is None else times[rows]]
        some = likelihood.take(rows)
        blocks.append(packed(some.kernel.address, some.data, offset[rows], dense.T, entries, *own))
    return packed(places[is_dense], *blocks)


@vectorised
def _gather(eta: Vector, at: Array, times: Vector, table: Vector) -> None:
    if len(times):
        for i in range(len(eta)):
            eta[i] += times[i] * table[at[i]]
    else:
        for i in range(len(eta)):
            eta[i] += table[at[i]]


@vectorised
def _scatter(scores: Vector, at: Array, times: Vector, by_table: Vector) -> None:
    if len(times):
        for i in range(len(scores)):
            by_table[at[i]] += times[i] * scores[i]
    else:
        for i in range(len(scores)):
            by_table[at[i]] += scores[i]


@jit(error_model="numpy")
def row_pass(data: Vector, table: Vector, by_table: Vector, n_shapes: int, work: Vector) -> float:
    """The log likelihood. Its gradient is added to ``by_table``. The table ends with the shapes."""
    places, total, first_shape = part(data, 0), 0.0, len(table) - n_shapes
    p = len(places)
    coefficients, by_coefficients, work = work[:p], work[p : 2 * p], work[2 * p :]
    for j in range(p):
        coefficients[j], by_coefficients[j] = table[int(places[j])], 0.0
    for count in range(1, count_parts(data)):
        block = part(data, count)
        n = len(part(block, 2))
        point, results = work[: n + n_shapes], work[n + n_shapes : 3 * n + 2 * n_shapes]
        eta, scores, dense = point[:n], results[:n], part(block, 3).reshape(p, n)
        copy(eta, part(block, 2))
        copy(point[n:], table[first_shape:])
        add_rows(eta, coefficients, dense)
        add_sparse(eta, part(block, 4), table, False)
        for at in range(5, count_parts(block), 2):
            _gather(eta, part(block, at).view(np.uint32), part(block, at + 1), table)
        total += call_kernel(int(part(block, 0)[0]), point, results, part(block, 1))
        add(by_table[first_shape:], 1.0, results[n:])
        add_dots(by_coefficients, dense, scores)
        add_sparse(by_table, part(block, 4), scores, True)
        for at in range(5, count_parts(block), 2):
            _scatter(scores, part(block, at).view(np.uint32), part(block, at + 1), by_table)
    for j in range(p):
        by_table[int(places[j])] += by_coefficients[j]
    return total
