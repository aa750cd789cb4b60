"""Chosen rows of an input, for workflows that fit several models to the same ones."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.formula.encoding import usable
from bayesaudit.formula.learning import outline
from bayesaudit.formula.rows import Request
from bayesaudit.io.inputs import table_of, whole
from bayesaudit.io.sources import Source, Wanted
from bayesaudit.numerics.arrays import Mask, Positions


def load(data: Any) -> Any:
    """The data in memory: a DataFrame, a two-dimensional array, or a pair of those."""
    return whole(data, Wanted())


def count(data: Any) -> int:
    """The number of rows of what `load` returned."""
    return len(data[0] if isinstance(data, tuple) else data)


def take(data: Any, positions: Positions | Mask | slice) -> Any:
    """Some rows of what `load` returned."""
    if isinstance(data, tuple):
        return tuple(take(part, positions) for part in data)
    return data.iloc[positions] if isinstance(data, pd.DataFrame | pd.Series) else data[positions]


def complete_rows(data: Any, request: Request) -> Mask:
    """Which rows of what `load` returned have every value that a model reads."""
    table = table_of(data)
    kept = usable(outline(request, table), table)
    return np.ones(len(table), dtype=bool) if kept is None else kept


class CommonRows(Source):
    """Another source's blocks, less each row in which one of the models misses a value."""

    is_large = True

    def __init__(self, source: Source, requests: Sequence[Request]) -> None:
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
