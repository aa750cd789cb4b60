"""The inner loops on one sparse row: ``weights`` at rising ``columns``, from start to stop.

Where the columns have no gaps to look up, a loop runs on vector registers. Unsigned positions
spare it the test for negative ones.
"""

import numpy as np

from bayesaudit.numerics.arrays import Positions, Vector
from bayesaudit.numerics.compilation import jit

compiled = jit(nogil=True, error_model="numpy")
inner = jit(error_model="numpy", _nrt=False)
"""For a function that allocates nothing. Counting its arrays' references would outweigh it."""
_in_any_order = inner(fastmath={"reassoc", "contract"})

_MIN_RUN = 8


@_in_any_order
def run_length(columns: Positions, start: int, stop: int) -> int:
    """How many of the columns, from the first on, can be taken as one long run; or else 0."""
    if stop - start < _MIN_RUN or columns[start + _MIN_RUN - 1] >= columns[start] + _MIN_RUN:
        return 0
    length = stop - start
    while columns[start + length - 1] >= columns[start] + length:
        length = max(length // 2, _MIN_RUN)
    return length


@_in_any_order
def dot(weights: Vector, columns: Positions, start: int, stop: int, x: Vector) -> float:
    """The row times x."""
    total = 0.0
    while start < stop:
        first, column = np.uint64(start), np.uint64(columns[np.uint64(start)])
        length = run_length(columns, start, stop)
        if length:
            for at in range(np.uint64(0), np.uint64(length)):
                total += weights[first + at] * x[column + at]
        else:
            total += weights[first] * x[column]
        start += max(length, 1)
    return total


@_in_any_order
def add_to(
    weights: Vector, columns: Positions, start: int, stop: int, x: Vector, times: float
) -> None:
    """Add a multiple of the row to x."""
    while start < stop:
        first, column = np.uint64(start), np.uint64(columns[np.uint64(start)])
        length = run_length(columns, start, stop)
        if length:
            for at in range(np.uint64(0), np.uint64(length)):
                x[column + at] += times * weights[first + at]
        else:
            x[column] += times * weights[first]
        start += max(length, 1)
