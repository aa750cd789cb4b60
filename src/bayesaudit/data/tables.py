"""Rows of an input, chosen by position or matched by label, for workflows that share them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError, quoted
from bayesaudit.formula.outline import outline
from bayesaudit.formula.rows import Request
from bayesaudit.io.inputs import table_of, whole
from bayesaudit.io.selection import ColumnSelection
from bayesaudit.io.sources import DataSource
from bayesaudit.numerics.arrays import Mask, Positions


def load(data: Any) -> Any:
    """The data in memory: a DataFrame, a two-dimensional array, or a pair of those."""
    return whole(data, ColumnSelection())


def take(data: Any, positions: Positions | Mask | slice) -> Any:
    """Some rows of what `load` returned."""
    if isinstance(data, tuple):
        return tuple(take(part, positions) for part in data)
    return data.iloc[positions] if isinstance(data, pd.DataFrame | pd.Series) else data[positions]


def complete_rows(data: Any, request: Request) -> Mask:
    """Which rows of what `load` returned have every value that a model reads."""
    table = table_of(data)
    kept = outline(request, table).usable(table)
    return np.ones(len(table), dtype=bool) if kept is None else kept


class CommonRows(DataSource):
    """Another source's blocks, less each row in which one of the models misses a value."""

    is_large = True

    def __init__(self, source: DataSource, requests: Sequence[Request]) -> None:
        self._source, self._common = source, partial(_common, requests)

    def frames(self) -> Iterator[pd.DataFrame]:
        return map(self._common, self._source.frames())

    def reduce[T](self, work: Callable[[pd.DataFrame], T], merge: Callable[[T, T], T]) -> T:
        common = self._common  # Not self, which would take the source to the workers.
        return self._source.reduce(lambda frame: work(common(frame)), merge)

    def counts(self) -> tuple[int, int]:
        """One pass: how many rows are left out, and how many there are."""
        common = self._common
        used, total = self._source.reduce(
            lambda frame: np.array([len(common(frame)), len(frame)]), operator.add
        )
        return int(total - used), int(total)


def _common(requests: Sequence[Request], frame: pd.DataFrame) -> pd.DataFrame:
    if not len(frame):
        return frame
    return frame[np.logical_and.reduce([complete_rows(frame, request) for request in requests])]


def row_labels(data: Any) -> pd.Index | None:
    """The labels of a DataFrame or Series, or of the first in ``(X, y)``. Arrays have none."""
    parts = data if isinstance(data, tuple) else (data,)
    return next((part.index for part in parts if isinstance(part, pd.DataFrame | pd.Series)), None)


def by_label(name: str, values: Any, labels: pd.Index | None) -> Any:
    """A Series or DataFrame with its rows in the order of ``labels``. It may hold other rows too.

    Where either side has no labels, rows go by position, and ``values`` is returned as it is.
    """
    if labels is None or not isinstance(values, pd.DataFrame | pd.Series):
        return values
    if values.index.equals(labels):
        return values
    if not (labels.is_unique and values.index.is_unique):
        fault = "some labels are repeated"
    elif ((places := values.index.to_flat_index().get_indexer(labels.to_flat_index())) < 0).any():
        fault = f"it has no row labelled {quoted(labels[places < 0], 3)}"
    else:
        return values.iloc[places]
    raise InputError(
        f"{name} can't be matched to the rows by label: {fault}. Give it the same index as the "
        "data, or pass its .to_numpy() to match by position."
    )
