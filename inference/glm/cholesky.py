"""The Cholesky factor of H = I + AᵀWA, where A is a sparse design with a few dense last columns.

Columns are eliminated one at a time while the factor stays sparse, as it does throughout for nested
terms. Once it has filled in, as it does for crossed ones, LAPACK takes the rest. One vector holds
either H, its factor, or the entries of its inverse on the factor's pattern (Takahashi et al. 1973).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bayesaudit.limits import check_limit
from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector
from bayesaudit.numerics.compilation import compiled

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_DENSE = 6_000
"""The most columns that are left to LAPACK: 290 MB a copy, and seconds for each evaluation."""
# Operations in the sparse columns that take about as long as that.
_MAX_SPARSE_WORK = 2e9
# A column is cheaper to eliminate alone while under one in so many of its entries are filled.
_SPARSITY = 5


@dataclass(frozen=True, eq=False)
class Pattern:
    """Where the factor's entries lie, which is the same for all values of A and W."""

    columns: Positions
    """Shape (n, k): the columns of each row's sparse entries. A row may name one twice."""
    n_border: int
    """How many dense columns follow those."""
    rows: Positions
    """The row of each entry in the factor's sparse columns. The square of the rest follows them."""
    starts: Positions
    """Where each column's diagonal entry is."""
    ends: Positions
    n_sparse: int
    places: Positions
    """Shape (n, k, k): where the product of each pair of a row's entries goes."""

    @classmethod
    def of(cls, columns: Positions, size: int, n_border: int) -> Pattern:
        """For ``size`` columns in all, eliminated in their order."""
        from scipy.sparse import csr_array

        by_column = _sparse(np.ones(columns.shape, bool), columns, size).tocsc()
        bounds, rows = _fill(columns, by_column.indptr, by_column.indices, size, n_border)
        n_sparse = len(bounds) - 1
        check_limit(
            "The number of effects whose Cholesky factor fills in, as that of crossed terms does,",
            n_dense := size - n_sparse,
            MAX_DENSE,
            "Use method='nuts', which needs no such factor.",
        )
        ordered = csr_array((np.ones(len(rows), bool), rows, bounds), (n_sparse, size))
        rows, steps = ordered.sorted_indices().indices.astype(np.int32), np.arange(n_dense)
        starts = np.concatenate([bounds[:-1], len(rows) + steps * (n_dense + 1)])
        ends = np.concatenate([bounds[1:], len(rows) + (steps + 1) * n_dense])
        places = _places(columns, rows, starts, ends, n_sparse)
        return cls(columns, n_border, rows, starts, ends, n_sparse, places)

    @property
    def size(self) -> int:
        """The number of columns."""
        return len(self.starts)

    @cached_property
    def cost(self) -> float:
        """Roughly the nanoseconds that a factor and its inverse take."""
        lengths = (self.ends - self.starts)[: self.n_sparse].astype(float)
        by_rows = len(self.columns) * (3 + self.columns.shape[1] + self.n_border / 3) ** 2
        return float(2 * by_rows + 2 * lengths @ lengths + (self.size - self.n_sparse) ** 3 / 30)

    def square(self, values: Vector) -> Matrix:
        """A view of the dense columns, of which the lower triangle counts."""
        side = self.size - self.n_sparse
        return values[len(self.rows) :].reshape(side, side).T


@dataclass(frozen=True, eq=False)
class SparseDesign:
    """A, shaped (n, size)."""

    pattern: Pattern
    entries: Matrix
    """In the places of `Pattern.columns`."""
    border: Matrix

    @cached_property
    def _matrices(self) -> tuple[csr_array, csr_array]:
        pattern = self.pattern
        matrix = _sparse(self.entries, pattern.columns, pattern.size - pattern.n_border)
        return matrix, matrix.T

    def times(self, values: Array) -> Array:
        """A·values."""
        first = self.pattern.size - self.pattern.n_border
        product = self._matrices[0] @ values[:first]
        return product + self.border @ values[first:] if self.pattern.n_border else product

    def transposed_times(self, values: Array) -> Array:
        """Aᵀ·values."""
        return np.concatenate([self._matrices[1] @ values, self.border.T @ values])

    def factor(self, weights: Vector) -> CholeskyFactor | None:
        """None unless H is positive definite."""
        from scipy.linalg.lapack import dpotrf

        at = self.pattern
        values = np.zeros(len(at.rows) + (at.size - at.n_sparse) ** 2)
        values[at.starts] = 1.0
        _assemble(values, at.columns, at.places, at.ends, self.entries, self.border, weights)
        square = at.square(values)
        if at.n_border:
            square[-at.n_border :, -at.n_border :] += (self.border.T * weights) @ self.border
        _eliminate(values, at.rows, at.starts, at.ends, at.n_sparse)
        failed = len(square) and dpotrf(square, lower=True, clean=False, overwrite_a=True)[1]
        pivots = values[at.starts]
        is_definite = not failed and np.isfinite(pivots).all() and pivots.all()
        return CholeskyFactor(self, values) if is_definite else None


