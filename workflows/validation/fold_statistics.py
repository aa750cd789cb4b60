"""The sufficient statistics of each split's training rows and test rows, from few passes.

Rows that every split treats alike form a cell. Each cell is summarised once, and a split merges its
cells. They are only ever merged: taking a fold away from the total would be as quick, but a huge
outlier in that fold would leave its rounding error behind.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial, reduce
from itertools import repeat
from typing import NamedTuple

import numpy as np

from bayesaudit.data.folds import Folds, rows_of_cells
from bayesaudit.data.sufficient_statistics import (
    SufficientStatistics,
    shifted_cross_product,
    typical_row,
)
from bayesaudit.formula.rows import Rows
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Positions, Vector, split_by_sizes
from bayesaudit.numerics.blocks import CELLS_IN_CACHE
from bayesaudit.numerics.linear_algebra import safe_cholesky
from bayesaudit.workflows.validation.candidates import EncodedData
from bayesaudit.workflows.validation.parallel import results_of

_MAX_MERGED_CELLS, _MAX_SUMMED_CELLS = 64, 512
"""Sets of folds that share a pass cut each other's cells, which pays while those stay few."""
_MAX_HELD = 1 << 26
"""How many numbers the cells' cross-products may hold."""
_MIN_THREADED = CELLS_IN_CACHE // 4
"""Numbers in a cell, from which its work is mostly free of the GIL."""

type _Cells = dict[Folds, list[SufficientStatistics]]


class FoldStatistics(NamedTuple):
    """Of one design's rows under one set of folds, by the number of the split."""

    training: Callable[[int], SufficientStatistics]
    testing: Callable[[int], SufficientStatistics]


def fold_statistics(encoded: EncodedData, every: Sequence[Folds]) -> dict[Folds, FoldStatistics]:
    """Read the rows for all these sets of folds together."""
    # Splits that overlap at random have about a cell a row, so each reads its own rows.
    found = {
        folds: FoldStatistics(
            *(partial(_read, encoded, part) for part in (folds.train, folds.test))
        )
        for folds in every
        if folds.n_cells > max(4 * len(folds), _MAX_MERGED_CELLS)
    }
    waiting = [folds for folds in every if folds not in found]
    cells = _summed(encoded, waiting) if len(waiting) > 1 else {}
    cells |= _factorised(encoded, [folds for folds in waiting if folds not in cells])
    return found | {folds: _from_cells(folds, each) for folds, each in cells.items()}


def _factorised(encoded: EncodedData, every: Sequence[Folds]) -> _Cells:
    """From the statistics of the cells that a pass shares, which is safe for any rows."""
    found: _Cells = {}
    for cell, served in _passes(every, _MAX_MERGED_CELLS):
        totals: dict[int, SufficientStatistics] = {}
        for among, rows in encoded.blocks():
            for at, part in _by_cell(SufficientStatistics.of_rows, rows, cell[among]):
                totals[at] = totals[at].merged(part) if at in totals else part
        for folds in served:
            members: list[list[SufficientStatistics]] = [[] for _ in range(folds.n_cells)]
            for at, own in enumerate(folds.cell[rows_of_cells(cell)].tolist()):
                members[own].append(totals[at])
            found[folds] = list(map(_merged, members))
    return found


