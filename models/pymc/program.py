"""A PyTensor graph as native code that holds no data."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from numba import types
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pymc.pytensorf import rewrite_pregrad
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Constant
from pytensor.graph.op import Op
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Alloc, AllocEmpty
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.type import DenseTensorType

from bayesaudit.errors import InputError, quoted
from bayesaudit.models.pymc import calling
from bayesaudit.models.pymc.batches import Batch
from bayesaudit.models.pymc.evaluation import Tensor, quietly
from bayesaudit.models.pymc.python_ops import guarded
from bayesaudit.numerics.arrays import Array, Vector

_LONGEST_SHAPE = 8
"""Whole-number constants up to this size may be shapes, which the compiler has to see."""


class Program:
    """``output`` as a compiled function of the float64 vector ``point``.

    ``inputs`` are the graph's other free variables. They, its constant arrays, and whatever
    depends on those alone are worked out once, by `packed`, and passed as data. So one
    compilation, which PyTensor keeps on disk, serves all data of the same shapes.

    With ``gradient``, the output is a log density, and the function also gives its gradient.
    An exception in a Python operation is put in ``errors``.
    """

    def __init__(
        self,
        point: Tensor,
        inputs: Sequence[Tensor],
        output: Tensor,
        *,
        gradient: bool = False,
        errors: list[Exception] | None = None,
    ) -> None:
        self._errors = [] if errors is None else errors
        with quietly():
            checked = rewrite_graph(
                clone_replace(output),
                include=(),
                custom_rewrite=in2out(local_check_parameter_to_ninf_switch),
            )
            output = rewrite_pregrad(checked)
            fixed = _fixed_parts(point, output)
            self._leaves = [part.type() for part in fixed]
            self._fixed_values = Batch([], inputs, fixed)
            output = clone_replace(output, dict(zip(fixed, self._leaves, strict=True)))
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
        data = np.empty(calling.HEADER + sum(part.size for part in parts))
        integers = data.view(np.int64)
        integers[calling.ADDRESS], data[calling.CONSTANT] = self._compiled[shapes][1], constant
        start = calling.HEADER
        for part in parts:
            (data if part.dtype.kind == "f" else integers)[start : start + part.size] = part.ravel()
            start += part.size
        return data

    def _compile(self, shapes: tuple[tuple[int, ...], ...]) -> tuple[Any, int]:
        """The compiled function, which must be kept alive, and its address."""
        floats, integers = pt.dvector("floats"), pt.lvector("integers")
        unpacked, start = {}, calling.HEADER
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
            dispatcher = guarded(dispatcher, self._errors)
        # A function that can be cached takes *args. Native code passes them alike either way.
        is_starred = dispatcher.py_func.__code__.co_argcount == 0
        signature = (types.Tuple(calling.ARGUMENTS),) if is_starred else calling.ARGUMENTS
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


def _has_gradient(op: Op) -> bool:
    return any(
        getattr(type(op), way) is not getattr(Op, way) for way in ("pullback", "L_op", "grad")
    )


def piece(vector: Tensor, start: int, shape: tuple[int, ...]) -> Tensor:
    """The array of this shape that begins at ``start`` in a flat vector."""
    if not shape:
        return vector[start]
    flat = vector[start : start + math.prod(shape)]
    return pt.specify_shape(flat, shape) if len(shape) == 1 else flat.reshape(shape)


def _fixed_parts(point: Tensor, output: Tensor) -> list[Tensor]:
    """The largest parts of the graph that are data: they don't depend on the point."""
    moving = {point}
    for node in toposort([output]):
        if not moving.isdisjoint(node.inputs):
            moving.update(node.outputs)
    parts, seen, waiting = [], set(), [output]
    while waiting:
        variable = waiting.pop()
        if variable in seen:
            continue
        seen.add(variable)
        if variable not in moving and _is_data(variable):
            parts.append(variable)
        elif variable.owner:
            waiting.extend(variable.owner.inputs)
    return parts


def _is_data(variable: Tensor) -> bool:
    if not isinstance(variable.type, DenseTensorType):
        return False
    if isinstance(variable, Constant):
        return variable.data.size > (1 if variable.dtype.startswith("float") else _LONGEST_SHAPE)
    # Views and fills cost less to redo than to read.
    return not (variable.owner and isinstance(variable.owner.op, DimShuffle | Alloc | AllocEmpty))
