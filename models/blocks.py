"""Work on rows in blocks that fit the cache, shared between the cores."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

CELLS_IN_CACHE = 1 << 16
_LEAST_ROWS = 64


def row_blocks(n_rows: int, width: int, cells: int = 4 * CELLS_IN_CACHE) -> list[slice]:
    """Slices that cover the rows, each about ``cells`` numbers when a row has ``width``."""
    step = max(_LEAST_ROWS, cells // max(width, 1))
    return [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def one_blas_thread() -> Any:
    """A context in which BLAS keeps to one thread: on small matrices its threads only cost time."""
    return _blas().limit(limits=1)


def map_shares[Item, Result](
    work: Callable[[Sequence[Item]], Result], items: Sequence[Item]
) -> list[Result]:
    """Give each thread one run of the items, and return the results in order.

    It takes as many threads as BLAS may use, and holds BLAS to one meanwhile: on tall, thin
    blocks BLAS's own threads gain little, and they leave the elementwise steps on one core.
    """
    if len(items) < 8:
        return [work(items)]
    threads = max((library["num_threads"] for library in _blas().info()), default=1)
    step = -(-len(items) // threads)
    shares = [items[start : start + step] for start in range(0, len(items), step)]
    if len(shares) == 1:
        return [work(items)]
    with one_blas_thread(), ThreadPoolExecutor(len(shares)) as pool:
        return list(pool.map(work, shares))


def for_each_block(work: Callable[[slice], None], blocks: Sequence[slice]) -> None:
    """Run ``work`` on every block, on all cores. It writes its own results."""
    map_shares(lambda share: list(map(work, share)), blocks)
