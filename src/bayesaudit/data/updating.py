"""The rows of a fit that is updated: kept in batches, or encoded afresh if they outgrow a basis."""

from __future__ import annotations

import operator
from dataclasses import replace
from functools import cached_property, partial, reduce
from itertools import chain, compress, groupby, product
from typing import Any

import numpy as np

from bayesaudit.data.dataset import Dataset, InMemoryDataset
from bayesaudit.errors import InputError
from bayesaudit.formula.checks import RowCounts, check_sizes, column_sizes
from bayesaudit.formula.design import Design
from bayesaudit.formula.evaluation import Scope
from bayesaudit.formula.multilevel import regrouped
from bayesaudit.formula.recoding import recoding_matrix
from bayesaudit.formula.rows import Rows
from bayesaudit.formula.training import train_design
from bayesaudit.io.columns import DataTable
from bayesaudit.io.inputs import Data, opened
from bayesaudit.io.sources import DataSource
from bayesaudit.numerics.arrays import Array

MAX_KEPT_CELLS = 50_000_000
_CELLS_OF_A_BATCH = 500
"""What a batch costs in memory apart from its numbers."""
_MAX_SHARE_BEYOND = 0.1
"""More rows from the same population fall past the ends now and then."""
_MAX_OVERSHOOT = 0.5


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
    def raw_tables(self) -> tuple[DataTable, ...]:  # type: ignore[override]
        parts = [batch.raw_tables for batch in self._all[: self.count]]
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
    design = dataset.design
    rows = dataset.unchecked_rows if isinstance(dataset, InMemoryDataset) else dataset.rows()
    names = [*product([False], design.columns), *product([True], design.responses)]
    return dict(zip(names, column_sizes(rows).tolist(), strict=False))


def _recoded(rows: Rows, old: Design, new: Design) -> Rows:
    if (old.levels, old.coding) != (new.levels, new.coding):
        change = recoding_matrix(old, new)
        rows = replace(rows, predictors=change[0, 1:] + rows.predictors @ change[1:, 1:])
    if rows.groups is not None and old.group_levels != new.group_levels:
        rows = replace(rows, groups=regrouped(rows.groups, old.group_levels, new.group_levels))
    if rows.covariates is not None and old.slope_levels != new.slope_levels:
        ends = np.cumsum([len(each.columns) for each in old.slope_designs])
        *slopes, bases = np.hsplit(rows.covariates, ends)
        changes = map(recoding_matrix, old.slope_designs, new.slope_designs)
        slopes = [to[0, 1:] + own @ to[1:, 1:] for own, to in zip(slopes, changes, strict=True)]
        rows = replace(rows, covariates=np.hstack([*slopes, bases]))
    if old.classes != new.classes:
        codes = np.array([new.classes.index(name) for name in old.classes], dtype=float)
        rows = replace(rows, response=codes[rows.observed.astype(np.intp)])
    return rows


def refitted_rows(design: Design, earlier: Dataset | None, data: Data) -> Dataset | None:
    """The earlier rows and these on a new design, or None if the old one serves them."""
    if not design.bounded:
        return None
    later = opened(data, design.selection(response=True, is_training=True))
    is_large, count = isinstance(later, DataSource), partial(_beyond, design)
    counts = later.reduce(count, operator.add) if is_large else count(later)
    total, beyond, far = counts.T
    if earlier is None or not earlier.raw_tables or is_large:
        is_past = (far > 0) | (beyond > _MAX_SHARE_BEYOND * total)
        for node in compress(design.bounded, is_past):
            raise InputError(
                f"The new rows lie well beyond the range over which {node.text} was laid, and "
                "it can't be laid afresh: that takes all the rows in memory as they were "
                "given, which a saved fit keeps only with rows=True. Fit again on the old "
                "and new rows together, with a lower_bound and upper_bound that cover those "
                "to come."
            )
        return None
    if not beyond.any():
        return None
    tables = (
        *earlier.raw_tables,
        design.table(later).only(name for name, _ in design.training_uses),
    )
    design = train_design(
        replace(design, state={}), lambda work, merge: reduce(merge, map(work, tables))
    )
    blocks = [design.encode_table(table).rows for table in tables]
    RowCounts.of(design, tables[-1], len(blocks[-1])).report(design)
    rows = Rows.joined(blocks)
    check_sizes(design, column_sizes(rows))
    dataset = InMemoryDataset(design, rows, sum(map(len, tables)) - len(rows))
    dataset.raw_tables = tables
    return dataset


def _beyond(design: Design, frame: Any) -> Array:
    """For each basis: all rows, those past an end by half a function's share, those far past."""
    table, counts = design.table(frame), []
    scope = Scope(table, design.usable(table), design.state)
    for node, basis in design.bounded.items():
        past = basis.overshoot(scope.numbers(node.operands[0]), design.state[node.text])
        margin = 0.5 / max(len(basis.suffixes or ()), 5)
        counts.append([len(past), np.sum(past > margin), np.sum(past > _MAX_OVERSHOOT)])
    return np.array(counts)
