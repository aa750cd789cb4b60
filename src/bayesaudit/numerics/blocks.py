"""Work on rows in blocks that fit the cache, shared between the cores."""

from __future__ import annotations

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any

CELLS_IN_CACHE = 1 << 16
_MIN_ROWS = 64
_MIN_SHARED = 8
_limits: list[Any] = []
_limits_lock = threading.Lock()


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def blas_threads() -> int:
    """How many threads BLAS may use at this moment."""
    return max((library["num_threads"] for library in _blas().info()), default=1)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """A context in which BLAS keeps to one thread: on small matrices its threads only cost time.

    The limit is the whole process's. So whichever thread leaves last undoes the first limit.
    """
    with _limits_lock:
        _limits.append(_blas().limit(limits=1))
    try:
        yield
    finally:
        with _limits_lock:
            _limits.pop().restore_original_limits()


def row_blocks(
    n_rows: int, width: int, cells: int = 4 * CELLS_IN_CACHE, least: int = _MIN_ROWS
) -> list[slice]:
    """Slices that cover the rows, each about ``cells`` numbers when a row has ``width``."""
    step = max(least, cells // max(width, 1))
    return [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]


def _threads(n_items: int) -> int:
    """As many as BLAS may use, which is one inside another thread's work; one for a few items."""
    return blas_threads() if n_items >= _MIN_SHARED else 1


def _map[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    """BLAS is held to one thread meanwhile.

    On tall, thin blocks its own threads gain little, and leave the elementwise steps on one core.
    """
    if threads == 1:
        return [work(item) for item in items]
    with one_blas_thread(), ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))


def map_shares[Item, Result](
    work: Callable[[Sequence[Item]], Result], items: Sequence[Item]
) -> list[Result]:
    """Give each thread one run of the items, and return the results in order."""
    threads = _threads(len(items))
    if threads == 1:
        return [work(items)]
    step = -(-len(items) // threads)
    return _map(work, [items[at : at + step] for at in range(0, len(items), step)], threads)


def for_each_block[Result](
    work: Callable[[slice], Result], blocks: Sequence[slice]
) -> list[Result]:
    """The results of ``work`` on every block, from all cores. Ctrl-C drops the blocks not begun."""
    return _map(work, blocks, _threads(len(blocks)))


def in_parallel[T, R](work: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """The results in order, with no more items in hand than keep the threads busy.

    Each runs in the caller's context, and so shares its progress line.
    """
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(copy_context().run, work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
