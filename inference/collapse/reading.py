"""Reading a PyTensor graph, operation by operation, into forms. Nothing is probed or compiled."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import DeepCopyOp, ViewOp
from pytensor.raise_op import CheckAndRaise
from pytensor.sparse.math import StructuredDot
from pytensor.tensor import basic, extra_ops, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from scipy import sparse

from bayesaudit.inference.collapse.elementwise import Arithmetic
from bayesaudit.inference.collapse.forms import (
    Form,
    Value,
    aligned,
    check_terms,
    positions_in,
    sparse_rows,
)
from bayesaudit.inference.collapse.obstacle import Obstacle
from bayesaudit.models.pymc.evaluation import Evaluator, performed
from bayesaudit.models.pymc.tensors import Tensor

_UNCHANGED = (
    ViewOp,
    DeepCopyOp,
    SpecifyShape,
    basic.ScalarFromTensor,
    basic.TensorFromScalar,
)
_REARRANGING = (
    DimShuffle,
    Reshape,
    JoinDims,
    SplitDims,
    subtensor.Subtensor,
    subtensor.AdvancedSubtensor,
    basic.Alloc,
    basic.Split,
    basic.ExtractDiag,
    extra_ops.Repeat,
)
_INCREMENTING = (subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor)


class Reader(Evaluator):
    """Its values are arrays, or forms where they vary."""

    def __init__(self, given: Mapping[Tensor, Any], arithmetic: Arithmetic) -> None:
        super().__init__(given)
        self.arithmetic = arithmetic

    def form(self, variable: Tensor) -> Form:
        """The value as a form, even if it is constant."""
        return Form.of(self.arithmetic.tape, self(variable))

    def _anew(self, given: Mapping[Tensor, Any]) -> "Reader":
        return Reader(given, self.arithmetic)

    def _apply(self, node: Any, inputs: list[Any]) -> list[Value]:
        op = node.op
        if any(isinstance(value, np.random.Generator) for value in inputs):
            raise Obstacle("it depends on something random that is not in the model")
        if isinstance(op, OpFromGraph) or _are_fixed(inputs):
            return super()._apply(node, inputs)
        if isinstance(op, CheckAndRaise):
            return [self._checked(*inputs)]
        first = inputs[0]
        if isinstance(op, _UNCHANGED):
            return [first]
        if isinstance(op, Shape):
            return [np.array(first.shape, dtype=np.int64)]
        if isinstance(op, Shape_i):
            return [np.array(first.shape[op.i])]
        if isinstance(op, Elemwise):
            name = type(op.scalar_op).__name__
            return [self.arithmetic.apply(name, node.outputs[0].dtype, *map(_array, inputs))]
        if isinstance(op, CAReduce):
            return [self._reduced(node, first)]
        if isinstance(op.core_op if isinstance(op, Blockwise) else op, Dot | StructuredDot):
            return [self.matrix_product(*inputs)]
        if isinstance(op, extra_ops.CumOp) and op.mode == "add":
            return [_cumulative_sum(first, op.axis)]
        if isinstance(op, basic.Join | basic.MakeVector):
            return self._rearranged(node, inputs, len(inputs))
        if isinstance(op, _REARRANGING) and _are_fixed(inputs[1:]):
            return self._rearranged(node, inputs, 1)
        if isinstance(op, _INCREMENTING) and _are_fixed(inputs[2:]):
            if op.set_instead_of_inc:
                return self._rearranged(node, inputs, 2)
            return [self._incremented(node, inputs)]
        name = type(op.core_op if isinstance(op, Blockwise) else op).__name__
        raise Obstacle(f"it uses the operation {name}")

    def _checked(self, value: Value, *conditions: Value) -> Value:
        """A failed check makes a density zero."""
        for condition in conditions:
            if isinstance(condition, Form):
                value = self.arithmetic.select(condition, value, np.array(-np.inf))
            elif not np.all(condition):
                return np.full(value.shape, -np.inf)
        return value

    def _rearranged(self, node: Any, inputs: list[Any], count: int) -> list[Value]:
        """Run the operation on the entries' positions, to see where each one goes."""
        positions, start = [], 0
        for value in inputs[:count]:
            positions.append(np.asarray(start + positions_in(value.shape), dtype=np.float64))
            start += positions[-1].size
        entries = Form.joined(self.arithmetic.tape, inputs[:count])
        moved = performed(node, [*positions, *inputs[count:]])
        return [entries.take(np.asarray(output).astype(np.intp)) for output in moved]

    def _incremented(self, node: Any, inputs: list[Any]) -> Form:
        whole, added, *indices = inputs
        if getattr(node.op, "ignore_duplicates", False):
            raise Obstacle("it increments a tensor while ignoring repeated indices")
        is_basic = isinstance(node.op, subtensor.IncSubtensor)
        picker = (subtensor.Subtensor if is_basic else subtensor.AdvancedSubtensor)(
            node.op.idx_list
        )
        picking = picker.make_node(node.inputs[0], *node.inputs[2:])
        targets = np.asarray(performed(picking, [positions_in(whole.shape), *indices])[0])
        spread = Form.of(self.arithmetic.tape, added).broadcast(targets.shape)
        return spread.summed_into(targets, whole.shape) + whole

    def _reduced(self, node: Any, value: Form) -> Value:
        axes = range(len(value.shape)) if node.op.axis is None else node.op.axis
        name, dtype = type(node.op.scalar_op).__name__, node.outputs[0].dtype
        if name == "Add":
            return value.sum(axes)
        if name == "AND" and node.inputs[0].dtype == "bool":
            return self.arithmetic.apply("EQ", dtype, (1.0 - value).sum(axes), np.array(0.0))
        if not value.size:
            raise Obstacle("it reduces an empty tensor")
        moved = np.moveaxis(positions_in(value.shape), axes, range(len(axes)))
        layers = moved.reshape(-1, *moved.shape[len(axes) :])
        value = value.take(layers)
        while (count := value.shape[0]) > 1:
            at, half = positions_in(value.shape), count // 2
            halves = value.take(at[:half]), value.take(at[half : 2 * half])
            parts = [self.arithmetic.apply(name, dtype, *halves), value.take(at[2 * half :])]
            value = Form.joined(value.tape, parts).take(at[: count - half])
        return value.take(positions_in(value.shape[1:]))

    def matrix_product(self, left: Value, right: Value) -> Value:
        """Of matrices or stacks of them, at least one a form. A constant one may be sparse."""
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        height, width = left.shape[-2], right.shape[-1]
        result = (*batch, height, width)
        if math.prod(batch) == 1 and not isinstance(left, Form):
            design = sparse_rows(left.reshape(left.shape[-2:]))
            return right.mapped(_kronecker(design, sparse.eye_array(width)), result)  # type: ignore[union-attr]
        if math.prod(batch) == 1 and not isinstance(right, Form):
            design = sparse_rows(right.reshape(right.shape[-2:]).T)
            return left.mapped(_kronecker(sparse.eye_array(height), design), result)  # type: ignore[union-attr]
        check_terms(math.prod(result) * left.shape[-1])
        tape = self.arithmetic.tape
        one = Form.of(tape, left).take(positions_in(left.shape)[..., None])
        another = Form.of(tape, right).take(positions_in(right.shape)[..., None, :, :])
        products = Form.of(tape, self.arithmetic.product(*aligned(tape, one, another)))
        return products.sum([len(products.shape) - 2])


def _array(value: Any) -> Value:
    return value if isinstance(value, Form) else np.asarray(value)


def _are_fixed(inputs: list[Any]) -> bool:
    return not any(isinstance(value, Form) for value in inputs)


def _kronecker(*factors: Any) -> sparse.csr_array:
    check_terms(math.prod(factor.nnz for factor in factors))
    wide = [factor for factor in factors if factor.shape != (1, 1) or factor.sum() != 1]
    return functools.reduce(functools.partial(sparse.kron, format="csr"), wide or factors).tocsr()


def _cumulative_sum(value: Form, axis: int | None) -> Form:
    lengths, axis = ((value.size,), 0) if axis is None else (value.shape, axis)
    check_terms(8 * value.size * lengths[axis])
    before, after = math.prod(lengths[:axis]), math.prod(lengths[axis + 1 :])
    running = sparse_rows(np.tri(lengths[axis]))
    matrix = _kronecker(sparse.eye_array(before), running, sparse.eye_array(after))
    return value.mapped(matrix, lengths)