@dataclass(frozen=True, eq=False)
class CholeskyFactor:
    """The lower triangle L with H = LLᵀ."""

    design: SparseDesign
    values: Vector

    @property
    def half_log_determinant(self) -> float:
        """ln|L|."""
        return float(np.log(self.values[self.design.pattern.starts]).sum())

    def substituted(self, right: Array, *, transposed: bool = False) -> Array:
        """L⁻¹·right, or L⁻ᵀ·right, which gives standard normal columns the covariance H⁻¹."""
        from scipy.linalg.lapack import dtrtrs

        at, found = self.design.pattern, np.array(right, order="C")
        columns = found if found.ndim == 2 else found[:, None]
        sparse = columns, self.values, at.rows, at.starts, at.ends, at.n_sparse
        if not transposed:
            _forward(*sparse)
        if (rest := columns[at.n_sparse :]).size:
            rest[:] = dtrtrs(at.square(self.values), rest, lower=True, trans=transposed)[0]
        if transposed:
            _backward(*sparse)
        return found

    def solve(self, right: Array) -> Array:
        """H⁻¹·right."""
        return self.substituted(self.substituted(right), transposed=True)

    def covariances(self) -> tuple[Matrix, Matrix]:
        """A·H⁻¹ in the places of A's entries, and in those of its border."""
        from scipy.linalg.lapack import dpotri

        design, at, inverse = self.design, self.design.pattern, self.values.copy()
        if len(square := at.square(inverse)):
            dpotri(square, lower=True, overwrite_c=True)
        _invert(inverse, at.rows, at.starts, at.ends, at.n_sparse)
        own, border = _gather(
            inverse, at.columns, at.places, at.ends, design.entries, design.border
        )
        if at.n_border:
            corner = square[-at.n_border :, -at.n_border :]
            border += design.border @ (np.tril(corner) + np.tril(corner, -1).T)
        return own, border


def _sparse(entries: Array, columns: Positions, width: int) -> csr_array:
    from scipy.sparse import csr_array

    bounds = np.arange(len(columns) + 1, dtype=np.int32) * columns.shape[1]
    return csr_array((entries.ravel(), columns.ravel(), bounds), (len(columns), width))


@compiled
def _fill(
    columns: Positions, user_bounds: Positions, users: Positions, size: int, n_border: int
) -> tuple[Array, Array]:
    """The sparse columns' patterns: that of H, joined with each child's in the elimination tree."""
    first_border, work = size - n_border, 0.0
    bounds, rows = np.zeros(size + 1, np.int64), np.empty(4 * size, np.int32)
    seen, child, sibling = np.full(size, -1), np.full(size + 1, -1), np.full(size, -1)
    for j in range(first_border):
        end = bounds[j]
        if end + size > len(rows):
            rows = np.concatenate((rows, rows))
        rows[end], end, parent = j, end + 1, size
        for user in users[user_bounds[j] : user_bounds[j + 1]]:
            for row in columns[user]:
                if row > j and seen[row] != j:
                    seen[row], rows[end], end, parent = j, row, end + 1, min(parent, row)
        below = child[j]
        while below >= 0:
            for row in rows[bounds[below] : bounds[below + 1] - n_border]:
                if row > j and seen[row] != j:
                    seen[row], rows[end], end, parent = j, row, end + 1, min(parent, row)
            below = sibling[below]
        for row in range(first_border, size):
            rows[end], end = row, end + 1
        work += (end - bounds[j]) ** 2
        is_dense = _SPARSITY * (end - bounds[j] - 1) > size - j and size - j <= MAX_DENSE
        if is_dense or work > _MAX_SPARSE_WORK:
            return bounds[: j + 1], rows[: bounds[j]]
        bounds[j + 1], sibling[j], child[parent] = end, child[parent], j
    return bounds[: first_border + 1], rows[: bounds[first_border]]


