"""The softmax likelihood and its derivatives, a block of rows at a time.

The first class is the reference, with a logit of zero. Arrays of logits have the C other classes
on their first axis.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesaudit.data.arrays import Array, Matrix, Positions, Vector
from bayesaudit.models.blocks import map_shares, row_blocks

# An origin within this many sds of zero costs two digits at most, and is not worth a copy.
_HARMLESS_OFFSET = 100.0
_MANY_COLUMNS, _MOST_HELD = 100, 1 << 25


def log_normaliser(logits: Array) -> Array:
    """ln(1 + Σ exp(logit)), without overflow: minus the reference class's log probability."""
    if len(logits) == 1:
        tail = np.abs(logits[0])
        np.log1p(np.exp(np.negative(tail, out=tail), out=tail), out=tail)
        return np.add(tail, np.maximum(logits[0], 0.0), out=tail)
    peak = logits.max(axis=0, initial=0.0)
    return peak + np.log(np.exp(-peak) + np.exp(logits - peak).sum(axis=0))


def with_reference(logits: Array) -> Array:
    """The logits of all K classes."""
    return np.concatenate([np.zeros_like(logits[:1]), logits])


@dataclass(frozen=True, eq=False)
class Likelihood:
    """ln p(classes | point), where class c's logits are [1, x − origin] · basis · point[c].

    A point is flat: the r coordinates of each of the C classes lie end to end.
    """

    predictors: Matrix
    codes: Positions
    contrasts: int
    """C: the number of classes less one."""
    origin: Vector
    basis: Matrix
    """Shape (p + 1, r). It should make the features about orthogonal."""

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def size(self) -> int:
        """The length of a point."""
        return self.contrasts * self.basis.shape[1]

    def thinned(self, count: int) -> Likelihood:
        """About ``count`` rows, the same ones every time; all, unless that saves much."""
        if len(self) < 4 * count:
            return self
        chosen = np.sort(np.random.default_rng(0).choice(len(self), count, replace=False))
        return dataclasses.replace(
            self, predictors=self.predictors[chosen], codes=self.codes[chosen]
        )

    def features(self, block: slice) -> Matrix:
        """Shape (r, rows)."""
        features = self.basis[1:].T @ self._shifted(block).T
        features += self._constant[:, None]
        return features

    @functools.cached_property
    def _held_features(self) -> Matrix | None:
        """All the features, where making them again would be most of each `curvature`."""
        width = self.basis.shape[1]
        is_worth = width > _MANY_COLUMNS and width * len(self) <= _MOST_HELD
        return self.features(slice(None)) if is_worth else None

    def slope(self, point: Vector) -> tuple[float, Vector]:
        """The log likelihood and its gradient."""
        own = np.arange(1, self.contrasts + 1)[:, None]

        def terms(block: slice) -> tuple[float, Matrix, Vector]:
            rows = self._shifted(block)
            logits = slopes @ rows.T + intercepts
            normaliser, is_own = log_normaliser(logits), self.codes[block] == own
            residuals = is_own - np.exp(logits - normaliser)
            value = ((logits * is_own).sum(axis=0) - normaliser).sum()
            return value, residuals @ rows, residuals.sum(axis=1)

        slopes, intercepts = self._coefficients(point)
        value, by_column, totals = self._total(terms)
        return float(value), (by_column @ self.basis[1:] + np.outer(totals, self._constant)).ravel()

    def curvature(self, point: Vector) -> Matrix:
        """Minus the Hessian."""
        by_class = point.reshape(self.contrasts, -1)
        width, held = by_class.shape[1], self._held_features

        def terms(block: slice) -> tuple[Matrix]:
            features = self.features(block) if held is None else held[:, block]
            logits = by_class @ features
            log_shares = logits - log_normaliser(logits)
            shares = np.exp(log_shares)
            total = np.empty((self.size, self.size))
            if self.contrasts > 1:
                spread = (shares[:, None] * features).reshape(self.size, -1)
                np.negative(spread @ spread.T, out=total)
            for at, weight in enumerate(np.sqrt(-shares * np.expm1(log_shares))):
                own, weighted = slice(at * width, (at + 1) * width), features * weight
                total[own, own] = weighted @ weighted.T
            return (total,)

        return self._total(terms, least_rows=min(self.size, 1024))[0]

    def margin_range(self, direction: Vector) -> tuple[float, float]:
        """The least and the most that a row's own logit gains on another class's."""
        slopes, intercepts = self._coefficients(direction)
        least = most = 0.0
        for block in row_blocks(len(self), self.size):
            logits = with_reference(slopes @ self._shifted(block).T + intercepts)
            margins = np.take_along_axis(logits, self.codes[None, block], axis=0) - logits
            least, most = min(least, margins.min()), max(most, margins.max())
        return least, most

    def _total(
        self, terms: Callable[[slice], tuple[Any, ...]], least_rows: int = 1
    ) -> tuple[Any, ...]:
        def add(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(one + other for one, other in zip(first, second, strict=True))

        def share(blocks: Sequence[slice]) -> tuple[Any, ...]:
            return functools.reduce(add, map(terms, blocks))

        width = max(self.size, 16)
        blocks = row_blocks(len(self), width, max(1 << 18, least_rows * width))
        return functools.reduce(add, map_shares(share, blocks))

    @functools.cached_property
    def _is_shifted(self) -> bool:
        """Whether the origin must be subtracted before any product, to keep the digits."""
        scaled = np.abs(self.origin) @ np.abs(self.basis[1:])
        typical = np.abs((self.predictors[:: len(self) // 64 + 1] - self.origin) @ self.basis[1:])
        return bool(scaled.max(initial=0.0) > _HARMLESS_OFFSET * typical.max(initial=0.0))

    def _shifted(self, block: slice) -> Matrix:
        rows = self.predictors[block]
        return rows - self.origin if self._is_shifted else rows

    @functools.cached_property
    def _constant(self) -> Vector:
        """The features of a row of zeros from `_shifted`."""
        return self.basis[0] if self._is_shifted else self.basis[0] - self.origin @ self.basis[1:]

    def _coefficients(self, point: Vector) -> tuple[Matrix, Matrix]:
        by_class = point.reshape(self.contrasts, -1)
        return by_class @ self.basis[1:].T, (by_class @ self._constant)[:, None]
