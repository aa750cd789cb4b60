"""The summary of each split's rows, merged from cells that are each read once.

Summaries are only ever added. Taking a fold away from the total would be as quick, but a huge
outlier in that fold would leave its rounding error behind.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from bayesaudit.data.arrays import Mask, Positions
from bayesaudit.data.folds import Folds, refined, rows_of_cells
from bayesaudit.data.rows import Rows
from bayesaudit.models.blocks import CELLS_IN_CACHE
from bayesaudit.models.summary import Summary
from bayesaudit.workflows.validation.candidates import Source
from bayesaudit.workflows.validation.running import map_over_rows, on_summaries

_FEW_CELLS = 64


class Summaries:
    """Of one design's rows, under each of several sets of folds."""

    def __init__(self, source: Source, every: Sequence[Folds]) -> None:
        self.source, self._every = source, every
        self._cells: dict[Folds, dict[int, Summary]] = {}

    def blocks(self) -> Iterator[tuple[slice, Rows]]:
        """The rows in order, and the place of each block among them."""
        dataset, start = self.source.dataset, 0
        for rows in [self.source.rows] if dataset.in_memory else dataset.blocks():
            yield slice(start, start + len(rows)), rows
            start += len(rows)

    def training(self, folds: Folds, splits: Sequence[int]) -> Iterator[Summary]:
        """The summary of each split's training rows."""
        if _is_scattered(folds):
            return (self._of_rows(folds.train(split)) for split in splits)
        return _outside(
            self._of(folds), [set(folds.withheld[each].tolist()) for each in splits], []
        )

    def testing(self, folds: Folds, split: int) -> Summary:
        """The summary of a split's test rows."""
        if _is_scattered(folds):
            return self._of_rows(folds.test(split))
        cells = self._of(folds)
        return _merged([cells[cell] for cell in folds.tested[split].tolist()])

    def _of(self, folds: Folds) -> dict[int, Summary]:
        if folds not in self._cells:
            self._read_for(folds)
        return self._cells[folds]

    def _read_for(self, first: Folds) -> None:
        """One pass, which serves any other folds too that leave the cells few."""
        served, cell, most = [first], first.cell, max(_FEW_CELLS, sum(map(len, self._every)))
        for folds in self._every:
            if folds is not first and folds not in self._cells:
                finer = refined(cell, folds.cell)
                if finer.max() < most:
                    served, cell = [*served, folds], finer
        some_row = rows_of_cells(cell)
        is_used = np.any([_is_used(folds)[folds.cell[some_row]] for folds in served], axis=0)
        summaries = self._summarised(np.where(is_used[cell], cell, -1))
        for folds in served:
            members: dict[int, list[Summary]] = {}
            for each, summary in summaries.items():
                members.setdefault(int(folds.cell[some_row[each]]), []).append(summary)
            self._cells[folds] = {own: _merged(parts) for own, parts in members.items()}

    def _of_rows(self, positions: Positions) -> Summary:
        cell = np.full(len(self._every[0].cell), -1)
        cell[positions] = 0
        return self._summarised(cell)[0]

    def _summarised(self, cell: Positions) -> dict[int, Summary]:
        """One pass over the rows. Those of cell −1 are passed over."""
        totals: dict[int, Summary] = {}
        for among, rows in self.blocks():
            for each, summary in _by_cell(rows, cell[among]):
                totals[each] = _merged([totals[each], summary]) if each in totals else summary
        return totals


def _by_cell(rows: Rows, cell: Positions) -> list[tuple[int, Summary]]:
    # NumPy sorts 16-bit numbers by radix, in linear time.
    order = np.argsort(cell.astype(np.int16) if cell.max() < 2**15 else cell, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(cell[order])) + 1)

    def summarise(own: Positions) -> tuple[int, Summary]:
        return int(cell[own[0]]), Summary.of_rows(rows.take(own))

    # A few large cells are cut in two, so that the threads get equal shares.
    wanted = [own for own in members if cell[own[0]] >= 0]
    if len(wanted) < 8 and rows.predictors.size > 32 * CELLS_IN_CACHE:
        wanted = [half for own in wanted for half in np.array_split(own, min(2, len(own)))]
    return map_over_rows(summarise, wanted, rows)


def _is_used(folds: Folds) -> Mask:
    """For each cell, whether any split trains on it or scores it."""
    is_trained = np.bincount(np.concatenate(folds.withheld), minlength=folds.n_cells) < len(folds)
    is_tested = np.bincount(np.concatenate(folds.tested), minlength=folds.n_cells) > 0
    return is_trained | is_tested


def _is_scattered(folds: Folds) -> bool:
    """Whether the splits overlap so much, as random ones do, that a pass for each is quicker."""
    return folds.n_cells > max(_FEW_CELLS, 4 * len(folds))


def _outside(
    cells: dict[int, Summary], withheld: list[set[int]], shared: list[Summary]
) -> Iterator[Summary]:
    """For each set, ``shared`` and the cells outside it. Halving the sets takes k ln k merges."""
    unsettled = cells.keys() & set().union(*withheld)
    settled = [summary for cell, summary in cells.items() if cell not in unsettled]
    if len(withheld) == 1:
        yield _merged(shared + settled)
        return
    shared = [_merged(shared + settled)] if settled else shared
    rest, half = {cell: cells[cell] for cell in sorted(unsettled)}, len(withheld) // 2
    yield from _outside(rest, withheld[:half], shared)
    yield from _outside(rest, withheld[half:], shared)


def _merged(parts: Sequence[Summary]) -> Summary:
    if len(parts) == 1:
        return parts[0]
    with on_summaries(len(parts[0].origin)):
        return parts[0].merged(*parts[1:])
