"""Calls to PyTensor's compiled functions by address, from kernels that are compiled once ever.

Every such function maps ``(point, floats, integers)`` to one vector. The last two are the same
buffer, whose first slots are a header.
"""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from bayesaudit.numerics.arrays import Matrix, Positions, Vector
from bayesaudit.numerics.compilation import jit
from bayesaudit.numerics.native import kernel

ADDRESS, CONSTANT, HEADER = 0, 1, 2
"""The slots for the function's address and a constant added to a log density, and their count."""

_MAX_READ_AHEAD_CELLS = 1 << 24
_VECTOR = types.float64[::1]
ARGUMENTS = (_VECTOR, _VECTOR, types.int64[::1])
_RESULT = types.UniTuple(types.float64[:], 1)


@intrinsic
def _call(typing_context: Any, address: Any, point: Any, floats: Any, integers: Any) -> Any:
    """The function's vector, or an empty one if it raised, as a failed factorisation may."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = context.call_conv.get_function_type(_RESULT, ARGUMENTS)
        function = builder.inttoptr(arguments[0], kind.as_pointer())
        status, result = context.call_conv.call_function(
            builder, function, _RESULT, ARGUMENTS, arguments[1:]
        )
        return builder.select(status.is_error, cgutils.get_null_value(result.type), result)

    return _RESULT(types.int64, *ARGUMENTS), generate


@kernel
def density_kernel(point: Vector, gradient: Vector, data: Vector) -> float:
    """For a function whose vector is a log density followed by its gradient."""
    integers = data.view(np.int64)
    result = _call(integers[ADDRESS], point, data, integers)[0]
    if len(result) == 0:
        gradient[:] = 0.0
        return -np.inf
    for position in range(len(gradient)):
        gradient[position] = result[position + 1]
    return result[0] + data[CONSTANT]


@jit(nogil=True)
def gather(points: Matrix, data: Vector, positions: Positions) -> Matrix:
    """Shape (points, positions): those entries of the function's vector, NaN where it raised."""
    integers = data.view(np.int64)
    gathered = np.empty((len(points), len(positions)))
    for row in range(len(points)):
        result = _call(integers[ADDRESS], points[row], data, integers)[0]
        for column in range(len(positions)):
            gathered[row, column] = result[positions[column]] if len(result) else np.nan
    return gathered


def read_ahead(points: Matrix, data: Vector, length: int) -> Callable[[Positions], Matrix]:
    """`gather` from a vector of this length, for one small block of positions after another.

    The function can only give all its entries at once. So a request also keeps those that follow
    it, up to a fixed number of cells.
    """
    held = threading.local()

    def entries(wanted: Positions) -> Matrix:
        if len(wanted) < 2 or (np.diff(wanted) != 1).any():
            return gather(points, data, wanted)
        start, stop = int(wanted[0]), int(wanted[-1]) + 1
        first, window = getattr(held, "window", (0, np.empty((0, 0))))
        if start < first or stop > first + window.shape[1]:
            blocks = max(_MAX_READ_AHEAD_CELLS // (len(points) * len(wanted)), 1)
            ahead = np.arange(start, min(start + blocks * len(wanted), length))
            first, window = held.window = start, gather(points, data, ahead)
        return window[:, start - first : stop - first].copy()

    return entries
