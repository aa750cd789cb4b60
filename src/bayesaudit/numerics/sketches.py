"""Small, mergeable descriptions of one column, from which transforms learn their state.

Merging the sketches of blocks gives the sketch of the whole, whatever the blocks and their order.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bayesaudit.numerics.arrays import Vector

MAX_CELLS = 2**16


@dataclass(frozen=True)
class Extent:
    """The least and the greatest value."""

    lower: float
    upper: float

    @classmethod
    def of(cls, values: Vector) -> Extent:
        return cls(float(values.min()), float(values.max()))

    def merged(self, other: Extent) -> Extent:
        return Extent(min(self.lower, other.lower), max(self.upper, other.upper))


@dataclass(frozen=True, eq=False)
class Recurrence:
    """The three-term recurrence of the polynomials that are orthogonal on the values.

    With k terms it fixes the first 2k - 1 moments, without the cancellation of sums of powers.
    It has fewer than ``size`` terms where there are fewer distinct values.
    """

    size: int
    count: float
    origin: float
    centres: Vector
    """Measured from the origin. The first is the mean."""
    norms: Vector
    """One fewer than the centres. The first is the sd with divisor n."""

    @classmethod
    def of(cls, values: Vector, size: int, counts: Vector | None = None) -> Recurrence:
        counts = np.ones(len(values)) if counts is None else counts
        origin = float(np.clip(values.mean(), values.min(), values.max()))
        return cls._of_weighted(size, origin, values - origin, counts)

    @classmethod
    def _of_weighted(cls, size: int, origin: float, nodes: Vector, weights: Vector) -> Recurrence:
        """By the Lanczos process, orthogonalising twice so that no direction comes back."""
        # In units of the farthest node, so that no square overflows or vanishes.
        count, unit = float(weights.sum()), np.ldexp(1.0, np.frexp(np.abs(nodes).max())[1] - 1)
        nodes = nodes / unit
        basis = np.empty((size, len(nodes)))
        basis[0] = np.sqrt(weights / count)
        centres, norms = [], []
        for known in range(1, size + 1):
            product = nodes * basis[known - 1]
            centres.append(product @ basis[known - 1])
            if known == size:
                break
            for _ in range(2):
                product -= (basis[:known] @ product) @ basis[:known]
            norm = np.linalg.norm(product)
            if norm <= 1e-13:
                break
            norms.append(norm)
            basis[known] = product / norm
        return cls(size, count, origin, unit * np.array(centres), unit * np.array(norms))

    def _gauss_rule(self, origin: float) -> tuple[Vector, Vector]:
        """A few weighted points with the same moments as the values."""
        nodes, vectors = np.linalg.eigh(np.diag(self.centres) + np.diag(self.norms, -1))
        return nodes + (self.origin - origin), self.count * vectors[0] ** 2

    def merged(self, other: Recurrence) -> Recurrence:
        nodes, weights = np.hstack([self._gauss_rule(self.origin), other._gauss_rule(self.origin)])
        return self._of_weighted(self.size, self.origin, nodes, weights)


@dataclass(frozen=True, eq=False)
class Histogram:
    """Each distinct value with its count.

    Past `MAX_CELLS` values, they are rounded down to the finest grid of a power of two that
    leaves no more. That grid depends only on the values, not on how they were split.
    """

    extent: Extent
    values: Vector
    counts: Vector
    step: float = 0.0

    @classmethod
    def of(cls, values: Vector, counts: Vector | None = None) -> Histogram:
        counts = np.ones(len(values)) if counts is None else counts[np.argsort(values)]
        return cls._of_sorted(Extent.of(values), np.sort(values), counts, 0.0)

    @classmethod
    def _of_sorted(cls, extent: Extent, values: Vector, counts: Vector, step: float) -> Histogram:
        while True:
            if step:
                values = np.floor(values / step) * step
            starts = np.flatnonzero(np.diff(values, prepend=-np.inf))
            values, counts = values[starts], np.add.reduceat(counts, starts)
            if len(values) <= MAX_CELLS:
                return cls(extent, values, counts, step)
            # Any step below this gap leaves too many cells, so no fitting grid is skipped.
            gap = np.partition(np.diff(values), -MAX_CELLS)[-MAX_CELLS]
            step = max(2 * step, float(2 ** np.floor(np.log2(gap))))

    def merged(self, other: Histogram) -> Histogram:
        values = np.concatenate([self.values, other.values])
        counts = np.concatenate([self.counts, other.counts])
        order = np.argsort(values, kind="stable")
        extent, step = self.extent.merged(other.extent), max(self.step, other.step)
        return self._of_sorted(extent, values[order], counts[order], step)

    def quantiles(self, shares: Vector, lower: float, upper: float) -> Vector:
        """Quantiles of the values within bounds; of the distinct ones where ties would merge."""
        inside = (self.values + self.step >= lower) & (self.values <= upper)
        values, ends = self.values[inside], np.cumsum(self.counts[inside])
        if len(values) < 2:
            return lower + shares * (upper - lower)
        ranks = shares * (ends[-1] - 1)
        below, above = (
            values[np.searchsorted(ends, rank, side="right")]
            for rank in (np.floor(ranks), np.ceil(ranks))
        )
        found = below + (ranks % 1) * (above - below)
        is_spread = np.all(np.diff(found, prepend=lower, append=upper) > 0)
        return found if is_spread else np.quantile(values, shares)


type Sketch = Extent | Recurrence | Histogram
