"""Reading a PyTensor graph, operation by operation, into forms. Nothing is probed or compiled."""

import functools
import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import DeepCopyOp, ViewOp
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.sparse.math import StructuredDot
from pytensor.tensor import basic, extra_ops, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from scipy import sparse

from bayesaudit.data.arrays import Array
from bayesaudit.models.accelerate.elementwise import Arithmetic
from bayesaudit.models.accelerate.forms import Form, Value, aligned, check_terms, positions_in
from bayesaudit.models.accelerate.obstacle import Obstacle
from bayesaudit.models.pymc_model.program import Tensor

_LARGE = 100_000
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


class Reader:
    """The values of graphs, given those of their inputs: arrays, or forms where they vary.

    An input may also be given as another graph. With arrays alone this is plain evaluation, by
    PyTensor's own Python implementation of each operation.
    """

    def __init__(self, given: Mapping[Tensor, Any], arithmetic: Arithmetic | None = None) -> None:
        self._aliases = {key: value for key, value in given.items() if hasattr(value, "owner")}
        self._known = {key: value for key, value in given.items() if key not in self._aliases}
        self._arithmetic = arithmetic

    def __call__(self, variable: Tensor) -> Value:
        known = self._known
        nodes = list(toposort([variable], blockers=[*known, *self._aliases]))
        uses = Counter(part for node in nodes for part in node.inputs)
        for node in nodes:
            results = self._apply(node, [self._held(part) for part in node.inputs])
            known.update(zip(node.outputs, results, strict=True))
            uses.subtract(node.inputs)
            for part in node.inputs:
                # Or a sum of p columns would hold all p partial sums.
                if not uses[part] and part.owner and _is_large(known.get(part)):
                    del known[part]
        value = self._held(variable)
        if variable.owner and _is_large(value):
            del known[variable]
        return value

    def _held(self, variable: Tensor) -> Value:
        if isinstance(variable, Constant):
            return variable.data
        if variable not in self._known:
            if variable not in self._aliases:
                raise Obstacle("it depends on something random that is not in the model")
            self._known[variable] = self(self._aliases[variable])
        return self._known[variable]

    @property
    def arithmetic(self) -> Arithmetic:
        """Where operations on forms go."""
        assert self._arithmetic is not None
        return self._arithmetic

    def form(self, variable: Tensor) -> Form:
        """The value as a form, even if it is constant."""
        return Form.of(self.arithmetic.tape, self(variable))

    def _apply(self, node: Any, inputs: list[Any]) -> list[Value]:
        op = node.op
        if isinstance(op, OpFromGraph):
            inner = Reader(dict(zip(op.inner_inputs, inputs, strict=True)), self._arithmetic)
            return [inner(output) for output in op.inner_outputs]
        if isinstance(op, CheckAndRaise):
            return [self._checked(*inputs)]
        if not any(isinstance(value, Form) for value in inputs):
            return _performed(node, inputs)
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
        """PyMC reads a failed check of a distribution's parameters as a density of zero."""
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
        moved = _performed(node, [*positions, *inputs[count:]])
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
        targets = np.asarray(_performed(picking, [positions_in(whole.shape), *indices])[0])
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
            design = _sparse(left.reshape(left.shape[-2:]))
            return right.mapped(_kronecker(design, sparse.eye_array(width)), result)  # type: ignore[union-attr]
        if math.prod(batch) == 1 and not isinstance(right, Form):
            design = _sparse(right.reshape(right.shape[-2:]).T)
            return left.mapped(_kronecker(sparse.eye_array(height), design), result)  # type: ignore[union-attr]
        check_terms(math.prod(result) * left.shape[-1])
        tape = self.arithmetic.tape
        one = Form.of(tape, left).take(positions_in(left.shape)[..., None])
        another = Form.of(tape, right).take(positions_in(right.shape)[..., None, :, :])
        products = Form.of(tape, self.arithmetic.product(*aligned(tape, one, another)))
        return products.sum([len(products.shape) - 2])


def _performed(node: Any, inputs: list[Any]) -> list[Value]:
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    # Unprepared, an operation on whole numbers would give whole numbers: 1/3 would be 0.
    node.op.prepare_node(node, None, None, "py")
    node.op.perform(node, inputs, storage)
    return [cell[0] for cell in storage]


def _is_large(value: Any) -> bool:
    return getattr(value.rows if isinstance(value, Form) else value, "size", 0) > _LARGE


def _array(value: Any) -> Value:
    return value if isinstance(value, Form) else np.asarray(value)


def _are_fixed(inputs: list[Any]) -> bool:
    return not any(isinstance(value, Form) for value in inputs)


def _sparse(matrix: Array) -> sparse.csr_array:
    """Several times faster than SciPy's constructor, which goes by way of coordinates."""
    if sparse.issparse(matrix):
        copy = sparse.csr_array(matrix, dtype=np.float64, copy=True)
        copy.sum_duplicates()
        copy.eliminate_zeros()
        return copy
    is_held = matrix != 0
    check_terms(np.count_nonzero(is_held))
    columns = np.broadcast_to(np.arange(matrix.shape[1], dtype=np.int32), matrix.shape)
    starts = np.concatenate([[0], np.cumsum(is_held.sum(axis=1))]).astype(np.int32)
    held = matrix[is_held].astype(np.float64, copy=False)
    return sparse.csr_array((held, columns[is_held], starts), shape=matrix.shape)


def _kronecker(*factors: Any) -> sparse.csr_array:
    check_terms(math.prod(factor.nnz for factor in factors))
    wide = [factor for factor in factors if factor.shape != (1, 1) or factor.sum() != 1]
    return functools.reduce(functools.partial(sparse.kron, format="csr"), wide or factors).tocsr()


def _cumulative_sum(value: Form, axis: int | None) -> Form:
    lengths, axis = ((value.size,), 0) if axis is None else (value.shape, axis)
    check_terms(8 * value.size * lengths[axis])
    before, after = math.prod(lengths[:axis]), math.prod(lengths[axis + 1 :])
    running = _sparse(np.tri(lengths[axis]))
    matrix = _kronecker(sparse.eye_array(before), running, sparse.eye_array(after))
    return value.mapped(matrix, lengths)
