"""A PyTensor graph as native code that holds no data, called from kernels compiled once ever.

Every such function maps ``(point, floats, integers)`` to one vector, and is called by its address.
The last two are the same buffer, whose first slots are a header.
"""

import math
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pymc.pytensorf import rewrite_pregrad
from pytensor import scalar
from pytensor.compile.ops import ViewOp
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Constant
from pytensor.graph.op import Op
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.basic import Alloc, AllocEmpty
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.special import XLog1PY, XLogY
from pytensor.tensor.type import DenseTensorType

from bayesaudit.errors import InputError, quoted
from bayesaudit.models.pymc.evaluation import Batch
from bayesaudit.models.pymc.tensors import Tensor, operation, piece, quietly, rewritten
from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector
from bayesaudit.numerics.compilation import jit
from bayesaudit.numerics.native import kernel

_MAX_SHAPE_SIZE = 8
"""Whole-number constants up to this size may be shapes, which the compiler has to see."""

# One for all functions: SciPy's integrators keep global state.
_RUNNING = threading.RLock()

_ADDRESS, _CONSTANT, _HEADER = 0, 1, 2
"""The slots for the function's address and a constant added to a log density, and their count."""

_MAX_READ_AHEAD_CELLS = 1 << 24
_VECTOR = types.float64[::1]
_ARGUMENTS = (_VECTOR, _VECTOR, types.int64[::1])
_RESULT = types.UniTuple(types.float64[:], 1)


class Program:
    """``output`` as a compiled function of the float64 vector ``point``.

    ``inputs`` are the graph's other free variables. They, its constant arrays, and whatever
    depends on those alone are worked out once, by `packed`, and passed as data. So one
    compilation, which PyTensor keeps on disk, serves all data of the same shapes.

    With ``gradient``, the output is a log density, and the function also gives its gradient.
    ``is_sum`` says that it sums over states, some of which may be impossible.
    An exception in a Python operation is put in ``errors``.
    """

    def __init__(
        self,
        point: Tensor,
        inputs: Sequence[Tensor],
        output: Tensor,
        *,
        gradient: bool = False,
        is_sum: bool = False,
        errors: list[Exception] | None = None,
    ) -> None:
        self._errors = [] if errors is None else errors
        with quietly():
            (checked,) = rewritten([output], local_check_parameter_to_ninf_switch)
            output = rewrite_pregrad(checked)
            fixed = _fixed_parts(point, output)
            self._leaves = [part.type() for part in fixed]
            self._fixed_values = Batch([], inputs, fixed)
            output = clone_replace(output, dict(zip(fixed, self._leaves, strict=True)))
            if is_sum:
                output = _with_finite_gradients(output, point)
            if gradient:
                output = pt.concatenate([output[None], _gradient(output, point)])
        self._point, self._output = point, output.astype("float64")
        self._compiled: dict[tuple[tuple[int, ...], ...], tuple[Any, int]] = {}

    def __getstate__(self) -> dict[str, Any]:
        """An address means nothing in another process."""
        return vars(self) | {"_compiled": {}}

    def packed(self, values: Sequence[Array], constant: float = 0.0) -> Vector:
        """The data vector for these values of the inputs. The first call compiles."""
        with quietly():
            parts = self._fixed_values.once([], values)
            shapes = tuple(part.shape for part in parts)
            if shapes not in self._compiled:
                self._compiled[shapes] = self._compile(shapes)
        data = np.empty(_HEADER + sum(part.size for part in parts))
        integers = data.view(np.int64)
        integers[_ADDRESS], data[_CONSTANT] = self._compiled[shapes][1], constant
        start = _HEADER
        for part in parts:
            (data if part.dtype.kind == "f" else integers)[start : start + part.size] = part.ravel()
            start += part.size
        return data

    def _compile(self, shapes: tuple[tuple[int, ...], ...]) -> tuple[Any, int]:
        """The compiled function, which must be kept alive, and its address."""
        floats, integers = pt.dvector("floats"), pt.lvector("integers")
        unpacked, start = {}, _HEADER
        for leaf, shape in zip(self._leaves, shapes, strict=True):
            source = floats if leaf.dtype.startswith("float") else integers
            unpacked[leaf] = piece(source, start, shape).astype(leaf.dtype)
            start += math.prod(shape)
        with warnings.catch_warnings(record=True) as remarks:
            warnings.simplefilter("always")
            function = pytensor.function(
                [self._point, floats, integers],
                [clone_replace(self._output, unpacked)],
                mode="NUMBA",
                on_unused_input="ignore",
            )
        dispatcher = function.vm.jit_fn
        # PyTensor has no other way to tell, and warns however deep in the graph the operation is.
        if any("object mode" in str(remark.message) for remark in remarks):
            dispatcher = _guarded(dispatcher, self._errors)
        # A function that can be cached takes *args. Native code passes them alike either way.
        is_starred = dispatcher.py_func.__code__.co_argcount == 0
        signature = (types.Tuple(_ARGUMENTS),) if is_starred else _ARGUMENTS
        dispatcher.compile(signature)
        compiled = dispatcher.overloads[signature]
        return dispatcher, compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def _gradient(output: Tensor, point: Tensor) -> Tensor:
    try:
        return pytensor.grad(output, point, disconnected_inputs="ignore")
    except (NotImplementedError, NullTypeGradError) as error:
        ops = (node.op for node in toposort([output]))
        names = dict.fromkeys(str(op) for op in ops if not _has_gradient(op))
        raise InputError(
            f"The model's operation {quoted(names) or f'({error})'} has no gradient, and every "
            "method here needs one. Give the Op a pullback method, or write it with "
            "pytensor.tensor."
        ) from None


