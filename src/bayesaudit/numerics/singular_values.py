"""Singular values and vectors, accurate whatever the units of the columns."""

import math
from contextlib import nullcontext

import numpy as np

from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.blocks import one_blas_thread
from bayesaudit.numerics.deflation import Deflation
from bayesaudit.numerics.linear_algebra import (
    MAX_CONDITION,
    column_norms,
    cross_product,
    triangular,
)

# An ordinary SVD finds small singular values only to this fraction of the largest, times 1e-16.
_MIN_SINGULAR_RATIO = 1e-6
# From this order on, the eigenvalues of a cross-product are much quicker than an SVD.
_MIN_SQUARED = 65
# From this order on, so are those of several cross-products in turn.
_MIN_STAGED = 512
# From this order on, an eigendecomposition's memory matters.
_MIN_IN_PLACE = 512
# Between these orders an SVD wakes BLAS's threads for no gain, and they slow the next pass over
# the rows as they spin.
_MIN_THREADED, _MAX_SMALL = 26, 256


def singular(matrix: Matrix, rank: int, response: Vector) -> tuple[Vector, Vector, Matrix]:
    """Uᵀ·response for a square U, the singular values, and V: accurate even for the smallest.

    The ``rank`` values that are not zero come first, in no particular order.
    """
    is_wide = len(matrix) < matrix.shape[1]
    if is_wide or (tied := Deflation.of(matrix, column_norms(matrix))) is None:
        return _dense_singular(matrix, rank, response)
    count, reduced = len(tied.values), tied.reduced(matrix)
    axes = tied.axes(np.zeros((reduced.shape[1],) * 2))
    signals = response @ matrix @ axes[:, :count] / tied.values
    left_over = response - matrix @ (axes[:, :count] @ (signals / tied.values))
    rest = triangular(np.column_stack([reduced, left_over]))
    rotated, values, right = _dense_singular(rest[:, :-1], rank - count, rest[:, -1])
    axes[:, count:] = tied.span @ right
    return np.append(signals, rotated), np.append(tied.values, values), axes


def right_singular(matrix: Matrix) -> tuple[Vector, Matrix]:
    """The singular values, to within rounding of the largest, and Vᵀ. Those of zero come last."""
    if (tied := Deflation.of(matrix, column_norms(matrix))) is None:
        values, axes = _in_stages(matrix)
        return values, axes.T
    values, axes = _in_stages(triangular(tied.reduced(matrix)))
    return np.append(tied.values, values), tied.axes(axes).T


def _in_stages(matrix: Matrix, rounding: float = 0.0) -> tuple[Vector, Matrix]:
    """The singular values, largest first, and V: in a fifth of an SVD's time and half its memory.

    The cross-product gives those within a factor of 1,000 of the largest, to 1e-10. The others are
    those of the matrix on the remaining directions, which are found in the same way.
    """
    if not len(matrix) >= (size := matrix.shape[1]) >= _MIN_STAGED:
        _, values, right = np.linalg.svd(matrix, full_matrices=False)
        return values, right.T
    if column_norms(matrix).max() <= rounding:
        return np.zeros(size), np.eye(size)
    squares, axes = _eigh(matrix.T @ matrix)
    squares, axes = squares[::-1], np.ascontiguousarray(axes[:, ::-1])
    squares = squares[squares * MAX_CONDITION >= squares[0]]
    clear, rest = np.hsplit(axes, [len(squares)])
    # Rounding left a trace of the large directions in the rest, which would swamp a small value.
    rest -= clear @ (clear.T @ (matrix.T @ (matrix @ rest)) / squares[:, None])
    values, within = _in_stages(matrix @ rest, max(rounding, 1e-16 * math.sqrt(squares[0])))
    rest[:] = rest @ within
    return np.append(np.sqrt(squares), values), axes


def gram_eigen(matrix: Matrix, lengths: Vector) -> tuple[Matrix, Vector, Matrix]:
    """T, and the eigenvalues and vectors of TᵀT. ``lengths`` are as in `Deflation.of`.

    T is the matrix, or a narrower one with the same T·Tᵀ.
    """
    if len(matrix) < matrix.shape[1]:
        matrix = triangular(matrix.T).T
    elif (tied := Deflation.of(matrix, lengths)) is not None:
        values, axes = np.linalg.eigh(cross_product(tied.reduced(matrix)))
        return matrix, np.append(tied.values**2, values), tied.axes(axes)
    return matrix, *_eigh(matrix.T @ matrix)


def _eigh(symmetric: Matrix) -> tuple[Vector, Matrix]:
    """It may overwrite the matrix. NumPy's would hold five of its size, and this holds three."""
    if len(symmetric) < _MIN_IN_PLACE:
        return np.linalg.eigh(symmetric)
    from scipy.linalg import eigh

    return eigh(symmetric.T, overwrite_a=True, check_finite=False, driver="evd")


def _dense_singular(matrix: Matrix, rank: int, response: Vector) -> tuple[Vector, Vector, Matrix]:
    is_wide = len(matrix) < matrix.shape[1]
    if not is_wide and matrix.shape[1] >= _MIN_STAGED:
        values, axes = _in_stages(matrix)
        if values[rank - 1] > _MIN_SINGULAR_RATIO * values[0]:
            return _rotated(response, matrix, values[:rank], axes[:, :rank]), values, axes
        return _by_jacobi(matrix, response)
    if len(matrix) == rank >= _MIN_SQUARED:
        # A third of the time, and the same to 1e-10 where the values lie within a factor of 1,000.
        squares, axes = _eigh(matrix @ matrix.T if is_wide else matrix.T @ matrix)
        if squares[-1] < MAX_CONDITION * squares[0]:
            values, axes = np.sqrt(squares[::-1]), np.ascontiguousarray(axes[:, ::-1])
            if is_wide:
                return response @ axes, values, matrix.T @ (axes / values)
            return response @ matrix @ axes / values, values, axes
    with one_blas_thread() if _MIN_THREADED <= min(matrix.shape) <= _MAX_SMALL else nullcontext():
        left, values, right = np.linalg.svd(matrix, full_matrices=not is_wide)
    if values[rank - 1] > _MIN_SINGULAR_RATIO * values[0]:
        return response @ left, values, right.T
    return _by_jacobi(matrix, response)


def _rotated(response: Vector, matrix: Matrix, values: Vector, axes: Matrix) -> Vector:
    """Uᵀ·response without U, whose next column is taken to lie along what these values leave."""
    rotated = np.zeros(len(matrix))
    for _ in range(2):  # The second pass keeps a close fit's residual clear of the first's errors.
        signals = response @ matrix @ axes / values
        rotated[: len(values)] += signals
        response = response - matrix @ (axes @ (signals / values))
    rotated[len(values) :][:1] = np.linalg.norm(response)
    return rotated


def _by_jacobi(matrix: Matrix, response: Vector) -> tuple[Vector, Vector, Matrix]:
    """Jacobi's SVD does not mind how the rows and columns are scaled, but wants a tall matrix."""
    from scipy.linalg.lapack import dgejsv

    is_wide = len(matrix) < matrix.shape[1]
    scaled, left, right, work, _, _ = dgejsv(
        matrix.T if is_wide else matrix, joba=2, jobu=int(not is_wide), jobv=0, jobr=0, jobp=0
    )
    left, right = (right, left) if is_wide else (left, right)
    return response @ left, scaled * work[0] / work[1], right
