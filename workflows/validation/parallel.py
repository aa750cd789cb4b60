"""Running many tasks, on all the cores where that pays."""

import os
import time
from collections.abc import Callable, Iterator, Sequence

from bayesaudit.numerics.blocks import in_parallel, one_blas_thread

_MIN_THREADED_SECONDS = 0.02
"""Seconds. A quicker fit spends its time in Python, where threads only take turns."""


def results_of[Task, Value](
    work: Callable[[Task], Value], tasks: Sequence[Task], *, threads: bool | None = None
) -> Iterator[Value]:
    """The results in order. Unless ``threads`` says, threads take over once the tasks prove slow.

    They share the rows, and neither NumPy nor the compiled samplers need the GIL.
    """
    started = 0.0
    for done, task in enumerate(tasks):
        # The first task also pays for imports and compiling, so the clock starts after it.
        if done == 1:
            started = time.perf_counter()
        is_slow = done > 1 and time.perf_counter() - started > (done - 1) * _MIN_THREADED_SECONDS
        if (is_slow if threads is None else threads) and done + 1 < len(tasks):
            with one_blas_thread():
                yield from in_parallel(work, tasks[done:], os.cpu_count() or 1)
            return
        yield work(task)