class _FiniteGradient(ViewOp):
    """The identity, whose gradient is zero where it would not be finite."""

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Tensor]:
        return [pt.switch(abs(each) < np.inf, each, 0.0) for each in cotangents]


def _with_finite_gradients(output: Tensor, point: Tensor) -> Tensor:
    """An impossible state, such as a rate of 0 for a count of 3, would add 0 × ∞ to a gradient."""
    new = {point: point}
    for node in toposort([output]):
        if new.keys().isdisjoint(node.inputs):
            continue
        inputs = [new.get(part, part) for part in node.inputs]
        is_plain = isinstance(operation(node), scalar.Add | scalar.Sub | scalar.Neg | scalar.Switch)
        if isinstance(node.op, Elemwise | XLogY | XLog1PY) and not is_plain:
            # At full size, or the states would be summed before the NaN is dropped.
            inputs = [
                _FiniteGradient()(whole) if part in new and "float" in part.dtype else own
                for part, own, whole in zip(
                    node.inputs, inputs, pt.broadcast_arrays(*inputs), strict=True
                )
            ]
        copy = node.clone_with_new_inputs(inputs, strict=False)
        new.update(zip(node.outputs, copy.outputs, strict=True))
    return new.get(output, output)


def _has_gradient(op: Op) -> bool:
    return any(
        getattr(type(op), way) is not getattr(Op, way) for way in ("pullback", "L_op", "grad")
    )


def _fixed_parts(point: Tensor, output: Tensor) -> list[Tensor]:
    """The largest parts of the graph that are data: they don't depend on the point."""
    moving = {point}
    for node in toposort([output]):
        if not moving.isdisjoint(node.inputs):
            moving.update(node.outputs)
    fixed = {part for part in ancestors([output]) if part not in moving and _is_data(part)}
    return [part for part in ancestors([output], blockers=fixed) if part in fixed]


def _is_data(variable: Tensor) -> bool:
    if not isinstance(variable.type, DenseTensorType):
        return False
    if isinstance(variable, Constant):
        return variable.data.size > (1 if variable.dtype.startswith("float") else _MAX_SHAPE_SIZE)
    # Views and fills cost less to redo than to read.
    return not (variable.owner and isinstance(variable.owner.op, DimShuffle | Alloc | AllocEmpty))


def _guarded(function: Any, errors: list[Exception]) -> Any:
    """A function that calls back into Python, as `pm.ode` and a user's own Op do.

    Such code is seldom safe on several threads, so one runs it at a time. Its exceptions can't pass
    through a native sampler, so the first is put in ``errors``.
    """

    def call(point: Vector, floats: Vector, integers: Positions) -> Vector:
        with _RUNNING:
            try:
                return function(point, floats, integers)[0]
            # As in compiled code, these mean a density of zero.
            except (np.linalg.LinAlgError, OverflowError):
                pass
            except Exception as error:
                errors[:] = errors or [error]
        return np.empty(0)

    @numba.njit
    def native(point: Vector, floats: Vector, integers: Positions) -> tuple[Vector]:
        with numba.objmode(result="float64[:]"):
            result = call(point, floats, integers)
        return (result,)

    return native


@intrinsic
def _call(typing_context: Any, address: Any, point: Any, floats: Any, integers: Any) -> Any:
    """The function's vector, or an empty one if it raised, as a failed factorisation may."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = context.call_conv.get_function_type(_RESULT, _ARGUMENTS)
        function = builder.inttoptr(arguments[0], kind.as_pointer())
        status, result = context.call_conv.call_function(
            builder, function, _RESULT, _ARGUMENTS, arguments[1:]
        )
        return builder.select(status.is_error, cgutils.get_null_value(result.type), result)

    return _RESULT(types.int64, *_ARGUMENTS), generate


@kernel
def program_kernel(point: Vector, gradient: Vector, data: Vector) -> float:
    """For a function whose vector is a log density followed by its gradient."""
    integers = data.view(np.int64)
    result = _call(integers[_ADDRESS], point, data, integers)[0]
    if len(result) == 0:
        gradient[:] = 0.0
        return -np.inf
    for position in range(len(gradient)):
        gradient[position] = result[position + 1]
    return result[0] + data[_CONSTANT]


@jit(nogil=True)
def _gather(points: Matrix, data: Vector, positions: Positions) -> Matrix:
    """Shape (points, positions): those entries of the function's vector, NaN where it raised."""
    integers = data.view(np.int64)
    gathered = np.empty((len(points), len(positions)))
    for row in range(len(points)):
        result = _call(integers[_ADDRESS], points[row], data, integers)[0]
        for column in range(len(positions)):
            gathered[row, column] = result[positions[column]] if len(result) else np.nan
    return gathered


def read_ahead(points: Matrix, data: Vector, length: int) -> Callable[[Positions], Matrix]:
    """`_gather` from a vector of this length, for one small block of positions after another.

    The function can only give all its entries at once. So a request also keeps those that follow
    it, up to a fixed number of cells.
    """
    held = threading.local()

    def entries(wanted: Positions) -> Matrix:
        if len(wanted) < 2 or (np.diff(wanted) != 1).any():
            return _gather(points, data, wanted)
        start, stop = int(wanted[0]), int(wanted[-1]) + 1
        first, window = getattr(held, "window", (0, np.empty((0, 0))))
        if start < first or stop > first + window.shape[1]:
            blocks = max(_MAX_READ_AHEAD_CELLS // (len(points) * len(wanted)), 1)
            ahead = np.arange(start, min(start + blocks * len(wanted), length))
            first, window = held.window = start, _gather(points, data, ahead)
        return window[:, start - first : stop - first].copy()

    return entries
