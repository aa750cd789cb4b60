"""How many threads BLAS may use."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_limits: list[Any] = []
_limits_lock = threading.Lock()


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def blas_threads() -> int:
    """Its limit at this moment."""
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
