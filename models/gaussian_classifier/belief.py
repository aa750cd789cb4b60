"""The conjugate distribution of a generative classifier: Dirichlet and normal-inverse-Wishart.

One layout serves all three covariances. There are G covariances: one a class, or one shared. Each
has J independent blocks of b columns: one block of all d, or d blocks of one.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bayesaudit.models.classes import ClassSummaries, class_counts
from bayesaudit.models.distributions import inverse_wishart as wishart
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Positions, Vector
from bayesaudit.numerics.blocks import CELLS_IN_CACHE, for_each_block, row_blocks
from bayesaudit.numerics.linear_algebra import triangular, triangular_inverse
from bayesaudit.numerics.logspace import LOG_2PI

# Expanding a square loses this many times the rounding error: means 1,000 sds apart.
_NEAR = 1e6


@dataclass(frozen=True, eq=False)
class Belief:
    """A prior or a posterior, over K classes of d columns."""

    concentration: Vector
    """Shape (K,): the Dirichlet on the classes' shares."""
    origin: Matrix
    """Shape (K, d). A mean is its origin plus its offset, so large values cost no digits."""
    offset: Matrix
    kappa: Vector
    """Shape (K,): how many rows each mean is worth."""
    df: Vector
    """Shape (G,)."""
    root: Array
    """Shape (G, J, b, b): the lower Cholesky factors of the inverse-Wishart scales."""

    @property
    def group(self) -> Positions:
        """Each class's covariance."""
        return np.arange(len(self.kappa)) % len(self.df)

    @property
    def block_shape(self) -> tuple[int, int]:
        """(J, b)."""
        return self.root.shape[1], self.root.shape[2]

    def updated(self, summaries: ClassSummaries) -> Belief:
        """The posterior, given each class's rows."""
        counts = class_counts(summaries)
        kappa, origin, offset = self.kappa + counts, self.origin.copy(), self.offset.copy()
        scatter: list[list[Matrix]] = [[] for _ in self.df]
        for k in np.flatnonzero(counts):
            rows = summaries[k]
            surprise = (rows.origin - self.origin[k]) + (rows.offset - self.offset[k])
            origin[k], offset[k] = rows.origin, rows.offset - surprise * self.kappa[k] / kappa[k]
            weight = math.sqrt(self.kappa[k] * counts[k] / kappa[k])
            scatter[self.group[k]] += [rows.centred, weight * surprise[None]]
        root = np.stack([_grown(old, parts) for old, parts in zip(self.root, scatter, strict=True)])
        df = self.df + np.bincount(self.group, counts)
        return Belief(self.concentration + counts, origin, offset, kappa, df, root)

    @functools.cached_property
    def log_normaliser(self) -> float:
        """ln of the integral of the unnormalised density."""
        shares = sum(map(math.lgamma, self.concentration)) - math.lgamma(self.concentration.sum())
        means = self.origin.shape[1] * (LOG_2PI - np.log(self.kappa)).sum() / 2
        covariances = wishart.log_normaliser(self.df[:, None], self._log_det, self.block_shape[1])
        return float(shares + means + covariances.sum())

    def log_density(self, shares: Matrix, means: Array, roots: Array) -> Vector:
        """Of parameters shaped as `sample` gives them."""
        from scipy.special import xlogy

        inverse, size = triangular_inverse(roots), self.block_shape[1]
        deviations = (means - self.origin - self.offset).reshape(*means.shape[:2], -1, size, 1)
        squares = ((inverse @ deviations) ** 2).sum(axis=(2, 3, 4)) @ self.kappa
        squares += ((inverse @ self.root) ** 2).sum(axis=(1, 2, 3, 4))
        powers = self.df + size + 1 + np.bincount(self.group)
        exponent = squares + wishart.log_determinant(roots).sum(axis=2) @ powers
        return (
            xlogy(self.concentration - 1, shares).sum(axis=1) - exponent / 2 - self.log_normaliser
        )

    def marginal(self, columns: Mask) -> Belief:
        """The same belief about some of the columns."""
        if columns.all():
            return self
        if self.block_shape[1] == 1:
            df, root = self.df, self.root[:, columns]
        else:
            df = self.df - np.count_nonzero(~columns)
            root = np.stack([triangular(one[0, columns].T).T[None] for one in self.root])
        origin, offset = self.origin[:, columns], self.offset[:, columns]
        return dataclasses.replace(self, origin=origin, offset=offset, df=df, root=root)

    def log_densities(self, predictors: Matrix) -> Matrix:
        """Shape (K, n): ln p(x | class), each block a Student-t."""
        densities, df = np.empty((len(self.kappa), len(predictors))), self.df[self.group]
        constants = self._log_peak(self.kappa[:, None], df[:, None], self._log_det[self.group], 1)

        def fill(block: slice) -> None:
            columns = np.ascontiguousarray(predictors[block].T)
            for k, distances in enumerate(self._distances(columns)):
                densities[k, block] = constants[k] - self._decay(distances, self.kappa[k], df[k])

        for_each_block(
            fill, row_blocks(len(predictors), max(predictors.shape[1], 16), 2 * CELLS_IN_CACHE)
        )
        return densities

    def log_densities_without(self, predictors: Matrix, own: int) -> Matrix:
        """The same for training rows of the class ``own``, each left out in turn.

        Leaving out x takes r·uuᵀ from its scale, where u = x − mean and r = κ/(κ − 1), and that
        changes every class that shares the scale.
        """
        densities = self.log_densities(predictors)
        columns, g = predictors.T, self.group[own]
        ratio = self.kappa[own] / (self.kappa[own] - 1)
        removed = self._whitened(columns, own)
        left = np.maximum(1 - ratio * (removed**2).sum(axis=1), np.finfo(np.float64).eps)
        log_det = self._log_det[g, :, None] + np.log(left)
        for k in np.flatnonzero(self.group == g).tolist():
            whitened = ratio * removed if k == own else self._whitened(columns, k)
            overlap = (whitened * removed).sum(axis=1)
            distances = (whitened**2).sum(axis=1) + ratio * overlap**2 / left
            kappa = self.kappa[k] - (k == own)
            densities[k] = self._log_peak(kappa, self.df[g] - 1, log_det, 0)
            densities[k] -= self._decay(distances, kappa, self.df[g] - 1)
        return densities

    def sample(self, rng: np.random.Generator, size: int) -> tuple[Matrix, Array, Array]:
        """Shares (size, K), means (size, K, d), and covariance roots (size, G, J, b, b)."""
        roots = wishart.draw_roots(rng, self.df[:, None], self.root, size)
        normals = rng.standard_normal((size, len(self.kappa), *self.block_shape, 1))
        steps = (roots @ normals).reshape(size, *self.origin.shape) / np.sqrt(self.kappa)[:, None]
        return rng.dirichlet(self.concentration, size), self.origin + (self.offset + steps), roots

    @functools.cached_property
    def _log_det(self) -> Matrix:
        return wishart.log_determinant(self.root)

    @functools.cached_property
    def _inverse_root(self) -> Array:
        return triangular_inverse(self.root)

    def _whitened(self, columns: Matrix, k: int) -> Array:
        """Shape (J, b, n): L⁻¹(x − mean) for columns shaped (d, n)."""
        deviations = columns - self.origin[k, :, None]
        deviations -= self.offset[k, :, None]
        deviations = deviations.reshape(*self.block_shape, -1)
        inverse = self._inverse_root[self.group[k]]
        return inverse * deviations if self.block_shape[1] == 1 else inverse @ deviations

    def _distances(self, columns: Matrix) -> Iterable[Matrix]:
        """For each class, the squared lengths of `_whitened`, shaped (J, n)."""
        if (gaps := self._shared_gaps) is None:
            each = (self._whitened(columns, k) for k in range(len(self.kappa)))
            return (np.einsum("jbn,jbn->jn", whitened, whitened) for whitened in each)
        first = self._whitened(columns, 0)[0]
        squares = np.einsum("bn,bn->n", first, first) + (gaps**2).sum(axis=1, keepdims=True)
        return (squares - 2 * gaps @ first)[:, None]

    @functools.cached_property
    def _shared_gaps(self) -> Matrix | None:
        """Each mean, whitened about the first, where one whitening can serve all the classes."""
        if self.root.shape[:2] != (1, 1):
            return None
        gaps = self.origin - self.origin[0] + (self.offset - self.offset[0])
        gaps = gaps @ self._inverse_root[0, 0].T
        return gaps if (gaps**2).sum(axis=1).max() * self.df[0] < _NEAR else None

    def _log_peak(self, kappa: Array, df: Array, log_det: Matrix, axis: int) -> Vector:
        """The Student-t density at its centre, summed over the blocks on ``axis``."""
        size = self.block_shape[1]
        freedom = df - size + 1
        log_det_shape = log_det + size * np.log((kappa + 1) / (kappa * freedom))
        return wishart.student_log_density(np.zeros(1), freedom, log_det_shape, size).sum(axis)

    @staticmethod
    def _decay(distances: Matrix, kappa: float, df: float) -> Vector:
        """How far it falls at these squared distances, which it overwrites."""
        distances *= kappa / (kappa + 1)
        return (df + 1) / 2 * np.log1p(distances, out=distances).sum(axis=0)


def _grown(root: Array, scatter: list[Matrix]) -> Array:
    """The roots of one scale's blocks, shape (J, b, b), after adding each part's cross-product."""
    if root.shape[1] > 1:
        return triangular(root[0].T, *scatter).T[None]
    return np.linalg.norm(np.vstack([root[:, 0, 0], *scatter]), axis=0)[:, None, None]
