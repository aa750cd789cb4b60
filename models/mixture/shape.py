"""One array layout for all four covariance types, and the moments of the rows in it.

A covariance matrix is held as the blocks on its diagonal, shaped (groups, blocks, size, size):

    full (K, 1, d, d)    tied (1, 1, d, d)    diagonal (K, d, 1, 1)    spherical (K, 1, 1, 1)

Against (K, spans, size, size), where spans × size = d, a shared block simply broadcasts.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaudit.numerics.arrays import Array, Matrix, Positions

COVARIANCES = ("full", "diagonal", "spherical", "tied")
TINY = 1e-300


@dataclass(frozen=True)
class Shape:
    """K components in d dimensions, and how they share their covariances."""

    components: int
    dimension: int
    covariance: str

    @property
    def size(self) -> int:
        """The side of one block."""
        return self.dimension if self.covariance in ("full", "tied") else 1

    @property
    def spans(self) -> int:
        """How many blocks lie along one component's diagonal."""
        return self.dimension // self.size

    @property
    def blocks(self) -> int:
        """How many of those differ."""
        return 1 if self.covariance == "spherical" else self.spans

    @property
    def groups(self) -> int:
        """How many covariance matrices differ."""
        return 1 if self.covariance == "tied" else self.components

    @property
    def of_blocks(self) -> tuple[int, int, int, int]:
        """The shape of the array of covariances."""
        return self.groups, self.blocks, self.size, self.size

    @property
    def sharing(self) -> int:
        """How many times each block is used."""
        return self.components * self.spans // (self.groups * self.blocks)

    @cached_property
    def lower(self) -> tuple[Positions, ...]:
        """The positions of a block's lower triangle, row by row."""
        return np.tril_indices(self.size)

    @property
    def n_features(self) -> int:
        """The length of a row's `features`."""
        return 1 + self.dimension + self.dimension * (self.size + 1) // 2

    def split(self, vectors: Array) -> Array:
        """(..., d) as (..., spans, size)."""
        return vectors.reshape(*vectors.shape[:-1], self.spans, self.size)

    def outer(self, vectors: Array) -> Array:
        """The blocks of v vᵀ: (..., d) to (..., spans, size, size)."""
        parts = self.split(vectors)
        return parts[..., :, None] * parts[..., None, :]

    def times(self, blocks: Array, vectors: Array) -> Array:
        """Each component's matrix times its vector, shaped (..., K, d)."""
        product = np.einsum("...ab,...b->...a", blocks, self.split(vectors))
        return product.reshape(*product.shape[:-2], self.dimension)

    def spread(self, blocks: Array) -> Array:
        """Shared blocks repeated, as (..., K, spans, size, size)."""
        whole = (*blocks.shape[:-4], self.components, self.spans, self.size, self.size)
        return blocks if blocks.shape == whole else np.broadcast_to(blocks, whole)

    def dense(self, blocks: Array) -> Array:
        """Whole matrices, shaped (..., K, d, d)."""
        spread = self.spread(blocks)
        if self.spans == 1:
            return spread[..., 0, :, :]
        return spread[..., 0] * np.eye(self.dimension)

    def pooled(self, blocks: Array) -> Array:
        """Sums over the places that share a block: the reverse of `spread`."""
        if self.covariance == "tied":
            return blocks.sum(axis=-4, keepdims=True)
        return blocks.sum(axis=-3, keepdims=True) if self.covariance == "spherical" else blocks

    def pooled_counts(self, counts: Array) -> Array:
        """How many observations each group's blocks have: (..., K) to (..., groups)."""
        if self.covariance == "tied":
            return counts.sum(axis=-1, keepdims=True)
        return counts * self.sharing

    def packed(self, blocks: Array) -> Array:
        """The lower triangles of (..., spans, size, size), end to end."""
        rows, columns = self.lower
        return blocks[..., rows, columns].reshape(*blocks.shape[:-3], -1)

    def features(self, columns: Matrix) -> Matrix:
        """1, x and the products of x within blocks: (d, n) to (features, n).

        A component's log density is linear in these, and its moments are their weighted sums.
        """
        features = np.empty((self.n_features, columns.shape[1]))
        start = 1 + self.dimension
        features[0], features[1:start] = 1.0, columns
        values = features[1:start]
        if self.size == 1:
            np.square(values, out=features[start:])
            return features
        for row in range(self.size):
            np.multiply(values[row], values[: row + 1], out=features[start : start + row + 1])
            start += row + 1
        return features

    def moments(self, totals: Array) -> Moments:
        """The moments that sums of `features`, shaped (..., K, features), stand for."""
        leading, start = totals.shape[:-1], 1 + self.dimension
        products = totals[..., start:].reshape(*leading, self.spans, -1)
        squares = np.empty((*leading, self.spans, self.size, self.size))
        rows, columns = self.lower
        squares[..., rows, columns] = squares[..., columns, rows] = products
        return self.moments_about(0.0, totals[..., 0], totals[..., 1:start], squares)

    def moments_about(
        self, origins: float | Array, counts: Array, sums: Array, squares: Array
    ) -> Moments:
        """The moments of rows whose sums and products were taken about ``origins``."""
        offsets = sums / np.maximum(counts, TINY)[..., None]
        scatter = squares - per_block(counts) * self.outer(offsets)
        return Moments(counts, origins + offsets, scatter)


@dataclass(frozen=True, eq=False)
class Moments:
    """All that a Gaussian needs of each component's rows. Leading axes are batches."""

    counts: Array
    """Shape (..., K)."""
    centres: Array
    """Shape (..., K, d)."""
    scatter: Array
    """Shape (..., K, spans, size, size), about the centres."""


def per_block(values: Array) -> Array:
    """One number a component or group, shaped to multiply its blocks."""
    return values[..., None, None, None]


def diagonals(matrices: Array) -> Array:
    """The diagonal of each matrix in the last two axes."""
    return np.diagonal(matrices, axis1=-2, axis2=-1)
