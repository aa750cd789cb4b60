"""Large matrices that are mostly zeros: a category's indicators, or a prior's precision."""

from typing import Any

import numpy as np

from bayesaudit.numerics.arrays import Matrix, Vector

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


def dense(matrix: MaybeSparse) -> Matrix:
    """The reverse of `sparse_if_faster`."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
