"""The rows of a large input that every one of several models can use."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd

from bayesaudit.data.arrays import Array
from bayesaudit.data.rows import Request
from bayesaudit.data.sources import Source
from bayesaudit.data.tables import complete_rows


class CommonRows(Source):
    """Another source's blocks, less each row in which one of the models misses a value."""

    is_large = True

    def __init__(self, source: Source, requests: Sequence[Request]) -> None:
        self._source, self._requests = source, requests

    def frames(self) -> Iterator[pd.DataFrame]:
        return map(partial(_common, self._requests), self._source.frames())

    def reduce[T](self, work: Callable[[pd.DataFrame], T], merge: Callable[[T, T], T]) -> T:
        return self._source.reduce(partial(_worked, work, self._requests), merge)

    def counts(self) -> tuple[int, int]:
        """One pass: how many rows are left out, and how many there are."""
        dropped, total = self._source.reduce(partial(_counted, self._requests), operator.add)
        return int(dropped), int(total)


def _common(requests: Sequence[Request], frame: pd.DataFrame) -> pd.DataFrame:
    if not len(frame):
        return frame
    return frame[np.logical_and.reduce([complete_rows(frame, request) for request in requests])]


def _worked[T](
    work: Callable[[pd.DataFrame], T], requests: Sequence[Request], frame: pd.DataFrame
) -> T:
    return work(_common(requests, frame))


def _counted(requests: Sequence[Request], frame: pd.DataFrame) -> Array:
    return np.array([len(frame) - len(_common(requests, frame)), len(frame)])
