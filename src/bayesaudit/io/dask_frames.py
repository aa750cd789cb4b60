"""A Dask DataFrame: the work goes to the partitions, and only summaries come back."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

import pandas as pd

from bayesaudit.io.aggregates import END_ROWS, TableSketch
from bayesaudit.io.selection import ColumnSelection
from bayesaudit.io.sources import TableSource, within

FAN_IN = 8
"""How many results one task merges."""


class DaskFrame(TableSource):
    """Runs on whichever Dask scheduler or cluster is active."""

    is_large = True

    def __init__(self, frame: Any, selection: ColumnSelection) -> None:
        super().__init__(selection)
        frame = frame.to_frame() if frame.ndim == 1 else frame
        header = [str(name) for name in frame.columns]
        positions = selection.positions(header)
        self._width = len(positions)
        positions += [
            at for at in selection.label_positions(header) if frame.dtypes.iloc[at].kind == "O"
        ]
        self.frame = frame[[frame.columns[at] for at in positions]]

    @functools.cached_property
    def _partitions(self) -> list[Any]:
        import dask

        parts = self.frame.to_delayed()
        if not self._has_searched:
            first, last = dask.compute(parts[0].head(2 * END_ROWS), parts[-1].tail(2 * END_ROWS))
            self._find_totals(first, 0, (0,))
            self._find_totals(last, -len(last), (-1,))
        self._has_searched = True
        if self._kept is None and self._width == len(self.frame.columns):
            return parts
        trim = dask.delayed(functools.partial(_trimmed, self._kept, self._width), name="trim")
        starts = accumulate(self._lengths or [0] * len(parts), initial=0)
        return list(map(trim, parts, starts))

    def sketch(self, work: Callable[[pd.DataFrame], TableSketch]) -> TableSketch:
        return _reduced(self.frame.to_delayed(), work, TableSketch.merged)

    def blocks(self) -> Iterator[pd.DataFrame]:
        return (partition.compute() for partition in self.frame.to_delayed())

    def sample(self) -> pd.DataFrame:
        dtypes = self.frame.dtypes.iloc[: self._width]
        if all(dtype.kind in "fiub" or dtype == "category" for dtype in dtypes):
            return pd.DataFrame({name: pd.Series(dtype=dtype) for name, dtype in dtypes.items()})
        for partition in self._partitions:
            if len(head := partition.head(10_000).compute()):
                break
        return head

    def reduce[T](self, work: Callable[[pd.DataFrame], T], merge: Callable[[T, T], T]) -> T:
        return _reduced(self._partitions, work, merge)


def _trimmed(
    kept: range | None, width: int | None, frame: pd.DataFrame, start: int
) -> pd.DataFrame:
    return within(kept, frame, start).iloc[:, :width]


def _reduced[T](parts: list[Any], work: Callable[..., T], merge: Callable[[T, T], T]) -> T:
    """The tree is fixed, so the result does not depend on which worker does what, or dies."""
    import dask

    summarise = dask.delayed(work, name="summarise")
    combine = dask.delayed(functools.partial(functools.reduce, merge), name="merge")
    layer = [summarise(part) for part in parts]
    while len(layer) > 1:
        layer = [combine(layer[at : at + FAN_IN]) for at in range(0, len(layer), FAN_IN)]
    return layer[0].compute()
