"""For each draw, the sum over many rows of a smooth function of linear predictors.

Rows × draws is too much work once the rows are many. But the posterior is then narrow, and each
row's value is nearly linear in the coefficients. That linear part is summed over every row, and
the remainder over a weighted sample of them, which grows until its error is negligible. This is the
difference estimator of survey sampling.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector
from bayesaudit.numerics.blocks import CELLS_IN_CACHE, for_each_block, row_blocks

MAX_SUMMED_ROWS = 1000
"""Up to this many rows, every one is evaluated under every draw."""
MAX_ERROR = 0.005
"""The sample's standard error, in posterior sds. That of the mean of 4,000 draws is 0.016."""
_MAX_INFLATION = 3.0
_FIRST_SAMPLE, _PROBE_DRAWS, _ERROR_DRAWS, _STEP = 64, 8, 200, 1e-4


@dataclass(frozen=True, eq=False)
class Linear:
    """A value for each row and draw: the sum of some products of (n, q) and (q, draws)."""

    products: Sequence[tuple[Any, Matrix]]

    def at(self, rows: slice | Positions, draws: Any = slice(None)) -> Matrix:
        first, *rest = (matrix[rows] @ values[:, draws] for matrix, values in self.products)
        return sum(rest, first)

    @cached_property
    def centre(self) -> "Linear":
        """At the posterior mean."""
        return Linear([(rows, each.mean(axis=1, keepdims=True)) for rows, each in self.products])

    def spread(self, weights: Matrix, rows: Positions | None = None) -> Matrix:
        """Shape (m, draws): the sum of ``weights``, (m, n), times its deviations from `centre`."""
        totals = sum(
            (weights @ (matrix if rows is None else matrix[rows])) @ values
            for matrix, values in self.products
        )
        return totals - totals.mean(axis=1, keepdims=True)  # type: ignore[union-attr]


@dataclass(eq=False)
class RowSample:
    """The rows that several totals share, so that its error cancels between alike ones."""

    chances: Vector | None = None
    size: int = _FIRST_SAMPLE
    version: int = 0
    """It rises whenever a total needs other rows. Earlier totals are then out of date."""
    is_settled: bool = False
    """Whether every total has had its say in the chances."""

    def include(self, needs: Vector, counts: Vector) -> Vector:
        """The chances, after making room for rows whose remainders are of these sizes."""
        # A few draws can miss a row's remainder, so every row keeps a fair chance.
        own = counts * (needs + 0.2 * needs.mean() + 1e-300)
        own /= own.sum()
        if self.chances is None:
            self.chances = own
        elif not self.is_settled and own @ (own / self.chances) > _MAX_INFLATION:
            both = np.maximum(own, self.chances)
            self.chances, self.version = both / both.sum(), self.version + 1
        return self.chances

    def grow(self) -> None:
        self.size, self.version = 2 * self.size, self.version + 1


def row_total(
    function: Callable[[Array], Array], inputs: Sequence[Linear], counts: Vector, sample: RowSample
) -> Matrix:
    """Shape (m, draws), for a function from (inputs, rows, draws) to (m, rows, draws)."""
    count, draws = len(counts), inputs[0].products[0][1].shape[1]

    def values(rows: slice | Positions, chosen: Any = slice(None)) -> Array:
        found = [each.at(rows, chosen) for each in inputs]
        return np.stack(found) if found[1:] else found[0][None]

    def summed(rows: Positions, weights: Vector) -> Matrix:
        blocks = _blocks(len(rows), draws)
        parts = for_each_block(lambda at: weights[at] @ function(values(rows[at])), blocks)
        return np.sum(parts, axis=0)

    if count <= max(MAX_SUMMED_ROWS, sample.size):
        return summed(np.arange(count), counts)
    probe = np.linspace(0, draws - 1, _PROBE_DRAWS).astype(np.intp)

    def expanded(rows: slice) -> tuple[Array, Array, Array, Vector]:
        """Centres, values, gradients, and the size of the remainder under a few draws."""
        centre = np.stack([each.centre.at(rows) for each in inputs])
        value, moves = function(centre), values(rows, probe) - centre
        gradient = np.empty((len(inputs), *value.shape))
        for at, move in enumerate(moves):
            step = _STEP * np.sqrt(np.vecdot(move, move))[:, None] + 1e-300
            moved = centre.copy()
            moved[at] += step
            gradient[at] = (function(moved) - value) / step
        rest = function(centre + moves) - value - np.einsum("kmn,knd->mnd", gradient[..., 0], moves)
        return centre, value, gradient, np.sqrt(np.vecdot(rest, rest).sum(axis=0))[:, None]

    parts = zip(*for_each_block(expanded, _blocks(count, _PROBE_DRAWS)), strict=True)
    centre, value, gradient, sizes = (np.concatenate(part, axis=-2) for part in parts)
    slopes = gradient[..., 0] * counts
    linear = counts @ value + sum(map(Linear.spread, inputs, slopes))

    some = slice(None, None, max(1, draws // _ERROR_DRAWS))

    def remainder(rows: Positions) -> Array:
        own = values(rows, some)
        found = function(own) - value[:, rows]
        own -= centre[:, rows]
        return found - np.einsum("kmn,knd->mnd", gradient[:, :, rows, 0], own)

    def estimate(drawn: Positions) -> Matrix:
        """The remainder is summed as the values' sum less that of their linear parts."""
        rows, times = np.unique(drawn, return_counts=True)
        weights = times * counts[rows] / chances[rows] / len(drawn)
        spreads = map(Linear.spread, inputs, gradient[:, :, rows, 0] * weights, repeat(rows))
        return linear + summed(rows, weights) - weights @ value[:, rows] - sum(spreads)

    chances = sample.include(sizes[:, 0], counts)
    cumulative, rng = np.cumsum(chances), np.random.default_rng(0)
    sums, squares, drawn = 0.0, 0.0, np.zeros(0, np.intp)
    while sample.size < count:
        size = len(drawn) or _FIRST_SAMPLE
        rows = np.searchsorted(cumulative[:-1], (np.arange(size) + rng.random(size)) / size)

        def moments(block: slice, rows: Positions = rows) -> Array:
            weights = counts[rows[block]] / chances[rows[block]]
            found = remainder(rows[block])
            return np.stack([weights @ found, weights**2 @ found**2])

        first, second = np.sum(for_each_block(moments, _blocks(size, _ERROR_DRAWS)), axis=0)
        sums, squares, taken = sums + first, squares + second, len(drawn := np.append(drawn, rows))
        total = linear[:, some] + sums / taken
        error = (squares / taken - (sums / taken) ** 2).mean(axis=1) / taken
        allowed = MAX_ERROR**2 * total.var(axis=1) + (1e-12 * total.mean(axis=1)) ** 2
        if taken == sample.size:
            if (error <= allowed).all():
                return estimate(drawn)
            sample.grow()
    return summed(np.arange(count), counts)


def _blocks(count: int, width: int) -> list[slice]:
    return row_blocks(count, width, CELLS_IN_CACHE, least=1)
