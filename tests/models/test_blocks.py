import time

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from bayesaudit.numerics.blocks import for_each_block, map_shares, one_blas_thread, row_blocks


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("n_rows", [0, 1, 513, 5000])
def test_every_row_is_visited_once_and_shares_come_in_order(threads, n_rows):
    visits, blocks = np.zeros(n_rows), row_blocks(n_rows, 1, 64)

    def visit(block):
        visits[block] += 1

    with threadpool_limits(threads):
        for_each_block(visit, blocks)
        shares = map_shares(list, blocks)

    assert (visits == 1).all()
    assert sum(shares, []) == blocks


def test_an_interrupt_drops_the_blocks_that_have_not_begun():
    begun, blocks = [], row_blocks(64_000, 1, 64)

    def work(block):
        begun.append(block)
        if block.start == 0:
            raise KeyboardInterrupt
        time.sleep(0.01)

    with threadpool_limits(2), pytest.raises(KeyboardInterrupt):
        for_each_block(work, blocks)

    assert len(begun) < len(blocks) / 2


def test_overlapping_limits_give_blas_its_threads_back():
    def threads():
        return max(each["num_threads"] for each in threadpool_info() if "numpy" in each["filepath"])

    # As two of the user's threads would: the first to enter is the first to leave.
    first, second = one_blas_thread(), one_blas_thread()
    with threadpool_limits(2):
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert threads() == 1
        second.__exit__(None, None, None)
        assert threads() == 2
