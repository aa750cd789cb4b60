"""Triangular factors and singular values, accurate whatever the units of the columns.

Only NumPy is on the usual paths. SciPy's LAPACK is slow to import, and its threads and NumPy's
get in each other's way.
"""

import math
from contextlib import nullcontext

import numpy as np

from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.blocks import CELLS_IN_CACHE, one_blas_thread, row_blocks
from bayesaudit.numerics.sparse import dense, thrifty

# A cross-product loses its condition number times the rounding error: at most 1e-10 here.
_SAFE_CONDITION = 1e6
# An ordinary SVD finds small singular values only to this fraction of the largest, times 1e-16.
_WELL_SCALED = 1e-6
# Up to this order, a library call that ignores a matrix's structure is still the quickest.
_SMALL = 64
# Up to this one, the cube of the order is about a millisecond.
_MEDIUM = 256
# Past this order an SVD wakes BLAS's threads, which then spin and slow the next pass over the rows.
_UNTHREADED = 25


def column_norms(matrix: Matrix) -> Vector:
    """The length of each column, with no copy of the matrix."""
    return np.sqrt(np.einsum("ij,ij->j", matrix, matrix))


def cross_product(rows: Matrix) -> Matrix:
    """rowsᵀ·rows, which is quick for the nearly empty columns of many levels."""
    held = thrifty(rows)
    return dense(held.T @ held)


def triangular(*stacked: Matrix) -> Matrix:
    """The R of the QR decomposition of matrices set one above another, its diagonal positive."""
    matrix = stacked[0] if len(stacked) == 1 else np.vstack(stacked)
    if (height := len(matrix)) < matrix.shape[1] - _SMALL:
        # The first columns settle the rotation, and one product applies it to the others.
        rotation, first = np.linalg.qr(matrix[:, :height])
        signs = np.copysign(1.0, np.diagonal(first))
        factor = (rotation * signs).T @ matrix
        factor[:, :height] = first * signs[:, None]
        return factor
    factor = np.linalg.qr(matrix, mode="r")
    factor *= np.copysign(1.0, factor.diagonal())[:, None]
    return factor


def triangular_inverse(root: Array) -> Array:
    """L⁻¹ for lower triangles shaped (..., d, d), by substitution: exactly triangular."""
    inverse = np.zeros(root.shape, dtype=np.result_type(root, float))
    # A long batch goes through the cache in parts.
    is_long = root.ndim > 2 and root.size > 4 * CELLS_IN_CACHE
    for part in row_blocks(len(root), root[0].size) if is_long else [slice(None)]:
        _invert(root[part], inverse[part])
    return inverse


