"""The summaries of each split's rows, by the quickest of three routes that loses no digits.

`_added` sums the cells' cross-products. Where that is unsafe or too big, `_merged` joins the cells'
factors by QR. Where the cells are too many to save any work, `_read` takes each split's own rows.

Cells are only ever added. Taking a fold away from the total would be as quick, but a huge outlier
in that fold would leave its rounding error behind.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial, reduce
from itertools import islice, repeat
from typing import NamedTuple

import numpy as np

from bayesaudit.data.folds import Folds, rows_of_cells
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.formula.rows import Rows
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Positions, Vector
from bayesaudit.numerics.blocks import CELLS_IN_CACHE
from bayesaudit.numerics.linear_algebra import cross_product, safe_cholesky
from bayesaudit.workflows.validation.candidates import Source
from bayesaudit.workflows.validation.parallel import results_of

_FEW_CELLS, _MAX_CELLS = 64, 512
_FEW_ROWS, _FEW_SPLITS = 4096, 32
_MAX_HELD, _MAX_FACTORISED = 1 << 26, 1 << 20
"""How many numbers the cells' cross-products may hold, and how many one Cholesky call gets."""
_WORTH_THREADS = CELLS_IN_CACHE // 4
"""Numbers in a cell, from which its work is mostly free of the GIL."""


class CrossProduct(NamedTuple):
    """Of [1, Z − origin] over some test rows, about the origin of their split's training rows."""

    size: int
    matrix: Matrix


class Summaries(NamedTuple):
    """Of one design's rows under one set of folds, by the number of the split."""

    training: Callable[[int], SufficientStatistics]
    testing: Callable[[int], SufficientStatistics | CrossProduct]


def summaries_of(source: Source, every: Sequence[Folds]) -> dict[Folds, Summaries]:
    """Read the rows for all these sets of folds together."""
    count, width = source.outcome.count, source.width + 1
    # A cross-product is width × width however few rows it has. Keep them no bigger than the data.
    most = min(max(count, _FEW_ROWS) // width, _MAX_CELLS, _MAX_HELD // width**2)
    # Sets of folds that share a pass cut each other's cells, which pays while those stay tall.
    most_shared = min(most, max(count // (4 * width), _FEW_CELLS))
    found = _added(source, [folds for folds in every if folds.n_cells <= most], most_shared)
    for folds in every:
        has_overlaps = folds.n_cells > 4 * len(folds)  # as a shuffle split has: a cell a row
        is_small = min(len(folds), count / width) <= _FEW_SPLITS
        if folds.n_cells > most and (has_overlaps or is_small):
            training, testing = (partial(_read, source, part) for part in (folds.train, folds.test))
            found[folds] = Summaries(training, testing)
    return found | _merged(source, [folds for folds in every if folds not in found])


def _read(
    source: Source, chosen: Callable[[int, slice], Positions], split: int
) -> SufficientStatistics:
    parts = (
        SufficientStatistics.of_rows(rows.take(chosen(split, among)))
        for among, rows in source.blocks()
    )
    return reduce(SufficientStatistics.merged, parts)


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


def _by_cell[Result](
    work: Callable[[Rows], Result], rows: Rows, cell: Positions
) -> Iterator[tuple[int, Result]]:
    """Each cell that these rows have, and ``work`` on its rows."""
    sizes = np.bincount(cell)
    # NumPy sorts numbers of up to 16 bits by radix, in linear time.
    order = np.argsort(cell.astype(np.min_scalar_type(len(sizes))), kind="stable")
    present = np.flatnonzero(sizes)
    members = np.split(order, sizes[present].cumsum()[:-1])
    is_large = rows.predictors.size > _WORTH_THREADS * len(members)
    results = results_of(lambda own: work(rows.take(own)), members, threads=is_large)
    return zip(present.tolist(), results, strict=True)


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
        # Each training product is overwritten by its factor, a few at a time to save memory.
        for part in np.array_split(trains, min(len(trains), trains.size // _MAX_FACTORISED + 1)):
            if min(counts) <= part.shape[1] or (factors := safe_cholesky(part)) is None:
                return {}
            part[:] = factors
        trained = map(SufficientStatistics, counts, repeat(origin), trains, roles[0] @ log_weights)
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
        if not among.start:  # The first block gives the origin, from some 32 of its rows.
            origin = SufficientStatistics.of_rows(
                rows.take(slice(None, None, len(rows) // 32 + 1))
            ).origin
        if rows.weights is not None:
            log_weights += np.bincount(cell[among], np.log(rows.weights), n_cells)
        with np.errstate(over="ignore", invalid="ignore"):
            for own, product in _by_cell(
                partial(_product, np.append(0, origin)), rows, cell[among]
            ):
                products[own] += product
    return origin, products, log_weights


@np.errstate(over="ignore", invalid="ignore")
def _product(shift: Vector, rows: Rows) -> Matrix:
    shifted = np.concatenate([np.ones((len(rows), 1)), rows.predictors, rows.observed], axis=1)
    shifted -= shift
    if rows.weights is not None:
        shifted *= np.sqrt(rows.weights[:, None])
    return cross_product(shifted)


def _halved(folds: Folds, cells: list[SufficientStatistics]) -> Summaries:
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

    return Summaries(
        lambda split: _joined(runs(~folds.marked(folds.withheld[split]), 0)),
        lambda split: _joined([cells[at] for at in folds.tested[split]]),
    )


def _merged(source: Source, every: Sequence[Folds]) -> dict[Folds, Summaries]:
    """From the cells' triangular factors, which is safe for any rows."""
    found: dict[Folds, Summaries] = {}
    for cell, n_cells, served in _passes(every, _FEW_CELLS):
        totals: list[list[SufficientStatistics]] = [[] for _ in range(n_cells)]
        for among, rows in source.blocks():
            for own, summary in _by_cell(SufficientStatistics.of_rows, rows, cell[among]):
                totals[own] = [_joined([*totals[own], summary])]
        for folds, own_cells in served.items():
            members: list[list[SufficientStatistics]] = [[] for _ in range(folds.n_cells)]
            for own, total in zip(own_cells.tolist(), totals, strict=True):
                members[own] += total
            found[folds] = _halved(folds, list(map(_joined, members)))
    return found


def _joined(parts: Sequence[SufficientStatistics]) -> SufficientStatistics:
    return parts[0].merged(*parts[1:]) if len(parts) > 1 else parts[0]