def _summed(encoded: EncodedData, every: Sequence[Folds]) -> _Cells:
    """From sums of cross-products, up to the first set of folds for which that would lose digits.

    They cost less a cell, so the shuffled folds of a nested cross-validation share fewer passes.
    """
    found: _Cells = {}
    width = encoded.width + 1
    limit = min(encoded.outcome.count // (4 * width), _MAX_HELD // width**2, _MAX_SUMMED_CELLS)
    for cell, served in _passes([folds for folds in every if folds.n_cells <= limit], limit):
        origin, products, log_weights = _cross_products(encoded, cell)
        for folds in served:
            has_cell = np.arange(folds.n_cells)[:, None] == folds.cell[rows_of_cells(cell)]
            counts = np.bincount(folds.cell).tolist()
            with np.errstate(over="ignore", invalid="ignore"):
                totals = np.tensordot(has_cell, products, 1)
            if min(counts) <= width or (factors := safe_cholesky(totals)) is None:
                return found
            fields = counts, repeat(origin), factors, has_cell @ log_weights
            found[folds] = list(map(SufficientStatistics, *fields))
    return found


def _cross_products(encoded: EncodedData, cell: Positions) -> tuple[Vector, Array, Vector]:
    """One pass: a typical row, each cell's cross-product about it, and its Σ ln(weight)."""
    width, count, origin = encoded.width + 1, cell.max() + 1, np.empty(0)
    products, log_weights = np.zeros((count, width, width)), np.zeros(count)

    @np.errstate(over="ignore", invalid="ignore")
    def product(rows: Rows) -> Matrix:
        return shifted_cross_product(rows, origin)

    for among, rows in encoded.blocks():
        if not among.start:  # The first block gives the origin.
            origin = typical_row(rows.predictors, rows.observed)
        if rows.weights is not None:
            log_weights += np.bincount(cell[among], np.log(rows.weights), count)
        with np.errstate(over="ignore", invalid="ignore"):
            for at, part in _by_cell(product, rows, cell[among]):
                products[at] += part
    return origin, products, log_weights


def _read(
    encoded: EncodedData, chosen: Callable[[int, slice], Positions], split: int
) -> SufficientStatistics:
    parts = (
        SufficientStatistics.of_rows(rows.take(chosen(split, among)))
        for among, rows in encoded.blocks()
    )
    return reduce(SufficientStatistics.merged, parts)


def _passes(waiting: Sequence[Folds], limit: int) -> Iterator[tuple[Positions, list[Folds]]]:
    """For each pass over the rows: each row's cell, and the sets of folds that those serve."""
    while waiting:
        served, cell = [waiting[0]], waiting[0].cell
        for folds in waiting[1:]:
            if max(served[0].n_cells, folds.n_cells) <= limit:
                pairs = cell * folds.n_cells + folds.cell
                ranks = np.cumsum(np.bincount(pairs) > 0)
                if ranks[-1] <= limit:
                    served, cell = [*served, folds], (ranks - 1)[pairs]
        waiting = [folds for folds in waiting if folds not in served]
        yield cell, served


def _by_cell[T](work: Callable[[Rows], T], rows: Rows, cell: Positions) -> Iterator[tuple[int, T]]:
    """Each cell that these rows have, and ``work`` on its rows."""
    sizes = np.bincount(cell)
    # NumPy sorts numbers of up to 16 bits by radix, in linear time.
    order = np.argsort(cell.astype(np.min_scalar_type(len(sizes))), kind="stable")
    present = np.flatnonzero(sizes)
    members = split_by_sizes(order, sizes[present])
    is_large = rows.predictors.size > _MIN_THREADED * len(members)
    # pandas takes longer over a cell's labels than BLAS over its numbers, and holds the GIL.
    rows = replace(rows, index=order)
    parts = results_of(lambda own: work(rows.take(own)), members, threads=is_large)
    return zip(present.tolist(), parts, strict=True)


def _from_cells(folds: Folds, cells: list[SufficientStatistics]) -> FoldStatistics:
    """Halving the cells gives runs that all splits share, so that each split merges only a few."""

    @cache
    def run(start: int, size: int) -> SufficientStatistics:
        half = size // 2
        return run(start, half).merged(run(start + half, size - half)) if half else cells[start]

    def runs(is_chosen: Mask, start: int) -> list[SufficientStatistics]:
        size, half = len(is_chosen), len(is_chosen) // 2
        if (count := np.count_nonzero(is_chosen)) in (0, size):
            return [run(start, size)] if count else []
        return runs(is_chosen[:half], start) + runs(is_chosen[half:], start + half)

    return FoldStatistics(
        lambda split: _merged(runs(~folds.marked(folds.withheld[split]), 0)),
        lambda split: _merged(runs(folds.marked(folds.tested[split]), 0)),
    )


def _merged(parts: Sequence[SufficientStatistics]) -> SufficientStatistics:
    return parts[0].merged(*parts[1:]) if len(parts) > 1 else parts[0]
