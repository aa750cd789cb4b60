"""The sufficient statistics of a Gaussian likelihood, which merge from block to block."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Literal

import numpy as np

from bayesaudit.numerics.arrays import Matrix, Vector, slices_of
from bayesaudit.numerics.blocks import CELLS_IN_CACHE, map_shares, row_blocks
from bayesaudit.numerics.linear_algebra import (
    column_norms,
    cross_product,
    safe_cholesky,
    triangular,
    triangular_inverse,
)

if TYPE_CHECKING:
    from bayesaudit.formula.rows import Rows

# Up to this many operations Householder QR, which keeps more digits, is as quick as squaring.
_MAX_QR_WORK = 1e5
# NumPy is quickest along a long inner axis, which rows of this few columns would not give.
_MAX_NARROW_COLUMNS = 16
# The origin is the median of about so many rows.
_PROBED_ROWS = 31
_ROUNDING = 8 * np.finfo(np.float64).eps


@dataclass(frozen=True, eq=False)
class SufficientStatistics:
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
    def of(cls, *parts: Matrix, weights: Vector | None = None) -> SufficientStatistics:
        """Summarise matrices that stand side by side, each shaped (n, ·), without copying them."""
        count, width = len(parts[0]), 1 + sum(part.shape[1] for part in parts)
        if not count:
            return cls(0, np.zeros(width - 1), np.zeros((1, width)))
        origin = typical_row(*parts)
        shifted = _Shifted(parts, origin, weights)
        factor = None
        if count * width**2 > _MAX_QR_WORK and count > width:
            # A product gains from taller blocks than QR does.
            cells = max(4 * CELLS_IN_CACHE, 2048 * width)
            factor = shifted.cholesky(row_blocks(count, width, cells))
        if factor is None:
            blocks = row_blocks(count, width, max(CELLS_IN_CACHE, width * max(1024, 2 * width)))
            factor = triangular(*map_shares(shifted.householder, blocks))
        return cls(count, origin, factor, 0.0 if weights is None else float(np.log(weights).sum()))

    @classmethod
    def of_rows(cls, rows: Rows) -> SufficientStatistics:
        """The statistics of [predictors, response]."""
        return cls.of(rows.predictors, rows.observed, weights=rows.weights)

    def merged(self, *others: SufficientStatistics) -> SufficientStatistics:
        """Of all their rows together."""
        every = (self, *others)
        origin = max(every, key=lambda each: each.count).origin
        return SufficientStatistics(
            sum(each.count for each in every),
            origin,
            triangular(*(each.factor_about(origin) for each in every)),
            sum(each.log_weight for each in every),
        )

    def factor_about(self, origin: Vector) -> Matrix:
        """The factor of [1, Z − origin] for another origin. Only its first row differs."""
        if origin is self.origin:
            return self.factor
        factor = self.factor.copy()
        factor[0, 1:] += factor[0, 0] * (self.origin - origin)
        return factor

    def selected(self, columns: Sequence[int]) -> SufficientStatistics:
        """The statistics of some of the k columns."""
        factor = triangular(self.factor[:, [0, *(column + 1 for column in columns)]])
        return SufficientStatistics(self.count, self.origin[list(columns)], factor, self.log_weight)

    def widened(self, widening: Matrix) -> SufficientStatistics:
        """The statistics once [1, the first columns] has become [1, those columns] @ widening."""
        old = len(widening) - 1
        moved = self.factor[:, 1 : old + 1] @ widening[1:, 1:]
        origin = widening[0, 1:] + self.origin[:old] @ widening[1:, 1:]
        factor = triangular(np.hstack([self.factor[:, :1], moved, self.factor[:, old + 1 :]]))
        origin = np.concatenate([origin, self.origin[old:]])
        return SufficientStatistics(self.count, origin, factor, self.log_weight)

    @property
    def total_weight(self) -> float:
        """The sum of the weights: n, where there are none."""
        return float(self.factor[0, 0] ** 2)

    @cached_property
    def offset(self) -> Vector:
        """The columns' means less the origin, to full precision."""
        return self.factor[0, 1:] / self.factor[0, 0]

    @cached_property
    def mean(self) -> Vector:
        """The columns' means."""
        return self.origin + self.offset

    def mean_less(self, other: SufficientStatistics) -> Vector:
        """Its means less the other's, with no digits lost to a large origin."""
        return self.origin - other.origin + (self.offset - other.offset)

    @property
    def centred(self) -> Matrix:
        """The triangular factor of the centred columns, shape (at most k, k)."""
        return self.factor[1:, 1:]

    def of_columns(self, has_intercept: bool) -> Matrix:
        """The triangular factor of the columns: centred, if an intercept takes up their means."""
        return self.centred if has_intercept else self._uncentred

    def sizes(self, has_intercept: bool) -> Vector:
        """The norms of `of_columns`. Zero for a column that holds nothing but rounding errors."""
        return self._centred_sizes if has_intercept else self._uncentred_sizes

    @cached_property
    def rounding(self) -> Vector:
        """The norm that rounding alone would give each centred column: below it, it is constant."""
        return np.abs(self.mean) * (_ROUNDING * self.factor[0, 0])

    @cached_property
    def _uncentred(self) -> Matrix:
        return triangular(self.factor_about(np.zeros_like(self.origin))[:, 1:])

    @cached_property
    def _uncentred_sizes(self) -> Vector:
        return column_norms(self._uncentred)

    @cached_property
    def _centred_sizes(self) -> Vector:
        sizes = column_norms(self.centred)
        return sizes * (sizes > self.rounding)