@compiled
def _places(
    columns: Positions, rows: Positions, starts: Positions, ends: Positions, n_sparse: int
) -> Array:
    n, k = columns.shape
    places = np.empty((n, k, k), np.uint32)
    for i in range(n):
        for a in range(k):
            for b in range(a + 1):
                j, row = min(columns[i, a], columns[i, b]), max(columns[i, a], columns[i, b])
                below = row - j
                if below and j < n_sparse:
                    below = np.searchsorted(rows[starts[j] : ends[j]], row)
                places[i, a, b] = places[i, b, a] = starts[j] + below
    return places


@compiled
def _assemble(
    values: Vector,
    columns: Positions,
    places: Positions,
    ends: Positions,
    entries: Matrix,
    border: Matrix,
    weights: Vector,
) -> None:
    (n, k), width = columns.shape, border.shape[1]
    for i in range(n):
        for a in range(k):
            weighted, first = weights[i] * entries[i, a], ends[columns[i, a]] - width
            for b in range(k):
                if columns[i, b] >= columns[i, a]:
                    values[places[i, a, b]] += weighted * entries[i, b]
            for b in range(width):
                values[np.uint64(first + b)] += weighted * border[i, b]


@compiled
def _gather(
    inverse: Vector,
    columns: Positions,
    places: Positions,
    ends: Positions,
    entries: Matrix,
    border: Matrix,
) -> tuple[Matrix, Matrix]:
    (n, k), width = columns.shape, border.shape[1]
    own, of_border = np.empty((n, k)), np.zeros((n, width))
    for i in range(n):
        for a in range(k):
            total, first = 0.0, ends[columns[i, a]] - width
            for b in range(k):
                total += inverse[places[i, a, b]] * entries[i, b]
            for b in range(width):
                total += inverse[np.uint64(first + b)] * border[i, b]
                of_border[i, b] += inverse[np.uint64(first + b)] * entries[i, a]
            own[i, a] = total
    return own, of_border


@compiled
def _eliminate(
    values: Vector, rows: Positions, starts: Positions, ends: Positions, n_sparse: int
) -> None:
    """A column's pattern below any of its entries is part of the pattern of that entry's column."""
    for j in range(n_sparse):
        pivot = np.sqrt(values[starts[j]])
        for a in range(starts[j], ends[j]):
            values[a] /= pivot
        for a in range(starts[j] + 1, ends[j]):
            other, at, entry = rows[a], starts[rows[a]], values[a]
            for b in range(np.uint64(a), np.uint64(ends[j])):
                if other >= n_sparse:
                    at = starts[other] + rows[b] - other
                else:
                    while rows[at] != rows[b]:
                        at += 1
                values[np.uint64(at)] -= entry * values[b]


@compiled
def _invert(
    values: Vector, rows: Positions, starts: Positions, ends: Positions, n_sparse: int
) -> None:
    """From the last sparse column to the first, once the dense ones hold the inverse."""
    sums = np.zeros(len(starts))
    for j in range(n_sparse - 1, -1, -1):
        first, pivot = starts[j], values[starts[j]]
        for a in range(first + 1, ends[j]):
            other, at, entry = rows[a], starts[rows[a]], values[a]
            total = values[at] * entry
            for b in range(np.uint64(a + 1), np.uint64(ends[j])):
                if other >= n_sparse:
                    at = starts[other] + rows[b] - other
                else:
                    while rows[at] != rows[b]:
                        at += 1
                total += values[np.uint64(at)] * values[b]
                sums[np.uint32(rows[b])] += values[np.uint64(at)] * entry
            sums[other] += total
        diagonal = 1.0
        for a in range(first + 1, ends[j]):
            diagonal += values[a] * sums[rows[a]]
            values[a], sums[rows[a]] = -sums[rows[a]] / pivot, 0.0
        values[first] = diagonal / pivot**2


@compiled
def _forward(
    found: Matrix, values: Vector, rows: Positions, starts: Positions, ends: Positions, count: int
) -> None:
    for j in range(count):
        for c in range(found.shape[1]):
            found[j, c] /= values[starts[j]]
        for a in range(starts[j] + 1, ends[j]):
            for c in range(found.shape[1]):
                found[rows[a], c] -= values[a] * found[j, c]


@compiled
def _backward(
    found: Matrix, values: Vector, rows: Positions, starts: Positions, ends: Positions, count: int
) -> None:
    for j in range(count - 1, -1, -1):
        for a in range(starts[j] + 1, ends[j]):
            for c in range(found.shape[1]):
                found[j, c] -= values[a] * found[rows[a], c]
        for c in range(found.shape[1]):
            found[j, c] /= values[starts[j]]
