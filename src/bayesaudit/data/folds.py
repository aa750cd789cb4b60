"""Which rows train and which are held out: random, stratified, grouped, or a splitter's."""

from __future__ import annotations

import copy
import heapq
import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.data.tables import by_label
from bayesaudit.errors import InputError, check_count
from bayesaudit.numerics.arrays import Array, Mask, Positions

_DIGITS = 16
"""This many more digits in base 3 fit in 64 bits, after any number of cells."""


@dataclass(frozen=True, eq=False)
class Folds:
    """Splits of n rows. Rows that every split treats alike form a cell."""

    cell: Positions
    """Shape (n,): each row's cell."""
    n_cells: int
    tested: Sequence[Positions]
    """For each split, the cells that it scores."""
    withheld: Sequence[Positions]
    """For each split, the cells that it does not train on."""
    is_ordered: bool = False
    """Whether every split trains on earlier rows only, as in a time series."""

    def __len__(self) -> int:
        return len(self.tested)

    def test(self, split: int, among: slice = slice(None)) -> Positions:
        """The rows that a split scores, counted from the start of ``among``."""
        return np.flatnonzero(self.marked(self.tested[split])[self.cell[among]])

    def train(self, split: int, among: slice = slice(None)) -> Positions:
        """The rows that a split trains on, counted likewise."""
        return np.flatnonzero(~self.marked(self.withheld[split])[self.cell[among]])

    def marked(self, cells: Positions) -> Mask:
        """For each cell, whether it is one of these."""
        marks = np.zeros(self.n_cells, dtype=bool)
        marks[cells] = True
        return marks


def rows_of_cells(cell: Positions) -> Positions:
    """One row of each cell."""
    rows = np.zeros(cell.max() + 1, dtype=np.intp)
    rows[cell] = np.arange(len(cell))
    return rows


@dataclass(frozen=True, eq=False)
class Splitting:
    """What folds are made from. Every count of folds deals the rows in one shuffled order."""

    kept: Mask
    """Which of the input's rows are in use. Everything else here refers to those n rows."""
    seed: int
    response: Array | None = None
    is_stratified: bool = False
    groups: Positions | None = None
    labels: pd.Index | None = None
    """Of all the input's rows, if it has any."""
    copies: Positions | None = None
    """Where rows have frequencies, their copies are split instead, and this is each one's row."""

    @cached_property
    def _size(self) -> int:
        return int(np.count_nonzero(self.kept)) if self.copies is None else len(self.copies)

    @cached_property
    def _order(self) -> Positions:
        order = np.random.default_rng(self.seed).permutation(self._size)
        if self.is_stratified and self.response is not None:
            return order[np.argsort(self.response[order], kind="stable")]
        return order

    def folds(self, name: str, given: Any, within: Positions | None = None) -> Folds:
        """The folds that the argument ``name`` asks for, of all rows or of those ``within``."""
        if isinstance(given, numbers.Number):
            check_count(name, given, least=2)
            return self._dealt(name, int(given), within)  # type: ignore[call-overload]
        if isinstance(given, str | type) or not (
            hasattr(given, "split") or isinstance(given, Iterable)
        ):
            raise InputError(
                f"{name} must be a count, a scikit-learn splitter such as KFold(5), or a list of "
                f"(train, test) positions, not {given!r}."
            )
        if hasattr(given, "split") and not hasattr(given, "test_fold"):
            return self._split(name, given, within)
        if name == "inner":
            raise InputError("inner must be a count or a splitter: fixed rows suit only outer.")
        return _listed(name, self._fixed(name, given), self._size, self.groups)

    def _dealt(self, name: str, count: int, within: Positions | None) -> Folds:
        order, outside = self._order, []
        cell = np.full(len(order), count)
        if within is not None:
            cell[within] = 0
            order, outside = order[cell[order] == 0], [count]
        units, unit = (len(order), "rows")
        if self.groups is not None:
            codes, names = pd.factorize(self.groups[order])
            units, unit = len(names), "groups"
        if count > units:
            raise InputError(
                f"{name}={count} needs at least {count} {unit}, but there are {units} to split. "
                "Use fewer folds."
            )
        if self.groups is None:
            cell[order] = np.arange(units) % count
        else:
            cell[order] = _balanced(np.bincount(codes), count)[codes]
        tested = [np.array([fold]) for fold in range(count)]
        withheld = [np.array([fold, *outside]) for fold in range(count)]
        return Folds(cell, count + len(outside), tested, withheld)

    def _split(self, name: str, splitter: Any, within: Positions | None) -> Folds:
        size = self._size if within is None else len(within)
        if getattr(splitter, "random_state", 0) is None and getattr(splitter, "shuffle", True):
            splitter = copy.copy(splitter)
            splitter.random_state = self.seed % 2**32
        response, groups = (
            part if part is None or within is None else part[within]
            for part in (self.response, self.groups)
        )
        try:
            folds = _listed(
                name, splitter.split(np.zeros((size, 1)), response, groups), size, groups
            )
        except InputError:
            raise
        except (TypeError, ValueError, IndexError) as error:
            raise InputError(f"{name}={splitter!r} can't split these rows: {error}") from error
        if within is None:
            return folds
        cell = np.full(self._size, folds.n_cells)
        cell[within] = folds.cell
        withheld = [np.append(cells, folds.n_cells) for cells in folds.withheld]
        return replace(folds, cell=cell, n_cells=folds.n_cells + 1, withheld=withheld)

    def _fixed(self, name: str, given: Any) -> list[list[Positions]]:
        """Positions that the user chose count the input's rows, also those that were left out."""
        place = np.where(self.kept, np.cumsum(self.kept) - 1, -1)
        if hasattr(given, "test_fold") and len(given.test_fold) != len(place):
            raise InputError(f"{name} covers {len(given.test_fold)} rows, not all {len(place)}.")

        def placed(part: Any) -> Positions:
            is_mask = isinstance(part, pd.Series) and part.dtype.kind == "b"
            return place[np.asarray(by_label(name, part, self.labels) if is_mask else part)]

        try:
            pairs = given.split() if hasattr(given, "split") else given
            moved = [[placed(train), placed(test)] for train, test in pairs]
        except InputError:
            raise
        except (TypeError, ValueError, IndexError):
            raise InputError(
                f"Each entry of {name} must be a pair (train, test) of positions among the "
                f"{len(place)} rows. For one fold number a row, use PredefinedSplit."
            ) from None
        if self.copies is not None:
            return [[np.flatnonzero(np.isin(self.copies, part)) for part in pair] for pair in moved]
        return [[part[part >= 0] for part in pair] for pair in moved]


