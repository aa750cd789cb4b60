"""The sufficient statistics of each split's training rows and test rows, from few passes.

Rows that every split treats alike form a cell. Each cell is summarised once, and a split merges its
cells. They are only ever merged: taking a fold away from the total would be as quick, but a huge
outlier in that fold would leave its rounding error behind.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial, reduce
from typing import NamedTuple

import numpy as np

from bayesaudit.data.folds import Folds, rows_of_cells
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.formula.rows import Rows
from bayesaudit.numerics.arrays import Mask, Positions
from bayesaudit.numerics.blocks import CELLS_IN_CACHE
from bayesaudit.workflows.validation.candidates import EncodedData
from bayesaudit.workflows.validation.parallel import results_of

_MAX_SHARED_CELLS = 64
"""Sets of folds that share a pass cut each other's cells, which pays while those stay few."""
_MIN_THREADED = CELLS_IN_CACHE // 4
"""Numbers in a cell, from which its work is mostly free of the GIL."""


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
        if folds.n_cells > max(4 * len(folds), _MAX_SHARED_CELLS)
    }
    for cell, served in _passes([folds for folds in every if folds not in found]):
        totals: dict[int, SufficientStatistics] = {}
        for among, rows in encoded.blocks():
            for own, part in _by_cell(rows, cell[among]):
                totals[own] = totals[own].merged(part) if own in totals else part
        for folds in served:
            members: list[list[SufficientStatistics]] = [[] for _ in range(folds.n_cells)]
            for shared, own in enumerate(folds.cell[rows_of_cells(cell)].tolist()):
                members[own].append(totals[shared])
            found[folds] = _from_cells(folds, members)
    return found


def _read(
    encoded: EncodedData, chosen: Callable[[int, slice], Positions], split: int
) -> SufficientStatistics:
    parts = (
        SufficientStatistics.of_rows(rows.take(chosen(split, among)))
        for among, rows in encoded.blocks()
    )
    return reduce(SufficientStatistics.merged, parts)


def _passes(waiting: Sequence[Folds]) -> Iterator[tuple[Positions, list[Folds]]]:
    """For each pass over the rows: each row's cell, and the sets of folds that those serve."""
    while waiting:
        served, cell = [waiting[0]], waiting[0].cell
        for folds in waiting[1:]:
            if max(served[0].n_cells, folds.n_cells) <= _MAX_SHARED_CELLS:
                pairs = cell * folds.n_cells + folds.cell
                ranks = np.cumsum(np.bincount(pairs) > 0)
                if ranks[-1] <= _MAX_SHARED_CELLS:
                    served, cell = [*served, folds], (ranks - 1)[pairs]
        waiting = [folds for folds in waiting if folds not in served]
        yield cell, served


def _by_cell(rows: Rows, cell: Positions) -> Iterator[tuple[int, SufficientStatistics]]:
    """Each cell that these rows have, and its statistics."""
    sizes = np.bincount(cell)
    # NumPy sorts numbers of up to 16 bits by radix, in linear time.
    order = np.argsort(cell.astype(np.min_scalar_type(len(sizes))), kind="stable")
    present = np.flatnonzero(sizes)
    members = np.split(order, sizes[present].cumsum()[:-1])
    is_large = rows.predictors.size > _MIN_THREADED * len(members)
    parts = results_of(
        lambda own: SufficientStatistics.of_rows(rows.take(own)), members, threads=is_large
    )
    return zip(present.tolist(), parts, strict=True)


def _from_cells(folds: Folds, cells: list[list[SufficientStatistics]]) -> FoldStatistics:
    """Halving the cells gives runs that all splits share, so that each split merges only a few."""

    @cache
    def run(start: int, size: int) -> SufficientStatistics:
        half = size // 2
        return _merged([run(start, half), run(start + half, size - half)] if half else cells[start])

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
