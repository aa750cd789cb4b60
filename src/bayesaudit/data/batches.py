"""The rows of a fit that has been updated, kept as the batches in which they came."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from itertools import chain, groupby, product

import numpy as np

from bayesaudit.data.dataset import Dataset, Held
from bayesaudit.data.sizes import check_sizes, column_sizes
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Rows
from bayesaudit.formula.widening import widening
from bayesaudit.io.columns import Table

MAX_KEPT_CELLS = 50_000_000
_CELLS_OF_A_BATCH = 500
"""What a batch costs in memory apart from its numbers."""


def joined(earlier: Dataset | None, later: Dataset) -> Dataset | None:
    """All the rows so far, on the later design.

    It is None once they are too many to keep, so that a stream is learned in flat memory.
    """
    if earlier is None or not (earlier.in_memory and later.in_memory):
        return None
    both = Batches(earlier, later)
    return both if both.n_cells + both.count * _CELLS_OF_A_BATCH <= MAX_KEPT_CELLS else None


class Batches(Dataset):
    """Nothing is copied until the rows are asked for."""

    def __init__(self, earlier: Dataset, later: Dataset) -> None:
        self.design = later.design
        self.n_rows = earlier.n_rows + later.n_rows
        self.n_dropped = earlier.n_dropped + later.n_dropped
        before = _sizes(earlier)
        self.sizes = {name: max(size, before.get(name, 0)) for name, size in _sizes(later).items()}
        check_sizes(self.design, np.array(list(self.sizes.values())))
        # Successive updates share one list, of which each sees its own start.
        shared, count = (
            (earlier._all, earlier.count) if isinstance(earlier, Batches) else ([earlier], 1)
        )
        self._all: list[Dataset] = shared if len(shared) == count else shared[:count]
        self._all.append(later)
        self.count: int = count + 1

    @property
    def tables(self) -> tuple[Table, ...]:  # type: ignore[override]
        parts = [batch.tables for batch in self._all[: self.count]]
        return tuple(chain.from_iterable(parts)) if all(parts) else ()

    @cached_property
    def _rows(self) -> Rows:
        runs = groupby(self._all[: self.count], lambda batch: batch.design)
        return Rows.joined(
            [
                _recoded(Rows.joined([batch.rows() for batch in run]), design, self.design)
                for design, run in runs
            ]
        )

    def rows(self) -> Rows:
        return self._rows


def _sizes(dataset: Dataset) -> dict[tuple[bool, str], float]:
    """The `column_sizes`, by whether each column is a response and its name."""
    if isinstance(dataset, Batches):
        return dataset.sizes
    design, rows = dataset.design, dataset.held if isinstance(dataset, Held) else dataset.rows()
    names = [*product([False], design.columns), *product([True], design.responses)]
    return dict(zip(names, column_sizes(rows).tolist(), strict=False))


def _recoded(rows: Rows, old: Design, new: Design) -> Rows:
    if (old.levels, old.coding) != (new.levels, new.coding):
        change = widening(old, new)
        rows = replace(rows, predictors=change[0, 1:] + rows.predictors @ change[1:, 1:])
    if old.classes != new.classes:
        codes = np.array([new.classes.index(name) for name in old.classes], dtype=float)
        rows = replace(rows, response=codes[rows.observed.astype(np.intp)])
    return rows
