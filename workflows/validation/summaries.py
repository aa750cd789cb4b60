"""The summaries of each split's rows, from cells that are each read once.

As for one summary, cross-products serve where they lose no digits, and QR where they would. Cells
are only ever added. Taking a fold away from the total would be as quick, but a huge outlier in
that fold would leave its rounding error behind.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce

import numpy as np

from bayesaudit.data.arrays import Array, Mask, Matrix, Positions, Vector
from bayesaudit.data.folds import Folds, rows_of_cells
from bayesaudit.data.rows import Rows
from bayesaudit.models.blocks import CELLS_IN_CACHE
from bayesaudit.models.factors import safe_cholesky
from bayesaudit.models.summary import Summary
from bayesaudit.workflows.validation.candidates import Source
from bayesaudit.workflows.validation.parallel import results_of

_FEW_CELLS, _MOST_CELLS = 64, 512
_MOST_FACTORISED = 1 << 20
_SHARES = 8


@dataclass(frozen=True, eq=False)
class CrossProduct:
    """Of [1, Z − origin] over some test rows, about the origin of their split's training rows."""

    count: int
    matrix: Matrix


class Summaries(ABC):
    """Of one design's rows, under one set of folds."""

    @abstractmethod
    def training(self, split: int) -> Summary:
        """The summary of a split's training rows."""

    @abstractmethod
    def pair(self, split: int) -> tuple[Summary, Summary | CrossProduct]:
        """That, and enough of its test rows for any sum of squared residuals."""