def _listed(name: str, pairs: Iterable[Any], size: int, groups: Positions | None) -> Folds:
    """Each split is kept as bits, as the positions of n leave-one-out splits would not fit."""
    cell, packed, is_ordered = np.zeros(size, dtype=np.intp), [], True
    for train, test in (pair for pair in pairs if len(pair[1])):
        if not len(train):
            raise InputError(f"A split of {name} has no usable row to train on.")
        trains, tests = masks = np.zeros((2, size), dtype=bool)
        trains[train] = tests[test] = True
        if (trains & tests).any() or np.count_nonzero(trains) < len(train):
            raise InputError(
                f"A split of {name} uses a row twice. Use each row once, to train or to test."
            )
        if groups is not None and np.isin(groups[test], groups[train]).any():
            raise InputError(
                f"{name} puts rows of one group in both training and test. With groups, give a "
                "count of folds, or a splitter that respects them, such as GroupKFold."
            )
        is_ordered = is_ordered and not trains[tests.argmax() :].any()
        packed.append(np.packbits(masks, axis=1))
        # A row's roles so far are the digits of a number, renumbered before it can overflow.
        cell *= 3
        cell += trains.view(np.int8) + 2 * tests.view(np.int8)
        if not len(packed) % _DIGITS:
            cell = pd.factorize(cell)[0]
    if not packed:
        raise InputError(f"{name} gives no split with a row to test.")
    cell = pd.factorize(cell)[0]
    some_row = rows_of_cells(cell)
    tested, withheld = [], []
    for bits in packed:
        trains, tests = np.unpackbits(bits, axis=1)[:, some_row]
        tested.append(np.flatnonzero(tests))
        withheld.append(np.flatnonzero(trains == 0))
    return Folds(cell, len(some_row), tested, withheld, is_ordered)


def _balanced(sizes: Array, count: int) -> Positions:
    """A fold for each group: the largest first, each to the fold with the fewest rows so far."""
    folds = np.empty(len(sizes), dtype=np.intp)
    loads = [(0, fold) for fold in range(count)]
    for group in np.argsort(-sizes, kind="stable").tolist():
        load, fold = loads[0]
        folds[group] = fold
        heapq.heapreplace(loads, (load + int(sizes[group]), fold))
    return folds