def _invert(root: Array, inverse: Array) -> None:
    if (size := root.shape[-1]) > _SMALL:
        top, rest = slice(size // 2), slice(size // 2, None)
        _invert(root[..., top, top], inverse[..., top, top])
        _invert(root[..., rest, rest], inverse[..., rest, rest])
        below = root[..., rest, top] @ inverse[..., top, top]
        np.matmul(inverse[..., rest, rest], np.negative(below, out=below), inverse[..., rest, top])
    elif root.dtype == float and root.size <= 16 * size**2 and root.diagonal(0, -2, -1).all():
        inverse[...] = np.linalg.inv(root.mT).mT  # An upper triangle leaves nothing to pivot.
    else:
        for row in range(size):
            earlier = root[..., row : row + 1, :row] @ inverse[..., :row, :row]
            inverse[..., row, :row] = -earlier[..., 0, :] / root[..., row, row, None]
            inverse[..., row, row] = 1 / root[..., row, row]


def solve_triangular(matrix: Matrix, targets: Array, *, lower: bool = False) -> Array:
    """matrix⁻¹·targets, in the square of its order."""
    if len(matrix) <= _SMALL:
        order = slice(None, None, -1 if lower else 1)
        return np.linalg.solve(matrix[order, order], targets[order])[order]
    halves = slice(len(matrix) // 2), slice(len(matrix) // 2, None)
    first, then = halves if lower else halves[::-1]
    found = np.empty(targets.shape)
    found[first] = solve_triangular(matrix[first, first], targets[first], lower=lower)
    left = targets[then] - matrix[then, first] @ found[first]
    found[then] = solve_triangular(matrix[then, then], left, lower=lower)
    return found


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
    is_safe = size <= _MEDIUM and (
        _cholesky(cross_product * (1 - size / _SAFE_CONDITION * np.eye(size))) is not None
    )
    if not (is_safe or all(map(is_safe_to_square, factor.reshape(-1, size, size)))):
        return None
    return factor if gaps is None else factor - gaps


def _cholesky(matrix: Array) -> Array | None:
    try:
        return np.linalg.cholesky(matrix, upper=True)
    except np.linalg.LinAlgError:
        return None


def is_safe_to_square(factor: Matrix, condition: float = _SAFE_CONDITION) -> bool:
    """Whether RᵀR, with columns of unit length, has a condition number below this."""
    sizes = column_norms(factor)
    added = abs(factor.diagonal()) * math.sqrt(condition)
    if len(added) < len(sizes) or not (added > sizes).all():
        return False
    if len(factor) <= _MEDIUM:
        scaled = factor / sizes
        eigenvalues = np.linalg.eigvalsh(scaled.T @ scaled)
        return bool(eigenvalues[-1] < condition * eigenvalues[0])
    # The power method, on the matrix and its inverse. Four steps come within a small factor, which
    # is enough: rounding errors do not line up, so the loss is well under its bound.
    largest = smallest = np.random.default_rng(0).standard_normal(len(sizes))
    for _ in range(4):
        largest, smallest = largest / np.linalg.norm(largest), smallest / np.linalg.norm(smallest)
        largest = factor @ (largest / sizes) @ factor / sizes
        smallest = solve_triangular(factor.T, smallest * sizes, lower=True)
        smallest = solve_triangular(factor, smallest) * sizes
    return bool(np.linalg.norm(largest) * np.linalg.norm(smallest) < condition)


def least_norm(matrix: Matrix, targets: Matrix) -> Matrix:
    """The shortest x with matrix·x = targets, for independent rows."""
    if len(matrix) > _SMALL and (factor := safe_cholesky(matrix @ matrix.T)) is not None:
        whitener = triangular_inverse(factor.T)
        axes = whitener @ matrix
        found = axes.T @ (whitener @ targets)
        return found + axes.T @ (whitener @ (targets - matrix @ found))  # regains the lost digits
    order = np.argsort(-np.abs(matrix).max(axis=0))  # Householder QR wants its large rows first.
    axes, triangle = np.linalg.qr(matrix.T[order])
    return (axes @ np.linalg.solve(triangle.T, targets))[np.argsort(order)]


def singular(matrix: Matrix, rank: int, response: Vector) -> tuple[Vector, Vector, Matrix]:
    """Uᵀ·response for a square U, the singular values, and V: accurate even for the smallest."""
    is_wide = len(matrix) < matrix.shape[1]
    if len(matrix) == rank > _SMALL:
        # A third of the time, and the same to 1e-10 where the values lie within a factor of 1,000.
        squares, axes = np.linalg.eigh(matrix @ matrix.T if is_wide else matrix.T @ matrix)
        if squares[-1] < _SAFE_CONDITION * squares[0]:
            values, axes = np.sqrt(squares[::-1]), np.ascontiguousarray(axes[:, ::-1])
            if is_wide:
                return response @ axes, values, matrix.T @ (axes / values)
            return response @ matrix @ axes / values, values, axes
    with one_blas_thread() if _UNTHREADED < min(matrix.shape) <= _MEDIUM else nullcontext():
        left, values, right = np.linalg.svd(matrix, full_matrices=not is_wide)
    if values[rank - 1] > _WELL_SCALED * values[0]:
        return response @ left, values, right.T
    from scipy.linalg.lapack import dgejsv

    # Jacobi's method does not mind how the rows and columns are scaled, but wants a tall matrix.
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