def summaries_of(source: Source, every: Sequence[Folds]) -> dict[Folds, Summaries]:
    """Read the rows for all these sets of folds together."""
    count, width = source.outcome.count, source.width + 1
    if not source.is_fixed:
        return {folds: _Apart(source, folds) for folds in every}
    # A cell's cross-product is width × width however few rows it has, and its factor is not.
    most = min(max(count, 4096) // width, _MOST_CELLS)
    found = _added(source, [folds for folds in every if folds.n_cells <= most])
    for folds in every:
        # Where cells are no smaller than their rows, few splits are quicker read one by one.
        is_apart = folds.n_cells > 4 * len(folds) or min(len(folds), count / width) <= 32
        if folds.n_cells > most and is_apart:
            found[folds] = _Apart(source, folds)
    return found | _merged(source, [folds for folds in every if folds not in found])


def _passes(
    every: Sequence[Folds], most: int
) -> Iterator[tuple[Positions, int, dict[Folds, Positions]]]:
    """Divide the rows so that one pass serves as many sets of folds as ``most`` cells allow.

    For each pass: each row's cell, the number of cells, and for each set, its own cell of each.
    """
    waiting = list(every)
    while waiting:
        served = [waiting[0]]
        cell, count = served[0].cell, served[0].n_cells
        for folds in waiting[1:]:
            if max(count, folds.n_cells) <= most:
                pairs = cell * folds.n_cells + folds.cell
                ranks = np.cumsum(np.bincount(pairs) > 0)
                if ranks[-1] <= most:
                    served, cell, count = [*served, folds], (ranks - 1)[pairs], int(ranks[-1])
        waiting = [folds for folds in waiting if folds not in served]
        some_row = rows_of_cells(cell)
        yield cell, count, {folds: folds.cell[some_row] for folds in served}


def _sorted(cell: Positions) -> Positions:
    # NumPy sorts 16-bit numbers by radix, in linear time.
    return np.argsort(cell.astype(np.int16) if cell.max() < 2**15 else cell, kind="stable")


def _runs(values: Positions) -> list[tuple[int, slice]]:
    """Each value of a sorted array, and where it lies."""
    edges = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
    return list(zip(values[edges[:-1]].tolist(), map(slice, edges, edges[1:]), strict=True))


@dataclass(frozen=True, eq=False)
class _Added(Summaries):
    trained: list[Summary]
    tested: list[CrossProduct]

    def training(self, split: int) -> Summary:
        return self.trained[split]

    def pair(self, split: int) -> tuple[Summary, CrossProduct]:
        return self.trained[split], self.tested[split]


def _added(source: Source, every: Sequence[Folds]) -> dict[Folds, Summaries]:
    """From sums of the cells' cross-products; nothing, if that is unsafe for any split."""
    found: dict[Folds, Summaries] = {}
    width = source.width + 1
    most = int(np.clip(source.outcome.count // (4 * width), _FEW_CELLS, _MOST_CELLS))
    for cell, n_cells, served in _passes(every, most):
        origin, products, log_weights = _cross_products(source, cell, n_cells)
        roles = np.concatenate([folds.roles()[:, :, own] for folds, own in served.items()], axis=1)
        with np.errstate(over="ignore", invalid="ignore"):
            trains, tests = np.tensordot(roles, products, 1)
        del products
        counts, test_counts = (roles @ np.bincount(cell)).tolist()
        for part in np.array_split(trains, min(len(trains), trains.size // _MOST_FACTORISED + 1)):
            if min(counts) <= width or (factors := safe_cholesky(part)) is None:
                return {}
            part[:] = factors
        trained = [
            Summary(count, origin, factor, log_weight)
            for count, factor, log_weight in zip(
                counts, trains, roles[0] @ log_weights, strict=True
            )
        ]
        tested = list(map(CrossProduct, test_counts, tests))
        for folds in served:
            found[folds] = _Added(trained[: len(folds)], tested[: len(folds)])
            del trained[: len(folds)], tested[: len(folds)]
    return found


def _cross_products(source: Source, cell: Positions, n_cells: int) -> tuple[Vector, Array, Vector]:
    """One pass: a typical row, each cell's cross-product about it, and its Σ ln(weight)."""
    width, origin = source.width + 1, np.empty(0)
    products, log_weights = np.zeros((n_cells, width, width)), np.zeros(n_cells)
    for among, rows in source.blocks():
        if not among.start:
            origin = Summary.of_rows(rows.take(slice(None, None, len(rows) // 32 + 1))).origin
        if rows.weights is not None:
            log_weights += np.bincount(cell[among], np.log(rows.weights), n_cells)
        is_large = len(rows) * width > 4 * _SHARES * CELLS_IN_CACHE
        shares = np.array_split(_sorted(cell[among]), _SHARES if is_large else 1)
        work = partial(_products_by_cell, rows, origin, cell[among])
        with np.errstate(over="ignore", invalid="ignore"):
            for each in results_of(work, shares, threads=is_large):
                for own, product in each.items():
                    products[own] += product
    return origin, products, log_weights


def _products_by_cell(
    rows: Rows, origin: Vector, cell: Positions, chosen: Positions
) -> dict[int, Matrix]:
    """The chosen rows come sorted by cell. They are gathered as many at a time as fit the cache."""
    shift, first = np.concatenate([[0.0], origin]), rows.predictors.shape[1] + 1
    step = max(CELLS_IN_CACHE // len(shift), 1024)
    buffer = np.empty((min(step, len(chosen)), len(shift)))
    products: dict[int, Matrix] = {}
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, len(chosen), step):
            piece = rows.take(at := chosen[start : start + step])
            shifted = buffer[: len(at)]
            shifted[:, 0], shifted[:, 1:first], shifted[:, first:] = (
                1,
                piece.predictors,
                piece.observed,
            )
            shifted -= shift
            if piece.weights is not None:
                shifted *= np.sqrt(piece.weights[:, None])
            for own, run in _runs(cell[at]):
                product = shifted[run].T @ shifted[run]
                products[own] = products[own] + product if own in products else product
    return products


@dataclass(frozen=True, eq=False)
class _Merged(Summaries):
    """Halving the cells gives runs that all splits share, so that each merges only a few."""

    folds: Folds
    cells: list[Summary]
    _whole_runs: dict[tuple[int, int], Summary] = field(default_factory=dict)

    def training(self, split: int) -> Summary:
        return _joined(self._parts(~self.folds.marked(self.folds.withheld[split]), 0))

    def pair(self, split: int) -> tuple[Summary, Summary]:
        return self.training(split), _joined([self.cells[at] for at in self.folds.tested[split]])

    def _parts(self, is_chosen: Mask, start: int) -> list[Summary]:
        """Summaries that hold the chosen ones of the cells from ``start``."""
        size, chosen = len(is_chosen), np.count_nonzero(is_chosen)
        if size == 1 or not chosen:
            return self.cells[start : start + chosen]
        if chosen < size or (start, size) not in self._whole_runs:
            half = size // 2
            parts = self._parts(is_chosen[:half], start) + self._parts(
                is_chosen[half:], start + half
            )
            if chosen < size:
                return parts
            self._whole_runs[start, size] = _joined(parts)
        return [self._whole_runs[start, size]]


def _merged(source: Source, every: Sequence[Folds]) -> dict[Folds, Summaries]:
    found: dict[Folds, Summaries] = {}
    for cell, n_cells, served in _passes(every, _FEW_CELLS):
        totals: list[list[Summary]] = [[] for _ in range(n_cells)]
        for among, rows in source.blocks():
            order = _sorted(cell[among])
            runs = _runs(cell[among][order])
            summaries = results_of(
                partial(_summary_of, rows),
                [order[run] for _, run in runs],
                threads=rows.predictors.size > len(runs) * CELLS_IN_CACHE,
            )
            for (own, _), summary in zip(runs, summaries, strict=True):
                totals[own] = [_joined([*totals[own], summary])]
        for folds, own_cells in served.items():
            members: list[list[Summary]] = [[] for _ in range(folds.n_cells)]
            for own, total in zip(own_cells.tolist(), totals, strict=True):
                members[own] += total
            found[folds] = _Merged(folds, list(map(_joined, members)))
    return found


def _summary_of(rows: Rows, chosen: Positions) -> Summary:
    return Summary.of_rows(rows.take(chosen))


def _joined(parts: Sequence[Summary]) -> Summary:
    return parts[0].merged(*parts[1:]) if len(parts) > 1 else parts[0]


@dataclass(frozen=True, eq=False)
class _Apart(Summaries):
    """Each split's rows are read for it alone."""

    source: Source
    folds: Folds

    def training(self, split: int) -> Summary:
        return self._of(partial(self.folds.train, split))

    def pair(self, split: int) -> tuple[Summary, Summary]:
        if self.source.is_fixed:
            return self.training(split), self._of(partial(self.folds.test, split))
        _, train, test = self.source.split(self.folds.train(split), self.folds.test(split))
        return Summary.of_rows(train), Summary.of_rows(test)

    def _of(self, chosen: Callable[[slice], Positions]) -> Summary:
        blocks = self.source.blocks()
        return reduce(Summary.merged, (_summary_of(rows, chosen(among)) for among, rows in blocks))
