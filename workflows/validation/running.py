"""Running many fits: on all the cores where that pays, with a progress bar on a terminal."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from bayesaudit.data.rows import Rows
from bayesaudit.models.blocks import CELLS_IN_CACHE, map_shares, one_blas_thread

_WIDE = 300
_WORTH_A_THREAD = 0.02
"""Seconds. A quicker fit spends its time in Python, where threads only take turns."""


def with_progress[Item](items: Iterable[Item], total: int, title: str) -> Iterable[Item]:
    """The same items, counted on standard error if that is a terminal."""
    if not (sys.stderr and sys.stderr.isatty()):
        return items
    from tqdm import tqdm

    return tqdm(items, title, total, leave=False, unit="fit", delay=0.5)


def on_summaries(width: int) -> AbstractContextManager[Any]:
    """For decompositions of this many columns: BLAS's threads only slow the small ones down."""
    return one_blas_thread() if width < _WIDE else nullcontext()


def map_over_rows[Task, Result](
    work: Callable[[Task], Result], tasks: Sequence[Task], rows: Rows
) -> list[Result]:
    """Tasks that each read their own part of these rows, in threads if the parts are large."""
    if rows.predictors.size < len(tasks) * CELLS_IN_CACHE:
        return [work(task) for task in tasks]
    shares = map_shares(lambda share: [work(task) for task in share], tasks)
    return [result for share in shares for result in share]


def in_parallel[Task, Result](
    work: Callable[[Task], Result], tasks: Sequence[Task], *, threads: bool
) -> Iterator[Result]:
    """The results in order. Threads share the rows and the compiled samplers, which need no GIL."""
    for done, task in enumerate(tasks, start=1):
        started = time.perf_counter()
        yield work(task)
        # The first task also pays for imports and compiling, so it says little.
        if threads and 1 < done < len(tasks) and time.perf_counter() - started > _WORTH_A_THREAD:
            from joblib import Parallel, delayed

            with one_blas_thread():
                pool = Parallel(n_jobs=-1, require="sharedmem", return_as="generator")
                yield from pool(delayed(work)(rest) for rest in tasks[done:])
            return
