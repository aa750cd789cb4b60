"""The one summary of the rows that every Gaussian likelihood needs. Summaries merge."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from bayesaudit.data.arrays import Matrix, Vector
from bayesaudit.models.blocks import CELLS_IN_CACHE, map_shares, row_blocks

if TYPE_CHECKING:
    from bayesaudit.data.rows import Rows

# The cross-product loses its condition number times the rounding error: at most 1e-10 here.
_SAFE_CONDITION = 1e6
# Below this many operations Householder QR takes a millisecond or two, so there is nothing to gain.
_SMALL_WORK = 4e6


@dataclass(frozen=True, eq=False)
class Summary:
    """n rows of k columns Z, held as the triangular factor of [1, Z − origin].

    Keeping the origin apart from the factor means that a large offset costs no digits.
    """

    count: int
    origin: Vector
    """Shape (k,): a typical row. Its choice changes no result."""
    factor: Matrix
    """Upper triangular R, shape (at most k + 1, k + 1): RᵀR is the weighted cross-product."""
    log_weight: float = 0.0
    """Σ ln(weight), which the likelihood's constant needs."""

    @classmethod
    def of(cls, *parts: Matrix, weights: Vector | None = None) -> Summary:
        """Summarise matrices that stand side by side, each shaped (n, ·), without copying them."""
        count, width = len(parts[0]), 1 + sum(part.shape[1] for part in parts)
        if not count:
            return cls(0, np.zeros(width - 1), np.zeros((1, width)))
        origin = _typical_row(np.hstack([part[:: max(1, count // 31)] for part in parts]))
        shifted = _Shifted(parts, origin, weights)
        blocks = row_blocks(count, width, max(CELLS_IN_CACHE, width * max(1024, 2 * width)))
        factor = None
        if count * width**2 > _SMALL_WORK and count > width:
            # A product gains from taller blocks than QR does.
            taller = row_blocks(count, width, max(4 * CELLS_IN_CACHE, 2048 * width))
            factor = safe_cholesky(np.sum(map_shares(shifted.cross_product, taller), axis=0))
        if factor is None:
            factors = map_shares(shifted.householder, blocks)
            factor = factors[0] if len(factors) == 1 else triangular(*factors)
        return cls(count, origin, factor, 0.0 if weights is None else float(np.log(weights).sum()))

    @classmethod
    def of_rows(cls, rows: Rows) -> Summary:
        """The summary of [predictors, response]."""
        return cls.of(rows.predictors, rows.observed, weights=rows.weights)

    def merged(self, *others: Summary) -> Summary:
        """The summary of all these summaries' rows."""
        every = (self, *others)
        origin = max(every, key=lambda summary: summary.count).origin
        return Summary(
            sum(summary.count for summary in every),
            origin,
            triangular(*(summary.factor_about(origin) for summary in every)),
            sum(summary.log_weight for summary in every),
        )

    def factor_about(self, origin: Vector) -> Matrix:
        """The factor of [1, Z − origin] for another origin. Only its first row differs."""
        factor = self.factor.copy()
        factor[0, 1:] += factor[0, 0] * (self.origin - origin)
        return factor

    def selected(self, columns: Sequence[int]) -> Summary:
        """The summary of some of the k columns."""
        factor = triangular(self.factor[:, [0, *(column + 1 for column in columns)]])
        return Summary(self.count, self.origin[list(columns)], factor, self.log_weight)

    def widened(self, widening: Matrix) -> Summary:
        """The summary once [1, the first columns] has become [1, those columns] @ widening."""
        old = len(widening) - 1
        moved = self.factor[:, 1 : old + 1] @ widening[1:, 1:]
        origin = widening[0, 1:] + self.origin[:old] @ widening[1:, 1:]
        factor = triangular(np.hstack([self.factor[:, :1], moved, self.factor[:, old + 1 :]]))
        origin = np.concatenate([origin, self.origin[old:]])
        return Summary(self.count, origin, factor, self.log_weight)

    @property
    def total_weight(self) -> float:
        """The sum of the weights: n, where there are none."""
        return float(self.factor[0, 0] ** 2)

    @property
    def offset(self) -> Vector:
        """The columns' means less the origin, to full precision."""
        return self.factor[0, 1:] / self.factor[0, 0]

    @property
    def mean(self) -> Vector:
        """The columns' means."""
        return self.origin + self.offset

    @property
    def centred(self) -> Matrix:
        """The triangular factor of the centred columns, shape (at most k, k)."""
        return self.factor[1:, 1:]

    def of_columns(self, has_intercept: bool) -> Matrix:
        """The triangular factor of the columns: centred, if an intercept takes up their means."""
        if has_intercept:
            return self.centred
        return triangular(self.factor_about(np.zeros_like(self.origin))[:, 1:])

    @property
    def rounding(self) -> Vector:
        """The norm that rounding alone would give each centred column: below it, it is constant."""
        return 8 * np.finfo(np.float64).eps * np.abs(self.mean) * self.factor[0, 0]


def triangular(*stacked: Matrix) -> Matrix:
    """The R of the QR decomposition of matrices set one above another, its diagonal positive."""
    factor = np.linalg.qr(stacked[0] if len(stacked) == 1 else np.vstack(stacked), mode="r")
    factor[np.diagonal(factor) < 0] *= -1
    return factor


def least_norm(matrix: Matrix, targets: Matrix) -> Matrix:
    """The shortest x with matrix·x = targets, for independent rows, whatever the columns' units."""
    order = np.argsort(-np.abs(matrix).max(axis=0))  # Householder QR wants its large rows first.
    axes, triangle = np.linalg.qr(matrix.T[order])
    return (axes @ np.linalg.solve(triangle.T, targets))[np.argsort(order)]


def _typical_row(probe: Matrix) -> Vector:
    """The medians, which no outlier can drag away, rounded so that they are nobody's own values."""
    size = len(probe)
    lower, median, upper = np.sort(probe, axis=0)[[size // 4, size // 2, 3 * size // 4]]
    unit = np.ldexp(1.0, np.frexp(upper - lower)[1] - 4)
    return np.where(upper > lower, np.rint(median / unit) * unit, median)


def safe_cholesky(cross_product: Matrix) -> Matrix | None:
    """The factor of a cross-product, or None where squaring has cost too many digits."""
    size = np.sqrt(np.diagonal(cross_product))
    if not (np.isfinite(size).all() and size.all()):
        return None
    scaled = cross_product / size / size[:, None]
    eigenvalues = np.linalg.eigvalsh(scaled)
    if eigenvalues[0] * _SAFE_CONDITION < eigenvalues[-1]:
        return None
    return np.linalg.cholesky(scaled, upper=True) * size


@dataclass(frozen=True)
class _Shifted:
    """The rows of √weight · [1, Z − origin], made a block at a time."""

    parts: Sequence[Matrix]
    origin: Vector
    weights: Vector | None

    def blocks(self, blocks: Sequence[slice]) -> Iterator[Matrix]:
        widest = max(self.parts, key=lambda part: part.shape[1])
        order: Literal["C", "F"] = "F" if widest.strides[0] < widest.strides[1] else "C"
        buffer = np.empty((blocks[0].stop - blocks[0].start, len(self.origin) + 1), order=order)
        shift = np.concatenate([[0.0], self.origin])
        for block in blocks:
            rows = buffer[: block.stop - block.start]
            rows[:, 0] = 1.0
            start = 1
            for part in self.parts:
                columns = slice(start, start + part.shape[1])
                np.subtract(part[block], shift[columns], out=rows[:, columns])
                start = columns.stop
            if self.weights is not None:
                rows *= np.sqrt(self.weights[block, None])
            yield rows

    def cross_product(self, blocks: Sequence[slice]) -> Matrix:
        total = np.zeros((len(self.origin) + 1,) * 2)
        with np.errstate(over="ignore", invalid="ignore"):
            for rows in self.blocks(blocks):
                total += rows.T @ rows
        return total

    def householder(self, blocks: Sequence[slice]) -> Matrix:
        factors: list[Matrix] = []
        for rows in self.blocks(blocks):
            factors = [triangular(*factors, rows)]
        return factors[0]
