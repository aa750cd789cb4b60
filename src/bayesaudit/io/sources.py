"""Rows that are read in blocks, from a file, a cluster or a table, less any totals."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain
from typing import Any

import pandas as pd

from bayesaudit.errors import InputError
from bayesaudit.io.aggregates import (
    END_ROWS,
    MAX_GROUP_ROWS,
    MAX_RUN,
    Ends,
    TableSketch,
    outer_rows,
)
from bayesaudit.io.files import File
from bayesaudit.io.selection import ColumnSelection

BLOCK_BYTES = 16 << 20
MAX_WHOLE_BYTES = 64 << 20
"""A file that holds more is read in blocks."""


class DataSource(ABC):
    """Rows that can be read more than once, whole or in blocks."""

    is_large: bool

    @abstractmethod
    def frames(self) -> Iterator[pd.DataFrame]:
        """The blocks in order. There is at least one, though it may be empty."""

    def filled_frames(self) -> Iterator[pd.DataFrame]:
        """The blocks that have rows, or else an empty one."""
        has_rows = False
        for frame in self.frames():
            if len(frame):
                has_rows = True
                yield frame
        if not has_rows:
            yield frame

    def whole(self) -> pd.DataFrame:
        """All the rows."""
        frames = list(self.filled_frames())
        frame = _joined(frames)
        frame.attrs = frames[-1].attrs
        return frame

    def sample(self) -> pd.DataFrame:
        """Some early rows, which show what each column holds."""
        return next(self.filled_frames())

    def reduce[T](self, work: Callable[[pd.DataFrame], T], merge: Callable[[T, T], T]) -> T:
        """Work on each block and merge the results. The next block is read meanwhile."""
        return functools.reduce(merge, map(work, read_ahead(self.frames())))

    def blas_limit(self, width: int) -> AbstractContextManager[object]:
        """A context for work on rows of this width, in which reading gets the cores it needs."""
        return nullcontext()


def read_ahead(frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """The same frames, each made in another thread while the last is in use."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, frames, None)
        while (frame := coming.result()) is not None:
            coming = thread.submit(next, frames, None)
            yield frame


class TableSource(DataSource):
    """A user's table, less any rows at its ends that are arithmetic on the others."""

    def __init__(self, selection: ColumnSelection) -> None:
        self.selection, self._has_searched = selection, selection.keeps_empty_rows
        self._kept: range | None = None
        self._lengths: tuple[int, ...] = ()
        self._width: int | None = None
        """How many of a block's columns are data. Any others are its `label_positions`."""

    @abstractmethod
    def blocks(self) -> Iterator[pd.DataFrame]:
        """All the rows. There is at least one block, though it may be empty."""

    def sketch(self, work: Callable[[pd.DataFrame], TableSketch]) -> TableSketch:
        """One more pass over all the rows."""
        return functools.reduce(TableSketch.merged, map(work, self.blocks()))

    def frames(self) -> Iterator[pd.DataFrame]:
        waiting, done = deque[pd.DataFrame](), 0
        for block in chain(self.blocks(), [None]):
            waiting += [] if block is None else [block]
            if block is None and not self._has_searched:
                self._find_totals(_joined(waiting), done, (-1,) if done else (0, -1))
                self._has_searched = True
            # A block waits until enough rows follow it to show that it holds no closing total.
            while waiting and (
                block is None or sum(map(len, waiting)) - len(waiting[0]) >= END_ROWS
            ):
                if not (done or self._has_searched):
                    self._find_totals(_joined(waiting), done, (0,))
                yield within(self._kept, waiting[0], done).iloc[:, : self._width]
                done += len(waiting.popleft())

    def _find_totals(self, rows: pd.DataFrame, start: int, ends: tuple[int, ...]) -> None:
        """Examine rows from the top (0), the bottom (-1) or both, which begin at ``start``."""
        positions = self.selection.examined(rows)
        seen = Ends.of(outer := outer_rows(rows, MAX_GROUP_ROWS), positions)
        if self._kept is None and any(map(seen.stands_out, ends)):
            sketch = self.sketch(functools.partial(TableSketch.of, positions))
            self._kept, self._lengths = sketch.kept(positions), sketch.lengths
        kept = within(self._kept, rows, start if start >= 0 else sum(self._lengths) + start)
        if len(ends) == 1:  # The other end may hold a total that is yet to be found.
            kept = kept.iloc[MAX_RUN:] if ends[0] else kept.iloc[:-MAX_RUN]
        if kept is not rows:
            seen = Ends.of(outer := outer_rows(kept, MAX_GROUP_ROWS), positions)
        seen.refuse_inner_total(outer)
        for end in ends:
            seen.refuse_subtotals(outer, -1 if end else 1)


def _joined(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    return frames[0] if len(frames) == 1 else pd.concat(frames)


def within(kept: range | None, frame: pd.DataFrame, start: int) -> pd.DataFrame:
    """The kept rows of a block that starts here."""
    if kept is None or kept.start <= start <= kept.stop - len(frame):
        return frame
    return frame.iloc[max(kept.start - start, 0) : max(kept.stop - start, 0)].infer_objects()


class FileSource(TableSource):
    """A source whose passes must all see the same file."""

    def __init__(self, file: File, selection: ColumnSelection) -> None:
        super().__init__(selection)
        self.file, self._version = file, file.version
        if self._version and not self._version[0]:
            raise InputError(f"The file '{file.path.name}' is empty. Export it again.")

    @contextmanager
    def reading(self, *faults: Any) -> Iterator[None]:
        """Turn what a reader raises at a damaged file into an `InputError`."""
        name = self.file.path.name
        if self.file.version != self._version:
            raise InputError(f"The file '{name}' has changed since it was fitted. Fit it again.")
        try:
            yield
        except InputError:
            raise
        except UnicodeError:
            raise InputError(
                f"The text of '{name}' is not all in one known encoding. Save it as UTF-8, or "
                "name its encoding with ba.read(path, encoding=...) or --encoding."
            ) from None
        except (OSError, EOFError, *faults) as error:
            raise InputError(
                f"The file '{name}' can't be read: {str(error)[:200].rstrip('.')}. Check that it "
                "is whole, and of the kind that its name says."
            ) from None


class FrameSource(TableSource):
    """A frame in memory. By default all its rows are data."""

    is_large = True

    def __init__(self, frame: pd.DataFrame, selection: ColumnSelection | None = None) -> None:
        super().__init__(selection or ColumnSelection(keeps_empty_rows=True))
        # Copy-on-write keeps this as it is, whatever the user does to theirs.
        self.frame = frame.copy(deep=False)

    def blocks(self) -> Iterator[pd.DataFrame]:
        yield self.frame

    def kept(self) -> range:
        """The rows that are data."""
        self._find_totals(self.frame, 0, (0, -1))
        return range(len(self.frame)) if self._kept is None else self._kept
