"""The rows of a large input that every one of several models can use."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd

from bayesaudit.data.rows import Request
from bayesaudit.data.sources import Source
from bayesaudit.data.tables import complete_rows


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
