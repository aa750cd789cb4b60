"""The summaries of each split's rows, from cells that are each read once.

As for one summary, cross-products serve where they lose no digits, and QR where they would. Cells
are only ever added. Taking a fold away from the total would be as quick, but a huge outlier in
that fold would leave its rounding error behind.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial, reduce
from itertools import islice, repeat
from typing import NamedTuple

import numpy as np

from bayesaudit.data.arrays import Array, Mask, Matrix, Positions, Vector
from bayesaudit.data.folds import Folds, rows_of_cells
from bayesaudit.data.rows import Rows
from bayesaudit.models.blocks import CELLS_IN_CACHE
from bayesaudit.models.factors import cross_product, safe_cholesky
from bayesaudit.models.summary import Summary
from bayesaudit.workflows.validation.candidates import Source
from bayesaudit.workflows.validation.parallel import results_of

_FEW_CELLS, _MOST_CELLS = 64, 512
_MOST_HELD, _MOST_FACTORISED = 1 << 26, 1 << 20
_SHARES = 8


class CrossProduct(NamedTuple):
    """Of [1, Z − origin] over some test rows, about the origin of their split's training rows."""

    size: int
    matrix: Matrix


class Summaries(NamedTuple):
    """Of one design's rows under one set of folds, by the number of the split."""

    training: Callable[[int], Summary]
    testing: Callable[[int], Summary | CrossProduct]


def summaries_of(source: Source, every: Sequence[Folds]) -> dict[Folds, Summaries]:
    """Read the rows for all these sets of folds together."""
    count, width = source.outcome.count, source.width + 1
    # A cell's cross-product is width × width however few rows it has, and its factor is not.
    most = min(max(count, 4096) // width, _MOST_CELLS, _MOST_HELD // width**2)
    finest = min(most, max(count // (4 * width), _FEW_CELLS))
    found = _added(source, [folds for folds in every if folds.n_cells <= most], finest)
    for folds in every:
        # Where cells are no smaller than their rows, few splits are quicker read one by one.
        is_apart = folds.n_cells > 4 * len(folds) or min(len(folds), count / width) <= 32
        if folds.n_cells > most and is_apart:
            found[folds] = Summaries(
                *(partial(_read, source, part) for part in (folds.train, folds.test))
            )
    return found | _merged(source, [folds for folds in every if folds not in found])


def _read(source: Source, chosen: Callable[[int, slice], Positions], split: int) -> Summary:
    parts = (_summary_of(rows, chosen(split, among)) for among, rows in source.blocks())
    return reduce(Summary.merged, parts)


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


def _added(source: Source, every: Sequence[Folds], most: int) -> dict[Folds, Summaries]:
    """From sums of the cells' cross-products; nothing, if that is unsafe for any split."""
    found: dict[Folds, Summaries] = {}
    for cell, n_cells, served in _passes(every, most):
        origin, products, log_weights = _cross_products(source, cell, n_cells)
        roles = np.concatenate([folds.roles()[:, :, own] for folds, own in served.items()], axis=1)
        with np.errstate(over="ignore", invalid="ignore"):
            trains, tests = np.tensordot(roles, products, 1)
        del products
        counts, test_counts = (roles @ np.bincount(cell)).tolist()
        for part in np.array_split(trains, min(len(trains), trains.size // _MOST_FACTORISED + 1)):
            if min(counts) <= part.shape[1] or (factors := safe_cholesky(part)) is None:
                return {}
            part[:] = factors
        trained = map(Summary, counts, repeat(origin), trains, roles[0] @ log_weights)
        tested = map(CrossProduct, test_counts, tests)
        for folds in served:
            training, testing = list(islice(trained, len(folds))), list(islice(tested, len(folds)))
            found[folds] = Summaries(training.__getitem__, testing.__getitem__)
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
            shifted[:, 1:first], shifted[:, first:] = piece.predictors, piece.observed
            shifted[:, 0] = 1.0
            shifted -= shift
            if piece.weights is not None:
                shifted *= np.sqrt(piece.weights[:, None])
            for own, run in _runs(cell[at]):
                product = cross_product(shifted[run])
                products[own] = products[own] + product if own in products else product
    return products


def _halved(folds: Folds, cells: list[Summary]) -> Summaries:
    """Halving the cells gives runs that all splits share, so that each split merges only a few."""

    @cache
    def run(start: int, size: int) -> Summary:
        half = size // 2
        return run(start, half).merged(run(start + half, size - half)) if half else cells[start]

    def runs(is_chosen: Mask, start: int) -> list[Summary]:
        size, half = len(is_chosen), len(is_chosen) // 2
        if (count := np.count_nonzero(is_chosen)) in (0, size):
            return [run(start, size)] if count else []
        return runs(is_chosen[:half], start) + runs(is_chosen[half:], start + half)

    return Summaries(
        lambda split: _joined(runs(~folds.marked(folds.withheld[split]), 0)),
        lambda split: _joined([cells[at] for at in folds.tested[split]]),
    )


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
            found[folds] = _halved(folds, list(map(_joined, members)))
    return found


def _summary_of(rows: Rows, chosen: Positions) -> Summary:
    return Summary.of_rows(rows.take(chosen))


def _joined(parts: Sequence[Summary]) -> Summary:
    return parts[0].merged(*parts[1:]) if len(parts) > 1 else parts[0]
