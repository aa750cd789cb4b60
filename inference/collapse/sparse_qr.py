"""Sparse rows, and their triangular factor by Givens rotations (George and Heath 1980).

Rotations never square the condition number, and rows of very different weights do them no harm.
A row is ``weights`` at rising ``columns``, from start to stop. Where the columns have no gaps to
look up, a loop runs on vector registers. Unsigned positions spare it the test for negative ones.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csc_array, csr_array

from bayesaudit.inference.collapse import Obstacle
from bayesaudit.numerics.arrays import Array, Positions, Vector
from bayesaudit.numerics.compilation import compiled, inner, vectorised

_MIN_RUN = 8
_MAX_ENTRIES = 5_000_000


@vectorised
def run_length(columns: Positions, start: int, stop: int) -> int:
    """How many of the columns, from the first on, can be taken as one long run; or else 0."""
    if stop - start < _MIN_RUN or columns[start + _MIN_RUN - 1] >= columns[start] + _MIN_RUN:
        return 0
    length = stop - start
    while columns[start + length - 1] >= columns[start] + length:
        length = max(length // 2, _MIN_RUN)
    return length


@vectorised
def dot(weights: Vector, columns: Positions, start: int, stop: int, x: Vector) -> float:
    """The row times x."""
    total = 0.0
    while start < stop:
        first, column = np.uint64(start), np.uint64(columns[np.uint64(start)])
        length = run_length(columns, start, stop)
        if length:
            for at in range(np.uint64(0), np.uint64(length)):
                total += weights[first + at] * x[column + at]
        else:
            total += weights[first] * x[column]
        start += max(length, 1)
    return total


@vectorised
def add_to(
    weights: Vector, columns: Positions, start: int, stop: int, x: Vector, times: float
) -> None:
    """Add a multiple of the row to x."""
    while start < stop:
        first, column = np.uint64(start), np.uint64(columns[np.uint64(start)])
        length = run_length(columns, start, stop)
        if length:
            for at in range(np.uint64(0), np.uint64(length)):
                x[column + at] += times * weights[first + at]
        else:
            x[column] += times * weights[first]
        start += max(length, 1)


@dataclass(frozen=True, eq=False)
class SparsityPattern:
    """Where R can be nonzero, row by row. A row's second column is the next that it acts on."""

    starts: Positions
    columns: Positions
    work: float
    """How many entries of R the matrix's rows meet on their way in, all told."""

    @classmethod
    def of(cls, rows: csr_array) -> SparsityPattern:
        """For the columns in the order given."""
        by_column, width = rows.tocsc(), rows.shape[1]
        indptr, indices = by_column.indptr.astype(np.intp), by_column.indices.astype(np.intp)
        ends, held, work = _filled(indptr, indices, rows.shape[0])
        if len(held) > _MAX_ENTRIES:
            raise Obstacle("its coefficients are too many and too entangled to factorise")
        by_row = csc_array((np.ones(len(held), dtype=bool), held, ends), (width, width)).tocsr()
        return cls(by_row.indptr.astype(np.intp), by_row.indices.astype(np.intp), work)

    def factor(self, rows: csr_array) -> csr_array:
        """R, such that RᵀR is the rows' cross-product."""
        indptr, indices = rows.indptr.astype(np.intp), rows.indices.astype(np.intp)
        entries = _factorise(self.starts, self.columns, indptr, indices, rows.data)
        roots = np.sqrt(entries[self.starts[:-1]])
        entries[self.starts[:-1]] = 1.0
        entries *= np.repeat(roots, np.diff(self.starts))
        return csr_array((entries, self.columns, self.starts), shape=(rows.shape[1],) * 2)


def sparsest_first(columns: Positions, width: int) -> Positions:
    """Each column's place in an order that fills in little: those with the fewest entries lead."""
    return np.argsort(np.argsort(np.bincount(columns, minlength=width), kind="stable"))


@compiled
def _filled(indptr: Positions, indices: Positions, n_rows: int) -> tuple[Array, Array, float]:
    """R's pattern by columns, and the work, from the matrix's. It stops at `_MAX_ENTRIES`.

    An entry reaches each row of R on the path that starts at its own row's leading column.
    """
    width = len(indptr) - 1
    leading, parent, reached = np.full(n_rows, -1), np.full(width, -1), np.full(width, -1)
    held, count = np.empty(min(width * width, _MAX_ENTRIES + width), dtype=np.int32), 0
    ends, lengths = np.zeros(width + 1, dtype=np.int32), np.ones(width)
    visits = np.zeros(width)
    for j in range(width):
        held[count], reached[j], count = j, j, count + 1
        for i in indices[indptr[j] : indptr[j + 1]]:
            if leading[i] < 0:
                leading[i] = j
                visits[j] += 1
            k = leading[i]
            while reached[k] != j:
                held[count], reached[k], count = k, j, count + 1
                lengths[k] += 1
                if parent[k] < 0:
                    parent[k] = j
                k = parent[k]
        ends[j + 1] = count
        if count > _MAX_ENTRIES:
            break
    work = 0.0
    for k in range(width):
        work += visits[k] * lengths[k]
        if parent[k] >= 0:
            visits[parent[k]] += visits[k]
    return ends, held[:count], work


@inner
def rotate_in(starts: Positions, columns: Positions, factor: Vector, row: Vector, k: int) -> None:
    """Absorb a row, held in full and zero before column k, into the factor. It is left zero.

    To spare square roots (Gentleman 1973), each row of the factor is held as the square of its
    diagonal and then its other entries over that diagonal.
    """
    weight = 1.0
    while True:
        start, stop = np.intp(starts[k]), np.intp(starts[k + 1])
        held, new = factor[start], row[k]
        row[k] = 0.0
        total = factor[start] = held + weight * new * new
        if stop - start == 1:
            return
        if new != 0 and total != 0:
            kept, taken = held / total, weight * new / total
            weight *= kept
            if run_length(columns, start, stop) == stop - start:
                for at in range(np.uint64(1), np.uint64(stop - start)):
                    upper, lower = np.uint64(start) + at, np.uint64(k) + at
                    above, below = factor[upper], row[lower]
                    factor[upper], row[lower] = kept * above + taken * below, below - new * above
            else:
                for at in range(np.uint64(start + 1), np.uint64(stop)):
                    upper, lower = np.uint64(at), np.uint64(columns[at])
                    above, below = factor[upper], row[lower]
                    factor[upper], row[lower] = kept * above + taken * below, below - new * above
            if weight == 0:
                for later in columns[start + 1 : stop]:
                    row[later] = 0.0
                return
        k = columns[start + 1]


@compiled
def _factorise(
    starts: Positions, columns: Positions, indptr: Positions, indices: Positions, data: Vector
) -> Vector:
    factor, row = np.zeros(len(columns)), np.zeros(len(starts) - 1)
    for i in range(len(indptr) - 1):
        leading = len(row) - 1
        for at in range(indptr[i], indptr[i + 1]):
            row[indices[at]] = data[at]
            leading = min(leading, indices[at])
        rotate_in(starts, columns, factor, row, leading)
    return factor
