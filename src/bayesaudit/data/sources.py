"""What is asked of a file or a cluster, and what each of them can do."""

from __future__ import annotations

import functools
import unicodedata
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from bayesaudit.data.files import File
from bayesaudit.data.nodes import Level
from bayesaudit.errors import InputError

BLOCK_BYTES = 16 << 20
MOST_WHOLE_BYTES = 64 << 20
"""A file that holds more is read in blocks."""


@dataclass(frozen=True)
class Wanted:
    """The columns to read."""

    names: tuple[str, ...] = ()
    takes_all: bool = False
    """Whether to read the other columns too."""
    levels: Mapping[str, tuple[Level, ...]] = field(default_factory=dict)
    """For each column of labels, the categories that are known already, if any."""
    keeps_empty_rows: bool = False
    """Predictions must line up with the rows of their input."""
    verbatim: tuple[str, ...] = ()
    """Columns of a text file or a sheet to leave as they were written, such as 007."""

    def renamed(self, header: Sequence[str]) -> list[str]:
        """A header in the model's spelling, where only case, spaces or underscores differ."""
        names = list(header)
        absent = set(self.names).difference(names)
        if absent:
            asked, free = set(self.names), dict[str, list[int]]()
            for position, name in enumerate(names):
                if name not in asked:
                    free.setdefault(_loosely(name), []).append(position)
            for name in sorted(absent):
                if len(positions := free.pop(_loosely(name), [])) == 1:
                    names[positions[0]] = name
        return names

    def positions(self, header: Sequence[str]) -> list[int]:
        """Which columns to read: all if one is absent, so that the error can offer another."""
        asked = set(self.names)
        takes_all = self.takes_all or not asked or not asked.issubset(header)
        return [at for at, name in enumerate(header) if name and (takes_all or name in asked)]


def _loosely(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", " ").split())


class Source(ABC):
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
        frame = frames[0] if len(frames) == 1 else pd.concat(frames)
        frame.attrs = frames[-1].attrs
        return frame

    def sample(self) -> pd.DataFrame:
        """Some early rows, which show what each column holds."""
        return next(self.filled_frames())

    def reduce[T](self, work: Callable[[pd.DataFrame], T], merge: Callable[[T, T], T]) -> T:
        """Work on each block and merge the results. The next block is read meanwhile."""
        return functools.reduce(merge, map(work, read_ahead(self.frames())))

    def sparing(self, width: int) -> AbstractContextManager[object]:
        """A context for work on rows of this width, in which reading gets the cores it needs."""
        return nullcontext()


def read_ahead(frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """The same frames, each made in another thread while the last is in use."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, frames, None)
        while (frame := coming.result()) is not None:
            coming = thread.submit(next, frames, None)
            yield frame


def in_parallel[T, R](work: Callable[[T], R], items: Iterator[T], threads: int) -> Iterator[R]:
    """The results in order, with no more items in hand than keep the threads busy."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class FileSource(Source):
    """A source whose passes must all see the same file."""

    def __init__(self, file: File, wanted: Wanted) -> None:
        self.file, self.wanted, self._version = file, wanted, file.version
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


class FrameSource(Source):
    """A frame in memory whose design would not fit there."""

    is_large = True

    def __init__(self, frame: pd.DataFrame) -> None:
        # Copy-on-write keeps this as it is, whatever the user does to theirs.
        self.frame = frame.copy(deep=False)

    def frames(self) -> Iterator[pd.DataFrame]:
        yield self.frame
