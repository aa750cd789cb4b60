"""A Numba type for `WIDTH` numbers that are worked on at once, with the usual operators.

A loop over rows that Numba vectorises by itself sends every intermediate through memory. These
stay in registers, and LLVM fits them to whatever vectors the processor has. A comparison gives 1
or 0 in each lane. Importing this loads Numba, so import it late.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 32
"""Several registers' worth, so that one need not wait for the result of another."""
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_MAY_FUSE = ("contract",)


class _Lanes(types.Type):
    pass


_LANES = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _spread(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(_VECTOR(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _define(function: Any, generate: Any) -> None:
    """Let ``function`` take lanes and lanes, or lanes and a float."""
    pairs = (_LANES, _LANES), (_LANES, types.float64), (types.float64, _LANES)
    type_callable(function)(lambda _: lambda x, y: _LANES if (x, y) in pairs else None)
    for pair in pairs:
        lower_builtin(function, *pair)(
            lambda _, builder, __, both: generate(builder, *(_spread(builder, v) for v in both))
        )


_define(operator.add, lambda builder, x, y: builder.fadd(x, y, flags=_MAY_FUSE))
_define(operator.sub, lambda builder, x, y: builder.fsub(x, y, flags=_MAY_FUSE))
_define(operator.mul, lambda builder, x, y: builder.fmul(x, y, flags=_MAY_FUSE))
_define(operator.truediv, lambda builder, x, y: builder.fdiv(x, y))
_define(max, lambda builder, x, y: builder.select(builder.fcmp_ordered(">", x, y), x, y))
_define(operator.gt, lambda builder, x, y: builder.uitofp(builder.fcmp_ordered(">", x, y), _VECTOR))


@intrinsic
def filled(typing_context: Any, value: Any) -> Any:
    """Lanes that all hold one number."""
    return _LANES(types.float64), lambda _, builder, __, given: _spread(builder, given[0])


def _address(context: Any, builder: Any, signature: Any, given: Any) -> Any:
    matrix = context.make_array(signature.args[0])(context, builder, given[0])
    first = cgutils.get_item_pointer(context, builder, signature.args[0], matrix, given[1:3])
    return builder.bitcast(first, _VECTOR.as_pointer())


@intrinsic
def load(typing_context: Any, matrix: Any, row: Any, start: Any) -> Any:
    """``matrix[row, start : start + WIDTH]``, which must lie within a C-ordered matrix."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.load(_address(context, builder, signature, given), align=8)

    return _LANES(matrix, types.intp, types.intp), generate


@intrinsic
def store(typing_context: Any, matrix: Any, row: Any, start: Any, lanes: Any) -> Any:
    """The reverse of `load`."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        builder.store(given[3], _address(context, builder, signature, given), align=8)

    return types.void(matrix, types.intp, types.intp, _LANES), generate


@intrinsic
def summed(typing_context: Any, lanes: Any) -> Any:
    """The sum over the lanes."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType(), _VECTOR])
        add = cgutils.get_or_insert_function(
            builder.module, kind, f"llvm.vector.reduce.fadd.v{WIDTH}f64"
        )
        return builder.call(add, [ir.DoubleType()(-0.0), given[0]], fastmath=("reassoc",))

    return types.float64(_LANES), generate
