"""A Dask DataFrame: the work goes to the partitions, and only summaries come back."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import dask
import pandas as pd

from bayesaudit.data.sources import Source, Wanted

FAN_IN = 8
"""How many results one task merges."""


class DaskFrame(Source):
    """Runs on whichever Dask scheduler or cluster is active."""

    is_large = True

    def __init__(self, frame: Any, wanted: Wanted) -> None:
        frame = frame.to_frame() if frame.ndim == 1 else frame
        positions = wanted.positions([str(name) for name in frame.columns])
        self.frame = frame[[frame.columns[at] for at in positions]]

    @functools.cached_property
    def _partitions(self) -> list[Any]:
        return self.frame.to_delayed()

    def frames(self) -> Iterator[pd.DataFrame]:
        return (partition.compute() for partition in self._partitions)

    def whole(self) -> pd.DataFrame:
        return self.frame.compute()

    def sample(self) -> pd.DataFrame:
        dtypes = self.frame.dtypes
        if all(dtype.kind in "fiub" or dtype == "category" for dtype in dtypes):
            return pd.DataFrame({name: pd.Series(dtype=dtype) for name, dtype in dtypes.items()})
        for partition in self._partitions:
            if len(head := partition.head(10_000).compute()):
                break
        return head

    def reduce[T](self, work: Callable[[pd.DataFrame], T], merge: Callable[[T, T], T]) -> T:
        """The tree is fixed, so the result does not depend on which worker does what, or dies."""
        summarise = dask.delayed(work, name="summarise")
        combine = dask.delayed(functools.partial(functools.reduce, merge), name="merge")
        layer = [summarise(partition) for partition in self._partitions]
        while len(layer) > 1:
            layer = [combine(layer[at : at + FAN_IN]) for at in range(0, len(layer), FAN_IN)]
        return layer[0].compute()
