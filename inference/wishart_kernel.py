"""A normal-inverse-Wishart posterior for the engines: its coordinates and its compiled density.

There are independent blocks, each of a covariance Σ ~ InverseWishart(df, S) and some ``rows`` of
deviations that are N(0, Σ). A block's coordinates are its deviations, and then the rows of Σ's
Cholesky factor L with the logarithm of its diagonal, centred on the factor of S/df.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaudit.models.distributions import inverse_wishart
from bayesaudit.models.distributions.normal_inverse_wishart import log_mean_normaliser
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.compilation import jit

# The sd of ln L_ii, times √df.
_DIAGONAL_SD = math.sqrt(0.5)


@jit(error_model="numpy")
def _log_normal_kernel(root: Matrix, row: Vector, by_row: Vector, by_root: Matrix) -> float:
    """−½‖L⁻¹·row‖². Whitens ``row``, sets its gradient, and adds to the gradient in L."""
    value, size = 0.0, len(root)
    for i in range(size):
        for j in range(i):
            row[i] -= root[i, j] * row[j]
        row[i] /= root[i, i]
        value, by_row[i] = value - row[i] ** 2 / 2, -row[i]
    for i in range(size - 1, -1, -1):
        by_row[i] /= root[i, i]
        for j in range(i):
            by_row[j] -= root[i, j] * by_row[i]
        for j in range(i + 1):
            by_root[i, j] -= by_row[i] * row[j]
    return value


@jit(error_model="numpy")
def log_density(point: Vector, gradient: Vector, data: Vector) -> float:
    """For a family's kernel to call, with `WishartCoordinates.data`."""
    blocks, rows, size, value = int(data[0]), int(data[1]), int(data[2]), data[3]
    matrices = data[4 + blocks :].reshape(2, blocks, size, size)
    root, by_root = np.zeros((size, size)), np.empty((size, size))
    row, by_row, at = np.empty(size), np.empty(size), 0
    gradient[:] = 0.0
    for block in range(blocks):
        df, scale_root, unit = data[4 + block], matrices[0, block], matrices[1, block]
        step, first = 1 / math.sqrt(df), at + rows * size
        for i in range(size):
            own = first + i * (i + 1) // 2
            for j in range(i):
                root[i, j] = step * (scale_root[i, j] + unit[i, i] * point[own + j])
            root[i, i] = step * scale_root[i, i] * math.exp(step * _DIAGONAL_SD * point[own + i])

        by_root[:] = 0.0
        for column in range(size):
            for i in range(size):
                row[i] = scale_root[i, column]
            value += _log_normal_kernel(root, row, by_row, by_root)
        for _ in range(rows):
            for i in range(size):
                row[i] = 0.0
                for j in range(i + 1):
                    row[i] += unit[i, j] * point[at + j]
            value += _log_normal_kernel(root, row, by_row, by_root)
            for i in range(size):
                for j in range(i + 1):
                    gradient[at + j] += unit[i, j] * by_row[i]
            at += size

        for i in range(size):
            for j in range(i):
                gradient[at + j] = step * unit[i, i] * by_root[i, j]
            # The density's power of L_ii, less the Jacobian's.
            power = df + rows + i
            value -= power * step * _DIAGONAL_SD * point[at + i]
            gradient[at + i] = step * _DIAGONAL_SD * (by_root[i, i] * root[i, i] - power)
            at += i + 1
    return value


@dataclass(frozen=True, eq=False)
class WishartCoordinates:
    """The map from a point to B blocks of side b."""

    df: Vector
    """Shape (B,)."""
    scale_roots: Array
    """Shape (B, b, b): the lower Cholesky factors of S."""
    units: Array
    """Lower triangles, (B, b, b). A deviation is this times its coordinates, and the diagonal
    scales the steps in each row of L."""
    rows: int

    def __len__(self) -> int:
        return len(self.df) * (self.rows * self._side + len(self._lower[0]))

    def data(self, log_integral: float) -> Vector:
        """For `log_density`, whose integral is then exp(``log_integral``)."""
        side, log_dets = self._side, inverse_wishart.log_determinant(self.scale_roots)
        normalisers = inverse_wishart.log_normaliser(self.df, log_dets, side)
        normalisers += log_mean_normaliser(0.0, side, self.rows)
        powers = (self.df + side + self.rows + 1) * (log_dets - side * np.log(self.df)) / 2
        constant = log_integral + self._log_volume - (normalisers + powers).sum()
        numbers = [len(self.df), self.rows, side, constant]
        return np.concatenate([numbers, self.df, self.scale_roots.ravel(), self.units.ravel()])

    def parameters(self, points: Matrix) -> tuple[Array, Array]:
        """The deviations, shaped (draws, B, rows, b), and the roots of Σ, (draws, B, b, b)."""
        blocks, side = points.reshape(len(points), len(self.df), -1), self._side
        deviations = blocks[..., : self.rows * side].reshape(*blocks.shape[:2], self.rows, side)
        steps, axis = np.zeros((len(points), *self.units.shape)), np.arange(side)
        steps[..., *self._lower] = blocks[..., self.rows * side :]
        roots = self.scale_roots + self.units[:, axis, axis, None] * steps
        growth = np.exp(self._diagonal_steps * steps[..., axis, axis])
        roots[..., axis, axis] = self.scale_roots[:, axis, axis] * growth
        return deviations @ self.units.mT, roots / np.sqrt(self.df)[:, None, None]

    def log_jacobian(self, points: Matrix) -> tuple[Vector, Matrix]:
        """ln|d (deviations, entries of Σ) / d point|, and its gradient."""
        by_entry = self._diagonal_steps * np.diag(self._powers)[self._lower]
        gradient = np.pad(by_entry, ((0, 0), (self.rows * self._side, 0))).ravel()
        return self._log_volume + points @ gradient, np.tile(gradient, (len(points), 1))

    @property
    def _side(self) -> int:
        return self.units.shape[-1]

    @cached_property
    def _lower(self) -> tuple[Array, Array]:
        return np.tril_indices(self._side)

    @property
    def _diagonal_steps(self) -> Matrix:
        return _DIAGONAL_SD / np.sqrt(self.df)[:, None]

    @property
    def _powers(self) -> Array:
        """|d Σ / d (L with a log diagonal)| is 2^b Π L_ii^(b + 1 − i), counting i from 0."""
        return self._side + 1.0 - np.arange(self._side)

    @cached_property
    def _log_volume(self) -> float:
        """The log Jacobian at the origin."""
        axis, log_steps = np.arange(self._side), -np.log(self.df)[:, None] / 2
        log_units = np.log(self.units[:, axis, axis])
        log_diagonals = np.log(self.scale_roots[:, axis, axis]) + log_steps
        each = self.rows * log_units + axis * (log_units + log_steps) + self._powers * log_diagonals
        return float((each + np.log(2 * self._diagonal_steps)).sum())