def typical_row(*parts: Matrix) -> Vector:
    """The medians, which no outlier can drag away, rounded so that they are nobody's own values."""
    probe = np.hstack([part[:: max(1, len(part) // _PROBED_ROWS)] for part in parts])
    size = len(probe)
    probe.sort(axis=0)
    median, spread = probe[size // 2], probe[3 * size // 4] - probe[size // 4]
    unit = np.ldexp(1 / 16, np.frexp(spread)[1])
    return np.where(spread, np.rint(median / unit) * unit, median)


def shifted_cross_product(rows: Rows, origin: Vector) -> Matrix:
    """The weighted cross-product of [1, Z − origin], for Z = [predictors, response]."""
    shifted = _Shifted((rows.predictors, rows.observed), origin, rows.weights)
    return cross_product(next(shifted.blocks([slice(0, len(rows))])))


@dataclass(frozen=True)
class _Shifted:
    """The rows of √weight · [1, Z − origin], made a block at a time."""

    parts: Sequence[Matrix]
    origin: Vector
    weights: Vector | None

    def blocks(self, blocks: Sequence[slice]) -> Iterator[Matrix]:
        widest, width = max(self.parts, key=lambda part: part.shape[1]), len(self.origin) + 1
        by_column = width <= _MAX_NARROW_COLUMNS or widest.strides[0] < widest.strides[1]
        order: Literal["C", "F"] = "F" if by_column else "C"
        buffer = np.empty((blocks[0].stop - blocks[0].start, width), order=order)
        places = slices_of(part.shape[1] for part in self.parts)
        for block in blocks:
            rows = buffer[: block.stop - block.start]
            rows[:, 0] = 1.0
            for part, own in zip(self.parts, places, strict=True):
                np.subtract(part[block], self.origin[own], out=rows[:, 1:][:, own], order=order)
            if self.weights is not None:
                rows *= np.sqrt(self.weights[block, None])
            yield rows

    def cholesky(self, blocks: Sequence[slice]) -> Matrix | None:
        """The factor from the cross-product, where that is safe."""
        products = self._total(cross_product, blocks)
        if (factor := safe_cholesky(products)) is not None:
            return factor
        has_responses = len(self.parts) > 1 and np.isfinite(products).all()
        return self._of_close_fit(products, blocks) if has_responses else None

    def _of_close_fit(self, products: Matrix, blocks: Sequence[slice]) -> Matrix | None:
        """Only its responses are unsafe, so a light pass puts their residuals in their place."""
        last = len(products) - self.parts[-1].shape[1]
        if (first := safe_cholesky(products[:last, :last])) is None or not first.diagonal().all():
            return None
        whitener = triangular_inverse(first.T)
        fitted = whitener @ products[:last, last:]
        mixing = np.vstack([-whitener.T @ fitted, np.eye(len(products) - last)])

        def with_residuals(rows: Matrix) -> Matrix:
            rows[:, last:] = residuals = rows @ mixing
            return rows.T @ residuals

        products[:, last:] = self._total(with_residuals, blocks)
        products[last:] = products[:, last:].T
        if (factor := safe_cholesky(products)) is not None:
            factor[:last, last:] += fitted
        return factor

    def _total(self, product: Callable[[Matrix], Matrix], blocks: Sequence[slice]) -> Matrix:
        def total(share: Sequence[slice]) -> Matrix:
            with np.errstate(over="ignore", invalid="ignore"):
                return reduce(operator.iadd, map(product, self.blocks(share)))

        return reduce(operator.iadd, map_shares(total, blocks))

    def householder(self, blocks: Sequence[slice]) -> Matrix:
        factors: list[Matrix] = []
        for rows in self.blocks(blocks):
            factors = [triangular(*factors, rows)]
        return factors[0]
