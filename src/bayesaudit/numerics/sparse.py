"""Large matrices that are mostly zeros: a category's indicators, or a prior's precision."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.blocks import row_blocks

type MaybeSparse = Any
"""A matrix, or a SciPy sparse array. Both take ``@``, ``*`` and ``.T``."""

# Below this, dense products cost less than the conversion.
_MIN_CELLS = 1 << 19
_MAX_DENSITY = 0.05


def sparse_difference(matrix: Matrix, origin: Vector | float = 0.0) -> MaybeSparse | None:
    """``matrix − origin`` as a sparse array, or None where that would not pay."""
    if matrix.size < _MIN_CELLS:
        return None
    if np.mean(matrix[:: len(matrix) // 61 + 1] != origin) > _MAX_DENSITY:
        return None
    from scipy.sparse import csr_array

    differs = matrix != origin
    if np.count_nonzero(differs) > _MAX_DENSITY * matrix.size:
        return None
    order: Any = "F" if differs.flags.f_contiguous else "C"
    rows, columns = np.unravel_index(np.flatnonzero(differs.ravel(order)), matrix.shape, order)
    values = matrix[rows, columns] - np.broadcast_to(origin, matrix.shape[1])[columns]
    return csr_array((values, (rows, columns)), matrix.shape)


def sparse_if_faster(matrix: Matrix) -> MaybeSparse:
    """The matrix, in whichever form multiplies faster."""
    sparse = sparse_difference(matrix)
    return matrix if sparse is None else sparse


@dataclass(frozen=True, eq=False)
class _Contrasts:
    """sparse + outer(rows, repeated), for products with a dense matrix on either side."""

    sparse: MaybeSparse
    rows: Vector
    repeated: Vector
    __array_ufunc__ = None  # So that NumPy leaves ``array @ self`` to this class.

    def __matmul__(self, right: Matrix) -> Matrix:
        product = self.sparse @ right
        where = self.rows[:, None] > 0
        return np.add(product, self.repeated @ right, out=product, where=where)

    def __rmatmul__(self, left: Matrix) -> Matrix:
        product = np.empty((len(left), len(self.repeated)))
        for block in row_blocks(*left.shape):  # SciPy would transpose the whole of it.
            np.multiply.outer(left[block] @ self.rows, self.repeated, out=product[block])
            product[block] += left[block] @ self.sparse
        return product


def contrasts_if_faster(matrix: Matrix) -> Any:
    """A matrix for one product: quick if it is sparse but for a row that most rows repeat.

    So are the orthonormal contrasts of a category, and the root of any prior that is made of them.
    """
    if matrix.size < _MIN_CELLS:
        return matrix
    probe = np.sort(matrix[:: len(matrix) // 61 + 1], axis=0)
    repeated = probe[len(probe) // 2]
    if np.mean(probe != repeated) > 4 * _MAX_DENSITY:
        return sparse_if_faster(matrix)
    from scipy.sparse import csr_array, vstack

    rows, parts = np.empty(len(matrix)), []
    for block in row_blocks(*matrix.shape):
        # The other rows stay as they are, or a column in large units would cost the rest digits.
        rows[block] = (matrix[block] == repeated).mean(axis=1) > 0.5
        parts.append(csr_array(matrix[block] - np.outer(rows[block], repeated)))
    if (sparse := vstack(parts, format="csr")).nnz > _MAX_DENSITY * matrix.size:
        return matrix
    return _Contrasts(sparse, rows, repeated)


def solved(matrix: Matrix, right: Matrix) -> Matrix:
    """matrix⁻¹ · right, which for a sparse matrix takes no time in p³."""
    if (sparse := sparse_difference(matrix)) is None:
        return np.linalg.solve(matrix, right)
    from scipy.sparse.linalg import splu

    return splu(sparse.tocsc()).solve(right)


def dense(matrix: MaybeSparse) -> Matrix:
    """The reverse of `sparse_if_faster`."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
