"""Triangular factors and singular values, accurate whatever the units of the columns."""

import math
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np

from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.blocks import one_blas_thread, row_blocks
from bayesaudit.numerics.deflation import Deflation
from bayesaudit.numerics.sparse import dense, sparse_if_faster

# A cross-product loses its condition number times the rounding error: at most 1e-10 here.
_MAX_CONDITION = 1e6
# An ordinary SVD finds small singular values only to this fraction of the largest, times 1e-16.
_MIN_SINGULAR_RATIO = 1e-6
# From this order on, the eigenvalues of a cross-product are much quicker than an SVD.
_MIN_SQUARED = 65
# From this order on, so are those of several cross-products in turn.
_MIN_STAGED = 512
# Between these orders an SVD wakes BLAS's threads for no gain, and they slow the next pass over
# the rows as they spin.
_MIN_THREADED, _MAX_SMALL = 26, 256
# LAPACK inverts one matrix at a time, so a longer stack is quicker row by row.
_MAX_STACK = 16
# From this many columns on, QR looks for a triangle among its rows, and works on panels so wide.
_MIN_UPDATED, _PANEL = 512, 64


def column_norms(matrix: Matrix) -> Vector:
    """The length of each column, with no copy of the matrix."""
    return np.sqrt(np.einsum("ij,ij->j", matrix, matrix))


def cross_product(rows: Matrix) -> Matrix:
    """rowsᵀ·rows, which is quick for the nearly empty columns of many levels."""
    held = sparse_if_faster(rows)
    return dense(held.T @ held)


def triangular(*stacked: Matrix) -> Matrix:
    """The R of the QR decomposition of matrices set one above another, its diagonal positive."""
    if sum(map(len, stacked)) >= stacked[0].shape[1] >= _MIN_UPDATED:
        factor = _updated_triangle(stacked)
    else:
        factor = np.linalg.qr(np.vstack(stacked), mode="r")
    factor *= np.copysign(1.0, factor.diagonal())[:, None]
    return factor


def _updated_triangle(stacked: Sequence[Matrix]) -> Matrix:
    """Rows that already make a triangle stay in it, so m others take time in m·p², not in p³."""
    from scipy.linalg.lapack import dtpqrt

    size, others = stacked[0].shape[1], []
    triangle, is_free = np.zeros((size, size), order="F"), np.ones(size, dtype=bool)
    for rows in stacked:
        places, chosen = np.unique((rows != 0).argmax(axis=1), return_index=True)
        places, chosen = places[is_free[places]], chosen[is_free[places]]
        for block in row_blocks(len(places), size):
            triangle[places[block]] = rows[chosen[block]]
        is_free[places] = False
        others.append(np.delete(rows, chosen, axis=0))
    if len(rest := np.vstack(others)):
        del others
        triangle = dtpqrt(0, _PANEL, triangle, rest, overwrite_a=True, overwrite_b=True)[0]
    return triangle


def triangular_inverse(root: Array) -> Array:
    """L⁻¹ for lower triangles shaped (..., d, d), by substitution: exactly triangular."""
    size = root.shape[-1]
    if root.dtype == float and root.size <= _MAX_STACK * size**2 and root.diagonal(0, -2, -1).all():
        if root.ndim > 2 or size <= _MAX_SMALL:
            return np.linalg.inv(root.mT).mT  # An upper triangle leaves nothing to pivot.
        from scipy.linalg.lapack import dtrtri

        return dtrtri(root, lower=True)[0]
    inverse = np.zeros(root.shape, dtype=np.result_type(root, float))
    for row in range(size):
        earlier = root[..., row : row + 1, :row] @ inverse[..., :row, :row]
        inverse[..., row, :row] = -earlier[..., 0, :] / root[..., row, row, None]
        inverse[..., row, row] = 1 / root[..., row, row]
    return inverse


def safe_cholesky(cross_product: Array) -> Array | None:
    """Upper factors of cross-products shaped (..., k, k); None if squaring cost too many digits."""
    squares = cross_product.diagonal(0, -2, -1)
    if not math.isfinite(squares.sum()):
        return None
    size, gaps = squares.shape[-1], None
    if not squares.all():  # Columns of zeros, as of a level that these rows lack.
        gaps = np.eye(size) * ~cross_product.any(axis=-1, keepdims=True)
        cross_product = cross_product + gaps
    if (factor := _cholesky(cross_product)) is None:
        return None
    # With unit columns no eigenvalue exceeds the size, so one more factor usually settles it.
    is_safe = size <= _MAX_SMALL and (
        _cholesky(cross_product * (1 - size / _MAX_CONDITION * np.eye(size))) is not None
    )
    if not (is_safe or all(map(is_safe_to_square, factor.reshape(-1, size, size)))):
        return None
    return factor if gaps is None else factor - gaps


def _cholesky(matrix: Array) -> Array | None:
    try:
        return np.linalg.cholesky(matrix, upper=True)
    except np.linalg.LinAlgError:
        return None


def is_safe_to_square(factor: Matrix) -> bool:
    """Whether RᵀR, with columns of unit length, is well enough conditioned to be formed."""
    from scipy.linalg import cho_solve

    sizes = column_norms(factor)
    added = abs(factor.diagonal()) * math.sqrt(_MAX_CONDITION)
    if len(added) < len(sizes) or not (added > sizes).all():
        return False
    # The power method, on the matrix and its inverse. Four steps come within a small factor, which
    # is enough: rounding errors do not line up, so the loss is well under its bound.
    largest = smallest = np.random.default_rng(0).standard_normal(len(sizes))
    for _ in range(4):
        largest, smallest = largest / np.linalg.norm(largest), smallest / np.linalg.norm(smallest)
        largest = factor @ (largest / sizes) @ factor / sizes
        smallest = cho_solve((factor.T, True), smallest * sizes, check_finite=False) * sizes
    return bool(np.linalg.norm(largest) * np.linalg.norm(smallest) < _MAX_CONDITION)


def least_norm(matrix: Matrix, targets: Matrix) -> Matrix:
    """The shortest x with matrix·x = targets, for independent rows."""
    order = np.argsort(-np.abs(matrix).max(axis=0))  # Householder QR wants its large rows first.
    axes, triangle = np.linalg.qr(matrix.T[order])
    return (axes @ np.linalg.solve(triangle.T, targets))[np.argsort(order)]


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
    squares = squares[squares * _MAX_CONDITION >= squares[0]]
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
    if len(symmetric) < _MIN_UPDATED:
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
        if squares[-1] < _MAX_CONDITION * squares[0]:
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


def complete(axes: Matrix, out: Matrix) -> None:
    """Write to the square ``out`` these r orthonormal columns, and then a basis of all the rest.

    One block reflection makes k − r columns in k²·r steps, not k³.
    """
    size, count = axes.shape
    out[:, :count] = axes
    if count < size:
        left, cosines, right = np.linalg.svd(axes[:count])
        mirror = axes @ right.T
        mirror[:count] += left
        np.matmul(mirror / -(1 + cosines), mirror[count:].T, out=out[:, count:])
        out[np.arange(count, size), np.arange(count, size)] += 1
