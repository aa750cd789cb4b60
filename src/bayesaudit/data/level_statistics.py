"""The sufficient statistics of a design with a category of many levels, in time p² and not p³.

Such rows amount to each level's weight and means, and the scatter of the other columns within the
levels. Those merge cheaply from block to block, and give the triangular factor once, at the end.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np

from bayesaudit.data.dataset import Dataset
from bayesaudit.data.sufficient_statistics import SufficientStatistics, typical_row
from bayesaudit.formula import coding
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Rows
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.linear_algebra import triangular

_MIN_LEVELS = 256
_LEVELS_AT_ONCE = 32


def statistics_of(dataset: Dataset) -> SufficientStatistics:
    """Of [predictors, response], over all the rows."""
    if (found := _indicators(dataset.design)) is not None:
        indicators, at_baseline = found
        by_level = dataset.reduce(partial(_ByLevel.of, indicators), _ByLevel.merged)
        # With fewer rows than columns, the factor must have as few.
        if by_level.count > dataset.design.width:
            return by_level.statistics(indicators.start, at_baseline)
    return dataset.reduce(SufficientStatistics.of_rows, SufficientStatistics.merged)


def _indicators(design: Design) -> tuple[slice, float] | None:
    """The columns of a category that has most of the design's, and their value at its baseline."""
    start = 0
    for block in () if design.is_plain else chain.from_iterable(design.blocks):
        (factor, *others), width = block, coding.width(block)
        if factor.levels and not others and width >= max(_MIN_LEVELS, len(design.columns) / 2):
            return slice(start, start + width), -1.0 if factor.sums_to_zero else 0.0
        start += width
    return None


@dataclass(frozen=True, eq=False)
class _ByLevel:
    """Of the k columns that are not indicators. Level 0 is the baseline, which has none."""

    weights: Vector
    """Each level's total."""
    means: Matrix
    """Shape (levels, k), less the origin."""
    count: int
    origin: Vector
    scatter: Matrix
    """The triangular factor of the rows less their levels' means."""
    log_weight: float

    @classmethod
    def of(cls, indicators: slice, rows: Rows) -> _ByLevel:
        before, own, after = np.hsplit(rows.predictors, [indicators.start, indicators.stop])
        count = own.shape[1] + 1
        codes = (own @ np.arange(1.0, count)).clip(0).astype(np.intp)
        others = np.hstack([before, after, rows.observed])
        others -= (origin := typical_row(others))
        each = np.ones(len(rows)) if rows.weights is None else rows.weights
        weights = np.bincount(codes, each, count)
        sums = np.transpose([np.bincount(codes, each * column, count) for column in others.T])
        means = sums / np.where(weights, weights, 1.0)[:, None]
        scatter = triangular((others - means[codes]) * np.sqrt(each[:, None]))
        return cls(weights, means, len(rows), origin, scatter, float(np.log(each).sum()))

    def merged(self, other: _ByLevel) -> _ByLevel:
        weights = self.weights + other.weights
        shares = other.weights / np.where(weights, weights, 1.0)
        gaps = other.means - self.means + (other.origin - self.origin)
        between = gaps * np.sqrt(self.weights * shares)[:, None]
        return _ByLevel(
            weights,
            self.means + shares[:, None] * gaps,
            self.count + other.count,
            self.origin,
            triangular(self.scatter, other.scatter, between),
            self.log_weight + other.log_weight,
        )

    def statistics(self, before: int, at_baseline: float) -> SufficientStatistics:
        """With the indicators in their place, after so many of the other columns.

        Each level gives one row. From the last level up, a QR of a few of those with the rows that
        hold the columns in front leaves the few finished.
        """
        levels, front = len(self.weights) - 1, before + 1
        roots = np.sqrt(self.weights)
        totals = roots[:, None] * np.insert(self.means, 0, 1.0, axis=1)
        size = levels + totals.shape[1]
        others = np.r_[:front, front + levels : size]
        factor = np.zeros((size, size))
        # Under sum coding the baseline's row is full, so it is added last.
        within = triangular(totals[:1] * (not at_baseline), np.insert(self.scatter, 0, 0.0, axis=1))
        factor[np.ix_(others[: len(within)], others)] = within
        step = max(_LEVELS_AT_ONCE, front)
        for start in reversed(range(0, levels, step)):
            own = np.arange(start, min(start + step, levels))
            factor[np.ix_(front + own, others)] = totals[1 + own]
            factor[front + own, front + own] = roots[1 + own]
            window = np.ix_(np.r_[:front, front + own], np.r_[:front, front + start : size])
            factor[window] = triangular(factor[window])
        if at_baseline:
            row = np.insert(totals[0], front, np.full(levels, at_baseline * roots[0]))
            factor = triangular(factor, row[None])
        origin = np.insert(self.origin, before, np.zeros(levels))
        return SufficientStatistics(self.count, origin, factor, self.log_weight)
