"""Triangular factors and orthonormal bases, accurate whatever the units of the columns."""

import math
from collections.abc import Sequence

import numpy as np

from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.sparse import dense, sparse_if_faster

# A cross-product loses its condition number times the rounding error: at most 1e-10 here.
MAX_CONDITION = 1e6
# Up to this order, a general routine costs less than calling one that uses the structure.
_MAX_SMALL = 256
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
        _cholesky(cross_product * (1 - size / MAX_CONDITION * np.eye(size))) is not None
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
    added = abs(factor.diagonal()) * math.sqrt(MAX_CONDITION)
    if len(added) < len(sizes) or not (added > sizes).all():
        return False
    # The power method, on the matrix and its inverse. Four steps come within a small factor, which
    # is enough: rounding errors do not line up, so the loss is well under its bound.
    largest = smallest = np.random.default_rng(0).standard_normal(len(sizes))
    for _ in range(4):
        largest, smallest = largest / np.linalg.norm(largest), smallest / np.linalg.norm(smallest)
        largest = factor @ (largest / sizes) @ factor / sizes
        smallest = cho_solve((factor.T, True), smallest * sizes, check_finite=False) * sizes
    return bool(np.linalg.norm(largest) * np.linalg.norm(smallest) < MAX_CONDITION)


def least_norm(matrix: Matrix, targets: Matrix) -> Matrix:
    """The shortest x with matrix·x = targets, for independent rows."""
    order = np.argsort(-np.abs(matrix).max(axis=0))  # Householder QR wants its large rows first.
    axes, triangle = np.linalg.qr(matrix.T[order])
    return (axes @ np.linalg.solve(triangle.T, targets))[np.argsort(order)]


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
