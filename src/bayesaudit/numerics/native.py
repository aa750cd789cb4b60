"""Compiled log densities, called by address.

Passing an address, not a function, lets every caller be compiled once and cached on disk,
whichever model it serves.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.compilation import Compiled, cfunc, intrinsic, jit

KERNEL_SIGNATURE = "float64(float64[::1], float64[::1], float64[::1])"


def kernel(function: Callable[[Vector, Vector, Vector], float]) -> Compiled:
    """Compile ``function(point, gradient, data) -> log density``; use its ``.address``.

    It must fill ``gradient``, write to nothing else (chains share ``data``), and never raise.
    """
    return cfunc(KERNEL_SIGNATURE, error_model="numpy")(function)


def packed(*parts: ArrayLike) -> Vector:
    """A kernel's ``data``: where each part begins, and then the parts, flattened."""
    flat = [np.ravel(each) for each in parts]
    return np.concatenate([np.cumsum([len(flat) + 1, *map(len, flat)]), *flat], dtype=np.float64)


def unsigned(*positions: Array) -> Vector:
    """Positions end to end, as a part for `packed`. Being unsigned, they need no test of sign."""
    flat = np.concatenate([[], *map(np.ravel, positions)]).astype(np.uint32)
    return np.append(flat, flat[: len(flat) % 2]).view(np.float64)


@jit
def part(data: Vector, at: int) -> Vector:
    """Inside a kernel: one of the parts that were `packed`."""
    return data[int(data[at]) : int(data[at + 1])]


@jit
def count_parts(data: Vector) -> int:
    """Inside a kernel: how many were `packed`."""
    return int(data[0]) - 1


@intrinsic
def call_kernel(typing_context: Any, address: Any, point: Any, gradient: Any, data: Any) -> Any:
    """Inside compiled code: call the kernel at ``address``."""
    from llvmlite import ir
    from numba import types

    vector = types.float64[::1]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [context.get_value_type(vector)] * 3)
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), arguments[1:])

    return types.float64(types.int64, vector, vector, vector), generate


@intrinsic
def doubles_at(typing_context: Any, address: Any) -> Any:
    """Inside compiled code: the pointer to doubles at ``address``, for `numba.carray`."""
    from llvmlite import ir
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], ir.DoubleType().as_pointer())

    return types.CPointer(types.float64)(types.int64), generate


@jit(nogil=True)
def evaluate(address: int, points: Matrix, data: Vector) -> tuple[Vector, Matrix]:
    """The kernel's values and gradients at each row of ``points``."""
    values = np.empty(len(points))
    gradients = np.empty_like(points)
    for row in range(len(points)):
        values[row] = call_kernel(address, points[row], gradients[row], data)
    return values, gradients


@jit(nogil=True, error_model="numpy")
def aligned(size: int, at: int) -> Vector:
    """Zeros, with a cache line starting ``at``: a load that straddles two takes twice as long."""
    buffer = np.zeros(size + 8)
    return buffer[-(np.intp(buffer.ctypes.data) // 8 + at) % 8 :][:size]


def _carray() -> Any:
    """Inside compiled code: `numba.carray`, for modules that do not import Numba."""
    import numba

    return numba.carray


carray = Compiled(_carray, _carray)


@jit
def uncounted(vector: Vector) -> Vector:
    """A view whose own views count no references, which threads would fight over.

    The caller must keep the vector alive.
    """
    return carray(doubles_at(np.int64(vector.ctypes.data)), len(vector))
